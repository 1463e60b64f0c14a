//! An ensemble's fourth server, which has no vote and hears of writes from a follower.

use crate::{Proxy, TestServer};

/// An observer behind an ObserverMaster, from
/// [`TestEnsemble::start_with_observer`](crate::TestEnsemble::start_with_observer).
///
/// Its master is always the same server, so it serves only while that server is a follower.
#[derive(Debug)]
pub struct TestObserver {
    pub(crate) server: TestServer,
    pub(crate) master: usize,
    pub(crate) link: Proxy,
}

impl TestObserver {
    /// The observer itself, to stop, restart or connect to.
    pub fn server(&self) -> &TestServer {
        &self.server
    }

    /// The index of the follower that is its ObserverMaster.
    pub fn master(&self) -> usize {
        self.master
    }

    /// Its link to that master, on which the observer is the client.
    pub fn link(&self) -> &Proxy {
        &self.link
    }
}
