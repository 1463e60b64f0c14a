//! What a shard's work is given.

use std::ops::Deref;

use tokio_util::sync::CancellationToken;
use zk_recipes_core::Hold;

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
