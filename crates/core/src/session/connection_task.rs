//! The task behind one connection. It sends queued requests as admission allows, matches replies to
//! them in order, and passes watch events on.
//!
//! A server answers a connection in the order of its requests, so each reply belongs to the oldest request
//! in flight. Events come in the same stream, and each is passed on before the next reply is. So no caller
//! can read a change before the watch on it has fired.
//!
//! The task sees every reply, whether or not its caller still waits. That is why it, and no caller, feeds
//! the lease and the count of ephemeral nodes: a cancelled call still makes its node. The lease is told
//! only of replies that show how far their request went, and takes a request's time from before it left,
//! so that a delay can only shorten what it proves.
//!
//! However the task ends, what is still queued fails as unsent, and what is in flight as interrupted.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::future::poll_fn;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::admission::{Admission, Share};
use super::connection::{Command, ConnectionInfo, Job, Listener};
use super::ephemerals::{Effect, Verdict};
use super::lease::{Proof, Reach};
use super::{Answer, Connection, Fault, Priority, SessionState};
use crate::transport::{
    Endpoint, ErrorCode, EventKind, Incoming, Instant, RawConnection, Refusal, Request, Response,
    ServerVersion, WatchId,
};
use crate::types::{WatchEvent, lock};

/// A server that cannot remove watches is rid of this many unwanted ones by a reconnect.
const MAX_UNWANTED_WATCHES: usize = 10_000;
/// How many replies and events are handled before other tasks get a turn.
const MESSAGES_PER_POLL: usize = 1024;

/// A connection whose handshake is done.
pub(super) struct Opened {
    pub(super) raw: Box<dyn RawConnection>,
    pub(super) session: Arc<SessionState>,
    pub(super) endpoint: Endpoint,
    pub(super) version: ServerVersion,
    pub(super) hops: usize,
    pub(super) proof: Proof,
}

struct ConnectionTask {
    raw: Box<dyn RawConnection>,
    info: Arc<ConnectionInfo>,
    commands: mpsc::UnboundedReceiver<Command>,
    has_handles: bool,
    cleanup_queue: VecDeque<Job>,
    normal_queue: VecDeque<Job>,
    /// The length at which the normal queue is next searched for abandoned jobs.
    purge_at: usize,
    in_flight: VecDeque<InFlight>,
    /// Whether the queues wait for the server's list of the session's ephemeral nodes.
    is_recounting: bool,
    listeners: BTreeMap<WatchId, Listener>,
    unwanted_watches: BTreeSet<WatchId>,
    admission: Admission,
    proof: Proof,
}

struct InFlight {
    /// `None` for the task's own recount.
    reply: Option<oneshot::Sender<Answer<Response>>>,
    sent: Instant,
    reach: Reach,
    watch: Option<WatchId>,
    share: Share,
    ephemerals: Effect,
    is_heartbeat: bool,
}

pub(super) fn start(opened: Opened) -> Connection {
    let Opened { raw, session, endpoint, version, hops, proof } = opened;
    let (runtime, admission) = (session.runtime.clone(), Admission::new(session.timeout));
    let info = Arc::new(ConnectionInfo {
        session,
        endpoint,
        version,
        hops,
        has_persistent_watches: (version >= ServerVersion::V3_6).into(),
        recursive_watches: Default::default(),
        last_watch: 0.into(),
        window: admission.window().into(),
        largest_quick_write: 0.into(),
        large_write_turn: Default::default(),
        synced_at: Mutex::default(),
        burst: Mutex::default(),
        last_poll: Mutex::new(runtime.now()),
        answered_at: Mutex::default(),
        round_trip: Mutex::default(),
        waiting_since: Mutex::default(),
        throttled_at: Mutex::default(),
        ended: CancellationToken::new(),
    });
    let (sender, commands) = mpsc::unbounded_channel();
    let mut task = ConnectionTask {
        raw,
        info: Arc::clone(&info),
        commands,
        has_handles: true,
        cleanup_queue: VecDeque::new(),
        normal_queue: VecDeque::new(),
        purge_at: 0,
        in_flight: VecDeque::new(),
        is_recounting: false,
        listeners: BTreeMap::new(),
        unwanted_watches: BTreeSet::new(),
        admission,
        proof,
    };
    let ended = info.ended.clone();
    runtime.spawn(async move { ended.run_until_cancelled(poll_fn(|cx| task.poll(cx))).await });
    Connection { task: sender, shared: info }
}

