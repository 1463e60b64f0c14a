//! Removes a session's node, however far its create has got.
//!
//! A [`Cleanup`] exists before the create is sent, so that no point at which a future can be dropped is
//! without one. It goes on until a server confirms that there is no node, or the session ends.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinHandle;
use tracing::warn;

use super::Session;
use super::sibling::Ownership;
use crate::client::{find_protected, reap_stand_ins, reap_unused_parents};
use crate::session::{
    Answer, Connection, Counted, Fault, PendingReply, Priority, SessionState, Status, created,
};
use crate::transport::{Instant, Request, Write};
use crate::types::{LossReason, Result, path};

/// How long a create may be held up between an observer and its follower. Servers drop such a link
/// after `syncLimit`, which is seconds.
const LONGEST_DELAY: Duration = Duration::from_secs(600);

/// How to find the node, by the server's paths.
pub(super) enum Target {
    /// Nobody else will ever use this path.
    Unique(String),
    /// Only the start of its name is known, and nobody else will ever use that.
    Prefix(String),
    /// Others use this path too. The claim keeps this session's other tasks out until we are done.
    Contested { path: String, _claim: Counted },
}

/// Removes its target when dropped.
pub(super) struct Cleanup {
    session: Session,
    /// `None` once there is certainly no node.
    pub(super) target: Option<Target>,
    /// The reply to a create that is under way.
    pub(super) creating: Option<PendingReply>,
    /// Whether the reply to a create was lost, and its node has not been looked for since.
    pub(super) is_in_doubt: bool,
    /// The connection whose watch shows that the node is still ours, which saves looking first.
    pub(super) watched_on: Option<Connection>,
    /// Whether parents have been sent for a node that is not known to be made.
    pub(super) has_sent_parents: bool,
    pub(super) armed_at: Instant,
    /// For a node with a UUID in its name. All who [share](Self::share) the node have it.
    pub(super) ownership: Option<Arc<Ownership>>,
}

impl Cleanup {
    pub(super) fn new(session: &Session, target: Target) -> Self {
        let (session, armed_at) = (session.clone(), session.client().runtime().now());
        let (target, creating, ownership) = (Some(target), None, None);
        Self {
            session,
            target,
            creating,
            is_in_doubt: false,
            watched_on: None,
            has_sent_parents: false,
            armed_at,
            ownership,
        }
    }

    /// Another cleanup for the same node, which is then removed by whichever starts last.
    pub(super) fn share(&self) -> Option<Self> {
        let Some(Target::Unique(path)) = &self.target else { return None };
        let mut shared = Self::new(&self.session, Target::Unique(path.clone()));
        (shared.armed_at, shared.ownership) = (self.armed_at, self.ownership.clone());
        Some(shared)
    }

    /// Makes the session's other tasks wait until the servers have removed the node.
    pub(super) fn forbid_early_handover(&self) {
        self.ownership.iter().for_each(|ownership| ownership.disown());
    }

    pub(super) fn is_shared(&self) -> bool {
        self.ownership.as_ref().is_some_and(|ownership| Arc::strong_count(ownership) > 1)
    }

    /// Queues the delete before it returns where it can, and sees it through in the background.
    pub(super) fn start(&mut self) -> Option<JoinHandle<Result<()>>> {
        let (session, target) = (self.session.clone(), self.target.take()?);
        let ownership = match self.ownership.take() {
            Some(shared) => Some(Arc::into_inner(shared)?),
            None => None,
        };
        let (creating, is_in_doubt) = (self.creating.take(), self.is_in_doubt);
        let watched_on = self.watched_on.take();
        let unmade = self.has_sent_parents.then(|| target.path().to_owned());
        creating.iter().for_each(PendingReply::withdraw);
        let sent = match (&target, session.connection_now()) {
            (Target::Unique(path), Some(connection)) => {
                Some((delete(&connection, path), connection))
            }
            _ => None,
        };
        let pending = |session: &Session, target: &Target| {
            session.state().pending_deletes.enter(path::split(target.path()).0)
        };
        let unsent = sent.is_none().then(|| pending(&session, &target));
        ownership.iter().filter(|_| sent.is_some()).for_each(Ownership::give_up);
        Some(self.session.client().runtime().spawn(async move {
            if let Some((reply, connection)) = sent
                && finish(&connection, target.path(), reply.await.map(drop)).await.is_ok()
            {
                return Ok(());
            }
            let pending = unsent.unwrap_or_else(|| pending(&session, &target));
            // This drops the target, so its claim is free by the time that nothing is pending.
            let outcome =
                Box::pin(remove(&session, target, creating, is_in_doubt, watched_on)).await;
            drop((pending, ownership));
            if let Some(unmade) = &unmade {
                let config = session.client().config();
                let reap =
                    |on: Connection| async move { reap_unused_parents(config, &on, unmade).await };
                // A refusal leaves an empty node, which blocks nobody.
                let _ = Box::pin(session.attempts("remove", unmade).read(reap)).await;
            }
            outcome
        }))
    }
}

impl Drop for Cleanup {
    fn drop(&mut self) {
        self.start();
    }
}

impl Target {
    fn path(&self) -> &str {
        let (Self::Unique(path) | Self::Prefix(path) | Self::Contested { path, .. }) = self;
        path
    }

