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
//! Requests wait in the [`Outbox`], and those that wait together are [merged](super::merging).
//!
//! However the task ends, what is still queued fails as unsent, and what is in flight as interrupted.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::admission::{Admission, Share};
use super::connection::{Command, ConnectionInfo, Job};
use super::ephemerals::{Effect, Verdict};
use super::lease::{Proof, Reach};
use super::listeners::Listeners;
use super::merging::{Flight, Merger, Round, response_to};
use super::outbox::Outbox;
use super::{Answer, Connection, Fault, Priority, SessionState};
use crate::transport::{
    Endpoint, ErrorCode, Incoming, Instant, RawConnection, Refusal, Request, Response,
    ServerVersion, WatchId,
};
use crate::types::lock;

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
    outbox: Outbox,
    in_flight: VecDeque<InFlight>,
    /// Whether the outbox waits for the server's list of the session's ephemeral nodes.
    is_recounting: bool,
    listeners: Listeners,
    admission: Admission,
    merger: Merger,
    proof: Proof,
}

struct InFlight {
    sent: Instant,
    reach: Reach,
    /// A job is `None` once it has been queued again, and this reply is of no use to it.
    parts: Vec<(Option<Job>, Share, Effect)>,
}

pub(super) fn start(opened: Opened) -> Connection {
    let Opened { raw, session, endpoint, version, hops, proof } = opened;
    let (runtime, admission) = (session.runtime.clone(), Admission::new(session.timeout));
    let merger = Merger::new(version, session.settings.max_request_size);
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
        outbox: Outbox::default(),
        in_flight: VecDeque::new(),
        is_recounting: false,
        listeners: Listeners::default(),
        admission,
        merger,
        proof,
    };
    let ended = info.ended.clone();
    runtime.spawn(async move { ended.run_until_cancelled(poll_fn(|cx| task.poll(cx))).await });
    Connection { task: sender, shared: info, merges: true }
}

impl ConnectionTask {
    /// Ready when the connection has ended.
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if !self.info.is_up() {
            return Poll::Ready(());
        }
        *lock(&self.info.last_poll) = self.now();
        self.take_commands(cx);
        let is_gathering = self.has_handles && self.outbox.is_gathering();
        if is_gathering {
            cx.waker().wake_by_ref();
        }
        for _ in 0..MESSAGES_PER_POLL {
            if !is_gathering {
                self.admit();
            }
            match self.raw.poll_next(cx) {
                Poll::Ready(Some(Incoming::Event(watch, kind, path))) => {
                    self.info.note_event();
                    self.listeners.fire(watch, kind, path);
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
                    let is_done = is_unused || self.listeners.has_too_many_unwanted();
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
                Command::Send(job) if job.priority == Priority::Heartbeat => self.send_now(job),
                Command::Send(job) => self.outbox.push(job),
                Command::RemoveWatch(watch) => self.remove_watch(watch),
            }
        }
    }

    /// Sends waiting requests for as long as there is room.
    fn admit(&mut self) {
        while !self.is_recounting && self.outbox.len() > 0 {
            let mut round = Round::default();
            while self.admit_one(&mut round) {}
            let (is_last, has_more) = (round.is_empty(), self.outbox.len() > 0);
            for flight in self.merger.close(round, self.admission.idle_round_trip(), has_more) {
                self.transmit(flight);
            }
            if self.is_recounting {
                self.send_now(Job::new(Priority::Cleanup, Request::Ephemerals, None, None).0);
            } else if is_last {
                break;
            }
        }
    }

