//! The receiving ends of a connection's watches.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::FutureExt;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};

use super::Counted;
use super::connection::Command;
use crate::transport::{EventKind, WatchId};
use crate::types::WatchEvent;

/// Takes a watch off the server when it is dropped.
pub(super) struct Removal {
    pub(super) watch: WatchId,
    /// Weak, so that a watch does not keep its connection open.
    pub(super) task: mpsc::WeakUnboundedSender<Command>,
}

impl Removal {
    fn request(&self) {
        if let Some(task) = self.task.upgrade() {
            let _ = task.send(Command::RemoveWatch(self.watch));
        }
    }
}

/// A watch that fires once. Await it; dropping it removes the watch from the server.
///
/// Triggers of one session fire in the order of the changes, and before any read shows them.
#[must_use = "dropping a trigger removes its watch"]
pub struct Trigger {
    /// `None` once it has fired.
    armed: Option<(oneshot::Receiver<EventKind>, Removal)>,
    view_closed: Option<Pin<Box<WaitForCancellationFutureOwned>>>,
}

/// Why a [`Trigger`] fired.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fired {
    /// The watched node was deleted.
    Deleted,
    /// It was created or changed, or the connection ended and took the watch with it.
    LookAgain,
}

impl Trigger {
    pub(super) fn new(event: oneshot::Receiver<EventKind>, removal: Removal) -> Self {
        Self { armed: Some((event, removal)), view_closed: None }
    }

    /// Makes it fire when a view closes, as it would at the end of its connection.
    pub(crate) fn ending_with(mut self, closing: Option<&CancellationToken>) -> Self {
        self.view_closed = closing.map(|closing| Box::pin(closing.clone().cancelled_owned()));
        self
    }
}

impl Future for Trigger {
    type Output = Fired;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Fired> {
        if self.view_closed.as_mut().is_some_and(|closed| closed.poll_unpin(cx).is_ready()) {
            return Poll::Ready(Fired::LookAgain);
        }
        let Some((event, _)) = &mut self.armed else { return Poll::Ready(Fired::LookAgain) };
        // Callers take "pending" to mean that it has not fired, so tokio must not make it yield.
        let event = ready!(tokio::task::unconstrained(event).poll_unpin(cx));
        self.armed = None;
        Poll::Ready(if event == Ok(EventKind::Deleted) { Fired::Deleted } else { Fired::LookAgain })
    }
}

impl Drop for Trigger {
    fn drop(&mut self) {
        if let Some((event, removal)) = &mut self.armed {
            event.close();
            if event.try_recv().is_err() {
                removal.request();
            }
        }
    }
}

impl fmt::Debug for Trigger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Trigger").finish_non_exhaustive()
    }
}

/// A watch that fires for every change, until its connection ends. Its owner must keep reading it.
pub(crate) struct PersistentWatch {
    pub(super) events: mpsc::UnboundedReceiver<WatchEvent>,
    pub(super) removal: Removal,
    pub(super) _recursive: Option<Counted>,
}

impl PersistentWatch {
    /// The next event, or `None` once the connection has ended.
    pub(crate) async fn next(&mut self) -> Option<WatchEvent> {
        self.events.recv().await
    }

    /// The next event, if it has arrived.
    pub(crate) fn try_next(&mut self) -> Option<WatchEvent> {
        self.events.try_recv().ok()
    }
}

impl Drop for PersistentWatch {
    fn drop(&mut self) {
        self.events.close();
        self.removal.request();
    }
}
