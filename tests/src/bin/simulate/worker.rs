//! A simulated process with one client, and the loops in which it runs the scenarios' steps.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::future::{pending, poll_fn};
use std::pin::pin;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::Poll;

use anyhow::{Result, ensure};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use tokio::sync::Notify;
use tokio::time::sleep;
use zk_recipes::{Client, CreateMode, ErrorKind, Hold, LossReason, Transaction};
use zk_recipes_sim::{Peer, Process, Server};
use zk_recipes_tests::history::CAPACITY;

use crate::holds::{Claim, LEDGER};
use crate::run::{Phase, Run, one_in, pick};
use crate::scenarios::Scenario;

pub const HOMES: &str = "/home-";

/// A write with this in it goes on a session of its own.
static LARGE_VALUE: [u8; 70_000] = [0; 70_000];

/// What the driver of a run knows of a worker, which may not have connected yet.
pub struct Machine {
    pub process: Process,
    /// A path that no other process uses, not even a later one by the same name.
    pub home: String,
    /// The steps that have yet to succeed after healing.
    owed: Mutex<Vec<&'static str>>,
    client: Mutex<Option<Client>>,
    is_closing: AtomicBool,
    drop_now: Notify,
    /// Counts down with each poll of a step, and drops the one that takes it to zero.
    polls_until_drop: AtomicU32,
}

/// What a scenario's steps work with.
#[derive(Clone)]
pub struct Worker {
    pub run: Arc<Run>,
    pub client: Client,
    machine: Arc<Machine>,
}

type Step = Box<dyn Fn() -> BoxFuture<'static, Result<()>> + Send + Sync>;

impl Machine {
    /// Starts a process that connects, however long that takes, and then takes part in the scenarios.
    pub fn boot(run: &Arc<Run>, name: &str, scenarios: &[Arc<dyn Scenario>]) -> Arc<Self> {
        let machine = Arc::new(Self {
            process: run.sim.process(name),
            home: format!("{HOMES}{}", fastrand::u64(..)),
            owed: Mutex::new(vec!["connect"]),
            client: Mutex::default(),
            is_closing: AtomicBool::new(false),
            drop_now: Notify::new(),
            polls_until_drop: AtomicU32::new(0),
        });
        let (run, scenarios, own) = (Arc::clone(run), scenarios.to_vec(), Arc::clone(&machine));
        machine.process.spawn(async move {
            let builder = || own.process.builder().session_timeout(run.settings.session_timeout);
            let client = loop {
                let made = if run.settings.has_faults && one_in(4) {
                    builder().connect_lazy()
                } else {
                    builder().connect().await
                };
                match made {
                    Ok(client) => break client,
                    Err(error) if error.kind() == ErrorKind::Unavailable => {}
                    Err(error) => return run.fail(error),
                }
            };
            *own.client.lock().unwrap() = Some(client.clone());
            own.owed.lock().unwrap().clear();
            let worker = Worker { run, client, machine: own };
            scenarios.into_iter().for_each(|scenario| scenario.start(&worker));
        });
        machine
    }

    pub fn name(&self) -> &str {
        self.process.name()
    }

    /// The server that its client is connected to, or last was.
    pub fn server(&self, run: &Run) -> Option<Server> {
        let host = self.client.lock().unwrap().as_ref()?.health().server?;
        run.sim.servers().into_iter().find(|server| host.starts_with(&server.host()))
    }

    pub fn problem(&self) -> Option<String> {
        self.client.lock().unwrap().as_ref()?.health().problem
    }

    pub fn owed(&self) -> Vec<&'static str> {
        self.owed.lock().unwrap().clone()
    }

    /// Drops every step where it waits.
    pub fn drop_steps(&self) {
        self.drop_now.notify_waiters();
    }

    /// Drops a step that has just been woken, in place of the poll that it was woken for.
    pub fn drop_step_after(&self, polls: u32) {
        self.polls_until_drop.store(polls, Relaxed);
    }

    /// Closes its client under the recipes that use it.
    pub fn close(&self) {
        self.is_closing.store(true, Relaxed);
        if let Some(client) = self.client.lock().unwrap().take() {
            self.process.spawn(async move { client.close().await });
        }
    }
}

impl Worker {
    pub fn name(&self) -> &str {
        self.machine.name()
    }

    pub fn home(&self) -> &str {
        &self.machine.home
    }

    pub fn process(&self) -> &Process {
        &self.machine.process
    }

    pub fn peer(&self) -> Peer {
        (&self.machine.process).into()
    }

