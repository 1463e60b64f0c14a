//! Shards and worker ids. After healing the shards must be even, and a visitor's join and leave may move only
//! those that it is given.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use futures_util::future::BoxFuture;
use tokio::time::sleep;
use zk_recipes::shard::{OwnerCache, Shard, Shards, WorkerIds};
use zk_recipes_tests::split::{Split, check_even, check_sticky};

use super::views::Views;
use super::{Scenario, acquire};
use crate::holds::Claim;
use crate::plot::eventually;
use crate::run::{Run, one_in, pick};
use crate::worker::Worker;

const PATH: &str = "/shards";
const VISITOR: &str = "visitor";

pub struct Fleet {
    count: u32,
    grace: Duration,
    owners: Views<OwnerCache>,
}

fn resource(index: u32) -> String {
    format!("shard {index}")
}

impl Fleet {
    pub fn new(run: &Run) -> Self {
        let grace = run.up_to(pick([0.0, 0.0, 1.0]));
        Self { count: pick([1, 3, 5, 7]), grace, owners: Views::default() }
    }

    async fn join(self: Arc<Self>, worker: Worker) -> Result<()> {
        let shards = Shards::new(&worker.client, PATH, self.count)
            .restart_grace(self.grace)
            .drain_limit(worker.run.settings.session_timeout);
        let own = worker.clone();
        let work = move |shard: Shard| {
            let worker = own.clone();
            async move {
                // It works on while it drains, so that a move that does not wait would show.
                let drained = async {
                    shard.draining().await;
                    worker.run.pause().await;
                };
                let claim = Claim::exclusive(resource(shard.index()), &shard);
                worker.check(worker.hold_until(claim, &shard, drained).await);
            }
        };
        let shutdown = async {
            worker.stay().await;
            worker.stay().await;
            worker.note("leaves the fleet");
        };
        worker.note("joins the fleet");
        Ok(shards.run_until(worker.name(), shutdown, work).await?)
    }

    async fn observe(self: Arc<Self>, worker: Worker) -> Result<()> {
        let owners = Shards::new(&worker.client, PATH, self.count).observer().follow()?;
        let _shown = self.owners.show(&worker, owners);
        std::future::pending().await
    }

    /// Waits until the workers and these `others` share the shards evenly, and the observer knows it.
    async fn even_split(&self, run: &Run, others: &[&str]) -> Result<Split> {
        let workers = (0..run.settings.workers).map(|index| format!("w{index}"));
        let members = workers.chain(others.iter().map(|name| name.to_string()));
        let empty: Split = members.map(|name| (name, BTreeSet::new())).collect();
        let check = || {
            let observer = self.owners.current().pop_first().context("nobody observes")?.1;
            let mut split = empty.clone();
            for index in 0..self.count {
                let holder = run.holds.holders(&resource(index)).pop();
                let seen = observer.owner(index).map(|owner| owner.id);
                ensure!(seen == holder, "{holder:?} has shard {index}, and not {seen:?}");
                holder.into_iter().for_each(|it| _ = split.entry(it).or_default().insert(index));
            }
            check_even(&split, self.count).map(|()| split)
        };
        eventually(run, check).await
    }

    async fn check_moves(&self, run: &Arc<Run>) -> Result<()> {
        // Until the sessions of the dead have expired, a split may be even by chance.
        sleep(run.settings.session_timeout * 4 + self.grace).await;
        let before = self.even_split(run, &[]).await?;
        let tokens = || (0..self.count).map(|index| run.holds.last_token(&resource(index)));
        let first_tokens: Vec<_> = tokens().collect();

        run.note("a visitor joins the fleet");
        let client = run.sim.process(VISITOR).connect().await?;
        let shared = Arc::clone(run);
        let work = move |shard: Shard| {
            let claim = Claim::exclusive(resource(shard.index()), &shard);
            shared
                .holds
                .grant(&shared, VISITOR, &claim, &shard)
                .unwrap_or_else(|it| shared.fail(it));
            async move { shard.draining().await }
        };
        let mut during = Err(anyhow!("the visitor never settled"));
        let settled = async { during = self.even_split(run, &[VISITOR]).await };
        Shards::new(&client, PATH, self.count).run_until(VISITOR, settled, work).await?;
        client.close().await;

        let (mut during, after) = (during?, self.even_split(run, &[]).await?);
        let moved = during.remove(VISITOR).unwrap_or_default();
        for (index, (first, last)) in (0..).zip(first_tokens.into_iter().zip(tokens())) {
            ensure!(first == last || moved.contains(&index), "shard {index} paused needlessly");
        }
        check_sticky(&before, &during, &after)
    }
}

impl Scenario for Fleet {
    fn start(self: Arc<Self>, worker: &Worker) {
        worker.keep("shards", &self, Self::join);
        if worker.name() == "w0" {
            worker.keep("shard observer", &self, Self::observe);
        }
    }

    fn check_settled<'a>(&'a self, run: &'a Arc<Run>) -> BoxFuture<'a, Result<()>> {
        Box::pin(self.check_moves(run))
    }
}

pub struct Numbers {
    limit: u32,
}

impl Numbers {
    pub fn new() -> Self {
        Self { limit: fastrand::u32(1..=4) }
    }

    async fn step(self: Arc<Self>, worker: Worker) -> Result<()> {
        let ids = WorkerIds::new(&worker.client, "/ids", self.limit);
        let id = acquire!(worker, ids.acquire / try_acquire / acquire_timeout());
        ensure!(id.number() < self.limit, "{} is not below {}", id.number(), self.limit);
        worker.hold(Claim::exclusive(format!("id {}", id.number()), &id), &id).await?;
        if one_in(2) {
            id.release().await?;
        }
        Ok(())
    }
}

impl Scenario for Numbers {
    fn start(self: Arc<Self>, worker: &Worker) {
        (0..fastrand::u8(1..=2)).for_each(|_| worker.repeat("worker id", &self, Self::step));
    }
}
