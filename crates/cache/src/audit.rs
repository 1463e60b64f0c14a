//! Finds the changes that no watch reports.
//!
//! No server reports a change of ACL, and recent ones send no events for a node while the client may
//! not read it. A node can so be hidden, changed and shown again with no event at all. The audit
//! therefore reads the whole cache again and again, a slice at a time, in the order of its paths.
//!
//! Its pace is set in bytes, so the cost for the servers does not grow with the cache: a larger cache
//! only takes longer to go round. Nodes that may not be read are also tried on a faster schedule, as
//! someone is probably waiting for their ACL to be mended.

use std::collections::BTreeSet;
use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

use zk_recipes_core::Result;
use zk_recipes_core::recipe::Instant;

use crate::Value;
use crate::replica::Replica;
use crate::snapshot::Nodes;

/// The pause after a slice. One that was larger than `SLICE_BYTES` is followed by a longer pause.
const INTERVAL: Duration = Duration::from_secs(15);
const SLICE_BYTES: usize = 150_000;
/// About what reading a node costs beside its path and data: its stat, and the headers.
const NODE_BYTES: usize = 100;

const DENIED_INTERVAL: Duration = Duration::from_secs(3);
const DENIED_SLICE_NODES: usize = 100;

pub(crate) struct Audit {
    next_at: Instant,
    /// The last path that was read. `None` starts a round.
    cursor: Option<Arc<str>>,
    denied_at: Instant,
    denied_cursor: String,
}

impl Audit {
    /// The `random` number keeps caches that were made together from auditing together.
    pub(crate) fn new(now: Instant, random: u64) -> Self {
        let jitter = random as f64 / u64::MAX as f64;
        Self {
            next_at: now + INTERVAL.mul_f64((1.0 + jitter) / 2.0),
            cursor: None,
            denied_at: now + DENIED_INTERVAL,
            denied_cursor: String::new(),
        }
    }

    pub(crate) fn due_at<T>(&self, replica: &Replica<T>) -> Instant {
        if replica.denied.is_empty() { self.next_at } else { self.next_at.min(self.denied_at) }
    }

    pub(crate) async fn run_if_due<T: Value>(
        &mut self,
        replica: &mut Replica<T>,
        now: Instant,
    ) -> Result<()> {
        if now >= self.denied_at {
            self.denied_at = now + DENIED_INTERVAL;
            replica.refresh(self.next_denied(&replica.denied), |_, _| {}).await?;
        }
        if now >= self.next_at {
            // Set first, so that a slice whose read breaks the connection is not sent again at once.
            self.next_at = now + INTERVAL;
            let paths = self.next_slice(replica.root(), &replica.nodes);
            let overhead: usize = paths.iter().map(|path| NODE_BYTES + path.len()).sum();
            self.next_at = now + pause_after(overhead + replica.verify(paths).await?);
        }
        Ok(())
    }

    fn next_slice<T>(&mut self, root: &str, nodes: &Nodes<T>) -> Vec<String> {
        // The root has no entry while it is absent, nor in a cache of children, so it is added by name.
        let (mut paths, after) = match self.cursor.take() {
            Some(cursor) => (Vec::new(), cursor),
            None => (vec![root.to_owned()], root.into()),
        };
        let later = nodes.range::<_, Arc<str>>((Bound::Excluded(after), Bound::Unbounded));
        let (mut bytes, mut last) = (0, None);
        for (path, entry) in later {
            if bytes >= SLICE_BYTES {
                self.cursor = last.map(Arc::clone);
                break;
            }
            let data = entry.stat().and_then(|stat| usize::try_from(stat.data_length).ok());
            bytes += NODE_BYTES + path.len() + data.unwrap_or(0);
            paths.push(path.to_string());
            last = Some(path);
        }
        paths
    }

    fn next_denied(&mut self, denied: &BTreeSet<String>) -> Vec<String> {
        let after = std::mem::take(&mut self.denied_cursor);
        let mut later = denied.range((Bound::Excluded(after), Bound::Unbounded));
        let paths: Vec<_> = later.by_ref().take(DENIED_SLICE_NODES).cloned().collect();
        if let (Some(last), Some(_)) = (paths.last(), later.next()) {
            self.denied_cursor.clone_from(last);
        }
        paths
    }
}

fn pause_after(bytes: usize) -> Duration {
    INTERVAL.mul_f64((bytes as f64 / SLICE_BYTES as f64).max(1.0))
}

#[cfg(test)]
mod tests {
    use zk_recipes_core::{Bytes, Error, ErrorKind};

    use super::*;
    use crate::Entry;

    fn paths(count: usize) -> Vec<String> {
        (0..count).map(|n| format!("/r/{n:05}")).collect()
    }

    #[test]
    fn a_round_reads_each_node_once_in_slices_that_do_not_grow_with_the_cache() {
        for (count, slices) in [(0, 1), (1_000, 1), (20_000, 15)] {
            let entry = |path: &String| {
                let refusal = Error::new(ErrorKind::NotAuthorized, "get", path);
                let entry = Entry::<Bytes>::after(None, path, Err(refusal)).unwrap();
                (entry.key(), entry)
            };
            let nodes: Nodes<Bytes> = paths(count).iter().map(entry).collect();
            let mut audit = Audit::new(Instant::default(), 0);
            for _round in 0..2 {
                let round: Vec<_> = (0..slices).map(|_| audit.next_slice("/r", &nodes)).collect();
                assert!(round.iter().all(|slice| slice.len() < SLICE_BYTES / NODE_BYTES));
                assert_eq!(round.concat(), [vec!["/r".to_owned()], paths(count)].concat());
            }
        }
    }

    #[test]
    fn denied_nodes_are_tried_a_few_at_a_time_and_all_in_turn() {
        let (denied, mut audit) =
            (paths(250).into_iter().collect(), Audit::new(Instant::default(), 0));
        for _round in 0..2 {
            let round: Vec<_> = (0..3).map(|_| audit.next_denied(&denied)).collect();
            assert_eq!((round[0].len(), round.concat()), (DENIED_SLICE_NODES, paths(250)));
        }
    }

    #[test]
    fn a_large_node_is_paid_for_with_a_longer_pause() {
        assert_eq!(pause_after(200), INTERVAL);
        assert_eq!(pause_after(900_000), Duration::from_secs(90));
    }
}
