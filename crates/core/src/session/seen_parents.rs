//! Guesses whether the parent of a new node exists, from the session's earlier creates.
//!
//! A lock on a new key has no parent yet, and a lock that is used often has. A create that is sent without
//! a parent that it needs costs a round trip, and one that is sent with a parent that exists costs a write.
//! Either way the create succeeds, so a wrong guess is only slower.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::types::path;

const SLOTS: usize = 1024;

/// The hashes of recent facts. A newer fact may take the slot of an older one.
pub(crate) struct SeenParents(Box<[AtomicU32; SLOTS]>);

#[derive(Hash)]
enum Fact<'a> {
    Exists(&'a str),
    /// The last two new parents in this folder were there already, as other programs' nodes would be.
    KeepsParents(&'a str),
    /// The last one was.
    KeptAParent(&'a str),
}

impl Default for SeenParents {
    fn default() -> Self {
        Self(Box::new([const { AtomicU32::new(0) }; SLOTS]))
    }
}

impl SeenParents {
    pub(crate) fn is_likely_there(&self, parent: &str) -> bool {
        self.knows(Fact::Exists(parent)) || self.knows(Fact::KeepsParents(path::split(parent).0))
    }

    /// Takes note that `parent` exists now, and whether it did before the create.
    pub(crate) fn note(&self, parent: &str, was_there: bool) {
        if self.knows(Fact::Exists(parent)) {
            return;
        }
        let folder = path::split(parent).0;
        self.set(Fact::KeepsParents(folder), was_there && self.knows(Fact::KeptAParent(folder)));
        self.set(Fact::KeptAParent(folder), was_there);
        self.set(Fact::Exists(parent), true);
    }

    fn knows(&self, fact: Fact) -> bool {
        let (slot, hash) = self.slot(fact);
        slot.load(Relaxed) == hash
    }

    fn set(&self, fact: Fact, is_true: bool) {
        let (slot, hash) = self.slot(fact);
        slot.store(if is_true { hash } else { 0 }, Relaxed);
    }

    fn slot(&self, fact: Fact) -> (&AtomicU32, u32) {
        let mut hasher = DefaultHasher::new();
        fact.hash(&mut hasher);
        let hash = hasher.finish();
        (&self.0[hash as usize % SLOTS], (hash >> 32) as u32 | 1)
    }
}
