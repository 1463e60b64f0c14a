//! The waiting line that every lock and election stands in.
//!
//! A contender waits for its turn [among the session's tasks](crate::local_line), creates an ephemeral
//! sequential node under the lock's path, and has won once [nothing blocks it](crate::blockers): no node
//! that it conflicts with has a lower number.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join;
use zk_recipes_core::recipe::{HoldOptions, OwnedNode, Session, Sibling, run_again, sleep, unless};
use zk_recipes_core::{Client, Error, ErrorKind, Guard, Result};

use crate::acquire::Mode;
use crate::blockers::Blockers;
use crate::local_line::{self, Request, Won};
use crate::{contender, order};

/// A waiter that another task hands the lock to within this time never pays for a watch on its own node.
const UNWATCHED: Duration = Duration::from_millis(2);

#[derive(Clone, Debug)]
pub(crate) struct Line {
    pub(crate) client: Client,
    pub(crate) path: Arc<str>,
    pub(crate) marker: &'static str,
    pub(crate) identity: Arc<str>,
}

/// A contender that has a node in the line.
pub(crate) struct Joined {
    node: OwnedNode,
    pub(crate) blockers: Blockers,
}

impl Line {
    pub(crate) fn new(client: &Client, path: String, marker: &'static str) -> Self {
        let identity = client.identity().into();
        Self { client: client.clone(), path: path.into(), marker, identity }
    }

    pub(crate) async fn win<K>(
        &self,
        session: &Session,
        mode: Mode,
        options: &HoldOptions,
    ) -> Result<Option<Guard<K>>> {
        let Some(nodes) = self.reach_front(session, mode).await? else { return Ok(None) };
        // On the heap, so that a task that waits takes little memory.
        Box::pin(Guard::confirm(nodes, options.clone())).await.map(Some)
    }

    /// Gives one node that nothing blocks.
    pub(crate) async fn reach_front(&self, session: &Session, mode: Mode) -> Result<Won> {
        let request = Request {
            session: session.clone(),
            path: Arc::clone(&self.path),
            marker: self.marker,
            mode,
            terms: Arc::clone(&self.identity),
            is_shared: self.marker == order::READ,
        };
        let line = self.clone();
        local_line::in_turn(request, move |session| line.attempt(session, mode).boxed()).await
    }

    async fn attempt(self, session: Session, mode: Mode) -> Result<Won> {
        // This also keeps callers that give up from making nodes faster than they are removed.
        session.flush_deletes(&self.path).await;
        if mode == Mode::Try && self.looks_taken(&session).await? {
            return Ok(None);
        }
        let mut joined = self.join(&session).await?;
        if joined.blockers.is_empty() {
            return Ok(Some(vec![joined.node]));
        }
        if mode != Mode::Wait {
            return joined.node.remove().await.map(|()| None);
        }
        self.wait_until(&mut joined, Blockers::is_empty).await?;
        joined.node.prepare_hold().await?;
        Ok(Some(vec![joined.node]))
    }

    /// Whether a new contender would have to wait. It writes nothing.
    pub(crate) async fn looks_taken(&self, session: &Session) -> Result<bool> {
        // A server that lags would show a holder whose release the caller has been told of.
        let (synced, names) = join(session.catch_up(), session.client().children(&self.path)).await;
        let mut names = unless(ErrorKind::NoNode, synced.and(names))?.unwrap_or_default();
        names.retain(|name| {
            order::split(name).is_some()
                && !(self.marker == order::READ && order::is_reader(name))
                && !session.sibling(name).as_ref().is_some_and(Sibling::is_given_up)
        });
        Ok(!contender::among(session.client(), &self.path, names).await?.is_empty())
    }

    /// Creates a node and lists the line, in one round trip.
    pub(crate) async fn join(&self, session: &Session) -> Result<Joined> {
        let (path, identity) = (&*self.path, &*self.identity);
        let mut blockers = Blockers::new(session, path);
        let creating = async {
            match self.marker {
                order::WRITE => session.create_marked(path, self.marker, identity).await,
                marker => session.create_sequential(path, marker, identity).await,
            }
        };
        let (node, names) = join(creating, session.client().children(path)).await;
        let node = node?;
        if !order::is_before_wrap(node.name(), self.marker) {
            let cause =
                "its sequence numbers have run out; they start again once it is empty and removed";
            return Err(Error::new(ErrorKind::Overflow, "lock", path).because(cause));
        }
        blockers.start(node.name(), names.ok()).await?;
        Ok(Joined { node, blockers })
    }

    /// Waits until what is ahead `is_short`, which it must be when it is empty.
    pub(crate) async fn wait_until(
        &self,
        joined: &mut Joined,
        is_short: fn(&Blockers) -> bool,
    ) -> Result<()> {
        let Joined { node, blockers } = joined;
        let mut unwatched =
            blockers.are_all_siblings().then(|| Box::pin(sleep(&self.client, UNWATCHED)));
        while !is_short(blockers) {
            if blockers.is_next() {
                node.expect_grant();
            }
            let deleted = async {
                if let Some(pause) = &mut unwatched {
                    pause.await;
                }
                node.deleted().await
            };
            tokio::select! {
                biased;
                deleted = deleted => return deleted.and(Err(node_deleted(&self.path))),
                advanced = blockers.advance() => advanced?,
            }
        }
        Ok(())
    }
}

/// The error for a waiter whose node someone has deleted. It makes the waiter join again.
pub(crate) fn node_deleted(path: &str) -> Error {
    run_again(Error::new(ErrorKind::HoldLost, "lock", path).because("its node was deleted"))
}