    /// Whether it stands for a Java process, whose locks act as Curator's do.
    pub fn is_java(&self) -> bool {
        self.run.settings.has_java && self.name() == "w1"
    }

    pub fn note(&self, line: impl Display) {
        self.run.note(format_args!("{} {line}", self.name()));
    }

    /// Starts a task that takes `step` over and over. After healing, the step that is under way has to
    /// end, and one more has to succeed.
    pub fn repeat<S, F>(
        &self,
        name: &'static str,
        state: &Arc<S>,
        step: impl Fn(Arc<S>, Self) -> F + Send + Sync + 'static,
    ) where
        S: Send + Sync + 'static,
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let (worker, step) = (self.clone(), self.bind(state, step));
        self.machine.owed.lock().unwrap().push(name);
        self.spawn(async move {
            loop {
                worker.run.pause().await;
                let is_last = worker.run.is_healed();
                if worker.take(name, &step).await && is_last {
                    break;
                }
            }
            let mut owed = worker.machine.owed.lock().unwrap();
            let index = owed.iter().position(|owed| *owed == name).expect("it was added");
            owed.remove(index);
        });
    }

    /// Starts a task that takes `step` again whenever it ends. It is for a step that, after healing,
    /// stays until the run stops.
    pub fn keep<S, F>(
        &self,
        name: &'static str,
        state: &Arc<S>,
        step: impl Fn(Arc<S>, Self) -> F + Send + Sync + 'static,
    ) where
        S: Send + Sync + 'static,
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let (worker, step) = (self.clone(), self.bind(state, step));
        self.spawn(async move {
            loop {
                if worker.take(name, &step).await && worker.run.is_healed() {
                    sleep(worker.run.up_to(0.2)).await;
                }
                worker.run.pause().await;
            }
        });
    }

    /// Takes `step` many times at once, mostly in tasks of their own. All are dropped with the returned future.
    pub async fn crowd<S, F>(&self, state: &Arc<S>, step: impl Fn(Arc<S>, Self) -> F) -> Result<()>
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let size = pick([10, 10, 10, 30, 30, 100]);
        self.note(format_args!("starts a crowd of {size}"));
        let shares_a_task = size <= 30 && one_in(3);
        let start = |_| {
            let step = step(Arc::clone(state), self.clone());
            if shares_a_task {
                return step.left_future();
            }
            let (task, outcome) = step.remote_handle();
            self.machine.process.spawn(task);
            outcome.right_future()
        };
        let outcomes = join_all((0..size).map(start)).await.into_iter();
        outcomes.filter(|outcome| !outcome.as_ref().is_err_and(|it| self.is_expected(it))).collect()
    }

    /// Fails the run for an error that no fault explains. It is for work that a recipe calls back.
    pub fn check<T>(&self, outcome: Result<T>) -> Option<T> {
        let is_closing = self.machine.is_closing.load(Relaxed);
        match &outcome {
            Err(error) if is_closing && kind(error) == Some(ErrorKind::Closed) => {}
            Err(error) if !self.is_expected(error) => {
                self.run.fail(format_args!("{}: {error:#}", self.name()));
            }
            _ => {}
        }
        outcome.ok()
    }

    /// The paths and czxids of the children of `parent` that this process owns.
    pub fn nodes_under(&self, parent: &str) -> BTreeMap<String, i64> {
        let (tree, sessions) = (self.run.sim.tree(), self.machine.process.sessions());
        let own = |name| {
            let path = format!("{parent}/{name}");
            let stat = tree.get(&path)?.stat;
            sessions.contains(&stat.ephemeral_owner.into()).then_some((path, stat.czxid))
        };
        tree.children(parent).into_iter().filter_map(own).collect()
    }

    /// Whether a fault or a rival can explain this error.
    pub fn is_expected(&self, error: &anyhow::Error) -> bool {
        use ErrorKind::{HoldLost, OutcomeUnknown, Timeout, Unavailable};
        match kind(error) {
            Some(Timeout) => true,
            Some(Unavailable | OutcomeUnknown | HoldLost) => self.run.settings.has_faults,
            _ => false,
        }
    }

    /// Waits for a few faults. After healing, it waits for ever.
    pub async fn stay(&self) {
        self.run.pauses().await;
        if self.run.is_healed() {
            pending().await
        }
    }

    /// Hands a grant to the checker, which goes on asking it for as long as it is held.
    pub fn granted<K: 'static>(&self, claim: &Claim, hold: &Hold<K>) -> Result<()> {
        let Claim { resource, share, token } = claim;
        match token {
            Some(token) => self.note(format_args!("holds {resource} with token {token:#x}")),
            None => self.note(format_args!("holds {resource}, {share} of {CAPACITY} shares")),
        }
        self.run.holds.grant(&self.run, self.name(), claim, hold)
    }

    /// Adds to the ledger in a task of its own, which may still be under way when the next holder starts.
    pub fn start_fenced_write<K: 'static>(&self, claim: &Claim, hold: &Hold<K>) {
        let Some(token) = claim.token.filter(|_| self.run.has_new_servers()) else { return };
        let (entry, mode) = (format!("{LEDGER}/{token}-"), CreateMode::PersistentSequential);
        let mut write = Transaction::new().create_in_mode(&entry, &claim.resource, mode);
        if one_in(3) {
            write = write.set(LEDGER, &LARGE_VALUE[..]);
        }
        let (worker, hold) = (self.clone(), hold.clone());
        self.spawn(async move {
            let outcome = hold.commit(write).await;
            if !outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::HoldLost) {
                worker.check(outcome.map_err(Into::into));
            }
        });
    }

    /// Uses a new hold for a while, or until it is lost.
    pub async fn hold<K: 'static>(&self, claim: Claim, hold: &Hold<K>) -> Result<()> {
        self.hold_until(claim, hold, self.run.pause()).await
    }

    /// Uses a new hold for as long as it lasts.
    pub async fn hold_until_lost(&self, claim: Claim, hold: &Hold) -> Result<()> {
        self.hold_until(claim, hold, pending()).await
    }

    /// Uses a new hold until `end` or its loss, and may make a fenced write meanwhile.
    pub async fn hold_until<K: 'static>(
        &self,
        claim: Claim,
        hold: &Hold<K>,
        end: impl Future<Output = ()>,
    ) -> Result<()> {
        self.granted(&claim, hold)?;
        let resource = claim.resource.as_str();
        let write = async {
            if one_in(3) {
                self.run.pause().await;
                self.start_fenced_write(&claim, hold);
            }
            pending().await
        };
        tokio::select! {
                    biased;
                    reason = hold.lost() => {
                        self.note(format_args!("has lost {resource}: {reason}"));
                        // A leader that hands over releases its own hold.
        let may_lose = self.run.settings.has_faults || reason == LossReason::Released;
        ensure!(may_lose, "it lost {resource} with no fault: {reason}");
                        // Work may be slow to stop, and a guard that is kept holds its session's nodes.
                        if one_in(4) {
                            self.run.pause().await;
                        }
                    }
                    () = end => self.note(format_args!("is done with {resource}")),
                    () = write => {}
                }
        self.run.holds.check(&self.run.sim.tree())
    }

    fn bind<S, F>(
        &self,
        state: &Arc<S>,
        step: impl Fn(Arc<S>, Self) -> F + Send + Sync + 'static,
    ) -> Step
    where
        S: Send + Sync + 'static,
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let (state, worker) = (Arc::clone(state), self.clone());
        Box::new(move || step(Arc::clone(&state), worker.clone()).boxed())
    }

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let run = Arc::clone(&self.run);
        self.machine.process.spawn(async move {
            tokio::select! {
                biased;
                () = run.reached(Phase::Stopped) => {}
                () = task => {}
            }
        });
    }

    /// Takes one step unless a fault drops it, and says whether it succeeded.
    async fn take(&self, name: &'static str, step: &Step) -> bool {
        let Machine { drop_now, polls_until_drop, .. } = &*self.machine;
        let (mut step, mut dropped) = (step(), pin!(drop_now.notified()));
        let outcome = poll_fn(move |cx| {
            let left = polls_until_drop.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1));
            if left == Ok(1) || dropped.as_mut().poll(cx).is_ready() {
                return Poll::Ready(None);
            }
            step.as_mut().poll(cx).map(Some)
        });
        let error = match outcome.await {
            Some(Ok(())) => return true,
            Some(Err(error)) => error,
            None => {
                self.note(format_args!("drops its {name} step"));
                return false;
            }
        };
        let kind = kind(&error);
        self.check::<()>(Err(error.context(name)));
        match kind {
            Some(ErrorKind::Closed) => pending().await,
            Some(kind) => self.note(format_args!("fails its {name} step: {kind}")),
            None => {}
        }
        if self.run.is_healed() {
            sleep(self.run.up_to(0.2)).await;
        }
        false
    }
}

fn kind(error: &anyhow::Error) -> Option<ErrorKind> {
    error.downcast_ref().map(zk_recipes::Error::kind)
}
