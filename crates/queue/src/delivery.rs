//! What a consumer gets: an item with its decoded value, and the claim that keeps others from it.

use std::fmt;
use std::ops::Deref;
use std::panic::catch_unwind;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use zk_recipes_core::recipe::decode;
use zk_recipes_core::{Decode, Error, ErrorKind, Hold, Result, Transaction};

use crate::claim::Claim;
use crate::frame::Contents;
use crate::settings::Settings;
use crate::settle::{Failed, Fault};

/// A value from a queue, and what is known of it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Item<T> {
    /// What was put.
    pub value: T,
    /// The name of its node, which stays the same while Rust consumers retry it.
    pub name: String,
    /// Its id in an [`IdQueue`](crate::IdQueue).
    pub id: Option<String>,
    /// Its priority in a [`PriorityQueue`](crate::PriorityQueue), unless Java has requeued it.
    pub priority: Option<i32>,
    /// Its time in a [`DelayQueue`](crate::DelayQueue), unless Java has requeued it.
    pub due: Option<SystemTime>,
    /// How it has failed before. A dead letter always has this.
    pub failure: Option<Failure>,
}

/// The record of an item's failures.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Failure {
    /// How many tries have failed.
    pub count: u32,
    /// Why the last one did, in up to 1,000 bytes.
    pub reason: String,
}

impl<T: Decode> Item<T> {
    /// `None` for a node with no values, which Java's `putMulti` can make.
    pub(crate) fn decode(
        settings: &Settings,
        name: &str,
        contents: &Contents,
    ) -> Result<Option<Self>> {
        let (layout, path) = (settings.layout, settings.item(name));
        if let Some(cause) = contents.flaw {
            return Err(Error::new(ErrorKind::BadData, "decode", path).because(cause));
        }
        let Some(value) = contents.values.first() else { return Ok(None) };
        let time =
            |millis: i64| UNIX_EPOCH.checked_add(Duration::from_millis(millis.try_into().ok()?));
        let note = contents.note.clone();
        let panicked =
            || Err(Error::new(ErrorKind::BadData, "decode", &path).because("it panicked"));
        Ok(Some(Self {
            value: catch_unwind(|| decode(&path, value.clone())).unwrap_or_else(|_| panicked())?,
            name: name.to_owned(),
            id: layout.id(name).map(str::to_owned),
            priority: layout.priority(name),
            due: layout.due(name).and_then(time),
            failure: note.map(|(note, _)| Failure { count: note.count, reason: note.reason }),
        }))
    }
}

/// An item that this consumer holds. Dropping it counts as a failed try, as a crash does. To give it back at no
/// cost, as at a shutdown, call [`release`](Self::release).
///
/// It has all the methods of its [`Hold`]. Run long work through [`Hold::while_held`], since the item
/// goes to another consumer after the hold is lost.
#[must_use = "dropping a delivery counts as a failed try"]
pub struct Delivery<T> {
    pub(crate) item: Item<T>,
    pub(crate) claim: Claim,
}

impl<T> Delivery<T> {
    zk_recipes_core::forbid_clone!();

    /// What was put.
    pub fn value(&self) -> &T {
        &self.item.value
    }

    /// The value with its id, priority, due time and earlier failures.
    pub fn item(&self) -> &Item<T> {
        &self.item
    }

    /// A view to clone into other tasks.
    pub fn hold(&self) -> Hold {
        self.claim.guard.hold()
    }

    /// Removes the item from the queue.
    ///
    /// # Errors
    ///
    /// - [`HoldLost`](ErrorKind::HoldLost) if the item was no longer held. Nothing was changed.
    /// - [`Conflict`](ErrorKind::Conflict) if held items [keep vanishing](crate#beside-curator).
    /// - [`OutcomeUnknown`](ErrorKind::OutcomeUnknown) if the reply was lost, and the session with it.
    pub async fn ack(self) -> Result<()> {
        self.claim.ack(None).await
    }

    /// Removes the item and commits `transaction`, both or neither. So the transaction is applied once
    /// for the item, however often that is delivered.
    ///
    /// ```
    /// use zk_recipes_core::Transaction;
    /// use zk_recipes_queue::Queue;
    ///
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let server = zk_recipes_testkit::TestServer::start().await?;
    /// # let client = zk_recipes_core::Client::connect(server.connect_string()).await?;
    /// let orders = Queue::<String>::new(&client, "/orders");
    /// let parcels = Queue::<String>::new(&client, "/parcels");
    /// # orders.put("42").await?;
    /// let order = orders.take().await?;
    /// let ship = parcels.put(format!("parcel for {}", order.value()));
    /// order.ack_with(ship.add_to(Transaction::new()).await?).await?;
    /// # assert_eq!(parcels.pop().await?, "parcel for 42"); Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// Those of [`ack`](Self::ack), or the refusal of one of the transaction's steps. Nothing was changed then, and
    /// the try counts as failed.
    pub async fn ack_with(self, transaction: Transaction) -> Result<()> {
        self.claim.ack(Some(transaction)).await
    }

    /// Counts a failed try. The item comes back after a pause, or after its
    /// [last try](crate::Queue::max_tries) goes to the dead letters. If those are full, or it is
    /// too large for them, it keeps coming back.
    ///
    /// # Errors
    ///
    /// As for [`ack_with`](Self::ack_with).
    #[doc(alias = "nack", alias = "requeue")]
    pub fn fail(self, reason: impl fmt::Display) -> impl Future<Output = Result<Failed>> + Send {
        self.claim.fail(format!("{reason:#}"), Fault::Handler)
    }

    /// Like [`fail`](Self::fail), for an item that no further try would help.
    pub fn reject(self, reason: impl fmt::Display) -> impl Future<Output = Result<Failed>> + Send {
        self.claim.fail(format!("{reason:#}"), Fault::Final)
    }

    /// Gives the item back without counting a try, and waits until other consumers can take it.
    ///
    /// # Errors
    ///
    /// [`HoldLost`](ErrorKind::HoldLost) if it was no longer held, or [`OutcomeUnknown`](ErrorKind::OutcomeUnknown)
    /// after a lost reply. The item is given back either way, but the try may count.
    pub async fn release(self) -> Result<()> {
        self.claim.release().await
    }
}

impl<T> Deref for Delivery<T> {
    type Target = Hold;

    fn deref(&self) -> &Hold {
        &self.claim.guard
    }
}

impl<T: fmt::Debug> fmt::Debug for Delivery<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Delivery").field("item", &self.item).field("hold", &**self).finish()
    }
}