    async fn find(&self, connection: &Connection) -> Answer<Option<String>> {
        match self {
            Self::Unique(path) => Ok(Some(path.clone())),
            Self::Prefix(prefix) => find_protected(connection, prefix).await,
            Self::Contested { path, .. } => {
                let is_ours = |owner| owner == connection.session.id.0;
                let stat = connection.exists(path).await?;
                Ok(stat.filter(|stat| is_ours(stat.ephemeral_owner)).map(|_| path.clone()))
            }
        }
    }

    /// Deletes the node that [`find`](Self::find) gave.
    async fn delete(&self, connection: &Connection, path: &str) -> Answer<()> {
        if !matches!(self, Self::Contested { .. }) {
            return delete(connection, path).await.map(drop);
        }
        let delete = Write::Delete { path: path.to_owned(), version: None };
        connection.commit_while_alive(Priority::Cleanup, &[delete], path).await.map(drop)
    }

    /// For a create whose reply was lost: if it may yet be applied, keeps looking for its node in the
    /// background, and removes it.
    pub(super) fn sweep_for_late_create(&self, session: &Session) {
        if !session.state().may_have_late_writes() {
            return;
        }
        // It does not take the client, which would then stay open after its last user has dropped it.
        let (status, state) = (Arc::clone(session.client().status()), Arc::clone(session.state()));
        let (path, is_contested) = (self.path().to_owned(), matches!(self, Self::Contested { .. }));
        session.client().runtime().spawn(async move {
            state.runtime.timeout(LONGEST_DELAY, sweep(&status, &state, &path, is_contested)).await
        });
    }
}

async fn remove(
    session: &Session,
    mut target: Target,
    creating: Option<PendingReply>,
    mut is_in_doubt: bool,
    mut watched_on: Option<Connection>,
) -> Result<()> {
    // The create's own reply names the node, which saves listing a line that may be long.
    if let Some(reply) = creating {
        match (created(reply.await), &target) {
            (Ok((path, _)), Target::Prefix(_)) => target = Target::Unique(path),
            (Err(Fault::Interrupted), _) => is_in_doubt = true,
            _ => {}
        }
    }
    match target {
        Target::Prefix(_) if !is_in_doubt => return Ok(()),
        Target::Prefix(_) | Target::Contested { .. } if is_in_doubt => {
            target.sweep_for_late_create(session);
        }
        _ => {}
    }
    let path = session.client().config().relative(target.path());
    let (mut attempts, mut may_be_late) = (session.attempts("remove", path), false);
    let outcome: Result<()> = async {
        loop {
            let connection = attempts.connection().await?;
            let found = match watched_on.take().filter(|watched| watched.is_up()) {
                Some(_) => Ok(Some(target.path().to_owned())),
                None => target.find(&connection).await,
            };
            let deleted = match found {
                Ok(Some(_)) if may_be_late => {
                    abandon(&connection);
                    return Ok(());
                }
                Ok(Some(path)) => target.delete(&connection, &path).await.inspect_err(|fault| {
                    may_be_late =
                        matches!((fault, &target), (Fault::Interrupted, Target::Contested { .. }))
                            && session.state().may_have_late_writes();
                }),
                found => found.map(drop),
            };
            match finish(&connection, target.path(), deleted).await {
                Ok(()) => return Ok(()),
                Err(fault) => attempts.absorb(fault).await?,
            }
        }
    }
    .await;
    match outcome {
        Err(error) if session.state().end.get().is_none() => {
            warn!(session = %session.id(), path, "cannot remove a node; any that was made stays until the session ends: {error}");
            Err(error)
        }
        _ => Ok(()),
    }
}

/// Gives up the session. A delete that is still on its way would otherwise remove the node of the
/// path's next owner, and only the session's end makes the leader refuse it.
fn abandon(connection: &Connection) {
    let _ = connection.session.end.set(LossReason::SessionExpired);
    connection.hang_up();
}

async fn sweep(status: &Status, session: &SessionState, path: &str, is_contested: bool) {
    let mut pauses = session.runtime.backoff(Duration::from_millis(100), session.timeout / 4);
    loop {
        pauses.pause().await;
        let Ok(connection) = status.connection(Some(session)).await else { return };
        let target = if is_contested {
            // While the path is claimed, its owner takes a late node for its own.
            let Some(_claim) = session.claims.enter_if_vacant(path) else { continue };
            Target::Contested { path: path.to_owned(), _claim }
        } else {
            Target::Prefix(path.to_owned())
        };
        if let Ok(Some(found)) = target.find(&connection).await {
            match target.delete(&connection, &found).await {
                Ok(()) | Err(Fault::Refused(_)) => return,
                Err(Fault::Interrupted) if is_contested => return abandon(&connection),
                Err(_) => {}
            }
        }
    }
}

fn delete(connection: &Connection, path: &str) -> PendingReply {
    let delete = Write::Delete { path: path.to_owned(), version: None };
    connection.send(Priority::Cleanup, Request::Write(delete))
}

async fn finish(connection: &Connection, path: &str, deleted: Answer<()>) -> Answer<()> {
    deleted.or_else(Fault::unless_absent)?;
    match reap_stand_ins(connection, path).await {
        Err(Fault::Refused(_)) => Ok(()),
        reaped => reaped,
    }
}
