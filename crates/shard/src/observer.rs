//! Shows who owns each shard, without joining. It reads the shards' locks and not the plans, so a shard that
//! is draining is still its old owner's.

use std::collections::BTreeMap;
use std::future::ready;

use futures_util::StreamExt;
use zk_recipes_cache::{Change, Entry, Status, TreeCache, TreeOptions};
use zk_recipes_core::recipe::unless;
use zk_recipes_core::{Client, ErrorKind, FencingToken, Result, Updates, path};
use zk_recipes_lock::Mutex;

use crate::count;
use crate::layout::Layout;

/// Looks up who owns a shard of a fleet of [`Shards`](crate::Shards), without joining it.
///
/// ```
/// use zk_recipes_shard::ShardObserver;
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_recipes_testkit::TestServer::start().await?;
/// # let client = zk_recipes_core::Client::connect(server.connect_string()).await?;
/// let owners = ShardObserver::new(&client, "/consumers/orders").follow()?;
/// owners.ready().await?;
///
/// match owners.owner(7) {
///     Some(owner) => println!("send it to {}", owner.id),
///     None => println!("try again soon"),
/// }
/// # Ok(()) }
/// ```
///
/// What it shows is for routing and display. An owner that is cut off loses its shard some seconds before
/// its node goes, so whoever gets a request must still check that it holds the shard. Its calls are
/// cancel-safe, and it stores nothing on the server.
#[derive(Clone, Debug)]
pub struct ShardObserver {
    client: Client,
    layout: Layout,
}

/// The member that owns a shard.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Owner {
    /// The id that it joined with.
    pub id: String,
    /// Its fencing token for this shard.
    pub token: FencingToken,
}

/// A local copy of who owns each shard, which follows the server through disconnects and expiry.
/// Lookups send nothing. [`ShardObserver::follow`] makes one, and clones share it.
#[derive(Clone, Debug)]
pub struct OwnerCache {
    cache: TreeCache,
    layout: Layout,
}

/// A change in an [`OwnerCache`]. A slow subscriber may see several merged into one.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OwnerChange {
    /// The shard with this index has a new owner, or none.
    Owner(u32, Option<Owner>),
    /// The fleet has this many shards.
    Count(u32),
    /// The status has changed. `Live` comes after the changes that bring the subscriber up to date.
    Status(Status),
}

impl ShardObserver {
    /// Observes the fleet at `path`.
    pub fn new(client: &Client, path: impl AsRef<str>) -> Self {
        Self { client: client.clone(), layout: Layout { root: path.as_ref().to_owned() } }
    }

    /// The number of shards, unless no member has ever joined.
    pub async fn count(&self) -> Result<Option<u32>> {
        path::validate(&self.layout.root)?;
        let path = self.layout.count();
        let node = unless(ErrorKind::NoNode, self.client.get(&path).await)?;
        node.map(|node| count::decode(&path, node)).transpose()
    }

    /// Asks the server who owns one shard.
    pub async fn owner(&self, index: u32) -> Result<Option<Owner>> {
        path::validate(&self.layout.root)?;
        let holder = Mutex::new(&self.client, self.layout.shard(index)).holder().await?;
        Ok(holder.map(|holder| Owner { id: holder.identity, token: holder.stat.czxid.into() }))
    }

    /// Starts to follow all the shards, and fails only for a bad path.
    pub fn follow(&self) -> Result<OwnerCache> {
        let (count, owners) = (self.layout.count(), self.layout.owners());
        let is_wanted =
            move |node: &str| node == count || path::depth_below(&owners, node).is_some();
        let options = TreeOptions::new().max_depth(3).filter(is_wanted);
        let cache = TreeCache::with_options(&self.client, &self.layout.root, options)?;
        Ok(OwnerCache { cache, layout: self.layout.clone() })
    }
}

impl OwnerCache {
    /// Waits for the first load. See [`Cache::ready`](zk_recipes_cache::Cache::ready).
    pub async fn ready(&self) -> Result<()> {
        self.cache.ready().await
    }

    /// Waits until it shows every move that was made before this call. See
    /// [`Cache::catch_up`](zk_recipes_cache::Cache::catch_up).
    pub async fn catch_up(&self) -> Result<()> {
        self.cache.catch_up().await
    }

    /// Whether it is loading, live or stale.
    pub fn status(&self) -> Status {
        self.cache.status()
    }

    /// The number of shards, unless no member has ever joined.
    pub fn count(&self) -> Option<u32> {
        count::parse(&self.cache.get(self.layout.count())?)
    }

    /// The owner of one shard, if it has one.
    pub fn owner(&self, index: u32) -> Option<Owner> {
        let (snapshot, lock) = (self.cache.snapshot(), self.layout.shard(index));
        let ephemeral = |entry: &Entry| {
            let stat = entry.stat().filter(|stat| stat.ephemeral_owner != 0)?;
            let id = String::from_utf8_lossy(entry.value()?).into_owned();
            Some(Owner { id, token: stat.czxid.into() })
        };
        // The oldest node is the first in line.
        snapshot.children(&lock).filter_map(ephemeral).min_by_key(|owner| owner.token)
    }

    /// The count and the owners now, then the status once it has loaded, and then each change. A slow
    /// subscriber sees changes merged. The stream ends when the client closes.
    pub fn changes(&self) -> Updates<OwnerChange> {
        let (this, mut told) = (self.clone(), BTreeMap::new());
        let translate = move |change| match change {
            Change::Status(status) => Some(OwnerChange::Status(status)),
            Change::Added(entry) | Change::Updated { new: entry, .. } | Change::Removed(entry) => {
                this.news_of(entry.path(), &mut told)
            }
        };
        Updates::new(self.cache.changes().map(translate).filter_map(ready))
    }

    /// What a change to `node` means to a subscriber who was `told` these tokens.
    fn news_of(&self, node: &str, told: &mut BTreeMap<u32, FencingToken>) -> Option<OwnerChange> {
        if node == self.layout.count() {
            return self.count().map(OwnerChange::Count);
        }
        path::depth_below(&self.layout.owners(), node).filter(|depth| *depth == 2)?;
        let index = path::split(path::split(node).0).1.parse().ok()?;
        let owner = self.owner(index);
        let token = owner.as_ref().map(|owner| owner.token);
        let old = match token {
            Some(token) => told.insert(index, token),
            None => told.remove(&index),
        };
        (old != token).then_some(OwnerChange::Owner(index, owner))
    }
}
