//! Does the listing and watching that a [`Waiter`] asks for, and tells it what has happened. It decides nothing.

use futures_util::future::{select_all, try_join_all};
use zk_recipes_core::internal::{Handover, Sibling};
use zk_recipes_core::recipe::{Fired, Session, Trigger, unless};
use zk_recipes_core::{ErrorKind, Result, path};

use crate::acquire::node_deleted;
use crate::grant::{Departure, Event, Next, Rival, Role, Waiter};
use crate::{contender, order};

/// What is ahead of one contender.
pub(crate) struct Blockers {
    session: Session,
    path: String,
    own: String,
    waiter: Waiter<String>,
    watches: Vec<(String, Watch)>,
}

enum Watch {
    Unset,
    Sibling(Sibling),
    /// With what it will mean if the node is deleted.
    Server(Trigger, Departure),
    Left(Departure),
}

impl Blockers {
    /// Works out what blocks `own`, from the `listing` that was sent right after its create.
    pub(crate) async fn new(
        session: &Session,
        path: &str,
        own: &str,
        listing: Option<Vec<String>>,
    ) -> Result<Self> {
        let mut blockers = Self {
            session: session.clone(),
            path: path.to_owned(),
            own: own.to_owned(),
            waiter: Waiter::new(order::role(own)),
            watches: Vec::new(),
        };
        // The listing misses the node if the create had to be repeated. A parent's first child needs none.
        let is_first = order::split(own).is_some_and(|(_, number)| number == 0);
        let names = listing.and_then(|names| order::blockers(names, own));
        match names.or(is_first.then(Vec::new)) {
            Some(names) => blockers.report(names).await?,
            None => blockers.list().await?,
        }
        Ok(blockers)
    }

    pub(crate) fn is_granted(&self) -> bool {
        self.waiter.next() == Next::Granted
    }

    /// How many there are, unless there are too many to keep.
    pub(crate) fn count(&self) -> Option<usize> {
        self.waiter.ahead().map(<[_]>::len)
    }

    pub(crate) fn are_all_siblings(&self) -> bool {
        self.waiter.ahead().is_some_and(|ahead| ahead.iter().all(|rival| rival.is_sibling))
    }

    /// Whether only the holder, or readers who hold together, are ahead.
    pub(crate) fn is_next(&self) -> bool {
        self.waiter.ahead().is_some_and(|ahead| {
            ahead.len() <= 1 || ahead.iter().all(|rival| rival.role == Role::Reader)
        })
    }

    /// Does what the waiter asks for next, and returns when that has brought news.
    pub(crate) async fn advance(&mut self) -> Result<()> {
        let rivals = match self.waiter.next() {
            Next::Watch(rivals) => rivals,
            Next::List => return self.list().await,
            Next::Granted => return Ok(()),
        };
        let (session, parent, mut old) =
            (&self.session, &self.path, std::mem::take(&mut self.watches));
        let watch =
            |Rival { id, .. }: &Rival<String>| match old.iter().position(|(name, _)| name == id) {
                Some(at) => old.swap_remove(at),
                None => (id.clone(), session.sibling(id).map_or(Watch::Unset, Watch::Sibling)),
            };
        self.watches = rivals.iter().map(watch).collect();
        drop(old);
        try_join_all(self.watches.iter_mut().map(|(name, it)| it.set(session, parent, name)))
            .await?;
        select_all(self.watches.iter_mut().map(|(_, watch)| Box::pin(watch.fire()))).await;
        // Nearest first, since a sibling's word may settle all that are ahead of it.
        for (name, watch) in self.watches.iter().rev() {
            if let Watch::Left(how) = watch {
                self.waiter.step(Event::Left(name.clone(), *how));
            }
        }
        self.watches.retain(|(_, watch)| !matches!(watch, Watch::Left(_)));
        Ok(())
    }

    async fn list(&mut self) -> Result<()> {
        let names = unless(ErrorKind::NoNode, self.session.client().children(&self.path).await)?;
        let names = names.and_then(|names| order::blockers(names, &self.own));
        self.report(names.ok_or_else(|| node_deleted(&self.path))?).await
    }

    async fn report(&mut self, names: Vec<String>) -> Result<()> {
        let names = contender::among(self.session.client(), &self.path, names).await?;
        let rival = |id: String| {
            let sibling = self.session.sibling(&id);
            let rival = Rival { role: order::role(&id), is_sibling: sibling.is_some(), id };
            (!sibling.is_some_and(|sibling| has_handed_over(&sibling))).then_some(rival)
        };
        self.waiter.step(Event::Listed(names.into_iter().filter_map(rival).collect()));
        Ok(())
    }
}

pub(crate) fn has_handed_over(sibling: &Sibling) -> bool {
    sibling.handover().is_some_and(|handover| handover != Handover::Withheld)
}

impl Watch {
    async fn set(&mut self, session: &Session, parent: &str, name: &str) -> Result<()> {
        if let Self::Unset = self {
            *self = match session.get_and_watch(&path::join(parent, name)).await? {
                Some((node, trigger)) if node.stat.version == 0 => {
                    Self::Server(trigger, Departure::DeletedUnwritten)
                }
                Some((_, trigger)) => Self::Server(trigger, Departure::Deleted),
                None => Self::Left(Departure::Deleted),
            };
        }
        Ok(())
    }

    /// Waits until the rival has left, or the watch has to be set again.
    async fn fire(&mut self) {
        *self = match self {
            Self::Unset | Self::Left(_) => return,
            Self::Server(trigger, how) => match trigger.await {
                Fired::Deleted => Self::Left(*how),
                Fired::LookAgain => Self::Unset,
            },
            Self::Sibling(sibling) => match sibling.handed_over().await {
                Handover::FromLine => Self::Left(Departure::HandedOver),
                Handover::FromFront => Self::Left(Departure::HandedOverFromFront),
                Handover::Withheld => Self::Unset,
            },
        };
    }
}
