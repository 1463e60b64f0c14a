//! Runs a user's work under a hold: what the work may return, how it ended, and the pause before it runs again.

use std::any::Any;
use std::future::pending;
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::Sleep;

use super::{Hold, StepBack};
use crate::client::Client;
use crate::transport::Backoff;
use crate::types::LossReason;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
/// Also the length of a run after which the pauses start afresh.
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// Why work failed: any error, through `?`.
pub type WorkError = Box<dyn std::error::Error + Send + Sync>;

/// What the work of a leader selector, a shard or a queue's consumer may return: `()`, or `Result<(), E>` for any
/// error that converts to a [`WorkError`], such as `anyhow::Error`, `io::Error`, [`Error`](crate::Error) or `String`.
///
/// An `async fn` names its error type. An `async` block that uses `?` has to name it too, by ending with
/// `Ok::<_, WorkError>(())` or `anyhow::Ok(())`.
#[diagnostic::on_unimplemented(
    note = "work returns `()`, or `Result<(), E>` where `E` converts to `Box<dyn Error + Send + Sync>`"
)]
pub trait WorkOutput {
    /// Whether the work failed.
    fn into_result(self) -> Result<(), WorkError>;
}

impl WorkOutput for () {
    fn into_result(self) -> Result<(), WorkError> {
        Ok(())
    }
}

impl<E: Into<WorkError>> WorkOutput for Result<(), E> {
    fn into_result(self) -> Result<(), WorkError> {
        self.map_err(Into::into)
    }
}

/// Work that is an endless `loop` has the type `!`, which stable Rust can name only as what a function returns.
impl WorkOutput for <fn() -> ! as Returns>::Output {
    fn into_result(self) -> Result<(), WorkError> {
        self
    }
}

pub trait Returns {
    type Output;
}

impl<T> Returns for fn() -> T {
    type Output = T;
}

/// How one run of work under a hold ended.
#[derive(Debug, thiserror::Error)]
#[must_use = "the work may have failed, panicked or lost its hold; `into_result()?` passes that on"]
#[non_exhaustive]
pub enum WorkEnd {
    /// It succeeded while the hold lasted.
    #[error("the work finished")]
    Finished,
    /// It was asked to return and took too long, so its future was dropped. Only shards have such a limit.
    #[error("the work did not drain in time, so its future was dropped")]
    Stopped,
    /// The hold was lost first, so its future was dropped, or what it returned does not count.
    #[error("the hold was lost: {0}")]
    Lost(#[source] LossReason),
    /// It returned this error.
    #[error("the work failed: {0}")]
    Failed(#[source] WorkError),
    /// It panicked with this message.
    #[error("the work panicked: {0}")]
    Panicked(String),
}

impl WorkEnd {
    /// `Ok` if the work finished. Any other end becomes the error.
    pub fn into_result(self) -> Result<(), Self> {
        if let Self::Finished = self { Ok(()) } else { Err(self) }
    }

    /// Whether the work itself was at fault: it returned an error, or panicked.
    pub fn is_failure(&self) -> bool {
        matches!(self, Self::Failed(_) | Self::Panicked(_))
    }
}

/// Runs `work` until it returns or panics, `hold` is lost, or `stop` completes. The future of `work` has been dropped
/// by the time that this returns. Call a user's closure inside `work`, so that its panic is caught too.
pub async fn run_work<K>(
    hold: &Hold<K>,
    work: impl Future<Output: WorkOutput>,
    stop: impl Future<Output = ()>,
) -> WorkEnd {
    let run = async {
        let output = tokio::select! {
            biased;
            output = hold.while_held(async { work.await.into_result() }) => output,
            () = stop => return WorkEnd::Stopped,
        };
        match output {
            // An error after a loss most likely comes of it, as from a fenced write, and is not the work's fault.
            Ok(output) if hold.is_held() => {
                output.map_or_else(WorkEnd::Failed, |()| WorkEnd::Finished)
            }
            _ => WorkEnd::Lost(hold.lost().await),
        }
    };
    let caught = AssertUnwindSafe(run).catch_unwind().await;
    caught.unwrap_or_else(|panic| WorkEnd::Panicked(message(panic.as_ref())))
}

fn message(panic: &(dyn Any + Send)) -> String {
    let text = panic.downcast_ref::<&str>().copied();
    text.or(panic.downcast_ref::<String>().map(String::as_str)).unwrap_or("no message").to_owned()
}

/// Runs the same work again and again, with pauses that keep it from spinning. Runs start at least 100 ms apart,
/// and failures in a row add a pause that grows from 100 ms to 10 s.
#[derive(Debug)]
pub struct WorkRunner {
    client: Client,
    backoff: Backoff,
    /// The next pause, if it follows a run that did not fail.
    rest: Option<Duration>,
}

impl WorkRunner {
    /// A runner that has seen no failure.
    pub fn new(client: &Client) -> Self {
        let backoff = client.runtime().backoff(FIRST_PAUSE, LONGEST_PAUSE);
        Self { client: client.clone(), backoff, rest: None }
    }

    /// Like [`run_work`], and also says how long the run lasted. It calls `on_sound` when the work has run for
    /// [`StepBack::LONGEST_FAILURE`], so that the caller can forget earlier failures.
    pub async fn run<K>(
        &mut self,
        hold: &Hold<K>,
        work: impl Future<Output: WorkOutput>,
        stop: impl Future<Output = ()>,
        on_sound: impl FnOnce(),
    ) -> (WorkEnd, Duration) {
        let runtime = self.client.runtime();
        let began = runtime.now();
        let sound = async {
            runtime.sleep(StepBack::LONGEST_FAILURE).await;
            on_sound();
            pending().await
        };
        let end = tokio::select! {
            biased;
            end = run_work(hold, work, stop) => end,
            never = sound => never,
        };
        let lasted = runtime.now() - began;
        self.rest = (!end.is_failure()).then(|| FIRST_PAUSE.saturating_sub(lasted));
        if !end.is_failure() || lasted >= LONGEST_PAUSE {
            self.backoff.reset();
        }
        (end, lasted)
    }

    /// The pause before the next run, counted from this call. With no run since the last pause, as when the hold
    /// could not be had, it grows as after a failure.
    pub fn pause(&mut self) -> Sleep {
        match self.rest.take() {
            Some(rest) => self.client.runtime().sleep(rest),
            None => self.backoff.pause(),
        }
    }
}
