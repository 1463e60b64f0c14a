//! Says when a listing of a folder is out of date, at a cost that need not grow with its length.
//!
//! A listing comes with a watch that fires once, and says nothing of what has changed. For a long listing the owner
//! can ask for events instead, which name each child that comes or goes. They need the session for watches, so the
//! first kind stands in whenever they are not live.

use std::collections::VecDeque;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::OptionFuture;

use super::ensure;
use crate::hold::Session;
use crate::session::Trigger;
use crate::types::{Result, WatchEvent, path};
use crate::watch::Watch;

/// Events are followed from this many names, and no longer below half of it.
const LONG_LISTING: usize = 256;
/// After this, listing again is better than waiting for the session for watches.
const TIME_TO_CATCH_UP: Duration = Duration::from_secs(1);

/// The watches behind a listing that its owner keeps.
#[derive(Debug)]
pub struct Children {
    path: String,
    /// `None` if there is no listing to rely on.
    trigger: Option<Trigger>,
    watch: Option<Watch>,
    is_live: bool,
    changes: VecDeque<ChildChange>,
}

/// A child's name, and what has become of it. The last listing may show that already.
#[derive(Debug)]
pub enum ChildChange {
    /// It was created.
    Came(String),
    /// It was deleted.
    Went(String),
}

impl Children {
    /// For the folder at `path`, which has not been listed yet.
    pub fn new(path: &str) -> Self {
        Self {
            path: path.to_owned(),
            trigger: None,
            watch: None,
            is_live: false,
            changes: VecDeque::new(),
        }
    }

    /// Lists the folder, which is made if it is absent. Nodes that this session has dropped are not shown.
    pub async fn list(&mut self, session: &Session) -> Result<Vec<String>> {
        self.forget();
        if self.watch.is_some() {
            // Events come from another server, and the listing must not be older than those that were taken.
            session.client().sync().await?;
        }
        session.flush_deletes(&self.path).await;
        loop {
            if let Some((names, trigger)) = session.children_and_watch(&self.path).await? {
                self.trigger = Some(trigger);
                return Ok(names);
            }
            ensure(session.client(), &self.path).await?;
        }
    }

    /// Makes it count as not listed.
    pub fn forget(&mut self) {
        self.trigger = None;
        self.changes.clear();
    }

    /// Whether the owner has a listing to go on from, however old.
    pub fn is_listed(&self) -> bool {
        self.trigger.is_some()
    }

    /// Whether there may have been a change that only a new listing would show.
    pub fn is_outdated(&mut self) -> bool {
        self.trigger
            .as_mut()
            .is_none_or(|trigger| !self.is_live && trigger.now_or_never().is_some())
    }

    /// Gives the changes that events have named. `names` is how many a new listing would only repeat, and decides
    /// whether events are followed from now on.
    pub fn changes(&mut self, session: &Session, names: usize) -> Result<VecDeque<ChildChange>> {
        if names < LONG_LISTING / 2 && self.watch.is_some() {
            (self.watch, self.is_live) = (None, false);
            // It may have had events that were not read yet.
            self.forget();
        } else if names >= LONG_LISTING && self.watch.is_none() {
            self.watch = Some(session.client().watch_children(&self.path)?);
        }
        while let Some(event) = self.watch.as_mut().and_then(Watch::try_next) {
            self.note(event);
        }
        Ok(std::mem::take(&mut self.changes))
    }

    /// Afterwards each change from before this call is among the [`changes`](Self::changes), or it is not listed.
    pub async fn catch_up(&mut self, session: &Session) -> Result<()> {
        if let Some(reader) = self.watch.as_ref().filter(|_| self.is_live).map(Watch::reader) {
            if session.client().runtime().timeout(TIME_TO_CATCH_UP, reader.catch_up()).await
                != Some(Ok(()))
            {
                self.forget();
            }
            return Ok(());
        }
        if !self.is_outdated() {
            session.catch_up().await?;
        }
        if self.is_outdated() {
            self.forget();
        }
        Ok(())
    }

    /// Waits for an event, or if `is_wanted` until it [is outdated](Self::is_outdated).
    pub async fn changed(&mut self, is_wanted: bool) {
        let trigger = self.trigger.as_mut().filter(|_| is_wanted && !self.is_live);
        tokio::select! {
            biased;
            Some(_) = OptionFuture::from(trigger) => {}
            Some(Some(event)) = OptionFuture::from(self.watch.as_mut().map(Watch::next)) => self.note(event),
            else => std::future::pending().await,
        }
    }

    fn note(&mut self, event: WatchEvent) {
        let name = |node: &str| {
            Some(path::split(node)).filter(|it| it.0 == self.path).map(|it| it.1.to_owned())
        };
        match event {
            WatchEvent::Live => {
                self.is_live = true;
                self.forget();
            }
            WatchEvent::Stale => self.is_live = false,
            WatchEvent::Created(node) => self.changes.extend(name(&node).map(ChildChange::Came)),
            WatchEvent::Deleted(node) => self.changes.extend(name(&node).map(ChildChange::Went)),
            WatchEvent::Changed(_) => {}
        }
    }
}
