//! One handle's picture of the queue, from which it picks the item to claim next. The picture may be
//! out of date, which costs a request but no safety: only a claim decides.
//!
//! Consumers that all tried the first free item would mostly lose. So there is one rule: **a consumer that
//! loses an item leaves that run of items, and the runs in which rivals hold one, to them until it next lists
//! the queue.** Runs go by sequence number, so all consumers cut the backlog in the same places. The next listing
//! comes when enough tries have been made to pay for it, and so no clock plays a part. With no rival's claim in
//! sight nothing is left to anyone, which keeps a lone consumer in order.

use std::collections::BTreeSet;
use std::mem::take;

use zk_recipes_core::internal::ChildChange;

use crate::layout::{Key, Layout};

const LONGEST_RUN: usize = 32;
/// A backlog is cut into at least this many runs, so that a short one is shared item by item.
const FEWEST_RUNS: usize = 16;
/// About this many names in a listing cost as much as one try.
const NAMES_PER_TRY: usize = 64;

/// What came of an item that was picked. Times are in milliseconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ItemState {
    Free,
    FreeAt(i64),
    /// This handle has removed it.
    Done,
    /// It had gone already.
    Missing,
    /// A rival has claimed it.
    Taken,
}

/// Each item that it knows of is free, waiting, picked, taken or skipped.
#[derive(Default)]
pub(crate) struct Backlog {
    layout: Layout,
    is_strict: bool,
    now: i64,
    /// In a delay queue, some may not be due.
    free: BTreeSet<Key>,
    /// Items that wait for a retry. `retries` has them by time, and may have others that no longer wait.
    waiting: BTreeSet<Key>,
    retries: BTreeSet<(i64, Key)>,
    /// Items that this handle is claiming, or holds.
    picked: BTreeSet<Key>,
    /// Items that rivals hold.
    taken: BTreeSet<Key>,
    /// Items in runs that are left to rivals.
    skipped: BTreeSet<Key>,
    /// A run has this power of two items.
    run_bits: u32,
    left_runs: BTreeSet<u64>,
    /// The runs in which an item was lost since the claims were listed.
    lost_runs: BTreeSet<u64>,
    /// Picks since the queue was listed.
    tries: usize,
    /// The number of the last item that it has had.
    last_won: u64,
    /// When it last saw that a rival had removed an item.
    rival_ended_one_at: i64,
    pub(crate) has_lost_last: bool,
}

impl Backlog {
    pub(crate) fn new(layout: Layout, is_strict: bool) -> Self {
        Self { layout, is_strict, ..Self::default() }
    }

    /// How many known names a listing would repeat, if it were made only to find a new item.
    pub(crate) fn repeated_names(&self) -> usize {
        let passed = self.waiting.len() + self.picked.len() + self.taken.len();
        passed + usize::from(self.needs_every_change()) * (self.free.len() + self.skipped.len())
    }

    pub(crate) fn has_free(&self) -> bool {
        self.free.first().is_some_and(|key| self.is_due(key))
    }

    /// Whether a change to the queue can decide what is picked next.
    pub(crate) fn needs_every_change(&self) -> bool {
        self.layout.lets_items_overtake() || (self.is_strict && !self.waiting.is_empty())
    }

    pub(crate) fn has_rivals(&self) -> bool {
        !self.taken.is_empty()
    }

    pub(crate) fn has_lost(&self) -> bool {
        !self.lost_runs.is_empty()
    }

    /// Whether others have changed the queue, and a listing has been paid for or is the cheapest way on.
    pub(crate) fn needs_listing(&self) -> bool {
        let tries = self.tries + if self.has_free() { 0 } else { self.skipped.len() };
        let names = self.free.len() + self.skipped.len() + self.waiting.len();
        // A listing sends it to the front, which must not leave its own run half done.
        let is_in_run = self.free.first().is_some_and(|it| self.is_in_own_run(it));
        (self.has_lost() || !(self.skipped.is_empty() || is_in_run))
            && tries >= (2 << self.run_bits) + names / NAMES_PER_TRY
    }

