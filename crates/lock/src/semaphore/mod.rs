//! The semaphore: its calls, and who has its [permits].

mod limit;
mod party;
mod permits;
mod pressure;

use std::time::Duration;

use zk_recipes_core::recipe::{HoldOptions, Session};
use zk_recipes_core::{Client, Error, ErrorKind, Guard, Hold, Result, Shared, path};

use self::limit::{LABEL, Limit};
use self::permits::{Permits, Pool};
use crate::acquire::{self, Acquire, Mode};
use crate::line::Line;
use crate::order::Kind;
use crate::{Contender, contender, local_line};

/// More permits than this in one guard would not fit in a fenced transaction or a listing.
const MOST_AT_ONCE: usize = 1000;

/// Lets a limited number of holders in at a time, in the order of asking.
///
/// ```
/// use zk_recipes_lock::Semaphore;
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_recipes_testkit::TestServer::start().await?;
/// # let client = zk_recipes_core::Client::connect(server.connect_string()).await?;
/// let exports = Semaphore::new(&client, "/exports", 3);
///
/// let two = exports.acquire(2).await?;
/// assert!(exports.try_acquire(2).await?.is_none());
/// two.release().await?;
/// # Ok(()) }
/// ```
///
/// A caller gets all of its permits together, so two that each want several cannot deadlock. It is
/// cancel-safe, rides out disconnects, and tells its holders of a loss in time, as
/// [every lock](crate#what-every-lock-promises) does.
///
/// All users of a path must give the same limit. To catch a mistake, a Rust caller fails with `Conflict` if
/// the oldest Rust peer with a permit has another. It cannot see a Java peer's limit, or that of one which releases just then.
/// To change the limit while
/// processes run, use [`with_shared_limit`](Self::with_shared_limit).
///
/// # On the server
///
/// Callers queue under `<path>/locks`, and each permit is an ephemeral node
/// `<path>/leases/_c_<uuid>-lease-<number>` that holds `<identity> limit=<limit>`. That is the layout of
/// Curator's `InterProcessSemaphoreV2`, and with a limit of 1 of its `InterProcessSemaphoreMutex`.
#[derive(Clone, Debug)]
#[doc(alias = "InterProcessSemaphoreV2", alias = "InterProcessSemaphoreMutex")]
pub struct Semaphore {
    pool: Pool,
}

impl Semaphore {
    /// The semaphore at `path`, with `limit` permits. Nothing is sent or checked until it is used.
    pub fn new(client: &Client, path: impl AsRef<str>, limit: usize) -> Self {
        let path = path.as_ref();
        let gate = Line::new(client, &path::join(path, "locks"), Kind::Mutex);
        let folder = path::join(path, "leases").into();
        Self { pool: Pool { path: path.into(), folder, gate, limit: Limit::Fixed(limit) } }
    }

    /// The semaphore at `path`, whose limit is the `SharedCount` at `count_path`, Rust's or Curator's.
    ///
    /// The count is read for each grant. Raising it lets waiters in at once. Lowering it takes no permit
    /// away, and nobody gets one until enough have been released. A caller that wants more permits than
    /// the count waits for it to rise, and so do those behind it.
    ///
    /// Its calls fail with `NoNode` if there is no count, and with `BadData` if the node holds
    /// something else.
    #[doc(alias = "SharedCountReader")]
    pub fn with_shared_limit(
        client: &Client,
        path: impl AsRef<str>,
        count_path: impl AsRef<str>,
    ) -> Self {
        let limit = Limit::Shared(count_path.as_ref().into());
        Self { pool: Pool { limit, ..Self::new(client, path, 0).pool } }
    }

    /// What others see in [`contenders`](Self::contenders), in place of the client's identity.
    #[must_use]
    pub fn with_identity(mut self, identity: impl Into<String>) -> Self {
        self.pool.gate.identity = identity.into().into();
        self
    }

    /// Its path.
    pub fn path(&self) -> &str {
        &self.pool.path
    }

