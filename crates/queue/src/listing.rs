//! Keeps the [backlog](crate::backlog) fresh enough, at a cost that does not grow with its length.
//!
//! A watch on the queue and one on its lock path say when a listing is out of date. The queue is listed
//! again only when the known items have run out or a new one may overtake them. One taker at a time does
//! this for all the clones of a handle.

use std::collections::BTreeSet;
use std::future::pending;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{OptionFuture, try_join, try_join_all};
use zk_recipes_core::recipe::{self, Session, unless};
use zk_recipes_core::{ErrorKind, Result, Stat, path};

use crate::engine::{Engine, Listings, Watch};
use crate::folder::{created, ensure};
use crate::layout::{Key, Layout};
use crate::lock;

/// Each name that a listing repeats puts off the next listing by this long, once `BURST` is used up.
const PAUSE_PER_NAME: Duration = Duration::from_micros(50);
const BURST: Duration = Duration::from_secs(1);
/// How often a busy consumer looks for claims that have gone, with rivals about and without.
const CLAIMS_EVERY: Duration = Duration::from_millis(100);
const CLAIMS_EVERY_ALONE: Duration = Duration::from_secs(1);
/// The wall clock may be set while a timer runs.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

/// One call's wishes.
#[derive(Clone, Copy)]
pub(crate) struct Search {
    /// Whether it waits for an item. One that does not must not trust an old listing.
    pub(crate) may_wait: bool,
    /// How many checks for new items had been sent when it began. Any later one serves it too.
    pub(crate) checks_before: u64,
}

/// What to wait for while there is nothing to take.
pub(crate) struct Wakeups {
    items: Option<Watch>,
    claims: Option<Watch>,
    timer: Option<Duration>,
}

pub(crate) enum Found {
    Item(Key),
    /// Look again at once.
    Unsure,
    Nothing(Wakeups),
}

impl Listings {
    pub(crate) async fn find(
        &mut self,
        engine: &Engine,
        session: &Session,
        search: Search,
    ) -> Result<Found> {
        if self.needs_listing(engine, session, search).await? {
            self.list_items(engine, session).await?;
        }
        if self.needs_claims(engine) {
            self.list_claims(engine, session).await?;
        }
        sample(engine, session).await?;
        let (now, mut backlog) = (engine.now(), lock(&engine.backlog));
        if let Some(key) = backlog.pick() {
            return Ok(Found::Item(key));
        }
        let claims = self.claims.clone().filter(|_| backlog.has_claimed());
        let is_stale = has_fired(&self.items);
        if backlog.has_skipped() || (backlog.has_claimed() && backlog.doubts_claims) {
            return Ok(Found::Unsure);
        }
        let due = backlog.next_due().map(|due| {
            let millis = due.saturating_sub(engine.wall_millis()).try_into().unwrap_or(0);
            Duration::from_millis(millis).min(LONGEST_SLEEP)
        });
        let listing = is_stale.then(|| self.paid_at - (now + BURST));
        let items = self.items.clone().filter(|_| !is_stale);
        Ok(Found::Nothing(Wakeups { items, claims, timer: due.into_iter().chain(listing).min() }))
    }

    async fn needs_listing(
        &mut self,
        engine: &Engine,
        session: &Session,
        search: Search,
    ) -> Result<bool> {
        let now = engine.now();
        let (is_doubtful, has_ready) = {
            let mut backlog = lock(&engine.backlog);
            backlog.release_due(engine.wall_millis());
            (backlog.review(now), backlog.first().is_some())
        };
        if is_doubtful || self.items.is_none() {
            return Ok(true);
        }
        let is_affordable = self.paid_at <= now + BURST;
        match (has_ready, search.may_wait) {
            (false, true) => Ok(is_affordable && has_fired(&self.items)),
            (true, _) if !(is_affordable && engine.settings.layout.lets_items_overtake()) => {
                Ok(false)
            }
            _ if self.checked > search.checks_before => Ok(false),
            _ => self.has_new_items(engine, session).await,
        }
    }

    /// The watch cannot tell, as it also fires for each item that leaves.
    async fn has_new_items(&mut self, engine: &Engine, session: &Session) -> Result<bool> {
        let check = {
            let mut backlog = lock(&engine.backlog);
            backlog.checks += 1;
            backlog.checks
        };
        let stat = session.client().exists(&engine.settings.path).await?;
        let has_new = stat.map(creations) != self.creations;
        if has_new {
            // In case that this call is dropped before it has listed them.
            self.items = None;
        }
        self.checked = check;
        Ok(has_new)
    }

    fn needs_claims(&self, engine: &Engine) -> bool {
        let (now, backlog) = (engine.now(), lock(&engine.backlog));
        let every = if backlog.has_rivals(now) { CLAIMS_EVERY } else { CLAIMS_EVERY_ALONE };
        let is_due = match backlog.first() {
            // One that trails a quick rival finds every item gone, and would never meet its claim.
            Some(_) if backlog.suspects_rivals(now) => true,
            Some(_) => now - self.claims_listed_at >= every,
            None => backlog.has_claimed(),
        };
        is_due && (backlog.doubts_claims || has_fired(&self.claims))
    }

