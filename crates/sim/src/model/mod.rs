//! The model: servers, the network and the client library's side of each connection, as one state machine
//! that is moved on by a heap of timed events. It knows nothing of tokio.
//!
//! | Module | Stands for |
//! |---|---|
//! | `network`, `message` | TCP, and what travels on it |
//! | `process`, `connection`, `watchers` | The client library |
//! | `serving`, `reads`, `watches` | A server, as its clients see it |
//! | `leader`, `follower`, `observer`, `election` | The quorum |
//! | `sessions`, `local_sessions` | The servers' clocks for sessions |
//! | `tree`, `writes`, `acl` | The data |

/// Adds a line to the trace. It costs nothing while that is off.
macro_rules! trace {
    ($world:expr, $($format:tt)*) => {
        if $world.settings.is_traced {
            let line = format!($($format)*);
            $world.record(&line);
        }
    };
}

mod acl;
mod connection;
mod election;
mod follower;
mod leader;
mod local_sessions;
mod message;
mod network;
mod observer;
mod process;
mod reads;
mod server;
mod serving;
mod sessions;
#[cfg(test)]
mod tests;
mod tree;
mod watchers;
mod watches;
mod writes;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::fmt::Write as _;
use std::sync::Arc;
use std::time::Duration;

use self::connection::Connection;
use self::message::Txn;
pub(crate) use self::network::{Address, LinkFault, SocketId};
use self::network::{Network, Side};
use self::process::ProcessState;
pub(crate) use self::process::{Life, Loss, ProcessId};
pub use self::process::{Op, Traffic};
pub(crate) use self::server::server_name;
use self::server::{ServerState, Timer};
pub use self::tree::Tree;
use crate::Version;

/// Longer lines of the trace are cut off, as a request may carry a megabyte.
const LONGEST_LINE: usize = 400;

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) seed: u64,
    /// The servers that vote come first, and the observers after them.
    pub(crate) voters: usize,
    pub(crate) observers: usize,
    pub(crate) has_local_sessions: bool,
    pub(crate) expiry_delay: Duration,
    pub(crate) drops_notes: bool,
    /// What the wall clocks show at the start, as the time since 1970.
    pub(crate) start_time: Duration,
    pub(crate) version: Version,
    pub(crate) tick: Duration,
    pub(crate) sync_limit: u32,
    pub(crate) election_time: Duration,
    pub(crate) container_check_interval: Duration,
    pub(crate) max_request_size: usize,
    pub(crate) is_traced: bool,
}

impl Settings {
    pub(crate) fn servers(&self) -> usize {
        self.voters + self.observers
    }

    fn quorum(&self) -> usize {
        self.voters / 2 + 1
    }

    fn sync_timeout(&self) -> Duration {
        self.tick * self.sync_limit
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    /// Something may have arrived at this side of a socket.
    Deliver(SocketId, Side),
    /// A client's connection may have to ping, or give up.
    KeepAlive(SocketId),
    /// A server's timer, which is void if the server's term has changed since.
    Timer { server: usize, term: u32, timer: Timer },
    /// The servers that have no leader may be able to find one.
    Elect,
}

pub(crate) struct World {
    pub(crate) settings: Settings,
    pub(crate) trace: String,
    pub(crate) failure: Option<String>,
    now: Duration,
    /// The counter keeps events of the same time in the order of their scheduling.
    events: BinaryHeap<Reverse<(Duration, u64, Event)>>,
    events_scheduled: u64,
    rng: fastrand::Rng,
    network: Network,
    processes: Vec<ProcessState>,
    /// The clients' ends of their connections.
    connections: BTreeMap<SocketId, Connection>,
    servers: Vec<ServerState>,
    /// The number of elections so far, which is the upper half of a zxid.
    epoch: i64,
    committed: Arc<Txn>,
    /// Sessions whose forced expiry has not been committed yet.
    doomed: BTreeSet<i64>,
}

impl World {
    pub(crate) fn new(settings: Settings) -> Self {
        let first = Arc::new(Txn::empty(Tree::new(&settings)));
        let mut world = Self {
            trace: String::new(),
            failure: None,
            now: Duration::ZERO,
            events: BinaryHeap::new(),
            events_scheduled: 0,
            rng: fastrand::Rng::with_seed(settings.seed),
            network: Network::default(),
            processes: Vec::new(),
            connections: BTreeMap::new(),
            servers: (0..settings.servers()).map(|_| ServerState::new(&first)).collect(),
            epoch: 0,
            committed: first,
            doomed: BTreeSet::new(),
            settings,
        };
        world.elect();
        world
    }

    pub(crate) fn next_event(&self) -> Option<Duration> {
        self.events.peek().map(|Reverse((time, ..))| *time)
    }

    pub(crate) fn run_until(&mut self, end: Duration) {
        while let Some(&Reverse((time, _, event))) = self.events.peek()
            && time <= end
        {
            self.events.pop();
            self.now = time;
            match event {
                Event::Deliver(socket, side) => self.deliver(socket, side),
                Event::KeepAlive(socket) => self.keep_alive(socket),
                Event::Timer { server, term, timer } => self.ring(server, term, timer),
                Event::Elect => self.elect(),
            }
        }
        self.now = self.now.max(end);
    }

    pub(crate) fn fork_rng(&mut self) -> fastrand::Rng {
        self.rng.fork()
    }

    /// In milliseconds since 1970.
    fn wall_time(&self) -> i64 {
        (self.settings.start_time + self.now).as_millis() as i64
    }

    pub(crate) fn committed_tree(&self) -> Tree {
        self.committed.tree.clone()
    }

    pub(crate) fn record(&mut self, line: &str) {
        let end = line.char_indices().nth(LONGEST_LINE).map_or(line.len(), |(end, _)| end);
        let _ = writeln!(self.trace, "{:11.6} {}", self.now.as_secs_f64(), &line[..end]);
    }

    fn schedule(&mut self, time: Duration, event: Event) {
        self.events_scheduled += 1;
        self.events.push(Reverse((time.max(self.now), self.events_scheduled, event)));
    }

    /// A time from zero up to `limit`.
    fn jitter(&mut self, limit: Duration) -> Duration {
        Duration::from_micros(self.rng.u64(..=limit.as_micros() as u64))
    }

    fn name(&self, address: Address) -> String {
        match address {
            Address::Process(id) => self.processes.get(id).map_or("?", |found| &found.name).into(),
            Address::Server(index) => server_name(index),
        }
    }
}
