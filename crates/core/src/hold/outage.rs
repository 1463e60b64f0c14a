//! Waits that end in time when no server answers, and that say so.

use std::pin::pin;
use std::time::Duration;

use futures_util::future::maybe_done;

use crate::client::{Client, Scope};
use crate::session::{Fault, Priority, Standing};
use crate::types::{Error, ErrorKind, Result};

/// How long a server gets to show that it is there, when a caller's time is running out.
const TIME_TO_ANSWER: Duration = Duration::from_secs(1);

/// Waits for a server to confirm a `change` that carries on in the background if this gives up.
///
/// # Errors
///
/// [`OutcomeUnknown`](ErrorKind::OutcomeUnknown) once the client has been cut off for its connection
/// timeout or its session timeout, whichever is shorter. That is counted from the start of the outage, so
/// any number of such waits in a row take no longer than one.
pub async fn until_acknowledged(
    client: &Client<impl Scope>,
    operation: &'static str,
    path: &str,
    change: impl Future<Output = Result<()>>,
) -> Result<()> {
    let status = client.status();
    tokio::select! {
        biased;
        // A removal also ends when its session is given up, and nobody has confirmed it then.
        outcome = change => if outcome.is_err() || !status.patience().is_zero() {
            return outcome;
        },
        // On the heap, so that the future of every release stays small.
        () = async { Box::pin(status.out_of_reach()).await } => {}
    }
    let cause = format!("no server has confirmed it ({}), and it carries on", client.health());
    Err(Error::new(ErrorKind::OutcomeUnknown, operation, path).because(cause))
}

/// Like [`until_acknowledged`], for the `removal` of ephemeral nodes, which otherwise go with their session. A
/// client that has never had a session has nothing to confirm.
pub async fn until_removed(
    client: &Client<impl Scope>,
    operation: &'static str,
    path: &str,
    removal: impl Future<Output = Result<()>>,
) -> Result<()> {
    if !client.status().has_ever_connected() {
        return removal.await;
    }
    until_acknowledged(client, operation, path, removal).await
}

/// Runs `attempt` for up to `limit`, by the client's clock. Use it for calls that wait for rivals.
///
/// # Errors
///
/// Once `attempt` has been dropped: [`Timeout`](ErrorKind::Timeout) if ZooKeeper answers, so that the wait
/// was for a rival, and [`Unavailable`](ErrorKind::Unavailable) if it does not, or if the client is
/// not [fit](Standing::Fit). When a link has just
/// fallen silent, telling them apart can add up to a second to a `limit` of under two seconds.
pub async fn within<T>(
    client: &Client<impl Scope>,
    limit: Duration,
    operation: &'static str,
    path: &str,
    attempt: impl Future<Output = Result<T>>,
) -> Result<T> {
    // A link that has fallen silent looks connected for a while, so a server is asked near the end.
    let mut answered = pin!(maybe_done(async {
        let near_the_end = TIME_TO_ANSWER.min(limit / 2);
        client.runtime().sleep(limit - near_the_end).await;
        // Many callers whose time runs out together need only one answer.
        has_answered_within(client, near_the_end / 4) || Box::pin(is_answering(client)).await
    }));
    // On the heap, so that the caller's future does not hold it twice.
    let attempt = Box::pin(attempt);
    let watched = async {
        tokio::select! {
            biased;
            outcome = attempt => outcome,
            never = async { answered.as_mut().await; std::future::pending().await } => never,
        }
    };
    if let Some(outcome) = client.runtime().timeout(limit, watched).await {
        return outcome;
    }
    if let Some(cause) = client.status().lacks(Standing::Fit) {
        return Err(cause.during(operation, path));
    }
    if client.state().is_connected() {
        answered.as_mut().await;
    }
    if client.state().is_connected() && answered.take_output() == Some(true) {
        let cause = match client.status().hindrance() {
            Some(hindrance) => format!("not within {limit:?}; {hindrance}"),
            None => format!("not within {limit:?}"),
        };
        return Err(Error::new(ErrorKind::Timeout, operation, path).because(cause));
    }
    Err(unavailable(client, operation, path))
}

/// Runs an `attempt` that waits only for servers, and not for rivals. Its limit is the connection
/// timeout, less the time that the client has been cut off already. That is extended for as long as the
/// server goes on answering, so that a long job, or one that waits behind other callers, is not cut
/// short.
///
/// # Errors
///
/// [`Unavailable`](ErrorKind::Unavailable), once `attempt` has been dropped.
pub async fn unless_unreachable<T>(
    client: &Client<impl Scope>,
    operation: &'static str,
    path: &str,
    attempt: impl Future<Output = Result<T>>,
) -> Result<T> {
    let mut attempt = Box::pin(attempt);
    loop {
        let limit = client.status().time_to_connect();
        match client.runtime().timeout(limit, &mut attempt).await {
            Some(outcome) => return outcome,
            None if client.health().is_ready() && has_answered_within(client, limit) => {}
            None => return Err(unavailable(client, operation, path)),
        }
    }
}

fn has_answered_within(client: &Client<impl Scope>, period: Duration) -> bool {
    matches!(client.status().connection_now(None), Some(Ok(up)) if up.has_answered_within(period))
}

fn unavailable(client: &Client<impl Scope>, operation: &'static str, path: &str) -> Error {
    let hosts = client.config().settings.host_list();
    let cause = match client.status().hindrance().filter(|_| client.state().is_connected()) {
        Some(hindrance) => hindrance,
        None => format!("no answer from {hosts} ({})", client.health()),
    };
    Error::new(ErrorKind::Unavailable, operation, path).because(cause)
}

async fn is_answering(client: &Client<impl Scope>) -> bool {
    let asking = async {
        while let Ok(connection) = client.status().connection(None).await {
            if !matches!(
                connection.sync(Priority::Cleanup).await,
                Err(Fault::Unsent | Fault::Interrupted)
            ) {
                return true;
            }
        }
        false
    };
    client.runtime().timeout(TIME_TO_ANSWER, asking).await == Some(true)
}