    async fn list_items(&mut self, engine: &Engine, session: &Session) -> Result<()> {
        let path = &engine.settings.path;
        let items = try_join(session.client().exists(path), watch_folder(session, path));
        let ((stat, (names, items)), (claimed, claims)) =
            try_join(items, watch_claims(engine, session)).await?;
        let now = engine.now();
        let repeated = {
            let mut backlog = lock(&engine.backlog);
            let repeated = backlog.list_items(&names);
            backlog.release_due(engine.wall_millis());
            backlog.list_claims(&claimed, now);
            repeated.try_into().unwrap_or(u32::MAX)
        };
        let cost = PAUSE_PER_NAME.saturating_mul(repeated);
        // Listings that could not wait do not add up, or they would hold up later ones for long.
        self.paid_at = self.paid_at.clamp(now, now + BURST) + cost;
        (self.items, self.creations) = (Some(items), stat.map(creations));
        (self.claims, self.claims_listed_at) = (Some(claims), now);
        engine.changed.notify_waiters();
        if engine.settings.layout == Layout::Simple {
            remove_orphaned_notes(engine, session, &names).await?;
        }
        Ok(())
    }

    async fn list_claims(&mut self, engine: &Engine, session: &Session) -> Result<()> {
        let (claimed, claims) = watch_claims(engine, session).await?;
        (self.claims, self.claims_listed_at) = (Some(claims), engine.now());
        lock(&engine.backlog).list_claims(&claimed, self.claims_listed_at);
        engine.changed.notify_waiters();
        Ok(())
    }
}

impl Wakeups {
    pub(crate) async fn wait(self, engine: &Engine) {
        let timer = self.timer.map(|timer| recipe::sleep(&engine.client, timer));
        tokio::select! {
            biased;
            Some(()) = OptionFuture::from(timer) => return,
            Some(_) = OptionFuture::from(self.items) => {}
            Some(_) = OptionFuture::from(self.claims) => {}
            else => pending().await,
        }
        // A put wakes every idle consumer. Those that lost the last races hang back, for up to 64 ms.
        let losses = lock(&engine.backlog).losses.min(4);
        if losses > 0 {
            let half = 2000 << losses;
            let micros = half + recipe::random(&engine.client) % half;
            recipe::sleep(&engine.client, Duration::from_micros(micros)).await;
        }
    }
}

fn has_fired(watch: &Option<Watch>) -> bool {
    watch.clone().is_none_or(|watch| watch.now_or_never().is_some())
}

/// What changes when a child is created, and not when one is deleted.
fn creations(stat: Stat) -> (i64, u32) {
    (stat.czxid, created(stat))
}

async fn watch_folder(session: &Session, path: &str) -> Result<(Vec<String>, Watch)> {
    loop {
        if let Some((names, trigger)) = session.children_and_watch(path).await? {
            return Ok((names, trigger.shared()));
        }
        ensure(session.client(), path).await?;
    }
}

async fn watch_claims(engine: &Engine, session: &Session) -> Result<(Vec<String>, Watch)> {
    // Otherwise a claim that this client has just dropped would be taken for a rival's.
    session.flush_deletes(&engine.settings.lock_path).await;
    watch_folder(session, &engine.settings.lock_path).await
}

async fn sample(engine: &Engine, session: &Session) -> Result<()> {
    let keys = lock(&engine.backlog).sample(engine.now());
    if keys.is_empty() {
        return Ok(());
    }
    let paths: Vec<_> = keys.iter().map(|key| engine.settings.item(&key.name)).collect();
    let stats = try_join_all(paths.iter().map(|path| session.client().exists(path))).await?;
    let (now, mut backlog) = (engine.now(), lock(&engine.backlog));
    for (key, stat) in keys.iter().zip(stats) {
        backlog.sampled(key, stat.map(|stat| stat.version), now);
    }
    backlog.spread(recipe::random(&engine.client), now);
    Ok(())
}

/// Removes the notes of a simple queue's items that have gone without them, as to a Java consumer.
async fn remove_orphaned_notes(engine: &Engine, session: &Session, items: &[String]) -> Result<()> {
    let (client, folder) = (session.client(), engine.settings.notes());
    let notes = unless(ErrorKind::NoNode, client.children(&folder).await)?.unwrap_or_default();
    let mut orphans: BTreeSet<_> = notes.into_iter().collect();
    for item in items {
        orphans.remove(item);
    }
    for name in orphans {
        if client.exists(&engine.settings.item(&name)).await?.is_none() {
            client.delete(path::join(&folder, &name)).if_exists().idempotent().await?;
        }
    }
    Ok(())
}
