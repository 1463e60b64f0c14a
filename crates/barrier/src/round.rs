//! The nodes of a double barrier, and the reads and writes that entering and leaving share.
//!
//! A round is under way while the `ready` node exists. If every member listed the others, a round
//! would cost bytes in the square of their number. So the member that starts a round writes into
//! `ready` which member leaves last, and the others need only watch that one node.

use std::collections::BTreeSet;

use futures_util::{StreamExt, TryStreamExt, stream};
use uuid::{Builder, Uuid, Version};
use zk_recipes_core::recipe::{Fired, Session, Trigger, random, unless};
use zk_recipes_core::{Client, ErrorKind, Result, Stat, path};

use crate::delete::{Parent, delete_node};

pub(crate) const READY: &str = "ready";
/// Comes before the lowest member's name in the data of `ready`.
const LOWEST_LABEL: &str = "lowest=";
/// How many members' nodes are read or watched at a time.
const IN_FLIGHT: usize = 64;

/// One barrier's path. Calls that take no session wait out disconnects and expiry.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Round {
    pub(crate) client: Client,
    pub(crate) path: String,
}

/// What the `ready` node says.
pub(crate) struct Ready {
    /// Tells this round's node from the next round's.
    pub(crate) czxid: i64,
    /// The lowest name at the start of the round, if the round is known to [end cleanly](ends_cleanly).
    pub(crate) lowest: Option<String>,
}

/// A UUID, as in Curator, but of the version that is reserved for custom use. See [`ends_cleanly`].
pub(crate) fn new_member_name(client: &Client) -> String {
    let bits = Uuid::from_u64_pair(random(client), random(client));
    Builder::from_random_bytes(bits.into_bytes())
        .with_version(Version::Custom)
        .into_uuid()
        .to_string()
}

/// Whether this member is known to delete `ready` only when the round is over. Curator's members also
/// delete it when they give up waiting, so beside them its absence proves nothing.
fn ends_cleanly(name: &str) -> bool {
    Uuid::try_parse(name).is_ok_and(|uuid| uuid.get_version() == Some(Version::Custom))
}

impl Round {
    pub(crate) fn node(&self, name: &str) -> String {
        path::join(&self.path, name)
    }

    /// Tries once to start the round of these members. The caller looks at `ready` to see if it did.
    pub(crate) async fn announce(&self, session: &Session, members: &[String]) -> Result<()> {
        let lowest = members.iter().min().filter(|_| members.iter().all(|name| ends_cleanly(name)));
        let data = lowest.map(|name| format!("{LOWEST_LABEL}{name}")).unwrap_or_default();
        let created = session.client().create(self.node(READY), data).await;
        unless(ErrorKind::OutcomeUnknown, unless(ErrorKind::NodeExists, created)).map(drop)
    }

    pub(crate) async fn ready(&self) -> Result<Option<Ready>> {
        let get = |session: Session| async move { session.client().get(&self.node(READY)).await };
        let node = unless(
            ErrorKind::NoNode,
            self.client.on_live_session("use the barrier", &self.path, get).await,
        )?;
        Ok(node.map(|node| {
            let lowest = std::str::from_utf8(&node.value).unwrap_or_default();
            let lowest = lowest.strip_prefix(LOWEST_LABEL).filter(|name| ends_cleanly(name));
            Ready { czxid: node.stat.czxid, lowest: lowest.map(str::to_owned) }
        }))
    }

    /// The zxid that created the child of this name, if there is one.
    pub(crate) async fn created(&self, name: &str) -> Result<Option<i64>> {
        let stat =
            |session: Session| async move { session.client().exists(&self.node(name)).await };
        Ok(self
            .client
            .on_live_session("use the barrier", &self.path, stat)
            .await?
            .map(|stat| stat.czxid))
    }

    pub(crate) async fn members(&self) -> Result<BTreeSet<String>> {
        let list = |session: Session| async move { session.client().children(&self.path).await };
        let names = unless(
            ErrorKind::NoNode,
            self.client.on_live_session("use the barrier", &self.path, list).await,
        )?;
        Ok(names.into_iter().flatten().filter(|name| name != READY).collect())
    }

