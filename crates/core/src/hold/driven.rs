//! Runs an attempt in a task of its own, so that a caller who stops polling it holds nobody up.
//!
//! The attempt goes on without its caller, and so never stands still at the front of a line. What it wins is
//! kept for the caller for half a session timeout, and then given up.

use std::future::{pending, poll_fn};
use std::sync::{Arc, Mutex};
use std::task::Poll;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::oneshot;
use tokio::task::AbortHandle;
use tracing::Instrument;

use super::Session;
use crate::types::{Error, ErrorKind, Result, lock, run_again};

enum Stage<T> {
    Running(BoxFuture<'static, Result<T>>),
    Finished(Result<T>),
    /// The caller has taken the outcome, has gone, or has come too late.
    Over,
}

/// The caller's end. Dropping it drops the attempt there and then, where an abort alone would leave that to
/// the task, some time later.
struct Driven<T> {
    stage: Arc<Mutex<Stage<T>>>,
    task: AbortHandle,
}

impl Session {
    /// Runs `attempt` whether or not this future is polled, and drops it with this future.
    /// [`Client::contend`](crate::Client::contend) does this for each of its attempts.
    ///
    /// # Errors
    ///
    /// [`HoldLost`](ErrorKind::HoldLost), marked to [run again](crate::recipe::run_again), if what it won was
    /// not fetched within half a session timeout, and has been dropped.
    pub async fn drive<T: Send + 'static>(
        &self,
        operation: &'static str,
        path: &str,
        mut attempt: BoxFuture<'static, Result<T>>,
    ) -> Result<T> {
        // Tasks start in any order, so the first step is taken here, in the order of the callers.
        if let Poll::Ready(outcome) = poll_fn(|cx| Poll::Ready(attempt.poll_unpin(cx))).await {
            return outcome;
        }
        let stage = Arc::new(Mutex::new(Stage::Running(attempt)));
        let (done, is_done) = oneshot::channel();
        let task = self.clone().finish(operation, path.to_owned(), Arc::clone(&stage), done);
        let task = self.client().runtime().spawn(task.in_current_span()).abort_handle();
        let driven = Driven { stage, task };
        let error = |kind, cause| Error::new(kind, operation, path).because(cause);
        is_done.await.map_err(|_| {
            error(ErrorKind::Closed, "its task has panicked, or its runtime has shut down")
        })?;
        match take(&driven.stage) {
            Stage::Finished(outcome) => outcome,
            _ => Err(run_again(error(ErrorKind::HoldLost, "its future was not polled in time"))),
        }
    }

    async fn finish<T>(
        self,
        operation: &'static str,
        path: String,
        stage: Arc<Mutex<Stage<T>>>,
        done: oneshot::Sender<()>,
    ) {
        let is_won = poll_fn(|cx| {
            let mut stage = lock(&stage);
            let Stage::Running(attempt) = &mut *stage else { return Poll::Pending };
            attempt.poll_unpin(cx).map(|outcome| {
                let is_won = outcome.is_ok();
                *stage = Stage::Finished(outcome);
                is_won
            })
        })
        .await;
        if done.send(()).is_err() || !is_won {
            return;
        }
        self.client().runtime().sleep(self.timeout() / 2).await;
        if matches!(take(&stage), Stage::Over) {
            return;
        }
        let text = format!(
            "{operation} {path:?}: stepping aside, as nobody polls the future that has won it"
        );
        let _problem = self.client().status().problems.report(&text);
        drop(self);
        pending().await
    }
}

fn take<T>(stage: &Mutex<Stage<T>>) -> Stage<T> {
    std::mem::replace(&mut lock(stage), Stage::Over)
}

impl<T> Drop for Driven<T> {
    fn drop(&mut self) {
        self.task.abort();
        drop(take(&self.stage));
    }
}
