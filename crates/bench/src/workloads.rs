//! The rows that both libraries run. `ours` has this library's side of each job, and `java/` Curator's.

use self::Cycle::*;
use self::Job::*;

pub const NODES: usize = 1024;

/// What is measured. Java knows a job by the name of its variant.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Job {
    /// Cycles a second, with every task repeating one.
    Repeat(Cycle),
    /// Picks a second among `size` instances.
    Pick,
    /// Items a second from a backlog of `size`, with `tasks` handlers. Curator has its default of one.
    Drain,
    /// The same, and Curator has as many threads.
    DrainWithPool,
    /// Items a second, of `size` in all.
    Put,
    PutMany,
    /// The median time of `size` rounds of entering and leaving.
    Barrier,
    /// The median time until `tasks` instances are registered, over `size` rounds.
    RegisterAll,
    /// The median time of each session's first lock, after `millis` of idleness.
    FirstLock,
    /// The median time from a resignation to the next leader, after `millis` in line.
    Resign,
    /// The time for a tree of `size` nodes.
    Load,
    Reload,
    Delete,
    /// The time from a write to a subscriber, over `size` writes.
    NotifyMedian,
    NotifyTail,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cycle {
    Mutex,
    NewKey,
    /// With `size` permits.
    Semaphore,
    WriteLock,
    /// Nine reads to each write.
    ReadWriteLock,
    /// Of `size` paths.
    MultiLock,
    /// Join, lead, and leave without waiting for the delete, as Curator does.
    Election,
    Counter,
    /// Each on the next of `NODES` nodes, which have `size` bytes.
    Get,
    Set,
    /// 80% gets, 15% sets, and 5% sets that are refused for their version.
    Mix,
    /// Of `size` bytes.
    SharedSet,
    SharedTrySet,
    /// Register `size` instances one by one, beside as many others, and unregister them.
    Register,
    /// Put an item into a queue that nobody takes from.
    PutOne,
    /// Read `size` instances.
    Instances,
    /// Join, see all `size` members, and leave.
    Group,
}

#[derive(Clone, Copy)]
pub struct Sizes {
    pub sessions: usize,
    /// For each session.
    pub tasks: usize,
    pub size: usize,
    /// How long a rate is measured, or a job waits.
    pub millis: usize,
}

#[derive(Clone, Copy)]
pub struct Workload {
    pub name: &'static str,
    /// The ratio to reach.
    pub target: f64,
    pub job: Job,
    pub sizes: Sizes,
    pub is_delayed: bool,
    pub rounds: usize,
    pub warms_up: bool,
}

/// Runs before the rows, so that Java has compiled the hot code of both Curator and the servers.
pub const WARM_UP: Workload = repeat("", 1.0, Mutex).sessions(8).millis(3000).loopback().rounds(1);

