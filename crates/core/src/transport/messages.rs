//! What travels on a connection: ZooKeeper's requests, replies and watch events as plain values. Paths
//! are the server's own, with any namespace already in them.

use bytes::Bytes;

use crate::types::{Acl, AuthId, CreateMode, Node, Outcome, Stat};

/// Tells one watch of a connection from its others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct WatchId(pub u64);

/// A request, and the [`Response`] that it gets unless it is refused.
///
/// A read with a [`WatchId`] also sets a watch that fires once. A refused read sets none.
#[derive(Clone, Debug)]
pub enum Request {
    /// A node's data: [`Response::Node`].
    Get(String, Option<WatchId>),
    /// A node's stat: [`Response::Stat`]. An absent node is no refusal, and can be watched.
    Exists(String, Option<WatchId>),
    /// The names of a node's children: [`Response::Names`].
    Children(String, Option<WatchId>),
    /// A node's ACL: [`Response::Acl`].
    GetAcl(String),
    /// How many nodes lie below one: [`Response::Count`].
    CountDescendants(String),
    /// Whom the server takes the connection for: [`Response::Identities`].
    WhoAmI,
    /// The same read of one or more paths: [`Response::Reads`].
    MultiRead(Read, Vec<String>),
    /// The paths of the session's ephemeral nodes: [`Response::Names`].
    Ephemerals,
    /// A watch that fires for every change: [`Response::Done`].
    AddWatch {
        /// The node, which need not exist.
        path: String,
        /// Whether it covers all below the node too.
        recursive: bool,
        /// The id for its events.
        watch: WatchId,
    },
    /// A round trip to the leader, after which the server has caught up with it: [`Response::Done`].
    Sync,
    /// A single write: [`Response::Created`] for a create, [`Response::Stat`] for a set, and otherwise
    /// [`Response::Done`].
    Write(Write),
    /// A new ACL, if the node's `aversion` is the one given: [`Response::Stat`].
    SetAcl(String, Vec<Acl>, Option<i32>),
    /// One or more writes, applied together or not at all: [`Response::Outcomes`].
    Multi(Vec<Write>),
    /// Ends the session, and then the connection: [`Response::Done`].
    CloseSession,
}

/// What a [`Request::MultiRead`] reads of each node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Read {
    /// As [`Request::Get`] does.
    Data,
    /// As [`Request::Children`] does.
    Children,
}

/// One write, alone or as a step of a transaction. A version of `None` matches any.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "the fields are what their names say")]
pub enum Write {
    /// Changes nothing, and fails unless the node is there with this version.
    Check { path: String, version: Option<i32> },
    /// Makes a node.
    Create { path: String, data: Bytes, mode: CreateMode, acl: Vec<Acl> },
    /// Replaces a node's data.
    Set { path: String, data: Bytes, version: Option<i32> },
    /// Removes a node.
    Delete { path: String, version: Option<i32> },
}

/// A server's answer to a [`Request`] that it has carried out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Response {
    /// There is nothing more to say.
    Done,
    /// A node's data and stat.
    Node(Node),
    /// A node's stat, if there is a node.
    Stat(Option<Stat>),
    /// Names or paths, in no particular order.
    Names(Vec<String>),
    /// A node's ACL and stat.
    Acl(Node<Vec<Acl>>),
    /// A number of nodes.
    Count(usize),
    /// Each with a user's name for its id.
    Identities(Vec<AuthId>),
    /// An answer for each path of a multi-read.
    Reads(Vec<Result<Response, ErrorCode>>),
    /// The new node's path, and from ZooKeeper 3.5 its stat.
    Created(String, Option<Stat>),
    /// What each step of a transaction did.
    Outcomes(Vec<Outcome>),
}

/// A server's answer to a [`Request`] that it has not carried out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Refusal {
    /// Why not.
    pub code: ErrorCode,
    /// For a transaction, the index of the step that the server objected to, if it was one step.
    pub step: Option<usize>,
}

impl From<ErrorCode> for Refusal {
    fn from(code: ErrorCode) -> Self {
        Self { code, step: None }
    }
}

/// One of ZooKeeper's error codes, named as in its `KeeperException.Code`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ErrorCode(pub i32);

#[allow(missing_docs, reason = "ZooKeeper's own documentation describes each code")]
impl ErrorCode {
    pub const CONNECTION_LOSS: Self = Self(-4);
    pub const MARSHALLING_ERROR: Self = Self(-5);
    pub const UNIMPLEMENTED: Self = Self(-6);
    pub const OPERATION_TIMEOUT: Self = Self(-7);
    pub const BAD_ARGUMENTS: Self = Self(-8);
    pub const UNKNOWN_SESSION: Self = Self(-12);
    pub const NO_NODE: Self = Self(-101);
    pub const NO_AUTH: Self = Self(-102);
    pub const BAD_VERSION: Self = Self(-103);
    pub const NO_CHILDREN_FOR_EPHEMERALS: Self = Self(-108);
    pub const NODE_EXISTS: Self = Self(-110);
    pub const NOT_EMPTY: Self = Self(-111);
    pub const SESSION_EXPIRED: Self = Self(-112);
    pub const INVALID_ACL: Self = Self(-114);
    pub const SESSION_MOVED: Self = Self(-118);
    pub const NOT_READ_ONLY: Self = Self(-119);
    pub const EPHEMERAL_ON_LOCAL_SESSION: Self = Self(-120);
    pub const REQUEST_TIMEOUT: Self = Self(-122);
    pub const QUOTA_EXCEEDED: Self = Self(-125);
    pub const THROTTLED: Self = Self(-127);
    /// No server sends this. The client puts it in place of data that it cannot expand.
    pub(crate) const BAD_GZIP: Self = Self(i32::MIN);
}

