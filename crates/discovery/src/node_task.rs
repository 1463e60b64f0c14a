//! The task behind a `PersistentNode`, which makes the server match the owner's desired state.
//!
//! On each session it stores the node, reports the outcome, and waits for a reason to store it again:
//! the owner has a new value, someone has deleted the node, or a TTL is due for renewal. A write whose
//! reply is lost is never just sent again. The task looks at the node first, since by then it may be
//! someone else's.

use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use tokio::sync::{Mutex, watch};

use tracing::{error, info};
use zk_recipes_core::internal::Local;
use zk_recipes_core::recipe::{OwnedNode, Session, backoff, sleep, timeout, unless};
use zk_recipes_core::{Bytes, Client, CreateMode, Error, ErrorKind, Result, Stat, path};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// How long an owner in this client that has just been dropped gets to give up the path.
const HANDOVER: Duration = Duration::from_secs(1);

/// Has a clone for each node that a client is storing.
#[derive(Default)]
struct Storing(Arc<()>);

/// Which sort of node is kept.
pub(crate) enum Kind {
    Ephemeral,
    Sequential,
    Ttl(Duration),
}

/// What the owner wants on the server.
#[derive(Clone, Debug)]
pub(crate) struct Desired {
    pub(crate) data: Bytes,
    /// Rises with each request to store the node.
    pub(crate) revision: u64,
    pub(crate) remove: bool,
}

/// What is on the server, as far as the task knows.
#[derive(Debug, Default)]
pub(crate) struct Actual {
    pub(crate) is_present: bool,
    /// Where a sequential node was last made.
    pub(crate) numbered_path: Option<String>,
    /// The latest revision that was stored or refused.
    latest: Option<(u64, Result<()>)>,
}

impl Actual {
    /// What became of `revision`, or of a later one that replaced it.
    pub(crate) fn outcome(&self, revision: u64) -> Option<Result<()>> {
        let (latest, outcome) = self.latest.as_ref()?;
        (*latest >= revision && (self.is_present || outcome.is_err())).then(|| outcome.clone())
    }

    pub(crate) fn is_refused(&self, revision: u64) -> bool {
        matches!(self.outcome(revision), Some(Err(_)))
    }
}

pub(crate) struct NodeTask {
    pub(crate) client: Client,
    pub(crate) path: String,
    pub(crate) kind: Kind,
    pub(crate) desired: watch::Receiver<Desired>,
    pub(crate) actual: watch::Sender<Actual>,
}

impl NodeTask {
    /// Keeps the node until the owner removes or drops it, and gives the outcome of the removal.
    pub(crate) async fn run(self) -> Result<()> {
        let (owned, mut desired) = (Mutex::new(None), self.desired.clone());
        let is_removed = tokio::select! {
            biased;
            is_removed = desired.wait_for(|desired| desired.remove).map(|it| it.is_ok()) => is_removed,
            never = self.keep(&owned).then(|()| pending()) => never,
        };
        let node = match (owned.into_inner(), &self.kind) {
            (None, Kind::Ttl(_)) if is_removed => return self.remove_ttl_node().await,
            (None, _) if is_removed => {
                // A create that was cut short is undone in the background.
                if let Ok(session) = self.client.session().await {
                    session.flush_deletes(path::split(&self.path).0).await;
                }
                None
            }
            (node, _) => node,
        };
        OptionFuture::from(node.map(OwnedNode::remove)).await.unwrap_or(Ok(()))
    }

    fn ttl(&self) -> Option<Duration> {
        if let Kind::Ttl(ttl) = self.kind { Some(ttl) } else { None }
    }

    /// Returns only when the client has stopped for good.
    async fn keep(&self, owned: &Mutex<Option<OwnedNode>>) {
        let attempt = |session| async move {
            let mut owned = owned.lock().await;
            let ended = self.keep_on(&session, &mut owned).await;
            *owned = None;
            self.actual.send_modify(|actual| actual.is_present = false);
            ended
        };
        let report = |error| self.report(self.desired.borrow().revision, Err(error));
        let closed = self.client.keep_running("keep", &self.path, attempt, report).await;
        self.actual.send_modify(|actual| actual.latest = Some((u64::MAX, Err(closed))));
    }

