//! The server's end of a client's connection.
//!
//! A write goes to the leader as soon as it arrives. A read is answered from this server's own tree, but
//! only after the connection's earlier writes, so replies keep the order of the requests.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use zk_recipes_core::transport::{ConnectError, ErrorCode, Request, Response, Write};
use zk_recipes_core::{AuthId, Permission};

use super::local_sessions::{needs_global_session, session_id};
use super::message::{Answer, Call, Handshake, Message, Operation, Submission, Txn};
use super::process::needs_quorum;
use super::reads::Reader;
use super::server::Role;
use super::watches::WatchKind;
use super::writes::needs_3_5;
use super::{ProcessId, Side, SocketId, World, acl};
use crate::Version;

/// The bounds of a session timeout, in ticks.
const TIMEOUT_TICKS: [u32; 2] = [2, 20];

pub(super) struct Served {
    pub(super) process: ProcessId,
    session: i64,
    timeout: Duration,
    identities: Arc<[AuthId]>,
    wants_create_stat: bool,
    is_granted: bool,
    /// Whether the note of its last call was dropped.
    was_overlooked: bool,
    /// The unanswered calls, oldest first. `None` is one that the leader has.
    queue: VecDeque<Option<Call>>,
}

impl World {
    pub(super) fn hear_client(&mut self, server: usize, socket: SocketId, message: Message) {
        match message {
            Message::Syn if !self.servers[server].is_down() => {
                self.send(socket, Side::Listener, Message::Accepted);
            }
            Message::Connect(handshake) if self.is_serving(server) => {
                self.shake_hands(server, socket, *handshake);
            }
            Message::Call(call) => self.take_call(server, socket, call),
            _ => self.drop_client(server, socket),
        }
    }

    /// Makes a committed transaction visible on one server. Events go out before the reply.
    pub(super) fn apply(&mut self, server: usize, txn: &Arc<Txn>) {
        self.servers[server].applied = Arc::clone(txn);
        for change in &txn.changes {
            for socket in self.servers[server].watches.trigger(change.kind, &change.path) {
                let may_read = |client: &Served| {
                    acl::check(&change.acl, Permission::READ, &client.identities).is_ok()
                };
                if self.settings.version == Version::V3_4
                    || self.servers[server].clients.get(&socket).is_some_and(may_read)
                {
                    let event = Message::Event(change.kind, Arc::clone(&change.path));
                    self.send(socket, Side::Listener, event);
                }
            }
        }
        if let Some(origin) = txn.origin
            && let Some(client) = self.servers[server].clients.get(&origin)
        {
            if client.is_granted {
                self.finish(server, origin, txn.answer.clone());
            } else {
                self.grant(server, origin, true);
            }
        }
        if let Some(session) = txn.closed_session {
            self.drop_session(server, session);
        }
    }

    /// Ends a handshake, by the leader's word on the session.
    pub(super) fn grant(&mut self, server: usize, socket: SocketId, is_valid: bool) {
        let Some(client) = self.servers[server].clients.get_mut(&socket) else { return };
        if !is_valid {
            return self.refuse(server, socket, ConnectError::SessionExpired);
        }
        client.is_granted = true;
        let grant = Message::Grant(Ok((client.session, client.timeout)));
        self.send(socket, Side::Listener, grant);
    }

    /// Answers the oldest call, which the leader had, and then the reads that waited behind it.
    pub(super) fn finish(&mut self, server: usize, socket: SocketId, mut answer: Answer) {
        let Some(client) = self.servers[server].clients.get_mut(&socket) else { return };
        client.queue.pop_front();
        if let Ok(Response::Created(_, stat)) = &mut answer {
            stat.take_if(|_| !client.wants_create_stat);
        }
        self.reply(server, socket, answer);
        while let Some(client) = self.servers[server].clients.get_mut(&socket)
            && let Some(call) = client.queue.front_mut().and_then(Option::take)
        {
            client.queue.pop_front();
            self.answer_locally(server, socket, call);
        }
    }

