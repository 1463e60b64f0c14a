//! One cached node: its decoded value, its metadata, and why it is unusable if it is.
//!
//! A node is decoded once for each write. Reading it again gives the same entry, which is how
//! subscribers get only real differences after a reconnect.

use std::fmt;
use std::sync::Arc;

use zk_recipes_core::{Bytes, Error, Node, Result, Stat, path};

use crate::Value;

/// One cached node. Clones are cheap. Two are equal if they come from the same write.
#[doc(alias = "ChildData")]
pub struct Entry<T = Bytes>(Arc<Content<T>>);

struct Content<T> {
    path: Arc<str>,
    stat: Option<Stat>,
    value: Option<Arc<T>>,
    error: Option<Error>,
}

impl<T: Value> Entry<T> {
    /// The entry that replaces `old` after this read, or `None` if the node has not changed.
    pub(crate) fn after(
        old: Option<&Self>,
        path: &str,
        read: Result<Node>,
        decode: impl FnOnce(Bytes) -> Result<T>,
    ) -> Option<Self> {
        let stat = read.as_ref().ok().map(|node| node.stat);
        if old.is_some_and(|old| write_id(old.0.stat) == write_id(stat)) {
            return None;
        }
        let (value, error) = match read.and_then(|node| decode(node.value)) {
            Ok(value) => (Some(Arc::new(value)), None),
            Err(error) => {
                tracing::warn!(path, "a cached node is unusable: {error}");
                (old.and_then(Self::shared_value), Some(error))
            }
        };
        let path = old.map_or_else(|| path.into(), Self::key);
        Some(Self(Arc::new(Content { path, stat, value, error })))
    }
}

impl<T> Entry<T> {
    pub(crate) fn name_only(path: Arc<str>) -> Self {
        Self(Arc::new(Content { path, stat: None, value: None, error: None }))
    }

    /// Its path.
    pub fn path(&self) -> &str {
        &self.0.path
    }

    /// The last part of its path.
    pub fn name(&self) -> &str {
        path::split(self.path()).1
    }

    /// Its value, or if it has an [`error`](Self::error), the last good one that this cache saw.
    pub fn value(&self) -> Option<&T> {
        self.0.value.as_deref()
    }

    /// Like [`value`](Self::value), in an `Arc` that can outlive the entry.
    pub fn shared_value(&self) -> Option<Arc<T>> {
        self.0.value.clone()
    }

    /// Why its current data is unusable: `BadData` or `NotAuthorized`.
    pub fn error(&self) -> Option<&Error> {
        self.0.error.as_ref()
    }

    /// Its metadata when its data was first seen, unless it may not be read. The fields about children
    /// and ACLs are not kept up to date.
    pub fn stat(&self) -> Option<&Stat> {
        self.0.stat.as_ref()
    }

    pub(crate) fn key(&self) -> Arc<str> {
        Arc::clone(&self.0.path)
    }
}

/// Tells one write of a node from every other.
///
/// The version cannot, as it starts again when the node is created anew. Nor can the zxids alone, which
/// repeat when the servers' data is wiped or restored from a backup. The times of the writes then differ.
fn write_id(stat: Option<Stat>) -> Option<[i64; 4]> {
    stat.map(|stat| [stat.czxid, stat.mzxid, stat.ctime, stat.mtime])
}

impl<T> PartialEq for Entry<T> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
            || (self.path() == other.path() && write_id(self.0.stat) == write_id(other.0.stat))
    }
}

impl<T> Clone for Entry<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T: fmt::Debug> fmt::Debug for Entry<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Entry")
            .field("path", &self.path())
            .field("value", &self.value())
            .field("error", &self.error())
            .finish()
    }
}
