//! Lets a check look at what each worker believes, without keeping that worker's recipe alive.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};

use anyhow::{Result, ensure};
use zk_recipes_sim::Peer;

use crate::run::Run;
use crate::worker::Worker;

pub struct Views<T>(Mutex<BTreeMap<String, (Peer, Weak<T>)>>);

impl<T> Views<T> {
    /// Shows `view` as this worker's for as long as the result is kept.
    pub fn show(&self, worker: &Worker, view: T) -> Arc<T> {
        let view = Arc::new(view);
        self.0
            .lock()
            .unwrap()
            .insert(worker.name().to_owned(), (worker.peer(), Arc::downgrade(&view)));
        view
    }

    /// The view of this very process, and not of an earlier one by its name.
    pub fn own(&self, worker: &Worker) -> Option<Arc<T>> {
        let views = self.0.lock().unwrap();
        views.get(worker.name()).filter(|(peer, _)| *peer == worker.peer())?.1.upgrade()
    }

    /// By the workers' names.
    pub fn current(&self) -> BTreeMap<String, Arc<T>> {
        let views = self.0.lock().unwrap();
        views.iter().filter_map(|(name, (_, view))| Some((name.clone(), view.upgrade()?))).collect()
    }

    /// Fails unless every worker has a view.
    pub fn of_all(&self, run: &Run) -> Result<BTreeMap<String, Arc<T>>> {
        let views = self.current();
        ensure!(views.len() == run.settings.workers, "only {:?} have got going", views.keys());
        Ok(views)
    }
}

impl<T> Default for Views<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}
