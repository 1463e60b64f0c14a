//! Ephemeral nodes that have an owner in the program. Each is made inside its [`Cleanup`], so that neither a
//! lost reply nor a dropped future leaves one behind.

use std::fmt;

use uuid::Version;

use super::Session;
use super::cleanup::Cleanup;
use super::own_watch::OwnWatch;
use super::rerun::closed;
use crate::client::{Creation, Made, Mark, NewNode, Parents};
use crate::session::{Connection, Epoch, LeaseUser, Standing};
use crate::transport::Instant;
use crate::types::{
    CreateMode, Encode, Error, ErrorKind, LossReason, Result, codec, path, run_again,
};

/// An ephemeral node that is removed when this value is dropped.
///
/// [`Session::create_sequential`], [`Session::create_unique`] and [`Session::claim`] make one. They
/// create missing parents as containers, find their node again after a lost reply, and remove it if
/// their future is dropped. Removal goes on until a server confirms it or the session ends.
#[must_use = "dropping it removes the node"]
pub struct OwnedNode {
    pub(super) cleanup: Cleanup,
    pub(super) watch: OwnWatch,
    pub(super) asked_at: Instant,
    lease: Option<LeaseUser>,
}

impl OwnedNode {
    /// Gives `None` if the node has gone before its czxid could be read.
    pub(super) async fn new(
        session: &Session,
        cleanup: Cleanup,
        made: Made,
        asked_at: Instant,
    ) -> Result<Option<Self>> {
        let path = session.client().config().relative(&made.path);
        let czxid = match made.czxid {
            None => {
                let full = &made.path;
                let read =
                    |connection: Connection| async move { connection.stat_of_new(full).await };
                let stat = session.attempts("create", path).read(read).await?;
                stat.filter(|it| it.ephemeral_owner == session.id().0).map(|it| it.czxid)
            }
            known => known,
        };
        Ok(czxid.map(|czxid| Self {
            cleanup,
            watch: OwnWatch::new(session, path, czxid),
            asked_at,
            lease: None,
        }))
    }

    /// Its path.
    pub fn path(&self) -> &str {
        &self.watch.path
    }

    /// The last part of its path.
    pub fn name(&self) -> &str {
        path::split(self.path()).1
    }

    /// The zxid that created it.
    pub fn czxid(&self) -> i64 {
        self.watch.czxid
    }

    /// The session that owns it.
    pub fn session(&self) -> &Session {
        &self.watch.session
    }

    /// Watches the node from now on, and says whether it is still there. Only the first call needs a
    /// request.
    pub async fn is_present(&mut self) -> Result<bool> {
        self.watch.is_alive().await
    }

    /// Watches the node, and returns when someone has deleted it. The watch outlasts the future.
    ///
    /// # Errors
    ///
    /// [`SessionLost`](ErrorKind::SessionLost) or [`Closed`](ErrorKind::Closed).
    pub async fn deleted(&mut self) -> Result<()> {
        self.watch.gone().await
    }

    /// Like [`deleted`](Self::deleted), but a node that lasts only a moment never pays for a watch.
    #[doc(hidden)]
    pub async fn deleted_unless_brief(&mut self) -> Result<()> {
        self.watch.gone_unless_brief().await
    }

    /// Says that all ahead of it in its line are out of the way, which the session's next contender can rely on.
    #[doc(hidden)]
    pub fn note_front(&self) {
        self.cleanup.ownership().inspect(|ownership| ownership.note_front());
    }

    /// Says that it is next in line. The session then keeps its lease as a holder's does, so that
    /// [`Guard::confirm`](crate::Guard::confirm) needs no request however long the wait has been.
    #[doc(hidden)]
    pub fn expect_grant(&mut self) {
        if self.lease.is_none() {
            self.lease = Some(self.session().state().use_lease());
        }
    }

    /// Does all that [`Guard::confirm`](crate::Guard::confirm) would have to wait for, and fails as it
    /// would.
    #[doc(hidden)]
    pub async fn prepare_hold(&mut self) -> Result<()> {
        self.expect_grant();
        until_holdable(&self.session().clone(), std::slice::from_mut(self)).await.map(drop)
    }

    /// A second owner of the same node, for a hold that others may have at the same time. The node is
    /// removed when the last owner is dropped. A [claim](Session::claim) cannot be shared.
    pub fn share(&self) -> Option<Self> {
        let watch = OwnWatch::new(self.session(), self.path(), self.czxid());
        Some(Self { cleanup: self.cleanup.share()?, watch, asked_at: self.asked_at, lease: None })
    }

    /// Whether a node with this name was made by [`Session::create_marked`].
    #[doc(hidden)]
    pub fn is_marked(name: &str) -> bool {
        let uuid = name.strip_prefix("_c_").and_then(|rest| rest.get(..36)?.parse().ok());
        uuid.is_some_and(|uuid: uuid::Uuid| uuid.get_version() == Some(Version::Custom))
    }

    /// Like dropping it, and waits until the node is gone or left to go with its session.
    ///
    /// # Errors
    ///
    /// [`NotAuthorized`](ErrorKind::NotAuthorized) if the parent's ACL forbids it.
    pub async fn remove(mut self) -> Result<()> {
        // Taken before the watch is asked, so that the watch is of this connection or a later one.
        let connection = self.session().connection_now();
        let watched_on = connection.filter(|_| self.watch.is_armed());
        let Some(task) = self.cleanup.start(watched_on) else { return Ok(()) };
        task.await.unwrap_or(Ok(()))
    }
}

