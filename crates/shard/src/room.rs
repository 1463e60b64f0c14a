//! How many shards a session has room for. Each is an ephemeral node, of which a session can have only so
//! many, so all the fleets of one client share three quarters of that room. The rest is for its other locks.

use std::sync::{Mutex, MutexGuard};

use zk_recipes_core::internal::{Local, lock};
use zk_recipes_core::recipe::Session;

/// A session's whole room, in parts small enough to give any node its share.
const WHOLE: u64 = 1 << 40;
const FOR_SHARDS: u64 = WHOLE / 4 * 3;

#[derive(Default)]
struct Taken(Mutex<u64>);

/// One member's share of its session's room, which is free again when this is dropped.
pub(crate) struct Room {
    by_all: Local<Taken>,
    per_shard: u64,
    own: u64,
}

impl Room {
    /// For shards whose nodes' paths are no longer than `longest`.
    pub(crate) fn new(session: &Session, longest: &str) -> Self {
        let per_shard = WHOLE.div_ceil(session.node_limit(longest).max(1) as u64);
        Self { by_all: session.local(""), per_shard, own: 0 }
    }

    /// Takes room for `wanted` shards, or for as many as fit, and gives the most that would.
    pub(crate) fn take(&mut self, wanted: usize) -> usize {
        let mut by_all = self.by_all.lock();
        let by_others = *by_all - self.own;
        let most = (FOR_SHARDS - by_others) / self.per_shard;
        self.own = most.min(wanted as u64) * self.per_shard;
        *by_all = by_others + self.own;
        most.try_into().unwrap_or(usize::MAX)
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        self.take(0);
    }
}

impl Taken {
    fn lock(&self) -> MutexGuard<'_, u64> {
        lock(&self.0)
    }
}
