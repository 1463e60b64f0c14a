//! A secret that is fixed, or that a provider is asked for before each connection.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::CodecError;

#[derive(Clone)]
pub(crate) enum Source<T> {
    Fixed(T),
    Provider(Arc<dyn Fn() -> BoxFuture<'static, Result<T, CodecError>> + Send + Sync>),
}

impl<T: Clone + 'static> Source<T> {
    pub(crate) fn provider<F, E>(provide: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<T, E>> + Send + 'static,
        E: Into<CodecError>,
    {
        Self::Provider(Arc::new(move || provide().map(|it| it.map_err(Into::into)).boxed()))
    }

    pub(crate) fn fixed(&self) -> Option<&T> {
        if let Self::Fixed(value) = self { Some(value) } else { None }
    }

    /// An error says what became of the provider. Its panic must not end the task that keeps the session.
    pub(crate) async fn get(&self) -> Result<T, String> {
        match self {
            Self::Fixed(value) => Ok(value.clone()),
            Self::Provider(provide) => {
                match AssertUnwindSafe(async { provide().await }).catch_unwind().await {
                    Ok(outcome) => outcome.map_err(|error| format!("has failed: {error}")),
                    Err(_) => Err("has panicked".to_owned()),
                }
            }
        }
    }
}
