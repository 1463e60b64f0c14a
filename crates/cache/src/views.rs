//! The kinds of cache: of one node, of a node's children or their names, and of a subtree. Each is a [`Cache`]
//! with a different scope, and adds the lookups that suit it.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use zk_recipes_core::{Bytes, Client, Error, Result, path};

use crate::scope::{Filter, Scope};
use crate::{Cache, Entry, Status, Value};

/// Follows one node, such as a service's configuration.
///
/// ```
/// use zk_recipes_cache::NodeCache;
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_recipes_testkit::TestServer::start().await?;
/// # let client = zk_recipes_core::Client::connect(server.connect_string()).await?;
/// let greeting = NodeCache::<String>::new(&client, "/greeting")?;
///
/// client.create("/greeting", "hello").await?;
/// greeting.catch_up().await?;
///
/// client.set("/greeting", [0xff]).await?; // not text
/// greeting.catch_up().await?;
/// assert_eq!(*greeting.get().unwrap(), "hello");
/// assert!(greeting.entry().unwrap().error().is_some());
/// # Ok(()) }
/// ```
///
/// It outlasts disconnects and expiry, says when it is stale, is cancel-safe and stores nothing, as
/// [every cache](crate#what-every-cache-promises) does.
#[doc(alias = "DataWatch")]
pub struct NodeCache<T = Bytes>(Cache<T>);

impl<T: Value> NodeCache<T> {
    /// Starts to follow `path`, and fails only if that is not a valid one.
    pub fn new(client: &Client, path: impl AsRef<str>) -> Result<Self> {
        Cache::start(
            client,
            Scope {
                kind: "node",
                root: path.as_ref().to_owned(),
                holds_root: true,
                holds_data: true,
                depth: 0,
                filter: None,
            },
        )
        .map(Self)
    }

    /// The last good value, if there is one. It sends nothing, so call it each time that you need the
    /// value. [`state`](Self::state) says why there is none.
    #[doc(alias = "getCurrentData")]
    pub fn get(&self) -> Option<Arc<T>> {
        self.look(self.path(), Entry::shared_value)
    }

    /// The node with its stat and any error.
    pub fn entry(&self) -> Option<Entry<T>> {
        self.look(self.path(), |entry| Some(entry.clone()))
    }

    /// Whether the node has been loaded, exists and is usable. While the cache is
    /// [stale](Cache::status), this is what was last known.
    ///
    /// ```
    /// use zk_recipes_cache::{NodeCache, NodeState};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let server = zk_recipes_testkit::TestServer::start().await?;
    /// # let client = zk_recipes_core::Client::connect(server.connect_string()).await?;
    /// let greeting = NodeCache::<String>::new(&client, "/greeting")?;
    /// match greeting.state() {
    ///     NodeState::Loading => println!("ZooKeeper has not answered yet"),
    ///     NodeState::Absent => println!("no greeting is set"),
    ///     NodeState::Present(text) => println!("{text}"),
    ///     NodeState::Unusable { error, .. } => println!("{error}"),
    /// }
    /// # Ok(()) }
    /// ```
    pub fn state(&self) -> NodeState<T> {
        let snapshot = self.snapshot();
        let entry = snapshot.get(self.path());
        match (entry.and_then(Entry::error), entry.and_then(Entry::shared_value)) {
            (Some(error), last_good) => NodeState::Unusable { error: error.clone(), last_good },
            (None, Some(value)) => NodeState::Present(value),
            (None, None) if snapshot.status() == Status::Loading => NodeState::Loading,
            (None, None) => NodeState::Absent,
        }
    }
}

/// What a [`NodeCache`] knows of its node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NodeState<T = Bytes> {
    /// The first load has not finished, so nothing is known.
    Loading,
    /// There is no such node.
    Absent,
    /// The node holds this value.
    Present(Arc<T>),
    /// The node exists, but does not decode or may not be read.
    Unusable {
        /// `BadData` or `NotAuthorized`.
        error: Error,
        /// The last good value that this cache saw.
        last_good: Option<Arc<T>>,
    },
}

/// Follows the children of a node, and their data.
///
/// ```
/// use zk_recipes_cache::{Change, PathChildrenCache};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_recipes_testkit::TestServer::start().await?;
/// # let client = zk_recipes_core::Client::connect(server.connect_string()).await?;
/// # client.create("/brokers/1", "10.0.0.1:9092").with_parents().await?;
/// let brokers = PathChildrenCache::<String>::new(&client, "/brokers")?;
///
/// let mut changes = brokers.changes();
/// while let Some(change) = changes.next().await {
///     match change {
///         Change::Added(broker) => println!("{} has joined", broker.name()),
///         Change::Removed(broker) => println!("{} has left", broker.name()),
/// #       Change::Status(_) => break,
///         _ => {}
///     }
/// }
/// # assert_eq!(*brokers.get("1").unwrap(), "10.0.0.1:9092"); Ok(()) }
/// ```
///
/// The parent never has an entry. If it may not be read, [`ready`](Cache::ready) says so. The cache
/// outlasts disconnects and expiry, says when it is stale, is cancel-safe and stores nothing, as
/// [every cache](crate#what-every-cache-promises) does.
#[doc(alias = "ChildrenWatch")]
pub struct PathChildrenCache<T = Bytes>(Cache<T>);

impl<T: Value> PathChildrenCache<T> {
    /// Starts to follow the children of `path`, and fails only if that is not a valid one.
    pub fn new(client: &Client, path: impl AsRef<str>) -> Result<Self> {
        let scope = Scope {
            kind: "children",
            root: path.as_ref().to_owned(),
            holds_root: false,
            holds_data: true,
            depth: 1,
            filter: None,
        };
        Cache::start(client, scope).map(Self)
    }

