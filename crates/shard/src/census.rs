//! Counts how the work of a member's shards is going, to tell a sick member from a poisoned shard.
//!
//! If one shard fails beside others that work, the shard is the likely cause. It stays, since moving it round
//! the fleet would only disturb healthy ones. If all of them keep failing, the member is.

use std::time::Duration;

use tokio::sync::watch;

/// How one shard's work is going.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Condition {
    Untried,
    Working,
    /// It has failed again and again, for this long.
    Failing(Duration),
}

#[derive(Debug, Default)]
struct Counts {
    all: usize,
    working: usize,
    failing: usize,
    /// How long the last shard to be found failing had been.
    wasted: Duration,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Census(watch::Sender<Counts>);

/// One shard's entry, which counts until it is dropped.
pub(crate) struct Entry {
    census: Census,
    condition: Condition,
}

impl Census {
    pub(crate) fn enter(&self) -> Entry {
        self.0.send_modify(|counts| counts.all += 1);
        Entry { census: self.clone(), condition: Condition::Untried }
    }

    /// If it has shards and all are failing, how long it took to find that out.
    pub(crate) fn all_failing(&self) -> Option<Duration> {
        self.0.borrow().all_failing()
    }

    pub(crate) async fn until_all_failing(&self) {
        let _ = self.0.subscribe().wait_for(|counts| counts.all_failing().is_some()).await;
    }

    pub(crate) async fn until_any_works(&self) {
        let _ = self.0.subscribe().wait_for(|counts| counts.working > 0).await;
    }
}

impl Counts {
    fn all_failing(&self) -> Option<Duration> {
        (self.all > 0 && self.failing == self.all).then_some(self.wasted)
    }

    fn of(&mut self, condition: Condition) -> Option<&mut usize> {
        match condition {
            Condition::Untried => None,
            Condition::Working => Some(&mut self.working),
            Condition::Failing(_) => Some(&mut self.failing),
        }
    }
}

impl Entry {
    pub(crate) fn set(&mut self, new: Condition) {
        let old = std::mem::replace(&mut self.condition, new);
        self.census.0.send_modify(|counts| {
            counts.of(old).into_iter().for_each(|count| *count -= 1);
            counts.of(new).into_iter().for_each(|count| *count += 1);
            if let (Condition::Untried | Condition::Working, Condition::Failing(wasted)) =
                (old, new)
            {
                counts.wasted = wasted;
            }
        });
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.census.0.send_modify(|counts| {
            counts.of(self.condition).into_iter().for_each(|count| *count -= 1);
            counts.all -= 1;
        });
    }
}