impl ConnectionTask {
    /// Ready when the connection has ended.
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if !self.info.is_up() {
            return Poll::Ready(());
        }
        *lock(&self.info.last_poll) = self.now();
        self.take_commands(cx);
        for _ in 0..MESSAGES_PER_POLL {
            self.admit();
            match self.raw.poll_next(cx) {
                Poll::Ready(Some(Incoming::Event(watch, kind, path))) => {
                    self.fire(watch, kind, path)
                }
                Poll::Ready(Some(Incoming::Reply(reply))) => {
                    if !self.answer(reply) {
                        return Poll::Ready(());
                    }
                }
                Poll::Ready(None) => return Poll::Ready(()),
                Poll::Pending => {
                    *lock(&self.info.waiting_since) =
                        self.in_flight.front().map(|oldest| oldest.sent);
                    let is_unused = !self.has_handles && self.in_flight.is_empty();
                    let is_done = is_unused || self.unwanted_watches.len() > MAX_UNWANTED_WATCHES;
                    return if is_done { Poll::Ready(()) } else { Poll::Pending };
                }
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    fn now(&self) -> Instant {
        self.info.session.runtime.now()
    }

    fn take_commands(&mut self, cx: &mut Context<'_>) {
        let mut commands = Vec::new();
        while self.has_handles
            && let Poll::Ready(count) = self.commands.poll_recv_many(cx, &mut commands, 1024)
        {
            self.has_handles = count > 0;
        }
        for command in commands {
            match command {
                Command::Send(Priority::Heartbeat, job) => {
                    let share = self.admission.share_of(&job.request, false);
                    self.send(job, share, Effect::default());
                    self.in_flight.back_mut().into_iter().for_each(|sent| sent.is_heartbeat = true);
                }
                Command::Send(Priority::Cleanup, job) => self.cleanup_queue.push_back(job),
                Command::Send(Priority::Normal, job) => self.normal_queue.push_back(job),
                Command::RemoveWatch(watch) => self.remove_watch(watch),
            }
        }
        // Callers that time out and call again must not fill the queue while the server is slow.
        if self.normal_queue.len() > self.purge_at {
            for job in std::mem::take(&mut self.normal_queue) {
                if job.is_abandoned() {
                    job.fail(Fault::Unsent)
                } else {
                    self.normal_queue.push_back(job)
                }
            }
            self.purge_at = 2 * self.normal_queue.len() + 1024;
        }
    }

    /// Sends waiting requests for as long as there is room.
    fn admit(&mut self) {
        while !self.is_recounting {
            let is_cleanup = !self.cleanup_queue.is_empty();
            let queue = if is_cleanup { &mut self.cleanup_queue } else { &mut self.normal_queue };
            let Some(job) = queue.pop_front() else { return };
            if !is_cleanup && job.is_abandoned() {
                job.fail(Fault::Unsent);
                continue;
            }
            let session = &self.info.session;
            let share = self.admission.share_of(&job.request, !session.lease_users.is_empty());
            if !self.admission.has_room_for(&share) {
                return queue.push_front(job);
            }
            if !is_cleanup && !job.take_turn() {
                job.fail(Fault::Unsent);
                continue;
            }
            // Older servers do not list a session's nodes when they end it, and so have no limit.
            let verdict = match job.request.writes() {
                writes @ [_, ..] if self.info.version >= ServerVersion::V3_6 => {
                    lock(&session.ephemerals).reserve(writes, session.runtime.now())
                }
                _ => Verdict::Fits(Effect::default()),
            };
            match verdict {
                Verdict::Fits(effect) => self.send(job, share, effect),
                Verdict::Refused(fault) => job.fail(fault),
                Verdict::Recount => {
                    queue.push_front(job);
                    self.is_recounting = true;
                    let share = self.admission.share_of(&Request::Ephemerals, false);
                    self.transmit(Request::Ephemerals, None, share, Effect::default());
                }
            }
        }
    }

    fn send(&mut self, job: Job, share: Share, ephemerals: Effect) {
        self.listeners.extend(job.request.watch().zip(job.listener));
        self.transmit(job.request, Some(job.reply), share, ephemerals);
    }

    fn transmit(
        &mut self,
        request: Request,
        reply: Option<oneshot::Sender<Answer<Response>>>,
        share: Share,
        ephemerals: Effect,
    ) {
        let reach = match request {
            Request::Write(_) | Request::SetAcl(..) | Request::Multi(_) => Reach::Quorum,
            Request::Sync => Reach::Leader,
            _ => Reach::Server,
        };
        self.admission.admit(&share);
        let (sent, watch) = (self.now(), request.watch());
        self.in_flight.push_back(InFlight {
            reply,
            sent,
            reach,
            watch,
            share,
            ephemerals,
            is_heartbeat: false,
        });
        self.raw.send(request);
    }

    /// Hands a reply to the oldest request, and says whether the connection is still of use.
    fn answer(&mut self, reply: Result<Response, Refusal>) -> bool {
        let Some(request) = self.in_flight.pop_front() else { return false };
        let (now, session) = (self.now(), &self.info.session);
        let reply_bytes = reply.as_ref().ok().map(Response::size);
        self.admission.complete(&request.share, reply_bytes, request.sent, now);
        self.info.window.store(self.admission.window(), SeqCst);
        if reply.as_ref().err().is_none_or(has_gone_the_whole_way) {
            if request.reach >= Reach::Leader {
                *lock(&self.info.synced_at) = request.sent;
            }
            if let Some(until) = self.proof.record(request.reach, request.sent, now) {
                session.extend_lease(until);
                self.admission.note_lease(until);
            }
        }
        if let (Err(_), Some(watch)) = (&reply, request.watch) {
            self.listeners.remove(&watch);
            self.unwanted_watches.remove(&watch);
        }
        let answer = reply.map_err(Fault::from);
        #[cfg(feature = "gzip")]
        let answer = match answer {
            Ok(response) if session.settings.compresses => {
                super::compression::expand_reply(response)
            }
            answer => answer,
        };
        let is_usable = !matches!(answer, Err(Fault::Interrupted));
        match answer {
            Err(Fault::Interrupted) => self.info.hang_up(),
            Err(Fault::Throttled) => *lock(&self.info.throttled_at) = Some(now),
            _ if request.is_heartbeat => *lock(&self.info.round_trip) = now - request.sent,
            _ => *lock(&self.info.answered_at) = Some(now),
        }
        let mut ephemerals = lock(&session.ephemerals);
        ephemerals.settle(request.ephemerals, answer.as_ref());
        match (request.reply, answer) {
            (Some(caller), answer) => drop(caller.send(answer)),
            (None, answer) => {
                let paths =
                    if let Ok(Response::Names(paths)) = &answer { Some(&paths[..]) } else { None };
                ephemerals.recount(paths, now);
                self.is_recounting = false;
            }
        }
        is_usable
    }

    fn fire(&mut self, watch: WatchId, kind: EventKind, path: String) {
        self.info.note_event();
        if let Some(Listener::Persistent(listener)) = self.listeners.get(&watch) {
            let _ = listener.send(match kind {
                EventKind::Created => WatchEvent::Created(path),
                EventKind::Changed => WatchEvent::Changed(path),
                EventKind::Deleted => WatchEvent::Deleted(path),
                EventKind::ChildrenChanged => return,
            });
        } else if let Some(Listener::Once(listener)) = self.listeners.remove(&watch) {
            let _ = listener.send(kind);
        } else {
            self.unwanted_watches.remove(&watch);
        }
    }

    fn remove_watch(&mut self, watch: WatchId) {
        match self.listeners.remove(&watch) {
            // ZooKeeper 3.4 closes the connection at a request to remove a watch, so it is left to fire.
            Some(_) if self.info.version == ServerVersion::V3_4 => {
                self.unwanted_watches.insert(watch);
            }
            Some(_) => self.raw.remove_watch(watch),
            None => {}
        }
    }
}

/// Whether a refused request has been as far as a successful one, and found its session alive there.
fn has_gone_the_whole_way(refusal: &Refusal) -> bool {
    match refusal.code {
        ErrorCode::NO_NODE
        | ErrorCode::NODE_EXISTS
        | ErrorCode::BAD_VERSION
        | ErrorCode::NOT_EMPTY => true,
        // With `enableEagerACLCheck`, a follower refuses single writes by itself.
        ErrorCode::NO_AUTH => refusal.step.is_some(),
        _ => false,
    }
}

impl Drop for ConnectionTask {
    fn drop(&mut self) {
        self.info.hang_up();
        for request in self.in_flight.drain(..) {
            lock(&self.info.session.ephemerals)
                .settle(request.ephemerals, Err(&Fault::Interrupted));
        }
        self.commands.close();
        while let Ok(command) = self.commands.try_recv() {
            if let Command::Send(_, job) = command {
                self.normal_queue.push_back(job);
            }
        }
        let unsent = self.cleanup_queue.drain(..).chain(self.normal_queue.drain(..));
        unsent.for_each(|job| job.fail(Fault::Unsent));
    }
}
