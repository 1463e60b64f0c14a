//! A server's life: its role, its timers, and how it crashes, restarts and freezes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::follower::Follower;
use super::leader::Leader;
use super::local_sessions::LocalSessions;
use super::message::Txn;
use super::serving::Served;
use super::watches::Watches;
use super::{Address, Event, ProcessId, SocketId, Tree, World};

/// After a thaw, overdue timers and waiting messages race within this time.
const THAW_JITTER: Duration = Duration::from_micros(200);

pub(crate) fn server_name(index: usize) -> String {
    format!("zk{}", index + 1)
}

pub(super) struct ServerState {
    pub(super) role: Role,
    /// Rises with every change of role, which voids the timers of the last.
    term: u32,
    pub(super) is_frozen: bool,
    /// The timers that rang while it was frozen.
    overdue: Vec<Timer>,
    /// The end of its log, which outlasts a crash.
    pub(super) logged: Arc<Txn>,
    /// The last transaction that it knows to be committed. Its clients read this.
    pub(super) applied: Arc<Txn>,
    pub(super) clients: BTreeMap<SocketId, Served>,
    pub(super) watches: Watches,
    pub(super) local_sessions: LocalSessions,
    /// The share of its clients' requests that it refuses as throttled.
    pub(super) throttled_share: f64,
}

pub(super) enum Role {
    Down,
    /// It has no leader, and can have agreed on one by this time.
    Looking(Duration),
    Following(Follower),
    Leading(Leader),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Timer {
    Ping,
    PingObservers,
    ExpireSessions,
    /// It is the turn of a session that was picked for expiry.
    MarkSession(i64),
    Reap,
    LeaderSilence,
}

impl ServerState {
    pub(super) fn new(first: &Arc<Txn>) -> Self {
        Self {
            role: Role::Looking(Duration::ZERO),
            term: 0,
            is_frozen: false,
            overdue: Vec::new(),
            logged: Arc::clone(first),
            applied: Arc::clone(first),
            clients: BTreeMap::new(),
            watches: Watches::default(),
            local_sessions: LocalSessions::default(),
            throttled_share: 0.0,
        }
    }

    pub(super) fn is_down(&self) -> bool {
        matches!(self.role, Role::Down)
    }

    pub(super) fn set_role(&mut self, role: Role) {
        self.role = role;
        self.term = self.term.wrapping_add(1);
        self.overdue.clear();
    }
}

impl World {
    pub(crate) fn server_named(&self, name: &str) -> Option<usize> {
        let index = name.strip_prefix("zk")?.parse::<usize>().ok()?.checked_sub(1)?;
        (index < self.servers.len()).then_some(index)
    }

    pub(crate) fn leader(&self) -> Option<usize> {
        self.servers.iter().position(|server| {
            matches!(server.role, Role::Leading(_)) && server.logged.zxid() >> 32 == self.epoch
        })
    }

    pub(crate) fn is_following(&self, server: usize) -> bool {
        matches!(self.servers[server].role, Role::Following(_))
    }

    pub(crate) fn is_serving(&self, server: usize) -> bool {
        matches!(self.servers[server].role, Role::Following(_) | Role::Leading(_))
    }

    pub(crate) fn tree_of(&self, server: usize) -> Tree {
        self.servers[server].applied.tree.clone()
    }

    pub(crate) fn watched_paths(&self, process: Option<ProcessId>) -> Vec<String> {
        let mut paths = Vec::new();
        for server in &self.servers {
            for (socket, client) in &server.clients {
                if process.is_none_or(|process| process == client.process) {
                    paths.extend(server.watches.paths(*socket).map(str::to_owned));
                }
            }
        }
        paths.sort_unstable();
        paths
    }

    pub(crate) fn crash(&mut self, server: usize) {
        if !self.servers[server].is_down() {
            trace!(self, "fault: {} crashes", server_name(server));
            self.servers[server].is_frozen = false;
            self.stop_serving(server, Role::Down);
        }
    }

    pub(crate) fn restart(&mut self, server: usize) {
        self.crash(server);
        if self.failure.is_none() {
            self.look_for_leader(server, "it has started");
        }
    }

    pub(crate) fn throttle(&mut self, server: usize, share: f64) {
        trace!(self, "fault: {} throttles {share} of its requests", server_name(server));
        self.servers[server].throttled_share = share;
    }

    pub(crate) fn freeze_server(&mut self, server: usize) {
        trace!(self, "fault: {} freezes", server_name(server));
        self.servers[server].is_frozen = !self.servers[server].is_down();
    }

    pub(crate) fn thaw_server(&mut self, server: usize) {
        if !std::mem::take(&mut self.servers[server].is_frozen) {
            return;
        }
        trace!(self, "fault: {} thaws", server_name(server));
        for timer in std::mem::take(&mut self.servers[server].overdue) {
            let time = self.now + self.jitter(THAW_JITTER);
            self.set_timer(server, timer, time);
        }
        self.resume_deliveries(Address::Server(server));
        self.expire_doomed();
        self.call_election();
    }

    /// Closes all of a server's connections, to clients and to servers, which also ends its watches.
    pub(super) fn stop_serving(&mut self, server: usize, role: Role) {
        let state = &mut self.servers[server];
        state.set_role(role);
        state.clients.clear();
        state.watches = Watches::default();
        state.local_sessions = LocalSessions::default();
        self.close_all(Address::Server(server));
    }

    pub(super) fn set_timer(&mut self, server: usize, timer: Timer, time: Duration) {
        self.schedule(time, Event::Timer { server, term: self.servers[server].term, timer });
    }

    pub(super) fn ring(&mut self, server: usize, term: u32, timer: Timer) {
        let state = &mut self.servers[server];
        match timer {
            _ if state.term != term => {}
            _ if state.is_frozen => state.overdue.push(timer),
            Timer::Ping => self.ping_followers(server),
            Timer::ExpireSessions => self.expire_sessions(server),
            Timer::PingObservers => self.ping_observers(server),
            Timer::MarkSession(session) => self.expire(server, session),
            Timer::Reap => self.reap(server),
            Timer::LeaderSilence => self.check_leader(server),
        }
    }
}
