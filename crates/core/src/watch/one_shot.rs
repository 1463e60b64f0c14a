//! A recursive watch made of one-shot ones, for servers that have no persistent watches.
//!
//! It keeps a watch on each node and on each listing. When one fires, it looks again, sets the watch
//! again, and reports how the node differs from what it knew.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::task::unconstrained;

use crate::session::{Answer, Connection, Fault, Fired, Trigger};
use crate::types::{ErrorKind, Stat, WatchEvent, path};

const IN_FLIGHT: usize = 256;
const DENIED_RETRY: Duration = Duration::from_secs(3);

/// A node's czxid and mzxid.
pub(super) type Zxids = (i64, i64);

/// Whether a listing that is read again is reported as a change of its parent. That is the only trace of a child that came and
/// went between two looks.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Listings {
    Reported,
    Unreported,
}

/// What has to be looked at again.
enum Due {
    Node(String, Fired),
    Children(String),
}

pub(super) struct OneShotWatches<'a> {
    connection: &'a Connection,
    root: &'a str,
    depth: usize,
    listings: Listings,
    /// Each node that is watched or due.
    nodes: HashMap<String, Zxids>,
    /// The nodes whose children are watched or due.
    listed: HashSet<String>,
    triggers: FuturesUnordered<BoxFuture<'static, Due>>,
    is_root_armed: bool,
    due_nodes: Vec<(String, Fired)>,
    due_listings: Vec<String>,
}

impl<'a> OneShotWatches<'a> {
    pub(super) fn new(
        connection: &'a Connection,
        root: &'a str,
        depth: usize,
        listings: Listings,
    ) -> Self {
        Self {
            connection,
            root,
            depth,
            listings,
            nodes: HashMap::new(),
            listed: HashSet::new(),
            triggers: FuturesUnordered::new(),
            is_root_armed: false,
            due_nodes: vec![(root.to_owned(), Fired::LookAgain)],
            due_listings: Vec::new(),
        }
    }

    pub(super) async fn changed(&mut self) {
        if self.is_due() {
            return;
        }
        match self.triggers.next().await {
            Some(due) => self.note(due),
            None => std::future::pending().await,
        }
    }

    /// Notes the watches that have fired, and says whether anything has to be looked at.
    pub(super) fn take_fired(&mut self) -> bool {
        // The set pauses early if triggers fire while it polls them, so one round may not drain it.
        for _ in 0..2 {
            while let Some(Some(due)) = self.triggers.next().now_or_never() {
                self.note(due);
            }
        }
        self.is_due()
    }

    fn is_due(&self) -> bool {
        !self.due_nodes.is_empty() || !self.due_listings.is_empty()
    }

    /// Re-arms every watch that has fired, arms those of new nodes, and reports what has changed.
    pub(super) async fn catch_up(&mut self, mut report: impl FnMut(WatchEvent)) -> Answer<()> {
        self.take_fired();
        while self.is_due() {
            while !self.due_nodes.is_empty() {
                let batch =
                    self.due_nodes.split_off(self.due_nodes.len().saturating_sub(IN_FLIGHT));
                let (connection, root) = (self.connection, self.root);
                let answers = join_all(
                    batch.iter().map(|(path, fired)| look(connection, path, path == root, *fired)),
                )
                .await;
                for ((path, _), answer) in batch.into_iter().zip(answers) {
                    self.compare(path, answer?, &mut report);
                }
            }
            let batch =
                self.due_listings.split_off(self.due_listings.len().saturating_sub(IN_FLIGHT));
            let answers =
                join_all(batch.iter().map(|path| self.connection.children_and_watch(path))).await;
            for (path, answer) in batch.into_iter().zip(answers) {
                if self.listings == Listings::Reported && answer.is_ok() {
                    report(WatchEvent::Changed(path.clone()));
                }
                self.descend(path, answer)?;
            }
        }
        Ok(())
    }

    /// Makes sure that the end of a node which a reader has seen is reported, however short its life.
    /// Says whether the node is news.
    pub(super) fn adopt(&mut self, path: String, zxids: Zxids) -> bool {
        let depth = path::depth_below(self.root, &path);
        let is_news =
            depth.is_some_and(|depth| depth <= self.depth) && !self.nodes.contains_key(&path);
        if is_news {
            self.nodes.insert(path.clone(), zxids);
            self.due_nodes.push((path, Fired::LookAgain));
        }
        is_news
    }

    fn note(&mut self, due: Due) {
        match due {
            Due::Node(path, fired) => {
                self.is_root_armed &= path != self.root;
                self.due_nodes.push((path, fired));
            }
            Due::Children(path) => self.due_listings.push(path),
        }
    }

    fn compare(
        &mut self,
        path: String,
        (stat, trigger): Sighting,
        report: &mut impl FnMut(WatchEvent),
    ) {
        let new = stat.map(|stat| (stat.czxid, stat.mzxid));
        let old = match new {
            Some(new) => self.nodes.insert(path.clone(), new),
            None => self.nodes.remove(&path),
        };
        if old.map(|old| old.0) != new.map(|new| new.0) {
            old.into_iter().for_each(|_| report(WatchEvent::Deleted(path.clone())));
            new.into_iter().for_each(|_| report(WatchEvent::Created(path.clone())));
        } else if old != new {
            report(WatchEvent::Changed(path.clone()));
        }
        let is_above_limit =
            path::depth_below(self.root, &path).is_some_and(|depth| depth < self.depth);
        if new.is_some() && is_above_limit && self.listed.insert(path.clone()) {
            self.due_listings.push(path.clone());
        }
        // The root is watched while absent too, so adopting it must not arm it twice.
        let is_spare = path == self.root && std::mem::replace(&mut self.is_root_armed, true);
        if let Some(trigger) = trigger.filter(|_| !is_spare) {
            self.triggers.push(trigger.map(|fired| Due::Node(path, fired)).boxed());
        }
    }

    fn descend(&mut self, parent: String, answer: Answer<(Vec<String>, Trigger)>) -> Answer<()> {
        match answer {
            Ok((names, trigger)) => {
                let children = names.iter().map(|name| path::join(&parent, name));
                let new = children.filter(|child| !self.nodes.contains_key(child));
                self.due_nodes.extend(new.map(|child| (child, Fired::LookAgain)));
                self.triggers.push(trigger.map(|_| Due::Children(parent)).boxed());
            }
            // No watch reports a change of ACL.
            Err(fault) if fault.is(ErrorKind::NotAuthorized) => {
                self.triggers.push(
                    unconstrained(self.connection.session.runtime.sleep(DENIED_RETRY))
                        .map(|()| Due::Children(parent))
                        .boxed(),
                );
            }
            // It is gone. If its own watch finds it again, it is listed again.
            Err(Fault::Refused(_)) => drop(self.listed.remove(&parent)),
            Err(fault) => return Err(fault),
        }
        Ok(())
    }
}

type Sighting = (Option<Stat>, Option<Trigger>);

/// Only the root is watched while absent: the listing of its parent finds any other node again.
async fn look(
    connection: &Connection,
    path: &str,
    is_root: bool,
    fired: Fired,
) -> Answer<Sighting> {
    if !is_root && fired == Fired::Deleted && connection.exists(path).await?.is_none() {
        return Ok((None, None));
    }
    let (stat, trigger) = connection.exists_and_watch(path).await?;
    Ok((stat, (is_root || stat.is_some()).then_some(trigger)))
}
