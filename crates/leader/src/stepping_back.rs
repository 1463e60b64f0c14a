//! Keeps a selector whose job fails again and again out of the line, so that it does not take the others' time.

use std::time::Duration;

use zk_recipes_core::Result;
use zk_recipes_core::recipe::{StepBack, sleep, timeout};
use zk_recipes_lock::Mutex;

use crate::candidate::Candidate;

/// How often a candidate that has stepped back looks whether there still are others.
const LOOK_EVERY: Duration = Duration::from_secs(1);

pub(crate) struct Failures<'a> {
    candidate: &'a Candidate,
    step_back: StepBack,
    has_failed: bool,
}

impl<'a> Failures<'a> {
    pub(crate) fn new(candidate: &'a Candidate) -> Self {
        let Candidate { client, path, .. } = candidate;
        let text = format!(
            "election {path:?}: stepping back for other candidates, as its job keeps failing"
        );
        Self { candidate, step_back: StepBack::new(client, text), has_failed: false }
    }

    /// Notes a job that failed when it had `lasted` this long. From the second in a row, it waits while others lead.
    pub(crate) async fn step_back(&mut self, lasted: Duration) {
        if std::mem::replace(&mut self.has_failed, true) {
            timeout(&self.candidate.client, self.step_back.after(lasted), self.until_alone()).await;
        }
    }

    pub(crate) fn forget(&mut self) {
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
