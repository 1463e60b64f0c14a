//! The mutex: a place in the [waiting line](crate::line) that conflicts with every other. The write lock and
//! the elections are mutexes whose nodes have another marker.

use std::time::Duration;

use zk_recipes_core::recipe::{HoldOptions, Session};
use zk_recipes_core::{Client, Error, ErrorKind, Guard, Hold, Result};

use crate::acquire::{self, Acquire, Mode};
use crate::line::Line;
use crate::order::{self, Kind};
use crate::{Contender, contender, revoke};

/// A lock with one holder, granted in the order of asking.
///
/// ```
/// use zk_recipes_lock::Mutex;
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_recipes_testkit::TestServer::start().await?;
/// # let client = zk_recipes_core::Client::connect(server.connect_string()).await?;
/// let mutex = Mutex::new(&client, "/orders/42");
///
/// let guard = mutex.lock().await?;
/// println!("{}", guard.fencing_token());
/// assert!(mutex.try_lock().await?.is_none());
/// guard.release().await?; // dropping it releases too
/// # Ok(()) }
/// ```
///
/// It is cancel-safe, rides out disconnects, and tells its holder of a loss in time, as
/// [every lock](crate#what-every-lock-promises) does. It is not reentrant: each call is a contender of
/// its own, so tasks may share one `Mutex`, and a holder that locks again waits for itself.
///
/// # On the server
///
/// Each contender is an ephemeral node `<path>/_c_<uuid>-lock-<number>` that holds its identity, as
/// with Curator's `InterProcessMutex`. Any other child that ends in a sequence number is waited for too,
/// if it is ephemeral or named as a lock's node. Ordinary nodes are ignored, though each one that ends
/// in ten digits costs a read.
#[derive(Clone, Debug)]
#[doc(alias = "InterProcessMutex", alias = "InterProcessLock", alias = "Lock")]
pub struct Mutex {
    pub(crate) line: Line,
    pub(crate) options: HoldOptions,
}

impl Mutex {
    /// The mutex at `path`. Nothing is sent or checked until it is used.
    pub fn new(client: &Client, path: impl AsRef<str>) -> Self {
        Self {
            line: Line::new(client, path.as_ref(), Kind::Mutex),
            options: HoldOptions::new("mutex"),
        }
    }

    /// What others see in [`contenders`](Self::contenders), in place of the client's identity.
    #[must_use]
    pub fn with_identity(mut self, identity: impl Into<String>) -> Self {
        self.line.identity = identity.into().into();
        self
    }

    /// For recipes built on a mutex: the text before each node's number, and how its holds behave. With a
    /// marker that stands for a read lock, which others would share, locking fails with `InvalidInput`.
    #[must_use]
    pub fn for_recipe(mut self, marker: &'static str, options: HoldOptions) -> Self {
        self.line.kind = Kind::Recipe(marker);
        Self { options, ..self }
    }

    /// Its path.
    pub fn path(&self) -> &str {
        &self.line.path
    }

    /// Waits for the lock.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future gives up its place in line, and leaves nothing on the server.
    pub async fn lock(&self) -> Result<Guard> {
        acquire::wait(self).await
    }

    /// Takes the lock if nobody holds it or waits for it.
    ///
    /// # Errors
    ///
    /// `Unavailable` if ZooKeeper does not answer within the connection timeout.
    pub async fn try_lock(&self) -> Result<Option<Guard>> {
        acquire::try_once(self).await
    }

    /// Waits up to `limit` for the lock. With zero, it tries once.
    ///
    /// # Errors
    ///
    /// `Timeout` if the lock is still taken, and `Unavailable` if ZooKeeper does not answer.
    pub async fn lock_timeout(&self, limit: Duration) -> Result<Guard> {
        acquire::wait_for(self, limit).await
    }

    /// Waits for the lock, runs `work` and releases. See [`Guard::run`].
    ///
    /// # Errors
    ///
    /// `HoldLost` if the lock was lost before `work` had finished. Its future is then dropped, and it is
    /// not run again. Threads and tasks that it started go on: give them the [`Hold`].
    pub async fn run<F: Future>(&self, work: impl FnOnce(Hold) -> F) -> Result<F::Output> {
        self.lock().await?.run(work).await
    }

    /// The holder and the waiters [that have a node](crate#many-tasks-on-one-lock), in order.
    #[doc(alias = "getParticipantNodes")]
    pub async fn contenders(&self) -> Result<Vec<Contender>> {
        contender::list(&self.line.client, self.path()).await
    }

    /// The first of the [`contenders`](Self::contenders), without reading those that wait.
    pub async fn holder(&self) -> Result<Option<Contender>> {
        contender::first(&self.line.client, self.path()).await
    }

    /// Asks the holder to release, and says whether there was one to ask. The leader of a latch is not
    /// asked. See [`Revocable`](crate::Revocable).
    #[doc(alias = "Revoker")]
    pub async fn revoke(&self) -> Result<bool> {
        revoke::ask_holders(&self.line.client, self.path()).await
    }
}

impl Acquire for Mutex {
    type Guard = Guard;

    fn client_and_path(&self) -> (&Client, &str) {
        (&self.line.client, self.path())
    }

    async fn attempt(&self, session: Session, mode: Mode) -> Result<Option<Guard>> {
        if order::marks_reader(self.line.kind.marker()) {
            let cause = format!(
                "the marker {:?} stands for a read lock, which is shared",
                self.line.kind.marker()
            );
            return Err(Error::new(ErrorKind::InvalidInput, "lock", self.path()).because(cause));
        }
        self.line.win(&session, mode, &self.options).await
    }
}
