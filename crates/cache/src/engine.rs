//! The task behind every cache.
//!
//! A watch says only which paths have changed. The engine collects those paths, reads them in one batch
//! into its [`Replica`], and publishes the result. After a reconnect it reads everything, as events may
//! have been missed. In between it runs the [`Audit`], for the changes that no watch reports.

use std::collections::BTreeSet;

use tokio::sync::{mpsc, oneshot};
use zk_recipes_core::recipe::{now, random, sleep};
use zk_recipes_core::{Client, Result, Watch, WatchEvent};

use crate::Value;
use crate::audit::Audit;
use crate::publisher::Publisher;
use crate::replica::Replica;
use crate::scope::Scope;

/// Answered once the cache is live and has published every event that its watch has queued.
pub(crate) type Waiter = oneshot::Sender<()>;

pub(crate) struct Engine<T> {
    client: Client,
    watch: Watch,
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
        let replica = Replica::new(scope, watch.reader());
        let audit = Audit::new(now(client), random(client));
        Self {
            client: client.clone(),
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
            let is_following = matches!(self.state, State::Following(_));
            let (client, audit_at) = (&self.client, self.audit.due_at(&self.replica));
            tokio::select! {
                biased;
                event = self.watch.next() => match event {
                    Some(event) => self.note(event),
                    None => return,
                },
                Some(waiter) = arriving.recv() => waiters.push(waiter),
                () = async { sleep(client, audit_at - now(client)).await }, if is_following => {}
            }
            // Waiters are taken first, so that the events that were queued before them are read too.
            waiters.extend(std::iter::from_fn(|| arriving.try_recv().ok()));
            while let Some(event) = self.watch.try_next() {
                self.note(event);
            }
            if self.read().await {
                self.publisher.live(&self.replica.nodes);
                waiters.drain(..).for_each(|waiter| waiter.send(()).unwrap_or_default());
            } else {
                self.publisher.stale();
                waiters.retain(|waiter| !waiter.is_closed());
            }
        }
    }

    fn note(&mut self, event: WatchEvent) {
        match (event, &mut self.state) {
            (WatchEvent::Live, _) => self.state = State::Reloading,
            (WatchEvent::Stale, _) => {
                self.state = State::Disconnected;
                self.publisher.stale();
            }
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
        let read = match std::mem::replace(&mut self.state, State::Disconnected) {
            State::Disconnected => return false,
            State::Reloading => Box::pin(self.replica.reload()).await,
            State::Following(changed) => Box::pin(self.follow(changed)).await,
        };
        if read.is_ok() {
            self.state = State::Following(BTreeSet::new());
        }
        read.is_ok()
    }

    /// The audit's time is checked on every round, so that a steady flow of events cannot starve it.
    async fn follow(&mut self, changed: BTreeSet<String>) -> Result<()> {
        self.replica.refresh(changed.into_iter().collect(), |_, _| {}).await?;
        self.audit.run_if_due(&mut self.replica, now(&self.client)).await
    }
}
