//! Time, randomness and tasks as the rest of core uses them. All of them come from the transport, so
//! that a simulation controls them.

use std::fmt;
use std::future::pending;
use std::ops::{Add, Sub};
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use tokio::time::Sleep;
use uuid::Uuid;

use super::Transport;
use crate::types::{Delays, RetryPolicy};

/// A time on a client's clock. Its arithmetic saturates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Instant(Duration);

impl Instant {
    /// The time that lies this long after the clock's start, which may be any time in the past.
    pub const fn from_start(elapsed: Duration) -> Self {
        Self(elapsed)
    }
}

impl Add<Duration> for Instant {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration))
    }
}

/// How much later the left one is, or zero if it is not.
impl Sub for Instant {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        self.0.saturating_sub(earlier.0)
    }
}

/// A client's transport, and the tokio runtime that its tasks run on.
#[derive(Clone)]
pub(crate) struct Runtime {
    pub(crate) transport: Arc<dyn Transport>,
    pub(crate) tokio: Handle,
}

impl Runtime {
    pub(crate) fn now(&self) -> Instant {
        self.transport.now()
    }

    pub(crate) fn sleep(&self, duration: Duration) -> Sleep {
        self.transport.sleep(duration)
    }

    /// The output of `work`, or `None` if `limit` passes first. Work that is ready at once costs no timer.
    pub(crate) async fn timeout<T>(
        &self,
        limit: Duration,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        tokio::select! {
            biased;
            output = work => Some(output),
            () = async { tokio::task::unconstrained(self.sleep(limit)).await } => None,
        }
    }

    pub(crate) fn random(&self) -> u64 {
        let bits = self.transport.random();
        (bits >> 64) as u64 ^ bits as u64
    }

    pub(crate) fn rng(&self) -> fastrand::Rng {
        fastrand::Rng::with_seed(self.random())
    }

    pub(crate) fn uuid(&self) -> Uuid {
        uuid::Builder::from_random_bytes(self.transport.random().to_be_bytes()).into_uuid()
    }

    pub(crate) fn spawn<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<T> {
        let (transport, work) = (Arc::clone(&self.transport), Box::pin(work));
        self.tokio.spawn(async move {
            let mut output = None;
            transport.run_task(Box::pin(async { output = Some(work.await) })).await;
            // There is no output if a simulator has killed the process.
            match output {
                Some(output) => output,
                None => pending().await,
            }
        })
    }

    pub(crate) fn backoff(&self, first: Duration, cap: Duration) -> Backoff {
        Backoff { runtime: self.clone(), first, cap, pauses: None }
    }
}

/// Pauses for a loop that never gives up. They double up to a cap, and vary at random so that a fleet
/// falls out of step. [`backoff`](crate::recipe::backoff) makes one.
pub struct Backoff {
    runtime: Runtime,
    first: Duration,
    cap: Duration,
    pauses: Option<sync_wrapper::SyncWrapper<Delays>>,
}

impl Backoff {
    /// Sleeps for the next pause.
    pub fn pause(&mut self) -> Sleep {
        let policy = || RetryPolicy::exponential(self.first, self.cap, usize::MAX);
        let pauses =
            self.pauses.get_or_insert_with(|| policy().seeded(self.runtime.random()).into());
        self.runtime.sleep(pauses.get_mut().next().unwrap_or(self.cap))
    }

    /// Starts again from the first pause, as after a success.
    pub fn reset(&mut self) {
        self.pauses = None;
    }
}

impl fmt::Debug for Backoff {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Backoff").field("first", &self.first).field("cap", &self.cap).finish()
    }
}