/// What a server sends.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Incoming {
    /// The reply to the oldest request that has had none.
    Reply(Result<Response, Refusal>),
    /// A watch has fired, for the node at this path.
    Event(WatchId, EventKind, String),
}

/// What made a watch fire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventKind {
    /// The node was created.
    Created,
    /// Its data was written.
    Changed,
    /// It was deleted.
    Deleted,
    /// A child was added or removed.
    ChildrenChanged,
}

/// The size of a request's header.
const HEADER: usize = 8;
/// The size of the header of each step of a request with many, and of its end mark.
const STEP_HEADER: usize = 9;
/// The size of a reply's header.
const REPLY_HEADER: usize = 16;
const STAT: usize = 68;

impl Request {
    /// Its size in bytes, as the server's `jute.maxbuffer` counts it.
    pub fn size(&self) -> usize {
        HEADER
            + match self {
                Self::Get(path, _) | Self::Exists(path, _) | Self::Children(path, _) => {
                    5 + path.len()
                }
                Self::GetAcl(path) | Self::CountDescendants(path) => 4 + path.len(),
                Self::MultiRead(_, paths) => steps(paths.iter().map(|path| 5 + path.len())),
                Self::Ephemerals | Self::Sync => 5,
                Self::AddWatch { path, .. } => 8 + path.len(),
                Self::Write(write) => write.size(),
                Self::SetAcl(path, acl, _) => 8 + path.len() + acl_size(acl),
                Self::Multi(writes) => steps(writes.iter().map(Write::size)),
                Self::CloseSession | Self::WhoAmI => 0,
            }
    }

    /// The watch that it sets.
    pub fn watch(&self) -> Option<WatchId> {
        match self {
            Self::Get(_, watch) | Self::Exists(_, watch) | Self::Children(_, watch) => *watch,
            Self::AddWatch { watch, .. } => Some(*watch),
            _ => None,
        }
    }

    /// Its one write, the steps of its transaction, or nothing.
    pub fn writes(&self) -> &[Write] {
        match self {
            Self::Write(write) => std::slice::from_ref(write),
            Self::Multi(writes) => writes,
            _ => &[],
        }
    }

    /// The entries of each ACL that it would store.
    pub(crate) fn acls(&self) -> impl Iterator<Item = &Acl> {
        let created = self.writes().iter().flat_map(|write| match write {
            Write::Create { acl, .. } => &acl[..],
            _ => &[],
        });
        created.chain(if let Self::SetAcl(_, acl, _) = self { &acl[..] } else { &[] })
    }

    /// The size of a [`Multi`](Self::Multi) with these steps.
    pub(crate) fn multi_size(writes: &[Write]) -> usize {
        HEADER + steps(writes.iter().map(Write::size))
    }

    /// The size of a transaction or multi-read with no steps, and the most that a step which only
    /// names a path adds beyond that path.
    pub(crate) const BATCH_OVERHEADS: (usize, usize) = (HEADER + STEP_HEADER, STEP_HEADER + 8);
}

impl Write {
    /// The node that it is about.
    pub fn path(&self) -> &str {
        let (Self::Check { path, .. }
        | Self::Create { path, .. }
        | Self::Set { path, .. }
        | Self::Delete { path, .. }) = self;
        path
    }

    /// Its size in bytes, without a header.
    pub(crate) fn size(&self) -> usize {
        match self {
            Self::Check { path, .. } | Self::Delete { path, .. } => 8 + path.len(),
            Self::Set { path, data, .. } => 12 + path.len() + data.len(),
            Self::Create { path, data, mode, acl } => {
                12 + path.len() + data.len() + acl_size(acl) + mode.ttl().map_or(0, |_| 8)
            }
        }
    }
}

impl Response {
    /// About how many bytes it takes on the network.
    pub fn size(&self) -> usize {
        REPLY_HEADER
            + match self {
                Self::Done | Self::Count(_) | Self::Identities(_) => 0,
                Self::Node(node) => STAT + node.value.len(),
                Self::Stat(_) => STAT,
                Self::Names(names) => names.iter().map(|name| 4 + name.len()).sum(),
                Self::Acl(node) => STAT + acl_size(&node.value),
                Self::Reads(reads) => {
                    reads.iter().map(|read| read.as_ref().map_or(STEP_HEADER, Self::size)).sum()
                }
                Self::Created(path, _) => STAT + path.len(),
                Self::Outcomes(outcomes) => STEP_HEADER * outcomes.len(),
            }
    }
}

fn steps(sizes: impl Iterator<Item = usize>) -> usize {
    STEP_HEADER + sizes.map(|size| STEP_HEADER + size).sum::<usize>()
}

fn acl_size(acl: &[Acl]) -> usize {
    4 + acl.iter().map(|entry| 12 + entry.scheme().len() + entry.id().len()).sum::<usize>()
}
