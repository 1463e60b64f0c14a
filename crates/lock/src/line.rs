//! The waiting line that every lock and election stands in.
//!
//! A contender creates an ephemeral sequential node under the lock's path, and has won once no node that it
//! conflicts with has a lower number. It watches only the nodes just ahead of it, so a release does not
//! wake the whole line.

use futures_util::future::{join, join_all, select_all};
use zk_recipes_core::recipe::{Fired, HoldOptions, OwnedNode, Session, Trigger, run_again, unless};
use zk_recipes_core::{Client, Error, ErrorKind, Guard, Result, path};

use crate::acquire::Mode;
use crate::{contender, order};

#[derive(Clone, Debug)]
pub(crate) struct Line {
    pub(crate) client: Client,
    pub(crate) path: String,
    pub(crate) marker: &'static str,
    pub(crate) identity: String,
}

impl Line {
    pub(crate) fn new(client: &Client, path: String, marker: &'static str) -> Self {
        Self { client: client.clone(), path, marker, identity: client.identity().to_owned() }
    }

    pub(crate) async fn win<K>(
        &self,
        session: &Session,
        mode: Mode,
        options: HoldOptions,
    ) -> Result<Option<Guard<K>>> {
        let Some(node) = self.reach_front(session, mode).await? else { return Ok(None) };
        Guard::confirm([node], options).await.map(Some)
    }

    /// Joins the line, and gives the node once nothing blocks it.
    pub(crate) async fn reach_front(
        &self,
        session: &Session,
        mode: Mode,
    ) -> Result<Option<OwnedNode>> {
        if mode == Mode::Try {
            session.tidied(&self.path).await;
        }
        let creating = session.create_sequential(&self.path, self.marker, &self.identity);
        let (node, names) = join(creating, session.client().children(&self.path)).await;
        let mut node = node?;
        let own = node.name().to_owned();
        if !order::is_before_wrap(&own, self.marker) {
            let cause =
                "its sequence numbers have run out; they start again once it is empty and removed";
            return Err(Error::new(ErrorKind::Overflow, "lock", &self.path).because(cause));
        }
        // The first listing misses the node if the create had to make parents, or was repeated.
        // A parent's first child needs no second listing.
        let ahead = match names.ok().and_then(|names| order::blockers(names, &own)) {
            Some(ahead) => contender::among(session.client(), &self.path, ahead).await?,
            None if order::split(&own).is_some_and(|(_, number)| number == 0) => Vec::new(),
            None => self.list_blockers(session, &own).await?,
        };
        if ahead.is_empty() {
            return Ok(Some(node));
        }
        if mode == Mode::Try {
            return node.remove().await.map(|()| None);
        }
        tokio::select! {
            biased;
            deleted = node.deleted() => deleted.and(Err(self.node_deleted())),
            passed = self.wait_for_blockers(session, &own, ahead) => passed.map(|()| Some(node)),
        }
    }

    /// Waits until all of `ahead` have gone.
    ///
    /// A waiter watches the two nearest nodes, and lists the line again when the farther one goes. As
    /// nothing can join ahead of it, it then knows whether its predecessor is the only one left, and
    /// can take the lock as soon as that node goes, with no further read.
    async fn wait_for_blockers(
        &self,
        session: &Session,
        own: &str,
        mut ahead: Vec<String>,
    ) -> Result<()> {
        // Any number of readers may wait for one writer, and must not all wake early.
        let is_reader = order::is_reader(own);
        let reach = if is_reader { 1 } else { 2 };
        let mut watched: Vec<(String, Trigger)> = Vec::new();
        let is_in = |watched: &[(String, Trigger)], name: &String| {
            watched.iter().any(|(known, _)| known == name)
        };
        while !ahead.is_empty() {
            let nearest = &ahead[ahead.len().saturating_sub(reach)..];
            watched.retain(|(name, _)| nearest.contains(name));
            let unwatched: Vec<_> =
                nearest.iter().filter(|name| !is_in(&watched, name)).cloned().collect();
            let mut gone = Vec::new();
            for (name, found) in
                join_all(unwatched.into_iter().map(|name| self.watch(session, name))).await
            {
                match found? {
                    Some(trigger) => watched.push((name, trigger)),
                    None => gone.push(name),
                }
            }
            if gone.is_empty() {
                let (fired, index, _) =
                    select_all(watched.iter_mut().map(|(_, trigger)| trigger)).await;
                let (name, _) = watched.swap_remove(index);
                if fired != Fired::Deleted {
                    continue;
                }
                gone.push(name);
            }
            ahead.retain(|name| !gone.contains(name));
            let may_have_downgraded =
                !is_reader && gone.iter().any(|name| order::may_downgrade(name));
            if may_have_downgraded || !ahead.iter().all(|name| is_in(&watched, name)) {
                ahead = self.list_blockers(session, own).await?;
            }
        }
        Ok(())
    }

    async fn watch(&self, session: &Session, name: String) -> (String, Result<Option<Trigger>>) {
        let found = session.get_and_watch(&path::join(&self.path, &name)).await;
        (name, found.map(|found| found.map(|(_, trigger)| trigger)))
    }

    async fn list_blockers(&self, session: &Session, own: &str) -> Result<Vec<String>> {
        let names = unless(ErrorKind::NoNode, session.client().children(&self.path).await)?;
        let ahead = names.and_then(|names| order::blockers(names, own));
        contender::among(session.client(), &self.path, ahead.ok_or_else(|| self.node_deleted())?)
            .await
    }

    /// The error for a waiter whose node someone has deleted. It makes the waiter join again.
    pub(crate) fn node_deleted(&self) -> Error {
        run_again(
            Error::new(ErrorKind::HoldLost, "lock", &self.path).because("its node was deleted"),
        )
    }
}
