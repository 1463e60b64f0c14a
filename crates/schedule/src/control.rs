//! What an operator sees of a job, and can ask of it.

use std::time::{Duration, SystemTime};

use futures_util::TryStreamExt;
use zk_recipes_core::recipe::unless;
use zk_recipes_core::{Bytes, Client, Error, ErrorKind, Result, path};

use crate::clock::{Clock, system_time};
use crate::record::{Definition, Entry, History, RUNNING, RUNS, RunOutcome};
use crate::rule::Written;

/// Shows and steers a job from any process, which need not run it or know its expression.
///
/// ```
/// # use zk_recipes_schedule::{Schedule, ScheduleControl};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_recipes_testkit::TestServer::start().await?;
/// # let client = zk_recipes_core::Client::connect(server.connect_string()).await?;
/// # let job = Schedule::cron(&client, "/cron/report", "@yearly", "UTC")?;
/// # job.run_until(async { while job.status().await.is_err() {} }, async |_| ()).await?;
/// let report = ScheduleControl::new(&client, "/cron/report");
/// report.pause().await?;
/// assert_eq!(report.status().await?.next, None);
/// # Ok(()) }
/// ```
///
/// Its calls give `NoNode` until an instance has first [run](crate::Schedule::run) the job.
#[derive(Clone, Debug)]
pub struct ScheduleControl {
    pub(crate) client: Client,
    path: String,
}

/// A job at one time.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// Its cron expression, or a period such as `every 300s`.
    pub expression: String,
    /// The time zone of a cron expression.
    pub zone: Option<String>,
    /// Whether it is paused.
    pub is_paused: bool,
    /// The first tick that has not begun, unless it is paused. It is in the past if no instance is there to run it.
    pub next: Option<SystemTime>,
    /// When a run last succeeded.
    pub last_success: Option<SystemTime>,
    /// The last ten runs, the latest first.
    pub runs: Vec<Run>,
}

/// One run of a job.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Run {
    /// When its tick was due.
    pub due: SystemTime,
    /// Which try of that tick it was, from 1.
    pub try_number: u32,
    /// The [identity](Client::identity) of the instance that ran it.
    pub by: String,
    /// When it started.
    pub started: SystemTime,
    /// How long it took, if its instance has said.
    pub lasted: Option<Duration>,
    /// How it has ended.
    pub outcome: RunOutcome,
}

impl ScheduleControl {
    /// For the job at `path`. Nothing is sent or checked until it is used.
    pub fn new(client: &Client, path: impl AsRef<str>) -> Self {
        Self { client: client.clone(), path: path.as_ref().to_owned() }
    }

    /// The jobs at and below `root`, without those that may not be read.
    pub async fn find(client: &Client, root: impl AsRef<str>) -> Result<Vec<Self>> {
        let (mut nodes, mut jobs) = (client.subtree(root).nodes(), Vec::new());
        loop {
            match unless(ErrorKind::NotAuthorized, nodes.try_next().await)? {
                Some(None) => return Ok(jobs),
                Some(Some(node))
                    if matches!(Definition::parse(&node.path, node.data.clone()), Ok(Some(_))) =>
                {
                    jobs.push(Self::new(client, node.path));
                }
                _ => {}
            }
        }
    }

    /// The job's path.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// Reads the job's expression, its next tick and its last runs.
    pub async fn status(&self) -> Result<Status> {
        let node = self.client.get(&self.path).await?;
        let definition = self.definition(node.value)?;
        let (history, written_at) = self.history().await?;
        // Instances that have started with another rule may have gone again.
        let rule = history.rule.filter(|_| written_at > node.stat.mzxid).unwrap_or(definition.rule);
        let last = history.through.max(definition.since).max(definition.resumed);
        let next =
            rule.parse().ok().and_then(|rule| rule.after(last)).filter(|_| !definition.paused);
        let (expression, zone) = match rule {
            Written::Cron { cron, zone } => (cron, Some(zone)),
            Written::Every { every_ms } => {
                (format!("every {:?}", Duration::from_millis(every_ms)), None)
            }
        };
        Ok(Status {
            expression,
            zone,
            is_paused: definition.paused,
            next: next.map(system_time),
            last_success: history.succeeded.map(system_time),
            runs: history.runs.into_iter().map(Run::of).collect(),
        })
    }

    /// Keeps ticks from beginning, from when this returns. A run that has begun goes on.
    pub async fn pause(&self) -> Result<()> {
        self.change(|definition, _| definition.paused = true).await
    }

    /// Ends a pause. The ticks that fell due in it do not run.
    pub async fn resume(&self) -> Result<()> {
        self.change(|definition, now| {
            if std::mem::take(&mut definition.paused) {
                definition.resumed = now;
            }
        })
        .await
    }

    /// Asks for one more run, even of a job that is paused, and does not wait for it. It begins as soon as an instance is there and no
    /// other run is under way or to be tried again. Requests that wait together count as one.
    pub async fn run_now(&self) -> Result<()> {
        self.change(|definition, now| {
            definition.requested = now.max(definition.requested.saturating_add(1))
        })
        .await
    }

    async fn change(&self, change: impl Fn(&mut Definition, i64)) -> Result<()> {
        // Reading the clock would otherwise make nodes at a path that is mistyped.
        self.definition(self.client.get(&self.path).await?.value)?;
        let now = Clock::new(&self.client, &self.path).read(&self.client).await?;
        let update = |data: Option<Bytes>| {
            let mut definition = self.definition(data.unwrap_or_default())?;
            change(&mut definition, now);
            definition.to_bytes(&self.path)
        };
        self.client.update(&self.path, update).await.map(drop)
    }

    fn definition(&self, data: Bytes) -> Result<Definition> {
        let absent = || {
            Error::new(ErrorKind::NoNode, "read the job", &self.path)
                .because("no instance has run one there")
        };
        Definition::parse(&self.path, data)?.ok_or_else(absent)
    }

    /// With the zxid of its last write.
    async fn history(&self) -> Result<(History, i64)> {
        let (runs, claim) = (&path::join(&self.path, RUNS), &path::join(&self.path, RUNNING));
        let mut unclaimed_at = None;
        loop {
            let Some(node) = unless(ErrorKind::NoNode, self.client.get(runs).await)? else {
                return Ok(Default::default());
            };
            let mut history = History::parse(runs, node.value, node.stat.ctime)?;
            // A run that ends removes its claim and writes its outcome at once, which a second read shows.
            if unclaimed_at == Some(node.stat.mzxid) {
                history.note_cut();
            }
            if !history.is_running() || self.client.exists(claim).await?.is_some() {
                return Ok((history, node.stat.mzxid));
            }
            unclaimed_at = Some(node.stat.mzxid);
        }
    }
}

impl Run {
    fn of(Entry { due, tries, by, started, ms, outcome }: Entry) -> Self {
        Self {
            due: system_time(due),
            try_number: tries,
            by,
            started: system_time(started),
            lasted: ms.map(Duration::from_millis),
            outcome,
        }
    }
}
