//! The leader: it orders writes, commits those that a quorum has logged, pings its followers, and expires
//! sessions. It learns that it has been replaced only when `syncLimit` passes without a quorum.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use zk_recipes_core::transport::{ErrorCode, Refusal, Request, Response};

use super::local_sessions::{needs_global_session, was_opened_by};
use super::message::{Message, Operation, Submission, Txn};
use super::server::{Role, Timer};
use super::sessions::SessionTracker;
use super::writes::{Draft, due_for_reaping};
use super::{Side, SocketId, World, server_name};
use crate::Version;

pub(super) struct Leader {
    pub(super) sessions: SessionTracker,
    /// One for each server of the ensemble.
    learners: Vec<Learner>,
    uncommitted: VecDeque<Arc<Txn>>,
    /// Syncs that wait for a commit: its zxid, the follower's socket, and the client's.
    syncs: VecDeque<(i64, SocketId, SocketId)>,
    pings: u64,
    /// The next tick boundary.
    next_expiry: Duration,
}

/// What the leader knows of another server.
#[derive(Clone, Default)]
struct Learner {
    socket: Option<SocketId>,
    acknowledged: i64,
    /// A proposal that it has to acknowledge, and how many pings there had been when that was noted.
    awaited: Option<(i64, u64)>,
    /// How many pings there had been when it was last heard.
    last_heard: u64,
}

impl World {
    /// Starts a new epoch with all that `server` has logged, and gives every session a full timeout.
    pub(super) fn lead(&mut self, server: usize) {
        self.epoch += 1;
        trace!(self, "{} leads epoch {}", server_name(server), self.epoch);
        let mut tree = self.servers[server].logged.tree.clone();
        tree.zxid = self.epoch << 32;
        let mut sessions = SessionTracker::default();
        for (id, session) in &tree.data.sessions {
            sessions.track(*id, session.timeout, None, self.now);
        }
        let next_expiry = self.now + self.jitter(self.settings.tick);
        self.committed = Arc::new(Txn::empty(tree));
        let state = &mut self.servers[server];
        (state.logged, state.applied) = (Arc::clone(&self.committed), Arc::clone(&self.committed));
        state.set_role(Role::Leading(Leader {
            sessions,
            learners: vec![Learner::default(); self.settings.voters],
            uncommitted: VecDeque::new(),
            syncs: VecDeque::new(),
            pings: 0,
            next_expiry,
        }));
        self.set_timer(server, Timer::Ping, self.now + self.settings.tick / 2);
        self.set_timer(server, Timer::ExpireSessions, next_expiry);
        self.set_timer(server, Timer::Reap, self.now + self.settings.container_check_interval);
    }

    /// Takes on a follower that has just copied the leader's log.
    pub(super) fn add_learner(&mut self, server: usize, follower: usize, socket: SocketId) {
        let acknowledged = self.servers[server].logged.zxid();
        let Role::Leading(leader) = &mut self.servers[server].role else { return };
        let learner =
            Learner { socket: Some(socket), acknowledged, awaited: None, last_heard: leader.pings };
        if let Some(old) = std::mem::replace(&mut leader.learners[follower], learner).socket {
            self.close(old, Side::Listener);
        }
        self.commit(server);
    }

    pub(super) fn hear_follower(
        &mut self,
        server: usize,
        from: usize,
        socket: SocketId,
        message: Message,
    ) {
        let Role::Leading(leader) = &mut self.servers[server].role else {
            return self.hear_observer(server, socket, message);
        };
        let learner = &mut leader.learners[from];
        learner.last_heard = leader.pings;
        match message {
            Message::Closed => learner.socket = None,
            Message::Ack(zxid) => {
                learner.acknowledged = zxid;
                learner.awaited.take_if(|(awaited, _)| *awaited <= zxid);
                self.commit(server);
            }
            Message::Forward(submission) => self.propose(server, from, *submission),
            Message::Report(sessions) => {
                for (id, timeout) in sessions {
                    leader.sessions.touch(id, timeout, self.now);
                }
            }
            Message::Sync(client) => match leader.uncommitted.back() {
                Some(last) => leader.syncs.push_back((last.zxid(), socket, client)),
                None => self.send(socket, Side::Listener, Message::Synced(client)),
            },
            Message::Revalidate(client, id, timeout) => {
                let is_valid = leader.sessions.revalidate(id, timeout, from, self.now);
                self.send(socket, Side::Listener, Message::Revalidated(client, is_valid));
            }
            _ => {}
        }
    }

