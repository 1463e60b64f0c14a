//! Worker ids: each process holds the lowest number that no other has.
//!
//! A claimant creates a node with the number in its name, and has won if the next listing shows no other
//! with that number. Of two claimants the later always sees the earlier, so both cannot win. Each node's
//! path is unique, which is what fences a holder's transactions. Claimants that meet take turns from then
//! on, so that a fleet that starts together needs a few requests for each process.
//!
//! Nothing records when a number was freed, since its holder may have crashed. So the winner lets it rest,
//! unless no number can have been freed lately. The servers count the deletes under each node, and remove
//! the folder of the numbers a whole round of container checks before its parent. If neither of the two has
//! lost a child, the last release was at least that long ago.

use std::collections::BTreeSet;
use std::ops::Deref;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::try_join;
use zk_recipes_core::recipe::{
    HoldOptions, IfTaken, OwnedNode, Session, run_again, sleep, unless, within,
};
use zk_recipes_core::{Client, Error, ErrorKind, Guard, Hold, Result, Stat, path};
use zk_recipes_lock::Mutex;

use crate::layout::given_name;

const OPERATION: &str = "take a worker id at";

/// How long a number stays unused between two holders.
const REST: Duration = Duration::from_secs(3);

/// The numbers below a limit, each held by one process at most, as Snowflake-style generators need.
///
/// ```
/// use zk_recipes_shard::WorkerIds;
///
/// # async fn generate_ids(_: u32) {}
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_recipes_testkit::TestServer::start().await?;
/// # let client = zk_recipes_core::Client::connect(server.connect_string()).await?;
/// let id = WorkerIds::new(&client, "/snowflake", 1024).acquire().await?;
/// assert_eq!(id.number(), 0);
///
/// id.while_held(generate_ids(id.number())).await?; // the future is dropped if the id is lost
/// id.release().await?;
/// # Ok(()) }
/// ```
///
/// A number is given out again once its holder has released it or its session has ended, and never
/// before. A holder rides out disconnects while its lease lasts, and is told of a loss before anyone else
/// can have the number: see [`Hold`]. It must then acquire again, and may get another number.
///
/// A freed number rests for 3 s, so ids that also contain the time do not repeat unless your machines' clocks
/// differ by more. The next holder waits that out, so every way of acquiring takes 3 s more, beyond any
/// limit, once numbers have been freed under the path. On ZooKeeper 3.4 it always does.
///
/// # On the server
///
/// Each holder has an ephemeral node `<path>/held/_c_<uuid>-<number>` with its client's identity. Callers
/// that have raced for a number wait in a mutex at `<path>/turn`. Nothing stays when all have gone.
#[derive(Clone, Debug)]
#[doc(alias = "snowflake")]
pub struct WorkerIds {
    client: Client,
    path: String,
    limit: u32,
}

/// One of the [`WorkerIds`], which is released when dropped. It has all the methods of its [`Hold`].
#[derive(Debug)]
#[must_use = "dropping a worker id releases it"]
pub struct WorkerId {
    number: u32,
    guard: Guard,
}

/// A number that has been won.
enum Won {
    Rested(WorkerId),
    MayBeWarm(WorkerId),
}

impl WorkerIds {
    /// The numbers from zero to just below `limit`, at `path`. Nothing is sent or checked until it is used.
    pub fn new(client: &Client, path: impl AsRef<str>, limit: u32) -> Self {
        Self { client: client.clone(), path: path.as_ref().to_owned(), limit }
    }

    /// Takes the lowest free number, and waits for one if all are taken.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future leaves nothing on the server.
    ///
    /// # Errors
    ///
    /// `InvalidInput` for a bad path or a limit of zero.
    pub async fn acquire(&self) -> Result<WorkerId> {
        self.validate()?;
        loop {
            if let Some(id) = self.rest(self.win().await?).await {
                return Ok(id);
            }
        }
    }

    /// Takes the lowest free number, unless all are taken.
    ///
    /// # Errors
    ///
    /// `Unavailable` if there is no answer within the connection timeout.
    pub async fn try_acquire(&self) -> Result<Option<WorkerId>> {
        self.validate()?;
        let attempt = |session, if_taken| self.clone().attempt(session, if_taken);
        while let Some(won) = self.client.try_contend(OPERATION, &self.path, attempt).await? {
            if let Some(id) = self.rest(won).await {
                return Ok(Some(id));
            }
        }
        Ok(None)
    }

    /// Waits up to `limit` for a number. With zero, it tries once.
    ///
    /// # Errors
    ///
    /// `Timeout` if all are still taken, and `Unavailable` if ZooKeeper does not answer.
    pub async fn acquire_timeout(&self, limit: Duration) -> Result<WorkerId> {
        if limit.is_zero() {
            let full =
                || Error::new(ErrorKind::Timeout, OPERATION, &self.path).because("all are taken");
            return self.try_acquire().await?.ok_or_else(full);
        }
        self.validate()?;
        loop {
            let won = within(&self.client, limit, OPERATION, &self.path, self.win()).await?;
            if let Some(id) = self.rest(won).await {
                return Ok(id);
            }
        }
    }

