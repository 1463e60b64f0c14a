//! The barriers. Nobody may pass early, and after healing nobody may wait for ever.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use anyhow::{Result, bail, ensure};
use futures_util::future::BoxFuture;
use zk_recipes::barrier::{Barrier, DoubleBarrier};
use zk_recipes::lock;

use super::Scenario;
use super::views::Views;
use crate::plot::eventually;
use crate::run::{Run, one_in};
use crate::worker::Worker;

fn created(run: &Run, path: &str) -> Option<i64> {
    run.sim.tree().get(path).map(|node| node.stat.czxid)
}

pub struct Single;

impl Single {
    const PATH: &str = "/barrier";

    async fn set_and_remove(self: Arc<Self>, worker: Worker) -> Result<()> {
        let barrier = Barrier::new(&worker.client, Self::PATH);
        if !worker.run.is_healed() {
            barrier.set().await?;
            worker.note("has set the barrier");
            worker.run.pause().await;
        }
        Ok(barrier.remove().await?)
    }

    async fn wait(self: Arc<Self>, worker: Worker) -> Result<()> {
        let before = created(&worker.run, Self::PATH);
        Barrier::new(&worker.client, Self::PATH).wait().await?;
        worker.note("passes the barrier");
        ensure!(
            before.is_none() || before != created(&worker.run, Self::PATH),
            "it passed a barrier that was set all along"
        );
        Ok(())
    }
}

impl Scenario for Single {
    fn start(self: Arc<Self>, worker: &Worker) {
        if worker.name() == "w0" {
            worker.keep("barrier", &self, Self::set_and_remove);
        }
        worker.repeat("barrier wait", &self, Self::wait);
    }
}

/// All the workers go through rounds on one path. Each also waits at a barrier for two that nobody else knows.
#[derive(Default)]
pub struct Double {
    /// The nodes of the members that have entered and not begun to leave, with their czxids.
    working: Views<BTreeMap<String, i64>>,
    through_since_healing: Mutex<BTreeSet<String>>,
}

impl Double {
    const PATH: &str = "/double";

    async fn round(self: Arc<Self>, worker: Worker) -> Result<()> {
        let (run, is_after_healing) = (&worker.run, worker.run.is_healed());
        let barrier = DoubleBarrier::new(&worker.client, Self::PATH, run.settings.workers);
        let entered = barrier.enter().await?;
        worker.note("has entered");
        let working = self.working.show(&worker, worker.nodes_under(Self::PATH));
        run.pause().await;
        drop(working);
        // Only those who were there when the round began are certain to be waited for.
        let began = created(run, "/double/ready").unwrap_or(0);
        let others = self.working.current();
        let others: Vec<_> =
            others.into_iter().map(|(who, it)| (who, Arc::downgrade(&it))).collect();
        worker.note("begins to leave");
        entered.leave().await?;
        worker.note("has left");
        for (other, nodes) in others {
            for (path, czxid) in nodes.upgrade().iter().flat_map(|nodes| nodes.iter()) {
                let is_awaited = *czxid < began && created(run, path) == Some(*czxid);
                ensure!(!is_awaited, "it left while {other} was still working");
            }
        }
        if is_after_healing {
            self.through_since_healing.lock().unwrap().insert(worker.name().to_owned());
        }
        Ok(())
    }

    async fn wait_alone(path: Arc<String>, worker: Worker) -> Result<()> {
        // A client keeps a session that it has given up open while a guard is left. If the servers
        // revive that session, the member's old node is still there when it enters again.
        let _guard = lock::Mutex::new(&worker.client, format!("{path}-lock")).lock().await?;
        let barrier = DoubleBarrier::new(&worker.client, &*path, 2);
        tokio::select! {
            biased;
            entered = barrier.enter() => {
                let _entered = entered?;
                bail!("it passed a barrier for two alone")
            }
            () = worker.stay() => Ok(()),
        }
    }
}

impl Scenario for Double {
    fn start(self: Arc<Self>, worker: &Worker) {
        worker.keep("double barrier", &self, Self::round);
        if one_in(2) {
            // A killed process does count until its session expires, so its successor needs another path.
            let path = Arc::new(format!("{}/alone", worker.home()));
            worker.keep("lone barrier", &path, Self::wait_alone);
        }
    }

    fn check_settled<'a>(&'a self, run: &'a Arc<Run>) -> BoxFuture<'a, Result<()>> {
        Box::pin(eventually(run, || {
            let through = self.through_since_healing.lock().unwrap();
            ensure!(
                through.len() == run.settings.workers,
                "only {through:?} get through the double barrier, which has {:?}",
                run.sim.tree().children(Self::PATH)
            );
            Ok(())
        }))
    }
}
