//! The loop that most consumers want: take, run a handler while the item is held, and ack or fail.

use std::fmt;
use std::future::pending;

use tokio_util::sync::CancellationToken;
use tracing::warn;
use zk_recipes_core::recipe::run_work;
use zk_recipes_core::{Decode, Error, ErrorKind, Hold, Result, WorkEnd, WorkError, WorkOutput};

use crate::queue::concerns_one_item;
use crate::workers::run_all;
use crate::{Delivery, Fifo, Item, Kind, Queue};

/// Runs a handler on each item of a queue. [`Queue::consumer`] makes one.
///
/// An item is acknowledged when its handler returns `Ok`, and [fails](Delivery::fail) when it returns an
/// error or panics. If the hold on an item is lost, its handler's future is dropped, but threads and
/// tasks that it started go on. The loop outlasts disconnects and expired sessions.
///
/// ```
/// use zk_recipes_queue::Queue;
///
/// async fn resize(pool: Pool, image: String) -> std::io::Result<()> {
///     pool.store_thumbnail(&image).await
/// }
///
/// # #[derive(Clone)] struct Pool;
/// # impl Pool { async fn store_thumbnail(&self, _: &str) -> std::io::Result<()> { Ok(()) } }
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_recipes_testkit::TestServer::start().await?;
/// # let client = zk_recipes_core::Client::connect(server.connect_string()).await?;
/// let jobs = Queue::<String>::new(&client, "/jobs");
/// # jobs.put("17").await?;
/// # let (pool, seen) = (Pool, jobs.clone());
/// # let shutdown = async move { while !seen.is_empty().await.unwrap() {} };
/// let consumer = jobs.consumer().concurrency(8);
///
/// // The closure owns the pool, and gives each item a clone.
/// tokio::spawn(consumer.run_until(shutdown, move |job, _hold| resize(pool.clone(), job.value))).await??;
/// # Ok(()) }
/// ```
#[must_use = "a consumer does nothing until it is run"]
#[doc(alias = "QueueConsumer")]
pub struct Consumer<T, K = Fifo> {
    queue: Queue<T, K>,
    concurrency: usize,
}

impl<T: Decode, K: Kind> Consumer<T, K> {
    pub(crate) fn new(queue: Queue<T, K>) -> Self {
        Self { queue, concurrency: 1 }
    }

    /// How many handlers may run at once. The default is 1. They share the caller's task, so one that
    /// computes for long should spawn its work.
    pub fn concurrency(self, concurrency: usize) -> Self {
        Self { concurrency, ..self }
    }

    /// Consumes until an error ends it. Dropping the future gives back the items that it holds.
    ///
    /// The handler returns `()` or a `Result` with any error: see [`WorkOutput`]. The text of the error and its
    /// causes becomes the [reason](crate::Failure::reason).
    ///
    /// # Errors
    ///
    /// [`Closed`](ErrorKind::Closed), or a refusal that would come again, such as
    /// [`NotAuthorized`](ErrorKind::NotAuthorized).
    pub async fn run<F>(self, handler: impl Fn(Item<T>, Hold) -> F) -> Result<()>
    where
        F: Future<Output: WorkOutput>,
    {
        self.run_until(pending::<()>(), handler).await
    }

    /// Like [`run`](Self::run). Once `shutdown` is ready it takes no more items, lets the running
    /// handlers finish, and returns. For one queue per shard, call it in the shard's work with
    /// `shard.draining()` as `shutdown`.
    pub async fn run_until<F>(
        self,
        shutdown: impl Future,
        handler: impl Fn(Item<T>, Hold) -> F,
    ) -> Result<()>
    where
        F: Future<Output: WorkOutput>,
    {
        let engine = &self.queue.engine;
        if self.concurrency == 0 {
            let error = Error::new(ErrorKind::InvalidInput, "consume", &engine.settings.path);
            return Err(error.because("the concurrency must be at least 1"));
        }
        let (stopping, mut failure) = (CancellationToken::new(), None);
        let workers = (0..self.concurrency).map(|_| self.work(&stopping, &handler));
        let working = run_all(workers, |ended| {
            failure = failure.take().or(ended.err());
            stopping.cancel();
        });
        let stop = async {
            shutdown.await;
            stopping.cancel();
            pending().await
        };
        tokio::select! {
            biased;
            () = stop => {}
            () = working => {}
        }
        if let Some(claim) = engine.claimed_ahead().await {
            // If it was lost, it is free already.
            let _ = claim.release().await;
        }
        failure.map_or(Ok(()), Err)
    }

    async fn work<F>(
        &self,
        stopping: &CancellationToken,
        handler: &impl Fn(Item<T>, Hold) -> F,
    ) -> Result<()>
    where
        F: Future<Output: WorkOutput>,
    {
        loop {
            let taken = tokio::select! {
                biased;
                () = stopping.cancelled() => return Ok(()),
                taken = self.queue.take() => taken,
            };
            let handled = async { handle(taken?, handler).await };
            match handled.await {
                Err(error) if concerns_one_item(&error) => {
                    warn!(path = self.queue.path(), "an item may be delivered again: {error}");
                }
                handled => handled?,
            }
        }
    }
}

async fn handle<T, F>(delivery: Delivery<T>, handler: &impl Fn(Item<T>, Hold) -> F) -> Result<()>
where
    F: Future<Output: WorkOutput>,
{
    let Delivery { item, claim } = delivery;
    let hold = claim.guard.hold();
    let reason = match run_work(&claim.guard, async { handler(item, hold).await }, pending()).await
    {
        WorkEnd::Finished => return claim.ack(None).await,
        WorkEnd::Lost(reason) => {
            return Err(Error::new(ErrorKind::HoldLost, "handle", claim.path()).caused_by(reason));
        }
        WorkEnd::Failed(error) => with_causes(&error),
        WorkEnd::Panicked(message) => format!("the handler panicked: {message}"),
        end => end.to_string(),
    };
    claim.fail(reason, false).await.map(drop)
}

/// The error's text, and that of each cause which it does not quote already.
fn with_causes(error: &WorkError) -> String {
    let causes = std::iter::successors(error.source(), |cause| cause.source());
    causes.map(ToString::to_string).fold(error.to_string(), |text, cause| {
        if text.contains(&cause) { text } else { format!("{text}: {cause}") }
    })
}

/// # Consuming
impl<T: Decode, K: Kind> Queue<T, K> {
    /// A loop that runs a handler on each item.
    pub fn consumer(&self) -> Consumer<T, K> {
        Consumer::new(self.clone())
    }
}

impl<T, K> fmt::Debug for Consumer<T, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Consumer")
            .field("queue", &self.queue)
            .field("concurrency", &self.concurrency)
            .finish()
    }
}
