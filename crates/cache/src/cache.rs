//! The handle to a cache. It starts the [`Engine`] that does the reading, and answers every call from
//! the snapshots that the engine publishes.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, debug_span};
use zk_recipes_core::recipe::{Instant, Reader, now, spawn};
use zk_recipes_core::{Bytes, Client, Error, ErrorKind, Result, Updates};

use crate::engine::{Engine, Waiter};
use crate::publisher::Publisher;
use crate::scope::Scope;
use crate::{Change, Entry, Snapshot, Status, Value, changes};

/// What [`NodeCache`](crate::NodeCache), [`PathChildrenCache`](crate::PathChildrenCache) and
/// [`TreeCache`](crate::TreeCache) have in common. Clones share one copy.
pub struct Cache<T = Bytes>(Arc<Shared<T>>);

struct Shared<T> {
    path: String,
    snapshots: watch::Receiver<Snapshot<T>>,
    revision: Arc<AtomicU64>,
    client: Client,
    reader: Reader,
    waiters: mpsc::UnboundedSender<Waiter>,
    _engine: AbortOnDropHandle<()>,
}

impl<T: Value> Cache<T> {
    pub(crate) fn start(client: &Client, scope: Scope) -> Result<Self> {
        let watch = client.watch_to_depth(&scope.root, scope.depth)?;
        let (path, reader) = (scope.root.clone(), watch.reader());
        let publisher = Publisher::new(client, scope.kind);
        let (snapshots, revision) = publisher.subscribe();
        let (waiters, arriving) = mpsc::unbounded_channel();
        let engine = Engine::new(client, scope, watch, publisher)
            .run(arriving)
            .instrument(debug_span!("cache", path));
        let _engine = AbortOnDropHandle::new(spawn(client, engine));
        Ok(Self(Arc::new(Shared {
            client: client.clone(),
            path,
            snapshots,
            revision,
            reader,
            waiters,
            _engine,
        })))
    }

    /// The current contents as [`Added`](Change::Added), then the status once it has loaded, and then
    /// each change. A slow subscriber sees changes merged, and holds up nothing.
    ///
    /// The stream keeps the cache running, and ends when the client closes.
    pub fn changes(&self) -> Updates<Change<T>> {
        changes::follow(self.clone())
    }
}

impl<T> Cache<T> {
    /// The path that it follows.
    pub fn path(&self) -> &str {
        &self.0.path
    }

    /// Waits for the first load, however long ZooKeeper is away. It also succeeds if the path does not
    /// exist, or its data does not decode.
    ///
    /// # Errors
    ///
    /// - `NotAuthorized` while a cache of children or of a subtree may not read its own path. It goes
    ///   on trying, and turns live once the ACL is mended.
    /// - `Closed` if the client closes first, and `AuthFailed` if the server refuses its credentials.
    #[doc(alias = "initialized")]
    pub async fn ready(&self) -> Result<()> {
        let mut snapshots = self.subscribe();
        let loaded = snapshots.wait_for(|snapshot| snapshot.status != Status::Loading).await;
        let refusal = loaded.map_err(|_| self.stopped("load"))?.refusal.clone();
        refusal.map_or(Ok(()), Err)
    }

    /// Waits until it is live, and shows every write that was acknowledged before this call.
    ///
    /// # Errors
    ///
    /// Those of [`ready`](Self::ready).
    pub async fn catch_up(&self) -> Result<()> {
        self.0.reader.catch_up().await.map_err(|error| match error.kind() {
            ErrorKind::Closed => self.stopped("catch up with"),
            _ => error,
        })?;
        let (waiter, published) = oneshot::channel();
        let _ = self.0.waiters.send(waiter);
        published.await.map_err(|_| self.stopped("catch up with"))?
    }

    /// Whether it is loading, live or stale.
    pub fn status(&self) -> Status {
        let published = self.0.snapshots.borrow();
        let (status, deadline) = (published.status, published.deadline);
        drop(published);
        self.checked(status, deadline)
    }

    /// Its contents and status now.
    pub fn snapshot(&self) -> Snapshot<T> {
        let published = self.0.snapshots.borrow().clone();
        Snapshot { status: self.checked(published.status, published.deadline), ..published }
    }

    /// Straight after the process was frozen, the cache's task has not yet noticed how far behind it is.
    fn checked(&self, published: Status, deadline: Option<Instant>) -> Status {
        let is_behind = || {
            let now = now(&self.0.client);
            now >= self.0.reader.current_until() || deadline.is_some_and(|it| now >= it)
        };
        if published == Status::Live && is_behind() { Status::Stale } else { published }
    }

    /// A number that rises whenever the contents change, before any reader can see the change.
    ///
    /// It takes no lock, so a hot path can use it to check that something which it has computed from
    /// a [`snapshot`](Self::snapshot) still holds. Read it before taking that snapshot.
    pub fn revision(&self) -> u64 {
        self.0.revision.load(Ordering::Acquire)
    }

    pub(crate) fn subscribe(&self) -> watch::Receiver<Snapshot<T>> {
        self.0.snapshots.clone()
    }

    pub(crate) fn look<R>(
        &self,
        path: &str,
        pick: impl FnOnce(&Entry<T>) -> Option<R>,
    ) -> Option<R> {
        self.0.snapshots.borrow().get(path).and_then(pick)
    }

    fn stopped(&self, operation: &'static str) -> Error {
        match self.0.reader.why_stopped() {
            cause if cause.kind() != ErrorKind::Closed => cause,
            _ => Error::new(ErrorKind::Closed, operation, self.path())
                .because("the cache has stopped"),
        }
    }
}

impl<T> Clone for Cache<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T> fmt::Debug for Cache<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Cache").field(&self.path()).field(&self.snapshot()).finish()
    }
}
