//! The settings of a simulation, and the checks that it makes before it starts.

use std::fmt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::Simulation;
use crate::driver::Driver;
use crate::model::Settings;

const MAX_SERVERS: usize = 9;
const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// The version of ZooKeeper that the servers behave like.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Version {
    /// 3.4.14, which has no containers, TTL nodes, persistent watches or multi-reads, and checks no ACL
    /// for watch events.
    V3_4,
    /// 3.8.4, where a connection's later watch on a path replaces one of another kind.
    V3_8,
    /// 3.9.3, which keeps both, and checks the ACL for `exists`.
    V3_9,
}

/// Why a simulation could not start.
#[derive(Clone, PartialEq, Eq)]
pub struct Error(&'static str);

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot start the simulation: {}", self.0)
    }
}

/// The message itself, as this is what a test prints when it returns the error.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}

/// Options for a [`Simulation`]. The defaults are those of ZooKeeper's sample configuration, with TTL
/// nodes enabled.
#[derive(Clone, Debug)]
#[must_use]
pub struct SimulationBuilder(pub(crate) Settings);

impl Default for SimulationBuilder {
    fn default() -> Self {
        Self(Settings {
            seed: 0,
            voters: 3,
            observers: 0,
            has_local_sessions: false,
            expiry_delay: Duration::ZERO,
            drops_notes: false,
            start_time: Duration::from_secs(1_700_000_000),
            version: Version::V3_9,
            tick: Duration::from_secs(2),
            sync_limit: 5,
            election_time: Duration::from_millis(200),
            container_check_interval: Duration::from_secs(60),
            max_request_size: 0xf_ffff,
            is_traced: false,
        })
    }
}

impl SimulationBuilder {
    /// The seed of every random choice; 0 by default.
    pub fn seed(mut self, seed: u64) -> Self {
        self.0.seed = seed;
        self
    }

    /// How many servers vote, from 1 to 9; 3 by default.
    pub fn servers(mut self, count: usize) -> Self {
        self.0.voters = count;
        self
    }

    /// How many observers there are besides, up to 9; none by default. Each is served by a follower, as with
    /// `observerMasterPort`, so they need at least three servers that vote.
    pub fn observers(mut self, count: usize) -> Self {
        self.0.observers = count;
        self
    }

    /// `localSessionsEnabled` together with `localSessionsUpgradingEnabled`; off by default.
    pub fn local_sessions(mut self, is_on: bool) -> Self {
        self.0.has_local_sessions = is_on;
        self
    }

    /// The leader marks the sessions that are due one by one. With this, a session's turn comes between half
    /// this long and this long after its tick, as when thousands are due together. It is zero by default.
    pub fn expiry_delay(mut self, longest: Duration) -> Self {
        self.0.expiry_delay = longest;
        self
    }

    /// Whether followers fail to report some requests to the leader, though never two in a row of one
    /// connection. A real follower can lose one that falls in the instant of a report. It is off by default.
    pub fn drop_notes(mut self, is_on: bool) -> Self {
        self.0.drops_notes = is_on;
        self
    }

    /// The time of day at the start. By default it is a fixed moment in November 2023, so that a seed replays.
    /// Give it `SystemTime::now()` for code that reads the system's clock.
    pub fn start_time(mut self, time: SystemTime) -> Self {
        self.0.start_time = time.duration_since(UNIX_EPOCH).unwrap_or_default();
        self
    }

    /// The servers' version; 3.9 by default.
    pub fn version(mut self, version: Version) -> Self {
        self.0.version = version;
        self
    }

    /// `tickTime`; 2 s by default. Session timeouts are kept between 2 and 20 ticks.
    pub fn tick(mut self, tick: Duration) -> Self {
        self.0.tick = tick;
        self
    }

    /// `syncLimit`: after how many ticks of silence a leader and a follower disconnect; 5 by default.
    pub fn sync_limit(mut self, ticks: u16) -> Self {
        self.0.sync_limit = ticks.into();
        self
    }

    /// An election takes between this long and twice as long; 200 ms by default.
    pub fn election_time(mut self, time: Duration) -> Self {
        self.0.election_time = time;
        self
    }

    /// How often the leader removes empty containers and old TTL nodes; every minute by default.
    pub fn container_check_interval(mut self, interval: Duration) -> Self {
        self.0.container_check_interval = interval;
        self
    }

    /// `jute.maxbuffer`; 1,048,575 bytes by default.
    pub fn max_request_size(mut self, bytes: usize) -> Self {
        self.0.max_request_size = bytes;
        self
    }

    /// Whether to record every request, reply, election and fault for
    /// [`take_trace`](Simulation::take_trace). It is off by default, as it costs time and memory.
    pub fn trace(mut self, is_on: bool) -> Self {
        self.0.is_traced = is_on;
        self
    }

    /// Starts the servers, which have a leader at once.
    ///
    /// # Errors
    ///
    /// If an option is out of range, or this is not called on a tokio runtime whose time is paused.
    pub fn start(self) -> Result<Simulation, Error> {
        let settings = self.0;
        if !(1..=MAX_SERVERS).contains(&settings.voters) {
            return Err(Error("the number of servers is not between 1 and 9"));
        }
        if settings.observers > MAX_SERVERS || (settings.observers > 0 && settings.voters < 3) {
            return Err(Error("there can be up to 9 observers, and they need 3 servers that vote"));
        }
        if settings.version == Version::V3_4
            && (settings.observers > 0 || settings.has_local_sessions)
        {
            return Err(Error("ZooKeeper 3.4 has no local sessions and no ObserverMaster"));
        }
        if settings.expiry_delay > DAY {
            return Err(Error("the expiry delay is over a day"));
        }
        if settings.sync_limit == 0 {
            return Err(Error("the sync limit is zero"));
        }
        for (time, complaint) in [
            (settings.tick, "the tick is not between 1 ms and a day"),
            (settings.election_time, "the election time is not between 1 ms and a day"),
            (
                settings.container_check_interval,
                "the container check interval is not between 1 ms and a day",
            ),
        ] {
            if !(Duration::from_millis(1)..=DAY).contains(&time) {
                return Err(Error(complaint));
            }
        }
        match tokio::runtime::Handle::try_current() {
            Ok(runtime) if is_time_paused() => Ok(Simulation(Driver::start(settings, runtime))),
            _ => Err(Error(
                "it needs a tokio runtime whose time is paused. Use #[tokio::test(start_paused = true)]",
            )),
        }
    }
}

/// Tokio does not say, so this sees whether its clock stands still while the system's moves.
fn is_time_paused() -> bool {
    let (before, real) = (tokio::time::Instant::now(), std::time::Instant::now());
    while real.elapsed().is_zero() {
        std::hint::spin_loop();
    }
    tokio::time::Instant::now() == before
}
