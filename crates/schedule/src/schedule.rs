//! A job's options, and the loop that runs its ticks.

use std::future::pending;
use std::ops::Deref;
use std::pin::pin;
use std::time::Duration;

use tokio::sync::Mutex;
use tracing::debug;
use zk_recipes_core::recipe::{backoff, report};
use zk_recipes_core::{Client, Error, ErrorKind, Result, WorkOutput, path};

use crate::control::ScheduleControl;
use crate::instance::{Instance, Settings};
use crate::plan::Missed;
use crate::rule::Written;
use crate::tick::Tick;

const OPERATION: &str = "schedule";
const MOST_CAUGHT_UP: usize = 1000;

/// A job that runs at set times, on one of the instances that [`run`](Self::run) it. The [crate's page](crate) has an example, and
/// what it promises. It has the methods of its [`ScheduleControl`] too.
#[derive(Clone, Debug)]
#[doc(alias = "ShedLock", alias = "ElasticJob", alias = "cron")]
pub struct Schedule {
    control: ScheduleControl,
    settings: Settings,
}

impl Schedule {
    /// The job at `path`, which is due whenever the clock in `zone`, such as `Europe/Berlin` or `UTC`, matches `expression`.
    ///
    /// Five fields mean what they do in crontab, as do names such as `@daily`. Six start with seconds, and as in Spring both the day
    /// and the weekday must then match. When clocks change for the summer, a job with no `*` or step in its minute and hour runs once that day: right after an
    /// hour that is skipped, and in the first of an hour that is repeated.
    ///
    /// # Errors
    ///
    /// `InvalidInput`, with the reason, for a bad path, expression or zone.
    pub fn cron(
        client: &Client,
        path: impl AsRef<str>,
        expression: &str,
        zone: &str,
    ) -> Result<Self> {
        Self::new(client, path.as_ref(), Written::cron(expression, zone))
    }

    /// The job at `path`, which is due at each multiple of `period` since 1970. So an hourly one is due on the hour.
    ///
    /// # Errors
    ///
    /// `InvalidInput` for a bad path, or a period of under 10 ms or over ten years.
    pub fn every(client: &Client, path: impl AsRef<str>, period: Duration) -> Result<Self> {
        Self::new(client, path.as_ref(), Written::every(period))
    }

    fn new(client: &Client, path: &str, written: Written) -> Result<Self> {
        path::validate(path)?;
        let rule = written
            .parse()
            .map_err(|cause| Error::new(ErrorKind::InvalidInput, OPERATION, path).because(cause))?;
        let settings = Settings { written, rule, missed: Missed::default(), max_tries: 1 };
        Ok(Self { control: ScheduleControl::new(client, path), settings })
    }

    /// What becomes of missed ticks. By default the latest runs.
    #[must_use]
    pub fn if_missed(mut self, missed: Missed) -> Self {
        self.settings.missed = missed;
        self
    }

    /// For a job that is safe to repeat: starts a tick that has failed or was cut short again, on any instance, up to this many times
    /// in all. The pause between tries doubles from a second up to a minute, and later ticks and requests wait for them.
    /// It applies to the last run however old that is.
    #[must_use]
    pub fn max_tries(mut self, tries: u32) -> Self {
        self.settings.max_tries = tries;
        self
    }

    /// Runs `work` for each tick that falls to this instance, through any outage. It returns `()` or a `Result` with any error: see
    /// [`WorkOutput`]. An error or a panic is logged and recorded, and the job goes on.
    ///
    /// If the tick's hold is lost, the future of `work` is dropped. Threads and tasks that it started go on: give each a clone of the
    /// [`Tick`] to watch.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future cuts a run short. [`run_until`](Self::run_until) lets it finish.
    ///
    /// # Errors
    ///
    /// `Closed`, `NotAuthorized`, `InvalidInput` for a bad option, or `BadData` or `Conflict` if other nodes are in the job's place.
    pub async fn run<F>(&self, work: impl FnMut(Tick) -> F) -> Result<()>
    where
        F: Future<Output: WorkOutput>,
    {
        self.run_until(pending::<()>(), work).await
    }

    /// Like [`run`](Self::run). Once `shutdown` is ready it begins no more runs, lets the present one finish, and returns.
    pub async fn run_until<F>(
        &self,
        shutdown: impl Future,
        mut work: impl FnMut(Tick) -> F,
    ) -> Result<()>
    where
        F: Future<Output: WorkOutput>,
    {
        self.check()?;
        let (client, job, mut shutdown) = (&self.control.client, self.path(), pin!(shutdown));
        let instance = &Mutex::new(Instance::new(client, job, &self.settings));
        let (mut pauses, mut _problem) =
            (backoff(client, Duration::from_millis(50), Duration::from_secs(5)), None);
        loop {
            let until_due =
                |session| async move { Box::pin(instance.lock().await.until_due(&session)).await };
            let due = tokio::select! {
                biased;
                _ = &mut shutdown => return Ok(()),
                due = client.on_live_session(OPERATION, job, until_due) => due,
            };
            // A shutdown does not interrupt this, since the tick may have begun by then.
            let begun = Box::pin(async {
                let due = due?;
                Ok(due.begin().await?.map(|guard| (due, guard)))
            });
            let begun: Result<_> = begun.await;
            _problem = begun
                .as_ref()
                .err()
                .filter(|error| is_refusal(error))
                .map(|error| report(client, &error.to_string()));
            if let Err(error) = &begun {
                debug!(job, "cannot begin a run: {error}");
            }
            match begun {
                Ok(Some((due, guard))) => {
                    let outcome = Box::pin(due.run(client, guard, &mut work)).await;
                    instance.lock().await.note_outcome(&outcome);
                    pauses.reset();
                }
                Ok(None) => {}
                Err(error) if is_final(&error) => return Err(error),
                Err(_) => tokio::select! {
                    biased;
                    _ = &mut shutdown => return Ok(()),
                    () = pauses.pause() => {}
                },
            }
        }
    }

    fn check(&self) -> Result<()> {
        let cause = match self.settings {
            Settings { max_tries: 0, .. } => "a tick needs at least 1 try".to_owned(),
            Settings { missed: Missed::CatchUp(count), .. }
                if !(1..=MOST_CAUGHT_UP).contains(&count) =>
            {
                format!("it can catch up on 1 to {MOST_CAUGHT_UP} ticks")
            }
            _ => return Ok(()),
        };
        Err(Error::new(ErrorKind::InvalidInput, OPERATION, self.path()).because(cause))
    }
}

fn is_final(error: &Error) -> bool {
    use ErrorKind::*;
    matches!(
        error.kind(),
        Closed
            | AuthFailed
            | NotAuthorized
            | InvalidAcl
            | InvalidInput
            | BadData
            | Conflict
            | Unsupported
            | EphemeralParent
    )
}

/// Whether it is one that passes once there is room.
fn is_refusal(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::QuotaExceeded | ErrorKind::TooLarge | ErrorKind::Refused)
}

impl Deref for Schedule {
    type Target = ScheduleControl;

    fn deref(&self) -> &ScheduleControl {
        &self.control
    }
}
