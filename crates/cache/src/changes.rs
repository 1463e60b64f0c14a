//! Turns a cache's snapshots into a stream of changes.
//!
//! Each subscriber keeps the last snapshot that it was given, and compares it with the newest. There is
//! no queue, so a slow subscriber costs no memory and holds up nobody: it sees changes merged.

use futures_util::{StreamExt, stream};
use imbl::ordmap::DiffItem;
use zk_recipes_core::{Bytes, Updates};

use crate::{Cache, Entry, Snapshot, Status, Value};

/// A change in the cache's contents or status. A slow subscriber may see several merged into one.
#[derive(Debug)]
#[doc(alias = "CuratorCacheListener", alias = "PathChildrenCacheEvent", alias = "TreeCacheEvent")]
pub enum Change<T = Bytes> {
    /// A node is new to this subscriber. Parents come before their children.
    Added(Entry<T>),
    /// A node was written, created anew, or has become usable or unusable.
    Updated {
        /// What the subscriber was last told.
        old: Entry<T>,
        /// What it is now.
        new: Entry<T>,
    },
    /// A node has gone. Children come before their parents.
    Removed(Entry<T>),
    /// The status has changed. `Live` comes after the changes that bring the subscriber up to date.
    Status(Status),
}

/// The stream owns a clone of `cache`, which therefore runs for as long as the stream is kept.
pub(crate) fn follow<T: Value>(cache: Cache<T>) -> Updates<Change<T>> {
    let mut snapshots = cache.subscribe();
    snapshots.mark_changed();
    let start = (cache, snapshots, Snapshot::empty());
    let batches = stream::unfold(start, async |(cache, mut snapshots, delivered)| {
        snapshots.changed().await.ok()?;
        let newest = snapshots.borrow_and_update().clone();
        Some((stream::iter(between(&delivered, &newest)), (cache, snapshots, newest)))
    });
    Updates::new(batches.flatten())
}

fn between<T>(old: &Snapshot<T>, new: &Snapshot<T>) -> Vec<Change<T>> {
    let (mut changes, mut additions) = (Vec::new(), Vec::new());
    for item in old.nodes.diff(&new.nodes) {
        match item {
            DiffItem::Remove(_, entry) => changes.push(Change::Removed(entry.clone())),
            DiffItem::Add(_, entry) => additions.push(Change::Added(entry.clone())),
            DiffItem::Update { old: (_, old), new: (_, new) } => {
                additions.push(Change::Updated { old: old.clone(), new: new.clone() });
            }
        }
    }
    let has_missed_outage =
        old.status == Status::Live && new.status == Status::Live && old.outages != new.outages;
    changes.extend(has_missed_outage.then_some(Change::Status(Status::Stale)));
    // Reversed, a missed outage comes first, and removed children come before their parents.
    changes.reverse();
    changes.append(&mut additions);
    changes.extend(
        (has_missed_outage || old.status != new.status).then_some(Change::Status(new.status)),
    );
    changes
}
