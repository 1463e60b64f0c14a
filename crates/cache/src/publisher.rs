//! Hands the engine's results to the cache's readers, and keeps the status true.
//!
//! When the publisher is dropped the cache turns stale. So however the engine's task ends, even by a
//! panic in a codec or filter, nobody is left believing a cache that has stopped.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::sync::watch;
use zk_recipes_core::recipe::Instant;
use zk_recipes_core::{Client, Error};

use crate::snapshot::Nodes;
use crate::telemetry::Meter;
use crate::{Snapshot, Status};

pub(crate) struct Publisher<T> {
    snapshots: watch::Sender<Snapshot<T>>,
    /// How often the contents have changed. Readers see it without the lock around the snapshot.
    revision: Arc<AtomicU64>,
    meter: Meter,
    /// Goes out with the nodes. While there is one, they do not count as live.
    pub(crate) refusal: Option<Error>,
}

impl<T> Publisher<T> {
    pub(crate) fn new(client: &Client, kind: &'static str) -> Self {
        let snapshots = watch::Sender::new(Snapshot::empty());
        Self { snapshots, revision: Arc::default(), meter: Meter::new(client, kind), refusal: None }
    }

    pub(crate) fn subscribe(&self) -> (watch::Receiver<Snapshot<T>>, Arc<AtomicU64>) {
        (self.snapshots.subscribe(), Arc::clone(&self.revision))
    }

    /// Publishes `nodes`, as live or else as stale.
    pub(crate) fn publish(&mut self, nodes: &Nodes<T>, is_live: bool) {
        let is_live = is_live && self.refusal.is_none();
        let status = if is_live { Status::Live } else { Status::Stale };
        if !is_live {
            self.stale();
        }
        self.meter.record(status, nodes.len());
        // Swapped, so that the old nodes are freed outside the lock that readers take.
        let mut nodes = nodes.clone();
        self.snapshots.send_if_modified(|snapshot| {
            snapshot.refusal.clone_from(&self.refusal);
            let has_changed = !snapshot.nodes.ptr_eq(&nodes);
            if has_changed {
                std::mem::swap(&mut snapshot.nodes, &mut nodes);
                self.revision.fetch_add(1, Ordering::Release);
            }
            std::mem::replace(&mut snapshot.status, status) != status || has_changed
        });
    }

    /// It wakes no subscriber.
    pub(crate) fn set_deadline(&mut self, deadline: Option<Instant>) {
        self.snapshots.send_if_modified(|snapshot| {
            snapshot.deadline = deadline;
            false
        });
    }

    pub(crate) fn has_loaded(&self) -> bool {
        self.snapshots.borrow().status != Status::Loading
    }

    pub(crate) fn stale(&mut self) {
        self.snapshots.send_if_modified(|snapshot| {
            let was_live = snapshot.status == Status::Live;
            if was_live {
                (snapshot.status, snapshot.outages) = (Status::Stale, snapshot.outages + 1);
                self.meter.record(Status::Stale, snapshot.len());
            }
            was_live
        });
    }
}

impl<T> Drop for Publisher<T> {
    fn drop(&mut self) {
        self.stale();
    }
}
