//! An observer behind an ObserverMaster, after ZooKeeper's class of that name.
//!
//! To its observers, a follower stands in for the leader: it pings them on a timer of its own, takes their
//! reports for notes of its own, and passes on everything else. The leader therefore takes a follower and
//! all of its observers for one server.

use super::message::Message;
use super::server::{Role, Timer};
use super::{Side, SocketId, World};

impl World {
    /// Lets each observer that is ready join a follower that it can reach.
    pub(super) fn attach_observers(&mut self) {
        for observer in self.settings.voters..self.servers.len() {
            if !self.is_ready_to_join(observer) {
                continue;
            }
            let is_master =
                |voter: &usize| self.is_following(*voter) && self.can_talk(observer, *voter);
            let masters: Vec<_> = (0..self.settings.voters).filter(is_master).collect();
            let Some(master) = self.rng.choice(masters) else { continue };
            let socket = self.connect_upstream(observer, master);
            if let Role::Following(follower) = &mut self.servers[master].role {
                follower.observers.insert(socket, self.now);
            }
        }
    }

    pub(super) fn hear_observer(&mut self, server: usize, socket: SocketId, message: Message) {
        let Role::Following(follower) = &mut self.servers[server].role else { return };
        follower.observers.entry(socket).and_modify(|last_heard| *last_heard = self.now);
        match message {
            Message::Closed => drop(follower.observers.remove(&socket)),
            Message::Report(sessions) => {
                sessions.into_iter().for_each(|(id, timeout)| follower.note(id, timeout));
            }
            message => self.tell_leader(server, message),
        }
    }

    /// An observer ignores the answers that are meant for another server's clients.
    pub(super) fn tell_observers(&mut self, server: usize, message: impl Fn() -> Message) {
        let Role::Following(follower) = &self.servers[server].role else { return };
        for socket in Vec::from_iter(follower.observers.keys().copied()) {
            self.send(socket, Side::Listener, message());
        }
    }

    /// Runs every half tick, and drops the observers that have been silent for `syncLimit`.
    pub(super) fn ping_observers(&mut self, server: usize) {
        let Role::Following(follower) = &mut self.servers[server].role else { return };
        let oldest = self.now.saturating_sub(self.settings.sync_timeout());
        let (heard, silent) = follower.observers.iter().partition(|(_, heard)| **heard >= oldest);
        follower.observers = heard;
        silent.into_keys().for_each(|socket| self.close(socket, Side::Listener));
        self.tell_observers(server, || Message::Ping);
        self.set_timer(server, Timer::PingObservers, self.now + self.settings.tick / 2);
    }
}
