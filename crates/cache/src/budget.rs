//! Shares a rate of background reads between all the caches of one client.
//!
//! Caches wait in one line, and each turn is paid for when it begins. So a cache that is dropped while
//! it waits costs the others nothing, and one that is new goes to the back.

use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use tokio_util::task::AbortOnDropHandle;
use zk_recipes_core::Client;
use zk_recipes_core::internal::{Local, lock};
use zk_recipes_core::recipe::{Instant, now, sleep, spawn};

/// The paths to read in one turn, and the time that they take at the budget's rate.
#[derive(Default)]
pub(crate) struct Slice {
    pub(crate) paths: Vec<String>,
    pub(crate) cost: Duration,
}

#[derive(Default)]
struct Budget {
    /// Fair, so turns come in the order of asking.
    line: tokio::sync::Mutex<()>,
    /// When all turns so far will have been paid off.
    clear_at: Mutex<Instant>,
}

/// One cache's use of a budget.
pub(crate) struct Share {
    client: Client,
    budget: Local<Budget>,
    /// The pause between this cache's turns, and the most that the budget lets caches spend at once.
    interval: Duration,
    due_at: Instant,
    /// A task waits in line, since a cache that is busy reading would hold up all behind it.
    waiting: Option<AbortOnDropHandle<Slice>>,
    granted: Option<Slice>,
}

impl Share {
    pub(crate) fn new(
        client: &Client,
        name: &str,
        interval: Duration,
        first_after: Duration,
    ) -> Self {
        Self {
            client: client.clone(),
            budget: client.local_of_all_views(name),
            interval,
            due_at: now(client) + first_after,
            waiting: None,
            granted: None,
        }
    }

    /// Waits until there is a turn to [`take`](Self::take). It keeps its place if it is cancelled.
    pub(crate) async fn wait(&mut self, next_slice: impl FnOnce() -> Slice) {
        if self.granted.is_some() {
            return;
        }
        let left = self.due_at - now(&self.client);
        if !left.is_zero() {
            sleep(&self.client, left).await;
        }
        let waiting = self.waiting.get_or_insert_with(|| {
            let turn =
                wait_in_line(self.client.clone(), self.budget.clone(), self.interval, next_slice());
            AbortOnDropHandle::new(spawn(&self.client, turn))
        });
        self.granted = Some(waiting.await.unwrap_or_default());
        (self.waiting, self.due_at) = (None, now(&self.client) + self.interval);
    }

    pub(crate) fn take(&mut self) -> Option<Slice> {
        self.granted.take()
    }

    pub(crate) fn give_up_turn(&mut self) {
        (self.waiting, self.granted) = (None, None);
    }

    /// Pays for a turn that has cost more than was expected.
    pub(crate) fn pay_extra(&self, cost: Duration) {
        self.budget.pay(now(&self.client), cost);
    }
}

async fn wait_in_line(
    client: Client,
    budget: Local<Budget>,
    most: Duration,
    slice: Slice,
) -> Slice {
    let _first = budget.line.lock().await;
    loop {
        let debt = *budget.clear_at() - now(&client);
        match debt.saturating_sub(most.saturating_sub(slice.cost)) {
            Duration::ZERO => break,
            excess => sleep(&client, excess).await,
        }
    }
    budget.pay(now(&client), slice.cost);
    slice
}

impl Budget {
    fn pay(&self, now: Instant, cost: Duration) {
        let mut clear_at = self.clear_at();
        *clear_at = now.max(*clear_at) + cost;
    }

    fn clear_at(&self) -> MutexGuard<'_, Instant> {
        lock(&self.clear_at)
    }
}
