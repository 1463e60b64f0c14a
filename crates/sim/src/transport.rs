//! The client's seam, served by the model: connections, a clock that may drift, seeded randomness, and
//! tasks that belong to a process.

use std::future::{poll_fn, ready};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::{Duration, SystemTime};

use tokio::time::Sleep;
use zk_recipes_core::transport::{
    BoxFuture, ConnectError, ConnectOptions, Diagnosis, Endpoint, Host, Incoming, Instant,
    RawConnection, Request, SessionGrant, Transport, WatchId,
};

use crate::driver::Driver;
use crate::lock;
use crate::model::{ProcessId, SocketId};

/// The transport of all the clients of one process.
pub(crate) struct SimTransport {
    pub(crate) driver: Arc<Driver>,
    pub(crate) process: ProcessId,
    clock: Mutex<Clock>,
    /// The time of day that it was last set to, and when.
    wall: Mutex<Option<(SystemTime, Duration)>>,
    rng: Mutex<fastrand::Rng>,
}

/// A clock that showed `reading` at the true time `since`, and has run at `rate` from then on.
struct Clock {
    since: Duration,
    reading: Duration,
    rate: f64,
}

impl Clock {
    fn read(&self, now: Duration) -> Duration {
        let passed = now.saturating_sub(self.since);
        self.reading + if self.rate == 1.0 { passed } else { passed.mul_f64(self.rate) }
    }
}

impl SimTransport {
    pub(crate) fn new(driver: &Arc<Driver>, name: String) -> Self {
        let (process, mut rng) = driver.with(|world| (world.add_process(name), world.fork_rng()));
        // No two machines' clocks start together.
        let reading = Duration::from_secs(rng.u64(100_000..200_000));
        let clock = Mutex::new(Clock { since: Duration::ZERO, reading, rate: 1.0 });
        Self {
            driver: Arc::clone(driver),
            process,
            clock,
            wall: Mutex::default(),
            rng: Mutex::new(rng),
        }
    }

    pub(crate) fn set_clock_rate(&self, rate: f64) {
        let (mut clock, now) = (lock(&self.clock), self.driver.now());
        *clock = Clock { since: now, reading: clock.read(now), rate };
    }

    pub(crate) fn set_wall_clock(&self, time: SystemTime) {
        *lock(&self.wall) = Some((time, self.driver.now()));
    }

    fn find(&self, host: &Host) -> Option<usize> {
        self.driver.with(|world| world.server_named(&host.name))
    }
}

impl Transport for SimTransport {
    fn now(&self) -> Instant {
        Instant::from_start(lock(&self.clock).read(self.driver.now()))
    }

    fn wall_clock(&self) -> SystemTime {
        lock(&self.wall)
            .map_or_else(|| self.driver.wall_clock(), |(time, at)| time + (self.driver.now() - at))
    }

    fn sleep(&self, duration: Duration) -> Sleep {
        // The caller may be on a thread that has no runtime of its own.
        let _runtime =
            tokio::runtime::Handle::try_current().is_err().then(|| self.driver.runtime.enter());
        let rate = lock(&self.clock).rate;
        if rate == 1.0 || duration.is_zero() {
            return tokio::time::sleep(duration);
        }
        // The extra microsecond keeps rounding from ending the sleep early.
        let seconds = duration.as_secs_f64() / rate + 1e-6;
        tokio::time::sleep(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
    }

    fn random(&self) -> u128 {
        lock(&self.rng).u128(..)
    }

    fn run_task<'a>(&'a self, task: BoxFuture<'a, ()>) -> BoxFuture<'a, ()> {
        Box::pin(async {
            self.driver.scheduler.run(self.process, task).await;
        })
    }

    fn resolve<'a>(&'a self, host: &'a Host) -> BoxFuture<'a, Result<Vec<Endpoint>, String>> {
        Box::pin(ready(match self.find(host) {
            Some(_) => Ok(vec![Endpoint { host: host.clone(), address: None }]),
            None => Err("the simulation has no such server; they are zk1, zk2 and so on".into()),
        }))
    }

    fn connect<'a>(
        &'a self,
        options: ConnectOptions<'a>,
    ) -> BoxFuture<'a, Result<(SessionGrant, Box<dyn RawConnection>), ConnectError>> {
        Box::pin(async move {
            let server = self.find(&options.endpoint.host).ok_or(ConnectError::Failed)?;
            let socket = self.driver.with(|world| world.dial(self.process, server, &options));
            let connection = Connection { driver: Arc::clone(&self.driver), socket };
            let (id, timeout) =
                poll_fn(|cx| self.driver.with(|world| world.poll_grant(socket, cx))).await?;
            let grant = SessionGrant { id: id.into(), timeout, secret: Arc::new(()) };
            Ok((grant, Box::new(connection) as _))
        })
    }

    fn diagnose<'a>(&'a self, endpoint: &'a Endpoint) -> BoxFuture<'a, Diagnosis> {
        let cause = self.find(&endpoint.host).map_or("there is no such server", |server| {
            self.driver.with(|world| world.diagnose(self.process, server))
        });
        Box::pin(ready(cause.into()))
    }
}

struct Connection {
    driver: Arc<Driver>,
    socket: SocketId,
}

impl RawConnection for Connection {
    fn send(&mut self, request: Request) {
        self.driver.with(|world| world.send_request(self.socket, request));
    }

    fn remove_watch(&mut self, watch: WatchId) {
        self.driver.with(|world| world.remove_watch(self.socket, watch));
    }

    fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<Incoming>> {
        self.driver.with(|world| world.poll_incoming(self.socket, cx))
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.driver.with(|world| world.forget_connection(self.socket));
    }
}