    /// Keeps the node until the session ends.
    ///
    /// A refusal does not end it: the node may still be there with its old value, and has to be watched
    /// and renewed while the task waits to try again.
    async fn keep_on(
        &self,
        session: &Session,
        owned: &mut Option<OwnedNode>,
    ) -> Result<Infallible> {
        let mut changes = self.desired.clone();
        let mut pauses = backoff(&self.client, FIRST_PAUSE, LONGEST_PAUSE);
        loop {
            let desired = changes.borrow_and_update().clone();
            let storing: Local<Storing> = self.client.local("");
            let own = Arc::clone(&storing.0);
            let stored = match self.ttl() {
                Some(ttl) => self.store_with_ttl(session, &desired.data, ttl).await,
                None => self.store_ephemeral(session, &desired.data, owned).await,
            };
            drop(own);
            let is_in_a_crowd = Arc::strong_count(&storing.0) > 1;
            let refusal = match &stored {
                Ok(()) => None,
                Err(error) if error.is_outcome_unknown() => continue,
                Err(error) if is_about_the_session(error.kind()) => return Err(error.clone()),
                Err(error) => Some(error.kind()),
            };
            self.report(desired.revision, stored);
            if refusal.is_none() {
                pauses.reset();
            }
            let must_retry = refusal.is_some_and(can_be_lifted);
            let renewal = self.ttl().filter(|_| self.actual.borrow().is_present).map(|ttl| ttl / 2);
            tokio::select! {
                biased;
                () = session.ended() => self.note_presence(false),
                Ok(()) = changes.changed() => {}
                () = self.until_deleted(session, owned, refusal, is_in_a_crowd) => {}
                Some(()) = OptionFuture::from(must_retry.then(|| pauses.pause())) => {}
                Some(()) = OptionFuture::from(renewal.map(|it| sleep(&self.client, it))) => {}
            }
        }
    }

    /// Returns when our node has gone, or the node that was in its way.
    async fn until_deleted(
        &self,
        session: &Session,
        owned: &mut Option<OwnedNode>,
        refusal: Option<ErrorKind>,
        is_in_a_crowd: bool,
    ) {
        let is_there = self.actual.borrow().is_present || refusal == Some(ErrorKind::Conflict);
        let deleted = match owned {
            // The watches of many new nodes would hold up the creates of the rest.
            Some(node) if is_in_a_crowd => node.deleted_unless_brief().await,
            // A node that is watched takes one round trip less to remove.
            Some(node) => node.deleted().await,
            None if is_there => {
                session.wait_for_node(&self.path, |stat| stat.is_none().then_some(())).await
            }
            None => pending().await,
        };
        match deleted {
            Ok(()) => self.note_presence(false),
            // A node that may not be read cannot be watched, so it is checked again after a while.
            Err(_) => sleep(&self.client, LONGEST_PAUSE).await,
        }
    }

    async fn store_ephemeral(
        &self,
        session: &Session,
        data: &Bytes,
        owned: &mut Option<OwnedNode>,
    ) -> Result<()> {
        if let Some(node) = owned
            && node.is_present().await?
        {
            self.note_presence(true);
            if unless(ErrorKind::NoNode, session.client().set(node.path(), data).await)?.is_some() {
                return Ok(());
            }
        }
        *owned = None;
        self.note_presence(false);
        *owned = Some(match &self.kind {
            Kind::Sequential => {
                let node = session.create_numbered(&self.path, data).await?;
                self.actual.send_modify(|it| it.numbered_path = Some(node.path().to_owned()));
                node
            }
            _ => self.claim(session).await?,
        });
        // The owner need not wait for the watch on it, which comes next.
        self.note_presence(true);
        Ok(())
    }

