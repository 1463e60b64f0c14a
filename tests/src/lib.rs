//! What the tests share.

pub mod history;
mod peer;
mod polls;
mod process;
mod rig;
pub mod split;
mod tls;

use std::time::Duration;

pub use anyhow::Result;
pub use peer::Peer;
pub use polls::{cancel_at, is_pending};
pub use process::{inner_argument, rerun};
pub use rig::{Rig, SHORT_SESSION, connect_with, reconnected, require_version};
pub use tls::{certificates, certify_between, openssl, tls_server};
use zk_recipes::ErrorKind;

/// Tests that load the machine, or need it quiet, run one at a time while they hold this.
pub async fn alone() -> tokio::sync::MutexGuard<'static, ()> {
    static TURN: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
    TURN.lock().await
}

/// Fails the test if `future` hangs.
pub async fn soon<T>(future: impl IntoFuture<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(90), future).await.expect("it should not have hung")
}

/// The kind of error that a call must have failed with.
#[track_caller]
pub fn kind<T: std::fmt::Debug>(result: zk_recipes::Result<T>) -> ErrorKind {
    result.expect_err("it should have failed").kind()
}
