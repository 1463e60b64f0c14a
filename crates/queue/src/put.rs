//! Stores items exactly once: waits for room, and sends again only what is known to be lost.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::sync::SemaphorePermit;
use zk_recipes_core::recipe::{self, unless_unreachable};
use zk_recipes_core::{Bytes, CreateMode, Encode, Error, ErrorKind, Result, Transaction, path};

use crate::engine::Engine;
use crate::folder::ensure;
use crate::frame::{LONGEST_REASON, frame};
use crate::layout::Layout;
use crate::receipt::Receipt;

/// A request that the server will not read ends the connection each time, and must not go on for ever.
const MOST_SENDS: usize = 10;

/// A put of one or more items, all or none of which are stored. Add options, and await it.
///
/// It waits while the queue is at its [capacity](crate::Queue::capacity). If it is dropped after it
/// was sent, the items may still be stored.
///
/// # Errors
///
/// - [`Full`](ErrorKind::Full) if there was no room in the time allowed.
/// - [`Unavailable`](ErrorKind::Unavailable) if no server answers. Unlike a take, a put gives up in
///   an outage, as the client's retry policy says.
/// - [`TooLarge`](ErrorKind::TooLarge) unless the items fit one request, which is 1 MB by default. Each
///   must leave about 2 KB of that for its claim and the reason for a failure.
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
            Ok(NewItem { value: recipe::encode(&engine.client, &path, value)?, path })
        };
        let items = engine.checked.clone().and_then(|()| items.map(encode).collect());
        let items = items.and_then(|items: Vec<_>| engine.check_headroom(&items).map(|()| items));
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
        let room = self.engine.admit(&items, self.patience).await;
        drop(room.map_err(|error| self.engine.naming_put(error))?);
        Ok(self.engine.creates(transaction, &items))
    }
}

impl IntoFuture for Put {
    type Output = Result<()>;
    type IntoFuture = BoxFuture<'static, Result<()>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let items = self.items?;
            if items.is_empty() {
                return Ok(());
            }
            let naming_put = |error| self.engine.naming_put(error);
            let _room = self.engine.admit(&items, self.patience).await.map_err(naming_put)?;
            self.engine.store(&items).await.map_err(naming_put)
        })
    }
}

impl fmt::Debug for Put {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Put").field("path", &self.engine.settings.path).finish_non_exhaustive()
    }
}

impl Engine {
    async fn admit(&self, items: &[NewItem], patience: Duration) -> Result<SemaphorePermit<'_>> {
        self.capacity
            .admit(&self.client, &self.settings, &self.waiting_puts, items.len(), patience)
            .await
    }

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

    /// Refuses an item that could be put, but would be too large to claim, fail or move to the dead letters.
    fn check_headroom(&self, items: &[NewItem]) -> Result<()> {
        let Some(item) = items.iter().max_by_key(|item| item.path.len() + item.value.len()) else {
            return Ok(());
        };
        let settings = &self.settings;
        let paths = item.path.len() + settings.lock_path.len() + settings.dead_letter_path.len();
        let headroom = LONGEST_REASON + 700 + 4 * paths + 8 * self.client.namespace().len();
        recipe::encode(&self.client, &item.path, vec![0; item.value.len() + headroom]).map(drop)
    }

    fn creates(&self, transaction: Transaction, items: &[NewItem]) -> Transaction {
        items.iter().fold(transaction, |transaction, item| {
            let data = self.pack(&item.value);
            transaction.create_in_mode(&item.path, data, CreateMode::PersistentSequential)
        })
    }

    fn pack(&self, value: &Bytes) -> Bytes {
        match self.settings.layout {
            Layout::Simple => value.clone(),
            _ => frame(std::slice::from_ref(value), None),
        }
    }

    async fn store(&self, items: &[NewItem]) -> Result<()> {
        let (client, path) = (&self.client, &self.settings.path);
        for _ in 0..MOST_SENDS {
            let receipt = self.current_receipt().await?;
            let outcome =
                client.commit(receipt.sign(self.creates(Transaction::new(), items))).await;
            match &outcome {
                Err(error) if error.is_outcome_unknown() => {
                    if receipt.was_applied(client).await.ok_or_else(|| error.clone())? {
                        return Ok(());
                    }
                }
                Err(error) if self.receipts.has_lost(&receipt, error) => {}
                Err(error) if error.kind() == ErrorKind::NoNode => {
                    ensure(client, path).await?;
                }
                _ => {
                    self.receipts.recycle(receipt, &outcome);
                    return match (outcome, items) {
                        (Err(error), [item]) if error.kind() == ErrorKind::Unsupported => {
                            self.store_without_receipt(item).await
                        }
                        (outcome, _) => outcome.map(drop),
                    };
                }
            }
        }
        let cause = format!("none of {MOST_SENDS} sends was applied");
        Err(Error::new(ErrorKind::Unavailable, "put", path).because(cause))
    }

    async fn current_receipt(&self) -> Result<Receipt> {
        if let Some(receipt) = self.receipts.spare(&self.client.session().await?) {
            return Ok(receipt);
        }
        let make = self.client.on_live_session("put", &self.settings.path, |session| async move {
            self.receipts.take(&session, &self.settings.lock_path).await
        });
        unless_unreachable(&self.client, "put", &self.settings.path, make).await
    }

    /// For ZooKeeper 3.4.
    async fn store_without_receipt(&self, item: &NewItem) -> Result<()> {
        let create = self.client.create(&item.path, self.pack(&item.value));
        create.mode(CreateMode::PersistentSequential).with_parents().await.map(drop)
    }
}
