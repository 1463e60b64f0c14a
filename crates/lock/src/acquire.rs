//! The three ways to ask for any lock: wait for it, try once, or wait up to a limit. Each lock only says how
//! to make one attempt on one session. This module repeats the attempt if that session or the lock's node
//! is lost.

use std::time::Duration;

use tracing::{Instrument, debug_span};
use zk_recipes_core::recipe::{Session, promptly, within};
use zk_recipes_core::{Client, Error, ErrorKind, Result};

const OPERATION: &str = "lock";

/// Whether an attempt waits for rivals, or gives `None`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Mode {
    Wait,
    /// Looks first, so that it writes nothing if the lock is taken.
    Try,
    /// Tries without looking first, which is quicker if the lock is free.
    TryAtOnce,
}

/// A lock, as one attempt on one session.
pub(crate) trait Acquire: Sync {
    type Guard: Send;

    fn client_and_path(&self) -> (&Client, &str);

    fn attempt(
        &self,
        session: Session,
        mode: Mode,
    ) -> impl Future<Output = Result<Option<Self::Guard>>> + Send;
}

pub(crate) async fn wait<L: Acquire>(lock: &L) -> Result<L::Guard> {
    loop {
        if let Some(guard) = on_any_session(lock, Mode::Wait).await? {
            return Ok(guard);
        }
    }
}

pub(crate) async fn try_once<L: Acquire>(lock: &L) -> Result<Option<L::Guard>> {
    let (client, path) = lock.client_and_path();
    promptly(client, OPERATION, path, on_any_session(lock, Mode::Try)).await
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

async fn on_any_session<L: Acquire>(lock: &L, mode: Mode) -> Result<Option<L::Guard>> {
    let (client, path) = lock.client_and_path();
    let attempt = |session: Session| {
        let span = debug_span!("lock", path, session = %session.id());
        // On the heap, so that callers' futures stay small.
        Box::pin(lock.attempt(session, mode).instrument(span))
    };
    // An error that came before any attempt, such as `Closed`, has no path yet.
    let name = |error: Error| match error.path() {
        "" => error.during(OPERATION, path),
        _ => error,
    };
    client.on_live_session(attempt).await.map_err(name)
}
