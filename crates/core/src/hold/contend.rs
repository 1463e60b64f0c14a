//! Runs the attempts of those who compete for a place, so that one who cannot use it steps aside.

use futures_util::FutureExt;

use super::{Session, promptly};
use crate::client::{Client, Scope};
use crate::types::{Result, run_again};

/// # Running recipes
impl<S: Scope> Client<S> {
    /// Like [`on_live_session`](Self::on_live_session), for an `attempt` that stands in a line and may win a
    /// [`Guard`](crate::Guard). It keeps a caller who cannot use the place from blocking others:
    ///
    /// - The attempt goes on whether or not this future is polled. What it wins is dropped unless it is
    ///   fetched within half a session timeout, and it then starts again at the next poll.
    /// - It is dropped while the client [cannot prove a lease](Self::unfit), and starts again afterwards.
    ///
    /// Dropping this future drops the attempt. `operation` and `path` name it in errors and in the log.
    pub async fn contend<T, F>(
        &self,
        operation: &'static str,
        path: &str,
        mut attempt: impl FnMut(Session) -> F,
    ) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let driven = |session: Session| {
            let (attempt, client) = (attempt(session.clone()), session.client().clone());
            let while_fit = async move {
                tokio::select! {
                    biased;
                    cause = client.unfit() => Err(run_again(cause)),
                    outcome = attempt => outcome,
                }
            };
            let while_fit = while_fit.boxed();
            async move { session.drive(operation, path, while_fit).await }
        };
        // An error that came before any attempt, such as `Closed`, has no path yet.
        self.on_live_session(driven).await.map_err(|error| match error.path() {
            "" => error.during(operation, path),
            _ => error,
        })
    }

    /// Like [`contend`](Self::contend), for an `attempt` that does not wait for rivals.
    ///
    /// # Errors
    ///
    /// [`Unavailable`](crate::ErrorKind::Unavailable) as for [`promptly`], or if the client cannot prove a lease.
    pub async fn try_contend<T, F>(
        &self,
        operation: &'static str,
        path: &str,
        attempt: impl FnMut(Session) -> F,
    ) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        tokio::select! {
            biased;
            cause = self.unfit() => Err(cause.during(operation, path)),
            outcome = promptly(self, operation, path, self.contend(operation, path, attempt)) => outcome,
        }
    }

    /// For recipes: waits until the client is staying out of all lines, and gives the cause. That begins when it
    /// has won a place and cannot prove its lease for a session timeout, as on a very slow link.
    pub async fn unfit(&self) -> crate::Error {
        self.status().until(|| self.status().unfitness()).await
    }

    /// For recipes: waits until the client is not [`unfit`](Self::unfit), or has closed.
    pub async fn fit(&self) {
        self.status().until(|| self.status().unfitness().is_none().then_some(())).await;
    }
}
