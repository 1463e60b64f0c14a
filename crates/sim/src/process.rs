//! The handle to one simulated process: its clients and tasks, and the faults that can strike it.

use std::fmt;
use std::sync::Arc;

use tokio::task::JoinHandle;
use zk_recipes_core::{Client, ClientBuilder, SessionId};

use crate::driver::Driver;
use crate::model::{Address, Life, Loss, ProcessId, World, server_name};
use crate::transport::SimTransport;
use crate::{Link, Op, Traffic};

/// One program on a machine of its own, with any number of clients and tasks. Clones share it, and
/// dropping them does not stop it.
///
/// ```
/// use zk_recipes_lock::Mutex;
/// use zk_recipes_sim::Simulation;
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let sim = Simulation::start()?;
/// let worker = sim.process("worker");
/// let guard = Mutex::new(&worker.connect().await?, "/jobs").lock().await?;
/// let work = worker.spawn(async move { guard.run(|_| std::future::pending::<()>()).await });
///
/// worker.kill();
/// assert!(work.await?.is_none());
/// assert_eq!(sim.tree().children("/jobs").len(), 1); // until its session expires
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Process {
    transport: Arc<SimTransport>,
    name: Arc<str>,
}

impl Process {
    pub(crate) fn new(driver: &Arc<Driver>, name: String) -> Self {
        Self { name: name.as_str().into(), transport: Arc::new(SimTransport::new(driver, name)) }
    }

    /// The name that it was given.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Options for a client of this process, which knows all the servers.
    pub fn builder(&self) -> ClientBuilder {
        let hosts: Vec<_> = self.servers().map(server_name).collect();
        Client::builder()
            .hosts(hosts.join(","))
            .identity(self.name())
            .transport(Arc::clone(&self.transport) as _)
    }

    /// A client of this process with the default options.
    ///
    /// # Errors
    ///
    /// As for [`ClientBuilder::connect`].
    pub async fn connect(&self) -> zk_recipes_core::Result<Client> {
        self.builder().connect().await
    }

    /// Starts a task that freezes and dies with the process. Awaiting the handle gives
    /// `Ok(Some(output))`, or `Ok(None)` if the process was killed.
    pub fn spawn<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<Option<T>> {
        let (driver, id, work) = (Arc::clone(&self.transport.driver), self.id(), Box::pin(work));
        self.transport.driver.runtime.spawn(async move { driver.scheduler.run(id, work).await })
    }

    /// The links from it to all the servers.
    pub fn link(&self) -> Link {
        let pairs =
            self.servers().map(|server| (Address::Process(self.id()), Address::Server(server)));
        Link::new(&self.transport.driver, pairs.collect())
    }

    /// Stops its tasks and its clients where they stand. Its clock runs on.
    pub fn freeze(&self) {
        self.set_life(Life::Frozen);
    }

    /// Lets a frozen process go on.
    pub fn thaw(&self) {
        self.set_life(Life::Running);
    }

    /// Ends it for good, as `kill -9` does. Its connections close and its sessions are left to expire. Its
    /// tasks are dropped, but nothing that they do then reaches a server.
    pub fn kill(&self) {
        self.set_life(Life::Killed);
    }

    /// Makes its clients' clock run at `rate` times the true speed: 0.99 is 1% slow. The rate is kept
    /// between 0.01 and 100. Timers that are already running end when they would have.
    pub fn set_clock_rate(&self, rate: f64) {
        let rate = if rate.is_nan() { 1.0 } else { rate.clamp(0.01, 100.0) };
        self.transport.set_clock_rate(rate);
        self.with(|world, id| world.set_clock_rate(id, rate));
    }

    /// Makes its time of day jump to `time`, and run on from there. The servers' stays right.
    pub fn set_wall_clock(&self, time: std::time::SystemTime) {
        self.transport.set_wall_clock(time);
    }

    /// Breaks the connection in place of its next request of this kind, which no server sees.
    pub fn lose_request(&self, op: Op) {
        self.with(|world, id| world.plan_loss(id, op, Loss::Request));
    }

    /// Lets its next request of this kind be carried out, and breaks the connection in place of the reply.
    pub fn lose_reply(&self, op: Op) {
        self.with(|world, id| world.plan_loss(id, op, Loss::Reply));
    }

    /// Ends all of its sessions without waiting for their timeout, so a rival can get a lock before its
    /// holder knows, as [`Simulation::expire_session`](crate::Simulation::expire_session) does.
    pub fn expire_sessions(&self) {
        self.with(|world, id| {
            world.sessions_of(id).into_iter().for_each(|id| world.force_expiry(id))
        });
    }

    /// The sessions that it has opened and the ensemble still keeps.
    pub fn sessions(&self) -> Vec<SessionId> {
        self.with(|world, id| world.sessions_of(id)).into_iter().map(SessionId::from).collect()
    }

    /// Its part of [`Simulation::watches`](crate::Simulation::watches).
    pub fn watches(&self) -> Vec<String> {
        self.with(|world, id| world.watched_paths(Some(id)))
    }

    /// What it has sent and received so far.
    pub fn traffic(&self) -> Traffic {
        self.with(|world, id| world.traffic(id))
    }

    pub(crate) fn id(&self) -> ProcessId {
        self.transport.process
    }

    fn servers(&self) -> std::ops::Range<usize> {
        0..self.with(|world, _| world.settings.servers())
    }

    fn set_life(&self, life: Life) {
        if self.with(|world, id| world.set_life(id, life)) {
            self.transport.driver.scheduler.set_life(self.id(), life);
        }
    }

    fn with<T>(&self, act: impl FnOnce(&mut World, ProcessId) -> T) -> T {
        self.transport.driver.with(|world| act(world, self.id()))
    }
}

impl fmt::Debug for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Process").field(&self.name).finish()
    }
}
