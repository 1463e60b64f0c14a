//! The mode in which a fault never heals. All workers want one place without pause, and one of them is sick:
//! it stays alive, and cannot do its part. Once the other faults are over, the place must never go unused for
//! long, and must soon be the healthy workers' nine tenths of the time.

use std::future::{pending, poll_fn};
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::watch;
use tokio::time::sleep;
use zk_recipes::Hold;
use zk_recipes::leader::{ActiveStandby, LeaderLatch, LeaderSelector, Term};
use zk_recipes::lock::{MultiLock, Mutex as Lock, RwLock, Semaphore};
use zk_recipes::schedule::{Schedule, Tick};
use zk_recipes::shard::{Shard, Shards, WorkerIds};
use zk_recipes_tests::history::CAPACITY;

use super::Scenario;
use crate::holds::Claim;
use crate::plot::after_probation;
use crate::run::{Run, one_in, pick};
use crate::worker::Worker;

const PATH: &str = "/contest";
pub const PATIENT: &str = "w0";
const SHARDS: u32 = 5;

/// These are in session timeouts.
const LONGEST_DISUSE: u32 = 6;
const SETTLING: u32 = 12;
const MEASURED: u32 = 16;

/// How long a worker id rests between two holders.
const REST: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    Mutex,
    ReadWrite,
    Semaphore,
    MultiLock,
    Latch,
    Selector,
    ActiveStandby,
    Shards,
    WorkerId,
    Schedule,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Sickness {
    /// With this round trip, in session timeouts.
    SlowLink(f64),
    /// That carries this many bytes in a session timeout.
    NarrowLink(f64),
    RequestsStall,
    RepliesStall,
    /// It stops polling a future after this many polls.
    Unpolled(u32),
    /// After this time, in session timeouts.
    WorkFails(f64),
}

pub struct Contest {
    place: Place,
    sickness: Sickness,
    is_sick: watch::Sender<bool>,
    patient: Mutex<Option<Worker>>,
}

impl Contest {
    pub fn start(place: Place) -> Arc<dyn Scenario> {
        let runs_work = matches!(place, Place::Selector | Place::Shards | Place::Schedule);
        let sickness = match fastrand::u8(..10) {
            _ if runs_work && one_in(3) => Sickness::WorkFails(pick([0.0, 0.01, 0.2])),
            0..4 => Sickness::SlowLink(0.08 + fastrand::f64() * 0.2),
            4 => Sickness::NarrowLink(pick([500.0, 1000.0, 3000.0])),
            5 => Sickness::RequestsStall,
            6 => Sickness::RepliesStall,
            _ => Sickness::Unpolled(fastrand::u32(1..6)),
        };
        let is_sick = watch::Sender::new(one_in(2));
        Arc::new(Self { place, sickness, is_sick, patient: Mutex::default() })
    }

    fn sickness_of(&self, worker: &str) -> Option<Sickness> {
        (worker == PATIENT && *self.is_sick.borrow()).then_some(self.sickness)
    }

    fn break_link(&self, patient: &Worker) {
        let (link, timeout) = (patient.process().link(), patient.run.settings.session_timeout);
        match self.sickness {
            Sickness::SlowLink(round_trip) => link.delay(timeout.mul_f64(round_trip / 2.0)),
            Sickness::NarrowLink(bytes) => {
                link.limit_bandwidth((bytes / timeout.as_secs_f64()) as u64)
            }
            Sickness::RequestsStall => link.stall(),
            Sickness::RepliesStall => link.reversed().stall(),
            Sickness::Unpolled(_) | Sickness::WorkFails(_) => {}
        }
    }

    /// Awaits `future`, unless the worker's sickness is to leave it alone. Polling it for its outcome is
    /// part of the work, so it is `may_stop` that says whether it is still waiting.
    async fn wait<F: Future>(
        &self,
        worker: &Worker,
        may_stop: impl Fn() -> bool,
        future: F,
    ) -> F::Output {
        let (mut future, mut polls, mut is_sick) = (pin!(future), 0, self.is_sick.subscribe());
        let polling = poll_fn(|cx| {
            let polled = future.as_mut().poll(cx).map(Some);
            polls += 1;
            match self.sickness_of(worker.name()) {
                Some(Sickness::Unpolled(last))
                    if polled.is_pending() && polls >= last && may_stop() =>
                {
                    None.into()
                }
                _ => polled,
            }
        });
        if let Some(output) = polling.await {
            return output;
        }
        worker.note("stops polling");
        let _ = is_sick.wait_for(|is_sick| !is_sick).await;
        future.await
    }

