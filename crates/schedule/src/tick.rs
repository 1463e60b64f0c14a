//! One run of a tick: the transaction that begins it, what its work is given, and the one that ends it.
//!
//! The beginning creates the job's claim and writes the tick into its history, if neither the history nor the definition has changed
//! since the instance read them. The claim keeps runs from overlapping, and the history's version keeps a tick from beginning twice.

use std::future::pending;
use std::ops::Deref;
use std::time::SystemTime;

use tracing::warn;
use zk_recipes_core::recipe::{HoldOptions, Lease, Session, now, run_work, timeout, unless};
use zk_recipes_core::{
    Client, ErrorKind, Guard, Hold, Json, Result, Transaction, WorkEnd, WorkOutput, path,
};

use crate::clock::{millis, system_time};
use crate::record::{History, RUNNING, RUNS, RunOutcome, shorten};
use crate::telemetry;
use crate::turns::Turn;

/// One run of a job, until its work returns or it is lost. It has all the methods of its [`Hold`].
///
/// Clone it into any task that the work starts. A clone does not keep the run going.
#[derive(Clone, Debug)]
pub struct Tick {
    hold: Hold,
    due: SystemTime,
    tries: u32,
}

impl Tick {
    /// When it was due, or was [asked for](crate::ScheduleControl::run_now).
    pub fn due(&self) -> SystemTime {
        self.due
    }

    /// Which [try](crate::Schedule::max_tries) of the tick this is, from 1.
    pub fn try_number(&self) -> u32 {
        self.tries
    }
}

impl Deref for Tick {
    type Target = Hold;

    fn deref(&self) -> &Hold {
        &self.hold
    }
}

/// A run that an instance is about to begin.
pub(crate) struct Due {
    pub(crate) job: String,
    /// With this run first.
    pub(crate) history: History,
    /// Those of the definition and the history that it was planned by.
    pub(crate) versions: (i32, i32),
    pub(crate) lease: Lease,
    pub(crate) turn: Turn,
}

impl Due {
    /// Gives `None` if another instance was first, or the job has changed.
    pub(crate) async fn begin(&self) -> Result<Option<Guard>> {
        let (planned_on, (definition, version)) = (self.lease.session(), self.versions);
        let attempt = |session: Session, _| {
            let (job, is_proved) = (self.job.clone(), session.id() == planned_on.id());
            let runs = path::join(&job, RUNS);
            let steps = Transaction::new().check_version(&job, definition).set_if_version(
                &runs,
                Json(&self.history),
                version,
            );
            async move {
                if !is_proved {
                    return Ok(None);
                }
                let claim = path::join(&job, RUNNING);
                let claiming = session.try_claim_with(&claim, session.client().identity(), steps);
                // On ZooKeeper 3.4 the claim comes first, and must not stay while a narrow link fails to carry the rest.
                let Some(claimed) = timeout(session.client(), session.timeout(), claiming).await
                else {
                    return Ok(None);
                };
                let Some(Some(Some(node))) =
                    unless(ErrorKind::NoNode, unless(ErrorKind::BadVersion, claimed))?
                else {
                    return Ok(None);
                };
                let options = HoldOptions::new("schedule").fenced_by(runs, version.wrapping_add(1));
                Guard::confirm([node], options).await.map(Some)
            }
        };
        planned_on.client().try_contend("begin a run of", &self.job, attempt).await
    }

    /// Runs the work, and records how it has ended.
    pub(crate) async fn run<F>(
        self,
        client: &Client,
        guard: Guard,
        work: impl FnOnce(Tick) -> F,
    ) -> RunOutcome
    where
        F: Future<Output: WorkOutput>,
    {
        let Self { job, mut history, versions: (_, version), lease, mut turn } = self;
        turn.end_look();
        drop(lease);
        let Some(run) = history.runs.first_mut() else { return RunOutcome::CutShort };
        let (tick, began) =
            (Tick { hold: guard.hold(), due: system_time(run.due), tries: run.tries }, now(client));
        let end = run_work(&guard, async { work(tick).await }, pending()).await;
        let (lasted, outcome) = (
            now(client) - began,
            match &end {
                WorkEnd::Finished => RunOutcome::Succeeded,
                WorkEnd::Failed(error) => RunOutcome::Failed(shorten(&error.to_string())),
                WorkEnd::Panicked(_) => RunOutcome::Failed(shorten(&end.to_string())),
                _ => RunOutcome::CutShort,
            },
        );
        (run.ms, run.outcome) = (Some(millis(lasted).unsigned_abs()), outcome.clone());
        telemetry::run_ended(&job, &outcome);
        if outcome == RunOutcome::Succeeded {
            history.succeeded = Some(run.started.saturating_add(millis(lasted)));
        } else {
            warn!(job, end = ?end.to_string(), "a run has not succeeded");
        }
        let record = Transaction::new().set_if_version(
            path::join(&job, RUNS),
            Json(&history),
            version.wrapping_add(1),
        );
        // A link that is too narrow for the record must not keep the claim. The run then counts as cut short.
        let limit = guard.session().timeout();
        if timeout(client, limit, guard.commit_and_release(record.clone()))
            .await
            .is_some_and(|it| it.is_err())
        {
            // Without the hold, the version still keeps it from overwriting a later run. If this fails too, the run counts as cut short.
            let _ = client.commit(record.idempotent()).await;
        }
        outcome
    }
}
