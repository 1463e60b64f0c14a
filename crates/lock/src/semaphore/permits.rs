//! How a caller gets its permits. It creates one lease node for each, and holds them once it has counted no
//! more leases than the limit. That count alone keeps the limit.
//!
//! Callers pass one at a time through a mutex, called the gate here. The one inside waits there until its
//! leases fit, so that permits go in the order of asking and a large request does not starve. While nobody
//! contends, the leases are sent together with the gate's node, and all of it takes one round trip. A
//! caller that is still outside may have its leases if they leave a permit for each caller ahead of it.

use futures_util::future::{OptionFuture, join, join_all, join3, try_join, try_join_all};
use zk_recipes_core::recipe::{OwnedNode, Session, unless};
use zk_recipes_core::{Error, ErrorKind, Result, path};

use super::Semaphore;
use super::limit::{LABEL, Limit};
use super::pressure::{Gauge, Pressure};
use crate::acquire::Mode;
use crate::blockers::Blockers;
use crate::line::node_deleted;
use crate::local_line::Won;
use crate::order::{self, LEASE};

/// Leases that are read together in search of one that states its limit.
const SAMPLE: usize = 8;

/// One attempt at some permits.
pub(super) struct Permits {
    pub(super) semaphore: Semaphore,
    pub(super) session: Session,
    pub(super) count: usize,
}

/// A caller's leases, and what it saw after it had made them.
struct Leases {
    nodes: Vec<OwnedNode>,
    /// The names of the leases that count before its own, oldest first.
    older: Vec<String>,
    limit: usize,
}

impl Permits {
    pub(super) async fn take(self, mode: Mode) -> Result<Won> {
        let Semaphore { view, gate, .. } = &self.semaphore;
        join(self.session.flush_deletes(&view.leases), self.session.flush_deletes(&gate.path))
            .await;
        if mode == Mode::Wait { self.wait().await.map(Some) } else { self.try_now().await }
    }

    async fn wait(&self) -> Result<Vec<OwnedNode>> {
        let Semaphore { view, gate, .. } = &self.semaphore;
        let gauge = Gauge::new(&self.session, &view.path);
        let pressure = gauge.read();
        let early = OptionFuture::from((pressure == Pressure::None).then(|| self.create()));
        let (joined, early) = join(gate.join(&self.session), early).await;
        let mut joined = joined?;
        // Leases that wait outside the gate would be counted by a Java caller inside it, for ever.
        let may_stay = |leases: &Leases, ahead: &Blockers| {
            ahead.is_empty() || ahead.count().is_some_and(|queued| leases.fit_beside(queued))
        };
        let mut early = early.transpose()?.filter(|leases| may_stay(leases, &joined.blockers));
        let has_queued = early.is_none() && !joined.blockers.is_empty();
        if has_queued && pressure == Pressure::AtGate {
            gate.wait_until(&mut joined, Blockers::is_next).await?;
            early = Some(self.create().await?).filter(|leases| may_stay(leases, &joined.blockers));
        }
        let mut leases = match early {
            Some(leases) => leases,
            None => {
                gate.wait_until(&mut joined, Blockers::is_empty).await?;
                self.create().await?
            }
        };
        // The next caller need not wait for the check of the limit.
        let inside = Some(joined).filter(|_| !leases.fit_beside(0));
        let waited_for = if has_queued { Pressure::AtGate } else { Pressure::None };
        gauge.set(&self.session, if inside.is_some() { Pressure::OnPermits } else { waited_for });
        self.check_limit(&leases).await?;
        if inside.is_some() {
            leases.nodes.iter_mut().take(1).for_each(OwnedNode::expect_grant);
            self.until_they_fit(&mut leases).await?;
            OptionFuture::from(leases.nodes.first_mut().map(OwnedNode::prepare_hold))
                .await
                .transpose()?;
        }
        Ok(leases.nodes)
    }

    /// Takes the permits if they fit beside one for each caller at the gate. It does not queue there,
    /// since the gate may be busy, or stuck behind a caller that died in it, while permits are free.
    async fn try_now(&self) -> Result<Won> {
        let Semaphore { gate, limit, .. } = &self.semaphore;
        let looks = try_join(self.list(), self.count_children(&gate.path));
        let (synced, seen, limit) =
            join3(self.session.catch_up(), looks, limit.read(&self.session)).await;
        let (taken, queued) = synced.and(seen)?;
        // The caller inside the gate may have its leases already.
        let queued = |taken: usize| queued.saturating_sub(usize::from(taken > 0));
        let mut leases = Leases { nodes: Vec::new(), older: taken, limit: limit? };
        if leases.fit_beside(queued(leases.older.len()) + self.count) {
            leases = self.create().await?;
        }
        self.check_limit(&leases).await?;
        let fits = !leases.nodes.is_empty() && leases.fit_beside(queued(leases.older.len()));
        Ok(fits.then_some(leases.nodes))
    }

