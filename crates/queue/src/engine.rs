//! A queue handle's settings, and what it and all its clones have learnt from the server.
//! Nothing here knows the type of the values.
//!
//! A [`Claim`] is defined here too, as each holds the other: a claim reports to its engine when it ends, and
//! the engine keeps the claim that was made ahead for the next take.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::Shared;
use tokio::sync::{Notify, oneshot};
use zk_recipes_core::recipe::{self, Instant, Session, Trigger};
use zk_recipes_core::{Client, Guard, Node, Result, Transaction};

use crate::backlog::{Backlog, ItemState};
use crate::capacity::Capacity;
use crate::frame::Contents;
use crate::layout::{Key, since_1970};
use crate::lock;
use crate::receipt::Receipts;
use crate::settings::Settings;

/// How long a handle passes over an item that it may not or cannot handle, so as to get to the others.
const PASS_OVER_MILLIS: i64 = 60_000;

/// The clones of a handle share what is in an `Arc` here, also when their settings differ.
#[derive(Clone)]
pub(crate) struct Engine {
    pub(crate) client: Client,
    pub(crate) settings: Settings,
    /// Whether the settings make sense. Every call reports it.
    pub(crate) checked: Result<()>,
    pub(crate) capacity: Arc<Capacity>,
    /// Only the first of the puts that wait for room asks the server. Each capacity needs its own line, or a put
    /// that has room would wait behind one that has none.
    pub(crate) waiting_puts: Arc<tokio::sync::Mutex<()>>,
    pub(crate) receipts: Arc<Receipts>,
    pub(crate) backlog: Arc<Mutex<Backlog>>,
    /// Tells waiting takers that `backlog` has changed.
    pub(crate) changed: Arc<Notify>,
    pub(crate) listings: Arc<tokio::sync::Mutex<Listings>>,
    pub(crate) prefetch: Arc<Mutex<Prefetch>>,
}

pub(crate) type Watch = Shared<Trigger>;

/// How fresh the backlog is, and the watches that say when it no longer is.
#[derive(Default)]
pub(crate) struct Listings {
    /// `None` until the first listing.
    pub(crate) items: Option<Watch>,
    pub(crate) claims: Option<Watch>,
    /// The folder's `czxid` and how many children it had ever had, just before the last listing.
    pub(crate) creations: Option<(i64, u32)>,
    /// The listings so far are paid for at this time.
    pub(crate) paid_at: Instant,
    pub(crate) claims_listed_at: Instant,
    /// The number of the last check for new items that was answered.
    pub(crate) checked: u64,
}

/// The work that is done ahead for a consumer in a loop.
#[derive(Default)]
pub(crate) struct Prefetch {
    pub(crate) acked_at: Option<Instant>,
    pub(crate) is_looping: bool,
    pub(crate) read: Option<(Key, Node, Instant)>,
    /// Asks the task that claims ahead for its item.
    pub(crate) claim: Option<oneshot::Sender<oneshot::Sender<Claim>>>,
}

/// An item that was picked from the backlog. Dropping it tells the backlog what came of it.
pub(crate) struct Pick {
    pub(crate) engine: Arc<Engine>,
    pub(crate) key: Key,
    pub(crate) state: ItemState,
    /// The session on which a claim may exist that Java consumers have run into.
    pub(crate) claimed_on: Option<Session>,
    /// Whether the claim showed that the server cannot create in a transaction.
    pub(crate) is_on_3_4: bool,
}

/// An item that this process holds.
pub(crate) struct Claim {
    /// Before `pick`, so that the release has begun when the item is offered again.
    pub(crate) guard: Guard,
    pub(crate) pick: Pick,
    pub(crate) contents: Contents,
    pub(crate) since: Instant,
}

impl Engine {
    pub(crate) fn new(client: &Client, settings: Settings) -> Self {
        Self {
            client: client.clone(),
            checked: settings.check(),
            capacity: Arc::new(Capacity::new()),
            waiting_puts: Arc::default(),
            receipts: Arc::default(),
            backlog: Arc::new(Mutex::new(Backlog::new(settings.layout))),
            changed: Arc::default(),
            listings: Arc::default(),
            prefetch: Arc::default(),
            settings,
        }
    }

    /// An engine with other settings, which shares all else with this one.
    pub(crate) fn with_settings(&self, settings: Settings) -> Self {
        let is_same_line = settings.capacity() == self.settings.capacity();
        let waiting_puts =
            if is_same_line { Arc::clone(&self.waiting_puts) } else { Arc::default() };
        Self { checked: settings.check(), settings, waiting_puts, ..self.clone() }
    }

    pub(crate) fn now(&self) -> Instant {
        recipe::now(&self.client)
    }

    pub(crate) fn wall_clock(&self) -> Duration {
        since_1970(recipe::wall_clock(&self.client))
    }

    pub(crate) fn wall_millis(&self) -> i64 {
        self.wall_clock().as_millis().try_into().unwrap_or(i64::MAX)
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
    pub(crate) fn pass_over(&mut self) {
        self.state = ItemState::FreeAt(self.engine.wall_millis().saturating_add(PASS_OVER_MILLIS));
    }
}

impl Drop for Pick {
    fn drop(&mut self) {
        let engine = &self.engine;
        lock(&engine.backlog).settle(self.key.clone(), self.state, engine.now());
        if self.state != ItemState::Done {
            engine.changed.notify_waiters();
        }
        if let Some(session) = self.claimed_on.take() {
            let owned = Arc::clone(engine);
            recipe::spawn(&engine.client, async move { owned.wake_java_consumers(&session).await });
        }
    }
}