#[rustfmt::skip]
pub const ON_ONE_SERVER: &[Workload] = &[
    repeat("Mutex, uncontended", 1.5, Mutex),
    repeat("Mutex, 8 sessions", 1.9, Mutex).sessions(8),
    repeat("Mutex, 64 sessions", 1.9, Mutex).sessions(64),
    repeat("Mutex, 200 tasks of one client", 10.0, Mutex).tasks(200),
    repeat("Mutex, uncontended, loopback", 1.0, Mutex).loopback().rounds(5).warm(),
    repeat("Mutex, 64 sessions, loopback", 2.0, Mutex).sessions(64).loopback().rounds(5).warm(),
    repeat("Mutex, 256 sessions, loopback", 1.7, Mutex).sessions(256).loopback(),
    repeat("Mutex, 1,000 tasks of one client, loopback", 2.0, Mutex).tasks(1000).loopback(),
    repeat("Mutex on a new key each time, 1 task", 3.0, NewKey),
    repeat("Mutex on a new key each time, 64 tasks", 2.0, NewKey).tasks(64).warm(),
    repeat("Mutex on a new key each time, 64 tasks, loopback", 6.0, NewKey).tasks(64).loopback().warm(),
    repeat("Semaphore, uncontended", 3.0, Semaphore).size(4),
    repeat("Semaphore, 16 sessions on 4 permits", 2.0, Semaphore).size(4).sessions(16),
    repeat("Semaphore, 200 tasks of one client on 4 permits, loopback", 7.0, Semaphore).size(4).tasks(200).loopback(),
    repeat("Write lock, 16 sessions", 2.0, WriteLock).sessions(16),
    repeat("Read-write lock, 16 sessions, 90% reads", 1.5, ReadWriteLock).sessions(16),
    repeat("Multi-lock of 2 paths", 1.0, MultiLock).size(2),
    repeat("Multi-lock of 50 paths", 1.0, MultiLock).size(50),
    repeat("Election, uncontended", 1.0, Election),
    row("Resignation to next leader, loopback", 1.0, Resign).sessions(20).millis(0).loopback().rounds(5).warm(),
    row("Resignation after a long wait, loopback", 1.5, Resign).sessions(20).millis(3000).loopback(),
    repeat("Counter, 1 task", 1.0, Counter),
    repeat("Counter, 16 sessions", 1.3, Counter).sessions(16),
    repeat("Counter, 200 tasks of one client", 50.0, Counter).tasks(200),
    repeat("Shared value, set 100 bytes", 1.0, SharedSet).size(100),
    repeat("Shared value, set 50 kB", 1.0, SharedSet).size(50_000),
    repeat("Shared value, compare and set", 1.0, SharedTrySet).size(100),
    row("Double barrier, 50 sessions", 2.0, Barrier).sessions(50).size(5).warm(),
    repeat("Registry, register and unregister 5", 1.0, Register).size(5),
    repeat("Registry, register and unregister 200", 1.0, Register).size(200).rounds(1),
    repeat("Registry, read 10 instances", 1.0, Instances).size(10).warm(),
    repeat("Registry, read 1,000 instances", 1.0, Instances).size(1000).rounds(1),
    row("Registry, pick among 10, no network", 4.0, Pick).size(10).millis(200).loopback().warm(),
    row("Registry, pick among 1,000, no network", 200.0, Pick).size(1000).millis(200).loopback().warm(),
    repeat("Group of 10, join and leave", 1.0, Group).size(10).warm(),
    repeat("Group of 1,000, join and leave", 1.0, Group).size(1000).warm(),
    row("Queue, 1 consumer", 4.0, Drain).size(5000).millis(1000),
    row("Queue, 8 consumers", 15.0, Drain).size(5000).sessions(8).millis(2000),
    row("Queue, 64 handlers against Curator's one", 40.0, Drain).size(5000).tasks(64).millis(1000),
    row("Queue, 64 handlers each", 1.0, DrainWithPool).size(5000).tasks(64).millis(1000),
    row("Queue, puts one by one", 1.0, Put).size(200),
    row("Queue, puts in bulk", 1.0, PutMany).size(5000).warm(),
    repeat("Get, 1 task", 1.0, Get).size(100).millis(300),
    repeat("Get, 64 tasks", 1.0, Get).size(100).tasks(64).millis(300).warm(),
    repeat("Set, 1 task", 1.0, Set).size(100).millis(300),
    repeat("Set, 64 tasks", 1.0, Set).size(100).tasks(64).millis(300).warm(),
    repeat("Get, 1 task, loopback", 1.0, Get).size(100).millis(300).loopback().rounds(5).warm(),
    repeat("Get, 64 tasks, loopback", 8.0, Get).size(100).tasks(64).millis(300).loopback().rounds(5).warm(),
    repeat("Set, 1 task, loopback", 1.0, Set).size(100).millis(300).loopback().rounds(5).warm(),
    repeat("Set, 64 tasks, loopback", 5.0, Set).size(100).tasks(64).millis(300).loopback().rounds(5).warm(),
    row("Write to subscriber, median, loopback", 1.0, NotifyMedian).size(1000).loopback().rounds(5).warm(),
    row("Write to subscriber, 99th percentile, loopback", 1.0, NotifyTail).size(3000).loopback().rounds(5).warm(),
    row("Load a cache of 50,000 nodes, loopback", 20.0, Load).size(50_000).loopback(),
    row("That cache after a reconnect, loopback", 10.0, Reload).size(50_000).loopback(),
    row("Delete 100,000 nodes, loopback", 20.0, Delete).size(100_000).loopback().rounds(1),
];

