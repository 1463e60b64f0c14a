//! The state that a guard and its holds share, and the task that ends the hold when its lease lapses, its
//! session ends or its node is deleted.
//!
//! A rival is granted only once the hold's nodes have gone. They go with the session, which outlasts the lease, or
//! when this frees them, which it does only after the hold has ended. Whether a hold stands is worked out from the
//! clock at each asking, and never from what the task last saw. So it is right even if the process was frozen, and
//! the task is there only to wake those who wait.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{OptionFuture, join_all, select_all};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tracing::{debug, warn};

use super::cleanup::Cleanup;
use super::own_watch::OwnWatch;
use super::{HoldOptions, OwnedNode, Session};
use crate::session::{Connection, Epoch};
use crate::telemetry;
use crate::transport::{Instant, Runtime};
use crate::types::{LossReason, Result, lock};

/// Timers stand still while the machine is suspended, and the lease does not.
const LONGEST_SLEEP: Duration = Duration::from_millis(500);

pub(super) struct SharedState {
    pub(super) session: Session,
    /// Each node's path and czxid. There is at least one.
    pub(super) nodes: Vec<(String, i64)>,
    pub(super) options: HoldOptions,
    epoch: Epoch,
    /// The connection that the hold ends with, if it does.
    tied_to: Option<Connection>,
    began: Instant,
    loss: OnceLock<LossReason>,
    lost: CancellationToken,
    pub(super) cleanups: Mutex<Vec<Cleanup>>,
    freed: CancellationToken,
    /// The fenced writes that may yet be applied. One that never gets its answer counts for good.
    pub(super) open_commits: AtomicUsize,
}

impl SharedState {
    pub(super) fn begin(
        session: Session,
        nodes: Vec<OwnedNode>,
        options: HoldOptions,
        epoch: Epoch,
        connection: Connection,
    ) -> Arc<Self> {
        let began = session.client().runtime().now();
        let waited = nodes.first().map(|node| began - node.asked_at).unwrap_or_default();
        let (cleanups, watches): (_, Vec<_>) =
            nodes.into_iter().map(|node| (node.cleanup, node.watch)).unzip();
        let state = Arc::new(Self {
            session,
            nodes: watches.iter().map(|watch| (watch.path.clone(), watch.czxid)).collect(),
            tied_to: options.ends_on_disconnect.then_some(connection),
            options,
            epoch,
            began,
            loss: OnceLock::new(),
            lost: CancellationToken::new(),
            cleanups: Mutex::new(cleanups),
            freed: CancellationToken::new(),
            open_commits: AtomicUsize::new(0),
        });
        telemetry::hold_began(state.options.recipe, waited);
        debug!(recipe = state.options.recipe, path = state.path(), session = %state.session.id(), "holding");
        state.runtime().spawn(Arc::clone(&state).watch_over(watches));
        state
    }

    fn runtime(&self) -> &Runtime {
        self.session.client().runtime()
    }

    pub(super) fn path(&self) -> &str {
        self.nodes.first().map_or("", |(path, _)| path)
    }

    /// What is left of the lease, by the clock now and not by any task's last look.
    pub(super) fn remaining(&self) -> Result<Duration, LossReason> {
        if let Some(reason) = self.loss.get().or(self.session.state().end.get()) {
            return Err(self.end(*reason));
        } else if self.session.client().is_closed_view() {
            return Err(self.end(LossReason::Closed));
        }
        let remaining = self.session.state().lease_remaining(self.epoch);
        if remaining.is_zero() {
            Err(self.end(LossReason::LeaseLapsed))
        } else if self.tied_to.as_ref().is_some_and(|connection| !connection.is_up()) {
            Err(self.end(LossReason::Disconnected))
        } else {
            Ok(remaining)
        }
    }

    /// Waits until the hold is lost, or no more than `margin` of its lease is left.
    pub(super) async fn ending(&self, margin: Duration) -> Option<LossReason> {
        loop {
            match self.remaining() {
                Err(reason) => return Some(reason),
                Ok(remaining) if remaining <= margin => return None,
                Ok(remaining) => {
                    let until_due = (remaining - margin).min(LONGEST_SLEEP);
                    self.runtime().timeout(until_due, self.lost.cancelled()).await;
                }
            }
        }
    }

    /// Ends the hold unless it has ended, and gives the reason that stands.
    pub(super) fn end(&self, reason: LossReason) -> LossReason {
        if self.loss.set(reason).is_ok() {
            self.lost.cancel();
            let (recipe, path, session) = (self.options.recipe, self.path(), self.session.id());
            telemetry::hold_ended(recipe, reason, self.runtime().now() - self.began);
            if reason.is_fault() {
                warn!(recipe, path, %session, "lost a hold: {reason}");
            } else {
                debug!(recipe, path, %session, "a hold has ended: {reason}");
            }
        }
        self.loss.get().copied().unwrap_or(reason)
    }

    /// Starts to remove the nodes, the last first.
    pub(super) fn free(&self) -> Vec<JoinHandle<Result<()>>> {
        // A commit is counted before it checks the hold, which has ended by now. So none starts after this.
        if self.open_commits.fetch_add(0, SeqCst) > 0 {
            self.forbid_early_handover();
        }
        let mut cleanups = std::mem::take(&mut *lock(&self.cleanups));
        let tasks = cleanups.iter_mut().rev().filter_map(|cleanup| cleanup.start(None)).collect();
        self.freed.cancel();
        tasks
    }

    pub(super) fn forbid_early_handover(&self) {
        lock(&self.cleanups).iter().filter_map(Cleanup::ownership).for_each(|it| it.withhold());
    }

    async fn watch_over(self: Arc<Self>, mut watches: Vec<OwnWatch>) {
        let deleted = async {
            select_all(watches.iter_mut().map(|watch| watch.gone_unless_brief().boxed())).await.0
        };
        let refusal = tokio::select! {
            biased;
            _ = self.ending(Duration::ZERO) => None,
            () = self.session.ended() => None,
            Some(()) = OptionFuture::from(self.tied_to.as_ref().map(|tied| tied.ended())) => None,
            deleted = deleted => deleted.err(),
        };
        if self.remaining().is_ok() {
            self.end(refusal.as_ref().map_or(LossReason::NodeDeleted, LossReason::from_refusal));
        }
        // The session may outlive the hold. A holder that never lets go must not block others for ever.
        let limit = self.session.timeout();
        let freed = self.session.client().while_open(self.freed.cancelled());
        if self.runtime().timeout(limit, freed).await.flatten().is_none() {
            self.free();
        }
        self.runtime().timeout(limit, join_all(watches.into_iter().map(OwnWatch::let_fire))).await;
    }
}
