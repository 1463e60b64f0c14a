//! Runs a future in a task of its own, for an attempt that must not stand still while its caller is busy.

use std::future::poll_fn;
use std::sync::{Arc, Mutex};
use std::task::Poll;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::task::AbortHandle;
use tracing::Instrument;
use zk_recipes_core::recipe::{Scope, spawn};
use zk_recipes_core::{Client, Error, ErrorKind, Result};

use crate::local_line::lock;

/// Drops the work there and then. An abort alone would leave that to the task, some time later.
struct Stop<T>(Arc<Mutex<Option<BoxFuture<'static, T>>>>, AbortHandle);

/// The output of `work`, which goes on whether or not this future is polled, and is dropped with it.
pub(crate) async fn driven<T: Send + 'static>(
    client: &Client<impl Scope>,
    path: &str,
    work: BoxFuture<'static, Result<T>>,
) -> Result<T> {
    let work = Arc::new(Mutex::new(Some(work)));
    let polled = Arc::clone(&work);
    let poll =
        poll_fn(move |cx| lock(&polled).as_mut().map_or(Poll::Pending, |it| it.poll_unpin(cx)));
    let task = spawn(client, poll.in_current_span());
    let _stop = Stop(work, task.abort_handle());
    task.await
        .unwrap_or_else(|ended| Err(Error::new(ErrorKind::Closed, "lock", path).because(ended)))
}

impl<T> Drop for Stop<T> {
    fn drop(&mut self) {
        self.1.abort();
        *lock(&self.0) = None;
    }
}
