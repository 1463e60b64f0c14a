//! Runs the attempts of those who compete for a place, so that one who cannot use it steps aside.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::FutureExt;
use futures_util::future::OptionFuture;

use super::rerun::closed;
use super::{Session, unless_unreachable};
use crate::client::{Client, Scope};
use crate::session::Standing;
use crate::types::{Error, ErrorKind, Result, run_again};

/// What an attempt does if the place is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IfTaken {
    /// It waits for its turn.
    Wait,
    /// It gives `None`, without getting in anyone's way.
    GiveUp,
}

/// # Running recipes
impl<S: Scope> Client<S> {
    /// Runs `attempt` until it wins a place, such as a [`Guard`](crate::Guard). It is like
    /// [`on_live_session`](Self::on_live_session), and keeps a caller who cannot use the place from blocking
    /// others:
    ///
    /// - The attempt goes on whether or not this future is polled. What it wins is dropped unless it is
    ///   fetched within half a session timeout, and it then starts again at the next poll.
    /// - It is dropped when the client becomes [unfit](Standing::Unfit): when it has won a place and cannot prove a
    ///   lease for a session timeout, or its link is plainly too slow or narrow. Until the client is fit again, it
    ///   only tries now and then for a place that is free.
    ///
    /// Dropping this future drops the attempt. `operation` and `path` name it in errors and in the log.
    pub async fn contend<T, F>(
        &self,
        operation: &'static str,
        path: &str,
        mut attempt: impl FnMut(Session, IfTaken) -> F,
    ) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<Option<T>>> + Send + 'static,
    {
        loop {
            if let Some(won) =
                self.contend_once(operation, path, IfTaken::Wait, &mut attempt).await?
            {
                return Ok(won);
            }
            let pause = self.config().settings.session_timeout / 4;
            Box::pin(self.runtime().timeout(pause, self.status().reaches(Standing::Fit))).await;
        }
    }

    /// Like [`contend`](Self::contend), but gives `None` if the place is taken.
    ///
    /// # Errors
    ///
    /// [`Unavailable`](crate::ErrorKind::Unavailable) as for [`unless_unreachable`], or if the client cannot prove a lease.
    pub async fn try_contend<T, F>(
        &self,
        operation: &'static str,
        path: &str,
        attempt: impl FnMut(Session, IfTaken) -> F,
    ) -> Result<Option<T>>
    where
        T: Send + 'static,
        F: Future<Output = Result<Option<T>>> + Send + 'static,
    {
        let trying = self.contend_once(operation, path, IfTaken::GiveUp, attempt);
        tokio::select! {
            biased;
            cause = self.status().falls_below(Standing::OnProbation) => Err(cause.during(operation, path)),
            outcome = unless_unreachable(self, operation, path, trying) => outcome,
        }
    }

    async fn contend_once<T, F>(
        &self,
        operation: &'static str,
        path: &str,
        wanted: IfTaken,
        mut attempt: impl FnMut(Session, IfTaken) -> F,
    ) -> Result<Option<T>>
    where
        T: Send + 'static,
        F: Future<Output = Result<Option<T>>> + Send + 'static,
    {
        let driven = |session: Session| {
            session.state().has_contended.store(true, Relaxed);
            let status = Arc::clone(self.status());
            let (if_taken, needed) = match wanted {
                IfTaken::Wait if status.lacks(Standing::Fit).is_none() => {
                    (IfTaken::Wait, Standing::Fit)
                }
                _ => (IfTaken::GiveUp, Standing::OnProbation),
            };
            let (attempt, closing) =
                (attempt(session.clone(), if_taken), self.view_closing().cloned());
            let while_fit = async move {
                tokio::select! {
                    biased;
                    Some(()) = OptionFuture::from(closing.map(|it| Box::pin(it.cancelled_owned()))) => closed(),
                    cause = status.falls_below(needed) => Err(run_again(cause)),
                    outcome = attempt => outcome,
                }
            };
            let while_fit = while_fit.boxed();
            let name = move |error: Error| {
                if error.path().is_empty() && error.kind() == ErrorKind::Closed {
                    error.during(operation, path)
                } else {
                    error
                }
            };
            async move { session.drive(operation, path, while_fit).await.map_err(name) }
        };
        self.on_live_session(operation, path, driven).await
    }
}
