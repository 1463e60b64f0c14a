//! Ends a session whose runtime has shut down under it, as when a program returns from `main`.
//!
//! Deletes that were still queued never leave then, and their nodes would block others for a whole session
//! timeout. The connection has died with the runtime, so the session is closed from a runtime of its own.
//! That waits for the last guard to go, since a rival must not be granted while work may rely on one.

use std::sync::Arc;
use std::time::Duration;

use tokio_util::task::task_tracker::TaskTrackerToken;

use super::{SessionState, handshake};
use crate::transport::Endpoint;
use crate::types::lock;

/// The most that this adds to a program's exit.
pub(super) const LAST_CHANCE: Duration = Duration::from_secs(1);

/// A guard, or a waiter that expects one soon. While there are any, the session keeps its lease.
pub(crate) struct LeaseUser {
    token: Option<TaskTrackerToken>,
    session: Arc<SessionState>,
}

impl SessionState {
    pub(crate) fn use_lease(self: &Arc<Self>) -> LeaseUser {
        LeaseUser { token: Some(self.lease_users.token()), session: Arc::clone(self) }
    }

    /// Closes the session through `endpoint`, now or when its last guard goes.
    pub(super) fn orphan(&self, endpoint: &Endpoint) {
        *lock(&self.orphaned_at) = Some(endpoint.clone());
        self.close_if_orphaned();
    }

    fn close_if_orphaned(&self) {
        let Some(endpoint) = lock(&self.orphaned_at).take_if(|_| self.lease_users.is_empty())
        else {
            return;
        };
        let close = || {
            let runtime =
                tokio::runtime::Builder::new_current_thread().enable_all().build().ok()?;
            let closing = Box::pin(handshake::close(&self.settings, &endpoint, self));
            let closed =
                runtime.block_on(async { tokio::time::timeout(LAST_CHANCE, closing).await });
            // A lookup of the server's name may hang, and is not waited for.
            runtime.shutdown_background();
            closed.ok()
        };
        // This thread may be inside the runtime that is ending, where no other can start. If anything fails,
        // the session expires.
        std::thread::scope(|scope| {
            let _ = std::thread::Builder::new().spawn_scoped(scope, close).map(|it| it.join());
        });
    }
}

impl Drop for LeaseUser {
    fn drop(&mut self) {
        self.token = None;
        self.session.close_if_orphaned();
    }
}
