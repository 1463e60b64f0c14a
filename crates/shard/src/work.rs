//! What a shard's work is given, what it may return, and how it ended.

use std::fmt;
use std::ops::Deref;

use tokio_util::sync::CancellationToken;
use zk_recipes_core::{Hold, LossReason};

/// A shard that this member owns, until it is released or lost. It has all the methods of its [`Hold`].
///
/// Clone it into any task that the work starts. A clone does not keep the shard: that is released when
/// the work returns, and every clone then says that it is no longer held.
#[derive(Clone, Debug)]
pub struct Shard {
    pub(crate) index: u32,
    pub(crate) hold: Hold,
    pub(crate) drain: CancellationToken,
}

impl Shard {
    /// Its number, in `0..count`.
    pub fn index(&self) -> u32 {
        self.index
    }

    /// Waits until the work should finish what it has begun and return, because the shard is moving
    /// or the member is shutting down. It also returns once the shard is no longer held.
    pub async fn draining(&self) {
        tokio::select! {
            biased;
            () = self.drain.cancelled() => {}
            _ = self.hold.lost() => {}
        }
    }

    /// Whether [`draining`](Self::draining) would return at once.
    pub fn is_draining(&self) -> bool {
        self.drain.is_cancelled() || !self.hold.is_held()
    }
}

impl Deref for Shard {
    type Target = Hold;

    fn deref(&self) -> &Hold {
        &self.hold
    }
}

/// Why a shard's work failed: any error, through `?`.
pub type WorkError = Box<dyn std::error::Error + Send + Sync>;

/// What a shard's work may return: `()`, or `Result<(), WorkError>`.
#[diagnostic::on_unimplemented(
    note = "a shard's work returns `()` or `Result<(), WorkError>` once `shard.draining()` has; \
            for another error type, end it with `Ok(work(shard).await?)`"
)]
pub trait WorkOutput {
    /// Whether the work failed.
    fn into_result(self) -> Result<(), WorkError>;
}

impl WorkOutput for () {
    fn into_result(self) -> Result<(), WorkError> {
        Ok(())
    }
}

// For one error type only, so that an async block with `?` needs no annotation.
impl WorkOutput for Result<(), WorkError> {
    fn into_result(self) -> Self {
        self
    }
}

/// How one run of a shard's work ended.
#[derive(Debug)]
#[non_exhaustive]
pub enum WorkEnd {
    /// It returned while the shard was held.
    Finished,
    /// Its future was dropped at the [drain limit](crate::Shards::drain_limit).
    Stopped,
    /// Its future was dropped because the shard was lost.
    Lost(LossReason),
    /// It returned this error.
    Failed(WorkError),
    /// It panicked with this message.
    Panicked(String),
}

impl fmt::Display for WorkEnd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Finished => f.write_str("the work finished"),
            Self::Stopped => {
                f.write_str("the work did not drain in time, so its future was dropped")
            }
            Self::Lost(reason) => write!(f, "the shard was lost: {reason}"),
            Self::Failed(error) => write!(f, "the work failed: {error}"),
            Self::Panicked(message) => write!(f, "the work panicked: {message}"),
        }
    }
}
