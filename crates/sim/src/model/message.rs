//! What clients and servers send each other.

use std::sync::Arc;
use std::time::Duration;

use zk_recipes_core::AuthId;
use zk_recipes_core::transport::{ConnectError, EventKind, Refusal, Request, Response};

use super::tree::{Change, Tree};
use super::watches::WatchKind;
use super::{ProcessId, SocketId};

/// About the size of a message that carries no request or data.
const SMALL: usize = 20;

pub(super) type Answer = Result<Response, Refusal>;

pub(super) enum Message {
    /// The other side has closed the connection, or it has broken.
    Closed,

    // From a client to a server.
    Syn,
    Connect(Box<Handshake>),
    Call(Call),

    // From a server to a client.
    Accepted,
    Grant(Result<(i64, Duration), ConnectError>),
    Reply(Answer),
    Pong,
    WatchRemoved,
    Event(EventKind, Arc<str>),

    // From the leader to a follower.
    Proposal(Arc<Txn>),
    Commit(Arc<Txn>),
    Ping,
    Synced(SocketId),
    Revalidated(SocketId, bool),

    // From a follower to the leader.
    Forward(Box<Submission>),
    Ack(i64),
    /// The answer to a ping: the sessions heard from since the last, and their timeouts.
    Report(Vec<(i64, Duration)>),
    Sync(SocketId),
    Revalidate(SocketId, i64, Duration),
}

impl Message {
    pub(super) fn size(&self) -> usize {
        match self {
            Self::Call(Call::Request(request)) => request.size(),
            Self::Reply(Ok(response)) => response.size(),
            Self::Event(_, path) => SMALL + path.len(),
            Self::Proposal(txn) => SMALL + txn.size,
            Self::Forward(submission) => SMALL + submission.size(),
            _ => SMALL,
        }
    }
}

pub(super) struct Handshake {
    pub(super) process: ProcessId,
    pub(super) session: Option<i64>,
    pub(super) timeout: Duration,
    /// `None` if the server knows no such credentials.
    pub(super) identities: Option<Arc<[AuthId]>>,
    /// Whether creates use the request of ZooKeeper 3.5 that returns a stat.
    pub(super) wants_create_stat: bool,
}

/// What a client asks on an open session.
pub(super) enum Call {
    Request(Request),
    Ping,
    /// Removes the watch of one kind, or all on the path.
    RemoveWatch(Arc<str>, Option<WatchKind>),
    /// What is left of a request that the server has dropped unread, until it is its turn to be answered.
    Throttled,
}

/// What the leader is asked to put through the quorum.
pub(super) struct Submission {
    /// The client's connection that waits for it.
    pub(super) origin: Option<SocketId>,
    pub(super) session: i64,
    pub(super) operation: Operation,
}

pub(super) enum Operation {
    OpenSession(ProcessId, Duration),
    CloseSession,
    Write(Request, Arc<[AuthId]>),
    /// Removes an empty container or an old TTL node.
    Reap(Arc<str>),
}

impl Submission {
    pub(super) fn size(&self) -> usize {
        if let Operation::Write(request, _) = &self.operation { request.size() } else { 0 }
    }
}

/// One entry of the log. It carries the whole tree as it is afterwards, which shares all that has not
/// changed with the tree before. So a server applies it, or catches up, by taking a pointer.
pub(super) struct Txn {
    pub(super) tree: Tree,
    pub(super) changes: Vec<Change>,
    pub(super) origin: Option<SocketId>,
    pub(super) answer: Answer,
    pub(super) closed_session: Option<i64>,
    pub(super) size: usize,
}

impl Txn {
    pub(super) fn empty(tree: Tree) -> Self {
        let answer = Ok(Response::Done);
        Self { tree, changes: Vec::new(), origin: None, answer, closed_session: None, size: 0 }
    }

    pub(super) fn zxid(&self) -> i64 {
        self.tree.zxid()
    }
}
