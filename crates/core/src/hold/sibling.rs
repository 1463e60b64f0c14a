//! Tells a session's tasks at once when another of them gives up a node, so that a lock can pass between
//! them without waiting for the server's event.
//!
//! The next holder then starts while the old node still exists, so a fenced write of the old holder could yet
//! pass its check, and land after the new holder's. Nothing keeps the two in order: a large write has its own
//! session, a server may throttle the delete, and a lost request may be on its way from an observer. So a
//! node is handed over early only if every fenced write of its hold has been answered.

use std::fmt;
use std::sync::OnceLock;

use tokio_util::sync::CancellationToken;

use super::Session;
use crate::session::{Fired, Local};
use crate::types::path;

/// The length of `_c_<uuid>`, which is known before a node is made and is enough to tell it from all others.
const PREFIX: usize = 39;

#[derive(Default)]
struct Handover {
    /// `Deleted` if the node no longer counts, and `LookAgain` if only the servers can say.
    outcome: OnceLock<Fired>,
    decided: CancellationToken,
}

/// A node of the same session that another task owns, from [`Session::sibling`].
///
/// Once it is given up its hold has ended, and none of that hold's fenced writes can still be applied.
#[derive(Clone)]
pub struct Sibling(Local<Handover>);

/// The owner's end. Dropping it says that the node is given up.
pub(super) struct Ownership(Sibling);

impl Session {
    /// The node with this name, if it is an [`OwnedNode`](super::OwnedNode) of this session whose name
    /// has a UUID. It sends nothing.
    pub fn sibling(&self, name: &str) -> Option<Sibling> {
        self.state().locals.find(name.get(..PREFIX)?).map(Sibling)
    }
}

impl Sibling {
    /// Whether its owner has given it up.
    pub fn is_given_up(&self) -> bool {
        self.0.outcome.get() == Some(&Fired::Deleted)
    }

    /// Waits until its owner has given it up, which counts as its deletion. [`Fired::LookAgain`] means that the
    /// node has to be watched on the server instead.
    pub async fn given_up(&self) -> Fired {
        self.0.decided.cancelled().await;
        self.0.outcome.get().copied().unwrap_or(Fired::LookAgain)
    }
}

impl Ownership {
    /// For the node that a create of the protected `path` is about to make.
    pub(super) fn new(session: &Session, path: &str) -> Self {
        let name = path::split(path).1;
        Self(Sibling(session.local(name.get(..PREFIX).unwrap_or(name))))
    }

    /// Gives the node up now. Others can still look it up for as long as this value exists.
    pub(super) fn give_up(&self) {
        self.decide(Fired::Deleted);
    }

    /// Leaves it to the servers to say when the node has gone, even if it is given up later.
    pub(super) fn disown(&self) {
        self.decide(Fired::LookAgain);
    }

    fn decide(&self, outcome: Fired) {
        let Sibling(handover) = &self.0;
        handover.outcome.get_or_init(|| outcome);
        handover.decided.cancel();
    }
}

impl Drop for Ownership {
    fn drop(&mut self) {
        self.give_up();
    }
}

impl fmt::Debug for Sibling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sibling").field("is_given_up", &self.is_given_up()).finish()
    }
}
