//! The selector: an election whose winner runs a job, and leads until the job ends. It has no background task,
//! so dropping the future of [`LeaderSelector::run`] drops the job and leaves the election.

use std::any::Any;
use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::FutureExt;
use tracing::error;
use zk_recipes_core::recipe::now;
use zk_recipes_core::{Client, Guard, LossReason, Result};

use crate::Term;
use crate::candidate::Candidate;
use crate::pauses::Pauses;
use crate::term::TermUsers;

const MARKER: &str = "lock-";

/// Why a job failed: any error, through `?`.
pub type JobError = Box<dyn std::error::Error + Send + Sync>;

type Report = Arc<dyn Fn(&TermEnd) + Send + Sync>;

/// An election in which the winner leads for as long as its job runs.
///
/// ```
/// use zk_recipes_leader::LeaderSelector;
///
/// # async fn compact(_: zk_recipes_core::FencingToken) -> std::io::Result<()> { Ok(()) }
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_recipes_testkit::TestServer::start().await?;
/// # let client = zk_recipes_core::Client::connect(server.connect_string()).await?;
/// let selector = LeaderSelector::new(&client, "/compaction", "db-1");
///
/// let end = selector.run(|term| async move { Ok(compact(term.fencing_token()).await?) }).await?;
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
    async fn lead(&self, term: Term) -> Result<(), JobError>;
}

/// How a [`LeaderSelector`]'s term ended. The compiler warns if it is not looked at:
///
/// ```compile_fail
/// #![deny(unused_must_use)]
/// async fn careless(selector: zk_recipes_leader::LeaderSelector) -> zk_recipes_core::Result<()> {
///     selector.run(async |_| Err("the disk is full".into())).await?;
///     Ok(())
/// }
/// ```
#[derive(Debug)]
#[must_use = "the job may have failed, panicked or lost leadership; `into_result()?` passes that on"]
#[non_exhaustive]
pub enum TermEnd {
    /// The job returned `Ok` while it still led.
    Finished,
    /// Leadership was lost first.
    Lost(LossReason),
    /// The job returned this error.
    Failed(JobError),
    /// The job panicked with this message.
    Panicked(String),
}

impl TermEnd {
    /// `Ok` if the job finished while it still led. Any other end becomes the error.
    pub fn into_result(self) -> Result<(), Self> {
        if let Self::Finished = self { Ok(()) } else { Err(self) }
    }
}

