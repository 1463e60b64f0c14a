//! Keeps a session with the cluster, and knows how long it is certain to live.
//!
//! The [`Supervisor`] has the connector open one [`Connection`] after another, and publishes each
//! through its [`Status`]. A connection's task admits requests, hands out replies and watch events,
//! and tells the lease of every exchange. Nothing here retries a request: a request belongs to one
//! connection, and ends with it.

mod admission;
#[cfg(feature = "gzip")]
mod compression;
mod connection;
mod connection_task;
mod connector;
mod ensemble;
mod ephemerals;
mod fault;
mod fitness;
mod handshake;
mod heartbeat;
mod large_write;
mod lease;
#[cfg(test)]
mod lease_model;
mod locals;
mod lookups;
mod orphan;
mod path_counts;
mod problems;
mod requests;
mod seen_parents;
mod state;
mod status;
mod supervisor;
mod trigger;

use std::time::Duration;

pub(crate) use self::connection::{Connection, PendingReply, Priority};
pub(crate) use self::ensemble::Members;
pub(crate) use self::fault::{Answer, Fault};
pub use self::fitness::Standing;
pub(crate) use self::lease::Epoch;
pub use self::locals::Local;
pub(crate) use self::locals::Locals;
pub(crate) use self::lookups::Lookups;
pub(crate) use self::orphan::LeaseUser;
pub(crate) use self::path_counts::Counted;
pub use self::problems::Problem;
pub(crate) use self::problems::Problems;
pub(crate) use self::state::SessionState;
pub(crate) use self::status::{Role, Status};
pub(crate) use self::supervisor::Supervisor;
pub use self::trigger::{Fired, Trigger};
use crate::transport::{Host, Runtime};
use crate::types::Credentials;

/// The options of a client that concern its connections.
pub(crate) struct Settings {
    pub(crate) hosts: Vec<Host>,
    /// The ensemble's own list of its servers, if the client follows that.
    pub(crate) members: Option<Members>,
    pub(crate) lookups: Lookups,
    pub(crate) compresses: bool,
    pub(crate) session_timeout: Duration,
    pub(crate) connection_timeout: Duration,
    pub(crate) credentials: Vec<Credentials>,
    pub(crate) max_request_size: usize,
    pub(crate) runtime: Runtime,
}

impl Settings {
    /// The hosts that were given, and then any others that the ensemble has named.
    pub(crate) fn all_hosts(&self) -> Vec<Host> {
        let members = self.members.iter().flat_map(Members::hosts);
        self.hosts
            .iter()
            .cloned()
            .chain(members.filter(|host| !self.hosts.contains(host)))
            .collect()
    }

    pub(crate) fn host_list(&self) -> String {
        self.all_hosts().iter().map(Host::to_string).collect::<Vec<_>>().join(", ")
    }
}
