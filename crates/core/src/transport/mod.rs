//! The seam between the client and the world: connections, the clock, randomness and tasks.
//!
//! By default a [`Client`](crate::Client) uses TCP and the system's clock. `zk-recipes-sim` gives it
//! a [`Transport`] to a simulated ensemble instead, so that the same client and recipes run on virtual
//! time. You need this module only to write a transport of your own, and it may change in any release.
//!
//! A transport carries requests on one connection at a time and decides nothing. Choosing hosts,
//! reconnecting, heartbeats, retries and the lease are all above it.

mod adapter;
#[cfg(feature = "tls")]
mod certificate;
mod messages;
mod runtime;
mod tcp;
#[cfg(feature = "tls")]
mod tls;

use std::any::Any;
use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, SystemTime};

pub use futures_util::future::BoxFuture;
use tokio::time::Sleep;

pub use self::messages::{
    ErrorCode, EventKind, Incoming, Read, Refusal, Request, Response, WatchId, Write,
};
pub(crate) use self::runtime::Runtime;
pub use self::runtime::{Backoff, Instant};
pub(crate) use self::tcp::Tcp;
#[cfg(feature = "tls")]
pub use self::tls::Tls;
pub use crate::types::hosts::Host;
use crate::types::{Credentials, SessionId};

/// All that a client takes from outside itself.
pub trait Transport: Send + Sync + 'static {
    /// The time on a clock that never goes back, and runs on while the process is stopped.
    fn now(&self) -> Instant;

    /// The time of day, for times that other processes read. It may jump either way.
    fn wall_clock(&self) -> SystemTime {
        SystemTime::now()
    }

    /// A timer that ends once [`now`](Self::now) has advanced by `duration`.
    fn sleep(&self, duration: Duration) -> Sleep;

    /// Random bits. No two clients may get the same, as node names are made from them.
    fn random(&self) -> u128;

    /// Wraps each background task of the client. A simulator uses this to order, freeze and kill them.
    fn run_task<'a>(&'a self, task: BoxFuture<'a, ()>) -> BoxFuture<'a, ()> {
        task
    }

    /// Whether [`connect`](Self::connect) also works on a new runtime, once the client's own has shut down. The
    /// client then gets a brief chance to end its session.
    fn works_on_any_runtime(&self) -> bool {
        false
    }

    /// The ways to reach `host`, each of which is tried. An error says why there are none.
    fn resolve<'a>(&'a self, host: &'a Host) -> BoxFuture<'a, Result<Vec<Endpoint>, String>>;

    /// Connects, opens or resumes a session, and proves the credentials. It fails if the server is
    /// silent for [`ConnectOptions::silence_limit`] at any step.
    fn connect<'a>(
        &'a self,
        options: ConnectOptions<'a>,
    ) -> BoxFuture<'a, Result<Connected, ConnectError>>;

    /// Finds out why [`connect`](Self::connect) gave [`ConnectError::Failed`], for a message.
    fn diagnose<'a>(&'a self, endpoint: &'a Endpoint) -> BoxFuture<'a, Diagnosis>;
}

/// A session, and a connection on it.
pub type Connected = (SessionGrant, Box<dyn RawConnection>);

/// One connection to one server. Dropping it closes the connection and leaves the session open.
pub trait RawConnection: Send {
    /// Queues a request, which need not leave before the next [`poll_next`](Self::poll_next).
    fn send(&mut self, request: Request);

    /// Takes a watch off the server, unless another of this connection's needs it there. The request
    /// that sets it may still be unanswered, and an unknown id is ignored. The client never calls this
    /// on a server that cannot remove watches.
    fn remove_watch(&mut self, watch: WatchId);

    /// The next reply or event, or `None` for good once the connection has ended.
    ///
    /// Each request has one reply, in the order of sending. An event comes before every reply that the
    /// server sent after it. The connection ends if the server closes it, says that the session has
    /// expired, or is silent for [`ConnectOptions::silence_limit`] though it has been pinged.
    fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<Incoming>>;
}

/// One way to reach a [`Host`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    /// The host as the connect string names it.
    pub host: Host,
    /// One of the name's addresses, or `None` to connect by the name.
    pub address: Option<IpAddr>,
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.host)?;
        self.address.iter().try_for_each(|address| write!(f, " at {address}"))
    }
}

/// What [`Transport::connect`] is asked for.
#[derive(Clone, Copy, Debug)]
pub struct ConnectOptions<'a> {
    /// The server.
    pub endpoint: &'a Endpoint,
    /// The session to resume, or `None` for a new one.
    pub session: Option<&'a SessionGrant>,
    /// The session timeout to ask for.
    pub session_timeout: Duration,
    /// How long the server may be silent before the connection counts as lost.
    pub silence_limit: Duration,
    /// The identities to prove.
    pub credentials: &'a [Credentials],
    /// What the server is taken to be. For [`V3_4`](ServerVersion::V3_4), creates must use the request
    /// that returns no stat.
    pub version: ServerVersion,
}

/// A server's answer to a request for a session.
#[derive(Clone)]
pub struct SessionGrant {
    /// The session's id.
    pub id: SessionId,
    /// The timeout that the server chose.
    pub timeout: Duration,
    /// Whatever the transport needs to resume the session, such as its password.
    pub secret: Arc<dyn Any + Send + Sync>,
}

impl fmt::Debug for SessionGrant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SessionGrant").field("id", &self.id).finish_non_exhaustive()
    }
}

/// Why [`Transport::connect`] gave no connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConnectError {
    /// This try did not work, and another may.
    Failed,
    /// The server is overloaded, and refused the connection's first requests unread.
    Throttled,
    /// The session to resume has expired.
    SessionExpired,
    /// The server refused the credentials, or requires some.
    AuthFailed,
}

/// Why an [`Endpoint`] could not be used.
#[derive(Clone, Debug)]
pub struct Diagnosis {
    /// The cause, in words.
    pub cause: String,
    /// Whether one side objected to the other's certificate or credentials, which only new ones can mend.
    pub is_objection: bool,
}

impl From<&str> for Diagnosis {
    fn from(cause: &str) -> Self {
        Self { cause: cause.to_owned(), is_objection: false }
    }
}

/// The oldest version of ZooKeeper that has all of a server's features.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ServerVersion {
    /// The oldest that is supported.
    V3_4,
    /// Adds containers, TTL nodes, stats for creates, `/zookeeper/config` and the removal of watches.
    V3_5,
    /// Adds persistent watches, multi-reads and the listing of a session's ephemeral nodes.
    V3_6,
}