    /// Adds the next job to `round` or fails it, unless it has to wait.
    fn admit_one(&mut self, round: &mut Round<(Share, Effect)>) -> bool {
        let (Some(job), session) = (self.outbox.front(), &self.info.session) else { return false };
        let (is_own, is_holding) =
            (job.priority == Priority::Cleanup, !session.lease_users.is_empty());
        let share = self.admission.share_of(&job.request, is_own, is_holding);
        let lane = self.merger.lane(job, share.expected_bytes);
        let waits_for_company = round.is_empty()
            && lane.is_merged()
            && self.outbox.lacks_company(self.in_flight.len(), self.admission.idle_round_trip());
        let may_go = !waits_for_company
            && self.admission.has_room_for(&share)
            && self.merger.admits(round, job, lane);
        if !may_go && !job.is_abandoned() {
            return false;
        }
        let verdict = match job.request.writes() {
            _ if !may_go || !job.take_turn() => Verdict::Refused(Fault::Unsent),
            // Older servers do not list a session's nodes when they end it, and so have no limit.
            writes @ [_, ..] if self.info.version >= ServerVersion::V3_6 => {
                lock(&session.ephemerals).reserve(writes, session.runtime.now())
            }
            _ => Verdict::Fits(Effect::default()),
        };
        match verdict {
            Verdict::Fits(effect) => {
                let Some(job) = self.outbox.pop() else { return false };
                self.admission.admit(&share);
                self.merger.add(round, lane, job, (share, effect));
            }
            Verdict::Refused(fault) => self.outbox.pop().map_or((), |job| job.fail(fault)),
            Verdict::Recount => self.is_recounting = true,
        }
        !self.is_recounting
    }

    fn send_now(&mut self, job: Job) {
        let share = self.admission.share_of(&job.request, false, false);
        self.admission.admit(&share);
        self.transmit(Flight::single((job, (share, Effect::default()))));
    }

    fn transmit(&mut self, Flight { request, parts }: Flight<(Share, Effect)>) {
        let reach = match request {
            Request::Write(_) | Request::SetAcl(..) | Request::Multi(_) => Reach::Quorum,
            Request::Sync => Reach::Leader,
            _ => Reach::Server,
        };
        let parts = parts.into_iter().map(|(mut job, (share, effect))| {
            if let Some((watch, listener)) = job.request.watch().zip(job.listener.take()) {
                self.listeners.add(watch, listener);
            }
            (Some(job), share, effect)
        });
        let (parts, sent) = (parts.collect(), self.now());
        self.in_flight.push_back(InFlight { sent, reach, parts });
        self.raw.send(request);
    }

    /// Hands a reply to the oldest request, and says whether the connection is still of use.
    fn answer(&mut self, reply: Result<Response, Refusal>) -> bool {
        let Some(InFlight { sent, reach, parts }) = self.in_flight.pop_front() else {
            return false;
        };
        let now = self.now();
        if reply.as_ref().err().is_none_or(has_gone_the_whole_way) {
            if reach >= Reach::Leader {
                *lock(&self.info.synced_at) = sent;
            }
            if let Some(until) = self.proof.record(reach, sent, now) {
                self.info.session.extend_lease(until);
                self.admission.note_lease(until);
            }
        }
        let is_heartbeat =
            matches!(&parts[..], [(Some(job), ..)] if job.priority == Priority::Heartbeat);
        let is_merged_write = parts.len() > 1 && reach == Reach::Quorum;
        let fault = reply.as_ref().err().map(|refusal| match refusal.code {
            // A server can send this after it has applied a request.
            ErrorCode::MARSHALLING_ERROR if is_merged_write => Fault::Interrupted,
            _ => Fault::from(*refusal),
        });
        match fault {
            Some(Fault::Interrupted) => self.info.hang_up(),
            Some(Fault::Throttled) => *lock(&self.info.throttled_at) = Some(now),
            _ if is_heartbeat => *lock(&self.info.round_trip) = now - sent,
            _ => *lock(&self.info.answered_at) = Some(now),
        }
        let is_usable = !matches!(fault, Some(Fault::Interrupted));
        let answers = match (reply, fault) {
            (Err(refusal), Some(Fault::Refused(_))) if is_merged_write => {
                self.roll_back(parts, refusal, sent);
                return true;
            }
            (_, Some(fault)) => vec![Err(fault); parts.len()],
            (Ok(Response::Outcomes(outcomes)), _) if is_merged_write => {
                let (jobs, mut outcomes) =
                    (parts.iter().flat_map(|part| &part.0), outcomes.into_iter());
                jobs.map(|job| Ok(response_to(&job.request, &mut outcomes))).collect()
            }
            (Ok(Response::Reads(reads)), _) if parts.len() > 1 => {
                reads.into_iter().map(|read| read.map_err(Fault::from)).collect()
            }
            (Ok(Response::Done), _) => vec![Ok(Response::Done); parts.len()],
            (reply, _) => vec![reply.map_err(Fault::from)],
        };
        if is_merged_write {
            self.merger.settle(None);
        }
        let mut answers = answers.into_iter();
        for (job, share, effect) in parts {
            let answer = answers.next().unwrap_or(Err(Fault::Interrupted));
            self.admission.complete(&share, answer.as_ref().ok().map(Response::size), sent, now);
            if let Some(job) = job {
                self.deliver(job, effect, answer);
            }
        }
        self.info.window.store(self.admission.window(), SeqCst);
        is_usable
    }

