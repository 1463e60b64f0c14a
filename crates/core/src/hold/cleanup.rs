//! Removes a session's node, however far its create has got.
//!
//! A [`Cleanup`] exists before the create is sent, and the create runs inside it. So there is no point at which
//! a future can be dropped without one. It first settles the create, and then deletes the node, again and again
//! until a server confirms that there is none, or the session ends.
//!
//! A name with a UUID is never used again, so its delete is harmless whenever it arrives. A fixed name has other
//! owners after this one, whose nodes a late delete must not hit. Three things see to that. The session's other
//! tasks stay away from the name until this is done. The delete is sent only while the node is known to be this
//! session's, and is applied only while the session lives. And if such a delete is lost where it could still
//! arrive, the session is given up, which voids it.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinHandle;
use tokio_util::task::task_tracker::TaskTrackerToken;
use tracing::warn;

use super::Session;
use super::sibling::Ownership;
use crate::client::{Config, Creation, Made, Mark, NewNode, find, find_own, reap_stand_ins};
use crate::session::{
    Answer, Connection, Counted, Fault, PendingReply, Priority, SessionState, Status,
};
use crate::transport::{Request, Write};
use crate::types::{LossReason, Result, path};

/// How long a create may be held up between an observer and its follower. Servers drop such a link
/// after `syncLimit`, which is seconds.
pub const LONGEST_DELAY: Duration = Duration::from_secs(600);

/// Removes its node when dropped.
pub(super) struct Cleanup {
    session: Session,
    /// `None` once there is nothing to remove.
    target: Option<Target>,
}

struct Target {
    stage: Stage,
    name: Name,
    _counted: Vec<TaskTrackerToken>,
}

enum Stage {
    Creating(Box<Creation>),
    /// By the server's path.
    Made(String),
}

enum Name {
    /// It has a UUID. Once the node is made, all who [share](Cleanup::share) it have its ownership.
    Unique(Option<Arc<Ownership>>),
    /// The claim keeps this session's other tasks away from it.
    Fixed { _claim: Counted },
}

