//! The loop that most consumers want: take, run a handler while the item is held, and ack or fail.

use std::fmt;
use std::future::pending;
use std::pin::pin;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use scopeguard::ScopeGuard;
use tracing::warn;
use zk_recipes_core::recipe::{HoldOptions, Session, run_work, unless};
use zk_recipes_core::{
    Decode, Error, ErrorKind, Guard, Hold, Result, WorkEnd, WorkError, WorkOutput, path,
};

use crate::claim::Claim;
use crate::queue::{UNANSWERED, concerns_one_item};
use crate::settle::Fault;
use crate::take::Uncounted;
use crate::{Fifo, Item, Kind, Queue};

/// How many items it asks for at once. Idle handlers beyond these cost nothing.
const MOST_TAKES: usize = 64;

/// A handler's claim, and the reason if it has failed.
type Answer = (Uncounted, Option<String>);

/// Runs a handler on each item of a queue. [`Queue::consumer`] makes one.
///
/// An item is acknowledged when its handler returns `Ok`, and [fails](crate::Delivery::fail) when it returns an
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
    is_at_most_once: bool,
}

impl<T: Decode, K: Kind> Consumer<T, K> {
    /// How many handlers may run at once. The default is 1. They share the caller's task, so one that
    /// computes for long should spawn its work.
    pub fn concurrency(self, concurrency: usize) -> Self {
        Self { concurrency, ..self }
    }

    /// Removes each item before its handler starts, as [`Queue::pop`] does. That suits a queue that is shared with
    /// Java consumers that ignore claims. An item whose handler fails or is cut short is logged, and lost.
    pub fn at_most_once(self) -> Self {
        Self { is_at_most_once: true, ..self }
    }

    /// Consumes until an error ends it. Dropping the future gives back the items that it holds, at no cost to them
    /// if the runtime lives on for a moment, as it does through [`Client::close`](zk_recipes_core::Client::close).
    ///
    /// The handler returns `()` or a `Result` with any error: see [`WorkOutput`]. The text of the error and its
    /// causes becomes the [reason](crate::Failure::reason).
    ///
    /// # Errors
    ///
    /// [`Closed`](ErrorKind::Closed), [`Conflict`](ErrorKind::Conflict) if held items
    /// [keep vanishing](crate#beside-curator), or a refusal that would come again, such as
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
        let (mut takes, mut handlers, mut answers) =
            (FuturesUnordered::new(), FuturesUnordered::new(), FuturesUnordered::new());
        let (mut shutdown, mut limit, mut end) = (pin!(shutdown), self.concurrency, None);
        while end.is_none() || !(handlers.is_empty() && answers.is_empty()) {
            // The next claim travels with the last ack.
            let idle = limit.saturating_sub(handlers.len() + answers.len().saturating_sub(limit));
            while end.is_none() && takes.len() < idle.min(MOST_TAKES) {
                takes.push(self.queue.wait_for_next());
            }
            let step = tokio::select! {
                biased;
                _ = &mut shutdown, if end.is_none() => Some(Ok(())),
                Some(answered) = answers.next() => self.go_on(unless(ErrorKind::QuotaExceeded, answered).map(drop)),
                Some(handled) = handlers.next() => match handled {
                    Ok(answer) => { answers.extend(Option::map(answer, send_answer)); None }
                    Err(error) => self.go_on(Err(error)),
                },
                Some(taken) = takes.next() => match taken {
                    Ok((item, claim)) => {
                        // A crash counts against all that were running. So a last try after one runs alone.
                        let must_be_alone = is_last_try_after_a_crash(&claim);
                        limit = if must_be_alone { 1 } else { self.concurrency };
                        if must_be_alone && takes.len() + handlers.len() > 0 {
                            takes.clear();
                        } else {
                            handlers.push(self.handle(item, claim, &handler));
                        }
                        None
                    }
                    Err(error) => self.go_on(Err(error)),
                },
            };
            if let Some(outcome) = step {
                takes.clear();
                end = Some(end.unwrap_or(Ok(())).and(outcome));
            }
        }
        engine.client.finish_releases().await;
        end.unwrap_or(Ok(()))
    }

    /// Gives the error that ends the consumer, if it is one.
    fn go_on(&self, outcome: Result<()>) -> Option<Result<()>> {
        let error = outcome.err()?;
        if !concerns_one_item(&error) {
            return Some(Err(error));
        }
        warn!(path = self.queue.path(), "an item may not have been settled: {error}");
        None
    }

    async fn handle<F>(
        &self,
        item: Item<T>,
        claim: Uncounted,
        handler: &impl Fn(Item<T>, Hold) -> F,
    ) -> Result<Option<Answer>>
    where
        F: Future<Output: WorkOutput>,
    {
        let ([node, ..], run) = (claim.pick.paths(), async |hold: Hold| {
            run_work(&hold, async { handler(item, hold.clone()).await }, pending()).await
        });
        if self.is_at_most_once {
            if Claim::pop(claim).await?
                && let Err(end) = run(self.plain_hold().await?.hold()).await.into_result()
            {
                warn!(node, end = ?end.to_string(), "an item that was delivered at most once is lost");
            }
            return Ok(None);
        }
        let reason = match run(claim.guard.hold()).await {
            WorkEnd::Finished => None,
            WorkEnd::Lost(reason) => {
                // The try counts, since a handler that stalls its process may be the cause.
                drop(ScopeGuard::into_inner(claim));
                return Err(Error::new(ErrorKind::HoldLost, "handle", node).caused_by(reason));
            }
            WorkEnd::Failed(error) => Some(with_causes(&error)),
            WorkEnd::Panicked(message) => Some(format!("the handler panicked: {message}")),
            end => Some(end.to_string()),
        };
        Ok(Some((claim, reason)))
    }

    /// A hold for a handler whose item has gone, and its claim with it.
    async fn plain_hold(&self) -> Result<Guard> {
        let (engine, path) = (&self.queue.engine, self.queue.path());
        let folder = &path::join(&engine.settings.lock_path, "handlers");
        let hold = |session: Session| async move {
            let node = session.create_unique(folder, "handler", engine.client.identity()).await?;
            Guard::confirm([node], HoldOptions::new("queue")).await
        };
        engine.client.on_live_session("handle", path, hold).await
    }
}

async fn send_answer((claim, failure): Answer) -> Result<()> {
    let claim = ScopeGuard::into_inner(claim);
    match failure {
        None => claim.ack(None).await,
        Some(reason) => claim.fail(reason, Fault::Handler).await.map(drop),
    }
}

fn is_last_try_after_a_crash(claim: &Claim) -> bool {
    let is_last = claim.contents.tries() >= claim.pick.engine.settings.max_tries - 1;
    is_last && claim.contents.own_note().is_some_and(|note| note.reason == UNANSWERED)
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
        Consumer { queue: self.clone(), concurrency: 1, is_at_most_once: false }
    }
}

impl<T, K> fmt::Debug for Consumer<T, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Consumer").field("queue", &self.queue).finish_non_exhaustive()
    }
}
