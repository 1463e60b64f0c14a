//! The leader's clock for each session, after ZooKeeper's `SessionTrackerImpl`.
//!
//! Only the leader has one, and it dies with the leader. A session is extended by a handshake, by a
//! request to the leader itself and by a follower's report, and never by a forwarded write.
//!
//! At each tick the leader picks the sessions that are due, and then marks them as closing one by one. Until
//! its turn a picked session behaves like any other, but nothing can save it.

use std::collections::BTreeMap;
use std::time::Duration;

use zk_recipes_core::transport::ErrorCode;

/// The sessions that are open and not being closed.
#[derive(Default)]
pub(super) struct SessionTracker(BTreeMap<i64, Tracked>);

struct Tracked {
    /// It expires at the first tick after this.
    deadline: Duration,
    /// The server of its last handshake with this leader.
    owner: Option<usize>,
    is_picked: bool,
}

impl SessionTracker {
    pub(super) fn track(
        &mut self,
        id: i64,
        timeout: Duration,
        owner: Option<usize>,
        now: Duration,
    ) {
        self.0.insert(id, Tracked { deadline: now + timeout, owner, is_picked: false });
    }

    /// Says whether it was being tracked.
    pub(super) fn forget(&mut self, id: i64) -> bool {
        self.0.remove(&id).is_some()
    }

    /// Extends a session, and says whether there is one.
    pub(super) fn touch(&mut self, id: i64, timeout: Duration, now: Duration) -> bool {
        self.0.get_mut(&id).map(|session| session.deadline = now + timeout).is_some()
    }

    /// Extends a session and moves it to `server`, and says whether there is one.
    pub(super) fn revalidate(
        &mut self,
        id: i64,
        timeout: Duration,
        server: usize,
        now: Duration,
    ) -> bool {
        let owner = Some(server);
        self.0
            .get_mut(&id)
            .map(|session| (session.deadline, session.owner) = (now + timeout, owner))
            .is_some()
    }

    /// Whether `server` may act for a session.
    pub(super) fn check(&mut self, id: i64, server: usize) -> Result<(), ErrorCode> {
        let session = self.0.get_mut(&id).ok_or(ErrorCode::SESSION_EXPIRED)?;
        if *session.owner.get_or_insert(server) == server {
            Ok(())
        } else {
            Err(ErrorCode::SESSION_MOVED)
        }
    }

    /// Picks the sessions that are due at this tick.
    pub(super) fn pick(&mut self, tick: Duration) -> Vec<i64> {
        let mut picked = Vec::new();
        for (id, session) in self.0.iter_mut().filter(|(_, it)| it.deadline < tick && !it.is_picked)
        {
            session.is_picked = true;
            picked.push(*id);
        }
        picked
    }
}
