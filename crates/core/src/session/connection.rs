//! The handle on one connection of one session. Callers queue requests here, and the connection's
//! [task](super::connection_task) sends them and hands back the replies.
//!
//! Retries are safe only if a caller knows whether its request can have been applied. So a request is a
//! [`Job`] with one owner at a time, and only an owner that has not sent it may answer [`Fault::Unsent`]. A
//! reply that is dropped for any other reason reads as [`Fault::Interrupted`], which claims nothing.
//!
//! A caller may withdraw a request in the instant in which the task sends it. Both try to set one cell, and
//! the first decides: either it never leaves, or it leaves and its true reply comes back.

use std::pin::Pin;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::listeners::Listener;
use super::origin::Origin;
use super::path_counts::PathCounts;
use super::{Answer, Fault, SessionState};
use crate::transport::{Endpoint, Instant, Request, Response, ServerVersion, WatchId, Write};
use crate::types::{ErrorKind, lock};

/// Dropping the last clone closes the connection, and leaves the session open.
#[derive(Clone)]
pub(crate) struct Connection {
    pub(super) task: mpsc::UnboundedSender<Command>,
    pub(super) shared: Arc<ConnectionInfo>,
    /// Whether the writes that are queued through this handle may be merged with others.
    pub(super) merges: bool,
}

/// What a connection's handles and its task share.
pub(crate) struct ConnectionInfo {
    pub(crate) session: Arc<SessionState>,
    pub(crate) endpoint: Endpoint,
    pub(crate) version: ServerVersion,
    /// How many servers a report of the session may have to leave on its way to the leader.
    pub(super) hops: usize,
    /// Cleared when the server turns out to refuse them in spite of its version.
    pub(super) has_persistent_watches: AtomicBool,
    pub(super) recursive_watches: PathCounts,
    pub(super) last_watch: AtomicU64,
    /// A copy of the admission window.
    pub(super) window: AtomicUsize,
    /// The size of write that its link has shown that it carries without delaying a heartbeat.
    pub(super) largest_quick_write: AtomicUsize,
    pub(super) large_write_turn: tokio::sync::Mutex<()>,
    /// When the latest request was sent that has been to the leader and back.
    pub(super) synced_at: Mutex<Instant>,
    /// When the latest burst of events began to arrive, and what `synced_at` was then.
    pub(super) burst: Mutex<Option<(Instant, Instant)>>,
    pub(super) last_poll: Mutex<Instant>,
    /// When a request other than a heartbeat was last answered.
    pub(super) answered_at: Mutex<Option<Instant>>,
    /// How long the latest heartbeat's request took.
    pub(super) round_trip: Mutex<Duration>,
    /// When the oldest request that has no reply was sent.
    pub(super) waiting_since: Mutex<Option<Instant>>,
    /// When the server last refused a request as throttled.
    pub(super) throttled_at: Mutex<Option<Instant>>,
    pub(super) ended: CancellationToken,
}

/// The order in which waiting requests are admitted. Those of one priority keep their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Priority {
    /// It never waits.
    Heartbeat,
    /// It cleans up or finishes something begun, so it is sent even if its caller has gone.
    Cleanup,
    /// It is not sent if its caller goes before its turn.
    Normal,
}

pub(super) enum Command {
    Send(Job),
    RemoveWatch(WatchId),
}

/// A request that waits for its turn.
pub(super) struct Job {
    pub(super) request: Request,
    pub(super) reply: oneshot::Sender<Answer<Response>>,
    pub(super) listener: Option<Listener>,
    pub(super) is_withdrawn: Option<IsWithdrawn>,
    pub(super) priority: Priority,
    pub(super) origin: Origin,
    /// Whether it creates the first child of a container that went before it, which would otherwise stay for ever.
    pub(super) is_needed_by_parent: bool,
    /// Whether it was part of a merged transaction that was refused.
    pub(super) was_rolled_back: bool,
    /// Whether its caller needs the reply that only a single request gets.
    pub(super) goes_alone: bool,
    /// For a read in flight: the merged transaction up to which a refusal voids its reply.
    pub(super) rests_on: Option<u64>,
}

/// Settled by whichever comes first: the caller withdraws its requests, or the first of them is sent.
pub(super) type IsWithdrawn = Arc<OnceLock<bool>>;

/// The reply to a request that has been queued.
pub(crate) struct PendingReply {
    reply: oneshot::Receiver<Answer<Response>>,
    pub(super) is_withdrawn: Option<IsWithdrawn>,
}

impl Connection {
    pub(crate) fn merging(self, merges: bool) -> Self {
        Self { merges, ..self }
    }

    /// Makes the server catch up with its leader. A leader that has been deposed answers this too.
    pub(crate) async fn sync(&self, priority: Priority) -> Answer<()> {
        self.send_small(priority, Request::Sync).await.map(drop)
    }

    /// A write that changes nothing. Its answer proves that a quorum knows the session, and that the
    /// server has applied everything before it.
    pub(crate) async fn empty_write(&self, priority: Priority) -> Answer<()> {
        let check = Write::Check { path: "/".to_owned(), version: None };
        match self.send_small(priority, Request::Multi(vec![check])).await {
            Err(fault) if !fault.is(ErrorKind::NotAuthorized) => Err(fault),
            _ => Ok(()),
        }
    }

    fn send_small(&self, priority: Priority, request: Request) -> PendingReply {
        let (job, reply) = Job::new(priority, request, None, None);
        self.enqueue(job);
        reply
    }

