//! The three caches on a tree that all workers write to. A cache that says that it is live may be at most half
//! a session timeout behind, and after healing it and its subscriber must agree with the servers.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::future::BoxFuture;
use zk_recipes::ErrorKind;
use zk_recipes::cache::{Cache, Change, Entry, NodeCache, PathChildrenCache, Status, TreeCache};
use zk_recipes_sim::Tree;

use super::Scenario;
use super::views::Views;
use crate::plot::eventually;
use crate::run::{Run, one_in, pick};
use crate::worker::Worker;

const PATHS: [&str; 6] = ["/data", "/data/a", "/data/b", "/data/a/x", "/data/a/y", "/data/b/x"];

#[derive(Default)]
pub struct Caches {
    views: Views<View>,
    past: Mutex<Past>,
}

struct View {
    cache: Cache,
    /// The paths that it covers.
    scope: &'static [&'static str],
    /// The mzxid of each node that its subscriber has been told of.
    told: Mutex<BTreeMap<String, i64>>,
}

#[derive(Default)]
struct Past {
    trees: VecDeque<(Duration, Tree)>,
    /// Until when a deposed leader may have served. Its clients cannot know that they are behind.
    two_leaders: Option<Duration>,
}

fn written(entry: &Entry) -> i64 {
    entry.stat().map_or(0, |stat| stat.mzxid)
}

impl Caches {
    async fn write(self: Arc<Self>, worker: Worker) -> Result<()> {
        let (client, path, value) = (&worker.client, pick(PATHS), fastrand::u32(..).to_string());
        let is_delete = one_in(3);
        worker.note(format_args!("{} {path}", if is_delete { "deletes" } else { "writes" }));
        let outcome = if is_delete {
            client.delete(path).recursive().if_exists().await
        } else {
            client.create(path, value).with_parents().or_set().await.map(drop)
        };
        // Other workers write the same nodes meanwhile.
        if outcome
            .as_ref()
            .is_err_and(|it| matches!(it.kind(), ErrorKind::NotEmpty | ErrorKind::NoNode))
        {
            return Ok(());
        }
        outcome?;
        let view = self.views.own(&worker);
        if let Some(view) = view.filter(|_| one_in(3)) {
            let before = worker.run.sim.tree();
            view.cache.catch_up().await?;
            view.check_shows(&before, &worker.run.sim.tree()).context("after catch_up")?;
        }
        Ok(())
    }

    async fn follow(self: Arc<Self>, worker: Worker) -> Result<()> {
        let client = &worker.client;
        let (cache, scope) = match fastrand::u8(..4) {
            0 => (Cache::clone(&*NodeCache::new(client, PATHS[1])?), &PATHS[1..2]),
            1 => (Cache::clone(&*PathChildrenCache::new(client, PATHS[0])?), &PATHS[1..3]),
            _ => (Cache::clone(&*TreeCache::new(client, PATHS[0])?), &PATHS[..]),
        };
        worker.note(format_args!("caches {scope:?}"));
        let mut changes = cache.changes();
        let view = self.views.show(&worker, View { cache, scope, told: Mutex::default() });
        let subscribe = async {
            while let Some(change) = changes.next().await {
                view.take(&worker, change)?;
            }
            Ok(())
        };
        tokio::select! {
            biased;
            outcome = subscribe => outcome,
            () = async { worker.stay().await; worker.stay().await } => Ok(()),
        }
    }
}

impl View {
    /// Applies a change to what the subscriber knows, which it has to fit.
    fn take(&self, worker: &Worker, change: Change) -> Result<()> {
        let mut told = self.told.lock().unwrap();
        let (known, expected) = match &change {
            Change::Added(new) => (told.insert(new.path().into(), written(new)), None),
            Change::Updated { old, new } => {
                (told.insert(new.path().into(), written(new)), Some(written(old)))
            }
            Change::Removed(old) => (told.remove(old.path()), Some(written(old))),
            Change::Status(status) => {
                worker.note(format_args!("has a cache that is {status:?}"));
                return Ok(());
            }
        };
        ensure!(known == expected, "a subscriber that knew {known:?} was told {change:?}");
        Ok(())
    }

    /// Checks that each node is cached as it was in the tree `then`, or as it was later.
    fn check_shows(&self, then: &Tree, now: &Tree) -> Result<()> {
        let snapshot = self.cache.snapshot();
        for path in self.scope {
            let [old, new] = [then, now].map(|tree| tree.get(path).map(|node| node.stat));
            match snapshot.get(path).map(written) {
                Some(cached) => ensure!(
                    cached > then.zxid() || old.is_some_and(|old| old.mzxid == cached),
                    "it has a {path} that is out of date"
                ),
                None => ensure!(
                    old.zip(new).is_none_or(|(old, new)| old.czxid != new.czxid),
                    "it lacks {path}"
                ),
            }
        }
        Ok(())
    }
}

impl Scenario for Caches {
    fn start(self: Arc<Self>, worker: &Worker) {
        worker.keep("cache", &self, Self::follow);
        worker.repeat("write", &self, Self::write);
    }

    fn check(&self, run: &Run) -> Result<()> {
        let (mut past, now, tree) = (self.past.lock().unwrap(), run.sim.now(), run.sim.tree());
        // Half a session timeout, on a clock that may be a twentieth slow.
        let horizon = now.saturating_sub(run.settings.session_timeout.mul_f64(0.53));
        past.trees.push_back((now, tree.clone()));
        while past.trees.get(1).is_some_and(|(time, _)| *time <= horizon) {
            past.trees.pop_front();
        }
        if run.has_deposed_leader() {
            past.two_leaders = Some(now + run.settings.session_timeout / 8);
        }
        if past.two_leaders >= Some(horizon) || past.trees[0].0 > horizon {
            return Ok(());
        }
        for (worker, view) in self.views.current() {
            if view.cache.status() == Status::Live {
                let shown = view.check_shows(&past.trees[0].1, &tree);
                shown.with_context(|| format!("the cache of {worker} says that it is live"))?;
            }
        }
        Ok(())
    }

    fn check_settled<'a>(&'a self, run: &'a Arc<Run>) -> BoxFuture<'a, Result<()>> {
        Box::pin(eventually(run, || {
            let tree = run.sim.tree();
            for (worker, view) in self.views.of_all(run)? {
                let node = |path: &&str| Some((path.to_string(), tree.get(path)?.stat.mzxid));
                let stored: BTreeMap<_, _> = view.scope.iter().filter_map(node).collect();
                let (status, told) = (view.cache.status(), view.told.lock().unwrap());
                ensure!(
                    status == Status::Live && *told == stored,
                    "the cache of {worker} is {status:?} with {told:?}, and not {stored:?}"
                );
            }
            Ok(())
        }))
    }
}
