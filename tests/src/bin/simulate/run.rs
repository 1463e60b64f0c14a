//! What all the tasks of one run share: its settings, its phase, its history and its verdict.
//!
//! A run stays on one thread, whose `fastrand` generator is seeded first. So any part of the harness may
//! draw from that, and the run still replays.

use std::cell::RefCell;
use std::fmt::{self, Display, Write};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::sleep;
use zk_recipes_sim::{Simulation, Version};

use crate::holds::Holds;

thread_local! {
    static PANIC: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// What came of one run.
pub struct Report {
    pub seed: u64,
    pub settings: String,
    pub faults: u64,
    pub holds: u64,
    pub violation: Option<String>,
    pub history: String,
    pub digest: u64,
}

pub struct Settings {
    pub scenarios: Vec<&'static str>,
    pub version: Version,
    pub servers: usize,
    pub observers: usize,
    pub has_local_sessions: bool,
    pub drops_notes: bool,
    pub expiry_delay: Duration,
    pub workers: usize,
    pub tick: Duration,
    pub sync_limit: u16,
    pub session_timeout: Duration,
    /// Without faults, no hold may be lost and no call fail, whatever the load.
    pub has_faults: bool,
    pub has_sick_worker: bool,
    pub has_java: bool,
    /// Of 16 pauses, how many are short.
    haste: u8,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Phase {
    Faults,
    /// All is mended, and every task has to get its turn.
    Healed,
    /// The workers drop their recipes, and keep their clients.
    Stopped,
}

pub struct Run {
    pub sim: Simulation,
    pub settings: Settings,
    pub holds: Holds,
    pub phase: watch::Sender<Phase>,
    /// Rings just before each fault and each repair. Tasks that wait for it are in the middle of a
    /// request when the fault strikes, and cost nothing in between.
    pub bell: Notify,
    history: Mutex<String>,
    violation: OnceLock<String>,
    failed: Notify,
}

impl Settings {
    pub fn random(scenarios: Vec<&'static str>, has_sick_worker: bool) -> Self {
        let tick = Duration::from_millis(pick([500, 1000, 2000]));
        let version = pick([Version::V3_4, Version::V3_8, Version::V3_9, Version::V3_9]);
        let (servers, session_timeout) =
            (pick([1, 3, 3, 3, 3, 3, 3, 5]), tick * pick([2, 2, 3, 5]));
        let is_replicated = version > Version::V3_4 && servers > 1;
        Self {
            scenarios,
            version,
            servers,
            observers: if is_replicated { pick([0, 0, 0, 0, 1, 2]) } else { 0 },
            has_local_sessions: is_replicated && one_in(3),
            drops_notes: one_in(3),
            expiry_delay: session_timeout.mul_f64(pick([0.0, 0.05, 0.2])),
            workers: pick([2, 2, 3, 3, 4]),
            tick,
            sync_limit: pick([2, 5, 5, 10]),
            session_timeout,
            has_faults: has_sick_worker || !one_in(25),
            has_sick_worker,
            has_java: one_in(3),
            haste: pick([6, 6, 6, 10, 10, 13]),
        }
    }
}

impl Display for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { version, servers, workers, tick, sync_limit, session_timeout, .. } = self;
        write!(
            f,
            "{}; {workers} workers, {servers} x {version:?}, tick {tick:?}, \
             syncLimit {sync_limit}, session {session_timeout:?}",
            self.scenarios.join(" + ")
        )?;
        let extras = [
            (self.observers > 0, "observers"),
            (self.has_local_sessions, "local sessions"),
            (self.drops_notes, "dropped notes"),
            (!self.expiry_delay.is_zero(), "slow expiry"),
        ];
        extras.iter().filter(|(is_on, _)| *is_on).try_for_each(|(_, name)| write!(f, ", {name}"))
    }
}

