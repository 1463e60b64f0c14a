//! How a caller gets its permits, and why no more than the limit are ever held.
//!
//! A caller creates one numbered node for each permit, and then lists them all. It holds once its own nodes and the
//! older ones together are no more than the limit. Of any set of holders, the one with the newest node has counted
//! all the others' nodes, so that count alone keeps the limit. It may leave out those of its own session that
//! have been [handed over](crate::grant), since their holds have ended.
//!
//! The rest is for fairness and speed. Callers pass one at a time through a mutex, the *gate*. The one inside waits
//! there until its nodes fit, so that permits go in the order of asking and a large request does not starve. While
//! nobody contends, the nodes are sent together with the gate's, and all of it takes one round trip. A caller that
//! is still outside may keep its nodes if they leave a permit for each caller ahead of it. A crowd of one session's
//! callers passes in [parties](super::party).

use std::sync::Arc;

use futures_util::future::{
    OptionFuture, join, join_all, join3, select_all, try_join, try_join_all,
};
use zk_recipes_core::internal::Sibling;
use zk_recipes_core::recipe::{OwnedNode, Session, unless};
use zk_recipes_core::{Error, ErrorKind, Result, path};

use super::limit::{LABEL, Limit};
use super::party::Member;
use super::pressure::{LastWait, Pressure};
use crate::acquire::{Mode, node_deleted};
use crate::blockers::{Blockers, has_handed_over};
use crate::line::Line;
use crate::local_line::{Request, Turn, WINDOW, Won};
use crate::order::{self, Kind, PERMIT};

/// Nodes that are read together in search of one that states its limit.
const SAMPLE: usize = 8;

/// Where a semaphore's permits come from.
#[derive(Clone, Debug)]
pub(super) struct Pool {
    pub(super) path: Arc<str>,
    /// The parent of the permits' nodes.
    pub(super) folder: Arc<str>,
    pub(super) gate: Line,
    pub(super) limit: Limit,
}

/// A request for some permits.
#[derive(Clone)]
pub(super) struct Permits {
    pub(super) pool: Pool,
    count: usize,
    data: Arc<str>,
}

/// One attempt at them.
struct Attempt {
    pool: Pool,
    count: usize,
    data: Arc<str>,
    session: Session,
}

/// A caller's nodes, and what it saw after it had made them.
struct Claim {
    nodes: Vec<OwnedNode>,
    /// The names of the nodes that count before its own, oldest first, with those of its own session.
    older: Vec<(String, Option<Sibling>)>,
    limit: usize,
}

impl Permits {
    pub(super) fn new(pool: Pool, count: usize) -> Self {
        let data = match pool.limit {
            Limit::Fixed(limit) => format!("{}{LABEL}{limit}", pool.gate.identity).into(),
            Limit::Shared(_) => Arc::clone(&pool.gate.identity),
        };
        Self { pool, count, data }
    }
}

impl Request for Permits {
    fn line(&self) -> (&str, Kind) {
        (&self.pool.path, Kind::Permit)
    }

    fn data(&self) -> &str {
        &self.data
    }

    fn can_take_over(&self, other: &Self) -> bool {
        self.pool.gate.client == other.pool.gate.client
            && (self.count, &self.pool.limit) == (other.count, &other.pool.limit)
    }

    async fn attempt(self, session: Session, turn: Turn) -> Result<Won> {
        let Self { pool, count, data } = self;
        join(session.flush_deletes(&pool.folder), session.flush_deletes(&pool.gate.path)).await;
        let attempt = Attempt { pool, count, data, session };
        if turn.mode != Mode::Wait {
            return attempt.try_now().await;
        }
        match attempt.join_party(turn) {
            Some(member) => attempt.wait_in_party(member).await.map(Some),
            None => attempt.wait().await.map(Some),
        }
    }
}

impl Attempt {
    /// With a larger limit, too many of a party would list a long line at each release.
    fn join_party(&self, turn: Turn) -> Option<Member> {
        let limit = match self.pool.limit {
            Limit::Fixed(limit @ ..=WINDOW) if self.count == 1 => Some(limit),
            _ => None,
        };
        Member::new(&self.session, &self.pool.gate, turn, limit)
    }

    async fn wait_in_party(&self, member: Member) -> Result<Vec<OwnedNode>> {
        member.until_inside().await?;
        self.take(self.create().await?, Some(member)).await
    }

