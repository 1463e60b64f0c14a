//! The semaphore. A caller creates one lease node for each permit, and holds them once it has counted no more
//! leases than the limit. That count alone keeps the limit.
//!
//! Callers first pass one at a time through a mutex, called the gate here. The one inside waits there until
//! its leases fit, so that permits go in the order of asking and a large request does not starve.

use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use zk_recipes_core::recipe::{HoldOptions, OwnedNode, Session, timeout, unless};
use zk_recipes_core::{Client, Error, ErrorKind, Guard, Hold, Result, Shared, path};

use crate::acquire::{self, Acquire, Mode};
use crate::line::Line;
use crate::order::{self, LEASE, LOCK};
use crate::{Contender, contender};

/// Stands between the identity and the limit in a lease's data.
const LIMIT_LABEL: &str = " limit=";
/// Leases that are read together in search of one that states its limit.
const SAMPLE: usize = 8;
/// How long a try queues at the gate. The gate may be slow because it is busy, or stuck behind a caller
/// that died in it, and neither means that the permits are taken.
const GATE_WAIT: Duration = Duration::from_secs(1);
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
/// All users of a path must give the same limit. A Rust caller fails with `Conflict` while a Rust peer
/// with another limit has a permit; a Java peer's limit cannot be seen.
///
/// # On the server
///
/// Callers queue under `<path>/locks`, and each permit is an ephemeral node
/// `<path>/leases/_c_<uuid>-lease-<number>` that holds `<identity> limit=<limit>`. That is the layout of
/// Curator's `InterProcessSemaphoreV2`, and with a limit of 1 of its `InterProcessSemaphoreMutex`.
#[derive(Clone, Debug)]
#[doc(alias = "InterProcessSemaphoreV2", alias = "InterProcessSemaphoreMutex")]
pub struct Semaphore {
    path: String,
    leases: String,
    gate: Line,
    limit: usize,
}

impl Semaphore {
    /// The semaphore at `path`, with `limit` permits. Nothing is sent or checked until it is used.
    pub fn new(client: &Client, path: impl Into<String>, limit: usize) -> Self {
        let path = path.into();
        let gate = Line::new(client, path::join(&path, "locks"), LOCK);
        Self { leases: path::join(&path, "leases"), path, gate, limit }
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

    /// Waits up to `limit` for this many permits, and then fails with `Timeout`.
    pub async fn acquire_timeout(&self, permits: usize, limit: Duration) -> Result<Guard<Shared>> {
        acquire::wait_for(&self.request(permits)?, limit).await
    }

    /// Waits for one permit, runs `work` and releases. See [`Guard::run`].
    pub async fn run<F: Future>(&self, work: impl FnOnce(Hold<Shared>) -> F) -> Result<F::Output> {
        self.acquire(1).await?.run(work).await
    }

    /// A contender for each permit at `path` that is taken or next, and then each caller that waits.
    /// It needs no limit, so that any process can look.
    pub async fn contenders(client: &Client, path: &str) -> Result<Vec<Contender>> {
        let semaphore = Self::new(client, path, 0);
        let mut contenders = contender::list(client, &semaphore.leases).await?;
        let mut limit = usize::MAX;
        for lease in &mut contenders {
            if let Some((identity, stated)) = lease.identity.rsplit_once(LIMIT_LABEL) {
                limit = stated.parse().unwrap_or(limit);
                lease.identity = identity.to_owned();
            }
        }
        // The first in the gate has its leases already.
        let mut waiting = contender::list(client, &semaphore.gate.path).await?.into_iter();
        // Java states no limit, but stays in the gate for as long as its lease does not fit.
        if let (Some(inside), Some(newest), usize::MAX) = (waiting.next(), contenders.last(), limit)
            && newest.stat.ephemeral_owner == inside.stat.ephemeral_owner
            && newest.stat.czxid > inside.stat.czxid
        {
            limit = contenders.len() - 1;
        }
        contenders
            .iter_mut()
            .enumerate()
            .for_each(|(index, lease)| lease.is_holder = index < limit);
        contenders.extend(waiting);
        Ok(contenders)
    }

    fn request(&self, permits: usize) -> Result<Request<'_>> {
        path::validate(&self.path)?;
        if !(1..=self.limit.min(MOST_AT_ONCE)).contains(&permits) {
            let cause = format!(
                "cannot take {permits} of {} permits (1 to {MOST_AT_ONCE} at once)",
                self.limit
            );
            return Err(Error::new(ErrorKind::InvalidInput, "lock", &self.path).because(cause));
        }
        Ok(Request { semaphore: self, permits })
    }

