//! Worker ids: each process holds the lowest number that no other has.
//!
//! A claimant creates a node with the number in its name, and has won if the next listing shows no other
//! with that number. Of two claimants the later always sees the earlier, so both cannot win. Each node's
//! path is unique, which is what fences a holder's transactions. Claimants that meet take turns from then
//! on, so that a fleet that starts together needs a few requests for each process.

use std::collections::BTreeSet;
use std::ops::Deref;
use std::time::Duration;

use zk_recipes_core::recipe::{
    HoldOptions, OwnedNode, Session, promptly, run_again, unless, within,
};
use zk_recipes_core::{Client, Error, ErrorKind, Guard, Hold, Result, path};
use zk_recipes_lock::Mutex;

use crate::layout::given_name;

const OPERATION: &str = "take a worker id at";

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
/// The next holder may start at once after a release. If ids also contain the time, wait for longer than
/// your machines' clocks can differ between the last id and the release.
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

impl WorkerIds {
    /// The numbers from zero to just below `limit`, at `path`. Nothing is sent or checked until it is used.
    pub fn new(client: &Client, path: impl Into<String>, limit: u32) -> Self {
        Self { client: client.clone(), path: path.into(), limit }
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
        let attempt = |session: Session| async move {
            loop {
                if let Some(id) = self.take(&session).await? {
                    return Ok(id);
                }
                let folder = self.folder();
                let freed = session.wait_for_children(&folder, |names| self.lowest_free(names));
                unless(ErrorKind::NoNode, freed.await)?;
            }
        };
        self.client.on_live_session(|session| Box::pin(attempt(session))).await
    }

    /// Takes the lowest free number, unless all are taken.
    ///
    /// # Errors
    ///
    /// `Unavailable` if there is no answer within the connection timeout.
    pub async fn try_acquire(&self) -> Result<Option<WorkerId>> {
        self.validate()?;
        let attempt = |session: Session| Box::pin(async move { self.take(&session).await });
        promptly(&self.client, OPERATION, &self.path, self.client.on_live_session(attempt)).await
    }

    /// Waits up to `limit` for a number. With zero, it tries once.
    ///
    /// # Errors
    ///
    /// `Timeout` if all are still taken, and `Unavailable` if ZooKeeper does not answer.
    pub async fn acquire_timeout(&self, limit: Duration) -> Result<WorkerId> {
        if !limit.is_zero() {
            return within(&self.client, limit, OPERATION, &self.path, self.acquire()).await;
        }
        let full =
            || Error::new(ErrorKind::Timeout, OPERATION, &self.path).because("all are taken");
        self.try_acquire().await?.ok_or_else(full)
    }

    async fn take(&self, session: &Session) -> Result<Option<WorkerId>> {
        let (folder, mut turn) = (self.folder(), None);
        loop {
            session.tidied(&folder).await;
            let Some(number) = self.free_number(session).await? else { return Ok(None) };
            let node =
                session.create_unique(&folder, &number.to_string(), self.client.identity()).await?;
            if self.is_alone(&node, number).await? {
                let confirmed = Guard::confirm([node], HoldOptions::new("worker_id")).await;
                return confirmed.map(|guard| Some(WorkerId { number, guard }));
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
