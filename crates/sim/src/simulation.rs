//! The handle to a whole simulation: where processes and servers come from, and what a checker may see.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crate::driver::Driver;
use crate::{Error, Link, Peer, Process, Server, SimulationBuilder, Tree};

/// An ensemble, a network and the processes that use them. Clones share it, and it runs for as long as
/// any handle or client is left.
///
/// The [crate's front page](crate) has an example.
#[derive(Clone)]
pub struct Simulation(pub(crate) Arc<Driver>);

impl Simulation {
    /// Starts three servers with the default options. See [`SimulationBuilder::start`].
    pub fn start() -> Result<Self, Error> {
        Self::builder().start()
    }

    /// Options for a simulation.
    pub fn builder() -> SimulationBuilder {
        SimulationBuilder::default()
    }

    /// A new process, on a machine of its own. The name is its clients' identity, and shows in the trace.
    pub fn process(&self, name: impl Into<String>) -> Process {
        Process::new(&self.0, name.into())
    }

    /// All the servers, running or not. Observers come last.
    pub fn servers(&self) -> Vec<Server> {
        let count = self.0.with(|world| world.settings.servers());
        (0..count).map(|index| Server::new(&self.0, index)).collect()
    }

    /// The winner of the last election, while it still leads.
    pub fn leader(&self) -> Option<Server> {
        self.0.with(|world| world.leader()).map(|index| Server::new(&self.0, index))
    }

    /// The servers that believe that they follow a leader.
    pub fn followers(&self) -> Vec<Server> {
        let follows = |server: &Server| self.0.with(|world| world.is_following(server.index));
        self.servers().into_iter().filter(|it| follows(it) && !it.is_observer()).collect()
    }

    /// The link between a process and a server, or between two servers.
    pub fn link(&self, from: impl Into<Peer>, to: impl Into<Peer>) -> Link {
        Link::new(&self.0, vec![(from.into().0, to.into().0)])
    }

    /// Mends every link, and calls off the losses of requests and replies that have not happened yet.
    /// Servers and processes stay as they are.
    pub fn heal(&self) {
        self.0.with(|world| world.heal());
    }

    /// Makes the other servers leave the leader and elect another, and silences its links to them. It goes
    /// on serving until `syncLimit` has passed. Gives that server, or `None` if there is no leader.
    pub fn depose_leader(&self) -> Option<Server> {
        let leader = self.leader()?;
        leader.peer_link().silence();
        self.0.with(|world| world.desert(leader.index));
        Some(leader)
    }

    /// Has the leader end a session now, or as soon as there is one.
    ///
    /// Like deleting its nodes by hand, this skips the timeout that leases rely on. To test that a hold
    /// ends before its rival's begins, use [`Link::silence`].
    pub fn expire_session(&self, id: impl Into<i64>) {
        let id = id.into();
        self.0.with(|world| world.force_expiry(id));
    }

    /// The true time since the start, which no process's clock need agree with.
    pub fn now(&self) -> Duration {
        self.0.now()
    }

    /// The time of day on its servers, and in processes that have not [set their own](Process::set_wall_clock). It starts at the [`start_time`](SimulationBuilder::start_time)
    /// and has nothing to do with the system's, so take a delay queue's due times from here.
    pub fn wall_clock(&self) -> SystemTime {
        self.0.wall_clock()
    }

    /// All that a quorum has committed. Taking it copies nothing.
    pub fn tree(&self) -> Tree {
        self.0.with(|world| world.committed_tree())
    }

    /// The watched paths that the servers keep, sorted, once for each connection that watches them.
    pub fn watches(&self) -> Vec<String> {
        self.0.with(|world| world.watched_paths(None))
    }

    /// Why the servers have all stopped for good, if they have. From ZooKeeper 3.6 that happens when a
    /// session ends whose ephemeral nodes' paths add up to twice the largest request.
    pub fn failure(&self) -> Option<String> {
        self.0.with(|world| world.failure.clone())
    }

    /// Adds a line of your own to the trace, if that is on.
    pub fn note(&self, line: impl fmt::Display) {
        // `line` is formatted outside the lock, as it may look at the simulation.
        if self.0.with(|world| world.settings.is_traced) {
            let line = line.to_string();
            self.0.with(|world| world.record(&line));
        }
    }

    /// What has happened since the last call, a line each. It is empty without
    /// [`SimulationBuilder::trace`].
    pub fn take_trace(&self) -> String {
        self.0.with(|world| std::mem::take(&mut world.trace))
    }
}

impl fmt::Debug for Simulation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Simulation").field("now", &self.now()).finish_non_exhaustive()
    }
}