/// Waits until the session is connected, its lease is fresh, and those of `nodes` that are watched are
/// known to be there. The caller must be a user of the lease. Since the nodes block others meanwhile, it
/// gives up after a session timeout, or at once if the client is known to be unable.
pub(super) async fn until_holdable(
    session: &Session,
    nodes: &mut [OwnedNode],
) -> Result<(Epoch, Connection)> {
    let path = nodes.first().map(|node| node.path().to_owned()).unwrap_or_default();
    let (client, waiting) = (session.client(), wait_for_lease(session, nodes, &path));
    let cause = tokio::select! {
    biased;
    outcome = client.runtime().timeout(session.timeout(), waiting) => match outcome {
    Some(outcome) => return outcome,
    None => client.status().step_aside(session.state(), "no quorum confirms its session in time"),
    },
    cause = client.status().falls_below(Standing::OnProbation) => cause,
    };
    Err(run_again(cause.during("hold", &path)))
}

async fn wait_for_lease(
    session: &Session,
    nodes: &mut [OwnedNode],
    path: &str,
) -> Result<(Epoch, Connection)> {
    let mut attempts = session.attempts("hold", path);
    loop {
        let connection = attempts.connection().await?;
        for node in nodes.iter_mut().filter(|node| !node.watch.is_idle()) {
            if !node.watch.is_alive().await? {
                let lost = Error::new(ErrorKind::HoldLost, "hold", node.path());
                return Err(run_again(lost.caused_by(LossReason::NodeDeleted)));
            }
        }
        if let Some(epoch) = session.state().fresh_lease() {
            return Ok((epoch, connection));
        }
        tokio::select! {
            biased;
            () = session.state().renew_lease() => {}
            () = connection.ended() => {}
        }
    }
}

impl fmt::Debug for OwnedNode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("OwnedNode").field(&self.path()).finish()
    }
}

/// Keeps a session's lease going while it has no hold, from [`Session::prove_lease`].
#[must_use = "the lease is kept only for as long as this is"]
pub struct Lease {
    session: Session,
    _user: LeaseUser,
}

impl Lease {
    /// The session that it is of.
    pub fn session(&self) -> &Session {
        &self.session
    }
}

impl fmt::Debug for Lease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Lease").field(&self.session).finish()
    }
}

/// # Owned nodes
impl Session {
    /// Waits until the session has enough of a lease to start a hold. It is for a place that is used up by being taken, which a client on
    /// a link that is too slow must not take at all.
    pub async fn prove_lease(&self) -> Result<Lease> {
        let lease = Lease { session: self.clone(), _user: self.state().use_lease() };
        let proved = self.client().while_open(wait_for_lease(self, &mut [], "")).await;
        proved.unwrap_or_else(closed).map(|_| lease)
    }

    /// Creates `parent/_c_<uuid>-<name><number>`. The request is queued at the first poll, so a read that
    /// follows it in a `join!` shares its round trip.
    pub async fn create_sequential(
        &self,
        parent: &str,
        name: &str,
        value: impl Encode,
    ) -> Result<OwnedNode> {
        let mode = CreateMode::EphemeralSequential;
        self.create_protected(parent, name, value, mode, Version::Random).await
    }

    /// Like [`create_sequential`](Self::create_sequential), with a UUID of version 8 in place of 4. To
    /// other clients the name is the same, and a recipe can tell by [`OwnedNode::is_marked`] that the
    /// node's owner keeps a rule which they do not.
    #[doc(hidden)]
    pub async fn create_marked(
        &self,
        parent: &str,
        name: &str,
        value: impl Encode,
    ) -> Result<OwnedNode> {
        let mode = CreateMode::EphemeralSequential;
        self.create_protected(parent, name, value, mode, Version::Custom).await
    }

    /// Creates `parent/_c_<uuid>-<name>`.
    pub async fn create_unique(
        &self,
        parent: &str,
        name: &str,
        value: impl Encode,
    ) -> Result<OwnedNode> {
        self.create_protected(parent, name, value, CreateMode::Ephemeral, Version::Random).await
    }

    async fn create_protected(
        &self,
        parent: &str,
        name: &str,
        value: impl Encode,
        mode: CreateMode,
        uuid_version: Version,
    ) -> Result<OwnedNode> {
        let (config, began) = (self.client().config(), self.client().runtime().now());
        config.resolve("create under", parent)?;
        let path = path::child(parent, name)?;
        let node =
            NewNode::new(config, &path, codec::encode(&path, value)?, mode, Parents::Containers)?;
        let creation = Creation::new(config, NewNode { uuid_version, ..node }, Mark::Name)?;
        let fail = |kind| Error::new(kind, "create under", parent);
        let (cleanup, made) =
            Cleanup::create(self, creation, None, ("create under", parent)).await?;
        let made = made.ok_or_else(|| fail(ErrorKind::NodeExists))?;
        let deleted = || run_again(fail(ErrorKind::HoldLost).because("the new node was deleted"));
        OwnedNode::new(self, cleanup, made, began).await?.ok_or_else(deleted)
    }
}