    /// A retry is left to others until `head_start` has passed since it was due, and since they last got an item done.
    fn next_retry(&self, head_start: i64) -> Option<i64> {
        let due = self.retries.first()?.0;
        Some(if head_start == 0 {
            due
        } else {
            due.max(self.rival_ended_one_at).saturating_add(head_start)
        })
    }

    pub(crate) fn next_due(&self, head_start: i64) -> Option<i64> {
        let first = self.free.first().filter(|key| !self.is_due(key));
        self.next_retry(head_start).into_iter().chain(first.map(|key| key.rank)).min()
    }

    /// A handle that is failing turns to retries only when it has nothing else.
    pub(crate) fn advance(&mut self, now: i64, head_start: i64) {
        self.now = now;
        let is_last_resort = head_start > 0 && !self.is_strict;
        while self.next_retry(head_start).is_some_and(|due| due <= now)
            && !(is_last_resort && self.has_free())
        {
            self.free.extend(self.retries.pop_first().and_then(|(_, key)| self.waiting.take(&key)));
        }
    }

    /// Takes in a listing of the queue. If its folder may be a new one, no pause that it knows of need apply.
    pub(crate) fn list_items(&mut self, names: &[String], is_same_folder: bool) {
        let mut listed: BTreeSet<_> = names.iter().filter_map(|n| self.layout.key(n)).collect();
        if [&self.free, &self.waiting, &self.taken, &self.skipped]
            .iter()
            .any(|set| !set.is_subset(&listed))
        {
            self.rival_ended_one_at = self.now;
        }
        self.waiting.retain(|key| is_same_folder && listed.remove(key));
        listed.retain(|key| !self.picked.contains(key));
        self.run_bits = (listed.len() / FEWEST_RUNS).clamp(1, LONGEST_RUN).ilog2();
        (self.free, self.tries) = (listed, 0);
        (self.taken, self.skipped, self.left_runs, self.lost_runs) = Default::default();
    }

    /// Takes in a listing of the lock path, and applies the rule.
    pub(crate) fn list_claims(&mut self, names: &[String]) {
        self.free.extend(take(&mut self.taken));
        let claimed = names.iter().filter_map(|name| self.layout.key(name));
        self.taken =
            claimed.filter(|key| self.free.remove(key) || self.skipped.remove(key)).collect();
        let lost_runs = take(&mut self.lost_runs);
        if !self.has_rivals() {
            self.take_runs_back();
            // Whoever took what was lost has gone or makes no claims, so only a listing can show how far it got.
            self.tries <<= usize::from(!lost_runs.is_empty() && self.has_free());
        } else if !lost_runs.is_empty() && self.run_bits > 0 {
            self.left_runs.extend(lost_runs);
            self.left_runs.extend(self.taken.iter().map(|key| key.sequence >> self.run_bits));
        }
    }

    pub(crate) fn apply(&mut self, change: &ChildChange) {
        let (ChildChange::Came(name) | ChildChange::Went(name)) = change;
        let Some(key) = self.layout.key(name).filter(|key| !self.picked.contains(key)) else {
            return;
        };
        let mut sets = [&mut self.free, &mut self.waiting, &mut self.taken, &mut self.skipped];
        let known_in = sets.iter_mut().find(|set| set.contains(&key));
        match (change, known_in) {
            (ChildChange::Came(_), None) => _ = self.free.insert(key),
            (ChildChange::Went(_), Some(set)) => {
                (_, self.rival_ended_one_at) = (set.remove(&key), self.now)
            }
            _ => {}
        }
    }

    /// The item to claim next. In strict order that is the head of the queue, or none.
    pub(crate) fn pick(&mut self) -> Option<Key> {
        if self.is_strict || !self.has_free() {
            self.take_runs_back();
        }
        while self.free.first().is_some_and(|key| self.is_left_to_rivals(key)) {
            self.skipped.extend(self.free.pop_first());
        }
        let first = self.free.first().filter(|key| self.is_due(key))?;
        let is_ahead = |set: &BTreeSet<Key>| set.first().is_some_and(|key| key < first);
        if self.is_strict && [&self.picked, &self.taken, &self.waiting].into_iter().any(is_ahead) {
            return None;
        }
        self.tries += 1;
        self.free.pop_first().inspect(|key| _ = self.picked.insert(key.clone()))
    }

