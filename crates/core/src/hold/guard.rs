//! The owner of a hold: how nodes that have won become one, and how it is released.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;

use tokio::task::JoinHandle;

use super::node::until_holdable;
use super::state::SharedState;
use super::{Exclusive, Hold, OwnedNode, until_removed};
use crate::session::LeaseUser;
use crate::types::{Error, ErrorKind, LossReason, Result, unless};

/// Owns a lock, permit or leadership, and releases it when dropped. It has all the methods of its
/// [`Hold`].
///
/// If the hold is lost while its session lives on, rivals wait until the guard is dropped, or for one
/// more session timeout, so that threads and tasks have time to notice the loss.
///
/// It cannot be cloned. Give other tasks its [`hold`](Self::hold).
///
/// ```compile_fail,E0277
/// fn share(guard: zk_recipes_core::Guard) {
///     let _owns_nothing = guard.clone();
/// }
/// ```
#[must_use = "dropping a guard releases it"]
pub struct Guard<K = Exclusive> {
    hold: Hold<K>,
    _lease: LeaseUser,
}

/// How a recipe's [`Guard`] behaves.
#[derive(Clone, Debug)]
#[must_use]
pub struct HoldOptions {
    pub(super) recipe: &'static str,
    pub(super) ends_on_disconnect: bool,
    pub(super) fences: Vec<(String, i32)>,
}

impl HoldOptions {
    /// The defaults. `recipe` labels the hold in logs and metrics.
    pub fn new(recipe: &'static str) -> Self {
        Self { recipe, ends_on_disconnect: false, fences: Vec::new() }
    }

    /// Ends the hold at the first disconnect, and not only with its lease.
    pub fn end_on_disconnect(self) -> Self {
        Self { ends_on_disconnect: true, ..self }
    }

    /// Makes [`Hold::commit`] also require this version of this node. A hold on a
    /// [claim](super::Session::claim) needs that, since its successor's node has the same path. Each call adds a node.
    pub fn fenced_by(mut self, path: impl AsRef<str>, version: i32) -> Self {
        self.fences.push((path.as_ref().to_owned(), version));
        self
    }
}

impl<K> Guard<K> {
    forbid_clone!();

    /// For recipes: makes a guard of the nodes that have won the lock or election. If the session's lease
    /// is stale, a quorum has to renew it first.
    ///
    /// # Errors
    ///
    /// - [`HoldLost`](ErrorKind::HoldLost) if a node that was being watched has been deleted. It
    ///   is marked to [run the attempt again](crate::recipe::run_again).
    /// - [`Unavailable`](ErrorKind::Unavailable) if no lease can be proved for a session timeout. The attempt
    ///   is run again once the client has one.
    /// - [`SessionLost`](ErrorKind::SessionLost) or [`Closed`](ErrorKind::Closed).
    /// - [`InvalidInput`](ErrorKind::InvalidInput) unless there are nodes, all of one session.
    pub async fn confirm(nodes: impl Into<Vec<OwnedNode>>, options: HoldOptions) -> Result<Self> {
        let mut nodes = nodes.into();
        let is_shared = |first: &&OwnedNode| {
            nodes.iter().all(|node| node.session().id() == first.session().id())
        };
        let Some(first) = nodes.first().filter(is_shared) else {
            return Err(Error::new(ErrorKind::InvalidInput, "hold", "")
                .because("a hold needs nodes of one session"));
        };
        let session = first.session().clone();
        let _lease = session.state().use_lease();
        let (epoch, connection) = until_holdable(&session, &mut nodes).await?;
        let state = SharedState::begin(session, nodes, options, epoch, connection);
        Ok(Self { hold: Hold { state, kind: PhantomData }, _lease })
    }

    /// A view to clone into other tasks.
    pub fn hold(&self) -> Hold<K> {
        self.hold.clone()
    }

    /// Runs `work` and then releases. If the hold is lost first, the future of `work` is dropped. Threads
    /// and tasks that it started go on: give them the [`Hold`].
    ///
    /// # Errors
    ///
    /// [`HoldLost`](ErrorKind::HoldLost) unless the hold lasted until `work` had finished.
    pub async fn run<F: Future>(self, work: impl FnOnce(Hold<K>) -> F) -> Result<F::Output> {
        let output = self.while_held(async { work(self.hold()).await }).await?;
        // The work is done, and a release that no server confirms carries on.
        unless(ErrorKind::OutcomeUnknown, self.release().await).map(|_| output)
    }

    /// Releases, and waits until a server confirms it. If this future is dropped,
    /// the release carries on.
    ///
    /// # Errors
    ///
    /// [`HoldLost`](ErrorKind::HoldLost), at once, if it was no longer held.
    /// [`OutcomeUnknown`](ErrorKind::OutcomeUnknown) if an outage [lasts too long](crate::recipe::until_acknowledged).
    /// It is then no longer held either, and rivals may have to wait for the session to expire.
    pub async fn release(self) -> Result<()> {
        let (reason, removals) = self.let_go();
        if reason != LossReason::Released {
            return Err(self.error("release", reason));
        }
        let hold = self.hold();
        drop(self);
        let removed = async {
            for removal in removals {
                removal.await.unwrap_or(Ok(()))?;
            }
            Ok(())
        };
        until_removed(hold.session().client(), "release", hold.state.path(), removed).await
    }

    /// Ends the hold, and keeps rivals waiting as after a loss, until the guard is dropped.
    #[doc(hidden)]
    pub fn end_hold(&self) {
        self.hold.state.end(LossReason::Released);
    }

    fn let_go(&self) -> (LossReason, Vec<JoinHandle<Result<()>>>) {
        let state = &self.hold.state;
        let reason = state.remaining().err().unwrap_or_else(|| state.end(LossReason::Released));
        (reason, state.free())
    }
}

impl<K> Deref for Guard<K> {
    type Target = Hold<K>;

    fn deref(&self) -> &Hold<K> {
        &self.hold
    }
}

impl<K> Drop for Guard<K> {
    fn drop(&mut self) {
        self.let_go();
    }
}

impl<K> fmt::Debug for Guard<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Guard").field(&self.hold).finish()
    }
}
