//! Group membership. A member keeps an ephemeral node under the group's path with a [`PersistentNode`],
//! and sees the others through a cache of that path's children.

use zk_recipes_cache::{PathChildrenCache, Value};
use zk_recipes_core::{Bytes, Client, Encode, Result, path};

use crate::PersistentNode;

/// Membership of a group, and a live view of all its members.
///
/// ```
/// use zk_recipes_discovery::GroupMember;
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_recipes_testkit::TestServer::start().await?;
/// # let client = zk_recipes_core::Client::connect(server.connect_string()).await?;
/// let me = GroupMember::join(&client, "/workers", "worker-1", String::from("eu")).await?;
///
/// for member in me.members().snapshot().iter() {
///     println!("{} is in {:?}", member.name(), member.value());
/// }
/// # assert_eq!(*me.members().get("worker-1").unwrap(), "eu");
/// me.leave().await?; // dropping it leaves too
/// # Ok(()) }
/// ```
///
/// A disconnect changes nothing but the view's status, and after an expiry it joins again. The view
/// shows what the server has, so unlike Curator's it lacks this member while its node is away. Its
/// calls are cancel-safe.
///
/// # On the server
///
/// An ephemeral node `<path>/<id>` that holds the payload, as with Curator's `GroupMember`.
#[derive(Debug)]
#[must_use = "dropping it leaves the group"]
#[doc(alias = "Party")]
pub struct GroupMember<T = Bytes> {
    node: PersistentNode,
    members: PathChildrenCache<T>,
}

impl<T: Value + Encode> GroupMember<T> {
    /// Joins, and waits until the view shows that. While a member of another client has the same `id`,
    /// it waits for that one to go.
    ///
    /// # Errors
    ///
    /// `InvalidInput` if `id` is not one node's name, `Conflict` if this client is already a member
    /// by that id, and those of [`PersistentNode::ready`].
    pub async fn join(
        client: &Client,
        path: impl AsRef<str>,
        id: &str,
        payload: T,
    ) -> Result<Self> {
        let path = path.as_ref();
        let member = Self::join_lazy(client, path, id, payload)?;
        member.ready().await.map(|()| member)
    }

    /// Like [`join`](Self::join), but returns at once, and joins when a server answers.
    pub fn join_lazy(client: &Client, path: impl AsRef<str>, id: &str, payload: T) -> Result<Self> {
        let path = path.as_ref();
        let members = PathChildrenCache::new(client, path)?;
        let node = PersistentNode::ephemeral(client, path::child(path, id)?, payload)?;
        Ok(Self { node, members })
    }

    /// Waits until it is a member, and the view shows that. It fails as [`join`](Self::join) does.
    pub async fn ready(&self) -> Result<()> {
        self.node.ready().await?;
        self.members.catch_up().await
    }

    /// The members by id, and their changes.
    #[doc(alias = "getCurrentMembers")]
    pub fn members(&self) -> &PathChildrenCache<T> {
        &self.members
    }

    /// Changes this member's payload. See [`PersistentNode::set`].
    #[doc(alias = "setThisData")]
    pub async fn set(&self, payload: T) -> Result<()> {
        self.node.set(payload).await
    }

    /// Leaves, and waits until the node has gone. See [`PersistentNode::remove`].
    pub async fn leave(self) -> Result<()> {
        self.node.remove().await
    }
}
