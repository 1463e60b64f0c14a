//! The client's end of a connection, which does what the client library does under the real transport:
//! the handshake, matching replies to requests, pinging when idle, and giving up on a silent server.

use std::collections::VecDeque;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use zk_recipes_core::transport::{
    ConnectError, ConnectOptions, Incoming, Request, ServerVersion, WatchId,
};

use super::message::{Answer, Call, Handshake, Message};
use super::process::needs_quorum;
use super::watchers::Watchers;
use super::{Address, Event, Life, Loss, ProcessId, Side, SocketId, World, acl, server_name};

pub(super) struct Connection {
    pub(super) process: ProcessId,
    server: usize,
    /// Sent once the server has accepted the connection.
    handshake: Option<Box<Handshake>>,
    grant: Option<Result<(i64, Duration), ConnectError>>,
    has_ended: bool,
    /// For each unanswered request, the watch that it sets and whether its reply is to be lost.
    awaited: VecDeque<(Option<WatchId>, bool)>,
    watchers: Watchers,
    inbox: VecDeque<Incoming>,
    /// What the process would have sent if it had not been frozen.
    unsent: Vec<Message>,
    reader: Option<Waker>,
    /// In true time.
    silence_limit: Duration,
    last_sent: Duration,
    last_heard: Duration,
    is_pinging: bool,
    /// The time of the one `KeepAlive` event that counts.
    alarm: Option<Duration>,
}

impl Connection {
    fn wake_reader(&mut self) {
        if let Some(reader) = self.reader.take() {
            reader.wake();
        }
    }

    /// The library pings once it has sent nothing for three eighths of the silence limit.
    fn ping_due(&self) -> Option<Duration> {
        (self.grant.is_some() && !self.is_pinging)
            .then(|| self.last_sent + self.silence_limit * 3 / 8)
    }
}

impl World {
    pub(crate) fn dial(
        &mut self,
        id: ProcessId,
        server: usize,
        options: &ConnectOptions,
    ) -> SocketId {
        let socket = self.open_socket(Address::Process(id), Address::Server(server));
        let handshake = Handshake {
            process: id,
            session: options.session.map(|session| session.id.into()),
            timeout: options.session_timeout,
            identities: acl::identities(options.credentials),
            wants_create_stat: options.version > ServerVersion::V3_4,
        };
        let process = &mut self.processes[id];
        let is_killed = process.life == Life::Killed;
        process.traffic.connections += u64::from(!is_killed);
        let connection = Connection {
            process: id,
            server,
            handshake: Some(Box::new(handshake)),
            grant: None,
            has_ended: false,
            awaited: VecDeque::new(),
            watchers: Watchers::default(),
            inbox: VecDeque::new(),
            unsent: Vec::new(),
            reader: None,
            silence_limit: options
                .silence_limit
                .div_f64(process.clock_rate)
                .max(Duration::from_millis(1)),
            last_sent: self.now,
            last_heard: self.now,
            is_pinging: false,
            alarm: None,
        };
        self.connections.insert(socket, connection);
        if is_killed {
            self.break_socket(socket);
        }
        self.transmit(socket, Message::Syn);
        self.set_alarm(socket);
        socket
    }

    pub(crate) fn poll_grant(
        &mut self,
        socket: SocketId,
        cx: &Context<'_>,
    ) -> Poll<Result<(i64, Duration), ConnectError>> {
        self.poll_connection(socket, cx, Err(ConnectError::Failed), |connection| connection.grant)
    }

    pub(crate) fn poll_incoming(
        &mut self,
        socket: SocketId,
        cx: &Context<'_>,
    ) -> Poll<Option<Incoming>> {
        self.poll_connection(socket, cx, None, |connection| connection.inbox.pop_front().map(Some))
    }

    pub(crate) fn send_request(&mut self, socket: SocketId, request: Request) {
        let Some(connection) = self.connections.get_mut(&socket).filter(|open| !open.has_ended)
        else {
            return;
        };
        let process = &mut self.processes[connection.process];
        process.traffic.requests += 1;
        process.traffic.writes += u64::from(needs_quorum(&request));
        let loss = process.take_loss(&request);
        connection.watchers.expect(&request);
        connection.awaited.push_back((request.watch(), loss == Some(Loss::Reply)));
        trace!(self, "{} asks {request:?}", self.label(socket));
        if loss == Some(Loss::Request) {
            trace!(self, "{} loses that request", self.label(socket));
            return self.break_socket(socket);
        }
        self.transmit(socket, Message::Call(Call::Request(request)));
    }

    pub(crate) fn remove_watch(&mut self, socket: SocketId, watch: WatchId) {
        let Some(connection) = self.connections.get_mut(&socket).filter(|open| !open.has_ended)
        else {
            return;
        };
        let Some((path, kind)) = connection.watchers.remove(watch) else { return };
        self.processes[connection.process].traffic.requests += 1;
        trace!(self, "{} removes its watch on {path}", self.label(socket));
        self.transmit(socket, Message::Call(Call::RemoveWatch(path, kind)));
    }

    pub(crate) fn forget_connection(&mut self, socket: SocketId) {
        self.end_connection(socket, "hangs up");
        self.connections.remove(&socket);
    }

    pub(super) fn kill_connection(&mut self, socket: SocketId) {
        self.end_connection(socket, "is closed by the system");
        if let Some(connection) = self.connections.get_mut(&socket) {
            connection.inbox.clear();
            connection.wake_reader();
        }
    }

