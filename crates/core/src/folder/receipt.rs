//! Tells whether a transaction was applied after its reply was lost.
//!
//! What it has created cannot be looked for, as another client may have taken it already. So the transaction also writes
//! a receipt, an ephemeral node that nobody else touches and that serves one transaction at a time. A session has only
//! a few, each under the folder of the caller that first needed it, and they go when it is idle.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::ensure;
use crate::client::{Client, Scope, Transaction};
use crate::hold::{OwnedNode, Session, unless_unreachable};
use crate::session::Local;
use crate::transport::Instant;
use crate::types::{Error, ErrorKind, Result, lock, path};

/// How many a session has at most. Further transactions wait for one.
pub(super) const MOST_RECEIPTS: u32 = 64;
/// A request that the server will not read ends the connection each time, and must not go on for ever.
const MOST_SENDS: usize = 10;
/// How long an unused one is kept.
const KEPT_FOR: Duration = Duration::from_secs(5);
const VOID: &[u8] = b"void";

#[derive(Debug)]
struct Pool {
    /// Each with its version and the time of its last use, the latest last. `None` while no task ages them.
    spare: Mutex<Option<Vec<(OwnedNode, i32, Instant)>>>,
    limit: Arc<Semaphore>,
}

impl Default for Pool {
    fn default() -> Self {
        Self { spare: Mutex::default(), limit: Arc::new(Semaphore::new(MOST_RECEIPTS as usize)) }
    }
}

/// Dropping it removes its node, which is right whenever its version is in doubt.
#[derive(Debug)]
pub struct Receipt {
    node: OwnedNode,
    version: i32,
    pool: Local<Pool>,
    _permit: Option<OwnedSemaphorePermit>,
}

impl Receipt {
    /// A spare one, or a new one in `parent/receipts`.
    pub async fn take(session: &Session, parent: &str) -> Result<Self> {
        let pool: Local<Pool> = session.local_at("/");
        let _permit = Arc::clone(&pool.limit).acquire_owned().await.ok();
        let spare = lock(&pool.spare).as_mut().and_then(Vec::pop);
        if let Some((node, version, _)) = spare {
            return Ok(Self { node, version, pool, _permit });
        }
        // Otherwise it would be made as a container.
        ensure(session.client(), parent).await?;
        let node = session.create_unique(&path::join(parent, "receipts"), "receipt", "").await?;
        Ok(Self { node, version: 0, pool, _permit })
    }

    /// Has `send` commit `steps`, and gives `false` if they were not applied and may be sent again.
    pub async fn commit<T, F: Future<Output = Result<T>>>(
        mut self,
        client: &Client<impl Scope>,
        steps: Transaction,
        send: impl FnOnce(Transaction) -> F,
    ) -> Result<bool> {
        let outcome = send(steps.set_if_version(self.node.path(), "", self.version)).await;
        match &outcome {
            Ok(_) => self.version += 1,
            Err(error) if error.is_outcome_unknown() => {
                return self.was_applied(client).await.ok_or(error.clone());
            }
            // It has been deleted, or restored from a backup, and the spare ones probably with it.
            Err(error) if error.path() == self.node.path() => {
                lock(&self.pool.spare).iter_mut().for_each(Vec::clear);
                let is_at_fault = error.kind() == ErrorKind::NoNode || self.version > 0;
                return if is_at_fault { Ok(false) } else { Err(error.clone()) };
            }
            // They take room that others need.
            Err(error) if error.kind() == ErrorKind::QuotaExceeded => {
                lock(&self.pool.spare).iter_mut().for_each(Vec::clear);
                return Err(error.clone());
            }
            Err(_) => {}
        }
        self.put_back();
        outcome.map(|_| true)
    }

    /// `None` if nobody can tell any more.
    ///
    /// A read would not do, as the transaction may still be on its way. Of it and a rival write of the
    /// same version, only one can ever be applied.
    async fn was_applied(&self, client: &Client<impl Scope>) -> Option<bool> {
        let path = self.node.path();
        loop {
            match client.set(path, VOID).if_version(self.version).await.map_err(|e| e.kind()) {
                Ok(_) => return Some(false),
                Err(ErrorKind::BadVersion) => {
                    let node = client.get(path).await.ok()?;
                    return (node.stat.version == self.version + 1).then_some(node.value != VOID);
                }
                Err(ErrorKind::OutcomeUnknown) => {}
                Err(_) => return None,
            }
        }
    }

    fn put_back(self) {
        let Self { node, version, pool, _permit } = self;
        let (session, mut spare) = (node.session().clone(), lock(&pool.spare));
        if spare.is_none() {
            session.client().runtime().spawn(drop_unused(session.clone(), pool.clone()));
        }
        let entry = (version < i32::MAX).then(|| (node, version, session.client().runtime().now()));
        spare.get_or_insert_default().extend(entry);
    }
}

/// Commits `steps`, and sends them again only if they are known to be lost. `parent` is as for [`Receipt::take`].
pub(super) async fn commit_once(client: &Client, steps: Transaction, parent: &str) -> Result<()> {
    for _ in 0..MOST_SENDS {
        let take = |session| async move { Receipt::take(&session, parent).await };
        let taking = client.on_live_session("commit", parent, take);
        let receipt = unless_unreachable(client, "commit", parent, taking).await?;
        if receipt.commit(client, steps.clone(), |steps| client.commit(steps)).await? {
            return Ok(());
        }
    }
    let cause = format!("none of {MOST_SENDS} sends was applied");
    Err(Error::new(ErrorKind::Unavailable, "commit", parent).because(cause))
}

async fn drop_unused(session: Session, pool: Local<Pool>) {
    loop {
        let began = session.client().runtime().now();
        let has_ended =
            session.client().runtime().timeout(KEPT_FOR, session.ended()).await.is_some();
        let mut spare = lock(&pool.spare);
        spare.iter_mut().for_each(|spare| spare.retain(|(.., used)| *used > began && !has_ended));
        if spare.take_if(|spare| spare.is_empty()).is_some() {
            return;
        }
    }
}