    /// Logs a write that came through the server `from`. A refused one goes through the quorum too.
    pub(super) fn propose(&mut self, server: usize, from: usize, submission: Submission) {
        let (time, state) = (self.wall_time(), &mut self.servers[server]);
        let Role::Leading(leader) = &mut state.role else { return };
        let (size, Submission { origin, session, operation }) = (submission.size(), submission);
        let mut draft = Draft::after(&state.logged.tree, session, time, self.settings.version);
        let (mut answer, mut closed_session) = (Ok(Response::Done), None);
        match operation {
            Operation::OpenSession(process, timeout) => {
                leader.sessions.track(session, timeout, Some(from), self.now);
                draft.open_session(process, timeout);
            }
            Operation::CloseSession => {
                leader.sessions.forget(session);
                closed_session = Some(session);
                let bytes = draft.close_session();
                let limit = self.settings.max_request_size.saturating_mul(2);
                if bytes > limit && self.settings.version > Version::V3_4 {
                    return self.fail(format!(
                        "session {session:#x} ended with {bytes} bytes of ephemeral paths, \
                         and no server can read a transaction of over {limit} bytes"
                    ));
                }
            }
            Operation::Write(request, identities) => {
                let step = matches!(request, Request::Multi(_)).then_some(0);
                let may_be_local = self.settings.has_local_sessions
                    && !needs_global_session(&request)
                    && (!was_opened_by(session, server) || state.local_sessions.contains(session));
                answer = match leader.sessions.check(session, from) {
                    Ok(()) => draft.request(&request, &identities),
                    Err(ErrorCode::SESSION_EXPIRED) if may_be_local => {
                        draft.request(&request, &identities)
                    }
                    Err(code) => Err(Refusal { code, step }),
                };
            }
            Operation::Reap(path) => draft.reap(&path),
        }
        let Draft { tree, changes, .. } = draft;
        let txn = Arc::new(Txn { tree, changes, origin, answer, closed_session, size });
        state.logged = Arc::clone(&txn);
        leader.learners[server].acknowledged = txn.zxid();
        leader.uncommitted.push_back(Arc::clone(&txn));
        self.broadcast(server, || Message::Proposal(Arc::clone(&txn)));
        self.commit(server);
    }

    /// Runs every half tick. It drops followers that are past `syncLimit`, and at every whole tick gives
    /// up if too few are left.
    pub(super) fn ping_followers(&mut self, server: usize) {
        let last = self.servers[server].logged.zxid();
        let Role::Leading(leader) = &mut self.servers[server].role else { return };
        leader.pings += 1;
        let (pings, patience) = (leader.pings, 2 * u64::from(self.settings.sync_limit));
        let mut dropped = Vec::new();
        for learner in &mut leader.learners {
            if learner.acknowledged < last {
                learner.awaited.get_or_insert((last, pings));
            }
            let since = learner.awaited.map_or(pings, |(_, since)| since).min(learner.last_heard);
            dropped.extend(learner.socket.take_if(|_| pings - since > patience));
        }
        let followers = leader.learners.iter().filter(|learner| learner.socket.is_some()).count();
        dropped.into_iter().for_each(|socket| self.close(socket, Side::Listener));
        if pings % 2 == 1 && followers + 1 < self.settings.quorum() {
            return self.look_for_leader(server, "it has lost its quorum");
        }
        self.broadcast(server, || Message::Ping);
        self.set_timer(server, Timer::Ping, self.now + self.settings.tick / 2);
    }

