//! The stream type that recipes return, so that callers need no stream crate.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::stream::{BoxStream, Stream, StreamExt};

/// A [`Stream`] of what happens, with a [`next`](Self::next) that needs no import.
#[must_use = "streams do nothing unless polled"]
pub struct Updates<T>(BoxStream<'static, T>);

impl<T> Updates<T> {
    /// Wraps a recipe's own stream.
    pub fn new(stream: impl Stream<Item = T> + Send + 'static) -> Self {
        Self(stream.fuse().boxed())
    }

    /// Waits for the next item. `None` means that the source has ended.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses no item.
    pub async fn next(&mut self) -> Option<T> {
        self.0.next().await
    }
}

impl<T> Stream for Updates<T> {
    type Item = T;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<T>> {
        self.0.poll_next_unpin(cx)
    }
}

impl<T> fmt::Debug for Updates<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Updates").finish_non_exhaustive()
    }
}