impl Cleanup {
    /// Carries out `creation`, which is of a fixed name if there is a `claim` on that. Gives no node if another
    /// is in the way.
    pub(super) async fn create(
        session: &Session,
        creation: Creation,
        claim: Option<Counted>,
        (operation, path): (&'static str, &str),
    ) -> Result<(Self, Option<Made>)> {
        let name = claim.map_or(Name::Unique(None), |_claim| Name::Fixed { _claim });
        let (mark, stage) = (creation.mark(), Stage::Creating(Box::new(creation)));
        let mut cleanup =
            Self { session: session.clone(), target: Some(Target::new(session, stage, name)) };
        let mut made = None;
        if let Some(Target { stage: Stage::Creating(creation), .. }) = &mut cleanup.target {
            let (config, mut attempts) =
                (session.client().config(), session.attempts(operation, path));
            made = creation
                .run(config, &mut attempts, Some(&|late| start_sweep(session, late, mark)))
                .await?;
        }
        made.iter().for_each(|made| cleanup.take_over(&made.path));
        Ok((cleanup, made))
    }

    /// From now on it removes the node at the server's `path`.
    pub(super) fn take_over(&mut self, path: &str) {
        let Some(Target { stage, name, .. }) = &mut self.target else { return };
        *stage = Stage::Made(path.to_owned());
        *name = match name {
            Name::Unique(_) => Name::Unique(Some(Arc::new(Ownership::new(&self.session, path)))),
            // The claim so far may have been on the start of a numbered name.
            Name::Fixed { .. } => Name::Fixed { _claim: self.session.state().claims.enter(path) },
        };
    }

    /// Says that the node has gone by other means.
    pub(super) fn disarm(&mut self) {
        self.target = None;
    }

    /// Another cleanup for the same node, which is then removed by whichever starts last.
    pub(super) fn share(&self) -> Option<Self> {
        let (name, path) =
            (Name::Unique(Some(Arc::clone(self.ownership()?))), self.target.as_ref()?.stage.path());
        Some(Self {
            session: self.session.clone(),
            target: Some(Target::new(&self.session, Stage::Made(path.to_owned()), name)),
        })
    }

    pub(super) fn ownership(&self) -> Option<&Arc<Ownership>> {
        if let Name::Unique(ownership) = &self.target.as_ref()?.name {
            ownership.as_ref()
        } else {
            None
        }
    }

    /// The server's path of its node, if that is a fixed name.
    pub(super) fn fixed_path(&self) -> Option<&str> {
        self.target.as_ref().filter(|it| it.name.is_fixed()).map(|it| it.stage.path())
    }

    /// Queues the delete before it returns where it can, and sees it through in the background. `watched_on` is a
    /// connection whose watch shows that the node is still this session's, which saves looking first.
    pub(super) fn start(
        &mut self,
        watched_on: Option<Connection>,
    ) -> Option<JoinHandle<Result<()>>> {
        let (session, mut target) = (self.session.clone(), self.target.take()?);
        let ownership = match &mut target.name {
            Name::Unique(shared @ Some(_)) => Some(Arc::into_inner(shared.take()?)?),
            _ => None,
        };
        let sent = match (&target.stage, &ownership, session.connection_now()) {
            (Stage::Made(path), Some(ownership), Some(connection)) => {
                let reply = delete(&connection, path);
                ownership.give_up();
                Some((reply, connection))
            }
            (Stage::Creating(creation), ..) => {
                creation.withdraw();
                None
            }
            _ => None,
        };
        let enter = |session: &Session, path: &str| {
            session.state().pending_deletes.enter(path::split(path).0)
        };
        let unsent = sent.is_none().then(|| enter(&session, target.stage.path()));
        Some(self.session.client().runtime().spawn(async move {
            if let Some((reply, connection)) = sent
                && finish(&connection, target.stage.path(), reply.await.map(drop)).await.is_ok()
            {
                return Ok(());
            }
            let pending = unsent.unwrap_or_else(|| enter(&session, target.stage.path()));
            let outcome = Box::pin(target.remove(&session, watched_on)).await;
            // The claim is free by the time that nothing is pending.
            drop((target.name, pending, ownership));
            if let Stage::Creating(creation) = target.stage
                && creation.may_leave_parent()
            {
                let (client, config) = (session.client(), session.client().config().clone());
                client.runtime().spawn(remove_parent(
                    Arc::clone(client.status()),
                    config,
                    creation,
                ));
            }
            outcome
        }))
    }
}

impl Drop for Cleanup {
    fn drop(&mut self) {
        self.start(None);
    }
}

impl Stage {
    /// The node's path, or the start of it.
    fn path(&self) -> &str {
        match self {
            Self::Creating(creation) => &creation.node().path,
            Self::Made(path) => path,
        }
    }
}

impl Name {
    fn is_fixed(&self) -> bool {
        matches!(self, Self::Fixed { .. })
    }
}

impl Target {
    fn new(session: &Session, stage: Stage, name: Name) -> Self {
        Self { stage, name, _counted: session.client().count_node() }
    }

    async fn remove(
        &mut self,
        session: &Session,
        mut watched_on: Option<Connection>,
    ) -> Result<()> {
        let is_fixed = self.name.is_fixed();
        if let Stage::Creating(creation) = &mut self.stage
            && creation.land().await
            && session.state().may_have_late_writes()
        {
            start_sweep(session, creation.node(), creation.mark());
        }
        let path = &session.client().config().relative(self.stage.path()).to_owned();
        let (mut attempts, mut may_be_late) =
            (session.attempts("remove", path).outlasting_view(), false);
        let removing = async {
            loop {
                let connection = attempts.connection().await?;
                let is_watched = watched_on.take().is_some_and(|watched| watched.is_up());
                let deleted = match self.locate(&connection, is_watched).await {
                    Ok(Some(_)) if may_be_late => {
                        abandon(&connection);
                        return Ok(());
                    }
                    Ok(Some(path)) => {
                        delete_as(&connection, &path, is_fixed).await.inspect_err(|fault| {
                            may_be_late = is_fixed
                                && matches!(fault, Fault::Interrupted)
                                && session.state().may_have_late_writes();
                        })
                    }
                    absent => absent.map(drop),
                };
                match finish(&connection, self.stage.path(), deleted).await {
                    Ok(()) => return Ok(()),
                    Err(fault) => attempts.absorb(fault).await?,
                }
            }
        };
        match removing.await {
            Err(error) if session.state().end.get().is_none() => {
                warn!(session = %session.id(), path, "cannot remove a node; any that was made stays until the session ends: {error}");
                Err(error)
            }
            _ => Ok(()),
        }
    }

