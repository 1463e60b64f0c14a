//! Counts what is going on at each path, such as claims or pending deletes, so that others can wait
//! until there is none.

use std::collections::HashMap;

use tokio::sync::watch;

#[derive(Clone, Debug, Default)]
pub(crate) struct PathCounts(watch::Sender<HashMap<String, usize>>);

/// Counts at its path until it is dropped.
#[derive(Debug)]
pub(crate) struct Counted {
    counts: PathCounts,
    path: String,
}

impl PathCounts {
    pub(crate) fn enter(&self, path: &str) -> Counted {
        self.0.send_if_modified(|counts| {
            *counts.entry(path.to_owned()).or_default() += 1;
            false
        });
        self.counted(path)
    }

    pub(crate) fn enter_if_vacant(&self, path: &str) -> Option<Counted> {
        let mut entered = false;
        self.0.send_if_modified(|counts| {
            entered = !counts.contains_key(path);
            counts.entry(path.to_owned()).or_insert(1);
            false
        });
        entered.then(|| self.counted(path))
    }

    pub(crate) async fn vacant(&self, path: &str) {
        if !self.with_vacancy(path, |vacant| vacant) {
            let _ = self.0.subscribe().wait_for(|counts| !counts.contains_key(path)).await;
        }
    }

    /// Nobody enters or leaves while `act` runs.
    pub(crate) fn with_vacancy<T>(&self, path: &str, act: impl FnOnce(bool) -> T) -> T {
        let counts = self.0.borrow();
        act(!counts.contains_key(path))
    }

    fn counted(&self, path: &str) -> Counted {
        Counted { counts: self.clone(), path: path.to_owned() }
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.counts.0.send_if_modified(|counts| match counts.get_mut(&self.path) {
            Some(count @ 2..) => {
                *count -= 1;
                false
            }
            _ => counts.remove(&self.path).is_some(),
        });
    }
}
