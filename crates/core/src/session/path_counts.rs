//! Counts what is going on at each path, such as claims or pending deletes, so that others can wait
//! until there is none.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use tokio::sync::Notify;

use crate::types::lock;

#[derive(Clone, Debug, Default)]
pub(crate) struct PathCounts(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    counts: Mutex<HashMap<String, usize>>,
    vacated: Notify,
}

/// Counts at its path until it is dropped.
#[derive(Debug)]
pub(crate) struct Counted {
    counts: PathCounts,
    path: String,
}

impl PathCounts {
    pub(crate) fn enter(&self, path: &str) -> Counted {
        *lock(&self.0.counts).entry(path.to_owned()).or_default() += 1;
        self.counted(path)
    }

    pub(crate) fn enter_if_vacant(&self, path: &str) -> Option<Counted> {
        let mut counts = lock(&self.0.counts);
        let is_vacant = !counts.contains_key(path);
        is_vacant.then(|| {
            counts.insert(path.to_owned(), 1);
            self.counted(path)
        })
    }

    pub(crate) async fn vacant(&self, path: &str) {
        loop {
            let vacated = self.0.vacated.notified();
            if self.with_vacancy(path, |vacant| vacant) {
                return;
            }
            vacated.await;
        }
    }

    /// Nobody enters or leaves while `act` runs.
    pub(crate) fn with_vacancy<T>(&self, path: &str, act: impl FnOnce(bool) -> T) -> T {
        let counts = lock(&self.0.counts);
        act(!counts.contains_key(path))
    }

    fn counted(&self, path: &str) -> Counted {
        Counted { counts: self.clone(), path: path.to_owned() }
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        let mut counts = lock(&self.counts.0.counts);
        if let Some(count @ 2..) = counts.get_mut(&self.path) {
            *count -= 1;
        } else {
            counts.remove(&self.path);
            drop(counts);
            self.counts.0.vacated.notify_waiters();
        }
    }
}
