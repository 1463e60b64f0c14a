//! One member's node at a double barrier, which must never be counted twice.
//!
//! Members are counted by their nodes, and a node can outlive the session that this client knows:
//! servers that restart after a long outage revive sessions that their clients have given up. So a
//! member keeps one name on every session, and deletes its old node before it makes a new one. For the
//! same reason, a client's new members wait until the nodes of those that it dropped have gone. A create
//! that was held up between servers may even be applied after that, so the next member takes over the name of
//! one that was dropped while it waited to enter.

use std::sync::{Arc, Mutex};

use futures_util::FutureExt;
use tokio::task::AbortHandle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use zk_recipes_core::Result;
use zk_recipes_core::internal::{LONGEST_DELAY, Local, lock};
use zk_recipes_core::recipe::{OwnedNode, Session, sleep, spawn};

use crate::round::{Round, new_member_name};

/// What a client's dropped members of one barrier leave to its later ones.
#[derive(Debug, Default)]
struct Legacy {
    /// The signals of the ends of their removals.
    removals: Vec<CancellationToken>,
    /// The names of those that never entered.
    spare_names: Vec<String>,
    /// The task that keeps those names for the longest delay.
    keeper: Option<AbortHandle>,
}

/// A node that no call is using. Its task drops it once its session ends, as that does when a view is closed.
#[derive(Debug)]
struct Idle {
    node: Arc<Mutex<Option<OwnedNode>>>,
    _task: AbortOnDropHandle<()>,
}

/// Dropping it removes its node, on whichever session is live by then.
#[derive(Debug)]
pub(crate) struct Member {
    pub(crate) round: Round,
    pub(crate) name: String,
    /// True from before its create is sent until the node is known to be gone.
    may_have_node: bool,
    node: Option<OwnedNode>,
    idle: Option<Idle>,
    has_entered: bool,
    legacy: Local<Mutex<Legacy>>,
}

impl Member {
    /// A member that has no node yet.
    pub(crate) async fn new(round: &Round) -> Self {
        let legacy: Local<Mutex<Legacy>> = round.client.local(&round.path);
        let pending = lock(&legacy).removals.clone();
        for done in pending {
            done.cancelled().await;
        }
        let name =
            lock(&legacy).spare_names.pop().unwrap_or_else(|| new_member_name(&round.client));
        Self {
            round: round.clone(),
            name,
            may_have_node: false,
            node: None,
            idle: None,
            has_entered: false,
            legacy,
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

    /// Notes that it has been let in. Its node is idle from now until it leaves.
    pub(crate) fn enter(&mut self) {
        self.has_entered = true;
        self.idle = self.node.take().map(|node| {
            let (session, node) = (node.session().clone(), Arc::new(Mutex::new(Some(node))));
            let shared = Arc::downgrade(&node);
            let task = spawn(&self.round.client, async move {
                session.ended().await;
                drop(shared.upgrade().and_then(|node| lock(&node).take()));
            });
            Idle { node, _task: AbortOnDropHandle::new(task) }
        });
    }

    fn node(&mut self) -> &mut Option<OwnedNode> {
        if let Some(idle) = self.idle.take() {
            self.node = lock(&idle.node).take();
        }
        &mut self.node
    }

    /// Whether it has a node that was made before this zxid.
    pub(crate) fn is_older_than(&mut self, zxid: i64) -> bool {
        self.node().as_ref().is_some_and(|node| node.czxid() < zxid)
    }

    /// Whether its node is there. While its session lasts, its watch says so with no request.
    pub(crate) async fn is_present(&mut self) -> Result<bool> {
        if let Some(node) = self.node()
            && let Ok(is_present) = node.is_present().await
            && is_live(node.session())
        {
            return Ok(is_present);
        }
        Ok(self.round.created(&self.name).await?.is_some())
    }

    /// Removes its node, if it has one, and waits until a server confirms that.
    pub(crate) async fn remove(&mut self) -> Result<()> {
        if let Some(node) = self.node().take() {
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
            session.flush_deletes(path).await;
            Ok(())
        };
        client.on_live_session("leave", path, after_deletes).await?;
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
            let member = Self {
                round,
                name,
                node: self.node().take(),
                idle: None,
                legacy: self.legacy.clone(),
                ..*self
            };
            spawn(&self.round.client, Removal::new(member).run());
        }
    }
}

/// A dropped member, which is listed in the [`Legacy`] for as long as this exists.
struct Removal {
    member: Member,
    done: CancellationToken,
}

impl Removal {
    fn new(member: Member) -> Self {
        let done = CancellationToken::new();
        lock(&member.legacy).removals.push(done.clone());
        Self { member, done }
    }

    /// The last member to go takes `ready` with it, however it goes.
    async fn run(mut self) -> Result<()> {
        self.member.remove().await?;
        let Member { round, name, has_entered, legacy, .. } = &self.member;
        if !has_entered {
            let (kept, delay) = (legacy.clone(), sleep(&round.client, LONGEST_DELAY));
            let keeper = spawn(&round.client, delay.map(|()| drop(kept))).abort_handle();
            let mut legacy = lock(legacy);
            legacy.spare_names.push(name.clone());
            legacy.keeper.replace(keeper).inspect(AbortHandle::abort);
        }
        round.clear_if_empty().await
    }
}

impl Drop for Removal {
    fn drop(&mut self) {
        // After a refusal, or once the client or its runtime has closed, another try would fail too.
        self.member.may_have_node = false;
        self.done.cancel();
        lock(&self.member.legacy).removals.retain(|done| !done.is_cancelled());
    }
}

fn is_live(session: &Session) -> bool {
    session.ended().now_or_never().is_none()
}
