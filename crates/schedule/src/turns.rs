//! Staggers the looks of instances and jobs. The first instance to look at a due tick gets it, so this is what spreads the jobs. It
//! also keeps thousands of jobs that are due together from being fought over by every instance. It affects only speed and fairness.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use zk_recipes_core::Client;
use zk_recipes_core::internal::Local;
use zk_recipes_core::recipe::{Session, random, sleep, timeout};

const AT_RANDOM: Duration = Duration::from_millis(20);
const FOR_EACH_BUSY_JOB: Duration = Duration::from_millis(1);
const MOST_BUSY_JOBS: usize = 200;
/// Longer than any other wait, so that every healthy instance goes first.
const AFTER_A_FAILURE: Duration = Duration::from_millis(500);
const LOOKS_AT_ONCE: usize = 64;

/// What all the jobs of one client share.
struct Shared {
    /// Has a clone for each job that looks or runs.
    busy: Arc<()>,
    looks: Arc<Semaphore>,
}

impl Default for Shared {
    fn default() -> Self {
        Self { busy: Arc::new(()), looks: Arc::new(Semaphore::new(LOOKS_AT_ONCE)) }
    }
}

pub(crate) struct Turns(Local<Shared>);

/// Counts its job as busy.
pub(crate) struct Turn {
    _busy: Arc<()>,
    look: Option<OwnedSemaphorePermit>,
}

impl Turns {
    pub(crate) fn new(client: &Client) -> Self {
        Self(client.local(""))
    }

    /// It waits no longer than `limit` for other instances.
    pub(crate) async fn take(&self, session: &Session, has_failed: bool, limit: Duration) -> Turn {
        let client = session.client();
        let share = random(client) as f64 / u64::MAX as f64;
        let at_random = AT_RANDOM.min(limit / 4).mul_f64(share);
        sleep(client, at_random).await;
        let (busy, _busy) = (Arc::strong_count(&self.0.busy) - 1, Arc::clone(&self.0.busy));
        let pause = match has_failed {
            true => AFTER_A_FAILURE.min(limit * 3 / 4),
            false => (FOR_EACH_BUSY_JOB * busy.min(MOST_BUSY_JOBS) as u32).min(limit / 4),
        };
        if !pause.is_zero() {
            sleep(client, pause).await;
        }
        // Jobs that nobody polls may be keeping all the permits.
        let look =
            timeout(client, session.timeout(), Arc::clone(&self.0.looks).acquire_owned()).await;
        Turn { _busy, look: look.and_then(Result::ok) }
    }
}

impl Turn {
    /// Lets the next job look while this one runs.
    pub(crate) fn end_look(&mut self) {
        self.look = None;
    }
}
