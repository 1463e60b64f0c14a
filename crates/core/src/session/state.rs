//! What lasts for one ZooKeeper session, across its connections.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use tokio::sync::Notify;
use tokio_util::task::TaskTracker;

use super::Settings;
use super::ephemerals::Ephemerals;
use super::lease::{Epoch, Lease};
use super::locals::Locals;
use super::path_counts::PathCounts;
use super::seen_parents::SeenParents;
use crate::transport::{Endpoint, Instant, Runtime, ServerVersion, SessionGrant};
use crate::types::{LossReason, SessionId, lock};

pub(crate) struct SessionState {
    pub(crate) id: SessionId,
    pub(crate) timeout: Duration,
    pub(crate) runtime: Runtime,
    pub(super) settings: Arc<Settings>,
    /// Set when the session ends, to what its holds are told.
    pub(crate) end: OnceLock<LossReason>,
    /// One token for each [`LeaseUser`](super::LeaseUser). While there are any, heartbeats include the write
    /// that extends the lease.
    pub(super) lease_users: TaskTracker,
    /// The fixed paths at which this session owns a node, or is about to.
    pub(crate) claims: PathCounts,
    /// The parents under which a dropped node's delete has not been sent yet.
    pub(crate) pending_deletes: PathCounts,
    pub(crate) locals: Locals,
    pub(crate) seen_parents: SeenParents,
    /// See [`may_have_late_writes`](Self::may_have_late_writes).
    pub(super) may_have_late_writes: AtomicBool,
    /// Whether it has asked for a place, and so may be in somebody's way.
    pub(crate) has_contended: AtomicBool,
    /// Set once a server has turned out to be older than 3.6, which costs a connection to find out.
    pub(super) old_version: OnceLock<ServerVersion>,
    /// Its last server, from when its runtime has shut down until it is closed.
    pub(super) orphaned_at: Mutex<Option<Endpoint>>,
    pub(super) grant: SessionGrant,
    pub(super) ephemerals: Mutex<Ephemerals>,
    /// Asks the heartbeat for a write now.
    pub(super) lease_wanted: Notify,
    pub(super) lease_extended: Notify,
    lease: Mutex<Lease>,
}

impl SessionState {
    pub(super) fn new(settings: &Arc<Settings>, grant: SessionGrant) -> Self {
        let lease_users = TaskTracker::new();
        // A tracker can be waited for only once it is closed. It still gives out tokens.
        lease_users.close();
        Self {
            id: grant.id,
            timeout: grant.timeout,
            runtime: settings.runtime.clone(),
            settings: Arc::clone(settings),
            end: OnceLock::new(),
            lease_users,
            claims: PathCounts::default(),
            pending_deletes: PathCounts::default(),
            locals: Locals::default(),
            seen_parents: SeenParents::default(),
            may_have_late_writes: AtomicBool::new(false),
            has_contended: AtomicBool::new(false),
            old_version: OnceLock::new(),
            orphaned_at: Mutex::default(),
            grant,
            ephemerals: Mutex::new(Ephemerals::new(settings.max_request_size)),
            lease_wanted: Notify::new(),
            lease_extended: Notify::new(),
            lease: Mutex::default(),
        }
    }

    /// What is left of the lease in `epoch`, by the clock now.
    pub(crate) fn lease_remaining(&self, epoch: Epoch) -> Duration {
        lock(&self.lease).remaining(epoch, self.runtime.now())
    }

    pub(super) fn lease_end(&self) -> Instant {
        lock(&self.lease).until()
    }

    /// The lease's epoch, if enough of it is left to start a hold.
    pub(crate) fn fresh_lease(&self) -> Option<Epoch> {
        lock(&self.lease).fresh_epoch(self.runtime.now(), self.timeout)
    }

    /// Asks for a heartbeat now, and waits until the lease is fresh. The caller must be a lease user.
    pub(crate) async fn renew_lease(&self) {
        self.lease_wanted.notify_one();
        loop {
            let extended = self.lease_extended.notified();
            if self.fresh_lease().is_some() {
                return;
            }
            extended.await;
        }
    }

    pub(super) fn extend_lease(&self, until: Instant) {
        // The clock is read under the lock, so that no holder can see a lapse which this misses.
        let mut lease = lock(&self.lease);
        lease.extend(self.runtime.now(), until);
        drop(lease);
        self.lease_extended.notify_waiters();
    }

    /// How many ephemeral nodes with paths of this length it can have in all.
    pub(crate) fn node_limit(&self, path_length: usize) -> usize {
        // Older servers do not list a session's nodes when they end it.
        if self.old_version.get().is_some() {
            usize::MAX
        } else {
            lock(&self.ephemerals).room_for(path_length)
        }
    }

    /// Whether a write that was sent on an earlier connection may yet be applied.
    ///
    /// Normally it cannot, once a later connection has had its first write acknowledged: the leader
    /// refuses requests from any server but the session's latest. But it takes a follower and the
    /// observers behind it for one server, so it accepts a write that was delayed between them.
    /// The same goes for a [large write](super::large_write) whose reply was lost.
    pub(crate) fn may_have_late_writes(&self) -> bool {
        self.may_have_late_writes.load(std::sync::atomic::Ordering::SeqCst)
    }
}
