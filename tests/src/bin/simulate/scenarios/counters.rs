//! Counters and shared values, changed by single tasks and by crowds. A change is applied once if it was
//! acknowledged, not at all if it was refused, and never twice.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use anyhow::{Result, ensure};
use futures_util::future::BoxFuture;
use zk_recipes::counter::{AtomicCounter, CachedCounter, SharedValue};

use super::Scenario;
use super::views::Views;
use crate::plot::eventually;
use crate::run::{Run, one_in};
use crate::worker::Worker;

#[derive(Default)]
pub struct Counter(Mutex<Increments>);

#[derive(Default)]
struct Increments {
    /// Those that have begun, and are not known to have failed.
    possible: i64,
    results: BTreeSet<i64>,
}

impl Counter {
    const PATH: &str = "/counters/counter";

    fn highest(&self) -> i64 {
        self.0.lock().unwrap().results.last().copied().unwrap_or(0)
    }

    async fn step(self: Arc<Self>, worker: Worker) -> Result<()> {
        if one_in(4) {
            let least = self.highest();
            let value = AtomicCounter::<i64>::new(&worker.client, Self::PATH).get().await?;
            ensure!(value >= least, "it read {value} after {least} was acknowledged");
        }
        if one_in(16) {
            return worker.crowd(&self, Self::increment).await;
        }
        self.increment(worker).await
    }

    async fn increment(self: Arc<Self>, worker: Worker) -> Result<()> {
        let least = self.highest();
        self.0.lock().unwrap().possible += 1;
        let outcome = AtomicCounter::<i64>::new(&worker.client, Self::PATH).increment().await;
        let mut increments = self.0.lock().unwrap();
        increments.possible -=
            i64::from(outcome.as_ref().is_err_and(|it| !it.is_outcome_unknown()));
        let value = outcome?;
        worker.note(format_args!("counts to {value}"));
        ensure!(increments.results.insert(value), "two increments gave {value}");
        ensure!(value > least, "an increment gave {value} after one had given {least}");
        Ok(())
    }
}

impl Scenario for Counter {
    fn start(self: Arc<Self>, worker: &Worker) {
        (0..fastrand::u8(1..=3)).for_each(|_| worker.repeat("counter", &self, Self::step));
    }

    fn check(&self, run: &Run) -> Result<()> {
        let data = run.sim.tree().get(Self::PATH).map(|node| node.value).unwrap_or_default();
        let value = data.as_ref().try_into().map_or(0, i64::from_be_bytes);
        let range = self.highest()..=self.0.lock().unwrap().possible;
        ensure!(range.contains(&value), "the counter is {value}, and should be in {range:?}");
        Ok(())
    }
}

/// A list to which each change adds its own number. Unlike a count, it shows which changes were applied.
#[derive(Default)]
pub struct SharedList {
    /// By number: whether the change was applied, if its caller was told.
    outcomes: Mutex<Vec<Option<bool>>>,
    copies: Views<SharedValue<String>>,
}

impl SharedList {
    const PATH: &str = "/counters/list";

    async fn open(self: Arc<Self>, worker: Worker) -> Result<()> {
        let copy = SharedValue::open(&worker.client, Self::PATH, "").await?;
        let _shown = self.copies.show(&worker, copy);
        std::future::pending().await
    }

    async fn step(self: Arc<Self>, worker: Worker) -> Result<()> {
        if one_in(16) {
            return worker.crowd(&self, Self::append).await;
        }
        self.append(worker).await
    }

    async fn append(self: Arc<Self>, worker: Worker) -> Result<()> {
        let number = {
            let mut outcomes = self.outcomes.lock().unwrap();
            outcomes.push(None);
            outcomes.len() - 1
        };
        let add = |list: String| format!("{list} {number}");
        let copy = self.copies.own(&worker);
        let outcome = match copy {
            Some(copy) if one_in(3) => match copy.get() {
                Ok(seen) => copy.try_set(&seen, add(seen.value.clone())).await,
                Err(error) => Err(error),
            },
            Some(copy) if one_in(2) => copy.update(add).await.map(|_| true),
            _ => {
                let change = |list: Option<String>| Ok(add(list.unwrap_or_default()));
                worker.client.update(Self::PATH, change).await.map(|_| true)
            }
        };
        let is_applied = match &outcome {
            Ok(is_applied) => Some(*is_applied),
            Err(error) => (!error.is_outcome_unknown()).then_some(false),
        };
        worker.note(format_args!("appends {number}: {is_applied:?}"));
        self.outcomes.lock().unwrap()[number] = is_applied;
        Ok(outcome.map(drop)?)
    }

    fn check_list(&self, run: &Run) -> Result<()> {
        let data = run.sim.tree().get(Self::PATH).map(|node| node.value).unwrap_or_default();
        let (list, mut applied) = (std::str::from_utf8(&data)?, BTreeSet::new());
        for number in list.split_whitespace() {
            ensure!(applied.insert(number.parse::<usize>()?), "{number} was appended twice");
        }
        for (number, told) in self.outcomes.lock().unwrap().iter().enumerate() {
            let is_true = told.is_none_or(|told| told == applied.contains(&number));
            ensure!(is_true, "the caller that appended {number} was wrongly told {told:?}");
        }
        for (worker, copy) in self.copies.of_all(run)? {
            ensure!(copy.get()?.value == list, "the copy of {worker} is out of date");
        }
        Ok(())
    }
}

impl Scenario for SharedList {
    fn start(self: Arc<Self>, worker: &Worker) {
        worker.keep("shared value", &self, Self::open);
        (0..fastrand::u8(1..=2)).for_each(|_| worker.repeat("append", &self, Self::step));
    }

    fn check_settled<'a>(&'a self, run: &'a Arc<Run>) -> BoxFuture<'a, Result<()>> {
        Box::pin(eventually(run, || self.check_list(run)))
    }
}

/// Numbers from blocks, none of which may be given out twice.
#[derive(Default)]
pub struct Blocks(Mutex<BTreeSet<i64>>);

impl Scenario for Blocks {
    fn start(self: Arc<Self>, worker: &Worker) {
        let counter = CachedCounter::<i64>::new(&worker.client, "/counters/blocks", 3);
        let state = Arc::new((self, counter));
        for _ in 0..2 {
            worker.repeat("next number", &state, async |state, worker| {
                let number = state.1.next().await?;
                worker.note(format_args!("gets number {number}"));
                ensure!(state.0.0.lock().unwrap().insert(number), "{number} was given out twice");
                Ok(())
            });
        }
    }
}
