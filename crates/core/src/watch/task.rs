//! The task behind a watch: sets it on each connection, and moves its events to the queue.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tracing::warn;

use super::one_shot::{Listings, OneShotWatches, Zxids};
use super::queue::Queue;
use crate::client::Client;
use crate::session::{Answer, Connection, Fault};
use crate::types::{WatchEvent, path};

const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(1);

/// What a watch's reader tells it.
#[derive(Debug)]
pub(super) enum Message {
    /// Answered once the watch is live and every event that has arrived is in the queue.
    Flush(oneshot::Sender<()>),
    /// A node that was read beside one-shot watches, which may never have met it.
    Seen(String, Zxids),
}

pub(super) struct WatchTask {
    pub(super) client: Client,
    pub(super) root: String,
    pub(super) depth: usize,
    pub(super) listings: Listings,
    pub(super) queue: Arc<Queue>,
}

impl WatchTask {
    pub(super) async fn run(self, messages: mpsc::UnboundedReceiver<Message>) {
        self.client.while_open(self.follow_each_connection(messages)).await;
    }

    async fn follow_each_connection(&self, mut messages: mpsc::UnboundedReceiver<Message>) {
        let mut has_warned = false;
        while let Ok(connection) = self.client.watch_session().status().connection(None).await {
            let Err(fault) = self.follow(&connection, &mut messages).await;
            if let Fault::Refused(error) = &fault
                && !std::mem::replace(&mut has_warned, true)
            {
                warn!(path = self.root, "cannot set a watch; trying on: {}", error.problem());
            }
            if connection.is_up() {
                self.client.runtime().timeout(PAUSE_AFTER_REFUSAL, connection.ended()).await;
            }
        }
    }

    async fn follow(
        &self,
        connection: &Connection,
        messages: &mut mpsc::UnboundedReceiver<Message>,
    ) -> Answer<Infallible> {
        let Some(mut events) = connection.watch(&self.root, self.depth > 0).await? else {
            return Box::pin(self.follow_one_shots(connection, messages)).await;
        };
        let _live = Live::announce(self);
        loop {
            tokio::select! {
                biased;
                Some(message) = messages.recv() => if let Message::Flush(flush) = message {
                    std::iter::from_fn(|| events.try_next()).for_each(|event| self.report(event));
                    acknowledge(connection, flush)?;
                },
                event = events.next() => self.report(event.ok_or(Fault::Interrupted)?),
            }
        }
    }

    async fn follow_one_shots(
        &self,
        connection: &Connection,
        messages: &mut mpsc::UnboundedReceiver<Message>,
    ) -> Answer<Infallible> {
        let mut one_shot = OneShotWatches::new(connection, &self.root, self.depth, self.listings);
        let mut looked_at = connection.synced_at();
        one_shot.catch_up(drop).await?;
        let _live = Live::announce(self);
        loop {
            // What has fired during the last look may be as old as the start of that look.
            let behind_since = one_shot.take_fired().then_some(looked_at);
            self.queue.hold_back(behind_since);
            let flush = tokio::select! {
                biased;
                () = connection.ended() => return Err(Fault::Interrupted),
                Some(message) = messages.recv() => match message {
                    Message::Flush(flush) => Some(flush),
                    Message::Seen(path, zxids) => if one_shot.adopt(path, zxids) { None } else { continue },
                },
                () = one_shot.changed() => None,
            };
            looked_at = connection.synced_at();
            self.queue.hold_back(behind_since.or(Some(looked_at)));
            one_shot.catch_up(|event| self.report(event)).await?;
            flush.map_or(Ok(()), |flush| acknowledge(connection, flush))?;
        }
    }

    fn report(&self, mut event: WatchEvent) {
        if let WatchEvent::Created(path) | WatchEvent::Changed(path) | WatchEvent::Deleted(path) =
            &mut event
        {
            if path::depth_below(&self.root, path).is_none_or(|depth| depth > self.depth) {
                return;
            }
            *path = self.client.config().relative(path).to_owned();
        }
        self.client.watch_session().note_delivery();
        self.queue.push(event);
    }
}

impl Drop for WatchTask {
    fn drop(&mut self) {
        self.queue.close();
    }
}

/// A connection that has ended may have been replaced by one that knows more.
fn acknowledge(connection: &Connection, flush: oneshot::Sender<()>) -> Answer<()> {
    if !connection.is_up() {
        return Err(Fault::Interrupted);
    }
    let _ = flush.send(());
    Ok(())
}

/// Pairs each `Live` with a `Stale`, however the watch stops.
struct Live<'a>(&'a WatchTask);

impl<'a> Live<'a> {
    fn announce(task: &'a WatchTask) -> Self {
        task.report(WatchEvent::Live);
        Self(task)
    }
}

impl Drop for Live<'_> {
    fn drop(&mut self) {
        self.0.queue.push(WatchEvent::Stale);
        self.0.queue.hold_back(None);
    }
}
