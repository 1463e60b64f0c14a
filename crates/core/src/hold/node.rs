//! Ephemeral nodes that have an owner in the program. Their creates survive a lost reply, by finding the
//! node again, and a dropped future, by the [`Cleanup`] that each arms first.

use std::fmt;
use std::sync::Arc;

use uuid::Version;

use super::Session;
use super::cleanup::{Cleanup, Target};
use super::own_watch::OwnWatch;
use super::sibling::Ownership;
use crate::client::{NewNode, Parents, find_protected};
use crate::session::{Answer, Connection, Epoch, Fault, LeaseUser, Standing};
use crate::transport::{Request, Write};
use crate::types::{
    CreateMode, Encode, Error, ErrorKind, LossReason, Result, Stat, codec, path, run_again,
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
    lease: Option<LeaseUser>,
}

impl OwnedNode {
    pub(super) fn new(mut cleanup: Cleanup, session: &Session, path: &str, czxid: i64) -> Self {
        cleanup.has_sent_parents = false;
        Self { cleanup, watch: OwnWatch::new(session, path.to_owned(), czxid), lease: None }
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

    /// Says that it is next in line. The session then keeps its lease as a holder's does, so that
    /// [`Guard::confirm`](crate::Guard::confirm) needs no request however long the wait has been.
    pub fn expect_grant(&mut self) {
        if self.lease.is_none() {
            self.lease = Some(self.session().state().use_lease());
        }
    }

    /// Does all that [`Guard::confirm`](crate::Guard::confirm) would have to wait for, and fails as it
    /// would.
    pub async fn prepare_hold(&mut self) -> Result<()> {
        self.expect_grant();
        until_holdable(&self.session().clone(), std::slice::from_mut(self)).await.map(drop)
    }

    /// A second owner of the same node, for a hold that others may have at the same time. The node is
    /// removed when the last owner is dropped. A [claim](Session::claim) cannot be shared.
    pub fn share(&self) -> Option<Self> {
        Some(Self::new(self.cleanup.share()?, self.session(), self.path(), self.watch.czxid))
    }

    /// Whether a node with this name was made by [`Session::create_marked`].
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
        self.cleanup.watched_on = connection.filter(|_| self.watch.is_armed());
        let Some(task) = self.cleanup.start() else { return Ok(()) };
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

/// # Owned nodes
impl Session {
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

    /// Creates the node at `path`, waiting for any other ephemeral node there to go. One of this
    /// session that no `OwnedNode` owns would never go, so it is taken over, and given `value`.
    ///
    /// # Errors
    ///
    /// [`Conflict`](ErrorKind::Conflict) if the node there is not ephemeral.
    pub async fn claim(&self, path: &str, value: impl Encode) -> Result<OwnedNode> {
        let data = codec::encode(path, value)?;
        loop {
            if let Some(node) = self.try_claim(path, &data).await? {
                return Ok(node);
            }
            self.state().claims.vacant(&self.client().config().absolute(path)).await;
            self.wait_for_node(path, |stat| {
                stat.is_none_or(|stat| stat.ephemeral_owner == 0).then_some(())
            })
            .await?;
        }
    }

    /// Like [`claim`](Self::claim), but gives `None` instead of waiting.
    pub async fn try_claim(&self, path: &str, value: impl Encode) -> Result<Option<OwnedNode>> {
        let config = self.client().config();
        let node = NewNode::new(
            config,
            path,
            codec::encode(path, value)?,
            CreateMode::Ephemeral,
            Parents::Containers,
        )?;
        node.check_size(config)?;
        self.flush_deletes(path::split(path).0).await;
        let Some(_claim) = self.state().claims.enter_if_vacant(&node.path) else { return Ok(None) };
        let mut cleanup = Cleanup::new(self, Target::Contested { path: node.path.clone(), _claim });
        let mut attempts = self.attempts("create", path);
        let occupant = loop {
            let connection = attempts.connection().await?;
            match self.make_or_meet(&node, &connection, &mut cleanup).await {
                Ok(Some(stat)) => break stat,
                Ok(None) => {}
                Err(fault) => attempts.absorb(fault).await?,
            }
        };
        if occupant.ephemeral_owner == self.id().0 {
            return Ok(Some(OwnedNode::new(cleanup, self, path, occupant.czxid)));
        }
        cleanup.target = None;
        yield_to(occupant, path)
    }

    /// Tries to create a node at a fixed path, and gives the stat of whichever is there afterwards.
    async fn make_or_meet(
        &self,
        node: &NewNode,
        connection: &Connection,
        cleanup: &mut Cleanup,
    ) -> Answer<Option<Stat>> {
        let refusal = match node
            .send_tracked(
                self.client().config(),
                connection,
                &mut cleanup.creating,
                &mut cleanup.has_sent_parents,
            )
            .await
        {
            Ok((_, Some(stat))) => return Ok(Some(stat)),
            Ok((_, None)) => return connection.exists(&node.path).await,
            Err(fault) => fault,
        };
        if let (Fault::Interrupted, Some(target)) = (&refusal, &cleanup.target) {
            target.sweep_for_late_create(self);
        }
        if !refusal.is(ErrorKind::NodeExists) {
            return Err(refusal);
        }
        let stat = connection.exists(&node.path).await?;
        let Some(ours) = stat.filter(|stat| stat.ephemeral_owner == self.id().0) else {
            return Ok(stat);
        };
        // An earlier try made it, or else a plain create of this session did, with other data.
        let adopted = async {
            if connection.get(&node.path).await?.value == node.data {
                return Ok(stat);
            }
            let (path, data, version) = (node.path.clone(), node.data.clone(), Some(ours.version));
            connection.set(Request::Write(Write::Set { path, data, version })).await.map(Some)
        };
        match adopted.await {
            Err(fault) if fault.is(ErrorKind::BadVersion) => Ok(None),
            answer => answer.or_else(Fault::unless_absent),
        }
    }

    async fn create_protected(
        &self,
        parent: &str,
        name: &str,
        value: impl Encode,
        mode: CreateMode,
        version: Version,
    ) -> Result<OwnedNode> {
        let config = self.client().config();
        config.resolve("create under", parent)?;
        let path = path::child(parent, name)?;
        let plain =
            NewNode::new(config, &path, codec::encode(&path, value)?, mode, Parents::Containers)?;
        let protect = || {
            let uuid = uuid::Builder::from_bytes(config.runtime().uuid().into_bytes());
            let node = plain.protected(uuid.with_version(version).into_uuid());
            let ownership = Ownership::new(self, &node.path);
            (node, Some(Arc::new(ownership)))
        };
        let (mut node, ownership) = protect();
        node.check_size(config)?;
        let mut cleanup = Cleanup::new(self, Target::Prefix(node.path.clone()));
        cleanup.ownership = ownership;
        let mut attempts = self.attempts("create under", parent);
        let (full, stat) = loop {
            let connection = attempts.connection().await?;
            let answer = if cleanup.is_in_doubt {
                find_protected(&connection, &node.path)
                    .await
                    .map(|found| found.map(|full| (full, None)))
            } else {
                node.send_tracked(
                    config,
                    &connection,
                    &mut cleanup.creating,
                    &mut cleanup.has_sent_parents,
                )
                .await
                .map(Some)
            };
            match answer {
                Ok(Some(made)) => break made,
                // The lost create has made nothing so far. The next gets a name of its own, so that
                // the two can be told apart if both are applied.
                Ok(None) => {
                    (node, cleanup.ownership) = protect();
                    let lost = cleanup.target.replace(Target::Prefix(node.path.clone()));
                    lost.iter().for_each(|lost| lost.sweep_for_late_create(self));
                    cleanup.is_in_doubt = false;
                }
                Err(fault) => {
                    cleanup.is_in_doubt |= matches!(fault, Fault::Interrupted);
                    attempts.absorb(fault).await?;
                }
            }
        };
        cleanup.target = Some(Target::Unique(full.clone()));
        let (full, path) = (&full, config.relative(&full));
        let look = |connection: Connection| async move { connection.exists(full).await };
        let stat = if stat.is_some() { stat } else { attempts.read(look).await? };
        let deleted = || {
            run_again(
                Error::new(ErrorKind::HoldLost, "create under", parent)
                    .because("the new node was deleted"),
            )
        };
        Ok(OwnedNode::new(cleanup, self, path, stat.ok_or_else(deleted)?.czxid))
    }
}

/// What a claim gives when it finds another node at its path.
pub(super) fn yield_to(occupant: Stat, path: &str) -> Result<Option<OwnedNode>> {
    if occupant.ephemeral_owner == 0 {
        let cause = "a node that is not ephemeral is in the way, and would never go";
        return Err(Error::new(ErrorKind::Conflict, "create", path).because(cause));
    }
    Ok(None)
}