    /// Runs at every tick, and catches up after a freeze.
    pub(super) fn expire_sessions(&mut self, server: usize) {
        let Role::Leading(leader) = &mut self.servers[server].role else { return };
        let picked = leader.sessions.pick(leader.next_expiry);
        leader.next_expiry += self.settings.tick;
        let next = leader.next_expiry;
        self.set_timer(server, Timer::ExpireSessions, next);
        for session in picked {
            match self.settings.expiry_delay {
                Duration::ZERO => self.expire(server, session),
                longest => {
                    trace!(self, "{} picks session {session:#x}", server_name(server));
                    let turn = self.now + longest - self.jitter(longest / 2);
                    self.set_timer(server, Timer::MarkSession(session), turn);
                }
            }
        }
    }

    pub(super) fn reap(&mut self, server: usize) {
        for path in due_for_reaping(&self.servers[server].applied.tree, self.wall_time()) {
            trace!(self, "{} reaps {path}", server_name(server));
            let operation = Operation::Reap(path);
            self.propose(server, server, Submission { origin: None, session: 0, operation });
        }
        self.set_timer(server, Timer::Reap, self.now + self.settings.container_check_interval);
    }

    pub(crate) fn force_expiry(&mut self, session: i64) {
        trace!(self, "fault: session {session:#x} is to expire");
        self.doomed.insert(session);
        self.expire_doomed();
    }

    /// A forced expiry is proposed by one leader after another, until it is committed.
    pub(super) fn expire_doomed(&mut self) {
        self.doomed.retain(|session| self.committed.tree.data.sessions.contains_key(session));
        let Some(server) = self.leader().filter(|leader| !self.servers[*leader].is_frozen) else {
            return;
        };
        self.doomed.clone().into_iter().for_each(|session| self.expire(server, session));
    }

    pub(super) fn expire(&mut self, server: usize, session: i64) {
        let Role::Leading(leader) = &mut self.servers[server].role else { return };
        if leader.sessions.forget(session) {
            trace!(self, "{} expires session {session:#x}", server_name(server));
            let operation = Operation::CloseSession;
            self.propose(server, server, Submission { origin: None, session, operation });
        }
    }

    /// Commits, in order, all that a quorum has logged.
    fn commit(&mut self, server: usize) {
        while let Role::Leading(leader) = &mut self.servers[server].role
            && let Some(zxid) = leader.uncommitted.front().map(|txn| txn.zxid())
            && leader.learners.iter().filter(|learner| learner.acknowledged >= zxid).count()
                >= self.settings.quorum()
            && let Some(txn) = leader.uncommitted.pop_front()
        {
            let waiting = leader.syncs.iter().take_while(|(awaited, ..)| *awaited <= zxid).count();
            let synced: Vec<_> = leader.syncs.drain(..waiting).collect();
            // A deposed leader may commit, by a late acknowledgement, what its successor has already.
            if zxid > self.committed.zxid() {
                self.committed = Arc::clone(&txn);
            }
            self.broadcast(server, || Message::Commit(Arc::clone(&txn)));
            for (_, follower, client) in synced {
                self.send(follower, Side::Listener, Message::Synced(client));
            }
            self.apply(server, &txn);
        }
    }

    fn broadcast(&mut self, server: usize, message: impl Fn() -> Message) {
        for other in 0..self.settings.voters {
            if let Role::Leading(leader) = &self.servers[server].role
                && let Some(socket) = leader.learners[other].socket
            {
                self.send(socket, Side::Listener, message());
            }
        }
    }

    fn fail(&mut self, cause: String) {
        trace!(self, "the ensemble fails: {cause}");
        self.failure = Some(cause);
        (0..self.servers.len()).for_each(|server| self.crash(server));
    }
}
