//! What workers do with each recipe, and what must be true of it.
//!
//! To add a recipe, write its steps as methods of a [`Scenario`], and list that in [`ALL`]. Take chance from
//! `fastrand`'s free functions, and pass each grant to [`Worker::hold`].

mod barriers;
mod caches;
mod counters;
mod curator;
mod discovery;
mod elections;
mod locks;
mod merging;
mod queues;
mod schedules;
mod shards;
mod sick;
mod snapshots;
mod tenants;
mod views;

use std::future::ready;
use std::sync::Arc;

use anyhow::Result;
use futures_util::future::BoxFuture;

pub use self::sick::PATIENT;
use self::sick::{Contest, Place};
use crate::run::{Run, one_in, pick};
use crate::worker::Worker;

/// Asks for a lock in one of its three ways, and leaves the step if that gives nothing. After healing it
/// always waits, as progress is due then.
macro_rules! acquire {
    ($worker:expr, $lock:ident . $wait:ident / $try:ident / $timeout:ident ($($argument:expr)?)) => {
        match fastrand::u8(..6) {
            0 if !$worker.run.is_healed() => match $lock.$try($($argument)?).await? {
                Some(guard) => guard,
                None => return Ok(()),
            },
            1 if !$worker.run.is_healed() => {
                let limit = $worker.run.up_to($crate::run::pick([0.002, 0.5]));
                $lock.$timeout($($argument,)? limit).await?
            }
            _ => $lock.$wait($($argument)?).await?,
        }
    };
}
use acquire;

/// One use of a recipe. All the workers of a run share the value, so it can keep what they have seen.
pub trait Scenario: Send + Sync {
    /// Starts a worker's tasks. A worker that was killed comes here again, under the same name.
    fn start(self: Arc<Self>, worker: &Worker);

    /// Checks what must be true at every moment.
    fn check(&self, _run: &Run) -> Result<()> {
        Ok(())
    }

    /// Checks what must come true after healing, once the repeated steps have ended.
    fn check_settled<'a>(&'a self, _run: &'a Arc<Run>) -> BoxFuture<'a, Result<()>> {
        Box::pin(ready(Ok(())))
    }
}

pub struct Entry {
    pub name: &'static str,
    pub create: fn(&Run) -> Arc<dyn Scenario>,
}

const ALL: &[Entry] = &[
    Entry { name: "mutex", create: |_| Arc::new(locks::Mutexes) },
    Entry { name: "fencing", create: |_| Arc::new(locks::Fencing) },
    Entry { name: "rwlock", create: |_| Arc::new(locks::ReadWrite) },
    Entry { name: "semaphore", create: |_| Arc::new(locks::Permits::new()) },
    Entry { name: "multi-lock", create: |_| Arc::new(locks::Several) },
    Entry { name: "reentrant", create: |_| Arc::new(locks::Reentrant) },
    Entry { name: "lock-load", create: |_| Arc::new(locks::Crowd::new()) },
    Entry { name: "latch", create: |_| Arc::new(elections::Latch::default()) },
    Entry { name: "selector", create: |_| Arc::new(elections::Selector) },
    Entry { name: "active-standby", create: |_| Arc::new(elections::Pair::default()) },
    Entry { name: "barrier", create: |_| Arc::new(barriers::Single) },
    Entry { name: "double-barrier", create: |_| Arc::new(barriers::Double::default()) },
    Entry { name: "counter", create: |_| Arc::new(counters::Counter::default()) },
    Entry { name: "cached-counter", create: |_| Arc::new(counters::Blocks::default()) },
    Entry { name: "shared-value", create: |_| Arc::new(counters::SharedList::default()) },
    Entry { name: "cache", create: |_| Arc::new(caches::Caches::default()) },
    Entry { name: "services", create: |_| Arc::new(discovery::Services::default()) },
    Entry { name: "group", create: |_| Arc::new(discovery::Group::default()) },
    Entry { name: "sequential-node", create: |_| Arc::new(discovery::Numbered::default()) },
    Entry { name: "shards", create: |run| Arc::new(shards::Fleet::new(run)) },
    Entry { name: "worker-ids", create: |_| Arc::new(shards::Numbers::new()) },
    Entry { name: "queue", create: queues::any_kind },
    Entry { name: "merging", create: |_| Arc::new(merging::Pipelines) },
    Entry { name: "snapshot", create: |_| Arc::new(snapshots::Bank) },
    Entry { name: "schedule", create: |run| Arc::new(schedules::Job::new(run)) },
    Entry { name: "tenants", create: |_| Arc::new(tenants::Tenants) },
];

/// Those of the mode in which one worker is sick.
const CONTESTS: &[Entry] = &[
    Entry { name: "mutex", create: |_| Contest::start(Place::Mutex) },
    Entry { name: "rwlock", create: |_| Contest::start(Place::ReadWrite) },
    Entry { name: "semaphore", create: |_| Contest::start(Place::Semaphore) },
    Entry { name: "multi-lock", create: |_| Contest::start(Place::MultiLock) },
    Entry { name: "latch", create: |_| Contest::start(Place::Latch) },
    Entry { name: "selector", create: |_| Contest::start(Place::Selector) },
    Entry { name: "active-standby", create: |_| Contest::start(Place::ActiveStandby) },
    Entry { name: "shards", create: |_| Contest::start(Place::Shards) },
    Entry { name: "worker-ids", create: |_| Contest::start(Place::WorkerId) },
    Entry { name: "schedule", create: |_| Contest::start(Place::Schedule) },
];

pub fn names() -> impl Iterator<Item = &'static str> {
    ALL.iter().map(|entry| entry.name)
}

/// The scenarios take turns by seed. Now and then a second one shares the first one's clients.
pub fn choose(seed: u64, only: Option<&str>, has_sick_worker: bool) -> Vec<&'static Entry> {
    let all = if has_sick_worker { CONTESTS } else { ALL };
    if let Some(name) = only {
        return all.iter().filter(|entry| entry.name == name).collect();
    }
    let (first, second) = (&all[(seed % all.len() as u64) as usize], pick(all));
    // The schedule's workers have clocks that jump, and a delay queue goes by its consumer's clock.
    let clash = ["queue", "schedule"].iter().all(|name| [first.name, second.name].contains(name));
    if !has_sick_worker && one_in(10) && first.name != second.name && !clash {
        vec![first, second]
    } else {
        vec![first]
    }
}
