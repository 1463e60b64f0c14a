//! Views: clients that share another's sessions, and have their own root, options and end.
//!
//! Closing a client ends its session, which stops all that rests on it. A view's session goes on, so everything that would
//! notice the end of a session asks the view too: each try of a call, each trigger, hold and watch.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use futures_util::FutureExt;
use futures_util::future::{self, BoxFuture};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::{Client, Config, Scope, Shared, namespace};
use crate::session::{Answer, Connection};
use crate::types::{Acl, Result, lock, path};

type Ensuring = future::Shared<BoxFuture<'static, Answer<()>>>;

pub(super) struct View {
    pub(super) closing: CancellationToken,
    /// Count the owned nodes of each view that it lies in, and last its own.
    nodes: Vec<TaskTracker>,
    has_root: AtomicBool,
    /// Callers share one try at the root, so that they go on in the order in which they came.
    ensuring: Mutex<Option<Ensuring>>,
}

/// # Views
///
/// A view is a client of its own on the same connections, and costs the servers nothing. Make one for each tenant, and keep
/// it. [Closing](Self::close) it ends its own calls, holds and watches, and those of views that were made from it.
impl Client {
    /// A view that knows `path` as `/`. Nothing that is done through it reaches outside that path, which its first call creates.
    ///
    /// ```
    /// use zk_recipes_core::{Acl, AuthId, Permission};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let server = zk_recipes_testkit::TestServer::start().await?;
    /// # let client = zk_recipes_core::Client::connect(server.connect_string()).await?;
    /// let acl = [Acl::new(Permission::ALL, AuthId::new("ip", "127.0.0.1"))];
    /// let red = client.scoped("/teams/red")?.with_identity("red-1").with_acl(acl);
    /// red.create("/colour", "crimson").await?;
    /// red.close().await;
    ///
    /// assert_eq!(client.get("/teams/red/colour").await?.value, "crimson");
    /// # Ok(()) }
    /// ```
    ///
    /// Views share the client's credentials, so the servers cannot tell them apart. A lock is the same through whichever
    /// view its node is reached. Build `path` from outside text with [`path::child`].
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) for a bad path.
    #[doc(alias = "usingNamespace", alias = "chroot")]
    pub fn scoped(&self, path: impl AsRef<str>) -> Result<Self> {
        let root = self.config().resolve("scope a client to", path.as_ref())?;
        let root = root.trim_end_matches('/').to_owned();
        Ok(self.view(|config| (config.namespace, config.creates_namespace) = (root, true)))
    }

    /// A view whose new nodes get this ACL, its root included. Missing nodes above that get this client's.
    #[must_use]
    pub fn with_acl(&self, acl: impl Into<Vec<Acl>>) -> Self {
        let (inside, outside) = (acl.into(), Arc::clone(&self.config().acl));
        let root = self.namespace().to_owned();
        let choose = move |node: &str| match path::depth_below(&root, node) {
            Some(_) => inside.clone(),
            None => outside(node),
        };
        self.view(|config| config.acl = Arc::new(choose))
    }

    /// A view whose locks and elections tell others this [identity](Self::identity).
    #[must_use]
    pub fn with_identity(&self, identity: impl Into<String>) -> Self {
        self.view(|config| config.identity = identity.into())
    }

    /// A view whose calls and recipes make persistent parents where they would make containers. Use it for readers that watch
    /// a parent only once and go blind if it is removed, as a Dubbo consumer does with the parent of a `PersistentNode`.
    #[must_use]
    #[doc(alias = "dontUseContainerParents")]
    pub fn with_persistent_parents(&self) -> Self {
        self.view(|config| config.has_container_parents = false)
    }

    fn view(&self, change: impl FnOnce(&mut Config)) -> Self {
        let (mut config, outer) = (self.config().clone(), self.shared.view.as_ref());
        change(&mut config);
        let own = TaskTracker::new();
        own.close();
        let view = View {
            closing: outer.map(|outer| outer.closing.child_token()).unwrap_or_default(),
            nodes: outer.iter().flat_map(|outer| outer.nodes.clone()).chain([own]).collect(),
            has_root: AtomicBool::new(false),
            ensuring: Mutex::default(),
        };
        Shared::new(config, Arc::clone(&self.shared.sessions), Some(view)).into_client()
    }
}

impl<S: Scope> Client<S> {
    /// What is cancelled when it closes, if it is a view.
    pub(crate) fn view_closing(&self) -> Option<&CancellationToken> {
        self.shared.view.as_ref().map(|view| &view.closing)
    }

    pub(crate) fn is_closed_view(&self) -> bool {
        self.view_closing().is_some_and(CancellationToken::is_cancelled)
    }

    /// Runs `work`, and gives `None` if it is a view that closes first.
    pub(crate) async fn while_open<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let closing = self.view_closing().map(|closing| Box::pin(closing.cancelled()));
        tokio::select! {
            biased;
            Some(()) = future::OptionFuture::from(closing) => None,
            output = work => Some(output),
        }
    }

    /// Keeps the closing of its views waiting, for as long as a node of theirs exists.
    pub(crate) fn count_node(&self) -> Vec<TaskTrackerToken> {
        self.shared.view.iter().flat_map(|view| &view.nodes).map(TaskTracker::token).collect()
    }
}

impl View {
    /// Whether a call can go ahead at once.
    pub(super) fn is_ready(&self) -> bool {
        self.has_root.load(SeqCst) && !self.closing.is_cancelled()
    }

    pub(super) async fn ensure_root(&self, config: &Config, connection: &Connection) -> Answer<()> {
        if self.has_root.load(SeqCst) {
            return Ok(());
        }
        let start = || {
            let (config, connection) = (config.clone(), connection.clone());
            async move { namespace::ensure(&config, connection).await }.boxed().shared()
        };
        let ensuring = lock(&self.ensuring).get_or_insert_with(start).clone();
        let answer = ensuring.await;
        self.has_root.fetch_or(answer.is_ok(), SeqCst);
        lock(&self.ensuring).take_if(|ensuring| ensuring.peek().is_some());
        answer
    }

    pub(super) async fn until_nodes_are_gone(&self) {
        future::OptionFuture::from(self.nodes.last().map(TaskTracker::wait)).await;
    }
}
