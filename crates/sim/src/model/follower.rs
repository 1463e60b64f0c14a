//! A follower: it logs what the leader proposes, applies what it commits, and passes its clients' writes
//! on. It tells the leader which sessions it has heard from only in its answer to a ping. An observer
//! does the same, with a follower in place of the leader.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;
use zk_recipes_core::transport::Response;

use super::message::Message;
use super::server::{Role, Timer};
use super::{Address, Side, SocketId, World, server_name};

pub(super) struct Follower {
    pub(super) leader: usize,
    socket: SocketId,
    last_heard: Duration,
    /// The sessions that have sent something since the last ping, and their timeouts.
    unreported: FxHashMap<i64, Duration>,
    /// When each of its observers was last heard.
    pub(super) observers: BTreeMap<SocketId, Duration>,
}

impl Follower {
    pub(super) fn note(&mut self, session: i64, timeout: Duration) {
        self.unreported.insert(session, timeout);
    }
}

impl World {
    pub(super) fn follow(&mut self, server: usize, leader: usize) {
        let socket = self.connect_upstream(server, leader);
        self.add_learner(leader, server, socket);
        if self.settings.observers > 0 {
            let first_ping = self.now + self.jitter(self.settings.tick / 2);
            self.set_timer(server, Timer::PingObservers, first_ping);
        }
    }

    /// Makes `server`'s log a copy of the leader's, which drops whatever only `server` had.
    pub(super) fn connect_upstream(&mut self, server: usize, leader: usize) -> SocketId {
        trace!(self, "{} follows {}", server_name(server), server_name(leader));
        let socket = self.open_socket(Address::Server(server), Address::Server(leader));
        let theirs = &self.servers[leader];
        let log = (Arc::clone(&theirs.logged), Arc::clone(&theirs.applied));
        let state = &mut self.servers[server];
        (state.logged, state.applied) = log;
        let unreported = FxHashMap::default();
        state.set_role(Role::Following(Follower {
            leader,
            socket,
            last_heard: self.now,
            unreported,
            observers: BTreeMap::new(),
        }));
        self.check_leader(server);
        socket
    }

    pub(super) fn hear_leader(&mut self, server: usize, socket: SocketId, message: Message) {
        let state = &mut self.servers[server];
        let Role::Following(follower) = &mut state.role else { return };
        follower.last_heard = self.now;
        match message {
            Message::Closed => self.look_for_leader(server, "its leader's connection has closed"),
            Message::Proposal(txn) => {
                state.logged = txn;
                let ack = Message::Ack(state.logged.zxid());
                self.send(socket, Side::Dialer, ack);
            }
            Message::Commit(txn) => {
                self.tell_observers(server, || Message::Commit(Arc::clone(&txn)));
                self.apply(server, &txn);
            }
            Message::Ping => {
                let report = Message::Report(follower.unreported.drain().collect());
                self.send(socket, Side::Dialer, report);
            }
            Message::Synced(client) => {
                self.tell_observers(server, || Message::Synced(client));
                self.finish(server, client, Ok(Response::Done));
            }
            Message::Revalidated(client, is_valid) => {
                self.tell_observers(server, || Message::Revalidated(client, is_valid));
                self.grant(server, client, is_valid);
            }
            _ => {}
        }
    }

    pub(super) fn tell_leader(&mut self, server: usize, message: Message) {
        if let Role::Following(follower) = &self.servers[server].role {
            self.send(follower.socket, Side::Dialer, message);
        }
    }

    /// Leaves a leader that has been silent for `syncLimit`.
    pub(super) fn check_leader(&mut self, server: usize) {
        let Role::Following(follower) = &self.servers[server].role else { return };
        let deadline = follower.last_heard + self.settings.sync_timeout();
        if deadline > self.now {
            self.set_timer(server, Timer::LeaderSilence, deadline);
        } else {
            self.look_for_leader(server, "its leader is silent");
        }
    }
}
