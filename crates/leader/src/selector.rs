//! The selector: an election whose winner runs a job, and leads until the job ends. It has no background task,
//! so dropping the future of [`LeaderSelector::run`] drops the job and leaves the election.

use std::fmt;
use std::future::pending;
use std::sync::Arc;

use async_trait::async_trait;
use tracing::error;
use zk_recipes_core::recipe::WorkRunner;
use zk_recipes_core::{Client, Result, WorkEnd, WorkError, WorkOutput};

use crate::Term;
use crate::candidate::Candidate;
use crate::stepping_back::Failures;

const MARKER: &str = "lock-";

type Report = Arc<dyn Fn(&WorkEnd) + Send + Sync>;

/// An election in which the winner leads for as long as its job runs.
///
/// ```
/// use zk_recipes_leader::{LeaderSelector, Term};
///
/// async fn compact(pool: Pool, term: Term) -> std::io::Result<()> {
///     pool.compact(term.fencing_token()).await
/// }
///
/// # #[derive(Clone)] struct Pool;
/// # impl Pool { async fn compact(&self, _: zk_recipes_core::FencingToken) -> std::io::Result<()> { Ok(()) } }
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_recipes_testkit::TestServer::start().await?;
/// # let client = zk_recipes_core::Client::connect(server.connect_string()).await?;
/// # let pool = Pool;
/// let selector = LeaderSelector::new(&client, "/compaction", "db-1");
///
/// // The closure owns the pool, and gives each term a clone.
/// let task = tokio::spawn(async move { selector.run(move |term| compact(pool.clone(), term)).await });
/// let end = task.await??;
/// end.into_result()?; // an error if the job failed or panicked, or leadership was lost
/// # Ok(()) }
/// ```
///
/// It rides out disconnects, tells of a loss in time and leaves nothing behind, as [every
/// election](crate#what-every-election-promises) does. If leadership is lost, the job's future is
/// dropped, but threads and tasks that it started go on. A job that fails or panics gives up leadership,
/// and the cause is logged.
///
/// # On the server
///
/// Each candidate is an ephemeral node `<path>/_c_<uuid>-lock-<number>` that holds its id, as with
/// Curator's `LeaderSelector`.
#[derive(Clone)]
#[must_use = "it does nothing until it runs"]
pub struct LeaderSelector {
    candidate: Candidate,
    requeue: bool,
    report: Option<Report>,
}

/// A [`LeaderSelector`]'s job as a trait object. Implement it with [`async_trait`](macro@async_trait).
#[async_trait]
#[doc(alias = "LeaderSelectorListener", alias = "takeLeadership")]
pub trait LeaderListener: Send + Sync {
    /// The work of one term. Returning gives up leadership.
    async fn lead(&self, term: Term) -> Result<(), WorkError>;
}

impl LeaderSelector {
    /// The election at `path`, in which others know this candidate as `id`.
    pub fn new(client: &Client, path: impl AsRef<str>, id: impl Into<String>) -> Self {
        let candidate =
            Candidate::new(client, path.as_ref().to_owned(), id.into(), "leader_selector");
        Self { candidate, requeue: false, report: None }
    }

    /// Stands again after each term, so that [`run`](Self::run) returns only with an error.
    ///
    /// It first waits until every clone of the old [`Term`] has been dropped. Failures in a row add a
    /// pause that grows from 100 ms to 10 s, and terms never start less than 100 ms apart. While there
    /// are other candidates, it also leaves them up to 16 times as long as its failed term took.
    #[doc(alias = "autoRequeue")]
    pub fn requeue(self) -> Self {
        Self { requeue: true, ..self }
    }

    /// Ends each term at the first disconnect, and not only when its lease does.
    pub fn end_on_disconnect(self) -> Self {
        Self { candidate: self.candidate.end_on_disconnect(), ..self }
    }

    /// Calls `report` after each term.
    pub fn on_term_end(self, report: impl Fn(&WorkEnd) + Send + Sync + 'static) -> Self {
        Self { report: Some(Arc::new(report)), ..self }
    }

    /// Waits for leadership, runs `job`, gives leadership up and says how the term ended. The job returns `()` or a
    /// `Result` with any error: see [`WorkOutput`].
    ///
    /// The compiler warns if the end is not looked at:
    ///
    /// ```compile_fail
    /// #![deny(unused_must_use)]
    /// async fn careless(selector: zk_recipes_leader::LeaderSelector) -> zk_recipes_core::Result<()> {
    ///     selector.run(async |_| Err("the disk is full")).await?;
    ///     Ok(())
    /// }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// Dropping the future drops the job, and then leaves the election. That is how to stop it.
    ///
    /// # Errors
    ///
    /// If it cannot stand at all, as for `Closed`, `NotAuthorized` or a bad path. With
    /// [`requeue`](Self::requeue), also `NotAuthorized` if it may not read its own node.
    pub async fn run<F>(&self, mut job: impl FnMut(Term) -> F) -> Result<WorkEnd>
    where
        F: Future<Output: WorkOutput>,
    {
        let Candidate { client, path, .. } = &self.candidate;
        let (mut runner, mut failures) = (WorkRunner::new(client), Failures::new(&self.candidate));
        loop {
            let (guard, users) = self.candidate.win(MARKER).await?;
            let work = async { job(users.term()).await };
            let (end, lasted) = runner.run(&guard, work, pending(), || failures.forget()).await;
            if end.is_failure() {
                error!(path, cause = end.to_string(), "giving up leadership");
            }
            self.report.iter().for_each(|report| report(&end));
            // A lost guard is kept while the term is in use, which keeps rivals out for a while longer.
            let lost_guard = if guard.is_held() {
                // The job has ended, so a loss during the release does not change how the term ended.
                let _ = guard.release().await;
                None
            } else {
                Some(guard)
            };
            if !self.requeue {
                return Ok(end);
            }
            if let Some(guard) = &lost_guard {
                self.candidate.may_stand_again(guard.lost().await)?;
            }
            users.until_unused(path).await;
            drop(lost_guard);
            let pause = runner.pause();
            if end.is_failure() {
                failures.step_back(lasted).await;
            } else {
                failures.forget();
            }
            pause.await;
        }
    }

    /// Like [`run`](Self::run), with a listener for the job.
    pub async fn run_listener(&self, listener: &dyn LeaderListener) -> Result<WorkEnd> {
        self.run(|term| listener.lead(term)).await
    }
}

impl fmt::Debug for LeaderSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LeaderSelector").field("candidate", &self.candidate).finish_non_exhaustive()
    }
}