    /// Waits for this many permits.
    ///
    /// # Errors
    ///
    /// `InvalidInput` for none, more than the limit, or more than 1,000. `Conflict` if a peer has
    /// another limit.
    pub async fn acquire(&self, permits: usize) -> Result<Guard<Shared>> {
        acquire::wait(&self.request(permits)?).await
    }

    /// Takes this many permits if they are free, and not needed by callers that came earlier.
    pub async fn try_acquire(&self, permits: usize) -> Result<Option<Guard<Shared>>> {
        acquire::try_once(&self.request(permits)?).await
    }

    /// Waits up to `limit` for this many permits, and then fails with `Timeout`, or with `Unavailable` if
    /// ZooKeeper does not answer.
    pub async fn acquire_timeout(&self, permits: usize, limit: Duration) -> Result<Guard<Shared>> {
        acquire::wait_for(&self.request(permits)?, limit).await
    }

    /// Waits for one permit, runs `work` and releases. See [`Guard::run`].
    pub async fn run<F: Future>(&self, work: impl FnOnce(Hold<Shared>) -> F) -> Result<F::Output> {
        self.acquire(1).await?.run(work).await
    }

    /// The [contenders](Self::contenders) of the semaphore at `path`, for a process that only
    /// looks and does not know the limit.
    pub async fn contenders_at(client: &Client, path: impl AsRef<str>) -> Result<Vec<Contender>> {
        Self::new(client, path, 0).contenders().await
    }

    fn request(&self, permits: usize) -> Result<Permits> {
        path::validate(self.path())?;
        let cause = match self.pool.limit {
            Limit::Fixed(limit) if permits > limit => {
                format!("cannot take {permits} of {limit} permits")
            }
            _ if !(1..=MOST_AT_ONCE).contains(&permits) => {
                format!("cannot take {permits} permits (1 to {MOST_AT_ONCE} at once)")
            }
            _ => return Ok(Permits::new(self.pool.clone(), permits)),
        };
        Err(Error::new(ErrorKind::InvalidInput, "lock", self.path()).because(cause))
    }

    /// A contender for each permit that is taken or next, and then each caller that waits and
    /// [has a node](crate#many-tasks-on-one-lock).
    pub async fn contenders(&self) -> Result<Vec<Contender>> {
        let Pool { gate, folder, .. } = &self.pool;
        let mut contenders = contender::list(&gate.client, folder).await?;
        let mut limit = usize::MAX;
        for permit in &mut contenders {
            if let Some((identity, stated)) = permit.identity.rsplit_once(LABEL) {
                limit = stated.parse().unwrap_or(limit);
                permit.identity = identity.to_owned();
            }
        }
        // The first in the gate has its permits' nodes already.
        let mut waiting = contender::list(&gate.client, &gate.path).await?.into_iter();
        // Java states no limit, but stays in the gate for as long as its permit does not fit.
        if let (Some(inside), Some(newest), usize::MAX) = (waiting.next(), contenders.last(), limit)
            && newest.stat.ephemeral_owner == inside.stat.ephemeral_owner
            && newest.stat.czxid >= inside.stat.czxid
        {
            limit = contenders.len() - 1;
        }
        contenders
            .iter_mut()
            .enumerate()
            .for_each(|(index, permit)| permit.is_holder = index < limit);
        contenders.extend(waiting);
        Ok(contenders)
    }
}

impl Acquire for Permits {
    type Guard = Guard<Shared>;

    fn client_and_path(&self) -> (&Client, &str) {
        (&self.pool.gate.client, &self.pool.path)
    }

    async fn attempt(&self, session: Session, mode: Mode) -> Result<Option<Self::Guard>> {
        let Some(nodes) = local_line::in_turn(&session, self, mode).await? else { return Ok(None) };
        Box::pin(Guard::confirm(nodes, HoldOptions::new("semaphore"))).await.map(Some)
    }
}
