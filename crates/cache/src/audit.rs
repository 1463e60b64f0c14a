//! Finds the changes that no watch reports.
//!
//! No server reports a change of ACL, and recent ones send no events for a node while the client may
//! not read it. A node can so be hidden, changed and shown again with no event at all. The audit
//! therefore reads the whole cache again and again, a slice at a time, in the order of its paths.
//!
//! Its pace is set in bytes and for the whole client, so the cost for the servers does not grow with
//! the size or number of caches: they only take longer to go round. Nodes that may not be read are also
//! tried on a faster schedule, as someone is probably waiting for their ACL to be mended.

use std::collections::BTreeSet;
use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use zk_recipes_core::recipe::random;
use zk_recipes_core::{Client, Result};

use crate::budget::{Share, Slice};
use crate::replica::Replica;
use crate::snapshot::Nodes;
use crate::{Entry, Value};

/// A client's caches together read `SLICE_BYTES` in this time.
const INTERVAL: Duration = Duration::from_secs(15);
const SLICE_BYTES: usize = 150_000;
/// About what reading a node costs beside its path and data: its stat, and the headers.
const NODE_BYTES: usize = 100;

/// They try `DENIED_SLICE_NODES` in this time.
const DENIED_INTERVAL: Duration = Duration::from_secs(3);
const DENIED_SLICE_NODES: usize = 100;

/// Each turn takes a request, so thousands of tiny caches must not get theirs for next to nothing.
const LEAST_COST: Duration = Duration::from_millis(100);

pub(crate) struct Audit {
    all: Share,
    /// The last path that was read. `None` starts a round.
    cursor: Option<Arc<str>>,
    denied: Share,
    denied_cursor: String,
}

impl Audit {
    pub(crate) fn new(client: &Client) -> Self {
        // This keeps caches that were made together from auditing together.
        let jitter = random(client) as f64 / u64::MAX as f64;
        Self {
            all: Share::new(client, "audit", INTERVAL, INTERVAL.mul_f64((1.0 + jitter) / 2.0)),
            cursor: None,
            denied: Share::new(client, "denied", DENIED_INTERVAL, DENIED_INTERVAL),
            denied_cursor: String::new(),
        }
    }

    /// Waits until it is this cache's turn to read something. It is cancel-safe.
    pub(crate) async fn due<T: Value>(&mut self, replica: &Replica<T>) {
        let slice = || next_slice(&mut self.cursor, replica.root(), &replica.nodes);
        let denied = || next_denied(&mut self.denied_cursor, &replica.denied);
        tokio::select! {
            biased;
            () = self.all.wait(slice) => {}
            () = self.denied.wait(denied), if !replica.denied.is_empty() => {}
        }
    }

    pub(crate) async fn run_if_due<T: Value>(&mut self, replica: &mut Replica<T>) -> Result<()> {
        // A cache that always has events to read never waits for its turn.
        self.due(replica).now_or_never();
        if let Some(slice) = self.denied.take() {
            replica.refresh(slice.paths, |_, _| {}).await?;
        }
        if let Some(Slice { paths, cost }) = self.all.take() {
            let overhead: usize = paths.iter().map(|path| NODE_BYTES + path.len()).sum();
            let bytes = overhead + replica.verify(paths).await?;
            self.all.pay_extra(cost_of(bytes).saturating_sub(cost));
        }
        Ok(())
    }

    /// For when everything is read anyway. The turns of a long outage would otherwise all come at once.
    pub(crate) fn give_up_turns(&mut self) {
        self.all.give_up_turn();
        self.denied.give_up_turn();
    }
}

fn next_slice<T>(cursor: &mut Option<Arc<str>>, root: &str, nodes: &Nodes<T>) -> Slice {
    let size = |path: &str, entry: Option<&Entry<T>>| {
        let data = entry.and_then(|entry| usize::try_from(entry.stat()?.data_length).ok());
        NODE_BYTES + path.len() + data.unwrap_or(0)
    };
    // The root has no entry while it is absent, nor in a cache of children, so it is added by name.
    let (mut paths, mut bytes, mut last) = match cursor.take() {
        Some(last) => (Vec::new(), 0, last),
        None => (vec![root.to_owned()], size(root, nodes.get(root)), root.into()),
    };
    let later = nodes.range::<_, Arc<str>>((Bound::Excluded(Arc::clone(&last)), Bound::Unbounded));
    for (path, entry) in later {
        if bytes >= SLICE_BYTES {
            *cursor = Some(last);
            break;
        }
        bytes += size(path, Some(entry));
        paths.push(path.to_string());
        last = Arc::clone(path);
    }
    Slice { paths, cost: cost_of(bytes) }
}

fn next_denied(cursor: &mut String, denied: &BTreeSet<String>) -> Slice {
    let mut later = denied.range((Bound::Excluded(std::mem::take(cursor)), Bound::Unbounded));
    let paths: Vec<_> = later.by_ref().take(DENIED_SLICE_NODES).cloned().collect();
    if let (Some(last), Some(_)) = (paths.last(), later.next()) {
        cursor.clone_from(last);
    }
    let cost = DENIED_INTERVAL.mul_f64(paths.len() as f64 / DENIED_SLICE_NODES as f64);
    Slice { paths, cost: cost.max(LEAST_COST) }
}

fn cost_of(bytes: usize) -> Duration {
    INTERVAL.mul_f64(bytes as f64 / SLICE_BYTES as f64).max(LEAST_COST)
}

#[cfg(test)]
mod tests {
    use zk_recipes_core::{Bytes, Error, ErrorKind};

    use super::*;

    fn paths(count: usize) -> Vec<String> {
        (0..count).map(|n| format!("/r/{n:05}")).collect()
    }

    #[test]
    fn a_round_reads_each_node_once_in_slices_that_do_not_grow_with_the_cache() {
        for (count, slices) in [(0, 1), (1_000, 1), (20_000, 15)] {
            let entry = |path: &String| {
                let refusal = Error::new(ErrorKind::NotAuthorized, "get", path);
                let entry = Entry::<Bytes>::after(None, path, Err(refusal), Ok).unwrap();
                (entry.key(), entry)
            };
            let nodes: Nodes<Bytes> = paths(count).iter().map(entry).collect();
            let mut cursor = None;
            for _round in 0..2 {
                let round: Vec<_> =
                    (0..slices).map(|_| next_slice(&mut cursor, "/r", &nodes).paths).collect();
                assert!(round.iter().all(|slice| slice.len() < SLICE_BYTES / NODE_BYTES));
                assert_eq!(round.concat(), [vec!["/r".to_owned()], paths(count)].concat());
            }
        }
    }

    #[test]
    fn denied_nodes_are_tried_a_few_at_a_time_and_all_in_turn() {
        let (denied, mut cursor) = (paths(250).into_iter().collect(), String::new());
        for _round in 0..2 {
            let round: Vec<_> = (0..3).map(|_| next_denied(&mut cursor, &denied).paths).collect();
            assert_eq!((round[0].len(), round.concat()), (DENIED_SLICE_NODES, paths(250)));
        }
    }

    #[test]
    fn a_large_node_is_paid_for_with_a_longer_pause() {
        assert_eq!(cost_of(200), LEAST_COST);
        assert_eq!(cost_of(900_000), Duration::from_secs(90));
    }
}
