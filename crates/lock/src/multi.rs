//! Several mutexes under one guard. They are taken one after another in the order of their paths, so that no
//! two callers can each hold a lock that the other waits for.

use std::collections::BTreeSet;
use std::time::Duration;

use zk_recipes_core::recipe::{HoldOptions, Session};
use zk_recipes_core::{Client, Error, ErrorKind, Guard, Hold, Multiple, Result, path};

use crate::acquire::{self, Acquire, Mode};
use crate::line::Line;
use crate::order::LOCK;

/// Several [`Mutex`](crate::Mutex)es, held all together or not at all.
///
/// ```
/// use zk_recipes_lock::MultiLock;
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_recipes_testkit::TestServer::start().await?;
/// # let client = zk_recipes_core::Client::connect(server.connect_string()).await?;
/// let accounts = MultiLock::new(&client, ["/accounts/7", "/accounts/3"]);
///
/// let guard = accounts.lock().await?;
/// assert!(guard.fencing_token("/accounts/3").is_some());
/// guard.release().await?;
/// # Ok(()) }
/// ```
///
/// The paths are taken in sorted order, so two callers cannot deadlock however they list them. Curator
/// takes them as listed: sort them there. Losing one loses the hold. It is cancel-safe, rides out
/// disconnects, and tells of a loss in time, as [every lock](crate#what-every-lock-promises) does.
///
/// # On the server
///
/// One mutex node under each path, and nothing of its own.
#[derive(Clone, Debug)]
#[doc(alias = "InterProcessMultiLock")]
pub struct MultiLock {
    client: Client,
    lines: Vec<Line>,
}

impl MultiLock {
    /// The mutexes at `paths`, of which there must be at least one. Repeats count once.
    pub fn new(client: &Client, paths: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let paths: BTreeSet<String> = paths.into_iter().map(Into::into).collect();
        Self {
            client: client.clone(),
            lines: paths.into_iter().map(|path| Line::new(client, path, LOCK)).collect(),
        }
    }

    /// Waits for all of the locks.
    pub async fn lock(&self) -> Result<Guard<Multiple>> {
        acquire::wait(self).await
    }

    /// Takes all of the locks if all are free.
    pub async fn try_lock(&self) -> Result<Option<Guard<Multiple>>> {
        acquire::try_once(self).await
    }

    /// Waits up to `limit` for all of the locks, and then fails with `Timeout`.
    pub async fn lock_timeout(&self, limit: Duration) -> Result<Guard<Multiple>> {
        acquire::wait_for(self, limit).await
    }

    /// Waits for all of the locks, runs `work` and releases. See [`Guard::run`].
    pub async fn run<F: Future>(
        &self,
        work: impl FnOnce(Hold<Multiple>) -> F,
    ) -> Result<F::Output> {
        self.lock().await?.run(work).await
    }
}

impl Acquire for MultiLock {
    type Guard = Guard<Multiple>;

    fn client_and_path(&self) -> (&Client, &str) {
        (&self.client, self.lines.first().map_or("", |line| &line.path))
    }

    async fn attempt(&self, session: Session, mode: Mode) -> Result<Option<Self::Guard>> {
        if self.lines.is_empty() {
            return Err(Error::new(ErrorKind::InvalidInput, "lock", "")
                .because("a MultiLock needs at least one path"));
        }
        self.lines.iter().try_for_each(|line| path::validate(&line.path))?;
        let mut nodes = Vec::new();
        for line in &self.lines {
            let Some(mut node) = line.reach_front(&session, mode).await? else {
                return Ok(None);
            };
            // This starts a watch, so that a deletion during the wait for the other locks is noticed.
            if !node.is_present().await? {
                return Err(line.node_deleted());
            }
            nodes.push(node);
        }
        Guard::confirm(nodes, HoldOptions::new("multi_lock")).await.map(Some)
    }
}
