//! One member's node at a double barrier, which must never be counted twice.
//!
//! Members are counted by their nodes, and a node can outlive the session that this client knows:
//! servers that restart after a long outage revive sessions that their clients have given up. So a
//! member keeps one name on every session, and deletes its old node before it makes a new one. For the
//! same reason, a client's new members wait until the nodes of those that it dropped have gone.

use std::sync::{Mutex, MutexGuard, PoisonError};

use futures_util::FutureExt;
use tokio_util::sync::CancellationToken;
use zk_recipes_core::Result;
use zk_recipes_core::recipe::{OwnedNode, Session, spawn};

use crate::round::{Round, new_member_name};

/// The members that have been dropped and are still being removed, each with the signal of its end.
/// It is static because a client's `DoubleBarrier` values for one path share nothing else.
static REMOVALS: Mutex<Vec<(Round, CancellationToken)>> = Mutex::new(Vec::new());

/// Dropping it removes its node, on whichever session is live by then.
#[derive(Debug)]
pub(crate) struct Member {
    pub(crate) round: Round,
    pub(crate) name: String,
    /// True from before its create is sent until the node is known to be gone.
    may_have_node: bool,
    node: Option<OwnedNode>,
}

impl Member {
    /// A member that has no node yet.
    pub(crate) async fn new(round: &Round) -> Self {
        let pending: Vec<_> =
            removals().iter().filter(|(of, _)| of == round).map(|(_, done)| done.clone()).collect();
        for done in pending {
            done.cancelled().await;
        }
        Self {
            round: round.clone(),
            name: new_member_name(&round.client),
            may_have_node: false,
            node: None,
        }
    }

    /// Creates its node on `session`. It must have none.
    pub(crate) async fn join(
        &mut self,
        session: &Session,
        identity: &str,
    ) -> Result<&mut OwnedNode> {
        self.may_have_node = true;
        let node = session.claim(&self.round.node(&self.name), identity).await?;
        Ok(self.node.insert(node))
    }

    /// Whether its node is there. While its session lasts, its watch says so with no request.
    pub(crate) async fn is_present(&mut self) -> Result<bool> {
        if let Some(node) = &mut self.node
            && let Ok(is_present) = node.is_present().await
            && is_live(node.session())
        {
            return Ok(is_present);
        }
        Ok(self.round.created(&self.name).await?.is_some())
    }

    /// Removes its node, if it has one, and waits until a server confirms that.
    pub(crate) async fn remove(&mut self) -> Result<()> {
        if let Some(node) = self.node.take() {
            let session = node.session().clone();
            node.remove().await?;
            if is_live(&session) {
                self.may_have_node = false;
                return Ok(());
            }
        }
        // A create that was cancelled is undone in the background.
        let Round { client, path } = &self.round;
        let after_deletes = |session: Session| async move {
            session.tidied(path).await;
            Ok(())
        };
        client.on_live_session(after_deletes).await?;
        // Both of those give up when the node's session ends, though the servers may yet revive it.
        if let Some(czxid) = self.round.created(&self.name).await? {
            self.round.delete(&self.name, czxid).await?;
        }
        self.may_have_node = false;
        Ok(())
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        if self.may_have_node {
            let (round, name) = (self.round.clone(), std::mem::take(&mut self.name));
            let member = Self { round, name, may_have_node: true, node: self.node.take() };
            spawn(&self.round.client, Removal::new(member).run());
        }
    }
}

/// A dropped member, which is listed in [`REMOVALS`] for as long as this exists.
struct Removal {
    member: Member,
    done: CancellationToken,
}

impl Removal {
    fn new(member: Member) -> Self {
        let done = CancellationToken::new();
        removals().push((member.round.clone(), done.clone()));
        Self { member, done }
    }

    /// The last member to go takes `ready` with it, however it goes.
    async fn run(mut self) -> Result<()> {
        self.member.remove().await?;
        self.member.round.clear_if_empty().await
    }
}

impl Drop for Removal {
    fn drop(&mut self) {
        // After a refusal, or once the client or its runtime has closed, another try would fail too.
        self.member.may_have_node = false;
        self.done.cancel();
        removals().retain(|(_, done)| !done.is_cancelled());
    }
}

fn is_live(session: &Session) -> bool {
    session.ended().now_or_never().is_none()
}

fn removals() -> MutexGuard<'static, Vec<(Round, CancellationToken)>> {
    REMOVALS.lock().unwrap_or_else(PoisonError::into_inner)
}
