//! Hands a latch's leadership to a chosen candidate.
//!
//! Whoever wants that creates a *request*, an ephemeral node beside the candidates'. It names the leader, the successor and those
//! in between. Each of those gives up its own place and joins again, since a waiter whose node was deleted for it could still be
//! granted. Once they have gone, the leader accepts by writing to the request, and steps down. The asker withdraws by writing too,
//! and both writes check version 0, so only one of them counts. No candidate's node is written to, which would blind a Java waiter.
//!
//! Every request has the same name and starts at version 0. So the leader's write also checks a *witness*, a second node of the
//! asker's whose name has the request's czxid. Without that, a write that is sent again could accept a later request.
//!
//! Nobody is granted here. Candidates only leave the line, as they may at any time, so there are never two leaders.

use std::convert::Infallible;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;
use zk_recipes_core::internal::{Local, lock};
use zk_recipes_core::recipe::{Session, sleep, spawn, timeout, unless, until_acknowledged};
use zk_recipes_core::{Client, Error, ErrorKind, Hold, Result, Transaction, path};
use zk_recipes_lock::Contender;

use crate::request::{Haste, NAME, Request, witness_of};

const OPERATION: &str = "transfer the lead of";
/// A candidacy that is shorter than this never pays for a watch.
const UNWATCHED: Duration = Duration::from_millis(50);

/// Asks for the transfer, and waits for it. `own` is the node that has to lead, if the leader itself asks.
pub(crate) async fn ask(
    client: &Client,
    election: &str,
    id: &str,
    own: Option<&str>,
) -> Result<()> {
    let session = client.session().await?;
    let asking = async {
        match ask_on(client, &session, election, id, own).await {
            Err(error) if error.kind() == ErrorKind::SessionLost => {
                Err(Error::new(ErrorKind::OutcomeUnknown, OPERATION, election).caused_by(error))
            }
            outcome => outcome,
        }
    };
    until_acknowledged(client, OPERATION, election, asking).await
}

async fn ask_on(
    client: &Client,
    session: &Session,
    election: &str,
    id: &str,
    own: Option<&str>,
) -> Result<()> {
    let fail = |kind, cause: &str| Err(Error::new(kind, OPERATION, election).because(cause));
    let line = zk_recipes_lock::Mutex::new(client, election);
    session.catch_up().await?;
    let candidates = line.contenders().await?;
    if own.is_some_and(|own| candidates.first().is_none_or(|leader| leader.node != own)) {
        return fail(ErrorKind::HoldLost, "this candidate does not lead");
    }
    let (leader, between, successor) = match candidates.iter().position(|it| it.identity == id) {
        None => return fail(ErrorKind::InvalidInput, &format!("no candidate has the id {id:?}")),
        Some(0) => return Ok(()),
        Some(at) => (&candidates[0], &candidates[1..at], &candidates[at]),
    };
    let request = Request::new(
        leader,
        between,
        successor,
        if own.is_some() { Haste::AtOnce } else { Haste::AfterItsWork },
    );
    let has_left =
        || fail(ErrorKind::Conflict, &format!("{id:?} or the leader has left meanwhile"));
    // The candidates may have other credentials than the asker.
    let Some(acl) = unless(ErrorKind::NoNode, client.get_acl(&leader.node).await)? else {
        return has_left();
    };
    let (session, node) =
        (client.with_acl(acl.value).session().await?, &path::join(election, NAME));
    let Some(claim) = session.try_claim(node, request.to_string()).await? else {
        return fail(ErrorKind::Conflict, "another transfer is under way");
    };
    let witness = session.claim(&path::join(election, &witness_of(claim.czxid())), "").await?;
    let remove = async || {
        witness.remove().await?;
        claim.remove().await
    };
    let has_moved = |names: &[String]| {
        (!names.contains(&request.leader) || !names.contains(&request.successor)).then_some(())
    };
    let until_moved = async |limit| {
        let moved = timeout(client, limit, session.wait_for_children(election, has_moved)).await;
        moved.transpose().map(|moved| moved.is_some())
    };
    if !until_moved(session.timeout() / 2).await? {
        let withdrawn = session.client().set(node, "").if_version(0).idempotent().await;
        if unless(ErrorKind::OutcomeUnknown, unless(ErrorKind::BadVersion, withdrawn))?
            .flatten()
            .is_some()
        {
            remove().await?;
            return fail(
                ErrorKind::Timeout,
                &who_is_in_the_way(between, &line.contenders().await?),
            );
        } else if !until_moved(session.timeout() * 2).await? {
            return fail(
                ErrorKind::OutcomeUnknown,
                "the leader may have agreed, and has not left yet",
            );
        }
    }
    remove().await?;
    match line.holder().await? {
        Some(leader) if leader.node == successor.node => Ok(()),
        _ => has_left(),
    }
}

