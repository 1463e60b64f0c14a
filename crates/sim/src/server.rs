//! The handle to one simulated server, and the faults that can strike it.

use std::fmt;
use std::sync::Arc;

use crate::driver::Driver;
use crate::model::{Address, server_name};
use crate::{Link, Tree};

/// One server of a [`Simulation`](crate::Simulation).
#[derive(Clone)]
pub struct Server {
    driver: Arc<Driver>,
    pub(crate) index: usize,
}

impl Server {
    pub(crate) fn new(driver: &Arc<Driver>, index: usize) -> Self {
        Self { driver: Arc::clone(driver), index }
    }

    /// Its name: `zk1`, `zk2` and so on. Give it to a client's `hosts` to use only this server.
    pub fn host(&self) -> String {
        server_name(self.index)
    }

    /// The links from it to all the other servers.
    pub fn peer_link(&self) -> Link {
        let others = (0..self.driver.with(|world| world.settings.servers()))
            .filter(|other| *other != self.index)
            .map(|other| (Address::Server(self.index), Address::Server(other)));
        Link::new(&self.driver, others.collect())
    }

    /// Kills it, which closes its connections. What it has logged stays for [`restart`](Self::restart).
    pub fn crash(&self) {
        self.driver.with(|world| world.crash(self.index));
    }

    /// Kills it if it runs, and starts it again. It serves once it has found a quorum.
    pub fn restart(&self) {
        self.driver.with(|world| world.restart(self.index));
    }

    /// Stops it where it stands, as a long pause of its machine would.
    pub fn freeze(&self) {
        self.driver.with(|world| world.freeze_server(self.index));
    }

    /// Lets a frozen server go on.
    pub fn thaw(&self) {
        self.driver.with(|world| world.thaw_server(self.index));
    }

    /// Makes it refuse this share of its clients' requests unread, from 0 to 1, as an overloaded server does
    /// with `throttledOpWaitTime`. Pings and the removals of watches pass. ZooKeeper 3.4 never throttles.
    pub fn throttle(&self, share: f64) {
        self.driver.with(|world| world.throttle(self.index, share));
    }

    /// Whether it is one of the [observers](crate::SimulationBuilder::observers).
    pub fn is_observer(&self) -> bool {
        self.driver.with(|world| self.index >= world.settings.voters)
    }

    /// Whether it takes clients, which it does while it believes that it is part of a quorum.
    pub fn is_serving(&self) -> bool {
        self.driver.with(|world| world.is_serving(self.index))
    }

    /// What its clients read, which may lag behind [`Simulation::tree`](crate::Simulation::tree).
    pub fn tree(&self) -> Tree {
        self.driver.with(|world| world.tree_of(self.index))
    }
}

impl PartialEq for Server {
    fn eq(&self, other: &Self) -> bool {
        self.index == other.index && Arc::ptr_eq(&self.driver, &other.driver)
    }
}

impl Eq for Server {}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.host())
    }
}
