//! A scheduled job, on workers whose clocks are wrong and jump, and which may disagree about its period.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use futures_util::future::BoxFuture;
use tokio::time::sleep;
use zk_recipes::schedule::{Missed, RunOutcome, Schedule, ScheduleControl, Tick};

use super::Scenario;
use crate::holds::Claim;
use crate::run::{Run, one_in, pick};
use crate::worker::Worker;

const PATH: &str = "/cron/job";

pub struct Job {
    period: Duration,
    /// That of one worker, as in a deploy.
    other_period: Duration,
    missed: Missed,
    max_tries: u32,
    /// Each tick with its try.
    started: Mutex<BTreeSet<(SystemTime, u32)>>,
}

impl Job {
    pub fn new(run: &Run) -> Self {
        let period = run.settings.session_timeout / pick([1, 2]);
        Self {
            period,
            other_period: period * pick([1, 1, 2, 3]),
            missed: pick([Missed::RunLatest, Missed::Skip, Missed::CatchUp(3)]),
            max_tries: pick([1, 1, 3]),
            started: Mutex::default(),
        }
    }

    async fn run(self: Arc<Self>, worker: Worker) -> Result<()> {
        let period = if worker.name() == "w1" { self.other_period } else { self.period };
        let job = Schedule::every(&worker.client, PATH, period)?
            .if_missed(self.missed)
            .max_tries(self.max_tries);
        let work = async |tick: Tick| {
            worker.check(self.note_start(&worker, &tick));
            worker.check(worker.hold(Claim::exclusive(PATH, &tick), &tick).await);
            if one_in(5) && !worker.run.is_healed() { Err("the job has failed") } else { Ok(()) }
        };
        Ok(job.run_until(worker.stay(), work).await?)
    }

    fn note_start(&self, worker: &Worker, tick: &Tick) -> Result<()> {
        let start = (tick.due(), tick.try_number());
        ensure!(tick.due() <= worker.run.sim.wall_clock(), "{start:?} has started early");
        ensure!(
            start.1 <= self.max_tries && self.started.lock().unwrap().insert(start),
            "{start:?} has started again"
        );
        Ok(())
    }

    async fn jump(self: Arc<Self>, worker: Worker) -> Result<()> {
        let (now, error) = (worker.run.sim.wall_clock(), worker.run.up_to(pick([0.3, 3.0, 1e5])));
        worker.process().set_wall_clock(if one_in(2) { now + error } else { now - error });
        worker.run.pauses().await;
        Ok(())
    }

    /// Once all is mended every tick runs, though the clocks stay wrong.
    async fn check_ticks(&self, run: &Run) -> Result<()> {
        sleep(run.settings.session_timeout * 4 + Duration::from_secs(10)).await;
        let from = run.sim.wall_clock();
        sleep(self.period * 9).await;
        let is_due = |(due, _): &&(SystemTime, u32)| (from..from + self.period * 8).contains(due);
        let count = self.started.lock().unwrap().iter().filter(is_due).count();
        ensure!(count == 8, "{count} of 8 ticks have run");
        let client = run.sim.process("operator").connect().await?;
        let status = ScheduleControl::new(&client, PATH).status().await?;
        client.close().await;
        ensure!(
            status.runs[1..6].iter().all(|it| it.outcome == RunOutcome::Succeeded),
            "{status:?}"
        );
        Ok(())
    }
}

impl Scenario for Job {
    fn start(self: Arc<Self>, worker: &Worker) {
        worker.keep("job", &self, Self::run);
        worker.repeat("clock", &self, Self::jump);
    }

    fn check_settled<'a>(&'a self, run: &'a Arc<Run>) -> BoxFuture<'a, Result<()>> {
        Box::pin(self.check_ticks(run))
    }
}
