//! Streams of changes that outlast connections and sessions.
//!
//! Each watch has a task that sets it on every connection of the session for watches, and a bounded
//! queue of events. An event is only a hint to read again, so a gap, as after a reconnect, can always be
//! made good by one hint to read everything.

mod one_shot;
mod queue;
mod reader;
mod snapshot;
mod task;

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::Stream;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use self::one_shot::Listings;
use self::queue::Queue;
pub use self::reader::Reader;
pub use self::snapshot::SnapshotStep;
use self::task::WatchTask;
use crate::client::{AnySession, Client, Scope};
use crate::types::{Result, WatchEvent};

/// A [`Stream`] of [`WatchEvent`]s that re-arms itself. It ends when the client closes, and dropping
/// it removes the watch.
///
/// ```
/// use zk_recipes_core::WatchEvent;
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_recipes_testkit::TestServer::start().await?;
/// # let client = zk_recipes_core::Client::connect(server.connect_string()).await?;
/// let mut watch = client.watch_tree("/config")?;
/// assert_eq!(watch.next().await, Some(WatchEvent::Live));
///
/// client.create("/config", "").await?;
/// assert_eq!(watch.next().await, Some(WatchEvent::Created("/config".into())));
/// # Ok(()) }
/// ```
///
/// The path need not exist. Before ZooKeeper 3.6, changes in quick succession may be reported as one.
/// To have the data too, use `zk-recipes-cache`.
#[must_use = "dropping a watch removes it"]
#[doc(alias = "Watcher", alias = "PersistentWatcher")]
pub struct Watch {
    queue: Arc<Queue>,
    reader: Reader,
    _task: AbortOnDropHandle<()>,
}

/// # Watching
///
/// The first watch opens a second connection, which all watches and caches of this client share. These
/// calls fail only for a bad path.
impl<S: Scope> Client<S> {
    /// Follows one node.
    pub fn watch_node(&self, path: impl AsRef<str>) -> Result<Watch> {
        self.watch_to_depth(path, 0)
    }

    /// Follows a node and its children.
    pub fn watch_children(&self, path: impl AsRef<str>) -> Result<Watch> {
        self.watch_to_depth(path, 1)
    }

    /// Follows a node and everything below it.
    pub fn watch_tree(&self, path: impl AsRef<str>) -> Result<Watch> {
        self.watch_to_depth(path, usize::MAX)
    }

    /// Follows a node and `depth` levels below it.
    pub fn watch_to_depth(&self, path: impl AsRef<str>, depth: usize) -> Result<Watch> {
        self.start_watch(path.as_ref(), depth, Listings::Unreported)
    }

    fn start_watch(&self, path: &str, depth: usize, listings: Listings) -> Result<Watch> {
        let root = self.config().resolve("watch", path)?;
        let queue = Arc::new(Queue::default());
        let (to_task, messages) = mpsc::unbounded_channel();
        let client = self.with_scope(AnySession);
        let task =
            WatchTask { client: client.clone(), root, depth, listings, queue: Arc::clone(&queue) };
        let _task = AbortOnDropHandle::new(self.config().runtime().spawn(task.run(messages)));
        Ok(Watch { reader: Reader::new(client, to_task, Arc::clone(&queue)), queue, _task })
    }
}

impl Watch {
    /// Waits for the next event. Dropping the future loses none.
    pub async fn next(&mut self) -> Option<WatchEvent> {
        poll_fn(|cx| self.queue.poll_pop(cx)).await
    }

    /// The next event, if one is waiting.
    pub fn try_next(&mut self) -> Option<WatchEvent> {
        self.queue.pop()
    }

    /// For recipes: bulk reads that are in step with this watch.
    pub fn reader(&self) -> Reader {
        self.reader.clone()
    }
}

impl Stream for Watch {
    type Item = WatchEvent;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<WatchEvent>> {
        self.queue.poll_pop(cx)
    }
}

impl fmt::Debug for Watch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watch").finish_non_exhaustive()
    }
}
