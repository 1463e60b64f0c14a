//! One handle's picture of the queue, from which it picks the item to claim next. The picture may be
//! out of date, which costs a request but no safety: only a claim decides.
//!
//! Quick consumers that all tried the first item would mostly lose. So they cut the backlog into runs
//! by sequence number, and one that meets a rival in a run skips that run for a while.

use std::collections::BTreeSet;
use std::mem::take;
use std::time::Duration;

use zk_recipes_core::recipe::Instant;

use crate::layout::{Key, Layout};

/// A consumer that needs longer for an item gains little from skipping, and keeps to the order.
const QUICK: Duration = Duration::from_millis(50);
const RIVALS_LAST: Duration = Duration::from_secs(2);
const LONGEST_RUN: usize = 32;
/// A backlog is cut into at least this many runs, so that a short one is shared item by item.
const FEWEST_RUNS: usize = 16;
/// How many runs are looked at in one flight.
const SAMPLED_RUNS: usize = 16;
/// A consumer chooses among this many free runs.
const SPREAD: u64 = 4;
/// About this many names in a listing cost as much as one request.
const NAMES_PER_REQUEST: usize = 64;
const SHORTEST_SKIP: Duration = Duration::from_millis(100);
const SKIP_PER_ITEM: Duration = Duration::from_micros(100);

/// What came of an item that was picked.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ItemState {
    /// It can be taken again.
    Free,
    /// It can be taken from this time, in milliseconds since 1970.
    FreeAt(i64),
    /// This handle has removed it.
    Done,
    /// It had gone already.
    Missing,
    /// A rival has it, or has had it since it was read.
    Contested,
}

pub(crate) struct Backlog {
    layout: Layout,
    ready: BTreeSet<Key>,
    /// Items that are not due yet, by their time.
    waiting: BTreeSet<(i64, Key)>,
    /// Items that a rival has claimed, or this handle has picked.
    claimed: BTreeSet<Key>,
    skipped: BTreeSet<Key>,
    skipped_until: Instant,
    rivals_until: Instant,
    is_quick: bool,
    /// Items found missing since the last listing.
    missing: usize,
    needs_sample: bool,
    /// Whether a claim was refused since they were listed. No watch need fire for that: the rival may
    /// be another task of this client, whose request is withdrawn.
    pub(crate) doubts_claims: bool,
    /// Items lost to rivals since one was won.
    pub(crate) losses: u32,
    /// Items that are picked and not settled yet.
    pub(crate) out: usize,
    /// How many times the server has been asked whether there are new items.
    pub(crate) checks: u64,
}