    pub(super) fn enqueue(&self, job: Job) {
        if let Err(mpsc::error::SendError(Command::Send(job))) = self.task.send(Command::Send(job))
        {
            job.fail(Fault::Unsent);
        }
    }
}

impl std::ops::Deref for Connection {
    type Target = ConnectionInfo;

    fn deref(&self) -> &ConnectionInfo {
        &self.shared
    }
}

impl ConnectionInfo {
    pub(crate) fn is_up(&self) -> bool {
        // After a freeze or a suspend, the socket looks healthy for seconds more.
        if self.session.runtime.now() - *lock(&self.last_poll) > self.session.timeout / 2 {
            self.hang_up();
        }
        !self.ended.is_cancelled()
    }

    pub(crate) fn hang_up(&self) {
        self.ended.cancel();
    }

    pub(crate) async fn ended(&self) {
        self.ended.cancelled().await;
    }

    /// Every change that the leader had made before this time has been reported to the connection's watches.
    pub(crate) fn synced_at(&self) -> Instant {
        self.fresh_burst().unwrap_or_else(|| *lock(&self.synced_at))
    }

    /// Takes note that an event has arrived.
    pub(super) fn note_event(&self) {
        if self.fresh_burst().is_none() {
            *lock(&self.burst) = Some((self.session.runtime.now(), *lock(&self.synced_at)));
        }
    }

    /// Events that were held up arrive together with the reply to a much later sync, which would make them
    /// look new. So that reply counts only once their readers have had a moment to take them.
    fn fresh_burst(&self) -> Option<Instant> {
        let (began, synced_at) = (*lock(&self.burst))?;
        (self.session.runtime.now() - began < self.session.timeout / 50).then_some(synced_at)
    }

    /// Whether it has answered a caller within `period`.
    pub(crate) fn has_answered_within(&self, period: Duration) -> bool {
        lock(&self.answered_at).is_some_and(|at| self.session.runtime.now() - at < period)
    }

    /// For a connection that has ended: whether its link was too narrow for a request. A server that pauses does
    /// not look like that, since it was quick before, and is left after a quarter of the session timeout.
    pub(super) fn is_stalled(&self) -> bool {
        let limit = self.session.timeout / if self.slowness().is_some() { 5 } else { 2 };
        lock(&self.waiting_since).is_some_and(|sent| self.session.runtime.now() - sent >= limit)
    }

    /// Says so if its server has been throttling it.
    pub(super) fn throttling(&self) -> Option<String> {
        let since = self.session.runtime.now() - (*lock(&self.throttled_at))?;
        let text = || format!("{} is overloaded, and is throttling requests", self.endpoint.host);
        (since < self.session.timeout / 2).then(text)
    }

    /// Says so if it is too slow to keep a lease.
    pub(super) fn slowness(&self) -> Option<String> {
        let (round_trip, timeout) = (*lock(&self.round_trip), self.session.timeout);
        (round_trip > timeout / 10).then(|| {
            let (host, limit) = (&self.endpoint.host, timeout / 10);
            format!(
                "a round trip to {host} takes {round_trip:.1?}, and a session timeout of {timeout:?} \
                 needs one of under {limit:?}"
            )
        })
    }

    /// How many bytes of requests and replies may be in flight now.
    pub(crate) fn window(&self) -> usize {
        self.window.load(SeqCst)
    }

    pub(crate) fn has_persistent_watches(&self) -> bool {
        self.has_persistent_watches.load(SeqCst)
    }
}

impl Job {
    pub(super) fn new(
        priority: Priority,
        request: Request,
        listener: Option<Listener>,
        is_withdrawn: Option<IsWithdrawn>,
    ) -> (Self, PendingReply) {
        let (sender, reply) = oneshot::channel();
        let job = Self {
            request,
            reply: sender,
            listener,
            is_withdrawn: is_withdrawn.clone(),
            priority,
            origin: Origin::current(),
            is_needed_by_parent: false,
            was_rolled_back: false,
            goes_alone: false,
            rests_on: None,
        };
        (job, PendingReply { reply, is_withdrawn })
    }

    pub(super) fn fail(self, fault: Fault) {
        let _ = self.reply.send(Err(fault));
    }

    /// Says whether it is to be sent, after which it can no longer be withdrawn.
    pub(super) fn take_turn(&self) -> bool {
        !self.is_abandoned()
            && self.is_withdrawn.as_ref().is_none_or(|flag| !*flag.get_or_init(|| false))
    }

    /// Whether nobody waits for it any more, and no request that has been sent needs it.
    pub(super) fn is_cancelled(&self) -> bool {
        self.priority == Priority::Normal && self.reply.is_closed() && !self.is_needed_by_parent
    }

    /// Whether its caller no longer wants it sent.
    pub(super) fn is_abandoned(&self) -> bool {
        if self.priority != Priority::Normal {
            return false;
        }
        if let Some(is_withdrawn) = self.is_withdrawn.as_ref().and_then(|flag| flag.get()) {
            return *is_withdrawn;
        }
        self.reply.is_closed() || self.listener.as_ref().is_some_and(Listener::is_closed)
    }
}

impl PendingReply {
    /// Asks that the request not be sent, if it has not been. The reply is then [`Fault::Unsent`].
    pub(crate) fn withdraw(&self) {
        self.is_withdrawn.iter().for_each(|flag| _ = flag.set(true));
    }
}

impl Future for PendingReply {
    type Output = Answer<Response>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.reply.poll_unpin(cx).map(|reply| reply.unwrap_or(Err(Fault::Interrupted)))
    }
}
