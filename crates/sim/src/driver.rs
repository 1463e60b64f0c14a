//! Ties the model to tokio's paused clock.
//!
//! The model keeps its own heap of timed events. One task sleeps until the first of them, and tokio
//! jumps its clock there once nothing else can run. Tokio counts whole milliseconds and the model counts
//! finer, so the several hops of a write between servers cost one wake-up.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Mutex, Weak};
use std::task::Poll;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tokio::runtime::Handle;
use tokio::time::{Instant, sleep_until};

use crate::lock;
use crate::model::{Settings, World};
use crate::scheduler::Scheduler;

/// What every handle to one simulation shares.
pub(crate) struct Driver {
    state: Mutex<State>,
    start: Instant,
    start_time: SystemTime,
    pub(crate) scheduler: Arc<Scheduler>,
    pub(crate) runtime: Handle,
}

struct State {
    world: World,
    /// When the driver's task will next wake by itself.
    alarm: Option<Duration>,
}

impl Driver {
    pub(crate) fn start(settings: Settings, runtime: Handle) -> Arc<Self> {
        let driver = Arc::new(Self {
            scheduler: Scheduler::new(settings.seed),
            start_time: UNIX_EPOCH + settings.start_time,
            state: Mutex::new(State { world: World::new(settings), alarm: None }),
            start: Instant::now(),
            runtime,
        });
        driver.runtime.spawn(run(Arc::downgrade(&driver), driver.start));
        driver
    }

    /// The true time since the start, in whole milliseconds.
    pub(crate) fn now(&self) -> Duration {
        // On a thread that has no runtime, tokio would give the system's time.
        let _runtime = Handle::try_current().is_err().then(|| self.runtime.enter());
        let elapsed = self.start.elapsed();
        Duration::new(elapsed.as_secs(), elapsed.subsec_millis() * 1_000_000)
    }

    pub(crate) fn wall_clock(&self) -> SystemTime {
        self.start_time + self.now()
    }

    /// Brings the model up to the present, and lets `act` read or change it.
    pub(crate) fn with<T>(&self, act: impl FnOnce(&mut World) -> T) -> T {
        let mut state = lock(&self.state);
        state.world.run_until(self.now());
        let output = act(&mut state.world);
        let next = state.world.next_event().map(next_millisecond);
        if next.is_some_and(|next| state.alarm.is_none_or(|alarm| next < alarm)) {
            state.alarm = next;
            self.scheduler.wake_driver();
        }
        output
    }

    /// Brings the model up to the present, and says when to come back.
    fn advance(&self) -> Option<Duration> {
        let mut state = lock(&self.state);
        state.world.run_until(self.now());
        state.alarm = state.world.next_event().map(next_millisecond);
        state.alarm
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.scheduler.wake_driver();
    }
}

/// The driver's task, which ends once nothing uses the simulation.
async fn run(driver: Weak<Driver>, start: Instant) {
    let mut timer = pin!(sleep_until(start));
    poll_fn(|cx| {
        let Some(driver) = driver.upgrade() else { return Poll::Ready(()) };
        while let Some(alarm) = driver.advance() {
            if timer.deadline() != start + alarm {
                timer.as_mut().reset(start + alarm);
            }
            if timer.as_mut().poll(cx).is_pending() {
                break;
            }
        }
        driver.scheduler.dispatch(cx.waker());
        Poll::Pending
    })
    .await;
}

fn next_millisecond(time: Duration) -> Duration {
    Duration::new(time.as_secs(), time.subsec_nanos().div_ceil(1_000_000) * 1_000_000)
}
