//! Lets the updates that one client's tasks make to one node share writes, so that they never compete.
//!
//! Each caller applies its own change to a local value, and so joins the open batch. One task for the
//! node writes a batch's final value with a version check, while the next batch collects on top of it.
//! If another client has written first, nothing of either batch was applied, and their callers apply
//! their changes again to the value that the task reads then.
//!
//! Every write follows a read of its own, though the last write's reply has the version too. That version
//! would also match a node that has been deleted and created anew since, which the read notices. And with
//! no gap between our writes, another client's read would always be out of date before its write. Callers
//! that come during that read share the write.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::{Notify, watch};

use super::swap::{self, Swapped};
use super::{Client, Scope};
use crate::transport::Instant;
use crate::types::{Error, ErrorKind, Node, Result, SessionId, lock};

/// The longest that a read waits for its write. After that the node is read again.
const READ_LASTS: Duration = Duration::from_millis(100);

/// A path, and the only session that its callers may use if there is one.
type Key = (String, Option<SessionId>);

/// The combiners of one client. Each exists only while its node is being updated.
#[derive(Default)]
pub(super) struct Combiners(Mutex<HashMap<Key, Arc<Combiner>>>);

#[derive(Default)]
struct Combiner {
    open: Mutex<Batch>,
    callers: AtomicUsize,
    /// Wakes the task when a caller joins the batch or leaves.
    activity: Notify,
}

#[derive(Default)]
struct Batch {
    /// What the node will hold if all goes well. The outer `None` means that it has not been read.
    value: Option<Option<Bytes>>,
    /// Rises whenever `value` changes.
    revision: u64,
    has_changes: bool,
    /// Its receivers are the batch's members.
    verdict: watch::Sender<Option<Verdict>>,
    /// The same for the next batch, if this one has absorbed it.
    absorbed: Option<watch::Sender<Option<Verdict>>>,
}

#[derive(Clone)]
pub(super) enum Verdict {
    /// Every member saw the node's true value, and their changes have been written.
    Applied,
    /// Nothing was written, and each member has to look at the value again.
    Redo,
    Failed(Error),
}

/// One call's use of a combiner.
pub(super) struct Caller(Arc<Combiner>);

/// The value that a caller's change is to be applied to.
pub(super) struct Seen {
    pub(super) value: Option<Bytes>,
    revision: u64,
}

impl Caller {
    /// Uses the combiner for `path`, and starts it if there is none.
    pub(super) fn new<S: Scope>(client: &Client<S>, path: &str) -> Self {
        let key = (path.to_owned(), client.scope.only_session().map(|only| only.0.id));
        let mut combiners = lock(&client.shared.combiners.0);
        let is_new = !combiners.contains_key(&key);
        let combiner = Arc::clone(combiners.entry(key.clone()).or_default());
        combiner.callers.fetch_add(1, SeqCst);
        drop(combiners);
        if is_new {
            let task =
                CombinerTask { client: client.clone(), key, combiner: Arc::clone(&combiner) };
            client.runtime().spawn(task.run());
        }
        Self(combiner)
    }

    /// The local value, once the node has been read.
    pub(super) async fn look(&self) -> Result<Seen> {
        loop {
            let verdict = match &*lock(&self.0.open) {
                Batch { value: Some(value), revision, .. } => {
                    return Ok(Seen { value: value.clone(), revision: *revision });
                }
                batch => batch.verdict.subscribe(),
            };
            if let Verdict::Failed(error) = self.wait(verdict).await {
                return Err(error);
            }
        }
    }

    /// Joins the open batch with what a change has made of `seen`, or with `None` to learn only whether
    /// `seen` was true.
    pub(super) async fn join(&self, seen: &Seen, changed: Option<Bytes>) -> Verdict {
        let verdict = {
            let mut batch = lock(&self.0.open);
            if batch.revision != seen.revision {
                return Verdict::Redo;
            }
            if changed.is_some() {
                batch.set(Some(changed));
                batch.has_changes = true;
            }
            batch.verdict.subscribe()
        };
        self.wait(verdict).await
    }

    async fn wait(&self, mut verdict: watch::Receiver<Option<Verdict>>) -> Verdict {
        self.0.activity.notify_one();
        let given = verdict.wait_for(Option::is_some).await.ok().and_then(|given| given.clone());
        given.unwrap_or_else(|| Verdict::Failed(shut_down(ErrorKind::OutcomeUnknown)))
    }
}

impl Drop for Caller {
    fn drop(&mut self) {
        if self.0.callers.fetch_sub(1, SeqCst) == 1 {
            self.0.activity.notify_one();
        }
    }
}

impl Batch {
    fn set(&mut self, value: Option<Option<Bytes>>) {
        (self.value, self.revision) = (value, self.revision + 1);
    }

