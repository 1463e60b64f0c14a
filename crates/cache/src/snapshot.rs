//! What readers see: a cache's nodes and status at one time.
//!
//! The nodes are in an immutable ordered map, so a snapshot shares with the next all that has not
//! changed. Taking one copies nothing, and comparing two costs only their differences.

use std::fmt;
use std::ops::Bound;
use std::sync::Arc;

use imbl::OrdMap;
use zk_recipes_core::recipe::Instant;
use zk_recipes_core::{Bytes, Error, path};

use crate::Entry;

pub(crate) type Nodes<T> = OrdMap<Arc<str>, Entry<T>>;

/// Whether a cache is up to date.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// The first load has not finished, so it is empty.
    Loading,
    /// It follows the server, and is less than half a session timeout behind.
    Live,
    /// It holds what was last known: ZooKeeper is out of reach, the cache has fallen behind or stopped, or
    /// it may not list its path, for which [`ready`](crate::Cache::ready) gives an error.
    Stale,
}

/// A cache's contents at one time. It never changes, and costs next to nothing to take or clone.
pub struct Snapshot<T = Bytes> {
    pub(crate) nodes: Nodes<T>,
    pub(crate) status: Status,
    /// How often the cache has turned stale, so that no subscriber misses a short outage.
    pub(crate) outages: u64,
    /// Why the cache may not list its path.
    pub(crate) refusal: Option<Error>,
    /// While events have been taken and not yet read: when that makes it stale, even if the engine does not run to say so.
    pub(crate) deadline: Option<Instant>,
}

impl<T> Snapshot<T> {
    pub(crate) fn empty() -> Self {
        Self {
            nodes: Nodes::new(),
            status: Status::Loading,
            outages: 0,
            refusal: None,
            deadline: None,
        }
    }

    /// The cache's status at that time.
    pub fn status(&self) -> Status {
        self.status
    }

    /// The node at this whole path.
    pub fn get(&self, path: impl AsRef<str>) -> Option<&Entry<T>> {
        let path = path.as_ref();
        self.nodes.get(path)
    }

    /// All nodes, in the order of their paths.
    pub fn iter(&self) -> impl Iterator<Item = &Entry<T>> {
        self.nodes.values()
    }

    /// The children of `parent`, in order. This walks all that lies below it.
    pub fn children(&self, parent: impl AsRef<str>) -> impl Iterator<Item = &Entry<T>> {
        below(&self.nodes, parent.as_ref())
            .filter(move |entry| path::split(entry.path()).0 == parent.as_ref())
    }

    /// The number of nodes.
    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    /// Whether there are no nodes.
    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }
}

pub(crate) fn below<'a, T>(
    nodes: &'a Nodes<T>,
    parent: &str,
) -> impl Iterator<Item = &'a Entry<T>> + use<'a, T> {
    let prefix: Arc<str> = path::join(parent, "").into();
    let later =
        nodes.range::<_, Arc<str>>((Bound::Excluded(Arc::clone(&prefix)), Bound::Unbounded));
    later.map(|(_, entry)| entry).take_while(move |entry| entry.path().starts_with(&*prefix))
}

impl<T> Clone for Snapshot<T> {
    fn clone(&self) -> Self {
        Self { nodes: self.nodes.clone(), refusal: self.refusal.clone(), ..*self }
    }
}

impl<T> fmt::Debug for Snapshot<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Snapshot").field("status", &self.status).field("len", &self.len()).finish()
    }
}