    /// The path of its node, unless there is certainly none.
    async fn locate(
        &mut self,
        connection: &Connection,
        is_watched: bool,
    ) -> Answer<Option<String>> {
        let path = match &mut self.stage {
            Stage::Made(path) => Some(path.clone()),
            Stage::Creating(creation) => creation.settle(connection).await?.map(|made| made.path),
        };
        match path {
            Some(path) if self.name.is_fixed() && !is_watched => {
                Ok(find_own(connection, &path).await?.map(|made| made.path))
            }
            path => Ok(path),
        }
    }
}

fn delete(connection: &Connection, path: &str) -> PendingReply {
    let delete = Write::Delete { path: path.to_owned(), version: None };
    connection.send(Priority::Cleanup, Request::Write(delete))
}

async fn delete_as(connection: &Connection, path: &str, is_fixed: bool) -> Answer<()> {
    if !is_fixed {
        return delete(connection, path).await.map(drop);
    }
    let delete = [Write::Delete { path: path.to_owned(), version: None }];
    connection.commit_while_alive(Priority::Cleanup, &delete, path).await.map(drop)
}

async fn finish(connection: &Connection, path: &str, deleted: Answer<()>) -> Answer<()> {
    deleted.or_else(Fault::unless_absent)?;
    match reap_stand_ins(connection, path).await {
        Err(Fault::Refused(_)) => Ok(()),
        reaped => reaped,
    }
}

/// It goes on after the session, and does not take the client, which would then stay open for its sake.
async fn remove_parent(status: Arc<Status>, config: Config, creation: Box<Creation>) {
    let mut pauses = config.runtime().backoff(Duration::from_millis(100), Duration::from_secs(1));
    // A refusal leaves an empty node, which blocks nobody.
    while let Ok(connection) = status.connection(None).await
        && !matches!(
            creation.remove_unused_parent(&config, &connection).await,
            Ok(()) | Err(Fault::Refused(_))
        )
    {
        pauses.pause().await;
    }
}

/// Keeps looking in the background for the node of a create that may yet arrive, and removes it.
fn start_sweep(session: &Session, node: &NewNode, mark: Mark) {
    // It does not take the client either.
    let (status, state, node) =
        (Arc::clone(session.client().status()), Arc::clone(session.state()), node.clone());
    session.client().runtime().spawn(async move {
        state.runtime.timeout(LONGEST_DELAY, sweep(&status, &state, &node, mark)).await
    });
}

async fn sweep(status: &Status, session: &SessionState, node: &NewNode, mark: Mark) {
    let mut pauses = session.runtime.backoff(Duration::from_millis(100), session.timeout / 4);
    loop {
        pauses.pause().await;
        let Ok(connection) = status.connection(Some(session)).await else { return };
        // While a fixed name is claimed, its owner takes a late node for its own.
        let Some(_claim) = session.claims.enter_if_vacant(&node.path) else { continue };
        if let Ok(Some(found)) = find(&connection, node, mark).await {
            let is_fixed = mark != Mark::Name;
            match delete_as(&connection, &found.path, is_fixed).await {
                Ok(()) | Err(Fault::Refused(_)) => return,
                Err(Fault::Interrupted) if is_fixed => return abandon(&connection),
                Err(_) => {}
            }
        }
    }
}

/// Gives up the session, since only its end makes the leader refuse a delete that is still on its way.
fn abandon(connection: &Connection) {
    let _ = connection.session.end.set(LossReason::SessionExpired);
    connection.hang_up();
}
