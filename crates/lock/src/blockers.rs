//! The nodes that a contender has to wait for, and how it learns that they have gone.
//!
//! It watches only those just ahead of it, so a release does not wake the whole line. It watches one more
//! than it must, and lists the line again when that one goes. As nothing can join ahead of it, it then
//! knows that the rest are all that is left, and can take the lock as soon as they go, with no further read.
//!
//! A node of its own session stops counting as soon as its owner gives it up, without a round trip. That
//! owner no longer holds, none of its fenced writes is under way, and every rival behind the two nodes still waits for the second.
//!
//! The one exception to "nothing can join ahead" is a writer that downgrades, and so leaves a read node in
//! its place. A writer with a marked node changes that node before it does so. If such a node goes
//! unchanged there was no downgrade, and after any other writer the contender has to look.

use std::sync::Mutex;

use futures_util::future::{select_all, try_join_all};
use zk_recipes_core::recipe::{Fired, Local, OwnedNode, Session, Sibling, Trigger, unless};
use zk_recipes_core::{ErrorKind, Result, path};

use crate::line::node_deleted;
use crate::{contender, order};
use zk_recipes_core::internal::lock;

/// How many names a waiter keeps of a long line.
const KEPT: usize = 64;
/// How many readers a writer watches at once.
const MOST_WATCHED: usize = 16;

/// What the contenders of one session tell each other about one path.
#[derive(Default)]
pub(crate) struct News {
    /// The last of them, other than a reader, to have got to the front after a wait.
    front: Option<String>,
    downgrades: u64,
}

/// What is ahead of one contender.
pub(crate) struct Blockers {
    session: Session,
    path: String,
    own: String,
    /// The nearest is last.
    nearest: Vec<Blocker>,
    /// Whether others were listed ahead of `nearest`.
    has_more: bool,
    /// Whether a node may have joined ahead since the listing.
    must_look: bool,
    news: Local<Mutex<News>>,
    /// The session's downgrades before the listing was sent.
    downgrades: u64,
}

struct Blocker {
    name: String,
    watch: Watch,
}

enum Watch {
    None,
    Sibling(Sibling),
    Server { trigger: Trigger, was_changed: bool },
}

/// Tells the session's other writers to look before they take the place of its write node.
pub(crate) fn note_downgrade(session: &Session, path: &str) {
    lock(&session.local::<Mutex<News>>(path)).downgrades += 1;
}

impl Blockers {
    /// Make it before the listing that [`start`](Self::start) is given is sent.
    pub(crate) fn new(session: &Session, path: &str) -> Self {
        let news: Local<Mutex<News>> = session.local(path);
        let downgrades = lock(&news).downgrades;
        Self {
            session: session.clone(),
            path: path.to_owned(),
            own: String::new(),
            nearest: Vec::new(),
            has_more: false,
            must_look: false,
            news,
            downgrades,
        }
    }

    /// Works out what blocks `own`, from the `listing` that was sent with its create.
    pub(crate) async fn start(&mut self, own: &str, listing: Option<Vec<String>>) -> Result<()> {
        own.clone_into(&mut self.own);
        // The listing misses the node if the create had to be repeated. A parent's first child needs none.
        match listing.and_then(|names| order::blockers(names, own)) {
            Some(names) => self.replace(names).await?,
            None => self.must_look = order::split(own).is_none_or(|(_, number)| number != 0),
        }
        self.catch_up().await
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.nearest.is_empty()
    }

    /// How many there are, unless there are too many to keep.
    pub(crate) fn count(&self) -> Option<usize> {
        (!self.has_more).then_some(self.nearest.len())
    }

    pub(crate) fn are_all_siblings(&self) -> bool {
        !self.has_more && self.nearest.iter().all(Blocker::is_sibling)
    }

    /// Whether only the holder, or readers who hold together, are ahead.
    pub(crate) fn is_next(&self) -> bool {
        self.count().is_some_and(|count| {
            count <= 1 || self.nearest.iter().all(|blocker| order::is_reader(&blocker.name))
        })
    }

