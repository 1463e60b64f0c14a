//! The handle to a fleet: its settings, and the calls that join it or change its count.

use std::fmt;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use zk_recipes_core::{Client, Error, ErrorKind, Result, path};

use crate::count::MOST_SHARDS;
use crate::layout::Layout;
use crate::slot::Job;
use crate::{Shard, ShardObserver, WorkEnd, WorkOutput, count, member};

type Report = Arc<dyn Fn(u32, &WorkEnd) + Send + Sync>;

/// A fixed number of shards, shared among the members that are running.
///
/// ```
/// use std::time::Duration;
/// use zk_recipes_shard::{Shard, Shards};
///
/// async fn consume(pool: Pool, shard: Shard) -> std::io::Result<()> {
///     while !shard.is_draining() {
///         pool.handle_batch(shard.index(), shard.fencing_token()).await?;
///     }
///     Ok(())
/// }
///
/// # #[derive(Clone)] struct Pool;
/// # impl Pool { async fn handle_batch(&self, _: u32, _: zk_recipes_core::FencingToken) -> std::io::Result<()> {
/// #     tokio::time::sleep(Duration::from_millis(10)).await; Ok(()) } }
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_recipes_testkit::TestServer::start().await?;
/// # let client = zk_recipes_core::Client::connect(server.connect_string()).await?;
/// # let sigterm = tokio::time::sleep(Duration::from_millis(200));
/// # let pool = Pool;
/// let shards = Shards::new(&client, "/consumers/orders", 64).restart_grace(Duration::from_secs(30));
///
/// // The closure owns the pool, and gives each shard a clone.
/// let work = move |shard| consume(pool.clone(), shard);
/// tokio::spawn(async move { shards.run_until("worker-1", sigterm, work).await }).await??;
/// # Ok(()) }
/// ```
///
/// The [crate's front page](crate) says what it promises, and what it keeps on the server. It rides out
/// disconnects while its lease lasts, and joins again after its session has expired.
///
/// # Changing the count
///
/// The first member ever records the count, and any member with another is refused, even when none is
/// running. To change it, stop every member, call [`change_count`](Self::change_count), and start them
/// with the new one. The old and the new count never run together, since a key would then have two
/// owners. Choose a count that is several times the largest fleet, and it need not change.
#[derive(Clone)]
#[must_use = "it does nothing until it runs"]
#[doc(alias = "SetPartitioner", alias = "partitions")]
pub struct Shards {
    pub(crate) client: Client,
    pub(crate) layout: Layout,
    pub(crate) count: u32,
    pub(crate) drain_limit: Duration,
    pub(crate) grace: Duration,
    pub(crate) report: Option<Report>,
}

impl Shards {
    /// The `count` shards at `path`, from 1 to 65,536. Nothing is sent or checked until it is used.
    pub fn new(client: &Client, path: impl AsRef<str>, count: u32) -> Self {
        Self {
            client: client.clone(),
            layout: Layout { root: path.as_ref().to_owned() },
            count,
            drain_limit: Duration::from_secs(20),
            grace: Duration::ZERO,
            report: None,
        }
    }

    /// How long work may take to return once it is [asked to](Shard::draining), before its future is
    /// dropped. The default is 20 s.
    pub fn drain_limit(self, limit: Duration) -> Self {
        Self { drain_limit: limit, ..self }
    }

    /// Keeps this member's shards for it for this long after it has gone, so that a restart under the
    /// same id moves nothing. Nobody works on them meanwhile. The default is zero.
    ///
    /// The grace runs from the start of a shutdown, or from the end of a crashed member's session. If no
    /// other member was there to see that, it runs from when the next one joins.
    pub fn restart_grace(self, grace: Duration) -> Self {
        Self { grace, ..self }
    }

    /// Calls `report` with the shard's index after each run of its work. Failures are logged anyway.
    pub fn on_work_end(self, report: impl Fn(u32, &WorkEnd) + Send + Sync + 'static) -> Self {
        Self { report: Some(Arc::new(report)), ..self }
    }

    /// Joins the fleet as `id`, and runs `work` in a task of its own for each shard that it is given.
    /// It returns only with an error: [`run_until`](Self::run_until) can shut down gracefully.
    ///
    /// A shard is released when its work returns. If the shard is lost, the future of its work is
    /// dropped, but threads and tasks that it started go on: give each a clone of the [`Shard`] to watch.
    ///
    /// Each shard calls `work` anew, so clone what it needs inside the closure. It returns `()` or a `Result` with any
    /// error: see [`WorkOutput`].
    ///
    /// Work that ends before it is asked to is started again with a new token, at least 100 ms after its last start.
    /// Errors and panics in a row add a pause that grows to 10 s. A shard whose work keeps failing within 75 s is
    /// [lent to another member](crate#what-shards-promise).
    ///
    /// The member runs in the background from the first poll, so a future that is not polled holds nobody up.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future drops all work without draining it, and then hands its shards over.
    ///
    /// # Errors
    ///
    /// Any shards that it has are drained first.
    ///
    /// - `Conflict` if the fleet has another count, or a running member has this id. A member with this
    ///   id that has crashed or is shutting down is waited for.
    /// - `InvalidInput` for a bad path or count, or an id that cannot be a node's name.
    /// - `NotAuthorized` or `Closed`.
    pub async fn run<F>(
        &self,
        id: impl Into<String>,
        work: impl Fn(Shard) -> F + Send + Sync + 'static,
    ) -> Result<()>
    where
        F: Future<Output: WorkOutput> + Send + 'static,
    {
        self.run_until(id, pending::<()>(), work).await
    }

    /// Like [`run`](Self::run), until `shutdown` completes. It then drains all its shards together,
    /// hands each over as soon as its work has returned, and returns when it has left the fleet.
    pub async fn run_until<F>(
        &self,
        id: impl Into<String>,
        shutdown: impl Future,
        work: impl Fn(Shard) -> F + Send + Sync + 'static,
    ) -> Result<()>
    where
        F: Future<Output: WorkOutput> + Send + 'static,
    {
        let id = id.into();
        self.validate("join")?;
        path::child(&self.layout.ids(), &id)?;
        let work = Box::new(move |shard| work(shard).map(WorkOutput::into_result).boxed());
        member::run(Job { shards: self.clone(), id, work }, shutdown.map(drop)).await
    }

    /// Makes this handle's count the fleet's. It does nothing if that is so already.
    ///
    /// # Errors
    ///
    /// `Conflict` while any member is running or draining, or has crashed and its session lives on.
    pub async fn change_count(&self) -> Result<()> {
        self.validate("change the count of")?;
        count::change(&self.client, &self.layout, self.count).await
    }

    /// Shows who owns these shards.
    pub fn observer(&self) -> ShardObserver {
        ShardObserver::new(&self.client, &self.layout.root)
    }

    fn validate(&self, operation: &'static str) -> Result<()> {
        path::validate(&self.layout.root)?;
        if (1..=MOST_SHARDS).contains(&self.count) {
            return Ok(());
        }
        let cause = format!("the count is {}, and must be from 1 to {MOST_SHARDS}", self.count);
        Err(Error::new(ErrorKind::InvalidInput, operation, &self.layout.root).because(cause))
    }
}

impl fmt::Debug for Shards {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Shards")
            .field("path", &self.layout.root)
            .field("count", &self.count)
            .field("drain_limit", &self.drain_limit)
            .field("restart_grace", &self.grace)
            .finish_non_exhaustive()
    }
}
