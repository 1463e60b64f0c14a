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
mod footprint;
mod handshake;
mod heartbeat;
mod large_write;
mod lease;
#[cfg(test)]
mod lease_model;
mod listeners;
mod locals;
mod lookups;
mod merging;
mod origin;
mod orphan;
mod outbox;
mod path_counts;
mod problems;
mod requests;
mod seen_parents;
mod settings;
mod state;
mod status;
mod stepping_aside;
mod supervisor;
mod trigger;

pub(crate) use self::connection::{Connection, PendingReply, Priority};
pub(crate) use self::fault::{Answer, Fault};
pub use self::fitness::Standing;
pub(crate) use self::lease::Epoch;
pub use self::locals::Local;
pub(crate) use self::locals::Locals;
pub(crate) use self::lookups::Lookups;
pub use self::origin::strand;
pub(crate) use self::orphan::LeaseUser;
pub(crate) use self::path_counts::Counted;
pub use self::problems::Problem;
pub(crate) use self::problems::Problems;
pub(crate) use self::settings::{Members, Settings};
pub(crate) use self::state::SessionState;
pub(crate) use self::status::{Role, Status};
pub(crate) use self::supervisor::Supervisor;
pub use self::trigger::{Fired, Trigger};