    /// Waits until something happens to one of the nearest.
    pub(crate) async fn advance(&mut self) -> Result<()> {
        let first_watched = self.nearest.len().saturating_sub(self.reach());
        let (session, path) = (&self.session, &self.path);
        let watched = &mut self.nearest[first_watched..];
        let arming = watched.iter_mut().map(|blocker| blocker.arm(session, path));
        let are_present = try_join_all(arming).await?;
        let mut gone: Vec<_> = (0..watched.len()).filter(|at| !are_present[*at]).collect();
        if gone.is_empty() {
            let events = watched.iter_mut().map(|blocker| Box::pin(blocker.fired()));
            let (fired, at, _) = select_all(events).await;
            match fired {
                Fired::Deleted => gone.push(at),
                Fired::LookAgain => watched[at].watch = Watch::None,
            }
        }
        for at in gone.iter().rev() {
            let blocker = self.nearest.remove(first_watched + at);
            self.must_look |= !order::is_reader(&self.own) && blocker.may_have_downgraded();
        }
        self.read_news();
        let is_unwatched = |blocker: &Blocker| matches!(blocker.watch, Watch::None);
        self.must_look |=
            !gone.is_empty() && (self.has_more || self.nearest.iter().any(is_unwatched));
        self.catch_up().await?;
        if self.is_empty() && !order::is_reader(&self.own) {
            lock(&self.news).front = Some(self.own.clone());
        }
        Ok(())
    }

    /// How many of the nearest to watch.
    fn reach(&self) -> usize {
        let is_reader = |blocker: &&Blocker| order::is_reader(&blocker.name);
        match self.nearest.iter().rev().take_while(is_reader).count() {
            // A sibling says when it gets to the front.
            0 if self.nearest.last().is_some_and(Blocker::is_sibling) => 1,
            readers => (readers + 1).clamp(2, MOST_WATCHED),
        }
    }

    /// Lists the line for as long as what is known of it is not enough.
    async fn catch_up(&mut self) -> Result<()> {
        while self.must_look {
            self.downgrades = lock(&self.news).downgrades;
            let listing = self.session.client().children(&self.path).await;
            let names = unless(ErrorKind::NoNode, listing)?;
            let names = names.and_then(|names| order::blockers(names, &self.own));
            self.replace(names.ok_or_else(|| node_deleted(&self.path))?).await?;
        }
        Ok(())
    }

    /// Takes the `names` of a new listing, and keeps the watches that it has on any of them.
    async fn replace(&mut self, names: Vec<String>) -> Result<()> {
        let mut names = contender::among(self.session.client(), &self.path, names).await?;
        let nearest = names.split_off(names.len().saturating_sub(KEPT));
        let mut old = std::mem::take(&mut self.nearest);
        old.retain(|blocker| matches!(blocker.watch, Watch::Server { .. }));
        let blocker = |name: String| match old.iter().position(|known| known.name == name) {
            Some(at) => old.swap_remove(at),
            None => {
                let watch = self.session.sibling(&name).map_or(Watch::None, Watch::Sibling);
                Blocker { name, watch }
            }
        };
        self.nearest = nearest.into_iter().map(blocker).collect();
        (self.has_more, self.must_look) = (!names.is_empty(), false);
        self.read_news();
        Ok(())
    }

    /// Forgets the nodes that the session's other tasks know to be out of the way.
    fn read_news(&mut self) {
        let news = lock(&self.news);
        let is_front = |blocker: &Blocker| news.front.as_ref() == Some(&blocker.name);
        if let Some(front) = self.nearest.iter().position(is_front) {
            self.nearest.drain(..front);
            self.has_more = false;
        }
        // A downgrade is counted before its write node is given up, and cannot be while this has the lock.
        self.nearest.retain(|it| !matches!(&it.watch, Watch::Sibling(own) if own.is_given_up()));
        self.must_look |= news.downgrades != self.downgrades && !order::is_reader(&self.own);
        self.must_look |= self.has_more && self.nearest.is_empty();
    }
}

impl Blocker {
    fn is_sibling(&self) -> bool {
        matches!(self.watch, Watch::Sibling(_))
    }

    /// Watches it unless it is watched, and says whether it was there.
    async fn arm(&mut self, session: &Session, parent: &str) -> Result<bool> {
        if matches!(self.watch, Watch::None) {
            let found = session.get_and_watch(&path::join(parent, &self.name)).await?;
            let Some((node, trigger)) = found else { return Ok(false) };
            self.watch = Watch::Server { trigger, was_changed: node.stat.version != 0 };
        }
        Ok(true)
    }

    async fn fired(&mut self) -> Fired {
        match &mut self.watch {
            Watch::None => Fired::LookAgain,
            Watch::Server { trigger, .. } => trigger.await,
            Watch::Sibling(sibling) => sibling.given_up().await,
        }
    }

    /// For one that has gone. A sibling's downgrade is in the [`News`].
    fn may_have_downgraded(&self) -> bool {
        order::may_downgrade(&self.name)
            && match self.watch {
                Watch::None => true,
                Watch::Sibling(_) => false,
                Watch::Server { was_changed, .. } => {
                    was_changed || !OwnedNode::is_marked(&self.name)
                }
            }
    }
}
