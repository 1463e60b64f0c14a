//! The waiting line that every lock and election stands in.
//!
//! A contender waits for its turn [among the session's tasks](crate::local_line), creates an ephemeral
//! sequential node under the lock's path, and lists the path's children. It then waits until
//! [the grant](crate::grant) says that all earlier rivals have left, and watches its own node meanwhile.

use std::sync::Arc;

use futures_util::future::{Either, join, try_join_all};
use zk_recipes_core::recipe::{HoldOptions, OwnedNode, Session, unless};
use zk_recipes_core::{Client, Error, ErrorKind, Guard, Result};

use crate::acquire::{Mode, node_deleted};
use crate::blockers::{Blockers, has_handed_over};
use crate::contender;
use crate::local_line::{self, Request, Turn, Won};
use crate::order::{self, Kind};

#[derive(Clone, Debug)]
pub(crate) struct Line {
    pub(crate) client: Client,
    pub(crate) path: Arc<str>,
    pub(crate) kind: Kind,
    pub(crate) identity: Arc<str>,
}

/// A contender that has a node in the line.
pub(crate) struct Joined {
    pub(crate) node: OwnedNode,
    pub(crate) blockers: Blockers,
}

impl Line {
    pub(crate) fn new(client: &Client, path: &str, kind: Kind) -> Self {
        let identity = client.identity().into();
        Self { client: client.clone(), path: path.into(), kind, identity }
    }

    pub(crate) async fn win<K>(
        &self,
        session: &Session,
        mode: Mode,
        options: &HoldOptions,
    ) -> Result<Option<Guard<K>>> {
        let Some(nodes) = local_line::in_turn(session, self, mode).await? else { return Ok(None) };
        // On the heap, so that a task that waits takes little memory.
        Box::pin(Guard::confirm(nodes, options.clone())).await.map(Some)
    }

    /// Whether a new contender would have to wait for any of `lines`. It writes nothing.
    pub(crate) async fn any_looks_taken(lines: &[Self], session: &Session) -> Result<bool> {
        let looks = try_join_all(lines.iter().map(|line| line.looks_taken(session)));
        // A server that lags would show a holder whose release the caller has been told of.
        let (synced, are_taken) = join(session.catch_up(), looks).await;
        Ok(synced.and(are_taken)?.contains(&true))
    }

    async fn looks_taken(&self, session: &Session) -> Result<bool> {
        let names = unless(ErrorKind::NoNode, session.client().children(&self.path).await)?;
        let mut names = names.unwrap_or_default();
        names.retain(|name| {
            order::split(name).is_some()
                && !(self.kind == Kind::Read && order::is_reader(name))
                && !session.sibling(name).as_ref().is_some_and(has_handed_over)
        });
        Ok(!contender::among(session.client(), &self.path, names).await?.is_empty())
    }

    /// Creates a node and lists the line, in one round trip.
    pub(crate) async fn join(&self, session: &Session) -> Result<Joined> {
        let (path, marker, identity) = (&*self.path, self.kind.marker(), &*self.identity);
        let creating = async {
            match self.kind {
                Kind::Write => session.create_marked(path, marker, identity).await,
                _ => session.create_sequential(path, marker, identity).await,
            }
        };
        let (node, names) = join(creating, session.client().children(path)).await;
        let node = node?;
        if !order::is_before_wrap(node.name(), marker) {
            let cause =
                "its sequence numbers have run out; they start again once it is empty and removed";
            return Err(Error::new(ErrorKind::Overflow, "lock", path).because(cause));
        }
        let blockers = Blockers::new(session, path, node.name(), names.ok()).await?;
        Ok(Joined { node, blockers })
    }

    /// Waits until what is ahead `is_short`, which it must be once the lock is granted.
    pub(crate) async fn wait_until(
        &self,
        joined: &mut Joined,
        is_short: fn(&Blockers) -> bool,
    ) -> Result<()> {
        let Joined { node, blockers } = joined;
        while !is_short(blockers) {
            if blockers.is_next() {
                node.expect_grant();
            }
            // A sibling may hand over within an instant, and then this node never pays for a watch.
            let deleted = match blockers.are_all_siblings() {
                true => Either::Left(node.deleted_unless_brief()),
                false => Either::Right(node.deleted()),
            };
            tokio::select! {
                biased;
                deleted = deleted => return deleted.and(Err(node_deleted(&self.path))),
                advanced = blockers.advance() => advanced?,
            }
        }
        if blockers.is_granted() && self.kind != Kind::Read {
            node.note_front();
        }
        Ok(())
    }
}

impl Request for Line {
    fn line(&self) -> (&str, Kind) {
        (&self.path, self.kind)
    }

    fn data(&self) -> &str {
        &self.identity
    }

    /// An election's node is never written to. Observers would take the old id for the leader's, and Curator's
    /// candidates would miss the node's deletion.
    fn can_take_over(&self, other: &Self) -> bool {
        self.client == other.client
            && (!matches!(self.kind, Kind::Recipe(_)) || self.identity == other.identity)
    }

    async fn attempt(self, session: Session, Turn { mode, .. }: Turn) -> Result<Won> {
        // This also keeps callers that give up from making nodes faster than they are removed.
        session.flush_deletes(&self.path).await;
        if mode == Mode::Try && Self::any_looks_taken(std::slice::from_ref(&self), &session).await?
        {
            return Ok(None);
        }
        let mut joined = self.join(&session).await?;
        if joined.blockers.is_granted() {
            return Ok(Some(vec![joined.node]));
        }
        if mode != Mode::Wait {
            return joined.node.remove().await.map(|()| None);
        }
        self.wait_until(&mut joined, Blockers::is_granted).await?;
        joined.node.prepare_hold().await?;
        Ok(Some(vec![joined.node]))
    }
}
