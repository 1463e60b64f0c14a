//! Where the events of one connection's watches go.

use std::collections::{BTreeMap, BTreeSet};

use tokio::sync::{mpsc, oneshot};

use crate::transport::{EventKind, WatchId};
use crate::types::WatchEvent;

/// A server that cannot remove watches is rid of this many unwanted ones by a reconnect.
const MOST_UNWANTED: usize = 10_000;

pub(super) enum Listener {
    Once(oneshot::Sender<EventKind>),
    Persistent(mpsc::UnboundedSender<WatchEvent>),
}

impl Listener {
    pub(super) fn is_closed(&self) -> bool {
        match self {
            Self::Once(listener) => listener.is_closed(),
            Self::Persistent(listener) => listener.is_closed(),
        }
    }
}

#[derive(Default)]
pub(super) struct Listeners {
    wanted: BTreeMap<WatchId, Listener>,
    /// Watches that the server still has, and that are left to fire.
    unwanted: BTreeSet<WatchId>,
}

impl Listeners {
    pub(super) fn add(&mut self, watch: WatchId, listener: Listener) {
        self.wanted.insert(watch, listener);
    }

    /// Says whether it had a listener.
    pub(super) fn remove(&mut self, watch: WatchId) -> bool {
        self.wanted.remove(&watch).is_some()
    }

    pub(super) fn leave_to_fire(&mut self, watch: WatchId) {
        self.unwanted.insert(watch);
    }

    /// For a watch that the server has not set.
    pub(super) fn forget(&mut self, watch: WatchId) {
        self.wanted.remove(&watch);
        self.unwanted.remove(&watch);
    }

    pub(super) fn has_too_many_unwanted(&self) -> bool {
        self.unwanted.len() > MOST_UNWANTED
    }

    pub(super) fn fire(&mut self, watch: WatchId, kind: EventKind, path: String) {
        if let Some(Listener::Persistent(listener)) = self.wanted.get(&watch) {
            let _ = listener.send(match kind {
                EventKind::Created => WatchEvent::Created(path),
                EventKind::Changed => WatchEvent::Changed(path),
                EventKind::Deleted => WatchEvent::Deleted(path),
                EventKind::ChildrenChanged => return,
            });
        } else if let Some(Listener::Once(listener)) = self.wanted.remove(&watch) {
            let _ = listener.send(kind);
        } else {
            self.unwanted.remove(&watch);
        }
    }
}