    /// Gives this batch, and leaves an empty one that builds on its value.
    fn close(&mut self) -> Self {
        let next = Self { value: self.value.clone(), revision: self.revision, ..Self::default() };
        std::mem::replace(self, next)
    }

    /// Takes in the batch that was built on this one, so that one write serves both.
    fn absorb(&mut self, next: Self) {
        if next.has_changes || !next.verdict.is_closed() {
            (self.value, self.absorbed) = (next.value, Some(next.verdict));
        }
    }

    fn verdicts(&self) -> impl Iterator<Item = &watch::Sender<Option<Verdict>>> {
        std::iter::once(&self.verdict).chain(&self.absorbed)
    }

    fn decide(&self, verdict: &Verdict) {
        self.verdicts().for_each(|members| drop(members.send_replace(Some(verdict.clone()))));
    }
}

struct CombinerTask<S: Scope> {
    client: Client<S>,
    key: Key,
    combiner: Arc<Combiner>,
}

/// The node as the task last read or wrote it.
struct Known {
    node: Option<Node>,
    /// When it was read, unless it has been written since.
    read_at: Option<Instant>,
}

impl<S: Scope> CombinerTask<S> {
    async fn run(self) {
        let runtime = self.client.runtime();
        let mut pauses = runtime.backoff(Duration::from_millis(1), Duration::from_millis(100));
        let mut known = None;
        while let Some(mut batch) = self.next_batch().await {
            let verdict = match self.commit(&mut batch, &mut known).await {
                Ok(Swapped::Yes) => {
                    pauses.reset();
                    batch.decide(&Verdict::Applied);
                    continue;
                }
                Ok(Swapped::No) => {
                    if known.is_none() && batch.value.is_some() {
                        pauses.pause().await;
                    }
                    Verdict::Redo
                }
                Err(error) => Verdict::Failed(error),
            };
            // The open batch was built on a value that the node does not have.
            let mut open = lock(&self.combiner.open);
            open.set(
                known.as_ref().map(|known| known.node.as_ref().map(|node| node.value.clone())),
            );
            open.close().decide(&Verdict::Redo);
            batch.decide(&verdict);
        }
    }

    /// Waits until the open batch has a member, and closes it. `None` means that the task has ended.
    async fn next_batch(&self) -> Option<Batch> {
        let combiner = &self.combiner;
        loop {
            {
                let mut open = lock(&combiner.open);
                if open.has_changes || !open.verdict.is_closed() {
                    return Some(open.close());
                }
            }
            if self.retire() {
                return None;
            }
            combiner.activity.notified().await;
        }
    }

    /// Removes the combiner unless it has callers.
    fn retire(&self) -> bool {
        let mut combiners = lock(&self.client.shared.combiners.0);
        self.combiner.callers.load(SeqCst) == 0 && combiners.remove(&self.key).is_some()
    }

    /// Writes `batch`, or confirms it by a read if it changes nothing. It leaves in `known` what the
    /// node holds afterwards, if that is known.
    async fn commit(&self, batch: &mut Batch, known: &mut Option<Known>) -> Result<Swapped> {
        let (client, path, runtime) = (&self.client, &self.key.0, self.client.runtime());
        let old = match known.take() {
            Some(Known { node, read_at: Some(at) })
                if batch.has_changes && runtime.now() - at < READ_LASTS =>
            {
                node
            }
            old => {
                let node = tokio::select! {
                    biased;
                    () = batch.verdict.closed() => return Ok(Swapped::No),
                    node = swap::read(client, path) => node?,
                };
                let is_same =
                    old.is_some_and(|old| swap::is_same(old.node.as_ref(), node.as_ref()));
                if !(is_same && batch.has_changes) {
                    *known = Some(Known { node, read_at: Some(runtime.now()) });
                    return Ok(if is_same { Swapped::Yes } else { Swapped::No });
                }
                node
            }
        };
        batch.absorb(lock(&self.combiner.open).close());
        // A write whose callers have all gone must not be sent late, as after an outage.
        let is_wanted = || batch.verdicts().all(|verdict| !verdict.is_closed());
        let data = batch.value.clone().flatten().unwrap_or_default();
        let Some(new) = swap::write(client, path, old.as_ref(), data, is_wanted).await? else {
            return Ok(Swapped::No);
        };
        *known = Some(Known { node: Some(new), read_at: None });
        Ok(Swapped::Yes)
    }
}

/// If a runtime shuts down and drops the task, its callers are not left waiting.
impl<S: Scope> Drop for CombinerTask<S> {
    fn drop(&mut self) {
        let failure = Verdict::Failed(shut_down(ErrorKind::Closed));
        lock(&self.combiner.open).verdict.send_replace(Some(failure));
    }
}

fn shut_down(kind: ErrorKind) -> Error {
    Error::new(kind, "", "").because("the client's runtime has shut down")
}
