//! Hands out numbers from blocks, each of which is reserved by one change of an [`AtomicCounter`].

use std::sync::Arc;

use tokio::sync::Mutex;
use zk_recipes_core::recipe::unless;
use zk_recipes_core::{Client, Error, ErrorKind, Result};

use crate::{AtomicCounter, Integer};

/// Numbers that no other process gets, at one write for each block of them. Clones share their block.
///
/// ```
/// use zk_recipes_counter::CachedCounter;
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_recipes_testkit::TestServer::start().await?;
/// # let client = zk_recipes_core::Client::connect(server.connect_string()).await?;
/// let ids = CachedCounter::<i64>::new(&client, "/counters/ids", 1000);
///
/// assert_eq!(ids.next().await?, 1); // reserves 1 to 1000
/// assert_eq!(ids.next().await?, 2); // sends nothing
/// # Ok(()) }
/// ```
///
/// Its numbers rise, but those of different processes are in no order. There are gaps, since a block is
/// never given back, whether its process ends, its reply is lost or the call is dropped. A reserved
/// block lasts through any outage. Numbers repeat only if someone lowers or deletes the counter.
///
/// # On the server
///
/// An [`AtomicCounter`] that holds the highest reserved number, as with Curator's `CachedAtomicLong`.
#[derive(Clone, Debug)]
#[doc(alias = "CachedAtomicLong", alias = "CachedAtomicInteger")]
pub struct CachedCounter<N = i64> {
    counter: AtomicCounter<N>,
    block_size: N,
    block: Arc<Mutex<Block<N>>>,
}

/// The numbers after `last_given`, up to `end`.
#[derive(Debug, Default)]
struct Block<N> {
    last_given: N,
    end: N,
}

impl<N: Integer> CachedCounter<N> {
    /// The counter at `path`, from which it reserves `block_size` numbers at a time. Nothing is sent or
    /// checked until it is used.
    pub fn new(client: &Client, path: impl AsRef<str>, block_size: N) -> Self {
        Self { counter: AtomicCounter::new(client, path), block_size, block: Arc::default() }
    }

    /// The next number.
    ///
    /// # Errors
    ///
    /// `InvalidInput` for a block size under 1. When it needs a new block, also `Unavailable`, `BadData`,
    /// or `Overflow` if no whole block is left.
    pub async fn next(&self) -> Result<N> {
        let error = |kind| Error::new(kind, "take a number from", &self.counter.path);
        if self.block_size < 1.into() {
            return Err(error(ErrorKind::InvalidInput).because("the block size is under 1"));
        }
        let overflow = || error(ErrorKind::Overflow);
        let mut block = self.block.lock().await;
        while block.last_given == block.end {
            // If the reply is lost, that block is left unused.
            if let Some(end) =
                unless(ErrorKind::OutcomeUnknown, self.counter.add(self.block_size).await)?
            {
                *block =
                    Block { last_given: end.minus(self.block_size).ok_or_else(overflow)?, end };
            }
        }
        block.last_given = block.last_given.plus(1.into()).ok_or_else(overflow)?;
        Ok(block.last_given)
    }
}
