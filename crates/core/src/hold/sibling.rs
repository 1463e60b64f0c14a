//! Tells a session's tasks at once when another of them gives up a node, so that a lock can pass between
//! them without waiting for the server's event.

use std::fmt;

use tokio_util::sync::CancellationToken;

use super::Session;
use crate::session::Local;
use crate::types::path;

/// The length of `_c_<uuid>`, which is known before a node is made and is enough to tell it from all others.
const PREFIX: usize = 39;

#[derive(Default)]
struct GivenUp(CancellationToken);

/// A node of the same session that another task owns, from [`Session::sibling`].
///
/// Once it is given up its hold has ended, and its delete is ahead of every later request of the session.
#[derive(Clone)]
pub struct Sibling(Local<GivenUp>);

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
        self.0.0.is_cancelled()
    }

    /// Waits until its owner has given it up.
    pub async fn given_up(&self) {
        self.0.0.cancelled().await;
    }
}

impl Ownership {
    /// For the node that a create of the protected `path` is about to make.
    pub(super) fn new(session: &Session, path: &str) -> Self {
        let name = path::split(path).1;
        Self(Sibling(session.local(name.get(..PREFIX).unwrap_or(name))))
    }

    /// Gives the node up now. Others can still look it up for as long as this value exists.
    pub(super) fn end(&self) {
        self.0.0.0.cancel();
    }
}

impl Drop for Ownership {
    fn drop(&mut self) {
        self.end();
    }
}

impl fmt::Debug for Sibling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sibling").field("is_given_up", &self.is_given_up()).finish()
    }
}