    /// Creates the leases and lists them, in one round trip.
    async fn create(&self) -> Result<Leases> {
        let Semaphore { view, gate, limit, .. } = &self.semaphore;
        let data = match limit {
            Limit::Fixed(limit) => format!("{}{LABEL}{limit}", gate.identity),
            Limit::Shared(_) => gate.identity.to_string(),
        };
        let create = |_| self.session.create_sequential(&view.leases, LEASE, &data);
        let creates = try_join_all((0..self.count).map(create));
        let (nodes, names, limit) = join3(creates, self.list(), limit.read(&self.session)).await;
        let (nodes, limit) = (nodes?, limit?);
        // The first listing misses the leases if their creates had to be repeated.
        let older = match older_than(&nodes, names?) {
            Some(older) => older,
            None => {
                older_than(&nodes, self.list().await?).ok_or_else(|| node_deleted(&view.path))?
            }
        };
        Ok(Leases { nodes, older, limit })
    }

    async fn until_they_fit(&self, leases: &mut Leases) -> Result<()> {
        let Semaphore { view, limit, .. } = &self.semaphore;
        loop {
            let listing = self.session.children_and_watch(&view.leases);
            let (listing, (now, changed)) = try_join(listing, limit.watch(&self.session)).await?;
            let (names, trigger) = listing.ok_or_else(|| node_deleted(&view.path))?;
            leases.older =
                older_than(&leases.nodes, names).ok_or_else(|| node_deleted(&view.path))?;
            leases.limit = now;
            if leases.fit_beside(0) {
                return Ok(());
            }
            tokio::select! {
                biased;
                _ = trigger => {}
                Some(_) = OptionFuture::from(changed) => {}
            }
        }
    }

    /// Fails if a peer has another limit. Each Rust peer checks this before it holds, so it is enough to
    /// compare with the oldest of them.
    async fn check_limit(&self, leases: &Leases) -> Result<()> {
        let Semaphore { view, limit: Limit::Fixed(own), .. } = &self.semaphore else {
            return Ok(());
        };
        let client = self.session.client();
        // The oldest alone usually settles it.
        let (oldest, rest) = leases.older.split_at(leases.older.len().min(1));
        for sample in oldest.chunks(1).chain(rest.chunks(SAMPLE)) {
            let paths: Vec<_> = sample.iter().map(|name| path::join(&view.leases, name)).collect();
            let found = join_all(paths.iter().map(|path| client.get_as::<String>(path))).await;
            match found.iter().flatten().find_map(|lease| lease.value.rsplit_once(LABEL)) {
                Some((_, limit)) if limit == own.to_string() => break,
                Some((peer, limit)) => {
                    let cause = format!(
                        "the limit here is {own}, but {peer:?} has a permit with a limit of {limit}"
                    );
                    return Err(Error::new(ErrorKind::Conflict, "lock", view.path()).because(cause));
                }
                None => {}
            }
        }
        Ok(())
    }

    async fn list(&self) -> Result<Vec<String>> {
        let names = self.session.client().children(&self.semaphore.view.leases).await;
        Ok(unless(ErrorKind::NoNode, names)?.unwrap_or_default())
    }

    async fn count_children(&self, path: &str) -> Result<usize> {
        let stat = self.session.client().exists(path).await?;
        Ok(stat.and_then(|stat| stat.num_children.try_into().ok()).unwrap_or(0))
    }
}

impl Leases {
    /// Whether they fit within the limit and leave `spare` permits.
    fn fit_beside(&self, spare: usize) -> bool {
        self.older.len() + self.nodes.len() + spare <= self.limit
    }
}

/// The other leases that are not newer than all of `own`, or `None` unless all of `own` are listed. Newer
/// ones can be left out because their owners count ours. So when several callers race for the last
/// permits, the earliest get them.
fn older_than(own: &[OwnedNode], mut names: Vec<String>) -> Option<Vec<String>> {
    let number = |name: &str| {
        order::split(name).filter(|_| order::is_before_wrap(name, LEASE)).map(|(_, number)| number)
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