    /// The last good value of the child with this name.
    pub fn get(&self, name: impl AsRef<str>) -> Option<Arc<T>> {
        let name = name.as_ref();
        self.look(&path::join(self.path(), name), Entry::shared_value)
    }
}

/// Follows the names of a node's children, and reads none of their data. A load takes two requests however many there are.
///
/// ```
/// use zk_recipes_cache::ChildNamesCache;
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_recipes_testkit::TestServer::start().await?;
/// # let client = zk_recipes_core::Client::connect(server.connect_string()).await?;
/// # client.create("/topics/orders", "").with_parents().await?;
/// let topics = ChildNamesCache::new(&client, "/topics")?;
/// topics.ready().await?;
/// assert_eq!(topics.names(), ["orders"]);
/// # Ok(()) }
/// ```
///
/// Its [entries](Entry) have neither a value nor a stat, and are only ever added and removed. It keeps the promises of
/// [every cache](crate#what-every-cache-promises). Recent servers send no events for a child that the client may not read, so the name
/// of such a one comes and goes [only with the audit](crate#changes-that-an-acl-hides).
#[derive(Clone, Debug)]
pub struct ChildNamesCache(Cache);

impl ChildNamesCache {
    /// Starts to follow the children of `path`, and fails only if that is not a valid one.
    pub fn new(client: &Client, path: impl AsRef<str>) -> Result<Self> {
        let (root, kind) = (path.as_ref().to_owned(), "names");
        let scope =
            Scope { kind, root, holds_root: false, holds_data: false, depth: 1, filter: None };
        Cache::start(client, scope).map(Self)
    }

    /// The names, in order.
    pub fn names(&self) -> Vec<String> {
        self.snapshot().iter().map(|entry| entry.name().to_owned()).collect()
    }

    /// Whether there is a child with this name.
    pub fn contains(&self, name: impl AsRef<str>) -> bool {
        self.look(&path::join(self.path(), name.as_ref()), |_| Some(())).is_some()
    }
}

impl Deref for ChildNamesCache {
    type Target = Cache;

    fn deref(&self) -> &Cache {
        &self.0
    }
}

/// Follows a node and all below it.
///
/// ```
/// use zk_recipes_cache::{TreeCache, TreeOptions};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_recipes_testkit::TestServer::start().await?;
/// # let client = zk_recipes_core::Client::connect(server.connect_string()).await?;
/// # client.create("/routes/eu/api", "10.0.0.1").with_parents().await?;
/// let options = TreeOptions::new().max_depth(2).filter(|path| !path.ends_with("/drafts"));
/// let routes = TreeCache::<String>::with_options(&client, "/routes", options)?;
/// routes.ready().await?;
///
/// for route in routes.snapshot().children("/routes/eu") {
///     println!("{} is at {:?}", route.name(), route.value());
/// }
/// # assert_eq!(routes.snapshot().len(), 3); Ok(()) }
/// ```
///
/// Every node is decoded as a `T`, the often empty parents too: use `Option<T>` to read those as
/// `None`. It outlasts disconnects and expiry, says when it is stale, is cancel-safe and stores
/// nothing, as [every cache](crate#what-every-cache-promises) does.
#[doc(alias = "CuratorCache")]
pub struct TreeCache<T = Bytes>(Cache<T>);

impl<T: Value> TreeCache<T> {
    /// Starts to follow the subtree at `path`, and fails only if that is not a valid one.
    pub fn new(client: &Client, path: impl AsRef<str>) -> Result<Self> {
        Self::with_options(client, path, TreeOptions::new())
    }

    /// Like [`new`](Self::new), for part of the subtree.
    pub fn with_options(
        client: &Client,
        path: impl AsRef<str>,
        options: TreeOptions,
    ) -> Result<Self> {
        let (depth, filter) = (options.max_depth.unwrap_or(usize::MAX), options.filter);
        Cache::start(
            client,
            Scope {
                kind: "tree",
                root: path.as_ref().to_owned(),
                holds_root: true,
                holds_data: true,
                depth,
                filter,
            },
        )
        .map(Self)
    }

    /// The last good value of the node at this whole path.
    pub fn get(&self, path: impl AsRef<str>) -> Option<Arc<T>> {
        let path = path.as_ref();
        self.look(path, Entry::shared_value)
    }
}

/// Which part of a subtree a [`TreeCache`] holds.
#[derive(Clone, Default)]
#[must_use]
#[doc(alias = "TreeCacheSelector")]
pub struct TreeOptions {
    max_depth: Option<usize>,
    filter: Option<Filter>,
}

impl TreeOptions {
    /// All of it.
    pub fn new() -> Self {
        Self::default()
    }

    /// Only this many levels below the root.
    pub fn max_depth(self, levels: usize) -> Self {
        Self { max_depth: Some(levels), ..self }
    }

    /// Leaves out each node for whose path `keep` says no, and all below it. The root is always kept.
    pub fn filter(self, keep: impl Fn(&str) -> bool + Send + Sync + 'static) -> Self {
        Self { filter: Some(Arc::new(keep)), ..self }
    }
}

impl fmt::Debug for TreeOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TreeOptions").field("max_depth", &self.max_depth).finish_non_exhaustive()
    }
}

macro_rules! view_of_a_cache {
    ($($view:ident),*) => {$(
        impl<T> Deref for $view<T> {
            type Target = Cache<T>;

            fn deref(&self) -> &Cache<T> {
                &self.0
            }
        }

        impl<T> Clone for $view<T> {
            fn clone(&self) -> Self {
                Self(self.0.clone())
            }
        }

        impl<T> fmt::Debug for $view<T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    )*};
}

view_of_a_cache!(NodeCache, PathChildrenCache, TreeCache);