#[rustfmt::skip]
pub const ON_CLUSTER: &[Workload] = &[
    repeat("Mutex, 16 sessions", 1.0, Mutex).sessions(16).loopback(),
    repeat("Mutex, uncontended", 1.0, Mutex).loopback(),
    repeat("Mutex, 200 tasks of one client", 5.0, Mutex).tasks(200).loopback(),
    repeat("Mutex on a new key each time", 1.0, NewKey).loopback(),
    row("Mutex, first lock by an idle client", 1.0, FirstLock).sessions(20).millis(3000).loopback().rounds(1),
    repeat("Semaphore, 16 sessions on 4 permits", 1.0, Semaphore).size(4).sessions(16).loopback(),
    repeat("Read-write lock, 16 sessions, 90% reads", 1.0, ReadWriteLock).sessions(16).loopback(),
    repeat("Election, uncontended", 1.0, Election).loopback(),
    row("Resignation to next leader", 1.0, Resign).sessions(20).millis(0).loopback(),
    row("Resignation after a long wait", 1.0, Resign).sessions(20).millis(3000).loopback().rounds(1),
    repeat("Counter, 1 task", 1.0, Counter).loopback(),
    repeat("Counter, 16 sessions", 1.0, Counter).sessions(16).loopback(),
    repeat("Get, 64 tasks", 8.0, Get).size(100).tasks(64).millis(500).loopback().warm(),
    repeat("Set, 64 tasks", 5.0, Set).size(100).tasks(64).millis(500).loopback().warm(),
    repeat("Get, 2 tasks", 1.0, Get).size(100).tasks(2).millis(300).loopback(),
    repeat("Get, 8 tasks", 1.0, Get).size(10).tasks(8).millis(300).loopback(),
    repeat("Get, 1,000 tasks", 1.0, Get).size(10).tasks(1000).millis(500).loopback(),
    repeat("Get of 100 kB, 64 tasks", 1.0, Get).size(100_000).tasks(64).millis(500).loopback(),
    repeat("Set, 2 tasks", 1.0, Set).size(100).tasks(2).millis(300).loopback(),
    repeat("Set, 8 tasks", 1.0, Set).size(10).tasks(8).millis(300).loopback(),
    repeat("Set, 1,000 tasks", 1.0, Set).size(10).tasks(1000).millis(500).loopback(),
    repeat("Set of 100 kB, 64 tasks", 1.0, Set).size(100_000).tasks(64).millis(500).loopback(),
    repeat("Queue, single puts from 64 tasks", 4.0, PutOne).tasks(64).loopback().warm(),
    row("Registry, register 200 at once", 4.0, RegisterAll).tasks(200).size(9).loopback().warm(),
    repeat("Gets, sets and version conflicts, 64 tasks", 4.0, Mix).size(100).tasks(64).millis(500).loopback().warm(),
    repeat("Mutex on a new key each time, 64 tasks", 8.0, NewKey).tasks(64).loopback().warm(),
];

impl Job {
    /// Whether its figure is a count a second, and not milliseconds.
    pub fn is_rate(self) -> bool {
        matches!(self, Repeat(_) | Pick | Drain | DrainWithPool | Put | PutMany)
    }

    pub fn java_name(self) -> String {
        match self {
            Repeat(cycle) => format!("{cycle:?}"),
            job => format!("{job:?}"),
        }
    }
}

/// One task on the delayed link, for three rounds.
const fn row(name: &'static str, target: f64, job: Job) -> Workload {
    let sizes = Sizes { sessions: 1, tasks: 1, size: 0, millis: 400 };
    Workload { name, target, job, sizes, is_delayed: true, rounds: 3, warms_up: false }
}

const fn repeat(name: &'static str, target: f64, cycle: Cycle) -> Workload {
    row(name, target, Repeat(cycle))
}

impl Workload {
    const fn sessions(self, sessions: usize) -> Self {
        Self { sizes: Sizes { sessions, ..self.sizes }, ..self }
    }

    const fn tasks(self, tasks: usize) -> Self {
        Self { sizes: Sizes { tasks, ..self.sizes }, ..self }
    }

    const fn size(self, size: usize) -> Self {
        Self { sizes: Sizes { size, ..self.sizes }, ..self }
    }

    const fn millis(self, millis: usize) -> Self {
        Self { sizes: Sizes { millis, ..self.sizes }, ..self }
    }

    const fn loopback(self) -> Self {
        Self { is_delayed: false, ..self }
    }

    const fn rounds(self, rounds: usize) -> Self {
        Self { rounds, ..self }
    }

    /// With a first round that does not count, for a row that the processor's speed decides.
    const fn warm(self) -> Self {
        Self { warms_up: true, ..self }
    }
}
