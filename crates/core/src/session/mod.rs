//! Keeps a session with the cluster, and knows how long it is certain to live.
//!
//! The [`Supervisor`] has the connector open one [`Connection`] after another, and publishes each
//! through its [`Status`]. A connection's task admits requests, hands out replies and watch events,
//! and tells the lease of every exchange. Nothing here retries a request: a request belongs to one
//! connection, and ends with it.

mod admission;
mod connection;
mod connection_task;
mod connector;
mod ephemerals;
mod fault;
mod handshake;
mod heartbeat;
mod large_write;
mod lease;
#[cfg(test)]
mod lease_model;
mod path_counts;
mod requests;
mod state;
mod status;
mod supervisor;
mod trigger;

use std::time::Duration;

pub(crate) use self::connection::{Connection, PendingReply, Priority};
pub(crate) use self::fault::{Answer, Fault};
pub(crate) use self::lease::Epoch;
pub(crate) use self::path_counts::Counted;
pub(crate) use self::requests::{committed, created};
pub(crate) use self::state::SessionState;
pub(crate) use self::status::{Role, Status};
pub(crate) use self::supervisor::Supervisor;
pub use self::trigger::{Fired, Trigger};
use crate::transport::{Host, Runtime};
use crate::types::Credentials;

/// The options of a client that concern its connections.
pub(crate) struct Settings {
    pub(crate) hosts: Vec<Host>,
    pub(crate) session_timeout: Duration,
    pub(crate) connection_timeout: Duration,
    pub(crate) credentials: Vec<Credentials>,
    pub(crate) max_request_size: usize,
    pub(crate) runtime: Runtime,
}

impl Settings {
    pub(crate) fn host_list(&self) -> String {
        self.hosts.iter().map(Host::to_string).collect::<Vec<_>>().join(", ")
    }
}
