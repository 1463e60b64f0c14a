//! A queue handle's settings, and what it and all its clones have learnt from the server.
//! Nothing here knows the type of the values.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Notify;
use zk_recipes_core::recipe::{self, Instant, Scope};
use zk_recipes_core::{Client, Error, ErrorKind, Result, Stat, path};

use crate::backlog::Backlog;
use crate::capacity::Capacity;
use crate::claim::Ahead;
use crate::layout::{Layout, since_1970};
use crate::receipt::Receipts;
use crate::scout::Scout;

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) layout: Layout,
    pub(crate) path: String,
    pub(crate) lock_path: String,
    /// Whether this handle was given another lock path than the clones whose state it shares.
    pub(crate) has_lock_path_conflict: bool,
    pub(crate) dead_letter_path: String,
    pub(crate) capacity: Option<usize>,
    pub(crate) max_tries: u32,
    pub(crate) first_pause: Duration,
    pub(crate) longest_pause: Duration,
}

impl Settings {
    pub(crate) fn new(layout: Layout, path: String) -> Self {
        Self {
            layout,
            lock_path: format!("{path}-locks"),
            dead_letter_path: format!("{path}-dead"),
            has_lock_path_conflict: false,
            path,
            capacity: None,
            max_tries: 5,
            first_pause: Duration::from_secs(1),
            longest_pause: Duration::from_secs(60),
        }
    }

    pub(crate) fn capacity(&self) -> usize {
        self.capacity.unwrap_or(self.layout.default_capacity())
    }

    pub(crate) fn dead_letters(&self) -> Self {
        let layout = if self.layout == Layout::Simple { Layout::Fifo } else { self.layout };
        Self::new(layout, self.dead_letter_path.clone())
    }

    /// The pause after this many failures.
    pub(crate) fn pause(&self, failures: u32) -> Duration {
        let factor = 2_u32.saturating_pow(failures.saturating_sub(1));
        self.first_pause.saturating_mul(factor).min(self.longest_pause)
    }

    pub(crate) fn item(&self, name: &str) -> String {
        path::join(&self.path, name)
    }

    pub(crate) fn claim(&self, name: &str) -> String {
        path::join(&self.lock_path, name)
    }

    /// Where a simple queue keeps its notes on failures, for which its items have no room.
    pub(crate) fn notes(&self) -> String {
        path::join(&self.lock_path, "failures")
    }

    fn check(&self) -> Result<()> {
        let paths = [&self.path, &self.lock_path, &self.dead_letter_path];
        paths.into_iter().try_for_each(|path| path::validate(path))?;
        let is_inside = |other: &&String| path::depth_below(&self.path, other).is_some();
        let flaw = if paths[1..].iter().any(is_inside) {
            "the lock path and the dead-letter path must lie outside the queue's own"
        } else if self.lock_path == self.dead_letter_path {
            "the lock path and the dead-letter path must differ"
        } else if self.has_lock_path_conflict {
            "a handle and its clones must have one lock path: set it straight after `new`"
        } else if self.capacity == Some(0) {
            "the capacity must be at least 1"
        } else if self.max_tries == 0 {
            "an item needs at least 1 try"
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::InvalidInput, "use the queue", &self.path).because(flaw))
    }
}

/// The clones of a handle share what is in an `Arc` here, also when their settings differ.
#[derive(Clone)]
pub(crate) struct Engine {
    pub(crate) client: Client,
    pub(crate) settings: Settings,
    /// Whether the settings make sense. Every call reports it.
    pub(crate) checked: Result<()>,
    pub(crate) capacity: Arc<Capacity>,
    /// Only the first of the puts that wait for room asks the server. Each capacity needs its own line, or a put
    /// that has room would wait behind one that has none.
    pub(crate) waiting_puts: Arc<tokio::sync::Mutex<()>>,
    pub(crate) receipts: Arc<Receipts>,
    pub(crate) backlog: Arc<Mutex<Backlog>>,
    /// Tells waiting takers that `backlog` has changed.
    pub(crate) changed: Arc<Notify>,
    pub(crate) scout: Arc<tokio::sync::Mutex<Scout>>,
    pub(crate) ahead: Arc<Mutex<Ahead>>,
}

impl Engine {
    pub(crate) fn new(client: &Client, settings: Settings) -> Self {
        Self {
            client: client.clone(),
            checked: settings.check(),
            capacity: Arc::new(Capacity::new()),
            waiting_puts: Arc::default(),
            receipts: Arc::default(),
            backlog: Arc::new(Mutex::new(Backlog::new(settings.layout))),
            changed: Arc::default(),
            scout: Arc::default(),
            ahead: Arc::default(),
            settings,
        }
    }

    /// An engine with other settings, which shares all else with this one.
    pub(crate) fn with_settings(&self, settings: Settings) -> Self {
        let is_same_line = settings.capacity() == self.settings.capacity();
        let waiting_puts =
            if is_same_line { Arc::clone(&self.waiting_puts) } else { Arc::default() };
        Self { checked: settings.check(), settings, waiting_puts, ..self.clone() }
    }

    pub(crate) fn now(&self) -> Instant {
        recipe::now(&self.client)
    }

    pub(crate) fn wall_clock(&self) -> Duration {
        since_1970(recipe::wall_clock(&self.client))
    }

    pub(crate) fn wall_millis(&self) -> i64 {
        self.wall_clock().as_millis().try_into().unwrap_or(i64::MAX)
    }
}

/// The stat of the folder at `path`, once it exists. It is made persistent, as Curator
/// creates it only at its start and fails for good if it goes.
pub(crate) async fn ensure(client: &Client<impl Scope>, path: &str) -> Result<Stat> {
    loop {
        if let Some(stat) = client.exists(path).await? {
            return Ok(stat);
        }
        match client.create(path, "").with_parents().await {
            Err(e) if matches!(e.kind(), ErrorKind::NodeExists | ErrorKind::OutcomeUnknown) => {}
            made => return made.map(|_| Stat::default()),
        }
    }
}

pub(crate) fn length(folder: Stat) -> usize {
    folder.num_children.try_into().unwrap_or(0)
}

/// How many children a folder has ever had, which is the number of the next. Its `cversion` counts their
/// deletions too.
pub(crate) fn created(folder: Stat) -> u32 {
    folder.cversion.wrapping_add(folder.num_children).cast_unsigned() / 2
}
