//! One shard on one member: takes the shard's lock, runs the work under it, and does so again until the
//! shard is taken away. Each slot is a task of its own, so that no shard waits for another.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tracing::{debug, error};
use zk_recipes_core::recipe::{
    HoldOptions, OwnedNode, StepBack, WorkRunner, now, report, sleep, unless,
};
use zk_recipes_core::{Error, ErrorKind, LossReason, Result};
use zk_recipes_lock::Mutex;

use crate::stepping_back::Verdict;
use crate::{Shard, Shards, WorkEnd, WorkError};

pub(crate) type Work =
    Box<dyn Fn(Shard) -> BoxFuture<'static, Result<(), WorkError>> + Send + Sync>;

/// What all the slots of one member share.
pub(crate) struct Job {
    pub(crate) shards: Shards,
    pub(crate) id: String,
    pub(crate) work: Work,
}

pub(crate) struct Slot {
    pub(crate) job: Arc<Job>,
    pub(crate) index: u32,
    /// The count cannot change while this node exists, so it must outlast the work.
    pub(crate) id_node: Arc<OwnedNode>,
    pub(crate) drain: CancellationToken,
    pub(crate) verdicts: mpsc::UnboundedSender<(u32, Verdict)>,
}

impl Slot {
    /// Returns when the shard has been drained and released, or with an error that ends the member.
    pub(crate) async fn run(self) -> Result<()> {
        let Job { shards: Shards { client, layout, drain_limit, .. }, id, work } = &*self.job;
        let lock = Mutex::new(client, layout.shard(self.index))
            .with_identity(id)
            .for_recipe("lock-", HoldOptions::new("shard"));
        let mut runner = WorkRunner::new(client);
        let judge = |verdict| drop(self.verdicts.send((self.index, verdict)));
        // When the first run began that has failed since the last verdict.
        let mut failing_since = None;
        let mut _no_room = None;
        while let Some(locked) = self.unless_draining(lock.lock()).await {
            match locked {
                // The member's session has ended, and it will join again with new slots.
                Ok(guard) if guard.session().id() != self.id_node.session().id() => break,
                Ok(guard) => {
                    _no_room = None;
                    let shard =
                        Shard { index: self.index, hold: guard.hold(), drain: self.drain.clone() };
                    let overdue = async {
                        self.drain.cancelled().await;
                        sleep(client, *drain_limit).await;
                    };
                    let (began, work) = (now(client), async { work(shard).await });
                    let (end, lasted) =
                        runner.run(&guard, work, overdue, || judge(Verdict::Works)).await;
                    let (ended, session_timeout) = (now(client), guard.session().timeout());
                    self.report(&end);
                    // The next owner must find free the queue items that dropped work has held.
                    client.finish_releases().await;
                    // A release that an outage leaves unconfirmed carries on, and ends no membership.
                    let released = unless(ErrorKind::OutcomeUnknown, guard.release().await);
                    unless(ErrorKind::HoldLost, released)?;
                    match end {
                        WorkEnd::Lost(reason @ LossReason::NodeUnreadable) => {
                            let error = Error::new(ErrorKind::NotAuthorized, "own", lock.path());
                            return Err(error.caused_by(reason));
                        }
                        _ if end.is_failure() && lasted < StepBack::LONGEST_FAILURE => {
                            match failing_since {
                                None => failing_since = Some(began),
                                Some(since) if ended - since >= session_timeout / 4 => {
                                    failing_since = None;
                                    judge(Verdict::Fails(ended - since));
                                    // The planner needs a moment, and a run that has begun would have to drain.
                                    self.unless_draining(sleep(client, session_timeout / 20)).await;
                                }
                                Some(_) => {}
                            }
                        }
                        WorkEnd::Finished => {
                            failing_since = None;
                            judge(Verdict::Works);
                        }
                        _ => failing_since = None,
                    }
                }
                Err(error) if error.kind() == ErrorKind::TooLarge => {
                    let text =
                        "cannot take some yet, as the client has too many other ephemeral nodes";
                    _no_room = Some(report(client, &format!("shards {:?}: {text}", layout.root)));
                }
                Err(error) => return Err(error),
            }
            self.unless_draining(runner.pause()).await;
        }
        Ok(())
    }

    fn report(&self, end: &WorkEnd) {
        let (shards, index) = (&self.job.shards, self.index);
        let path = &shards.layout.root;
        match end {
            // Core has logged a loss already.
            WorkEnd::Finished | WorkEnd::Lost(_) => debug!(path, index, "{end}"),
            _ => error!(path, index, cause = end.to_string(), "releasing a shard"),
        }
        // A panic here would otherwise end the slot, and leave its shard with no owner.
        if let Some(report) = &shards.report
            && catch_unwind(AssertUnwindSafe(|| report(index, end))).is_err()
        {
            error!(path, index, "on_work_end panicked");
        }
    }

    async fn unless_draining<T>(&self, step: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.drain.cancelled() => None,
            output = step => Some(output),
        }
    }
}
