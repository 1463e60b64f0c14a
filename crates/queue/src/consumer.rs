//! The loop that most consumers want: take, run a handler while the item is held, and ack or fail.

use std::any::Any;
use std::fmt;
use std::future::pending;
use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use tokio_util::sync::CancellationToken;
use tracing::warn;
use zk_recipes_core::{Decode, Error, ErrorKind, Hold, Result};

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
/// # async fn resize(_: &str) -> std::io::Result<()> { Ok(()) }
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_recipes_testkit::TestServer::start().await?;
/// # let client = zk_recipes_core::Client::connect(server.connect_string()).await?;
/// let jobs = Queue::<String>::new(&client, "/jobs");
/// # jobs.put("17").await?;
/// # let shutdown = async { while !jobs.is_empty().await.unwrap() {} };
/// jobs.consumer()
///     .concurrency(8)
///     .run_until(shutdown, async |job, _hold| resize(&job.value).await)
///     .await?;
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
    /// The handler's error can be any type that has `Display`, and its text becomes the
    /// [reason](crate::Failure::reason). If the compiler cannot infer the type, end the handler with
    /// `Ok::<_, MyError>(())`.
    ///
    /// # Errors
    ///
    /// [`Closed`](ErrorKind::Closed), or a refusal that would come again, such as
    /// [`NotAuthorized`](ErrorKind::NotAuthorized).
    pub async fn run<F, E>(self, handler: impl Fn(Item<T>, Hold) -> F) -> Result<()>
    where
        F: Future<Output = Result<(), E>>,
        E: fmt::Display,
    {
        self.run_until(pending::<()>(), handler).await
    }

    /// Like [`run`](Self::run). Once `shutdown` is ready it takes no more items, lets the running
    /// handlers finish, and returns. For one queue per shard, call it in the shard's work with
    /// `shard.draining()` as `shutdown`.
    pub async fn run_until<F, E>(
        self,
        shutdown: impl Future,
        handler: impl Fn(Item<T>, Hold) -> F,
    ) -> Result<()>
    where
        F: Future<Output = Result<(), E>>,
        E: fmt::Display,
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

    async fn work<F, E>(
        &self,
        stopping: &CancellationToken,
        handler: &impl Fn(Item<T>, Hold) -> F,
    ) -> Result<()>
    where
        F: Future<Output = Result<(), E>>,
        E: fmt::Display,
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

async fn handle<T, F, E>(delivery: Delivery<T>, handler: &impl Fn(Item<T>, Hold) -> F) -> Result<()>
where
    F: Future<Output = Result<(), E>>,
    E: fmt::Display,
{
    let Delivery { item, claim } = delivery;
    let hold = claim.guard.hold();
    let work = async { handler(item, hold).await.map_err(|error| format!("{error:#}")) };
    let caught = AssertUnwindSafe(work).catch_unwind();
    match claim.guard.while_held(caught.map(|caught| caught.unwrap_or_else(panicked))).await? {
        Ok(()) => claim.ack(None).await,
        Err(reason) => claim.fail(reason, false).await.map(drop),
    }
}

fn panicked(panic: Box<dyn Any + Send>) -> Result<(), String> {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
    Err(format!("the handler panicked: {text}"))
}

pub(crate) fn concerns_one_item(error: &Error) -> bool {
    use ErrorKind::{HoldLost, NoNode, OutcomeUnknown, SessionLost, TooLarge};
    matches!(error.kind(), HoldLost | NoNode | OutcomeUnknown | SessionLost | TooLarge)
}

impl<T, K> fmt::Debug for Consumer<T, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Consumer")
            .field("queue", &self.queue)
            .field("concurrency", &self.concurrency)
            .finish()
    }
}