    /// The number of leases, unless a peer has another limit. Each Rust peer checks this before it
    /// takes a lease, so it is enough to compare with one of them.
    async fn count_leases(&self, session: &Session) -> Result<usize> {
        let client = session.client();
        let names =
            unless(ErrorKind::NoNode, client.children(&self.leases).await)?.unwrap_or_default();
        for sample in names.chunks(SAMPLE) {
            let paths: Vec<_> = sample.iter().map(|name| path::join(&self.leases, name)).collect();
            for lease in join_all(paths.iter().map(|path| client.get_as::<String>(path))).await {
                let Some((peer, limit)) =
                    lease.as_ref().ok().and_then(|lease| lease.value.rsplit_once(LIMIT_LABEL))
                else {
                    continue;
                };
                if limit == self.limit.to_string() {
                    return Ok(names.len());
                }
                let cause = format!(
                    "the limit here is {}, but {peer:?} has a permit with a limit of {limit}",
                    self.limit
                );
                return Err(Error::new(ErrorKind::Conflict, "lock", &self.path).because(cause));
            }
        }
        Ok(names.len())
    }
}

struct Request<'a> {
    semaphore: &'a Semaphore,
    permits: usize,
}

impl Request<'_> {
    fn fits(&self, taken: usize) -> bool {
        taken + self.permits <= self.semaphore.limit
    }

    /// Queues at the gate until it is inside, the permits are all taken, or [`GATE_WAIT`] has passed.
    async fn try_gate(&self, session: &Session) -> Result<Gate> {
        let Semaphore { gate, leases, .. } = self.semaphore;
        let until_full = async {
            loop {
                session.wait_for_node(leases, |stat| stat).await?;
                let full = session
                    .wait_for_children(leases, |names| (!self.fits(names.len())).then_some(()))
                    .await;
                if unless(ErrorKind::NoNode, full)?.is_some() {
                    return Ok(Gate::Full);
                }
            }
        };
        tokio::select! {
            biased;
            inside = gate.reach_front(session, Mode::Wait) => inside.map(Gate::from),
            full = timeout(session.client(), GATE_WAIT, until_full) => full.unwrap_or(Ok(Gate::Slow)),
        }
    }

    /// Whether the permits fit beside the `taken` ones, leaving one for each caller at the gate.
    async fn fits_beside_queue(&self, session: &Session, taken: usize) -> Result<bool> {
        let gate = &self.semaphore.gate.path;
        session.tidied(gate).await;
        let stat = session.client().exists(gate).await?;
        let queued = stat.and_then(|stat| usize::try_from(stat.num_children).ok()).unwrap_or(0);
        // The caller inside the gate may have its leases already.
        Ok(self.fits(queued.max((taken + queued).saturating_sub(1))))
    }

    /// Creates the leases, and holds them once they fit within the limit.
    async fn take_leases(&self, session: &Session, mode: Mode) -> Result<Option<Guard<Shared>>> {
        let Semaphore { gate, leases, limit, .. } = self.semaphore;
        let data = format!("{}{LIMIT_LABEL}{limit}", gate.identity);
        let create = |_| session.create_sequential(leases, LEASE, &data);
        let nodes = try_join_all((0..self.permits).map(create)).await?;
        let verdict = session.wait_for_children(leases, |names| {
            if !nodes.iter().all(|node| names.iter().any(|name| name == node.name())) {
                return Some(Err(gate.node_deleted()));
            }
            let is_granted = count_up_to(&nodes, names) <= *limit;
            (is_granted || mode == Mode::Try).then_some(Ok(is_granted))
        });
        if !unless(ErrorKind::NoNode, verdict.await)?.unwrap_or_else(|| Err(gate.node_deleted()))? {
            return Ok(None);
        }
        Guard::confirm(nodes, HoldOptions::new("semaphore")).await.map(Some)
    }
}

/// How a wait at the gate ended. Dropping `Inside` lets the next caller in.
enum Gate {
    Inside { _node: Box<OwnedNode> },
    Full,
    Slow,
}

impl From<Option<OwnedNode>> for Gate {
    fn from(node: Option<OwnedNode>) -> Self {
        node.map_or(Self::Full, |node| Self::Inside { _node: node.into() })
    }
}

/// Counts the leases that are not newer than all of `own`. Newer ones can be left out because their
/// owners count ours. So when several tries race for the last permits, the earliest get them.
fn count_up_to(own: &[OwnedNode], names: &[String]) -> usize {
    let number = |name: &str| {
        order::split(name).filter(|_| order::is_before_wrap(name, LEASE)).map(|(_, number)| number)
    };
    let newest = own.iter().map(|node| number(node.name()).unwrap_or(i32::MAX)).max();
    names.iter().filter(|name| number(name) <= newest).count()
}

impl Acquire for Request<'_> {
    type Guard = Guard<Shared>;

    fn client_and_path(&self) -> (&Client, &str) {
        (&self.semaphore.gate.client, &self.semaphore.path)
    }

    async fn attempt(&self, session: Session, mode: Mode) -> Result<Option<Self::Guard>> {
        let semaphore = self.semaphore;
        session.tidied(&semaphore.leases).await;
        let gate = match mode {
            Mode::Wait => semaphore.gate.reach_front(&session, mode).await?.into(),
            Mode::Try => self.try_gate(&session).await?,
        };
        let taken = semaphore.count_leases(&session).await?;
        let may_take = match &gate {
            Gate::Inside { .. } => mode == Mode::Wait || self.fits(taken),
            Gate::Full => false,
            Gate::Slow => self.fits_beside_queue(&session, taken).await?,
        };
        if may_take { self.take_leases(&session, mode).await } else { Ok(None) }
    }
}
