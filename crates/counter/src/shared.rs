//! A value that is read often and changed seldom. Reads come from a [`NodeCache`] and send nothing.
//! Writes go to the server. The last one is remembered until the cache shows it, so that a caller reads
//! what it wrote.

use std::sync::{Arc, Mutex, MutexGuard};

use futures_util::FutureExt;
use futures_util::future::try_join;
use tokio_util::task::AbortOnDropHandle;
use zk_recipes_cache::{Change, NodeCache, Status, Value};
use zk_recipes_core::internal::lock;
use zk_recipes_core::recipe::{
    Instant, Scope, Session, encode, now, run_again, spawn, unless, unless_unreachable,
};
use zk_recipes_core::{Bytes, Client, Encode, Error, ErrorKind, Node, Result, Stat, Updates};

use crate::Count;

/// A [`SharedValue`] that holds an `i32`, as Curator's `SharedCount` does.
///
/// ```
/// use zk_recipes_counter::{Count, SharedCount};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_recipes_testkit::TestServer::start().await?;
/// # let client = zk_recipes_core::Client::connect(server.connect_string()).await?;
/// let workers = SharedCount::open(&client, "/workers", 4).await?;
/// workers.set(8).await?;
/// assert_eq!(workers.get()?.value, Count(8));
/// # Ok(()) }
/// ```
pub type SharedCount = SharedValue<Count>;

/// A value that every process reads from a local copy, and any may change.
///
/// ```
/// use zk_recipes_counter::SharedValue;
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_recipes_testkit::TestServer::start().await?;
/// # let client = zk_recipes_core::Client::connect(server.connect_string()).await?;
/// let colour = SharedValue::<String>::open(&client, "/colour", "blue").await?;
///
/// let seen = colour.get()?;
/// assert!(colour.try_set(&seen, "green").await?);
/// assert!(!colour.try_set(&seen, "red").await?); // it has changed since
/// # Ok(()) }
/// ```
///
/// The copy outlasts disconnects and expiry, and says when it is [stale](Self::status). A write whose
/// reply is lost gives `OutcomeUnknown`, and one whose future is dropped may or may not be applied.
///
/// # On the server
///
/// A persistent node that holds the value, as with Curator's `SharedValue`.
#[derive(Clone, Debug)]
pub struct SharedValue<T = Bytes> {
    client: Client,
    copy: NodeCache<T>,
    /// What [`open_lazy`](Self::open_lazy) does in the background.
    opening: Option<Arc<AbortOnDropHandle<()>>>,
    written: Arc<Mutex<Option<Written<T>>>>,
}

/// A write that the cache may not show yet.
#[derive(Debug)]
struct Written<T> {
    node: Node<T>,
    /// From this time a live cache shows it, unless the servers have lost it, as in a restore.
    shown_by: Instant,
}

impl<T: Value + Encode + Clone> SharedValue<T> {
    /// Loads the value at `path`, which is first created with `seed` if it is absent.
    ///
    /// # Errors
    ///
    /// `BadData` if the node holds something else. `OutcomeUnknown` if the reply to its create was lost
    /// and the node is absent.
    pub async fn open(client: &Client, path: impl AsRef<str>, seed: impl Into<T>) -> Result<Self> {
        let path = path.as_ref();
        let copy = NodeCache::new(client, path)?;
        let shared = Self { client: client.clone(), copy, opening: None, written: Arc::default() };
        create_if_absent(client, path, seed.into()).await?;
        unless_unreachable(client, "open", path, shared.copy.catch_up()).await?;
        shared.get().map(|_| shared)
    }

    /// Like [`open`](Self::open), but returns at once, and loads when a server answers. A refusal to
    /// create the node is logged.
    pub fn open_lazy(client: &Client, path: impl AsRef<str>, seed: impl Into<T>) -> Result<Self> {
        let path = path.as_ref();
        let (copy, seed) = (NodeCache::new(client, path)?, encode(client, path, seed.into())?);
        let (own_client, own_copy) = (client.clone(), copy.clone());
        let opening = spawn(client, async move {
            let (path, seed) = (own_copy.path(), &seed);
            let attempt = |session: Session| async move {
                // With nobody to report to, it opens again, as a caller of `open` would.
                let again = |error: Error| {
                    if error.is_outcome_unknown() { run_again(error) } else { error }
                };
                create_if_absent(session.client(), path, seed).await.map_err(again)
            };
            match own_client.on_live_session("open", path, attempt).await {
                Ok(()) => drop(own_copy.catch_up().await),
                Err(error) if error.kind() == ErrorKind::Closed => {}
                Err(error) => tracing::error!(path, "cannot open a shared value: {error}"),
            }
        });
        Ok(Self {
            client: client.clone(),
            copy,
            written: Arc::default(),
            opening: Some(Arc::new(AbortOnDropHandle::new(opening))),
        })
    }

