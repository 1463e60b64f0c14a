//! The handle to the network between machines, and the faults that can strike it.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::driver::Driver;
use crate::model::{Address, LinkFault};
use crate::{Process, Server};

/// A [`Process`] or a [`Server`], as one end of a [`Link`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Peer(pub(crate) Address);

impl From<&Process> for Peer {
    fn from(process: &Process) -> Self {
        Self(Address::Process(process.id()))
    }
}

impl From<&Server> for Peer {
    fn from(server: &Server) -> Self {
        Self(Address::Server(server.index))
    }
}

/// The network from one machine to one or more others. A fault lasts until [`heal`](Self::heal), also
/// for later connections, and whether or not this handle is kept.
///
/// A healthy link takes 0.1 to 0.3 ms each way. Like TCP, a connection keeps its order, and loses nothing
/// unless it breaks.
#[derive(Clone)]
pub struct Link {
    driver: Arc<Driver>,
    pairs: Vec<(Address, Address)>,
}

impl Link {
    pub(crate) fn new(driver: &Arc<Driver>, pairs: Vec<(Address, Address)>) -> Self {
        Self { driver: Arc::clone(driver), pairs }
    }

    /// The same link seen from its other end, for the faults that have a direction.
    #[must_use]
    pub fn reversed(&self) -> Self {
        Self::new(&self.driver, self.pairs.iter().map(|(from, to)| (*to, *from)).collect())
    }

    /// Breaks its connections, and refuses new ones. Both ends notice at once.
    pub fn cut(&self) {
        self.both_ways(LinkFault::Cut);
        self.reset();
    }

    /// Breaks its connections once, with whatever is on its way. New ones work.
    pub fn reset(&self) {
        self.one_way(LinkFault::Reset);
    }

    /// Holds back everything in both directions, and tells nobody: a partition.
    pub fn silence(&self) {
        self.both_ways(LinkFault::Stall);
    }

    /// Holds back everything from the first end to the second. The other direction stays as it is.
    pub fn stall(&self) {
        self.one_way(LinkFault::Stall);
    }

    /// Lets through what was held back from the first end to the second, and all that follows.
    pub fn release(&self) {
        self.one_way(LinkFault::Release);
    }

    /// Makes whatever is sent from now on take this much longer, in each direction.
    pub fn delay(&self, each_way: Duration) {
        self.both_ways(LinkFault::Delay(each_way));
    }

    /// Lets each connection carry only this much in each direction. Zero counts as one.
    pub fn limit_bandwidth(&self, bytes_per_second: u64) {
        self.both_ways(LinkFault::Bandwidth(bytes_per_second.max(1)));
    }

    /// Ends all its faults. What was held back or delayed arrives at once.
    pub fn heal(&self) {
        self.both_ways(LinkFault::Heal);
    }

    fn one_way(&self, fault: LinkFault) {
        self.driver.with(|world| world.strike(&self.pairs, fault));
    }

    fn both_ways(&self, fault: LinkFault) {
        self.one_way(fault);
        self.reversed().one_way(fault);
    }
}

impl fmt::Debug for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Link").field(&self.pairs).finish()
    }
}
