//! Keeps the [backlog](crate::backlog) fresh enough, at a cost that follows the work.
//!
//! The queue is listed again when the known items have run out, when a new one may overtake them, or when the
//! backlog says so. Where that would repeat many names, as behind thousands that are not due, events name the new ones.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::Duration;

use futures_util::future::{OptionFuture, join_all, try_join3};
use zk_recipes_core::internal::{Children, Stamp, ensure, lock};
use zk_recipes_core::recipe::{self, Instant, Session, unless};
use zk_recipes_core::{ErrorKind, Result};

use crate::backlog::Backlog;
use crate::layout::{Key, due_millis, wall_millis};
use crate::settings::Settings;
use crate::streaks::Streaks;

/// How often a busy consumer looks whether the claims of its rivals have gone.
const CLAIMS_EVERY: Duration = Duration::from_millis(100);
/// The wall clock may be set while a timer runs.
const LONGEST_SLEEP_MILLIS: i64 = 1000;

pub(crate) struct Listings {
    items: Children,
    claims: Children,
    /// The backlog has all the items that were put before this time.
    complete_at: Instant,
    claims_listed_at: Instant,
    stamp: Option<Stamp>,
    /// The items that had a note at the last listing. `None` while the backlog has not taken that listing in.
    noted: Option<BTreeSet<String>>,
}

/// What one taker works with.
pub(crate) struct Search<'a> {
    pub(crate) session: &'a Session,
    pub(crate) settings: &'a Settings,
    pub(crate) backlog: &'a Mutex<Backlog>,
    pub(crate) began: Instant,
    pub(crate) may_wait: bool,
    pub(crate) streaks: &'a Mutex<Streaks>,
}

impl Search<'_> {
    fn needs_changes(&self) -> bool {
        let backlog = lock(self.backlog);
        backlog.needs_every_change() || !backlog.has_free()
    }

    fn head_start(&self) -> i64 {
        i64::from(self.may_wait)
            * due_millis(lock(self.streaks).head_start(self.settings.longest_pause))
    }
}

impl Listings {
    pub(crate) fn new(settings: &Settings) -> Self {
        let (items, claims) = (Children::new(&settings.path), Children::new(&settings.lock_path));
        let (complete_at, claims_listed_at) = Default::default();
        Self { items, claims, complete_at, claims_listed_at, stamp: None, noted: None }
    }

    /// Picks an item if one is free. It also gives the stamp to claim it under, and whether it is known to have a note.
    pub(crate) async fn pick(&mut self, search: &Search<'_>) -> Result<Option<(Key, Stamp, bool)>> {
        let Search { session, settings, backlog, .. } = search;
        let mut must_be_complete = settings.layout.lets_items_overtake();
        loop {
            let now = recipe::now(session.client());
            if must_be_complete && self.complete_at <= search.began {
                self.items.catch_up(session).await?;
                self.complete_at = now;
            }
            let changes = self.items.changes(session, lock(backlog).repeated_names())?;
            changes.iter().for_each(|change| lock(backlog).apply(change));
            let is_out = !lock(backlog).has_free() && self.items.is_outdated();
            let is_stale = is_out || !self.items.is_listed() || self.noted.is_none();
            let stamp = match self.stamp.clone().filter(Stamp::is_current) {
                Some(stamp) if !is_stale && !lock(backlog).needs_listing() => stamp,
                stamp => self.list(search, stamp).await?,
            };
            lock(backlog).advance(wall_millis(session.client()), search.head_start());
            let is_time = now - self.claims_listed_at >= CLAIMS_EVERY && lock(backlog).has_free();
            if lock(backlog).has_lost() || (is_time && self.have_rivals_changed(search)) {
                self.list_claims(search).await?;
            }
            if let Some(key) = lock(backlog).pick() {
                let has_note = self.noted.as_ref().is_some_and(|it| it.contains(&*key.name));
                return Ok(Some((key, stamp, has_note)));
            }
            if search.needs_changes() && self.items.is_outdated() {
                self.items.forget();
            } else if self.have_rivals_changed(search) {
                self.list_claims(search).await?;
            } else if search.may_wait || std::mem::replace(&mut must_be_complete, true) {
                return Ok(None);
            }
        }
    }

    /// Waits until there may be something to pick.
    pub(crate) async fn changed(&mut self, search: &Search<'_>) {
        let Search { session, backlog, .. } = search;
        let has_rivals = lock(backlog).has_rivals();
        let due = lock(backlog).next_due(search.head_start());
        let left = due.map(|due| due.saturating_sub(wall_millis(session.client())));
        let timer = left.map(|it| Duration::from_millis(it.clamp(0, LONGEST_SLEEP_MILLIS) as u64));
        tokio::select! {
            biased;
            Some(()) = OptionFuture::from(timer.map(|it| recipe::sleep(session.client(), it))) => {}
            () = self.items.changed(search.needs_changes()) => {}
            () = self.claims.changed(has_rivals) => {}
            () = session.ended() => self.items.forget(),
        }
    }

    fn have_rivals_changed(&mut self, search: &Search<'_>) -> bool {
        lock(search.backlog).has_rivals() && self.claims.is_outdated()
    }

    async fn list(&mut self, search: &Search<'_>, stamp: Option<Stamp>) -> Result<Stamp> {
        let (Search { session, settings, backlog, .. }, client) = (search, search.session.client());
        self.noted = None;
        let is_same_folder = stamp.is_some();
        let stamp = match stamp {
            Some(stamp) => stamp,
            None => {
                ensure(client, &settings.notes()).await?;
                let stamp = Stamp::read(client, &settings.path, &settings.lock_path).await?;
                self.stamp.insert(stamp).clone()
            }
        };
        let notes = async { unless(ErrorKind::NoNode, client.children(settings.notes()).await) };
        let listed_at = recipe::now(client);
        let (notes, claimed, names) =
            try_join3(notes, self.claims.list(session), self.items.list(session)).await?;
        lock(backlog).list_items(&names, is_same_folder);
        lock(backlog).list_claims(&claimed);
        (self.complete_at, self.claims_listed_at) = (listed_at, listed_at);

        // A Java consumer leaves the note of an item that it removes. If this fails, the next listing tries again.
        let mut orphans = self.noted.insert(notes.into_iter().flatten().collect()).clone();
        names.iter().for_each(|name| _ = orphans.remove(name));
        let remove = async |name: &String| {
            // The two listings need not have been served in order.
            let has_gone = client.exists(settings.item(name)).await == Ok(None);
            let removal =
                has_gone.then(|| client.commit(stamp.check().delete(settings.note(name))));
            OptionFuture::from(removal).await?.err().map(|error| error.kind())
        };
        if join_all(orphans.iter().map(remove)).await.contains(&Some(ErrorKind::BadVersion)) {
            stamp.outdate();
            self.items.forget();
        }
        Ok(stamp)
    }

    async fn list_claims(&mut self, search: &Search<'_>) -> Result<()> {
        let claimed = self.claims.list(search.session).await?;
        self.claims_listed_at = recipe::now(search.session.client());
        lock(search.backlog).list_claims(&claimed);
        Ok(())
    }
}
