//! What the clones of one queue handle share: its settings, and what it has learnt from the server.
//! Nothing here knows the type of the values.

use std::sync::Mutex;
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

pub(crate) struct Engine {
    pub(crate) client: Client,
    pub(crate) settings: Settings,
    /// Whether the settings make sense. Every call reports it.
    pub(crate) checked: Result<()>,
    pub(crate) capacity: Capacity,
    pub(crate) receipts: Receipts,
    pub(crate) backlog: Mutex<Backlog>,
    /// Tells waiting takers that `backlog` has changed.
    pub(crate) changed: Notify,
    pub(crate) scout: tokio::sync::Mutex<Scout>,
    pub(crate) ahead: Mutex<Ahead>,
}

impl Engine {
    pub(crate) fn new(client: &Client, settings: Settings) -> Self {
        Self {
            client: client.clone(),
            checked: settings.check(),
            capacity: Capacity::new(),
            receipts: Receipts::default(),
            backlog: Mutex::new(Backlog::new(settings.layout)),
            changed: Notify::new(),
            scout: tokio::sync::Mutex::default(),
            ahead: Mutex::default(),
            settings,
        }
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
