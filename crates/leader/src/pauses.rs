//! The pauses between a selector's terms, which keep a job that fails from spinning or from taking the
//! others' time.

use std::future::pending;
use std::time::Duration;

use zk_recipes_core::Result;
use zk_recipes_core::recipe::{Backoff, StepBack, backoff, sleep, timeout};
use zk_recipes_lock::Mutex;

use crate::candidate::Candidate;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
/// Also the length of a term after which the pauses start afresh.
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// How often a candidate that has stepped back looks whether there still are others.
const LOOK_EVERY: Duration = Duration::from_secs(1);

pub(crate) struct Pauses<'a> {
    candidate: &'a Candidate,
    retry: Backoff,
    step_back: StepBack,
    has_failed: bool,
}

impl<'a> Pauses<'a> {
    pub(crate) fn new(candidate: &'a Candidate) -> Self {
        let Candidate { client, path, .. } = candidate;
        let text = format!(
            "election {path:?}: stepping back for other candidates, as its job keeps failing"
        );
        let retry = backoff(client, FIRST_PAUSE, LONGEST_PAUSE);
        Self { candidate, retry, step_back: StepBack::new(client, text), has_failed: false }
    }

    /// Runs a term's `work`, and forgets earlier failures once that has lasted.
    pub(crate) async fn during<T>(&mut self, work: impl Future<Output = T>) -> T {
        let forget = async {
            sleep(&self.candidate.client, StepBack::LONGEST_FAILURE).await;
            self.reset();
            pending().await
        };
        tokio::select! {
            biased;
            output = work => output,
            never = forget => never,
        }
    }

    /// Waits after a term that `lasted` this long and did not fail.
    pub(crate) async fn after_term(&mut self, lasted: Duration) {
        self.reset();
        sleep(&self.candidate.client, FIRST_PAUSE.saturating_sub(lasted)).await;
    }

    /// Waits after a term whose job failed when it had `lasted` this long.
    pub(crate) async fn after_failure(&mut self, lasted: Duration) {
        if lasted > LONGEST_PAUSE {
            self.retry.reset();
        }
        let pause = self.retry.pause();
        if std::mem::replace(&mut self.has_failed, true) {
            timeout(&self.candidate.client, self.step_back.after(lasted), self.until_alone()).await;
        }
        pause.await;
    }

    fn reset(&mut self) {
        self.retry.reset();
        self.step_back.reset();
        self.has_failed = false;
    }

    /// Returns when nobody else stands, or when it cannot tell.
    async fn until_alone(&self) -> Result<()> {
        let Candidate { client, path, .. } = self.candidate;
        let last_change = async || client.exists(path).await.map(|stat| stat.map(|it| it.pzxid));
        let (line, mut seen) = (Mutex::new(client, path), last_change().await?);
        loop {
            // A candidate with short terms is seldom seen in the line, but it changes the line.
            let is_taken = line.holder().await?.is_some();
            let before = std::mem::replace(&mut seen, last_change().await?);
            if !is_taken && seen == before {
                return Ok(());
            }
            sleep(client, LOOK_EVERY).await;
        }
    }
}
