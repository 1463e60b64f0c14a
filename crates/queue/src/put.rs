//! Stores items exactly once: waits for room, and sends again only what is known to be lost.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use zk_recipes_core::recipe;
use zk_recipes_core::{Bytes, CreateMode, Encode, Error, ErrorKind, Result, Transaction, path};

use crate::engine::Engine;
use crate::frame::{LONGEST_REASON, frame};
use crate::layout::Layout;

/// A put of one or more items, all or none of which are stored. Add options, and await it.
///
/// It waits while the queue is at its [capacity](crate::Queue::capacity), and waiting puts are served in order. If it is dropped after it
/// was sent, the items may still be stored.
///
/// # Errors
///
/// - [`Full`](ErrorKind::Full) if there was no room in the time allowed.
/// - [`Unavailable`](ErrorKind::Unavailable) if no server answers. Unlike a take, a put gives up in
///   an outage, as the client's retry policy says.
/// - [`TooLarge`](ErrorKind::TooLarge) unless the items fit one request, which is 1 MB by default. Each
///   must leave about 3 KB of that for the move to the dead letters.
/// - [`Overflow`](ErrorKind::Overflow) once the path has had two billion items. Drain it, and delete it.
/// - [`OutcomeUnknown`](ErrorKind::OutcomeUnknown) if the reply was lost, and then the session or the
///   retry policy ran out. After any other error nothing was stored.
#[must_use = "nothing is put until this is awaited"]
pub struct Put {
    engine: Arc<Engine>,
    items: Result<Vec<NewItem>>,
    patience: Duration,
}

struct NewItem {
    /// Without the sequence number.
    path: String,
    value: Bytes,
}

impl Put {
    /// Each item is a value and the start of its name.
    pub(crate) fn new(
        engine: &Arc<Engine>,
        items: impl Iterator<Item = (impl Encode, Result<String>)>,
    ) -> Self {
        let encode = |(value, stem): (_, Result<String>)| {
            let path = path::child(&engine.settings.path, &stem?)?;
            let value = recipe::encode(&engine.client, &path, value)?;
            let is_raw = engine.settings.layout == Layout::Simple;
            Ok(NewItem { value: if is_raw { value } else { frame(&[value], None) }, path })
        };
        let items = engine.checked.clone().and_then(|()| items.map(encode).collect());
        // An item must not be too large to move to the dead letters.
        let items = items.and_then(|items: Vec<NewItem>| {
            let largest = items.iter().max_by_key(|item| item.path.len() + item.value.len());
            largest.map_or(Ok(()), |it| {
                engine.check_size(&it.path, it.value.len() + LONGEST_REASON + 100)
            })?;
            Ok(items)
        });
        Self { engine: Arc::clone(engine), items, patience: Duration::MAX }
    }

    /// Fails with [`Full`](ErrorKind::Full) instead of waiting for room.
    #[doc(alias = "try_put", alias = "offer")]
    pub fn unless_full(self) -> Self {
        self.wait_at_most(Duration::ZERO)
    }

    /// Fails with [`Full`](ErrorKind::Full) after waiting this long for room.
    pub fn wait_at_most(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// Waits for room, and adds the put to `transaction` instead of sending it. The room is not
    /// reserved. [`Delivery::ack_with`](crate::Delivery::ack_with) has an example.
    pub async fn add_to(self, transaction: Transaction) -> Result<Transaction> {
        let items = self.items?;
        let room = self.engine.capacity.wait_for_room(items.len(), self.patience).await;
        room.map_err(|error| self.engine.naming_put(error))?;
        Ok(creates(transaction, &items))
    }
}

impl IntoFuture for Put {
    type Output = Result<()>;
    type IntoFuture = BoxFuture<'static, Result<()>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let (Self { engine, patience, .. }, items) =
                (&self, self.items.as_deref().map_err(Error::clone)?);
            if items.is_empty() {
                return Ok(());
            }
            let stored = engine.capacity.put(items.len(), *patience, |it| creates(it, items)).await;
            let stored = match (stored, items) {
                // ZooKeeper 3.4 cannot create in a transaction, so this goes without a receipt.
                (Err(error), [item]) if error.kind() == ErrorKind::Unsupported => {
                    let create = engine.client.create(&item.path, &item.value).with_parents();
                    create.mode(CreateMode::PersistentSequential).await.map(drop)
                }
                (stored, _) => stored,
            };
            stored.map_err(|error| engine.naming_put(error))
        })
    }
}

impl fmt::Debug for Put {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Put").field("path", &self.engine.settings.path).finish_non_exhaustive()
    }
}

fn creates(steps: Transaction, items: &[NewItem]) -> Transaction {
    let mode = CreateMode::PersistentSequential;
    items.iter().fold(steps, |steps, item| steps.create_in_mode(&item.path, &item.value, mode))
}

impl Engine {
    /// An outage can strike any step of a put, and which one is of no use to the caller. A refusal keeps
    /// its own step and path, since those say what to mend.
    fn naming_put(&self, error: Error) -> Error {
        use ErrorKind::{AuthFailed, Closed, OutcomeUnknown, Unavailable};
        match error.kind() {
            Unavailable | OutcomeUnknown | Closed | AuthFailed => {
                error.during("put", &self.settings.path)
            }
            _ => error,
        }
    }
}
