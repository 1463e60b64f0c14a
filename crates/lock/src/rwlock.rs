//! The read-write lock. Readers and writers stand in one [waiting line](crate::line): a writer waits for all
//! who are ahead of it, and a reader only for the writers among them.

use std::time::Duration;

use zk_recipes_core::recipe::{HoldOptions, Session, unless};
use zk_recipes_core::{Client, Error, ErrorKind, Guard, Hold, Result, Shared, path};

use crate::acquire::{self, Acquire, Mode, node_deleted};
use crate::grant::Role;
use crate::line::Line;
use crate::order::{self, Kind, READ};
use crate::{Contender, Mutex, contender, revoke};

/// A lock for many readers or one writer, granted in the order of asking, so that neither starves.
///
/// ```
/// use zk_recipes_lock::RwLock;
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_recipes_testkit::TestServer::start().await?;
/// # let client = zk_recipes_core::Client::connect(server.connect_string()).await?;
/// let catalogue = RwLock::new(&client, "/catalogue");
///
/// let writing = catalogue.write().await?;
/// let reading = catalogue.downgrade(writing).await?; // no writer gets in between
///
/// assert!(catalogue.try_read().await?.is_some());
/// assert!(catalogue.try_write().await?.is_none());
/// reading.release().await?;
/// # Ok(()) }
/// ```
///
/// It is cancel-safe, rides out disconnects, and tells its holders of a loss in time, as
/// [every lock](crate#what-every-lock-promises) does. It is not reentrant, and there is no upgrade.
///
/// # On the server
///
/// Each contender is an ephemeral node `<path>/_c_<uuid>-__READ__<number>` or `…-__WRIT__<number>`,
/// as with Curator's `InterProcessReadWriteLock`. A writer's UUID is of version 8, which tells the next
/// writer that it changes its node before a downgrade.
#[derive(Clone, Debug)]
#[doc(alias = "InterProcessReadWriteLock", alias = "ReadLock", alias = "WriteLock")]
pub struct RwLock {
    readers: Readers,
    writers: Mutex,
}

#[derive(Clone, Debug)]
struct Readers(Line);

impl RwLock {
    /// The lock at `path`. Nothing is sent or checked until it is used.
    pub fn new(client: &Client, path: impl AsRef<str>) -> Self {
        let path = path.as_ref();
        let line = Line::new(client, path, Kind::Write);
        let writers = Mutex { line, options: HoldOptions::new("write_lock") };
        Self { readers: Readers(Line::new(client, path, Kind::Read)), writers }
    }

    /// What others see in [`contenders`](Self::contenders), in place of the client's identity.
    #[must_use]
    pub fn with_identity(mut self, identity: impl Into<String>) -> Self {
        self.readers.0.identity = identity.into().into();
        Self { writers: self.writers.with_identity(&*self.readers.0.identity), ..self }
    }

    /// Its path.
    pub fn path(&self) -> &str {
        self.writers.path()
    }

    /// Waits until no writer is ahead.
    pub async fn read(&self) -> Result<Guard<Shared>> {
        acquire::wait(&self.readers).await
    }

    /// Takes a read lock if no writer holds or waits.
    pub async fn try_read(&self) -> Result<Option<Guard<Shared>>> {
        acquire::try_once(&self.readers).await
    }

    /// Waits up to `limit` for a read lock, and then fails with `Timeout`, or with `Unavailable` if
    /// ZooKeeper does not answer.
    pub async fn read_timeout(&self, limit: Duration) -> Result<Guard<Shared>> {
        acquire::wait_for(&self.readers, limit).await
    }

    /// Waits for a read lock, runs `work` and releases. See [`Guard::run`].
    pub async fn run_read<F: Future>(
        &self,
        work: impl FnOnce(Hold<Shared>) -> F,
    ) -> Result<F::Output> {
        self.read().await?.run(work).await
    }

    /// Waits until nobody is ahead.
    pub async fn write(&self) -> Result<Guard> {
        self.writers.lock().await
    }

    /// Takes the write lock if nobody holds or waits.
    pub async fn try_write(&self) -> Result<Option<Guard>> {
        self.writers.try_lock().await
    }

    /// Waits up to `limit` for the write lock, and then fails with `Timeout`, or with `Unavailable` if
    /// ZooKeeper does not answer.
    pub async fn write_timeout(&self, limit: Duration) -> Result<Guard> {
        self.writers.lock_timeout(limit).await
    }

    /// Waits for the write lock, runs `work` and releases. See [`Guard::run`].
    pub async fn run_write<F: Future>(&self, work: impl FnOnce(Hold) -> F) -> Result<F::Output> {
        self.writers.run(work).await
    }

    /// Turns the write lock into a read lock at the same place in line.
    ///
    /// # Errors
    ///
    /// `HoldLost`, or `InvalidInput` if `writing` is not this lock's write guard. After an error, or
    /// if the future is dropped, neither lock is held.
    pub async fn downgrade(&self, writing: Guard) -> Result<Guard<Shared>> {
        let (line, session) = (&self.readers.0, writing.session());
        let write_node = writing.nodes().next().unwrap_or_default();
        let (parent, name) = path::split(write_node);
        let is_ours = parent == self.path()
            && session.client().shares_sessions_with(&line.client)
            && session.client().namespace() == line.client.namespace()
            && order::role(name) == Role::AnnouncingWriter;
        let Some((_, number)) = order::split(name).filter(|_| is_ours) else {
            let cause = "the guard is not this lock's write guard";
            return Err(
                Error::new(ErrorKind::InvalidInput, "downgrade", self.path()).because(cause)
            );
        };
        // The next writer must look for the read node. This tells one of the same session, and the write to
        // the node below tells any other.
        writing.forbid_early_handover();
        let take_place = async {
            let identity = &*line.identity;
            let node =
                session.create_unique(parent, &format!("{READ}{number:010}"), identity).await?;
            // If the write node has gone by now, a writer may have got in between.
            let told = session.client().set(write_node, identity).idempotent().await;
            unless(ErrorKind::NoNode, told)?.ok_or_else(|| node_deleted(parent))?;
            Guard::confirm([node], Readers::options()).await
        };
        let reading = unless(ErrorKind::SessionLost, writing.while_held(take_place).await?)?;
        writing.release().await?;
        reading.ok_or_else(|| node_deleted(self.path()))
    }

    /// The holders and the waiters [that have a node](crate#many-tasks-on-one-lock), in order.
    pub async fn contenders(&self) -> Result<Vec<Contender>> {
        contender::list(&self.readers.0.client, &self.readers.0.path).await
    }

    /// Asks every holder to release, and says whether there was one. See [`Revocable`](crate::Revocable).
    pub async fn revoke(&self) -> Result<bool> {
        revoke::ask_holders(&self.readers.0.client, self.path()).await
    }
}

impl Readers {
    fn options() -> HoldOptions {
        HoldOptions::new("read_lock")
    }
}

impl Acquire for Readers {
    type Guard = Guard<Shared>;

    fn client_and_path(&self) -> (&Client, &str) {
        (&self.0.client, &self.0.path)
    }

    async fn attempt(&self, session: Session, mode: Mode) -> Result<Option<Self::Guard>> {
        self.0.win(&session, mode, &Self::options()).await
    }
}