    /// Whether the `ready` node with the czxid `began` is still there.
    pub(crate) async fn is_under_way(&self, began: i64) -> Result<bool> {
        Ok(self.created(READY).await? == Some(began))
    }

    /// Watches the member of this name if it is there, and gives the zxid that created it.
    pub(crate) async fn watch(&self, name: &str) -> Result<Option<(i64, Trigger)>> {
        let watch = |session: Session| async move {
            let path = &self.node(name);
            // A get leaves no watch to remove if the node has gone, but may be refused.
            if let Some(found) =
                unless(ErrorKind::NotAuthorized, session.get_and_watch(path).await)?
            {
                return Ok(found.map(|(node, changed)| (node.stat.czxid, changed)));
            }
            let (stat, changed) = session.exists_and_watch(path).await?;
            Ok(stat.map(|stat| (stat.czxid, changed)))
        };
        self.client.on_live_session("use the barrier", &self.path, watch).await
    }

    /// Waits until a member is no longer in the round whose `ready` node had the czxid `began`.
    ///
    /// A node that is newer than that may belong to an entrant who has missed the round. It then waits
    /// for the next one, which needs the caller too, so it counts only while the round lasts.
    pub(crate) async fn until_left(&self, name: &str, began: i64) -> Result<()> {
        while let Some((czxid, changed)) = self.watch(name).await? {
            if czxid > began {
                return self.until_gone_or_over(name, began).await;
            } else if changed.await == Fired::Deleted {
                break;
            }
        }
        Ok(())
    }

    async fn until_gone_or_over(&self, name: &str, began: i64) -> Result<()> {
        let (member, flag) = (&self.node(name), &self.node(READY));
        let wait = |session: Session| async move {
            let is_over = |stat: Option<Stat>| stat.is_none_or(|stat| stat.czxid != began);
            tokio::select! {
                biased;
                over = session.wait_for_node(flag, |stat| is_over(stat).then_some(())) => over,
                gone = session.wait_for_node(member, |stat| stat.is_none().then_some(())) => gone,
            }
        };
        self.client.on_live_session("use the barrier", &self.path, wait).await
    }

    pub(crate) async fn until_all_left(&self, names: BTreeSet<String>, began: i64) -> Result<()> {
        let wait = |name: String| async move { self.until_left(&name, began).await };
        stream::iter(names).map(wait).buffered(IN_FLIGHT).try_collect().await
    }

    /// Deletes the child that was created at `czxid`, and spares a newer one of the same name.
    pub(crate) async fn delete(&self, name: &str, czxid: i64) -> Result<()> {
        let delete = |session: Session| async move {
            let deleted =
                delete_node(session.client(), &self.node(name), czxid, Parent::Ours).await;
            unless(ErrorKind::OutcomeUnknown, deleted)
        };
        // The outcome is unknown only if the session ended first.
        while self.client.on_live_session("use the barrier", &self.path, delete).await?.is_none() {}
        Ok(())
    }

    /// Removes `ready` if no member is left, so that the barrier's path can go too.
    pub(crate) async fn clear_if_empty(&self) -> Result<()> {
        let Some(ready) = self.created(READY).await? else { return Ok(()) };
        let stat = |session: Session| async move { session.client().exists(&self.path).await };
        match self.client.on_live_session("use the barrier", &self.path, stat).await? {
            Some(parent) if parent.num_children == 1 => self.delete(READY, ready).await,
            _ => Ok(()),
        }
    }

    /// Removes `ready` if none of the members that it was made for is left, as when they all died. It
    /// would let a lone member into the next round.
    pub(crate) async fn clear_if_finished(&self) -> Result<()> {
        let Some(ready) = self.ready().await? else { return Ok(()) };
        let is_original = |created: Option<i64>| created.is_some_and(|czxid| czxid < ready.czxid);
        if let Some(lowest) = &ready.lowest
            && is_original(self.created(lowest).await?)
        {
            return Ok(());
        }
        for name in self.members().await? {
            if is_original(self.created(&name).await?) {
                return Ok(());
            }
        }
        self.delete(READY, ready.czxid).await
    }
}
