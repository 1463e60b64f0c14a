//! Where a client stands with its servers, and why a hold can end.

use std::fmt;
use std::time::Duration;

use super::{Error, ErrorKind};

/// The state of a [`Client`](crate::Client)'s connection.
///
/// It says nothing about who holds a lock: a server that is cut off from its quorum keeps its
/// clients connected. Ask the [`Hold`](crate::Hold) for that.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[doc(alias = "ConnectionStateListener")]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub enum ConnectionState {
    /// The first connection is up.
    Connected,
    /// The connection is down, and the session may still be alive. A
    /// [lazy](crate::ClientBuilder::connect_lazy) client starts in this state.
    Suspended,
    /// A connection is up again: on the same session after `Suspended`, on a new one after `Lost`.
    Reconnected,
    /// The session has expired, or no server was reached for a session timeout. A new one follows.
    Lost,
    /// The client was closed, or its credentials were refused. This is final.
    Closed,
}

impl ConnectionState {
    /// Whether it is `Connected` or `Reconnected`.
    pub fn is_connected(self) -> bool {
        matches!(self, Self::Connected | Self::Reconnected)
    }
}

impl fmt::Display for ConnectionState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Connected => "connected",
            Self::Suspended => "suspended",
            Self::Reconnected => "reconnected",
            Self::Lost => "lost",
            Self::Closed => "closed",
        })
    }
}

/// How a client's connections stand, from [`Client::health`](crate::Client::health). Its `Display`
/// is one line for a health page. With the `serde` feature it can be serialized.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Health {
    /// The state of the client's connection, or of its connection for watches if only that is down.
    pub state: ConnectionState,
    /// How long it has been in that state.
    pub since: Duration,
    /// The server of the latest connection, as `host:port`.
    pub server: Option<String>,
    /// What is known of why it is not connected, or is connected and cannot do its part: its link is too slow
    /// for a lease, its server throttles it, or one of its recipes has stepped aside.
    pub problem: Option<String>,
}

impl Health {
    /// Whether calls go through and watches get their events. Do not make a service's readiness depend on
    /// this if it can serve from its caches, or an outage takes all its replicas out at once.
    pub fn is_ready(&self) -> bool {
        self.state.is_connected()
    }
}

impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} for {} s", self.state, self.since.as_secs())?;
        self.problem.iter().try_for_each(|problem| write!(f, ": {problem}"))
    }
}

/// A session's id. It is shown in hexadecimal, as in the servers' logs, and converts to the number
/// in [`Stat::ephemeral_owner`](crate::Stat::ephemeral_owner).
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct SessionId(pub(crate) i64);

impl From<i64> for SessionId {
    fn from(id: i64) -> Self {
        Self(id)
    }
}

impl From<SessionId> for i64 {
    fn from(id: SessionId) -> Self {
        id.0
    }
}

impl fmt::Display for SessionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

impl fmt::Debug for SessionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Why a [`Hold`](crate::Hold) ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum LossReason {
    /// Its guard was released or dropped.
    #[error("it was released")]
    Released,
    /// No quorum confirmed the session in time.
    #[error("its lease ran out with no word from a quorum")]
    LeaseLapsed,
    /// The servers ended the session.
    #[error("its session expired")]
    SessionExpired,
    /// Someone deleted its node.
    #[error("its node was deleted")]
    NodeDeleted,
    /// An ACL stops the holder from reading its own node, so it could not tell if that went.
    #[error("it may not read its own node")]
    NodeUnreadable,
    /// The connection dropped, and the hold was set to end with it.
    #[error("the connection dropped")]
    Disconnected,
    /// The client was closed.
    #[error("the client was closed")]
    Closed,
}

impl LossReason {
    pub(crate) fn from_refusal(error: &Error) -> Self {
        if error.kind() == ErrorKind::NotAuthorized {
            Self::NodeUnreadable
        } else {
            Self::NodeDeleted
        }
    }

    pub(crate) fn is_fault(self) -> bool {
        !matches!(self, Self::Released | Self::Closed)
    }
}