    fn deliver(&mut self, job: Job, effect: Effect, answer: Answer<Response>) {
        let session = &self.info.session;
        if let (Err(_), Some(watch)) = (&answer, job.request.watch()) {
            self.listeners.forget(watch);
        }
        #[cfg(feature = "gzip")]
        let answer = match answer {
            Ok(response) if session.settings.compresses => {
                super::compression::expand_reply(response)
            }
            answer => answer,
        };
        if let Request::Ephemerals = job.request {
            let paths =
                if let Ok(Response::Names(paths)) = &answer { Some(&paths[..]) } else { None };
            lock(&session.ephemerals).recount(paths, session.runtime.now());
            self.is_recounting = false;
        } else if !job.request.writes().is_empty() {
            lock(&session.ephemerals).settle(effect, answer.as_ref());
            answer.iter().for_each(|_| self.merger.note_success(&job.request));
        }
        if job.reply.send(answer).is_ok() {
            self.outbox.note_answer();
        }
    }

    /// Queues again the writes of a merged transaction that was refused, and after them the reads that rested on it.
    fn roll_back(
        &mut self,
        parts: Vec<(Option<Job>, Share, Effect)>,
        refusal: Refusal,
        sent: Instant,
    ) {
        let (mut again, now) = (VecDeque::new(), self.now());
        for (job, share, effect) in parts {
            self.admission.complete(&share, None, sent, now);
            lock(&self.info.session.ephemerals).settle(effect, Err(&Fault::Unsent));
            again.extend(job.map(|job| Job { was_rolled_back: true, ..job }));
        }
        let mut steps =
            again.iter().flat_map(|job| job.request.writes().iter().map(|_| &job.request));
        let number = self.merger.settle(refusal.step.and_then(|step| steps.nth(step)));
        // Its caller may since have released the lock that it was written under.
        again.retain(|job| !job.is_cancelled());
        let later = self.in_flight.iter_mut().flat_map(|request| &mut request.parts);
        again.extend(later.filter_map(|(job, ..)| job.take_if(|job| job.rests_on >= Some(number))));
        self.outbox.push_again(again);
    }

    fn remove_watch(&mut self, watch: WatchId) {
        match self.listeners.remove(watch) {
            // ZooKeeper 3.4 closes the connection at a request to remove a watch.
            true if self.info.version == ServerVersion::V3_4 => self.listeners.leave_to_fire(watch),
            true => self.raw.remove_watch(watch),
            false => {}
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
        for (_, _, effect) in self.in_flight.drain(..).flat_map(|request| request.parts) {
            lock(&self.info.session.ephemerals).settle(effect, Err(&Fault::Interrupted));
        }
        self.commands.close();
        while let Ok(command) = self.commands.try_recv() {
            if let Command::Send(job) = command {
                job.fail(Fault::Unsent);
            }
        }
    }
}
