//! A queue's options, and the paths that follow from them.

use std::time::Duration;

use zk_recipes_core::{Error, ErrorKind, Result, path};

use crate::layout::Layout;

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) layout: Layout,
    pub(crate) path: String,
    pub(crate) lock_path: String,
    /// Whether this handle was given another lock path than the clones whose state it shares.
    pub(crate) has_lock_path_conflict: bool,
    pub(crate) dead_letter_path: String,
    pub(crate) capacity: Option<usize>,
    pub(crate) is_strict: bool,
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
            has_lock_path_conflict: false,
            capacity: None,
            is_strict: false,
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

    pub(crate) fn notes(&self) -> String {
        path::join(&self.lock_path, "failures")
    }

    pub(crate) fn note(&self, name: &str) -> String {
        path::join(&self.notes(), name)
    }

    pub(crate) fn check(&self) -> Result<()> {
        let paths = [&self.path, &self.lock_path, &self.dead_letter_path];
        paths.into_iter().try_for_each(|path| path::validate(path))?;
        let is_inside = |other: &&String| path::depth_below(&self.path, other).is_some();
        let flaw = if self.path == "/" {
            "a queue keeps its claims and dead letters beside its own path, so that cannot be the root"
        } else if paths[1..].iter().any(is_inside) {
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
