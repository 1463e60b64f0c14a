//! A counter that many processes change at once, with no lock. Each change reads the node and writes it
//! back only if its version is still the same, and starts over if another process came first.

use std::marker::PhantomData;

use zk_recipes_core::recipe::unless;
use zk_recipes_core::{Client, Error, ErrorKind, Result};

use crate::{Count, Integer};

/// An `i64` or `i32` that any number of processes can change at once.
///
/// ```
/// use zk_recipes_counter::AtomicCounter;
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_recipes_testkit::TestServer::start().await?;
/// # let client = zk_recipes_core::Client::connect(server.connect_string()).await?;
/// let invoices = AtomicCounter::<i64>::new(&client, "/counters/invoices");
///
/// assert_eq!(invoices.increment().await?, 1);
/// assert_eq!(invoices.add(10).await?, 11);
/// # Ok(()) }
/// ```
///
/// A change is never applied twice. If its reply is lost, it is tried again only if the node proves that
/// it failed, and is otherwise reported as `OutcomeUnknown`. A change whose future is dropped may or may
/// not be applied. Data of another width is `BadData`, and is never overwritten.
///
/// # On the server
///
/// A persistent node that holds a [`Count`], as with Curator's `DistributedAtomicLong` and
/// `DistributedAtomicInteger`. An absent node reads as 0.
#[derive(Clone, Debug)]
#[doc(alias = "DistributedAtomicLong", alias = "DistributedAtomicInteger")]
pub struct AtomicCounter<N = i64> {
    client: Client,
    pub(crate) path: String,
    width: PhantomData<N>,
}

impl<N: Integer> AtomicCounter<N> {
    /// The counter at `path`. Nothing is sent or checked until it is used.
    pub fn new(client: &Client, path: impl AsRef<str>) -> Self {
        Self { client: client.clone(), path: path.as_ref().to_owned(), width: PhantomData }
    }

    /// The value, with all changes that were acknowledged before this call.
    pub async fn get(&self) -> Result<N> {
        self.client.sync().await?;
        let node = unless(ErrorKind::NoNode, self.client.get_as::<Count<N>>(&self.path).await)?;
        Ok(node.map(|node| node.value.0).unwrap_or_default())
    }

    /// Adds 1, and gives the new value.
    pub async fn increment(&self) -> Result<N> {
        self.add(1.into()).await
    }

    /// Subtracts 1, and gives the new value.
    pub async fn decrement(&self) -> Result<N> {
        self.add((-1).into()).await
    }

    /// Adds `delta`, which may be negative, and gives the new value.
    ///
    /// # Errors
    ///
    /// `Overflow`, which changes nothing, `BadData` or `OutcomeUnknown`.
    pub async fn add(&self, delta: N) -> Result<N> {
        let overflow = |old| {
            Error::new(ErrorKind::Overflow, "add to", &self.path)
                .because(format!("{old} + {delta}"))
        };
        self.change(|old| old.plus(delta).ok_or_else(|| overflow(old))).await
    }

    /// Replaces the value.
    #[doc(alias = "forceSet")]
    pub async fn set(&self, value: N) -> Result<()> {
        self.change(|_| Ok(value)).await.map(drop)
    }

    /// Replaces the value if it is `expected`, and says whether it was.
    #[doc(alias = "compareAndSet")]
    pub async fn compare_and_set(&self, expected: N, value: N) -> Result<bool> {
        // A mismatch is found by a read alone, so that read must be up to date.
        self.client.sync().await?;
        let mismatch = || Error::new(ErrorKind::Conflict, "compare", &self.path);
        let changed =
            self.change(|old| if old == expected { Ok(value) } else { Err(mismatch()) }).await;
        Ok(unless(ErrorKind::Conflict, changed)?.is_some())
    }

    async fn change(&self, change: impl Fn(N) -> Result<N>) -> Result<N> {
        let change = |old: Option<Count<N>>| change(old.unwrap_or_default().0).map(Count);
        Ok(self.client.update(&self.path, change).await?.0)
    }
}