impl Backlog {
    pub(crate) fn new(layout: Layout) -> Self {
        Self {
            layout,
            ready: BTreeSet::new(),
            waiting: BTreeSet::new(),
            claimed: BTreeSet::new(),
            skipped: BTreeSet::new(),
            skipped_until: Instant::default(),
            rivals_until: Instant::default(),
            is_quick: true,
            missing: 0,
            needs_sample: false,
            doubts_claims: false,
            losses: 0,
            out: 0,
            checks: 0,
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.ready.len() + self.waiting.len() + self.claimed.len() + self.skipped.len()
    }

    pub(crate) fn first(&self) -> Option<&Key> {
        self.ready.first()
    }

    pub(crate) fn has_skipped(&self) -> bool {
        !self.skipped.is_empty()
    }

    pub(crate) fn has_claimed(&self) -> bool {
        !self.claimed.is_empty()
    }

    pub(crate) fn has_rivals(&self, now: Instant) -> bool {
        now < self.rivals_until
    }

    /// Whether an item has just gone to a rival whose claims it has not met.
    pub(crate) fn suspects_rivals(&self, now: Instant) -> bool {
        self.needs_sample && !self.has_rivals(now)
    }

    pub(crate) fn next_due(&self) -> Option<i64> {
        self.waiting.first().map(|(due, _)| *due)
    }

    /// Takes in a listing of the queue, and gives the number of its items that were known already.
    pub(crate) fn list_items(&mut self, names: &[String]) -> usize {
        let mut listed: BTreeSet<_> = names.iter().filter_map(|n| self.layout.key(n)).collect();
        self.waiting.retain(|(_, key)| listed.remove(key));
        self.claimed.retain(|key| listed.remove(key));
        let known = self.ready.intersection(&listed).count() + self.waiting.len();
        (self.ready, self.missing, self.needs_sample) = (listed, 0, false);
        self.skipped.clear();
        if self.layout == Layout::Delayed {
            self.waiting.extend(take(&mut self.ready).into_iter().map(|key| (key.rank, key)));
        }
        known + self.claimed.len()
    }

    /// Takes in a listing of the lock path.
    pub(crate) fn list_claims(&mut self, names: &[String], now: Instant) {
        let listed: BTreeSet<_> = names.iter().filter_map(|name| self.layout.key(name)).collect();
        self.doubts_claims = false;
        let ended = Vec::from_iter(self.claimed.difference(&listed).cloned());
        for key in ended {
            self.claimed.remove(&key);
            self.ready.insert(key.clone());
            // A quick rival has most likely acked it, and looking would cost a request.
            self.skip_run(&key, now);
        }
        for key in listed {
            if self.ready.remove(&key) || self.skipped.remove(&key) {
                self.meet_rival(now);
                self.skip_run(&key, now);
                self.claimed.insert(key);
            }
        }
    }

    /// Makes ready the items whose time has come.
    pub(crate) fn release_due(&mut self, wall_millis: i64) {
        while self.next_due().is_some_and(|due| due <= wall_millis) {
            self.ready.extend(self.waiting.pop_first().map(|(_, key)| key));
        }
    }

    /// Whether so many items have gone, or may have, that a listing is cheaper than asking for each.
    /// Otherwise it gives skipped items their turn, if that has come.
    pub(crate) fn review(&mut self, now: Instant) -> bool {
        let is_their_turn = self.ready.is_empty() || !self.is_quick || now >= self.skipped_until;
        let doubtful = self.missing + if is_their_turn { self.skipped.len() } else { 0 };
        if doubtful > SAMPLED_RUNS.max(self.len() / NAMES_PER_REQUEST) {
            return true;
        }
        if is_their_turn {
            self.ready.extend(take(&mut self.skipped));
        }
        false
    }

    pub(crate) fn pick(&mut self) -> Option<Key> {
        let key = self.ready.pop_first()?;
        self.claimed.insert(key.clone());
        self.out += 1;
        Some(key)
    }

    pub(crate) fn settle(&mut self, key: Key, state: ItemState, now: Instant) {
        self.out -= 1;
        self.claimed.remove(&key);
        self.ready.remove(&key);
        match state {
            ItemState::Free => drop(self.ready.insert(key)),
            ItemState::FreeAt(due) => drop(self.waiting.insert((due, key))),
            ItemState::Done => {}
            ItemState::Missing => {
                (self.missing, self.needs_sample) = (self.missing + 1, true);
                self.skip_run(&key, now);
            }
            ItemState::Contested => {
                (self.needs_sample, self.doubts_claims) = (true, true);
                self.meet_rival(now);
                self.skip_run(&key, now);
                self.claimed.insert(key);
            }
        }
    }

    pub(crate) fn note_pace(&mut self, held_for: Duration) {
        self.is_quick = held_for < QUICK;
    }

    /// After a miss, the first item of each of the next runs, to be looked at together.
    pub(crate) fn sample(&mut self, now: Instant) -> Vec<Key> {
        if !take(&mut self.needs_sample) {
            return Vec::new();
        }
        let (length, mut last) = (self.run_length(now), None);
        let starts_run =
            |key: &&Key| last.replace(key.sequence / length) != Some(key.sequence / length);
        self.ready.iter().filter(starts_run).take(SAMPLED_RUNS).cloned().collect()
    }

    /// Takes in the version of a sampled item, which every claim by Rust raises.
    pub(crate) fn sampled(&mut self, key: &Key, version: Option<i32>, now: Instant) {
        if version.is_none() && self.ready.remove(key) {
            self.missing += 1;
        }
        if version != Some(0) {
            self.skip_run(key, now);
        }
    }

    /// Skips a few free runs by chance, as rivals that have just sampled have found the same ones.
    pub(crate) fn spread(&mut self, random: u64, now: Instant) {
        for _ in 0..random % SPREAD {
            let Some(first) = self.first().cloned() else { return };
            self.skip_run(&first, now);
        }
    }

    fn meet_rival(&mut self, now: Instant) {
        (self.rivals_until, self.losses) = (now + RIVALS_LAST, self.losses.saturating_add(1));
    }

    /// A power of two, so that consumers whose pictures differ a little cut in the same places.
    fn run_length(&self, now: Instant) -> u64 {
        if self.is_quick && self.has_rivals(now) {
            1 << (self.ready.len() / FEWEST_RUNS).clamp(1, LONGEST_RUN).ilog2()
        } else {
            1
        }
    }

    /// Sets aside the items of the run that `key` is in.
    fn skip_run(&mut self, key: &Key, now: Instant) {
        let length = self.run_length(now);
        let is_in_run =
            |other: &&Key| length > 1 && other.sequence / length == key.sequence / length;
        let earlier = self.ready.range(..key).rev().take_while(is_in_run);
        let mut run = Vec::from_iter(earlier.filter(|other| other.rank == key.rank).cloned());
        let mut later = self.ready.range(key..).peekable();
        run.extend(std::iter::from_fn(|| later.next_if(is_in_run)).cloned());
        // Urgent items are worth a race: they are never skipped for those of a lower priority.
        let is_as_good = |next: &&Key| self.layout != Layout::ByPriority || next.rank == key.rank;
        if run.is_empty() || !later.peek().is_some_and(is_as_good) {
            return;
        }
        if self.skipped.is_empty() {
            let items = self.len().try_into().unwrap_or(u32::MAX);
            self.skipped_until = now + SKIP_PER_ITEM.saturating_mul(items).max(SHORTEST_SKIP);
        }
        for key in run {
            self.ready.remove(&key);
            self.skipped.insert(key);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::layout::priority_stem;

    const NOW: Instant = Instant::from_start(Duration::from_secs(1));

    fn of(layout: Layout, stem: impl Fn(usize) -> String) -> Backlog {
        let mut backlog = Backlog::new(layout);
        backlog.list_items(&(0..1000).map(|n| format!("{}{n:010}", stem(n))).collect::<Vec<_>>());
        backlog
    }

    fn next_after(backlog: &mut Backlog, state: ItemState) -> u64 {
        let key = backlog.pick().unwrap();
        backlog.settle(key, state, NOW);
        backlog.first().unwrap().sequence
    }

    #[test]
    fn only_a_quick_consumer_with_rivals_skips_and_not_for_long() {
        let mut backlog = of(Layout::Fifo, |_| "queue-".into());
        assert_eq!(next_after(&mut backlog, ItemState::Missing), 1);
        backlog.note_pace(QUICK);
        assert_eq!(next_after(&mut backlog, ItemState::Contested), 2);
        backlog.note_pace(Duration::ZERO);
        assert_eq!(next_after(&mut backlog, ItemState::Contested), 32);
        assert!(!backlog.review(NOW) && backlog.review(NOW + SHORTEST_SKIP));
    }

    #[test]
    fn urgent_items_are_not_skipped_for_others() {
        let mut backlog = of(Layout::ByPriority, |n| priority_stem((n >= 20).into()));
        assert_eq!(next_after(&mut backlog, ItemState::Contested), 1);
    }
}
