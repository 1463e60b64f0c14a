//! One server's watches, after ZooKeeper's `WatchManager`. They belong to a connection, not a session.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use zk_recipes_core::transport::{EventKind, Request};

use super::SocketId;
use super::tree::ancestors;
use crate::Version;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum WatchKind {
    Data = 1,
    Children = 2,
    Persistent = 4,
    Recursive = 8,
}

impl WatchKind {
    /// The watch that a request sets.
    pub(super) fn of(request: &Request) -> Option<(&str, Self)> {
        match request {
            Request::Get(path, Some(_)) | Request::Exists(path, Some(_)) => {
                Some((path, Self::Data))
            }
            Request::Children(path, Some(_)) => Some((path, Self::Children)),
            Request::AddWatch { path, recursive: false, .. } => Some((path, Self::Persistent)),
            Request::AddWatch { path, recursive: true, .. } => Some((path, Self::Recursive)),
            _ => None,
        }
    }

    pub(super) fn wants(self, event: EventKind) -> bool {
        match self {
            Self::Data | Self::Recursive => event != EventKind::ChildrenChanged,
            Self::Children => matches!(event, EventKind::ChildrenChanged | EventKind::Deleted),
            Self::Persistent => true,
        }
    }

    pub(super) fn is_one_shot(self) -> bool {
        matches!(self, Self::Data | Self::Children)
    }
}

/// One connection's watches on one path, as sets of kinds. The server has one table for changes to the
/// node and one for changes to its children, and a persistent watch is in both.
#[derive(Clone, Copy, Default, PartialEq)]
struct Kinds {
    node: u8,
    children: u8,
}

#[derive(Default)]
pub(super) struct Watches {
    by_path: FxHashMap<Arc<str>, BTreeMap<SocketId, Kinds>>,
    by_connection: FxHashMap<SocketId, FxHashSet<Arc<str>>>,
}

impl Watches {
    pub(super) fn add(&mut self, socket: SocketId, path: &str, kind: WatchKind, version: Version) {
        let path = Arc::<str>::from(path);
        self.by_connection.entry(socket).or_default().insert(Arc::clone(&path));
        let kinds = self.by_path.entry(path).or_default().entry(socket).or_default();
        // Before 3.9, each table has room for one kind.
        let add =
            |table: &mut u8| *table = kind as u8 | if version < Version::V3_9 { 0 } else { *table };
        if kind != WatchKind::Children {
            add(&mut kinds.node);
        }
        if kind != WatchKind::Data {
            add(&mut kinds.children);
        }
    }

    /// Removes one kind, or all.
    pub(super) fn remove(&mut self, socket: SocketId, path: &str, kind: Option<WatchKind>) {
        let Some(watchers) = self.by_path.get_mut(path) else { return };
        let Some(kinds) = watchers.get_mut(&socket) else { return };
        let kept = kind.map_or(0, |kind| !(kind as u8));
        *kinds = Kinds { node: kinds.node & kept, children: kinds.children & kept };
        if *kinds != Kinds::default() {
            return;
        }
        watchers.remove(&socket);
        if watchers.is_empty() {
            self.by_path.remove(path);
        }
        if let Some(paths) = self.by_connection.get_mut(&socket) {
            paths.remove(path);
        }
    }

    pub(super) fn remove_all(&mut self, socket: SocketId) {
        for path in self.by_connection.remove(&socket).unwrap_or_default() {
            self.remove(socket, &path, None);
        }
    }

    pub(super) fn paths(&self, socket: SocketId) -> impl Iterator<Item = &str> {
        self.by_connection.get(&socket).into_iter().flatten().map(|path| &**path)
    }

    /// The connections to tell of an event, each once. Their one-shot watches for it are spent.
    pub(super) fn trigger(&mut self, event: EventKind, path: &str) -> Vec<SocketId> {
        let recursive = WatchKind::Recursive as u8;
        let mut told = Vec::new();
        for (socket, kinds) in self.by_path.get(path).into_iter().flatten() {
            if WatchKind::Data.wants(event) && kinds.node != 0
                || WatchKind::Children.wants(event) && kinds.children & !recursive != 0
            {
                told.push(*socket);
            }
        }
        for spent in [WatchKind::Data, WatchKind::Children] {
            if spent.wants(event) {
                told.iter().for_each(|socket| self.remove(*socket, path, Some(spent)));
            }
        }
        if WatchKind::Recursive.wants(event) {
            let above = ancestors(path).filter_map(|path| self.by_path.get(path)).flatten();
            told.extend(above.filter(|(_, kinds)| kinds.node & recursive != 0).map(|(id, _)| *id));
            told.sort_unstable();
            told.dedup();
        }
        told
    }
}