    async fn wait(&self) -> Result<Vec<OwnedNode>> {
        let Pool { path, gate, .. } = &self.pool;
        let last_wait = LastWait::new(&self.session, path);
        let pressure = last_wait.read();
        let early = OptionFuture::from((pressure == Pressure::None).then(|| self.create()));
        let (joined, early) = join(gate.join(&self.session), early).await;
        let mut joined = joined?;
        // Nodes that wait outside the gate would be counted by a Java caller inside it, for ever.
        let may_stay = |claim: &Claim, ahead: &Blockers| {
            ahead.is_granted() || ahead.count().is_some_and(|queued| claim.fit_beside(queued))
        };
        let mut early = early.transpose()?.filter(|claim| may_stay(claim, &joined.blockers));
        let has_queued = early.is_none() && !joined.blockers.is_granted();
        if has_queued && pressure == Pressure::AtGate {
            gate.wait_until(&mut joined, Blockers::is_next).await?;
            early = Some(self.create().await?).filter(|claim| may_stay(claim, &joined.blockers));
        }
        let claim = match early {
            Some(claim) => claim,
            None => {
                gate.wait_until(&mut joined, Blockers::is_granted).await?;
                self.create().await?
            }
        };
        let waited_for = if has_queued { Pressure::AtGate } else { Pressure::None };
        let waited_for = if claim.fit_beside(0) { waited_for } else { Pressure::OnPermits };
        last_wait.set(&self.session, waited_for);
        self.take(claim, Some(joined)).await
    }

    /// Waits until the nodes of `claim` fit, and keeps its place in the `gate` until then.
    async fn take<Gate>(&self, mut claim: Claim, mut gate: Option<Gate>) -> Result<Vec<OwnedNode>> {
        // The next caller need not wait for the check of the limit.
        gate.take_if(|_| claim.fit_beside(0));
        self.check_limit(&claim).await?;
        if gate.is_some() {
            claim.nodes.iter_mut().take(1).for_each(OwnedNode::expect_grant);
            self.until_they_fit(&mut claim).await?;
            OptionFuture::from(claim.nodes.first_mut().map(OwnedNode::prepare_hold))
                .await
                .transpose()?;
        }
        Ok(claim.nodes)
    }

    /// Takes the permits if they fit beside one for each caller at the gate. It does not queue there,
    /// since the gate may be busy, or stuck behind a caller that died in it, while permits are free.
    async fn try_now(&self) -> Result<Won> {
        let Pool { gate, limit, .. } = &self.pool;
        let looks = try_join(self.list(), self.count_children(&gate.path));
        let (synced, seen, limit) =
            join3(self.session.catch_up(), looks, limit.read(&self.session)).await;
        let (taken, queued) = synced.and(seen)?;
        // The caller inside the gate may have its nodes already.
        let queued = |taken: usize| queued.saturating_sub(usize::from(taken > 0));
        let mut claim = Claim { nodes: Vec::new(), older: self.counted(taken), limit: limit? };
        if claim.fit_beside(queued(claim.older.len()) + self.count) {
            claim = self.create().await?;
        }
        self.check_limit(&claim).await?;
        let fits = !claim.nodes.is_empty() && claim.fit_beside(queued(claim.older.len()));
        Ok(fits.then_some(claim.nodes))
    }

    /// Creates the nodes and lists them, in one round trip.
    async fn create(&self) -> Result<Claim> {
        let Pool { path, folder, limit, .. } = &self.pool;
        let create = |_| self.session.create_sequential(folder, PERMIT, &*self.data);
        let creates = try_join_all((0..self.count).map(create));
        let (nodes, names, limit) = join3(creates, self.list(), limit.read(&self.session)).await;
        let (nodes, limit) = (nodes?, limit?);
        // The first listing misses the nodes if their creates had to be repeated.
        let older = match older_than(&nodes, names?) {
            Some(older) => older,
            None => older_than(&nodes, self.list().await?).ok_or_else(|| node_deleted(path))?,
        };
        Ok(Claim { nodes, older: self.counted(older), limit })
    }

    fn counted(&self, names: Vec<String>) -> Vec<(String, Option<Sibling>)> {
        let with_sibling = |name: String| {
            let sibling = self.session.sibling(&name);
            (!sibling.as_ref().is_some_and(has_handed_over)).then_some((name, sibling))
        };
        names.into_iter().filter_map(with_sibling).collect()
    }