    async fn work<K: 'static>(&self, worker: &Worker, hold: &Hold<K>, share: u32) -> Result<()> {
        let time = worker.run.settings.session_timeout / 2;
        worker.hold_until(Claim::shared(PATH, share), hold, sleep(time)).await
    }

    async fn fail_if_sick(&self, worker: &Worker) -> Result<(), &'static str> {
        let Some(Sickness::WorkFails(after)) = self.sickness_of(worker.name()) else {
            return Ok(());
        };
        sleep(worker.run.settings.session_timeout.mul_f64(after)).await;
        Err("the work has failed")
    }

    async fn step(self: Arc<Self>, worker: Worker) -> Result<()> {
        loop {
            self.take_turn(&worker).await?;
        }
    }

    async fn take_turn(self: &Arc<Self>, worker: &Worker) -> Result<()> {
        let (client, name) = (&worker.client, worker.name());
        macro_rules! take_and_work {
            ($future:expr, $share:expr) => {{
                let guard = self.wait(worker, || true, $future).await?;
                self.work(worker, &guard, $share).await
            }};
        }
        match self.place {
            Place::Mutex => take_and_work!(Lock::new(client, PATH).lock(), CAPACITY),
            Place::ReadWrite if one_in(3) => take_and_work!(RwLock::new(client, PATH).read(), 1),
            Place::ReadWrite => take_and_work!(RwLock::new(client, PATH).write(), CAPACITY),
            Place::Semaphore => {
                take_and_work!(Semaphore::new(client, PATH, 2).acquire(2), CAPACITY)
            }
            Place::MultiLock => {
                take_and_work!(MultiLock::new(client, ["/also", PATH]).lock(), CAPACITY)
            }
            Place::WorkerId => take_and_work!(WorkerIds::new(client, PATH, 1).acquire(), CAPACITY),
            Place::ActiveStandby => {
                take_and_work!(ActiveStandby::new(client, PATH, name).stand_by(), CAPACITY)
            }
            // A latch leads whether or not anyone asks, so it has no future to leave alone.
            Place::Latch => {
                let candidacy = LeaderLatch::new(client, PATH, name).join()?;
                let term = candidacy.leadership().await?;
                self.work(worker, &term, CAPACITY).await
            }
            Place::Selector | Place::Schedule => {
                let is_working = &Mutex::new(false);
                let job = async |hold: Hold| {
                    self.fail_if_sick(worker).await?;
                    *is_working.lock().unwrap() = true;
                    worker.check(self.work(worker, &hold, CAPACITY).await);
                    *is_working.lock().unwrap() = false;
                    Ok::<_, zk_recipes::WorkError>(())
                };
                let may_stop = || !*is_working.lock().unwrap();
                if self.place == Place::Schedule {
                    let schedule =
                        Schedule::every(client, PATH, worker.run.settings.session_timeout / 2)?;
                    let run = schedule.run(|tick: Tick| job(Hold::clone(&tick)));
                    return Ok(self.wait(worker, may_stop, run).await?);
                }
                let selector = LeaderSelector::new(client, PATH, name).requeue();
                let run = selector.run(|term: Term| job(Hold::clone(&term)));
                Ok(self.wait(worker, may_stop, run).await.map(drop)?)
            }
            Place::Shards => self.join_fleet(worker).await,
        }
    }

    /// One healthy member comes and goes, so that there is something to plan.
    async fn join_fleet(self: &Arc<Self>, worker: &Worker) -> Result<()> {
        let (contest, own) = (Arc::clone(self), worker.clone());
        let work = move |shard: Shard| {
            let (contest, worker) = (Arc::clone(&contest), own.clone());
            async move {
                contest.fail_if_sick(&worker).await?;
                let claim = Claim::exclusive(format!("shard {}", shard.index()), &shard);
                worker.check(worker.hold_until(claim, &shard, shard.draining()).await);
                Ok::<_, zk_recipes::WorkError>(())
            }
        };
        let leaves = worker.name() == "w2";
        let shutdown =
            if leaves { sleep(worker.run.up_to(16.0)).boxed() } else { pending().boxed() };
        let shards = Shards::new(&worker.client, PATH, SHARDS);
        self.wait(worker, || true, shards.run_until(worker.name(), shutdown, work)).await?;
        sleep(worker.run.up_to(8.0)).await;
        Ok(())
    }

    fn resources(&self) -> Vec<String> {
        match self.place {
            Place::Shards => (0..SHARDS).map(|index| format!("shard {index}")).collect(),
            _ => vec![PATH.to_owned()],
        }
    }

    async fn observe(&self, run: &Run) -> Result<()> {
        let patient = self.patient.lock().unwrap().clone().context("the patient never started")?;
        let (timeout, resources) = (run.settings.session_timeout, self.resources());
        let rest = if self.place == Place::WorkerId { REST } else { Duration::ZERO };
        // The sessions of workers that were killed have to go first.
        sleep(timeout * 2 + run.up_to(1.0)).await;
        run.note(format_args!("{PATIENT} has for good: {:?}", self.sickness));
        self.is_sick.send_replace(true);
        self.break_link(&patient);

        let mut used_at = vec![run.sim.now(); resources.len()];
        let mut was_in_the_way = matches!(self.sickness, Sickness::WorkFails(_));
        let (mut samples, mut healthy, mut has_worked, mut has_said_why) = (0, 0, false, false);
        for step in 0..16 * (SETTLING + MEASURED) {
            // At a fixed period, the samples could keep falling between two holds.
            sleep(timeout / 32 + run.up_to(1.0 / 16.0)).await;
            let health = patient.client.health();
            has_said_why |= health.problem.is_some() || !health.is_ready();
            for (resource, used_at) in resources.iter().zip(&mut used_at) {
                let holders = run.holds.holders(resource);
                if !holders.is_empty() {
                    *used_at = run.sim.now();
                }
                let disuse = run.sim.now() - *used_at;
                was_in_the_way |= disuse > timeout + rest * 2;
                ensure!(
                    disuse <= timeout * LONGEST_DISUSE + rest * 2,
                    "nobody has used {resource} for {disuse:?}"
                );
                if step >= 16 * SETTLING {
                    samples += 1;
                    healthy += u32::from(holders.iter().any(|holder| holder != PATIENT));
                }
                // One that worked until just now may need the start of the measured time to step aside.
                has_worked |=
                    step >= 16 * (SETTLING - 2) && holders.iter().any(|holder| holder == PATIENT);
            }
        }
        // A worker that is slow, and yet does its part, is entitled to its turns.
        if !has_worked {
            // Before each tick, instances wait at random for up to a twentieth of the shortest period here.
            let twentieths = if self.place == Place::Schedule { 17 } else { 18 };
            let is_fair = healthy * 20 >= samples * twentieths || !rest.is_zero();
            ensure!(is_fair, "the healthy had the place only {healthy} times of {samples}");
            ensure!(
                has_said_why || !was_in_the_way,
                "the health of {PATIENT} never showed a problem"
            );
        }

        run.note(format_args!("{PATIENT} is cured"));
        self.is_sick.send_replace(false);
        patient.process().link().heal();
        let holds = |resource: &String| run.holds.holders(resource).iter().any(|it| it == PATIENT);
        let is_back =
            || resources.iter().any(holds).then_some(()).context("the cured gets no turn");
        // Standbys and worker ids have no turns.
        if !matches!(self.place, Place::ActiveStandby | Place::WorkerId) {
            after_probation(run, is_back).await?;
        }
        Ok(())
    }
}

impl Scenario for Contest {
    fn start(self: Arc<Self>, worker: &Worker) {
        if worker.name() == PATIENT {
            *self.patient.lock().unwrap() = Some(worker.clone());
        }
        if self.sickness_of(worker.name()).is_some() {
            self.break_link(worker);
        }
        worker.keep("contest", &self, Self::step);
    }

    fn check_settled<'a>(&'a self, run: &'a Arc<Run>) -> BoxFuture<'a, Result<()>> {
        Box::pin(self.observe(run))
    }
}