    /// Waits for another session's node to go. One that this client owns would stay for as long as the
    /// program keeps it, perhaps in the very task that is waiting, so that is reported instead.
    async fn claim(&self, session: &Session) -> Result<OwnedNode> {
        let mut has_waited = false;
        loop {
            // The wait can be long, and the node must not appear with a value that has since been replaced.
            let data = &self.desired.borrow().data.clone();
            if let Some(node) = session.try_claim(&self.path, data).await? {
                return Ok(node);
            }
            let owner = ephemeral_owner(session.client().exists(&self.path).await?);
            if owner.is_some_and(|owner| owner != i64::from(session.id())) {
                info!(path = self.path, session = %session.id(), "waiting for another session's node to go");
                let has_gone = |stat| (ephemeral_owner(stat) != owner).then_some(());
                session.wait_for_node(&self.path, has_gone).await?;
                has_waited = false;
            } else if std::mem::replace(&mut has_waited, true) {
                let cause = "another recipe of this client owns the node; drop that one first";
                return Err(Error::new(ErrorKind::Conflict, "keep", &self.path).because(cause));
            } else if let Some(claimed) =
                timeout(&self.client, HANDOVER, session.claim(&self.path, data)).await
            {
                return claimed;
            }
        }
    }

    /// Stores the node, and writes its child `touch`. A TTL node expires only when it has no children,
    /// so renewing the child keeps both, and the node's watchers see no write.
    async fn store_with_ttl(&self, session: &Session, data: &Bytes, ttl: Duration) -> Result<()> {
        let client = session.client();
        let put =
            |path: &str, data: &[u8]| client.create(path, data).mode(CreateMode::Ttl(ttl)).or_set();
        loop {
            let is_free = |stat| {
                let is_free = ephemeral_owner(stat).is_none();
                if !is_free || stat.is_none() {
                    self.note_presence(false);
                }
                is_free.then_some(())
            };
            session.wait_for_node(&self.path, is_free).await?;
            let node = unless(ErrorKind::NoNode, client.get(&self.path).await)?;
            let written = match &node {
                Some(node) if node.value == data => Ok(()),
                _ => put(&self.path, data).with_container_parents().await.map(drop),
            };
            // A node whose new value was refused is still renewed, and keeps the old one.
            if node.is_none() || written.as_ref().is_err_and(Error::is_outcome_unknown) {
                written.clone()?;
            }
            let touch = put(&self.touch_path(), client.identity().as_bytes());
            if unless(ErrorKind::NoNode, touch.await)?.is_some() {
                self.note_presence(true);
                return written;
            }
        }
    }

    /// A TTL node has no owner, so after a lost reply this checks that the node is still the same one.
    async fn remove_ttl_node(&self) -> Result<()> {
        let creation = async || {
            let stat = self.client.exists(&self.path).await?;
            let ours = stat.filter(|_| ephemeral_owner(stat).is_none());
            Ok::<_, Error>(ours.map(|stat| (stat.czxid, stat.ctime)))
        };
        let Some(ours) = creation().await? else { return Ok(()) };
        for path in [&self.touch_path(), &self.path] {
            while let Err(error) = self.client.delete(path).if_exists().await {
                if !error.is_outcome_unknown() {
                    return Err(error);
                }
                self.client.sync().await?;
                if creation().await? != Some(ours) {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    fn touch_path(&self) -> String {
        path::join(&self.path, "touch")
    }

    fn note_presence(&self, is_present: bool) {
        self.actual.send_if_modified(|actual| {
            std::mem::replace(&mut actual.is_present, is_present) != is_present
        });
    }

    /// A run of refusals is logged once.
    fn report(&self, revision: u64, outcome: Result<()>) {
        if let Err(refusal) = &outcome
            && !self.actual.borrow().is_refused(0)
        {
            error!(path = self.path, "cannot keep a node: {refusal}");
        }
        self.actual.send_modify(|actual| actual.latest = Some((revision, outcome)));
    }
}

fn is_about_the_session(kind: ErrorKind) -> bool {
    matches!(kind, ErrorKind::SessionLost | ErrorKind::Closed | ErrorKind::AuthFailed)
}

/// Whether a change to the tree, such as a mended ACL, can end the refusal. The others are tried again
/// only on a new session, or when the owner asks.
fn can_be_lifted(kind: ErrorKind) -> bool {
    !matches!(kind, ErrorKind::Unsupported | ErrorKind::InvalidAcl | ErrorKind::InvalidInput)
}

fn ephemeral_owner(stat: Option<Stat>) -> Option<i64> {
    stat.map(|stat| stat.ephemeral_owner).filter(|owner| *owner != 0)
}
