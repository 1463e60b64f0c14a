//! Lets the engine take a copy of the replica's nodes while a long read has the replica borrowed.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use zk_recipes_core::internal::lock;

use crate::snapshot::Nodes;

pub(crate) struct Progress<T> {
    is_wanted: AtomicBool,
    copy: Mutex<Option<Nodes<T>>>,
}

impl<T> Progress<T> {
    /// Leaves a copy of `nodes` if one has been asked for.
    pub(crate) fn offer(&self, nodes: &Nodes<T>) {
        if self.is_wanted.swap(false, Relaxed) {
            *lock(&self.copy) = Some(nodes.clone());
        }
    }

    /// Takes the copy that was last left, and says whether another is wanted.
    pub(crate) fn take(&self, wants_more: bool) -> Option<Nodes<T>> {
        self.is_wanted.store(wants_more, Relaxed);
        lock(&self.copy).take()
    }
}

impl<T> Default for Progress<T> {
    fn default() -> Self {
        Self { is_wanted: false.into(), copy: Mutex::new(None) }
    }
}