impl Run {
    pub fn start(seed: u64, settings: Settings, is_traced: bool) -> Self {
        let builder = Simulation::builder()
            .seed(seed)
            .version(settings.version)
            .servers(settings.servers)
            .observers(settings.observers)
            .local_sessions(settings.has_local_sessions)
            .drop_notes(settings.drops_notes)
            .expiry_delay(settings.expiry_delay)
            .tick(settings.tick)
            .sync_limit(settings.sync_limit)
            .election_time(Duration::from_millis(pick([20, 200])))
            .container_check_interval(settings.tick / pick([1, 1, 4]))
            .trace(is_traced);
        Self {
            sim: builder.start().expect("the settings are in range"),
            settings,
            holds: Holds::default(),
            phase: watch::Sender::new(Phase::Faults),
            bell: Notify::new(),
            history: Mutex::default(),
            violation: OnceLock::new(),
            failed: Notify::new(),
        }
    }

    /// Adds a line to the history, which ends with the first violation.
    pub fn note(&self, line: impl Display) {
        if self.violation.get().is_none() {
            self.sim.note(format_args!("* {line}"));
            let millis = self.sim.now().as_millis() as u64;
            let mut history = self.history.lock().unwrap();
            let _ = writeln!(history, "{:5}.{:03} {line}", millis / 1000, millis % 1000);
        }
    }

    /// Ends the run with a violation.
    pub fn fail(&self, violation: impl Display) {
        self.note(format_args!("VIOLATION: {violation}"));
        self.violation.get_or_init(|| violation.to_string());
        self.failed.notify_one();
    }

    pub async fn failed(&self) {
        self.failed.notified().await;
    }

    pub fn is_healed(&self) -> bool {
        *self.phase.borrow() >= Phase::Healed
    }

    pub async fn reached(&self, phase: Phase) {
        let _ = self.phase.subscribe().wait_for(|now| *now >= phase).await;
    }

    /// Whether transactions can create nodes, and watches can be removed.
    pub fn has_new_servers(&self) -> bool {
        self.settings.version > Version::V3_4
    }

    /// A time of up to `sessions` session timeouts.
    pub fn up_to(&self, sessions: f64) -> Duration {
        self.settings.session_timeout.mul_f64(fastrand::f64() * sessions)
    }

    /// Waits for no time, a few round trips, the next fault, or long enough for a session to expire.
    pub async fn pause(&self) {
        if fastrand::u8(..16) < self.settings.haste || self.is_healed() {
            if !one_in(3) {
                sleep(moment()).await;
            }
        } else if one_in(6) {
            sleep(self.up_to(2.0)).await;
        } else {
            self.bell.notified().await;
            sleep(moment()).await;
        }
    }

    /// Lets a few faults go by.
    pub async fn pauses(&self) {
        for _ in 0..fastrand::u8(1..12) {
            self.pause().await;
        }
    }

    /// Whether a server that the others have replaced as leader still serves.
    pub fn has_deposed_leader(&self) -> bool {
        let (leader, followers) = (self.sim.leader(), self.sim.followers());
        let mut serving = self
            .sim
            .servers()
            .into_iter()
            .filter(|server| server.is_serving() && !server.is_observer());
        serving.any(|server| !followers.contains(&server) && Some(server) != leader)
    }

    pub fn report(&self, seed: u64, faults: u64) -> Report {
        PANIC.take().into_iter().chain(self.sim.failure()).for_each(|cause| self.fail(cause));
        let (history, trace) = (self.history.lock().unwrap().clone(), self.sim.take_trace());
        Report {
            seed,
            settings: self.settings.to_string(),
            faults,
            holds: self.holds.count(),
            violation: self.violation.get().cloned(),
            digest: digest((&history, self.sim.tree().zxid())),
            history: if trace.is_empty() { history } else { trace },
        }
    }
}

/// Tokio swallows the panic of a task that nobody waits for, so each is kept for its run's report.
pub fn record_panics() {
    let print = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        PANIC.with_borrow_mut(|first| _ = first.get_or_insert(panic.to_string()));
        print(panic);
    }));
}

pub fn digest(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// Up to a few round trips.
pub fn moment() -> Duration {
    Duration::from_millis(fastrand::u64(..6))
}

pub fn one_in(count: u32) -> bool {
    fastrand::u32(..count) == 0
}

pub fn pick<T>(choices: impl IntoIterator<Item = T, IntoIter: ExactSizeIterator>) -> T {
    fastrand::choice(choices).expect("there is a choice")
}