fn who_is_in_the_way(between: &[Contender], now: &[Contender]) -> String {
    let stayed = between.iter().find(|it| now.iter().any(|other| other.node == it.node));
    let who = match stayed {
        Some(candidate) => format!("{:?} has not made way", candidate.identity),
        None => "the leader has not agreed".to_owned(),
    };
    format!("{who}, as only a `LeaderLatch` of this library does; the leader goes on")
}

/// The latest request at one election, for all of a client's candidates there.
#[derive(Default)]
struct Board {
    /// With its node's czxid and version.
    latest: Mutex<Option<(Arc<Request>, i64, i32)>>,
    changed: Notify,
}

#[derive(Default)]
struct Following {
    board: Arc<Board>,
    task: OnceLock<AbortOnDropHandle<Error>>,
}

/// One candidate's ear for requests.
pub(crate) struct Requests<'a> {
    client: &'a Client,
    election: &'a str,
    following: Option<Local<Following>>,
    /// The czxid of the last request that it has made way for.
    heeded: i64,
}

impl<'a> Requests<'a> {
    pub(crate) fn new(client: &'a Client, election: &'a str) -> Self {
        Self { client, election, following: None, heeded: 0 }
    }

    /// Waits until the candidate with this `id` is asked to give up its place.
    pub(crate) async fn until_in_the_way(&mut self, id: &str) {
        let board = self.board().await;
        loop {
            let (changed, latest) = (board.changed.notified(), lock(&board.latest).clone());
            if let Some((request, czxid, 0)) = latest
                && czxid != self.heeded
                && let Ok(session) = self.client.session().await
                && request.is_in_the_way(session.id(), id)
            {
                return self.heeded = czxid;
            }
            changed.await;
        }
    }

    /// Waits until the leader that has this `hold` has accepted a request.
    pub(crate) async fn until_accepted(&mut self, hold: &Hold) -> Haste {
        let board = self.board().await;
        let is_own = |request: &Request| hold.nodes().any(|it| path::split(it).1 == request.leader);
        loop {
            let (changed, latest) = (board.changed.notified(), lock(&board.latest).clone());
            match latest.filter(|(request, ..)| is_own(request)) {
                None => changed.await,
                // One that is withdrawn has no data, so this is the leader's own write, whose reply was lost.
                Some((request, _, 1..)) => return request.haste,
                Some((request, czxid, _)) => tokio::select! {
                    biased;
                    Ok(()) = self.accept(&request, witness_of(czxid), hold) => return request.haste,
                    () = changed => {}
                },
            }
        }
    }

    async fn accept(&self, request: &Request, witness: String, hold: &Hold) -> Result<()> {
        let is_clear =
            |names: &[String]| (names.contains(&witness) && request.is_clear(names)).then_some(());
        hold.session().wait_for_children(self.election, is_clear).await?;
        let steps = Transaction::new()
            .check_exists(path::join(self.election, &request.successor))
            .check_exists(path::join(self.election, &witness))
            .set_if_version(path::join(self.election, NAME), request.to_string(), 0);
        hold.commit(steps.idempotent()).await.map(drop)
    }

    async fn board(&mut self) -> Arc<Board> {
        if self.following.is_none() {
            sleep(self.client, UNWATCHED).await;
        }
        let following = self.following.get_or_insert_with(|| self.client.local(self.election));
        following.task.get_or_init(|| {
            let (client, node) = (self.client.clone(), path::join(self.election, NAME));
            let board = Arc::clone(&following.board);
            AbortOnDropHandle::new(spawn(self.client, async move {
                let follow = |session| board.follow(session, &node);
                client.keep_running(OPERATION, &node, follow, drop).await
            }))
        });
        Arc::clone(&following.board)
    }
}

impl Board {
    async fn follow(&self, session: Session, node: &str) -> Result<Infallible> {
        loop {
            let (stat, trigger) = session.exists_and_watch(node).await?;
            let found = match stat {
                Some(_) => unless(ErrorKind::NoNode, session.client().get(node).await)?,
                None => None,
            };
            *lock(&self.latest) = found.and_then(|node| {
                Some((Request::parse(&node.value)?.into(), node.stat.czxid, node.stat.version))
            });
            self.changed.notify_waiters();
            trigger.await;
        }
    }
}
