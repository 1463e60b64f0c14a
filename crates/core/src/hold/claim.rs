//! Ephemeral nodes with a fixed name, which whoever creates first owns.
//!
//! Such a node is known only by its session. So one task of a session at a time may try for a name, and it keeps
//! the others away until its node has gone. A numbered name with no UUID is fixed too, once it has its number.
//! Until then the task keeps the others from making one with the same start.

use bytes::Bytes;

use super::cleanup::Cleanup;
use super::{OwnedNode, Session};
use crate::client::{Creation, Made, Mark, NewNode, Parents, Transaction};
use crate::transport::{ServerVersion, Write};
use crate::types::{CreateMode, Encode, Error, ErrorKind, Node, Result, Stat, codec, path, unless};

/// # Owned nodes
impl Session {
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
        let (config, data) = (self.client().config(), codec::encode(path, value)?);
        let node = NewNode::new(config, path, data, CreateMode::Ephemeral, Parents::Containers)?;
        self.create_fixed(path, node, Vec::new()).await
    }

    /// Like [`try_claim`](Self::try_claim), and commits `transaction` together with the claim. That saves a round
    /// trip, and no crash can fall between the two. The parent must exist. On ZooKeeper 3.4 the transaction follows
    /// the claim, and can create nothing.
    ///
    /// # Errors
    ///
    /// The refusal of one of the transaction's steps. If someone deletes the claim while its reply is
    /// lost, the transaction is sent again, so give it a version to check.
    pub async fn try_claim_with(
        &self,
        path: &str,
        value: impl Encode,
        transaction: Transaction,
    ) -> Result<Option<OwnedNode>> {
        let (config, data) = (self.client().config(), codec::encode(path, value)?);
        if !self.can_create_in_transactions().await? {
            return Box::pin(self.try_claim_then(path, data, transaction)).await;
        }
        let node = NewNode::new(config, path, data, CreateMode::Ephemeral, Parents::Required)?;
        let NewNode { path: full, data, mode, acl, .. } = node.clone();
        let prepared =
            transaction.prepare(config, vec![Write::Create { path: full, data, mode, acl }])?;
        match self.create_fixed(path, node, prepared.writes.clone()).await {
            Err(error) if error.failed_step() > Some(0) => {
                prepared.report(config, Err(error)).map(|_| None)
            }
            claimed => claimed,
        }
    }

    /// The transaction also writes to the claim, whose version tells after a lost reply whether it was applied.
    async fn try_claim_then(
        &self,
        path: &str,
        data: Bytes,
        transaction: Transaction,
    ) -> Result<Option<OwnedNode>> {
        let Some(node) = self.try_claim(path, &data).await? else { return Ok(None) };
        let steps = transaction.set_if_version(path, data, 0);
        while unless(ErrorKind::OutcomeUnknown, self.client().commit(steps.clone()).await)?
            .is_none()
            && self
                .client()
                .exists(path)
                .await?
                .is_none_or(|stat| stat.czxid != node.czxid() || stat.version == 0)
        {}
        Ok(Some(node))
    }

    /// Whether its server is newer than ZooKeeper 3.4.
    #[doc(hidden)]
    pub async fn can_create_in_transactions(&self) -> Result<bool> {
        Ok(self.attempts("claim", "").connection().await?.version != ServerVersion::V3_4)
    }

    /// Creates a node whose name is `prefix` and a number, for readers that allow no UUID in it. Once made, it is
    /// owned as a claim is.
    #[doc(hidden)]
    pub async fn create_numbered(&self, prefix: &str, value: impl Encode) -> Result<OwnedNode> {
        let (config, began) = (self.client().config(), self.client().runtime().now());
        let (data, claims) = (codec::encode(prefix, value)?, &self.state().claims);
        let node = NewNode::new(
            config,
            prefix,
            data,
            CreateMode::EphemeralSequential,
            Parents::Containers,
        )?;
        loop {
            claims.vacant(&node.path).await;
            let Some(claim) = claims.enter_if_vacant(&node.path) else { continue };
            let creation = Creation::new(config, node.clone(), Mark::Unclaimed)?;
            let (cleanup, made) =
                Cleanup::create(self, creation, Some(claim), ("create", prefix)).await?;
            let made = made.ok_or_else(|| Error::new(ErrorKind::NodeExists, "create", prefix))?;
            if let Some(owned) = OwnedNode::new(self, cleanup, made, began).await? {
                return Ok(owned);
            }
        }
    }

    async fn create_fixed(
        &self,
        path: &str,
        node: NewNode,
        steps: Vec<Write>,
    ) -> Result<Option<OwnedNode>> {
        let (config, began) = (self.client().config(), self.client().runtime().now());
        loop {
            let creation =
                Creation::new(config, node.clone(), Mark::Owner)?.in_transaction(steps.clone());
            self.flush_deletes(path::split(path).0).await;
            let Some(claim) = self.state().claims.enter_if_vacant(&node.path) else {
                return Ok(None);
            };
            let (mut cleanup, made) =
                Cleanup::create(self, creation, Some(claim), ("create", path)).await?;
            let made = match made {
                Some(made) => made,
                None => match self
                    .client()
                    .exists(path)
                    .await
                    .map_err(|it| it.during("create", path))?
                {
                    // The transaction would not have been applied to a node that is only taken over.
                    Some(stat) if stat.ephemeral_owner == self.id().0 && steps.is_empty() => {
                        cleanup.take_over(&node.path);
                        self.give_data(path, &node, stat).await?;
                        Made { path: node.path.clone(), czxid: Some(stat.czxid) }
                    }
                    Some(stat) if stat.ephemeral_owner == 0 => {
                        let cause =
                            "a node that is not ephemeral is in the way, and would never go";
                        return Err(Error::new(ErrorKind::Conflict, "create", path).because(cause));
                    }
                    Some(_) => return Ok(None),
                    None => continue,
                },
            };
            if let Some(owned) = OwnedNode::new(self, cleanup, made, began).await? {
                return Ok(Some(owned));
            }
        }
    }

    /// Gives the data of `wanted` to the node that a plain create of this session has made.
    async fn give_data(&self, path: &str, wanted: &NewNode, made: Stat) -> Result<()> {
        while let Some(Node { value, stat }) =
            unless(ErrorKind::NoNode, self.client().get(path).await)?
            && stat.czxid == made.czxid
            && value != wanted.data
        {
            // The next read shows what came of it.
            let set = self.client().set(path, &wanted.data).if_version(stat.version).await;
            let set = unless(ErrorKind::NoNode, unless(ErrorKind::BadVersion, set));
            unless(ErrorKind::OutcomeUnknown, set)?;
        }
        Ok(())
    }
}
