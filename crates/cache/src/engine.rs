//! The task behind every cache.
//!
//! A watch says only which paths have changed. The engine collects those paths, reads them in one batch
//! into its [`Replica`], and publishes the result. After a reconnect it reads everything, as events may
//! have been missed. In between it runs the [`Audit`], for the changes that no watch reports.
//!
//! What it has published is as current as the watch was when the engine last took all of its events.
//! Once that is half a session timeout ago, the cache is stale.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::{mpsc, oneshot};
use zk_recipes_core::recipe::{Instant, Reader, now, sleep, timeout};
use zk_recipes_core::{Client, Result, Watch, WatchEvent};

use crate::Value;
use crate::audit::Audit;
use crate::publisher::Publisher;
use crate::replica::Replica;
use crate::scope::Scope;

/// How often a cache that is busy or behind publishes its progress, and looks at its status.
const PROGRESS_EVERY: Duration = Duration::from_millis(200);

/// Answered once the cache is live and has published every event that its watch has queued, or has
/// found that it may not list its path.
pub(crate) type Waiter = oneshot::Sender<Result<()>>;

pub(crate) struct Engine<T> {
    client: Client,
    watch: Watch,
    reader: Reader,
    /// Until when the published nodes count as live, if the engine takes no more events.
    live_until: Instant,
    replica: Replica<T>,
    state: State,
    audit: Audit,
    publisher: Publisher<T>,
}

enum State {
    /// The watch is not live, so there is no point in reading.
    Disconnected,
    /// Events may have been missed, so everything has to be read.
    Reloading,
    /// The replica is up to date but for these paths. They are ordered, so that the same events always
    /// give the same requests.
    Following(BTreeSet<String>),
}

impl<T: Value> Engine<T> {
    pub(crate) fn new(
        client: &Client,
        scope: Scope,
        watch: Watch,
        publisher: Publisher<T>,
    ) -> Self {
        let replica = Replica::new(client, scope, watch.reader());
        let audit = Audit::new(client);
        Self {
            client: client.clone(),
            reader: watch.reader(),
            live_until: Instant::default(),
            watch,
            replica,
            state: State::Disconnected,
            audit,
            publisher,
        }
    }

    pub(crate) async fn run(mut self, mut arriving: mpsc::UnboundedReceiver<Waiter>) {
        let mut waiters = Vec::<Waiter>::new();
        loop {
            let has_backlog = self.take_events();
            self.publisher.set_deadline(has_backlog.then_some(self.live_until));
            let is_following = matches!(self.state, State::Following(_));
            let (client, began) = (&self.client, now(&self.client));
            let look_at =
                if self.live_until > began { self.live_until } else { began + PROGRESS_EVERY };
            tokio::select! {
                biased;
                () = tokio::task::coop::consume_budget(), if has_backlog => {}
                event = self.watch.next() => match event {
                    Some(event) => self.note(event),
                    None => return,
                },
                Some(waiter) = arriving.recv() => waiters.push(waiter),
                () = self.audit.due(&self.replica), if is_following => {}
                () = async { sleep(client, look_at - began).await }, if is_following => {}
            }
            // Waiters are taken first, so that the events that were queued before them are read too.
            waiters.extend(std::iter::from_fn(|| arriving.try_recv().ok()));
            let current_until = self.reader.current_until();
            if is_following && !has_backlog && matches!(self.state, State::Following(_)) {
                // Until a moment ago there was nothing to read.
                self.live_until = current_until;
            }
            self.take_events();
            if let State::Following(changed) = &mut self.state
                && self.replica.refusal.is_some()
                && !waiters.is_empty()
            {
                // The ACL may have just been mended, which no event tells.
                changed.insert(self.replica.root().to_owned());
            }
            self.publisher.set_deadline(Some(self.live_until));
            let is_read = self.read().await;
            if is_read {
                // Events that came during the read are the only ones that it does not cover.
                let current_now = self.reader.current_until();
                self.live_until = current_until;
                if !self.take_events() && matches!(self.state, State::Following(_)) {
                    self.live_until = current_now;
                }
                self.publisher.set_deadline(Some(self.live_until));
                self.publisher.refusal.clone_from(&self.replica.refusal);
                self.publisher.publish(&self.replica.nodes, now(&self.client) < self.live_until);
            } else {
                self.live_until = Instant::default();
                self.publisher.stale();
            }
            if now(&self.client) < self.live_until {
                for waiter in waiters.drain(..) {
                    let _ = waiter.send(self.replica.refusal.clone().map_or(Ok(()), Err));
                }
            }
            waiters.retain(|waiter| !waiter.is_closed());
        }
    }

    /// Notes the events that are waiting, and says whether anything has to be read.
    fn take_events(&mut self) -> bool {
        while let Some(event) = self.watch.try_next() {
            self.note(event);
        }
        match &self.state {
            State::Disconnected => false,
            State::Reloading => true,
            State::Following(changed) => !changed.is_empty(),
        }
    }

    fn note(&mut self, event: WatchEvent) {
        match (event, &mut self.state) {
            (WatchEvent::Live, _) => self.state = State::Reloading,
            (WatchEvent::Stale, _) => {
                (self.state, self.live_until) = (State::Disconnected, Instant::default());
                self.publisher.stale();
            }
            (WatchEvent::Changed(path), _) if self.replica.ignores_data_of(&path) => {}
            (
                WatchEvent::Created(path) | WatchEvent::Changed(path) | WatchEvent::Deleted(path),
                State::Following(changed),
            ) => {
                changed.insert(path);
            }
            _ => {}
        }
    }

    /// Reads what is due, and says whether the replica is up to date. After a failed read the watch
    /// sends `Live` when it is time to try again.
    async fn read(&mut self) -> bool {
        let state = std::mem::replace(&mut self.state, State::Disconnected);
        let Self { client, replica, audit, publisher, live_until, .. } = self;
        let progress = Arc::clone(&replica.progress);
        let mut reading = match state {
            State::Disconnected => return false,
            State::Reloading => {
                audit.give_up_turns();
                replica.reload().boxed()
            }
            State::Following(changed) => follow(replica, audit, changed).boxed(),
        };
        let read = loop {
            let left = Some(*live_until - now(client)).filter(|left| !left.is_zero());
            let pause = left.unwrap_or(PROGRESS_EVERY).min(PROGRESS_EVERY);
            if let Some(read) = timeout(client, pause, &mut reading).await {
                break read;
            }
            let is_live = now(client) < *live_until;
            match progress.take(publisher.has_loaded()) {
                Some(nodes) => publisher.publish(&nodes, is_live),
                None if is_live => {}
                None => publisher.stale(),
            }
        };
        progress.take(false);
        if read.is_ok() {
            self.state = State::Following(BTreeSet::new());
        }
        read.is_ok()
    }
}

async fn follow<T: Value>(
    replica: &mut Replica<T>,
    audit: &mut Audit,
    changed: BTreeSet<String>,
) -> Result<()> {
    replica.refresh(changed.into_iter().collect(), |_, _| {}).await?;
    audit.run_if_due(replica).await
}
