//! Elections. The votes are not simulated one by one, but the rules are ZooKeeper's.
//!
//! A server without a leader closes all its connections, and needs some time. It then joins a leader if it
//! can reach a quorum that has one. Otherwise the server with the longest log wins, once a quorum of
//! leaderless servers can reach it. So a proposal that was never committed survives if the winner has
//! logged it, and vanishes if not.

use std::cmp::Reverse;
use std::time::Duration;

use super::server::Role;
use super::{Address, Event, World, server_name};

impl World {
    pub(super) fn look_for_leader(&mut self, server: usize, why: &str) {
        trace!(self, "{} looks for a leader, as {why}", server_name(server));
        let ready = self.end_of_election();
        self.stop_serving(server, Role::Looking(ready));
        self.schedule(ready, Event::Elect);
    }

    /// Has leaderless servers try again, after a change that may let them reach each other.
    pub(super) fn call_election(&mut self) {
        if self.servers.iter().any(|server| matches!(server.role, Role::Looking(_))) {
            let time = self.end_of_election();
            self.schedule(time, Event::Elect);
        }
    }

    /// Makes a leader's followers give it up at once.
    pub(crate) fn desert(&mut self, leader: usize) {
        for server in 0..self.settings.voters {
            if self.follows(server, leader) {
                self.look_for_leader(server, "its leader is deposed");
            }
        }
    }

    pub(super) fn elect(&mut self) {
        self.elect_among_voters();
        self.attach_observers();
    }

    pub(super) fn is_ready_to_join(&self, server: usize) -> bool {
        let state = &self.servers[server];
        !state.is_frozen && matches!(state.role, Role::Looking(ready) if ready <= self.now)
    }

    fn elect_among_voters(&mut self) {
        let is_ready = |server: &usize| self.is_ready_to_join(*server);
        let mut looking: Vec<_> = (0..self.settings.voters).filter(is_ready).collect();
        looking.sort_by_key(|server| Reverse((self.servers[*server].logged.zxid(), *server)));

        // Only those behind a candidate in this order would vote for it.
        for (place, &candidate) in looking.iter().enumerate() {
            let behind = looking[place + 1..].iter().copied();
            let voters: Vec<_> = behind.filter(|voter| self.can_talk(candidate, *voter)).collect();
            if voters.len() + 1 >= self.settings.quorum() {
                self.lead(candidate);
                voters.into_iter().for_each(|voter| self.follow(voter, candidate));
                self.expire_doomed();
                break;
            }
        }

        let Some(leader) = self.leader() else { return };
        while let Some(&server) = looking.iter().find(|server| self.can_join(**server, leader)) {
            self.follow(server, leader);
        }
    }

    fn can_join(&self, server: usize, leader: usize) -> bool {
        let vouches = |other: &usize| self.follows(*other, leader) && self.can_talk(server, *other);
        matches!(self.servers[server].role, Role::Looking(_))
            && self.can_talk(server, leader)
            && (0..self.settings.voters).filter(vouches).count() + 1 >= self.settings.quorum()
    }

    fn follows(&self, server: usize, leader: usize) -> bool {
        matches!(&self.servers[server].role, Role::Following(follower) if follower.leader == leader)
    }

    pub(super) fn can_talk(&self, one: usize, other: usize) -> bool {
        [(one, other), (other, one)].into_iter().all(|(from, to)| {
            let route = self.network.route(Address::Server(from), Address::Server(to));
            !self.servers[from].is_frozen
                && !route.is_cut
                && !route.is_stalled
                && route.delay * 2 < self.settings.sync_timeout()
        })
    }

    fn end_of_election(&mut self) -> Duration {
        self.now + self.settings.election_time + self.jitter(self.settings.election_time)
    }
}