    pub(crate) fn settle(&mut self, key: Key, state: ItemState) {
        self.picked.remove(&key);
        self.has_lost_last = matches!(state, ItemState::Missing | ItemState::Taken);
        if !self.has_lost_last {
            self.last_won = key.sequence;
        } else if state == ItemState::Taken
            || !self.is_in_own_run(&key)
            || key.sequence >= self.last_won
        {
            // An earlier item of its run is that of a rival who has left the run, so one of them must stay.
            self.lost_runs.insert(key.sequence >> self.run_bits);
        }
        match state {
            ItemState::Free => _ = self.free.insert(key),
            ItemState::FreeAt(due) => {
                _ = (self.waiting.insert(key.clone()), self.retries.insert((due, key)))
            }
            ItemState::Taken => _ = self.taken.insert(key),
            ItemState::Missing => self.rival_ended_one_at = self.now,
            ItemState::Done => {}
        }
    }

    fn is_in_own_run(&self, key: &Key) -> bool {
        key.sequence >> self.run_bits == self.last_won >> self.run_bits
    }

    fn is_due(&self, key: &Key) -> bool {
        self.layout != Layout::Delayed || key.rank <= self.now
    }

    /// An item is skipped only for one that is as urgent.
    fn is_left_to_rivals(&self, key: &Key) -> bool {
        let run = key.sequence >> self.run_bits;
        let mut later = self.free.range(key..).skip_while(|it| it.sequence >> self.run_bits == run);
        let is_as_urgent = |next: &Key| {
            self.is_due(next) && (self.layout == Layout::Delayed || next.rank == key.rank)
        };
        self.left_runs.contains(&run) && later.next().is_some_and(is_as_urgent)
    }

    fn take_runs_back(&mut self) {
        self.left_runs.clear();
        self.free.extend(take(&mut self.skipped));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::layout::priority_stem;

    fn of(layout: Layout, stem: impl Fn(usize) -> String) -> (Backlog, Vec<String>) {
        let names: Vec<_> = (0..1000).map(|n| format!("{}{n:010}", stem(n))).collect();
        let mut backlog = Backlog::new(layout, false);
        backlog.list_items(&names, true);
        (backlog, names)
    }

    /// Picks an item, ends it in `state`, and gives its number.
    fn try_one(backlog: &mut Backlog, state: ItemState, claims: &[String]) -> u64 {
        let key = backlog.pick().unwrap();
        backlog.settle(key.clone(), state);
        backlog.list_claims(claims);
        key.sequence
    }

    #[test]
    fn runs_are_left_only_to_rivals_that_hold_something_and_only_until_a_listing_is_paid_for() {
        let (mut backlog, names) = of(Layout::Fifo, |_| "queue-".into());
        let rival = &names[40..41];
        assert_eq!(try_one(&mut backlog, ItemState::Missing, &[]), 0);
        assert_eq!(try_one(&mut backlog, ItemState::Missing, rival), 1);
        assert_eq!(try_one(&mut backlog, ItemState::Done, &[]), 64);
        assert_eq!(try_one(&mut backlog, ItemState::Missing, rival), 2);
        let tries = (0..).find(|_| {
            try_one(&mut backlog, ItemState::Done, rival) >= 64 && backlog.needs_listing()
        });
        assert!(tries < Some(3 * LONGEST_RUN + 1000 / NAMES_PER_TRY), "{tries:?}");
    }

    #[test]
    fn urgent_items_are_not_skipped_for_others() {
        let (mut backlog, names) = of(Layout::ByPriority, |n| priority_stem((n >= 20).into()));
        try_one(&mut backlog, ItemState::Taken, &names[..1]);
        assert_eq!(try_one(&mut backlog, ItemState::Done, &names[..1]), 1);
    }
}
