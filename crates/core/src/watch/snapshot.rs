//! Reads a subtree as it was at one moment.
//!
//! A watch is set first, and then every node is read on the watch's connection. Each node that an event names is read
//! again, with its parent, whose stat counts its children. A server sends the event of a write before any reply that could
//! show that write. So once a round of reads has ended with no event waiting, nothing that was read had changed by the
//! time of the last reply, and that is the moment. A reconnect may lose events, so all is then read anew.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use super::{Listings, Watch};
use crate::client::{Client, Scope, Subtree, SubtreeNode, Walk};
use crate::types::{Error, ErrorKind, Result, WatchEvent, path};

const OPERATION: &str = "take a snapshot of";
const MOST_STARTS: usize = 4;
/// A subtree with more changed nodes than this is not going to settle.
const MOST_CHANGED: usize = 200_000;
const BUSY_PATHS_NAMED: usize = 5;

/// One step of [`Subtree::snapshot_into`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SnapshotStep {
    /// Forget all earlier steps. It comes first, and again after a reconnect.
    Start,
    /// Keep this node, in place of any earlier one at its path.
    Node(SubtreeNode),
    /// Forget the node at this path, if there was one.
    Gone(String),
}

impl<S: Scope> Subtree<S> {
    /// How long a [snapshot](Self::snapshot) waits for a pause in the writes, once it has read every node; 30 s by default.
    pub fn settle_limit(mut self, limit: Duration) -> Self {
        self.settle_limit = limit;
        self
    }

    /// The nodes as they all were at one moment during this call, in the order of [`nodes`](Self::nodes).
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let server = zk_recipes_testkit::TestServer::start().await?;
    /// # let client = zk_recipes_core::Client::connect(server.connect_string()).await?;
    /// # client.create("/orders/open/42", "").with_parents().await?;
    /// // An order that a transaction moves from one folder to another comes exactly once.
    /// let nodes = client.subtree("/orders").snapshot().await?;
    /// assert_eq!(nodes[2].path, "/orders/open/42");
    /// # Ok(()) }
    /// ```
    ///
    /// It reads them all, and then again those that have changed, until none has. That takes a pause in the subtree's
    /// writes of about a round trip, or a few before ZooKeeper 3.6. No watch reports a new ACL, a new child of a node at
    /// the [last level](Self::max_depth), or on recent servers a node that may not be read, so such a change during the call can be missed.
    ///
    /// # Errors
    ///
    /// [`Timeout`](ErrorKind::Timeout), with the busiest paths, if no pause comes [in time](Self::settle_limit).
    /// [`NotAuthorized`](ErrorKind::NotAuthorized) if any node may not be read, [`NoNode`](ErrorKind::NoNode) if
    /// there is no root, and [`Unavailable`](ErrorKind::Unavailable) if the connection keeps breaking.
    pub async fn snapshot(self) -> Result<Vec<SubtreeNode>> {
        let mut nodes = HashMap::new();
        let keep = |step| {
            match step {
                SnapshotStep::Start => nodes.clear(),
                SnapshotStep::Node(node) => _ = nodes.insert(node.path.clone(), node),
                SnapshotStep::Gone(path) => _ = nodes.remove(&path),
            }
            Ok::<_, Error>(())
        };
        self.snapshot_into(keep).await?;
        let mut nodes = Vec::from_iter(nodes.into_values());
        nodes.sort_unstable_by(|one, other| path::compare(&one.path, &other.path));
        Ok(nodes)
    }

    /// Like [`snapshot`](Self::snapshot), for a subtree that is too large for memory. It gives `keep` every node in
    /// order, and then the corrections. What that has kept is a snapshot only if the call succeeds.
    pub async fn snapshot_into<E: From<Error>>(
        self,
        mut keep: impl FnMut(SnapshotStep) -> Result<(), E>,
    ) -> Result<(), E> {
        for _ in 0..MOST_STARTS {
            keep(SnapshotStep::Start)?;
            if self.read_until_settled(&mut keep).await? {
                return Ok(());
            }
        }
        let cause = format!("the connection broke, or fell behind, on each of {MOST_STARTS} tries");
        Err(Error::new(ErrorKind::Unavailable, OPERATION, self.root).because(cause).into())
    }