    async fn until_they_fit(&self, claim: &mut Claim) -> Result<()> {
        let Pool { path, folder, limit, .. } = &self.pool;
        loop {
            if let Limit::Fixed(_) = limit {
                claim.outwait_siblings(path).await?;
                if claim.fit_beside(0) {
                    return Ok(());
                }
            }
            let listing = self.session.children_and_watch(folder);
            let (listing, (now, changed)) = try_join(listing, limit.watch(&self.session)).await?;
            let (names, trigger) = listing.ok_or_else(|| node_deleted(path))?;
            let older = older_than(&claim.nodes, names).ok_or_else(|| node_deleted(path))?;
            (claim.older, claim.limit) = (self.counted(older), now);
            if claim.fit_beside(0) {
                return Ok(());
            }
            tokio::select! {
                biased;
                _ = trigger => {}
                Some(_) = OptionFuture::from(changed) => {}
            }
        }
    }

    /// Fails if the oldest peer that states a limit has another. Each Rust peer checks this before it holds, so one
    /// stands for all, unless it goes before its node can be read.
    async fn check_limit(&self, claim: &Claim) -> Result<()> {
        let Pool { path: semaphore, folder, limit: Limit::Fixed(own), .. } = &self.pool else {
            return Ok(());
        };
        let client = self.session.client();
        // The oldest alone usually settles it.
        let (oldest, rest) = claim.older.split_at(claim.older.len().min(1));
        for sample in oldest.chunks(1).chain(rest.chunks(SAMPLE)) {
            let paths: Vec<_> = sample.iter().map(|(name, _)| path::join(folder, name)).collect();
            let found = join_all(paths.iter().map(|path| client.get_as::<String>(path))).await;
            match found.iter().flatten().find_map(|node| node.value.rsplit_once(LABEL)) {
                Some((_, limit)) if limit == own.to_string() => break,
                Some((peer, limit)) => {
                    let cause = format!(
                        "the limit here is {own}, but {peer:?} has a permit with a limit of {limit}"
                    );
                    return Err(
                        Error::new(ErrorKind::Conflict, "lock", &**semaphore).because(cause)
                    );
                }
                None => {}
            }
        }
        Ok(())
    }

    async fn list(&self) -> Result<Vec<String>> {
        let names = self.session.client().children(&self.pool.folder).await;
        Ok(unless(ErrorKind::NoNode, names)?.unwrap_or_default())
    }

    async fn count_children(&self, path: &str) -> Result<usize> {
        let stat = self.session.client().exists(path).await?;
        Ok(stat.and_then(|stat| stat.num_children.try_into().ok()).unwrap_or(0))
    }
}

impl Claim {
    /// Waits while the session's own nodes alone leave no room, which takes no request.
    async fn outwait_siblings(&mut self, path: &str) -> Result<()> {
        loop {
            self.older.retain(|(_, sibling)| !sibling.as_ref().is_some_and(has_handed_over));
            let siblings = self.older.iter().flat_map(|(_, sibling)| sibling);
            let siblings = Vec::from_iter(siblings.filter(|it| it.handover().is_none()));
            let is_full = siblings.len() + self.nodes.len() > self.limit && !siblings.is_empty();
            let Some(own) = self.nodes.first_mut().filter(|_| is_full) else { return Ok(()) };
            tokio::select! {
                biased;
                deleted = own.deleted_unless_brief() => return deleted.and(Err(node_deleted(path))),
                _ = select_all(siblings.iter().map(|it| Box::pin(it.handed_over()))) => {}
            }
        }
    }

    /// Whether they fit within the limit and leave `spare` permits.
    fn fit_beside(&self, spare: usize) -> bool {
        self.older.len() + self.nodes.len() + spare <= self.limit
    }
}

/// The other nodes that are not newer than all of `own`, or `None` unless all of `own` are listed. Newer
/// ones can be left out because their owners count ours. So when several callers race for the last
/// permits, the earliest get them.
fn older_than(own: &[OwnedNode], mut names: Vec<String>) -> Option<Vec<String>> {
    let number = |name: &str| {
        order::split(name).filter(|_| order::is_before_wrap(name, PERMIT)).map(|(_, number)| number)
    };
    let newest = own.iter().map(|node| number(node.name()).unwrap_or(i32::MAX)).max();
    let (own, listed): (std::collections::HashSet<_>, _) =
        (own.iter().map(OwnedNode::name).collect(), names.len());
    names.retain(|name| !own.contains(name.as_str()));
    if listed - names.len() < own.len() {
        return None;
    }
    names.retain(|name| number(name) <= newest);
    names.sort_by_cached_key(|name| number(name));
    Some(names)
}
