//! The three ways to ask for any lock: wait for it, try once, or wait up to a limit. Each lock only says how
//! to make one attempt on one session. This module repeats the attempt if that session or the lock's node
//! is lost.

use std::time::Duration;

use tracing::{Instrument, debug_span};
use zk_recipes_core::recipe::{IfTaken, Session, run_again, within};
use zk_recipes_core::{Client, Error, ErrorKind, Result};

const OPERATION: &str = "lock";

/// Whether an attempt waits for rivals, or gives `None`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Mode {
    Wait,
    /// Looks first, so that it writes nothing if the lock is taken.
    Try,
    /// Tries without looking first, which is quicker if the lock is free.
    TryAtOnce,
}

/// A lock, as one attempt on one session.
pub(crate) trait Acquire: Clone + Send + Sync + 'static {
    type Guard: Send + 'static;

    fn client_and_path(&self) -> (&Client, &str);

    fn attempt(
        &self,
        session: Session,
        mode: Mode,
    ) -> impl Future<Output = Result<Option<Self::Guard>>> + Send;
}

pub(crate) async fn wait<L: Acquire>(lock: &L) -> Result<L::Guard> {
    let (client, path) = lock.client_and_path();
    client.contend(OPERATION, path, |session, if_taken| attempt(lock, session, if_taken)).await
}

pub(crate) async fn try_once<L: Acquire>(lock: &L) -> Result<Option<L::Guard>> {
    let (client, path) = lock.client_and_path();
    client.try_contend(OPERATION, path, |session, if_taken| attempt(lock, session, if_taken)).await
}

pub(crate) async fn wait_for<L: Acquire>(lock: &L, limit: Duration) -> Result<L::Guard> {
    let (client, path) = lock.client_and_path();
    if limit.is_zero() {
        return try_once(lock)
            .await?
            .ok_or_else(|| Error::new(ErrorKind::Timeout, OPERATION, path).because("it is taken"));
    }
    within(client, limit, OPERATION, path, wait(lock)).await
}

/// The error for a waiter whose node someone has deleted. It makes the waiter join again.
pub(crate) fn node_deleted(path: &str) -> Error {
    run_again(Error::new(ErrorKind::HoldLost, OPERATION, path).because("its node was deleted"))
}

fn attempt<L: Acquire>(
    lock: &L,
    session: Session,
    if_taken: IfTaken,
) -> impl Future<Output = Result<Option<L::Guard>>> + use<L> {
    let mode = if if_taken == IfTaken::Wait { Mode::Wait } else { Mode::Try };
    let span = debug_span!("lock", path = lock.client_and_path().1, session = %session.id());
    let lock = lock.clone();
    // On the heap, so that the futures that wrap it stay small.
    Box::pin(async move { lock.attempt(session, mode).await }.instrument(span))
}