    async fn win(&self) -> Result<Won> {
        let attempt = |session, if_taken| self.clone().attempt(session, if_taken);
        self.client.contend(OPERATION, &self.path, attempt).await
    }

    async fn attempt(self, session: Session, if_taken: IfTaken) -> Result<Option<Won>> {
        let folder = self.folder();
        loop {
            let won = self.take(&session).await?;
            if won.is_some() || if_taken == IfTaken::GiveUp {
                return Ok(won);
            }
            let freed = session.wait_for_children(&folder, |names| self.lowest_free(names));
            unless(ErrorKind::NoNode, freed.await)?;
        }
    }

    /// Gives `None` if the number was lost meanwhile.
    async fn rest(&self, won: Won) -> Option<WorkerId> {
        let id = match won {
            Won::Rested(id) => return Some(id),
            Won::MayBeWarm(id) => id,
        };
        let (session, rest) = (id.session().clone(), sleep(&self.client, REST));
        let resting = async move { id.while_held(rest).await.map(|()| id) };
        session.drive(OPERATION, &self.path, resting.boxed()).await.ok()
    }

    async fn take(&self, session: &Session) -> Result<Option<Won>> {
        let (folder, mut turn) = (self.folder(), None);
        loop {
            session.flush_deletes(&folder).await;
            let Some(number) = self.free_number(session).await? else { return Ok(None) };
            let node =
                session.create_unique(&folder, &number.to_string(), self.client.identity()).await?;
            if self.is_alone(&node, number).await? {
                let won = if self.is_unused(session).await? { Won::Rested } else { Won::MayBeWarm };
                let guard = Guard::confirm([node], HoldOptions::new("worker_id")).await?;
                return Ok(Some(won(WorkerId { number, guard })));
            }
            node.remove().await?;
            if turn.is_none() {
                turn = Some(Mutex::new(&self.client, path::join(&self.path, "turn")).lock().await?);
            }
        }
    }

    async fn free_number(&self, session: &Session) -> Result<Option<u32>> {
        // A server that is behind would show numbers as taken that have been released.
        let (client, folder) = (session.client(), self.folder());
        client.sync().await?;
        let names = unless(ErrorKind::NoNode, client.children(&folder).await)?;
        Ok(self.lowest_free(&names.unwrap_or_default()))
    }

    async fn is_alone(&self, node: &OwnedNode, number: u32) -> Result<bool> {
        let listed = node.session().client().children(&self.folder()).await;
        let names = unless(ErrorKind::NoNode, listed)?.unwrap_or_default();
        if !names.iter().any(|name| name == node.name()) {
            let error = Error::new(ErrorKind::HoldLost, OPERATION, &self.path);
            return Err(run_again(error.because("its node was deleted")));
        }
        Ok(numbers(&names).filter(|taken| *taken == number).count() == 1)
    }

    /// Whether it is certain that no number has been freed lately.
    async fn is_unused(&self, session: &Session) -> Result<bool> {
        let (client, folder) = (session.client(), self.folder());
        let (folder, parent) = try_join(client.exists(&folder), client.exists(&self.path)).await?;
        let has_lost_none = |stat: &Stat| stat.cversion == stat.num_children;
        // On ZooKeeper 3.4 the folder has data, as it only stands in for a container, and goes at once.
        let folder = folder.filter(|folder| folder.data_length == 0);
        Ok([folder, parent].iter().all(|stat| stat.as_ref().is_some_and(has_lost_none)))
    }

    fn lowest_free(&self, names: &[String]) -> Option<u32> {
        let taken = BTreeSet::from_iter(numbers(names));
        (0..self.limit).find(|number| !taken.contains(number))
    }

    fn folder(&self) -> String {
        path::join(&self.path, "held")
    }

    fn validate(&self) -> Result<()> {
        path::validate(&self.path)?;
        if self.limit > 0 {
            return Ok(());
        }
        Err(Error::new(ErrorKind::InvalidInput, OPERATION, &self.path).because("the limit is zero"))
    }
}

fn numbers(names: &[String]) -> impl Iterator<Item = u32> {
    names.iter().filter_map(|name| given_name(name)?.parse().ok())
}

impl WorkerId {
    zk_recipes_core::forbid_clone!();

    /// The number. Use it only while the id [is held](Hold::is_held).
    pub fn number(&self) -> u32 {
        self.number
    }

    /// A view to clone into other tasks.
    pub fn hold(&self) -> Hold {
        self.guard.hold()
    }

    /// Frees the number. See [`Guard::release`].
    pub async fn release(self) -> Result<()> {
        self.guard.release().await
    }
}

impl Deref for WorkerId {
    type Target = Hold;

    fn deref(&self) -> &Hold {
        &self.guard
    }
}
