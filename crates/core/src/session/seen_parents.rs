//! Guesses whether the parent of a new node exists, from the session's earlier creates.
//!
//! A lock on a new key has no parent yet, and a lock that is used often has. A create that is sent without a
//! parent that it needs is refused by a quorum, which costs a round trip and a write to every disk. One that is
//! sent with a parent that exists costs only the write. Either way it succeeds, so a wrong guess is only slower.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

const SLOTS: usize = 1024;

/// The hashes of recent parents. A newer one may take the slot of an older one.
pub(crate) struct SeenParents(Box<[AtomicU32; SLOTS]>);

impl Default for SeenParents {
    fn default() -> Self {
        Self(Box::new([const { AtomicU32::new(0) }; SLOTS]))
    }
}

impl SeenParents {
    pub(crate) fn contains(&self, parent: &str) -> bool {
        let (slot, hash) = self.slot(parent);
        slot.load(Relaxed) == hash
    }

    pub(crate) fn insert(&self, parent: &str) {
        let (slot, hash) = self.slot(parent);
        slot.store(hash, Relaxed);
    }

    fn slot(&self, parent: &str) -> (&AtomicU32, u32) {
        let mut hasher = DefaultHasher::new();
        parent.hash(&mut hasher);
        let hash = hasher.finish();
        (&self.0[hash as usize % SLOTS], (hash >> 32) as u32 | 1)
    }
}
