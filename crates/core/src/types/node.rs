//! What a node is, how one is made, and what can happen to it.

use std::time::Duration;

use bytes::Bytes;

/// A node's value and its metadata, from one read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node<T = Bytes> {
    /// The data.
    pub value: T,
    /// Versions, times and the owner.
    pub stat: Stat,
}

/// A node's metadata. A zxid is the number that the cluster gives to each write, in order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Stat {
    /// The zxid that created it.
    pub czxid: i64,
    /// The zxid that last wrote its data.
    pub mzxid: i64,
    /// The zxid that last added or removed a child.
    pub pzxid: i64,
    /// When it was created, in milliseconds since 1970 by the leader's clock.
    pub ctime: i64,
    /// When its data was last written, in the same form.
    pub mtime: i64,
    /// How often its data has been written.
    pub version: i32,
    /// How often its children have changed.
    pub cversion: i32,
    /// How often its ACL has been written.
    pub aversion: i32,
    /// The id of the session that it goes with, or 0 if it is not ephemeral.
    pub ephemeral_owner: i64,
    /// The size of its data in bytes.
    pub data_length: i32,
    /// How many children it has.
    pub num_children: i32,
}

/// How long a node lives, and whether the server adds a number to its name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum CreateMode {
    /// Stays until it is deleted.
    #[default]
    Persistent,
    /// Persistent, with a number.
    PersistentSequential,
    /// Goes with the session that made it.
    Ephemeral,
    /// Ephemeral, with a number.
    EphemeralSequential,
    /// Goes some time after its last child has. Needs ZooKeeper 3.5.
    Container,
    /// Goes once it has no children and has not been written for this long. Needs ZooKeeper 3.5.3,
    /// with `extendedTypesEnabled`.
    Ttl(Duration),
    /// A TTL node with a number.
    TtlSequential(Duration),
}

impl CreateMode {
    /// Whether the server adds a number to the name.
    pub fn is_sequential(self) -> bool {
        matches!(
            self,
            Self::PersistentSequential | Self::EphemeralSequential | Self::TtlSequential(_)
        )
    }

    /// Whether the node goes with its session.
    pub fn is_ephemeral(self) -> bool {
        matches!(self, Self::Ephemeral | Self::EphemeralSequential)
    }

    /// The time to live, for the two modes that have one.
    pub fn ttl(self) -> Option<Duration> {
        if let Self::Ttl(ttl) | Self::TtlSequential(ttl) = self { Some(ttl) } else { None }
    }
}

/// What one step of a [`Transaction`](crate::Transaction) did.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// A check passed.
    Checked,
    /// A node was created at this path.
    Created(String),
    /// A node's data was replaced.
    Set(Stat),
    /// A node was deleted.
    Deleted,
}

/// A hint from a [`Watch`](crate::Watch) to read again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WatchEvent {
    /// Changes are reported from here on, and earlier ones may have been missed: read everything.
    ///
    /// It comes first, after each reconnect, and in place of more than 65,536 unread events.
    Live,
    /// The connection is down, and nothing is reported until the next `Live`.
    Stale,
    /// A node was created at this path.
    Created(String),
    /// The data at this path was written.
    Changed(String),
    /// The node at this path was deleted.
    Deleted(String),
}

/// The source of the error for a node whose gzip is damaged. It has the node as it is stored.
#[derive(Debug, thiserror::Error)]
#[error("{} bytes that cannot be expanded", .0.value.len())]
pub struct Unexpanded(pub Node);
