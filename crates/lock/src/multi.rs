//! Several mutexes under one guard. A caller waits for one only while it has all those whose paths sort
//! before it, and keeps none after it, so that no two callers can each hold a lock that the other waits for. It
//! tries many at once, since they are usually free. A try never waits for a rival, and once the tries are answered
//! it lets go of any locks that lie beyond one that is taken.

use std::collections::BTreeSet;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{Either, select, try_join, try_join_all};
use zk_recipes_core::recipe::{HoldOptions, OwnedNode, Session};
use zk_recipes_core::{Client, Error, ErrorKind, Guard, Hold, Multiple, Result, path};

use crate::acquire::{self, Acquire, Mode, node_deleted};
use crate::line::Line;
use crate::local_line::{Request, Turn, Won, in_turn};
use crate::order::Kind;
use crate::{Contender, contender};

/// How many paths are tried at once.
const LARGEST_BATCH: usize = 256;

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
    lines: Arc<Vec<Line>>,
    /// All the paths, so that tasks which want the same ones stand in one line inside the process.
    name: Arc<str>,
}

impl MultiLock {
    /// The mutexes at `paths`, of which there must be at least one. Repeats count once.
    pub fn new(client: &Client, paths: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let paths: BTreeSet<String> =
            paths.into_iter().map(|path| path.as_ref().to_owned()).collect();
        Self {
            client: client.clone(),
            name: Vec::from_iter(paths.iter().map(String::as_str)).join("\0").into(),
            lines: Arc::new(
                paths.iter().map(|path| Line::new(client, path, Kind::Mutex)).collect(),
            ),
        }
    }

    /// What others see in [`contenders`](Self::contenders), in place of the client's identity.
    #[must_use]
    pub fn with_identity(mut self, identity: impl Into<String>) -> Self {
        let identity: Arc<str> = identity.into().into();
        Arc::make_mut(&mut self.lines).iter_mut().for_each(|line| line.identity = identity.clone());
        self
    }

    /// Waits for all of the locks.
    pub async fn lock(&self) -> Result<Guard<Multiple>> {
        acquire::wait(self).await
    }

    /// Takes all of the locks if all are free.
    pub async fn try_lock(&self) -> Result<Option<Guard<Multiple>>> {
        acquire::try_once(self).await
    }

    /// Waits up to `limit` for all of the locks, and then fails with `Timeout`, or with `Unavailable` if
    /// ZooKeeper does not answer.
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

    /// The contenders of each lock in turn, in the order of the paths.
    pub async fn contenders(&self) -> Result<Vec<Contender>> {
        let lists = self.lines.iter().map(|line| contender::list(&self.client, &line.path));
        Ok(try_join_all(lists).await?.concat())
    }

    async fn try_all(&self, session: &Session) -> Result<Option<Vec<OwnedNode>>> {
        if Line::any_looks_taken(&self.lines, session).await? {
            return Ok(None);
        }
        // The first goes alone, so that two tries for the same paths do not each get some and both fail.
        let (first, rest) = self.lines.split_at(self.lines.len().min(1));
        let mut nodes = Vec::new();
        for batch in [first].into_iter().chain(rest.chunks(LARGEST_BATCH)) {
            let won = take_free(batch, session).await?;
            if won.len() < batch.len() {
                return Ok(None);
            }
            nodes.extend(won);
        }
        Ok(Some(nodes))
    }

    async fn wait_for_all(&self, session: &Session) -> Result<Vec<OwnedNode>> {
        let (mut nodes, mut watched, mut size) = (Vec::<OwnedNode>::new(), 0, LARGEST_BATCH);
        while let [line, rest @ ..] = &self.lines[nodes.len()..] {
            let next = pin!(in_turn(session, line, Mode::Wait));
            let beyond = pin!(take_free(&rest[..size.min(rest.len())], session));
            // Replies come in order, so if those beyond it have theirs first, the next one is taken.
            let (next, beyond) = match select(next, beyond).await {
                Either::Left((next, beyond)) => (next?, beyond.await?),
                Either::Right((beyond, next)) => {
                    drop(beyond?);
                    // These start watches, so that a deletion during the wait is noticed.
                    let watches = nodes[watched..].iter_mut().map(OwnedNode::is_present);
                    let (next, are_present) = try_join(next, try_join_all(watches)).await?;
                    if are_present.contains(&false) {
                        return Err(node_deleted(&line.path));
                    }
                    watched = nodes.len();
                    (next, Vec::new())
                }
            };
            // Growing again from one keeps the tries that fail in proportion to those that succeed.
            size = LARGEST_BATCH.min(2 * beyond.len() + 1);
            nodes.extend(next.ok_or_else(|| node_deleted(&line.path))?.into_iter().chain(beyond));
        }
        Ok(nodes)
    }
}

/// Tries all of `lines` at once, and keeps the locks that come before the first which is taken.
async fn take_free(lines: &[Line], session: &Session) -> Result<Vec<OwnedNode>> {
    let tries = lines.iter().map(|line| in_turn(session, line, Mode::TryAtOnce));
    Ok(try_join_all(tries).await?.into_iter().map_while(|won| won).flatten().collect())
}

impl Request for MultiLock {
    fn line(&self) -> (&str, Kind) {
        (&self.name, Kind::Mutex)
    }

    fn data(&self) -> &str {
        self.lines.first().map_or("", |line| &line.identity)
    }

    fn can_take_over(&self, other: &Self) -> bool {
        self.client == other.client
    }

    async fn attempt(self, session: Session, Turn { mode, .. }: Turn) -> Result<Won> {
        match mode {
            Mode::Wait => self.wait_for_all(&session).await.map(Some),
            _ => self.try_all(&session).await,
        }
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
        let Some(nodes) = in_turn(&session, self, mode).await? else { return Ok(None) };
        Guard::confirm(nodes, HoldOptions::new("multi_lock")).await.map(Some)
    }
}
