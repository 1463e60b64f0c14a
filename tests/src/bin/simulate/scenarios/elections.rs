//! The elections: the latch with its observer, the selector, and the active with its standbys.

use std::future::pending;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use futures_util::future::BoxFuture;
use zk_recipes::ErrorKind;
use zk_recipes::leader::{
    ActiveStandby, Candidacy, Election, LeaderLatch, LeaderObserver, LeaderSelector, Term, WorkEnd,
};

use super::Scenario;
use super::views::Views;
use crate::holds::Claim;
use crate::plot::eventually;
use crate::run::{Run, one_in};
use crate::worker::Worker;

#[derive(Default)]
pub struct Latch {
    observed: Views<Mutex<Election>>,
}

impl Latch {
    const PATH: &str = "/latch";

    async fn stand(self: Arc<Self>, worker: Worker) -> Result<()> {
        let latch = LeaderLatch::new(&worker.client, Self::PATH, worker.name());
        let candidacy = if one_in(4) { latch.end_on_disconnect() } else { latch }.join()?;
        let lead = async {
            loop {
                let term = candidacy.leadership().await?;
                worker.hold_until_lost(Claim::exclusive(Self::PATH, &term), &term).await?;
            }
        };
        let transfers = async {
            while !worker.run.is_healed() {
                worker.run.pauses().await;
                worker.check(Self::transfer(&worker, &candidacy).await);
            }
            pending().await
        };
        tokio::select! {
            biased;
            failed = lead => return failed,
            () = worker.stay() => {}
            () = transfers => {}
        }
        if one_in(2) {
            candidacy.resign().await?;
        }
        Ok(())
    }

    /// Asks for a transfer, as the leader or from outside.
    async fn transfer(worker: &Worker, candidacy: &Candidacy) -> Result<()> {
        let (id, hold) =
            (format!("w{}", fastrand::usize(..4)), candidacy.term().as_deref().cloned());
        let observer = LeaderObserver::new(&worker.client, Self::PATH);
        let outcome = if hold.is_some() {
            candidacy.transfer_to(&id).await
        } else {
            observer.transfer_to(&id).await
        };
        worker.note(format_args!("asks for {id} to lead: {outcome:?}"));
        let is_held = hold.is_some_and(|hold| hold.is_held());
        match outcome.as_ref().map_err(zk_recipes::Error::kind) {
            Ok(()) => {
                ensure!(!is_held || id == worker.name(), "it still leads after a transfer to {id}")
            }
            Err(ErrorKind::InvalidInput | ErrorKind::Conflict | ErrorKind::HoldLost) => {}
            Err(_) => outcome?,
        }
        Ok(())
    }

    async fn observe(self: Arc<Self>, worker: Worker) -> Result<()> {
        let mut changes = LeaderObserver::new(&worker.client, Self::PATH).changes()?;
        let view = self.observed.show(&worker, Mutex::default());
        while let Some(election) = changes.next().await {
            *view.lock().unwrap() = election?;
        }
        Ok(())
    }
}

impl Scenario for Latch {
    fn start(self: Arc<Self>, worker: &Worker) {
        worker.keep("latch", &self, Self::stand);
        worker.keep("observer", &self, Self::observe);
    }

    fn check_settled<'a>(&'a self, run: &'a Arc<Run>) -> BoxFuture<'a, Result<()>> {
        Box::pin(eventually(run, || {
            let leader = run.holds.holders(Self::PATH).pop().context("nobody leads")?;
            for (worker, view) in self.observed.of_all(run)? {
                let seen = view.lock().unwrap();
                ensure!(
                    seen.is_live
                        && seen.participants.len() == run.settings.workers
                        && seen.leader().is_some_and(|it| it.identity == leader),
                    "{leader} leads, and {worker} sees {seen:?}"
                );
            }
            Ok(())
        }))
    }
}

pub struct Selector;

impl Selector {
    const PATH: &str = "/selector";

    /// Leads for one term, or stands again by itself for a few.
    async fn step(self: Arc<Self>, worker: Worker) -> Result<()> {
        let selector = LeaderSelector::new(&worker.client, Self::PATH, worker.name());
        let job = async |term: Term| {
            worker.check(worker.hold(Claim::exclusive(Self::PATH, &term), &term).await);
            if one_in(8) { Err("the job has failed") } else { Ok(()) }
        };
        if worker.run.is_healed() || one_in(2) {
            let end = selector.run(job).await?;
            ensure!(!matches!(end, WorkEnd::Panicked(_)), "{end}");
            return Ok(());
        }
        let selector = selector.requeue();
        tokio::select! {
            biased;
            ended = selector.run(job) => ensure!(false, "it did not stand again: {}", ended?),
            () = worker.run.pauses() => {}
        }
        Ok(())
    }
}

impl Scenario for Selector {
    fn start(self: Arc<Self>, worker: &Worker) {
        worker.repeat("selector", &self, Self::step);
    }
}

#[derive(Default)]
pub struct Pair {
    /// The token of the last active, unless it has begun to step down.
    serving: Mutex<Option<i64>>,
}

impl Pair {
    const PATH: &str = "/pair/active";

    async fn step(self: Arc<Self>, worker: Worker) -> Result<()> {
        let takeover =
            ActiveStandby::new(&worker.client, Self::PATH, worker.name()).stand_by().await?;
        let token = takeover.fencing_token().get();
        let is_fencing_due = self.serving.lock().unwrap().is_some_and(|last| last < token);
        ensure!(
            !is_fencing_due || takeover.unclean_predecessor().is_some(),
            "it was not told of an active that did not step down"
        );
        worker.granted(&Claim::exclusive(Self::PATH, &takeover), &takeover)?;
        let active = takeover.activate().await?;
        if worker.run.holds.can_trust(&active) {
            *self.serving.lock().unwrap() = Some(token);
        }
        worker.run.pause().await;
        if one_in(4) {
            return Ok(());
        }
        self.serving.lock().unwrap().take_if(|last| *last <= token);
        Ok(active.step_down().await?)
    }
}

impl Scenario for Pair {
    fn start(self: Arc<Self>, worker: &Worker) {
        worker.repeat("active-standby", &self, Self::step);
    }
}