impl LeaderSelector {
    /// The election at `path`, in which others know this candidate as `id`.
    pub fn new(client: &Client, path: impl Into<String>, id: impl Into<String>) -> Self {
        let candidate = Candidate::new(client, path.into(), id.into(), "leader_selector");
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
    pub fn on_term_end(self, report: impl Fn(&TermEnd) + Send + Sync + 'static) -> Self {
        Self { report: Some(Arc::new(report)), ..self }
    }

    /// Waits for leadership, runs `job`, gives leadership up and says how the term ended.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future drops the job, and then leaves the election. That is how to stop it.
    ///
    /// # Errors
    ///
    /// If it cannot stand at all, as for `Closed`, `NotAuthorized` or a bad path. With
    /// [`requeue`](Self::requeue), also `NotAuthorized` if it may not read its own node.
    pub async fn run<F>(&self, mut job: impl FnMut(Term) -> F) -> Result<TermEnd>
    where
        F: Future<Output = Result<(), JobError>>,
    {
        let mut pauses = Pauses::new(&self.candidate);
        loop {
            let (guard, users) = self.candidate.win(MARKER).await?;
            let work = async { job(users.term()).await };
            if let Some(end) = self.lead(guard, &users, work, &mut pauses).await? {
                return Ok(end);
            }
        }
    }

    /// Like [`run`](Self::run), for a job with an error type of its own, or an async closure that changes
    /// what it captures. Unlike with `run`, the job has to name its error type. In a spawned task write
    /// `async move |term|`, since the compiler cannot yet show that a closure which borrows is `Send`.
    ///
    /// ```
    /// # async fn compact() -> std::io::Result<()> { Ok(()) }
    /// # async fn example(selector: zk_recipes_leader::LeaderSelector) -> Result<(), Box<dyn std::error::Error>> {
    /// let mut terms = 0;
    /// let job = async |_term| {
    ///     terms += 1;
    ///     compact().await
    /// };
    /// selector.run_job(job).await?.into_result()?;
    /// # Ok(()) }
    /// ```
    pub async fn run_job<E: Into<JobError>>(
        &self,
        mut job: impl AsyncFnMut(Term) -> Result<(), E>,
    ) -> Result<TermEnd> {
        let mut pauses = Pauses::new(&self.candidate);
        loop {
            let (guard, users) = self.candidate.win(MARKER).await?;
            let work = async { job(users.term()).await.map_err(Into::into) };
            if let Some(end) = self.lead(guard, &users, work, &mut pauses).await? {
                return Ok(end);
            }
        }
    }

    /// Like [`run`](Self::run), with a listener for the job.
    pub async fn run_listener(&self, listener: &dyn LeaderListener) -> Result<TermEnd> {
        self.run(|term| listener.lead(term)).await
    }

    /// Runs the `work` of a term that has been won. Gives `None` when it is time to stand again.
    async fn lead(
        &self,
        guard: Guard,
        users: &TermUsers,
        work: impl Future<Output = Result<(), JobError>>,
        pauses: &mut Pauses<'_>,
    ) -> Result<Option<TermEnd>> {
        let client = &self.candidate.client;
        let (began, work) = (now(client), AssertUnwindSafe(work).catch_unwind());
        let end = match pauses.during(guard.while_held(work)).await {
            Ok(Err(panic)) => TermEnd::Panicked(message(panic.as_ref())),
            Ok(Ok(Err(error))) => TermEnd::Failed(error),
            Ok(Ok(Ok(()))) if guard.is_held() => TermEnd::Finished,
            _ => TermEnd::Lost(guard.lost().await),
        };
        let (has_failed, lasted) = (self.report_end(&end), now(client) - began);
        // A lost guard is kept while the term is in use, which keeps rivals out for a while longer.
        let lost_guard = if guard.is_held() {
            // The job has ended, so a loss during the release does not change how the term ended.
            let _ = guard.release().await;
            None
        } else {
            Some(guard)
        };
        if !self.requeue {
            return Ok(Some(end));
        }
        if let Some(guard) = &lost_guard {
            self.candidate.may_stand_again(guard.lost().await)?;
        }
        users.until_unused(&self.candidate.path).await;
        drop(lost_guard);
        if has_failed {
            pauses.after_failure(lasted).await
        } else {
            pauses.after_term(lasted).await
        }
        Ok(None)
    }

    /// Reports the end of a term, and says whether the job was at fault.
    fn report_end(&self, end: &TermEnd) -> bool {
        let has_failed = matches!(end, TermEnd::Failed(_) | TermEnd::Panicked(_));
        if has_failed {
            error!(path = self.candidate.path, cause = end.to_string(), "giving up leadership");
        }
        self.report.iter().for_each(|report| report(end));
        has_failed
    }
}

fn message(panic: &(dyn Any + Send)) -> String {
    let text = panic
        .downcast_ref::<&str>()
        .copied()
        .or(panic.downcast_ref::<String>().map(String::as_str));
    text.unwrap_or("no message").to_owned()
}

impl fmt::Display for TermEnd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Finished => f.write_str("the job finished"),
            Self::Lost(reason) => write!(f, "leadership was lost: {reason}"),
            Self::Failed(error) => write!(f, "the job failed: {error}"),
            Self::Panicked(message) => write!(f, "the job panicked: {message}"),
        }
    }
}

impl std::error::Error for TermEnd {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        match self {
            Self::Lost(reason) => Some(reason),
            Self::Failed(error) => Some(&**error),
            Self::Finished | Self::Panicked(_) => None,
        }
    }
}

impl fmt::Debug for LeaderSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LeaderSelector").field("candidate", &self.candidate).finish_non_exhaustive()
    }
}
