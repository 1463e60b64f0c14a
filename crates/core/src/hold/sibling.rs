//! Tells a session's tasks at once when another of them gives up a node, so that a lock can pass between
//! them without waiting for the server's event.
//!
//! The next holder then starts while the old node still exists, so a fenced write of the old holder could yet
//! pass its check, and land after the new holder's. Nothing keeps the two in order: a large write has its own
//! session, a server may throttle the delete, and a lost request may be on its way from an observer. So a
//! node is handed over early only if every fenced write of its hold has been answered.

use std::fmt;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use tokio_util::sync::CancellationToken;

use super::Session;
use crate::session::Local;
use crate::types::path;

/// What a task learns when another task of its session is done with a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Handover {
    /// It has left the line. Any hold has ended, and none of its fenced writes can still be applied.
    FromLine,
    /// The same, after it had got to [the front](super::OwnedNode::note_front).
    FromFront,
    /// Nothing: only the servers can say when it has gone.
    Withheld,
}

#[derive(Default)]
struct Notice {
    is_front: AtomicBool,
    handover: OnceLock<Handover>,
    is_decided: CancellationToken,
}

/// A node of the same session that another task owns, from [`Session::sibling`].
#[derive(Clone)]
pub struct Sibling(Local<Notice>);

/// The owner's end. Dropping it gives the node up.
pub(super) struct Ownership(Local<Notice>);

impl Session {
    /// The node with this name, if it is an [`OwnedNode`](super::OwnedNode) of this session whose name
    /// has a UUID. It sends nothing.
    #[doc(hidden)]
    pub fn sibling(&self, name: &str) -> Option<Sibling> {
        self.state().locals.find(name).map(Sibling)
    }
}

impl Sibling {
    /// What its owner has said, if it is done with the node.
    pub fn handover(&self) -> Option<Handover> {
        self.0.handover.get().copied()
    }

    /// Waits until its owner is done with the node.
    pub async fn handed_over(&self) -> Handover {
        self.0.is_decided.cancelled().await;
        self.handover().unwrap_or(Handover::Withheld)
    }
}

impl Ownership {
    pub(super) fn new(session: &Session, path: &str) -> Self {
        Self(session.local(path::split(path).1))
    }

    pub(super) fn note_front(&self) {
        self.0.is_front.store(true, SeqCst);
    }

    /// Gives the node up now. Others can still look it up for as long as this value exists.
    pub(super) fn give_up(&self) {
        self.decide(if self.0.is_front.load(SeqCst) {
            Handover::FromFront
        } else {
            Handover::FromLine
        });
    }

    /// Leaves it to the servers to say when the node has gone, even if it is given up later.
    pub(super) fn withhold(&self) {
        self.decide(Handover::Withheld);
    }

    fn decide(&self, handover: Handover) {
        self.0.handover.get_or_init(|| handover);
        self.0.is_decided.cancel();
    }
}

impl Drop for Ownership {
    fn drop(&mut self) {
        self.give_up();
    }
}

impl fmt::Debug for Sibling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Sibling").field(&self.handover()).finish()
    }
}