    fn shake_hands(&mut self, server: usize, socket: SocketId, handshake: Handshake) {
        let Handshake { process, session: resumed, identities, wants_create_stat, .. } = handshake;
        let Some(identities) = identities else {
            return self.refuse(server, socket, ConnectError::AuthFailed);
        };
        let [shortest, longest] = TIMEOUT_TICKS.map(|ticks| self.settings.tick * ticks);
        let timeout =
            Duration::from_millis(handshake.timeout.clamp(shortest, longest).as_millis() as u64);
        let session = resumed.unwrap_or(session_id(server, socket));
        self.drop_session(server, session);
        let queue = VecDeque::new();
        let client = Served {
            process,
            session,
            timeout,
            identities,
            wants_create_stat,
            is_granted: false,
            was_overlooked: false,
            queue,
        };
        self.servers[server].clients.insert(socket, client);
        let local = &mut self.servers[server].local_sessions;
        if resumed.is_none() && self.settings.has_local_sessions {
            local.open(session, timeout, self.now);
        }
        if local.touch(session, timeout, self.now) {
            return self.grant(server, socket, true);
        }
        match (resumed, &mut self.servers[server].role) {
            (None, _) => {
                self.submit(server, Some(socket), session, Operation::OpenSession(process, timeout))
            }
            (Some(_), Role::Leading(leader)) => {
                let is_valid = leader.sessions.revalidate(session, timeout, server, self.now);
                self.grant(server, socket, is_valid);
            }
            (Some(_), _) => self.tell_leader(server, Message::Revalidate(socket, session, timeout)),
        }
    }

    fn take_call(&mut self, server: usize, socket: SocketId, call: Call) {
        let state = &mut self.servers[server];
        let Some(client) = state.clients.get_mut(&socket) else { return };
        if matches!(&call, Call::Request(request) if request.size() > self.settings.max_request_size)
        {
            return self.drop_client(server, socket);
        }
        let session = client.session;
        let is_local = state.local_sessions.contains(session);
        match &mut state.role {
            _ if is_local => {
                if !state.local_sessions.touch(session, client.timeout, self.now) {
                    return self.drop_client(server, socket);
                }
            }
            Role::Following(follower) => {
                // A real follower loses a note only in the instant of a report, and so far more seldom.
                client.was_overlooked =
                    self.settings.drops_notes && !client.was_overlooked && self.rng.bool();
                if !client.was_overlooked {
                    follower.note(session, client.timeout);
                }
            }
            Role::Leading(leader) => {
                // The leader ignores a session that it is closing.
                if !leader.sessions.touch(session, client.timeout, self.now) {
                    return;
                }
            }
            _ => return,
        }
        if self.settings.version == Version::V3_4 && is_unknown_to_3_4(&call, client) {
            // The real answer overtakes earlier ones, at which the client gives up the connection.
            if client.queue.is_empty() && matches!(call, Call::Request(_)) {
                self.reply(server, socket, Err(ErrorCode::UNIMPLEMENTED.into()));
            }
            return self.drop_client(server, socket);
        }
        let is_throttled = state.throttled_share > 0.0
            && self.settings.version > Version::V3_4
            && matches!(&call, Call::Request(request) if !matches!(request, Request::CloseSession))
            && self.rng.f64() < state.throttled_share;
        match if is_throttled { Call::Throttled } else { call } {
            Call::Request(request)
                if needs_quorum(&request)
                    && !(is_local && matches!(request, Request::CloseSession)) =>
            {
                client.queue.push_back(None);
                let identities = Arc::clone(&client.identities);
                if is_local && needs_global_session(&request) {
                    let upgrade = Operation::OpenSession(client.process, client.timeout);
                    state.local_sessions.remove(session);
                    self.submit(server, None, session, upgrade);
                }
                let operation = match request {
                    Request::CloseSession => Operation::CloseSession,
                    _ => Operation::Write(request, identities),
                };
                self.submit(server, Some(socket), session, operation);
            }
            // The leader takes its own clients' syncs for reads, and so does a deposed one.
            Call::Request(Request::Sync) if matches!(state.role, Role::Following(_)) => {
                client.queue.push_back(None);
                self.tell_leader(server, Message::Sync(socket));
            }
            call if client.queue.is_empty() => self.answer_locally(server, socket, call),
            call => client.queue.push_back(Some(call)),
        }
    }