    /// What arrived meanwhile is read only now, so it looks fresh however old it is.
    pub(super) fn thaw_connection(&mut self, socket: SocketId) {
        let Some(connection) = self.connections.get_mut(&socket) else { return };
        if !connection.inbox.is_empty() {
            connection.last_heard = self.now;
        }
        connection.wake_reader();
        for message in std::mem::take(&mut connection.unsent) {
            self.transmit(socket, message);
        }
        self.set_alarm(socket);
    }

    pub(super) fn hear_server(&mut self, socket: SocketId, message: Message) {
        let Some(connection) = self.connections.get_mut(&socket) else { return };
        let traffic = &mut self.processes[connection.process].traffic;
        traffic.bytes_received += message.size() as u64;
        connection.last_heard = self.now;
        match message {
            Message::Closed => self.end_connection(socket, "is closed"),
            Message::Accepted => {
                if let Some(handshake) = connection.handshake.take() {
                    self.transmit(socket, Message::Connect(handshake));
                }
            }
            Message::Grant(grant) => {
                connection.grant = Some(grant);
                connection.wake_reader();
                trace!(self, "{} is granted {grant:x?}", self.label(socket));
                self.set_alarm(socket);
            }
            Message::Pong => {
                connection.is_pinging = false;
                self.set_alarm(socket);
            }
            Message::Reply(answer) => self.hear_reply(socket, answer),
            Message::Event(kind, path) => {
                traffic.events += 1;
                let Connection { watchers, inbox, .. } = connection;
                // The real transport may hand over an event ahead of replies that it read along with it.
                let is_reply = |unread: &&Incoming| matches!(unread, Incoming::Reply(_));
                let overtaken = if self.rng.bool() {
                    inbox.iter().rev().take_while(is_reply).count()
                } else {
                    0
                };
                watchers.fire(kind, &path, |id| {
                    inbox.insert(
                        inbox.len() - overtaken,
                        Incoming::Event(id, kind, path.to_string()),
                    );
                });
                connection.wake_reader();
                trace!(self, "{} hears {kind:?} {path}", self.label(socket));
            }
            _ => {}
        }
    }

    pub(super) fn keep_alive(&mut self, socket: SocketId) {
        let Some(connection) = self.connections.get_mut(&socket) else { return };
        let is_due = connection.alarm.take_if(|alarm| *alarm <= self.now).is_some();
        if !is_due
            || connection.has_ended
            || self.processes[connection.process].life == Life::Frozen
        {
            return;
        }
        if self.network.is_trickling(socket, self.now) {
            connection.last_heard = self.now;
        }
        if connection.last_heard + connection.silence_limit <= self.now {
            return self.end_connection(socket, "gives up on a silent server");
        }
        if connection.ping_due().is_some_and(|due| due <= self.now) {
            connection.is_pinging = true;
            self.transmit(socket, Message::Call(Call::Ping));
        }
        self.set_alarm(socket);
    }

    fn hear_reply(&mut self, socket: SocketId, answer: Answer) {
        trace!(self, "{} gets {answer:?}", self.label(socket));
        let Some(connection) = self.connections.get_mut(&socket) else { return };
        let Some((watch, is_lost)) = connection.awaited.pop_front() else { return };
        if is_lost {
            self.break_socket(socket);
            return self.end_connection(socket, "loses that reply");
        }
        if let Some(watch) = watch {
            connection.watchers.settle(watch, answer.is_ok());
        }
        connection.inbox.push_back(Incoming::Reply(answer));
        connection.wake_reader();
    }

    fn poll_connection<T>(
        &mut self,
        socket: SocketId,
        cx: &Context<'_>,
        at_end: T,
        take: impl FnOnce(&mut Connection) -> Option<T>,
    ) -> Poll<T> {
        let Some(connection) = self.connections.get_mut(&socket) else {
            return Poll::Ready(at_end);
        };
        if self.processes[connection.process].life != Life::Frozen
            && let Some(found) = take(connection).or(connection.has_ended.then_some(at_end))
        {
            return Poll::Ready(found);
        }
        connection.reader = Some(cx.waker().clone());
        Poll::Pending
    }

    fn transmit(&mut self, socket: SocketId, message: Message) {
        let Some(connection) = self.connections.get_mut(&socket) else { return };
        let process = &mut self.processes[connection.process];
        match process.life {
            Life::Running => {
                process.traffic.bytes_sent += message.size() as u64;
                connection.last_sent = self.now;
                self.send(socket, Side::Dialer, message);
            }
            Life::Frozen => connection.unsent.push(message),
            Life::Killed => {}
        }
    }

    fn set_alarm(&mut self, socket: SocketId) {
        let Some(connection) = self.connections.get_mut(&socket) else { return };
        let give_up = connection.last_heard + connection.silence_limit;
        let time = connection.ping_due().map_or(give_up, |ping| ping.min(give_up));
        if connection.alarm.is_none_or(|alarm| time < alarm) {
            connection.alarm = Some(time);
            self.schedule(time, Event::KeepAlive(socket));
        }
    }

    fn end_connection(&mut self, socket: SocketId, how: &str) {
        let Some(connection) = self.connections.get_mut(&socket).filter(|open| !open.has_ended)
        else {
            return;
        };
        connection.has_ended = true;
        connection.wake_reader();
        trace!(self, "{} {how}", self.label(socket));
        self.close(socket, Side::Dialer);
    }

    /// Such as `worker#7@zk2`.
    fn label(&self, socket: SocketId) -> String {
        self.connections.get(&socket).map_or_else(String::new, |connection| {
            let process = &self.processes[connection.process].name;
            format!("{process}#{socket}@{}", server_name(connection.server))
        })
    }
}