    /// Gives `false` if events may have been lost.
    async fn read_until_settled<E: From<Error>>(
        &self,
        keep: &mut impl FnMut(SnapshotStep) -> Result<(), E>,
    ) -> Result<bool, E> {
        let (mut walk, runtime) = (Walk::new(self.clone())?, self.client.runtime());
        let mut changes = Changes::follow(&self.client, &self.root, self.max_depth).await?;
        let (mut revisited, mut deadline) = (BTreeSet::new(), None);
        loop {
            while let Some(node) = walk.next().await.transpose()? {
                changes.watch.reader.note_seen(&node.path, &node.stat);
                revisited.remove(&node.path);
                keep(SnapshotStep::Node(node))?;
                if !changes.take_events()? {
                    return Ok(false);
                }
            }
            revisited.into_iter().map(SnapshotStep::Gone).try_for_each(&mut *keep)?;
            if !(changes.flush().await? && changes.take_events()?) {
                return Ok(false);
            } else if changes.paths.is_empty() {
                return Ok(true);
            } else if runtime.now() >= *deadline.get_or_insert(runtime.now() + self.settle_limit) {
                let cause = format!("its writes did not pause within {:?}", self.settle_limit);
                return Err(changes.too_busy(&cause).into());
            }
            revisited = std::mem::take(&mut changes.paths);
            walk.revisit(revisited.iter().map(String::as_str));
        }
    }
}

/// What a watch says has changed since it was read.
struct Changes<'a, S> {
    client: &'a Client<S>,
    root: &'a str,
    watch: Watch,
    paths: BTreeSet<String>,
    /// How often each node has been written, or had a child come or go.
    activity: HashMap<String, u64>,
}

impl<'a, S: Scope> Changes<'a, S> {
    async fn follow(client: &'a Client<S>, root: &'a str, depth: usize) -> Result<Self> {
        let watch = client.start_watch(root, depth, Listings::Reported)?;
        let mut changes =
            Self { client, root, watch, paths: BTreeSet::new(), activity: HashMap::new() };
        changes.flush().await?;
        // If the watch is not live now, the event that says it is comes later, and counts as a loss.
        while changes.watch.try_next().is_some() {}
        Ok(changes)
    }

    /// Gives `false` if the connection has ended.
    async fn flush(&self) -> Result<bool> {
        let limit = self.client.config().settings.connection_timeout;
        loop {
            if let Some(flushed) =
                self.client.runtime().timeout(limit, self.watch.reader.flush()).await
            {
                return flushed.map_err(|error| error.during(OPERATION, self.root));
            }
            // One-shot watches take long to set on a large tree.
            let connection = self.client.watch_session().status().connection_now(None);
            if !matches!(connection, Some(Ok(it)) if !it.has_persistent_watches()) {
                return Err(Error::new(ErrorKind::Unavailable, OPERATION, self.root)
                    .because("it cannot be watched"));
            }
        }
    }

    /// Gives `false` if some may have been lost.
    fn take_events(&mut self) -> Result<bool> {
        while let Some(event) = self.watch.try_next() {
            let (node, busy) = match &event {
                WatchEvent::Live | WatchEvent::Stale => return Ok(false),
                WatchEvent::Created(node) | WatchEvent::Deleted(node) if node != self.root => {
                    (node, path::split(node).0)
                }
                WatchEvent::Created(node)
                | WatchEvent::Deleted(node)
                | WatchEvent::Changed(node) => (node, node.as_str()),
            };
            self.paths.extend([node.clone(), busy.to_owned()]);
            if self.activity.len() < MOST_CHANGED {
                *self.activity.entry(busy.to_owned()).or_default() += 1;
            }
        }
        if self.paths.len() > MOST_CHANGED {
            return Err(
                self.too_busy(&format!("over {MOST_CHANGED} nodes changed while it was read"))
            );
        }
        Ok(true)
    }

    fn too_busy(&self, cause: &str) -> Error {
        let mut busiest = Vec::from_iter(&self.activity);
        busiest.sort_unstable_by_key(|(path, count)| (std::cmp::Reverse(*count), *path));
        let named =
            busiest.iter().take(BUSY_PATHS_NAMED).map(|(path, n)| format!("{path:?} ({n})"));
        let named = named.collect::<Vec<_>>().join(", ");
        Error::new(ErrorKind::Timeout, OPERATION, self.root)
            .because(format!("{cause}, and the most were at {named}"))
    }
}