    /// The value in the local copy. It sends nothing.
    ///
    /// # Errors
    ///
    /// `NoNode` if the node has been deleted, and `BadData` or `NotAuthorized` while it is unusable.
    /// `Unavailable` until a [lazy](Self::open_lazy) one has loaded.
    pub fn get(&self) -> Result<Node<T>> {
        let is_opening = self.opening.as_ref().is_some_and(|task| !task.is_finished());
        let is_loading = is_opening || (self.opening.is_some() && self.status() == Status::Loading);
        let kind = if is_loading { ErrorKind::Unavailable } else { ErrorKind::NoNode };
        let absent = || Error::new(kind, "get", self.copy.path());
        // Taken first, so that no write is forgotten by comparing it with an older entry.
        let mut written = self.written();
        let entry = self.copy.entry().ok_or_else(absent)?;
        written.take_if(|written| {
            let is_due = now(&self.client) >= written.shown_by && self.status() == Status::Live;
            is_due || !entry.stat().is_some_and(|stat| is_later_write(&written.node.stat, stat))
        });
        if let Some(written) = &*written {
            return Ok(written.node.clone());
        }
        drop(written);
        match (entry.error(), entry.value().zip(entry.stat())) {
            (None, Some((value, stat))) => Ok(Node { value: value.clone(), stat: *stat }),
            (error, _) => Err(error.cloned().unwrap_or_else(absent)),
        }
    }

    /// Replaces the value. Unless the copy is stale, [`get`](Self::get) then shows it or a later one.
    pub async fn set(&self, value: impl Into<T>) -> Result<()> {
        let value = value.into();
        let stat = self.client.set(self.copy.path(), &value).await?;
        self.show(Node { value, stat }).await;
        Ok(())
    }

    /// Replaces the value unless it has been written since `seen`, and says whether it did.
    #[doc(alias = "trySetValue", alias = "trySetCount")]
    pub async fn try_set(&self, seen: &Node<T>, value: impl Into<T>) -> Result<bool> {
        let value = value.into();
        let write = self.client.set(self.copy.path(), &value).if_version(seen.stat.version);
        // The version alone would also match a node that was created anew, so the node is checked
        // first, on a server that has caught up with the leader.
        let ((), now) = try_join(self.client.sync(), self.client.exists(self.copy.path())).await?;
        if now.is_some_and(|now| is_same_write(&now, &seen.stat))
            && let Some(stat) = unless(ErrorKind::BadVersion, write.await)?
        {
            self.show(Node { value, stat }).await;
            return Ok(true);
        }
        self.refresh().await;
        Ok(false)
    }

    /// Replaces the value by what `change` makes of it, and gives the new one. Unlike a loop of
    /// [`try_set`](Self::try_set), the tasks of one client do not compete: see [`Client::update`].
    ///
    /// # Errors
    ///
    /// `NoNode` if the node has been deleted, and those of `Client::update`.
    pub async fn update(&self, mut change: impl FnMut(T) -> T) -> Result<T> {
        let absent = || Error::new(ErrorKind::NoNode, "update", self.copy.path());
        let changed =
            self.client.update(self.copy.path(), |old| old.map(&mut change).ok_or_else(absent));
        let value = changed.await?;
        self.refresh().await;
        Ok(value)
    }

    /// Whether the copy follows the server.
    pub fn status(&self) -> Status {
        self.copy.status()
    }

    /// The value now, and then each change. The stream keeps the local copy running.
    #[doc(alias = "SharedValueListener", alias = "SharedCountListener")]
    pub fn changes(&self) -> Updates<Change<T>> {
        self.copy.changes()
    }

    /// Makes [`get`](Self::get) show this write or a later one. That needs no request if the cache has
    /// the node already, as it then only moves on from there.
    async fn show(&self, node: Node<T>) {
        let cached = self.copy.entry().and_then(|entry| entry.stat().copied());
        match self.client.session().now_or_never() {
            Some(Ok(session)) if cached.is_some_and(|it| is_same_node(&it, &node.stat)) => {
                let mut written = self.written();
                let time = now(&self.client);
                written.take_if(|it| {
                    time >= it.shown_by || !is_later_write(&it.node.stat, &node.stat)
                });
                written.get_or_insert(Written { node, shown_by: time + session.timeout() / 2 });
            }
            _ => self.refresh().await,
        }
    }

    fn written(&self) -> MutexGuard<'_, Option<Written<T>>> {
        lock(&self.written)
    }

    /// Waits for the copy to show a write. A failure here is ignored, as the caller must still learn
    /// the outcome of the write itself.
    async fn refresh(&self) {
        let _ = unless_unreachable(&self.client, "refresh", self.copy.path(), self.copy.catch_up())
            .await;
    }
}

async fn create_if_absent(
    client: &Client<impl Scope>,
    path: &str,
    seed: impl Encode,
) -> Result<()> {
    let create = client.create(path, seed).with_container_parents();
    if client.exists(path).await?.is_none()
        && let Err(error) = unless(ErrorKind::NodeExists, create.await)
    {
        if !error.is_outcome_unknown() {
            return Err(error);
        }
        // The create is not sent again: it may have been applied, and a peer have deleted the node.
        client.sync().await?;
        client.exists(path).await?.ok_or(error)?;
    }
    Ok(())
}

fn is_same_node(one: &Stat, other: &Stat) -> bool {
    (one.czxid, one.ctime) == (other.czxid, other.ctime)
}

fn is_later_write(one: &Stat, other: &Stat) -> bool {
    is_same_node(one, other) && one.mzxid > other.mzxid
}

/// Zxids repeat when the servers' data is wiped or restored from a backup, and the times then differ.
fn is_same_write(one: &Stat, other: &Stat) -> bool {
    (one.mzxid, one.mtime) == (other.mzxid, other.mtime)
}
