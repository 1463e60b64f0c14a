//! Runs a recipe's attempt again when it has to start over, so that no recipe needs a retry loop.

use std::convert::Infallible;
use std::time::Duration;

use super::Session;
use crate::client::{Client, Scope};
use crate::session::{Connection, Standing};
use crate::transport::{Backoff, Runtime};
use crate::types::{Error, ErrorKind, Result};

/// An attempt that has lasted this long is no part of a run of failures.
const SETTLED: Duration = Duration::from_secs(1);
/// How often in a row an attempt is run again with no pause.
const IMMEDIATE_RERUNS: usize = 3;

/// # Running recipes
impl<S: Scope> Client<S> {
    /// Runs `attempt` on the current session, and again whenever it fails because that session has
    /// ended, or with an error that is marked by [`run_again`](crate::recipe::run_again). It waits for
    /// a connection for as long as the client is open, and pauses if attempts keep failing at once.
    ///
    /// `operation` and `path` name the call in an error that comes before any attempt, such as `Closed`.
    pub async fn on_live_session<T, F>(
        &self,
        operation: &'static str,
        path: &str,
        mut attempt: impl FnMut(Session) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let (mut failures, mut pauses) = (0, None);
        loop {
            let session =
                self.live_session().await.map_err(|error| error.during(operation, path))?;
            let began = self.runtime().now();
            let cause = match attempt(session.clone()).await {
                Err(error) if calls_for_rerun(&error, &session) => error.kind(),
                outcome => return outcome,
            };
            // It has stepped aside for lack of a lease, and would only be in the way again.
            if cause == ErrorKind::Unavailable {
                Box::pin(self.status().reaches(Standing::OnProbation)).await;
            }
            if self.runtime().now() - began > SETTLED {
                (failures, pauses) = (0, None);
            }
            failures += 1;
            if failures > IMMEDIATE_RERUNS {
                let start = || backoff(self.runtime(), Duration::from_millis(2));
                Box::pin(pauses.get_or_insert_with(start).pause()).await;
            }
        }
    }

    /// For work that should go on for the life of the client, such as keeping a node there. Like
    /// [`on_live_session`](Self::on_live_session), but after any other error it calls `report`, pauses,
    /// and tries again too, since an operator may mend an ACL or delete what is in the way.
    ///
    /// It returns only when the client has closed, with the error that says why.
    pub async fn keep_running<F>(
        &self,
        operation: &'static str,
        path: &str,
        mut attempt: impl FnMut(Session) -> F,
        mut report: impl FnMut(Error),
    ) -> Error
    where
        F: Future<Output = Result<Infallible>>,
    {
        let mut pauses = backoff(self.runtime(), Duration::from_millis(250));
        loop {
            let Err(error) = self.on_live_session(operation, path, &mut attempt).await;
            if let Some(Err(end)) = self.live_connection() {
                return end.during(operation, path);
            }
            report(error);
            pauses.pause().await;
        }
    }

    async fn live_session(&self) -> Result<Session> {
        let found = match self.live_connection() {
            Some(found) => found,
            // On the heap, so that the future of every recipe's call stays small.
            None => Box::pin(self.while_open(self.status().connection(None)))
                .await
                .unwrap_or_else(closed),
        };
        Ok(Session::of(self, &found?))
    }

    fn live_connection(&self) -> Option<Result<Connection>> {
        if self.is_closed_view() { Some(closed()) } else { self.status().connection_now(None) }
    }
}

pub(super) fn closed<T>() -> Result<T> {
    Err(Error::new(ErrorKind::Closed, "", ""))
}

fn calls_for_rerun(error: &Error, session: &Session) -> bool {
    // The error may come from another session that the attempt had at hand, and then it would recur.
    let has_ended = error.kind() == ErrorKind::SessionLost && session.state().end.get().is_some();
    has_ended || error.asks_to_run_again()
}

fn backoff(runtime: &Runtime, first: Duration) -> Backoff {
    runtime.backoff(first, Duration::from_secs(1))
}
