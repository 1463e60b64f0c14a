//! The sessions that one server keeps to itself, after ZooKeeper's `UpgradeableSessionTracker`.
//!
//! With `localSessionsEnabled`, the leader hears of a session only at its first ephemeral node. Until then
//! no other server can resume it. The leader cannot tell such a session from one that has ended, so it
//! accepts the writes of both, unless they create an ephemeral node.

use std::collections::BTreeMap;
use std::time::Duration;

use zk_recipes_core::transport::{Request, Write};

/// When each one expires.
#[derive(Default)]
pub(super) struct LocalSessions(BTreeMap<i64, Duration>);

impl LocalSessions {
    pub(super) fn open(&mut self, id: i64, timeout: Duration, now: Duration) {
        self.0.retain(|_, deadline| *deadline >= now);
        self.0.insert(id, now + timeout);
    }

    /// Extends a session, and says whether it is here.
    pub(super) fn touch(&mut self, id: i64, timeout: Duration, now: Duration) -> bool {
        let live = self.0.get_mut(&id).filter(|deadline| **deadline >= now);
        live.map(|deadline| *deadline = now + timeout).is_some()
    }

    pub(super) fn contains(&self, id: i64) -> bool {
        self.0.contains_key(&id)
    }

    pub(super) fn remove(&mut self, id: i64) {
        self.0.remove(&id);
    }
}

/// Whether only a session that the leader knows may make this request.
pub(super) fn needs_global_session(request: &Request) -> bool {
    let is_ephemeral =
        |write: &Write| matches!(write, Write::Create { mode, .. } if mode.is_ephemeral());
    request.writes().iter().any(is_ephemeral)
}

/// The id of a new session, whose top byte names its server.
pub(super) fn session_id(server: usize, serial: u64) -> i64 {
    (server as i64 + 1) << 56 | serial as i64
}

pub(super) fn was_opened_by(id: i64, server: usize) -> bool {
    id >> 56 == server as i64 + 1
}