    fn answer_locally(&mut self, server: usize, socket: SocketId, call: Call) {
        let (state, version) = (&mut self.servers[server], self.settings.version);
        let Some(Served { session, identities, .. }) = state.clients.get(&socket) else { return };
        // Only the leader knows that a session has moved. A follower serves the old connection on.
        if let Role::Leading(leader) = &mut state.role
            && leader.sessions.check(*session, server) == Err(ErrorCode::SESSION_MOVED)
        {
            return self.drop_client(server, socket);
        }
        let message = match call {
            Call::Ping => Message::Pong,
            Call::Throttled => Message::Reply(Err(ErrorCode::THROTTLED.into())),
            // Only that of a local session comes here.
            Call::Request(Request::CloseSession) => {
                state.local_sessions.remove(*session);
                self.reply(server, socket, Ok(Response::Done));
                return self.drop_client(server, socket);
            }
            Call::RemoveWatch(path, kind) => {
                state.watches.remove(socket, &path, kind);
                Message::WatchRemoved
            }
            Call::Request(request) => {
                let (tree, rng) = (&state.applied.tree, &mut self.rng);
                let answer =
                    Reader { tree, session: *session, identities, version, rng }.answer(&request);
                if let (Ok(_), Some((path, kind))) = (&answer, WatchKind::of(&request)) {
                    state.watches.add(socket, path, kind, version);
                }
                Message::Reply(answer.map_err(Into::into))
            }
        };
        self.send(socket, Side::Listener, message);
    }

    fn submit(
        &mut self,
        server: usize,
        origin: Option<SocketId>,
        session: i64,
        operation: Operation,
    ) {
        let submission = Submission { origin, session, operation };
        if self.is_following(server) {
            self.tell_leader(server, Message::Forward(Box::new(submission)));
        } else {
            self.propose(server, server, submission);
        }
    }

    fn reply(&mut self, server: usize, socket: SocketId, answer: Answer) {
        // The server hangs up on a session that has moved, but 3.4 overlooks that in a transaction.
        if answer.as_ref().is_err_and(|refusal| {
            refusal.code == ErrorCode::SESSION_MOVED
                && (refusal.step.is_none() || self.settings.version > Version::V3_4)
        }) {
            return self.drop_client(server, socket);
        }
        self.send(socket, Side::Listener, Message::Reply(answer));
    }

    fn refuse(&mut self, server: usize, socket: SocketId, error: ConnectError) {
        self.send(socket, Side::Listener, Message::Grant(Err(error)));
        self.drop_client(server, socket);
    }

    fn drop_session(&mut self, server: usize, session: i64) {
        let mut clients = self.servers[server].clients.iter();
        if let Some((&socket, _)) = clients.find(|(_, client)| client.session == session) {
            self.drop_client(server, socket);
        }
    }

    fn drop_client(&mut self, server: usize, socket: SocketId) {
        self.servers[server].clients.remove(&socket);
        self.servers[server].watches.remove_all(socket);
        self.close(socket, Side::Listener);
    }
}

fn is_unknown_to_3_4(call: &Call, client: &Served) -> bool {
    match call {
        Call::Request(Request::Write(write @ Write::Create { .. })) => {
            client.wants_create_stat || needs_3_5(write)
        }
        Call::Request(Request::MultiRead(..) | Request::Ephemerals | Request::AddWatch { .. })
        | Call::RemoveWatch(..) => true,
        _ => false,
    }
}
