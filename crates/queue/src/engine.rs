//! A queue handle's settings, and what it and all its clones have learnt from the server.
//! Nothing here knows the type of the values.

use std::sync::{Arc, Mutex};

use tokio::sync::Notify;
use zk_recipes_core::internal::{Capacity, Stamp, lock};
use zk_recipes_core::recipe::{self, Session};
use zk_recipes_core::{Client, Result, Transaction};

use crate::backlog::{Backlog, ItemState};
use crate::layout::Key;
use crate::listing::Listings;
use crate::settings::Settings;
use crate::streaks::Streaks;

pub(crate) struct Engine {
    pub(crate) client: Client,
    pub(crate) settings: Settings,
    /// Whether the settings make sense. Every call reports it.
    pub(crate) checked: Result<()>,
    pub(crate) capacity: Capacity,
    pub(crate) shared: Arc<Shared>,
}

/// What the clones of a handle share, also when their settings differ.
pub(crate) struct Shared {
    pub(crate) backlog: Mutex<Backlog>,
    pub(crate) streaks: Mutex<Streaks>,
    /// Only the first of the takers that wait is woken by a change, so idle ones cost nothing.
    pub(crate) waiting_takers: tokio::sync::Mutex<()>,
    pub(crate) listings: tokio::sync::Mutex<Listings>,
    /// Tells that first taker to look again.
    pub(crate) changed: Notify,
}

/// An item that was picked from the backlog. Dropping it tells the backlog what came of it.
pub(crate) struct Pick {
    pub(crate) engine: Arc<Engine>,
    pub(crate) key: Key,
    pub(crate) stamp: Stamp,
    /// Whether it is known to have a note.
    pub(crate) has_note: bool,
    pub(crate) state: ItemState,
    /// The session of a claim that Java consumers may have run into.
    pub(crate) claimed_on: Option<Session>,
}

impl Engine {
    pub(crate) fn new(client: &Client, settings: Settings) -> Self {
        let (streaks, waiting_takers, changed) = Default::default();
        let backlog = Backlog::new(settings.layout, settings.is_strict).into();
        let listings = Listings::new(&settings).into();
        let shared = Shared { backlog, streaks, waiting_takers, listings, changed };
        Self::sharing(client, settings, Arc::new(shared))
    }

    pub(crate) fn sharing(client: &Client, settings: Settings, shared: Arc<Shared>) -> Self {
        let Settings { path, lock_path, .. } = &settings;
        let capacity = Capacity::new(client, path, lock_path, settings.capacity());
        Self { client: client.clone(), checked: settings.check(), capacity, shared, settings }
    }

    /// Refuses data that would not fit one request together with the other steps of an ack.
    pub(crate) fn check_size(&self, path: &str, bytes: usize) -> Result<()> {
        let Settings { lock_path, dead_letter_path, .. } = &self.settings;
        let paths =
            path.len() + lock_path.len() + dead_letter_path.len() + self.client.namespace().len();
        recipe::encode(&self.client, path, vec![0; bytes + 1000 + 12 * paths]).map(drop)
    }

    /// Makes Java consumers look again once a claim has gone. They watch only the queue's children,
    /// so this adds one and removes it in the same transaction.
    pub(crate) async fn wake_java_consumers(&self, session: &Session) {
        session.flush_deletes(&self.settings.lock_path).await;
        let path = self.settings.item("zk-recipes-nudge");
        let nudge = Transaction::new().create(&path, "").delete(&path).idempotent();
        // Without it they find the item at the next change.
        let _ = self.client.commit(nudge).await;
    }
}

impl Pick {
    /// Those of the item, its claim and its note.
    pub(crate) fn paths(&self) -> [String; 3] {
        let (settings, name) = (&self.engine.settings, &self.key.name);
        [settings.item(name), settings.claim(name), settings.note(name)]
    }
}

impl Drop for Pick {
    fn drop(&mut self) {
        let Engine { client, shared, .. } = &*self.engine;
        lock(&shared.backlog).settle(self.key.clone(), self.state);
        shared.changed.notify_waiters();
        if let Some(session) = self.claimed_on.take() {
            let engine = Arc::clone(&self.engine);
            recipe::spawn(client, async move { engine.wake_java_consumers(&session).await });
        }
    }
}
