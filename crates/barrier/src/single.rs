//! A barrier that is one node: it is set while the node exists. The node is persistent, so that the death
//! of the process that set it lets nobody through.

use std::time::Duration;

use zk_recipes_core::recipe::{Session, unless, unless_unreachable, within};
use zk_recipes_core::{Client, Error, ErrorKind, Result, Stat};

use crate::delete::{Parent, delete_node};

/// Holds waiters back for as long as it is set.
///
/// ```
/// use zk_recipes_barrier::Barrier;
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_recipes_testkit::TestServer::start().await?;
/// # let client = zk_recipes_core::Client::connect(server.connect_string()).await?;
/// let migration = Barrier::new(&client, "/migration");
/// migration.set().await?;
///
/// tokio::try_join!(migration.wait(), migration.remove())?; // usually in different processes
/// # Ok(()) }
/// ```
///
/// It stays set if the process that set it dies. A waiter waits on through disconnects and expiry, and
/// never passes because of one. Waiting is cancel-safe.
///
/// # On the server
///
/// A persistent node at the path while it is set, as with Curator's `DistributedBarrier`.
#[derive(Clone, Debug)]
#[doc(alias = "DistributedBarrier")]
pub struct Barrier {
    client: Client,
    path: String,
}

impl Barrier {
    /// The barrier at `path`. Nothing is sent or checked until it is used.
    pub fn new(client: &Client, path: impl AsRef<str>) -> Self {
        Self { client: client.clone(), path: path.as_ref().to_owned() }
    }

    /// Holds waiters back from now on. It is no error if it is set already.
    ///
    /// # Errors
    ///
    /// `OutcomeUnknown` if the reply was lost and the barrier is not set afterwards. The write is not
    /// sent again, as a peer may have removed the barrier in between.
    #[doc(alias = "setBarrier")]
    pub async fn set(&self) -> Result<()> {
        let create =
            self.client.create(&self.path, self.client.identity()).with_container_parents();
        match unless(ErrorKind::NodeExists, create.await) {
            Err(error) if error.is_outcome_unknown() && self.is_set().await == Ok(true) => Ok(()),
            created => created.map(drop),
        }
    }

    /// Lets all waiters pass. It is no error if it is not set.
    #[doc(alias = "removeBarrier")]
    pub async fn remove(&self) -> Result<()> {
        // A server that lags may not have heard that the barrier was set.
        self.client.sync().await?;
        let Some(stat) = self.client.exists(&self.path).await? else { return Ok(()) };
        delete_node(&self.client, &self.path, stat.czxid, Parent::Users).await
    }

    /// Whether it holds waiters back.
    pub async fn is_set(&self) -> Result<bool> {
        self.client.sync().await?;
        Ok(self.client.exists(&self.path).await?.is_some())
    }

    /// Waits until it is not set, or has been removed and set again.
    #[doc(alias = "waitOnBarrier")]
    pub async fn wait(&self) -> Result<()> {
        let first_seen = &std::sync::OnceLock::new();
        let is_open = |stat: Option<Stat>| {
            stat.is_none_or(|stat| *first_seen.get_or_init(|| stat.czxid) != stat.czxid)
        };
        let attempt = |session: Session| async move {
            // A server that lags may not have heard that the barrier was set.
            session.client().sync().await?;
            session.wait_for_node(&self.path, |stat| is_open(stat).then_some(())).await
        };
        self.client.on_live_session("wait at", &self.path, attempt).await
    }

    /// Waits up to `limit`. With zero, it looks once.
    ///
    /// # Errors
    ///
    /// `Timeout` if it is still set, and `Unavailable` if ZooKeeper does not answer.
    pub async fn wait_timeout(&self, limit: Duration) -> Result<()> {
        let (client, path) = (&self.client, &self.path);
        if !limit.is_zero() {
            return within(client, limit, "wait at", path, self.wait()).await;
        }
        if unless_unreachable(client, "wait at", path, self.is_set()).await? {
            return Err(Error::new(ErrorKind::Timeout, "wait at", path).because("it is set"));
        }
        Ok(())
    }
}
