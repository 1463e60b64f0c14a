//! The typed handle on a queue: its options, the puts of each kind, and the ways to take.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use scopeguard::ScopeGuard;
use zk_recipes_core::recipe::{unless, unless_unreachable, wall_clock, within};
use zk_recipes_core::{Bytes, Client, Decode, Encode, Error, ErrorKind, Result};

use crate::claim::Claim;
use crate::engine::Engine;
use crate::layout::{self, LONGEST_ID, due_millis, since_1970};
use crate::settings::Settings;
use crate::settle::Fault;
use crate::take::Uncounted;
use crate::{ById, ByPriority, Delayed, Delivery, Fifo, Item, Kind, Put, Simple};

/// The reason for the failure of a try that was neither acknowledged, failed nor released.
pub(crate) const UNANSWERED: &str =
    "its consumer crashed, lost its claim, or dropped it without an answer";

/// A queue of `T`s, first in, first out unless `K` says otherwise. The [crate's page](crate) has an
/// example, and says what it promises.
///
/// `T` is any type that core can [`Encode`] and [`Decode`]: `String`, bytes, or `Json<YourType>` with the
/// `json` feature.
///
/// Keep the handle, and clone it into tasks: clones share what they know of the backlog, while a new
/// handle has to list it again. An option that is set on a clone applies to that clone alone, and it goes on sharing.
/// Making a handle sends nothing, and options that make no sense are reported by each call as
/// [`InvalidInput`](ErrorKind::InvalidInput).
#[doc(alias = "DistributedQueue", alias = "QueueBuilder")]
pub struct Queue<T, K = Fifo> {
    pub(crate) engine: Arc<Engine>,
    types: PhantomData<fn(T, K) -> T>,
}

/// A [`Queue`] that delivers the item with the lowest number first.
#[doc(alias = "DistributedPriorityQueue")]
pub type PriorityQueue<T> = Queue<T, ByPriority>;

/// A [`Queue`] that delivers each item once its time has come.
#[doc(alias = "DistributedDelayQueue")]
pub type DelayQueue<T> = Queue<T, Delayed>;

/// A [`Queue`] whose items can be removed by id.
#[doc(alias = "DistributedIdQueue")]
pub type IdQueue<T> = Queue<T, ById>;

/// A [`Queue`] whose nodes hold the bare values.
#[doc(alias = "SimpleDistributedQueue")]
pub type SimpleQueue<T> = Queue<T, Simple>;

/// # Options
impl<T, K: Kind> Queue<T, K> {
    /// The queue whose items are the children of `path`.
    pub fn new(client: &Client, path: impl AsRef<str>) -> Self {
        Self::of(client, Settings::new(K::LAYOUT, path.as_ref().to_owned()))
    }

    /// Where consumers claim items. The default is `<path>-locks`. All consumers of a queue, in any
    /// language, must use the same one, and no other queue may. Producers keep receipts and reservations there.
    ///
    /// Set it before you clone or use the handle. Clones share what they know of the claims, so one that is given
    /// another lock path fails each call with [`InvalidInput`](ErrorKind::InvalidInput).
    #[must_use]
    pub fn lock_path(self, path: impl AsRef<str>) -> Self {
        let mut settings = self.engine.settings.clone();
        let old = std::mem::replace(&mut settings.lock_path, path.as_ref().to_owned());
        if Arc::strong_count(&self.engine) == 1 && Arc::strong_count(&self.engine.shared) == 1 {
            // What it may have learnt of the claims at the old path no longer applies.
            return Self::of(&self.engine.client, settings);
        }
        settings.has_lock_path_conflict |= settings.lock_path != old;
        self.with(|it| *it = settings)
    }

    /// Where failed items end up. The default is `<path>-dead`.
    #[must_use]
    pub fn dead_letter_path(self, path: impl AsRef<str>) -> Self {
        self.with(|settings| settings.dead_letter_path = path.as_ref().to_owned())
    }

    /// The length at which puts wait. Up to 100 clients that race can pass it by one item each.
    ///
    /// The [default](crate) keeps the listing under the 1 MB that Java can read.
    #[must_use]
    #[doc(alias = "maxItems")]
    pub fn capacity(self, items: usize) -> Self {
        self.with(|settings| settings.capacity = Some(items))
    }

    /// How many tries an item gets. If the last one fails, it goes to the dead letters. The default is 5.
    #[must_use]
    pub fn max_tries(self, tries: u32) -> Self {
        self.with(|settings| settings.max_tries = tries)
    }

    /// The pause after an item's first failure, which doubles with each further one up to `longest`.
    /// The defaults are a second and a minute.
    #[must_use]
    pub fn retry_pause(self, first: Duration, longest: Duration) -> Self {
        self.with(|settings| (settings.first_pause, settings.longest_pause) = (first, longest))
    }

    /// Lets nothing pass the first item until it is acknowledged or dead: not while another consumer holds it, nor
    /// while it waits for a retry. Set it on all consumers; Java's do not know of it. A more urgent item that is put
    /// later becomes the first at once. A first item that dies lets the next go on, so raise [`max_tries`](Self::max_tries) if none
    /// may be skipped.
    ///
    /// Clones from before this call do not share what the handle knows from now on.
    #[must_use]
    pub fn strict_order(self) -> Self {
        Self::of(&self.engine.client, Settings { is_strict: true, ..self.engine.settings.clone() })
    }

    fn with(self, change: impl FnOnce(&mut Settings)) -> Self {
        let mut settings = self.engine.settings.clone();
        change(&mut settings);
        let engine =
            Engine::sharing(&self.engine.client, settings, Arc::clone(&self.engine.shared));
        Self { engine: Arc::new(engine), types: PhantomData }
    }

    fn of(client: &Client, settings: Settings) -> Self {
        Self { engine: Arc::new(Engine::new(client, settings)), types: PhantomData }
    }
}

/// # Looking
impl<T, K: Kind> Queue<T, K> {
    /// The parent of its items.
    pub fn path(&self) -> &str {
        &self.engine.settings.path
    }

    /// How many items it has, whether they are free, held or not due yet. A node from Java's `putMulti`
    /// counts as one.
    pub async fn len(&self) -> Result<usize> {
        self.engine.checked.clone()?;
        let stat = self.engine.client.exists(self.path()).await?;
        Ok(stat.and_then(|it| it.num_children.try_into().ok()).unwrap_or(0))
    }

    /// Whether [`len`](Self::len) is 0.
    pub async fn is_empty(&self) -> Result<bool> {
        Ok(self.len().await? == 0)
    }

    /// The queue of this one's failed items, each with its [`failure`](Item::failure), and its id,
    /// priority or time. The values are bytes, as some may be there because they do not decode.
    pub fn dead_letters(&self) -> Queue<Bytes, K::DeadLetters> {
        Queue::of(&self.engine.client, self.engine.settings.dead_letters())
    }
}

/// # Taking
impl<T: Decode, K: Kind> Queue<T, K> {
    /// Waits for an item, and claims it. It waits through disconnects and expired sessions, and may be
    /// dropped at any point.
    ///
    /// # Errors
    ///
    /// [`Closed`](ErrorKind::Closed), or [`NotAuthorized`](ErrorKind::NotAuthorized) or
    /// [`TooLarge`](ErrorKind::TooLarge) for an item that this client cannot claim. The handle then
    /// passes over that item for a minute. [`QuotaExceeded`](ErrorKind::QuotaExceeded) if a quota of nodes is full
    /// and covers the lock path too. [`pop`](Self::pop) works even then.
    pub async fn take(&self) -> Result<Delivery<T>> {
        self.wait_for_next().await.map(delivery)
    }

    /// Like [`take`](Self::take), but after `limit` makes one last try, so even a short limit gets a free item. It then
    /// fails with [`Timeout`](ErrorKind::Timeout), or [`Unavailable`](ErrorKind::Unavailable) if no server answers.
    pub async fn take_timeout(&self, limit: Duration) -> Result<Delivery<T>> {
        let (client, path) = (&self.engine.client, self.path());
        if !limit.is_zero() {
            let taken = within(client, limit, "take", path, self.take()).await;
            if let Some(delivery) = unless(ErrorKind::Timeout, taken)? {
                return Ok(delivery);
            }
        }
        let none = || Error::new(ErrorKind::Timeout, "take", path).because("no item is free");
        self.try_take().await?.ok_or_else(none)
    }

    /// Like [`take`](Self::take), but gives `None` if no item is free and due, and
    /// [`Unavailable`](ErrorKind::Unavailable) if no server answers.
    #[doc(alias = "poll")]
    pub async fn try_take(&self) -> Result<Option<Delivery<T>>> {
        let next = unless_unreachable(&self.engine.client, "take", self.path(), self.next(false));
        Ok(next.await?.map(delivery))
    }

    /// Waits for an item, and removes it before giving its value: delivery at most once. The item is
    /// lost if the process dies before its work is done, or if this future is dropped while it acks.
    ///
    /// # Errors
    ///
    /// Those of [`take`](Self::take), and [`OutcomeUnknown`](ErrorKind::OutcomeUnknown) if an item may
    /// have been lost.
    pub async fn pop(&self) -> Result<T> {
        let popping = async {
            loop {
                let (item, claim) = self.wait_for_next().await?;
                if Claim::pop(claim).await? {
                    return Ok::<_, Error>(item.value);
                }
            }
        };
        let full = match popping.await {
            Err(error) if error.kind() == ErrorKind::QuotaExceeded => error,
            popped => return popped,
        };
        self.engine.pop_without_claim().await?.ok_or(full)
    }

    /// The first item, even if it is held or not due, without claiming it. This lists the whole queue.
    ///
    /// # Errors
    ///
    /// [`BadData`](ErrorKind::BadData) if it does not decode.
    #[doc(alias = "element")]
    pub async fn peek(&self) -> Result<Option<Item<T>>> {
        self.engine.peek().await
    }

    pub(crate) async fn wait_for_next(&self) -> Result<(Item<T>, Uncounted)> {
        loop {
            if let Some(next) = self.next(true).await? {
                return Ok(next);
            }
        }
    }

    /// The next item that can be delivered. It disposes of those on the way that cannot.
    async fn next(&self, may_wait: bool) -> Result<Option<(Item<T>, Uncounted)>> {
        while let Some(claim) = self.engine.next(may_wait).await? {
            let flaw =
                match Item::decode(&self.engine.settings, &claim.pick.key.name, &claim.contents) {
                    Ok(Some(_)) if claim.contents.is_unanswered => {
                        Some((UNANSWERED.to_owned(), Fault::Unanswered))
                    }
                    Ok(Some(item)) => return Ok(Some((item, claim))),
                    Ok(None) => None,
                    Err(error) => Some((error.to_string(), Fault::Final)),
                };
            let claim = ScopeGuard::into_inner(claim);
            let disposed = match flaw {
                Some((reason, fault)) => claim.fail(reason, fault).await.map(drop),
                None => claim.ack(None).await,
            };
            disposed
                .or_else(|error| if concerns_one_item(&error) { Ok(()) } else { Err(error) })?;
        }
        Ok(None)
    }
}

fn delivery<T>((item, claim): (Item<T>, Uncounted)) -> Delivery<T> {
    Delivery { item, claim: ScopeGuard::into_inner(claim) }
}

macro_rules! plain_puts {
    ($($kind:ty),*) => {$(
        impl<T: Encode> Queue<T, $kind> {
            /// Adds an item at the end.
            pub fn put(&self, value: impl Into<T>) -> Put {
                self.put_all([value])
            }

            /// Adds several items at the end, all or none, in one request.
            #[doc(alias = "putMulti")]
            pub fn put_all(&self, values: impl IntoIterator<Item = impl Into<T>>) -> Put {
                let stem = self.engine.settings.layout.prefix();
                Put::new(&self.engine, values.into_iter().map(|it| (it.into(), Ok(stem.into()))))
            }
        }
    )*};
}

plain_puts!(Fifo, Simple);

impl<T: Encode> PriorityQueue<T> {
    /// Adds an item behind those with the same or a lower number.
    pub fn put(&self, value: impl Into<T>, priority: i32) -> Put {
        self.put_all([(value, priority)])
    }

    /// Adds several items with their priorities, all or none, in one request.
    pub fn put_all(&self, items: impl IntoIterator<Item = (impl Into<T>, i32)>) -> Put {
        let items = items.into_iter();
        Put::new(&self.engine, items.map(|(it, rank)| (it.into(), Ok(layout::priority_stem(rank)))))
    }
}

impl<T: Encode> DelayQueue<T> {
    /// Adds an item that is due at this time. A simulation has a clock of its own, which
    /// [`wall_clock`](zk_recipes_core::recipe::wall_clock) reads.
    pub fn put(&self, value: impl Into<T>, due: SystemTime) -> Put {
        self.put_all([(value, due)])
    }

    /// Adds an item that is due after this long.
    pub fn put_after(&self, value: impl Into<T>, delay: Duration) -> Put {
        let now = since_1970(wall_clock(&self.engine.client));
        let stem = layout::due_stem(due_millis(now.saturating_add(delay)));
        Put::new(&self.engine, std::iter::once((value.into(), Ok(stem))))
    }

    /// Adds several items with their times, all or none, in one request.
    pub fn put_all(&self, items: impl IntoIterator<Item = (impl Into<T>, SystemTime)>) -> Put {
        let stem = |due| Ok(layout::due_stem(due_millis(since_1970(due))));
        Put::new(&self.engine, items.into_iter().map(|(it, due)| (it.into(), stem(due))))
    }
}

impl<T: Encode> IdQueue<T> {
    /// Adds an item at the end. Several may have the same id.
    ///
    /// As in Curator, `/` and `|` in an id become `_`, and that is the id to remove it by. An id may have up to 64 bytes, or more if you set
    /// the [capacity](Self::capacity).
    pub fn put(&self, value: impl Into<T>, id: &str) -> Put {
        self.put_all([(value, id)])
    }

    /// Adds several items with their ids, all or none, in one request.
    pub fn put_all(&self, items: impl IntoIterator<Item = (impl Into<T>, impl AsRef<str>)>) -> Put {
        Put::new(
            &self.engine,
            items.into_iter().map(|(it, id)| (it.into(), self.stem(id.as_ref()))),
        )
    }

    fn stem(&self, id: &str) -> Result<String> {
        let flaw = if id.is_empty() {
            "an id cannot be empty".to_owned()
        } else if id.len() > LONGEST_ID && self.engine.settings.capacity.is_none() {
            format!(
                "an id of over {LONGEST_ID} bytes needs a capacity at which Java can list the queue"
            )
        } else {
            return Ok(layout::id_stem(id));
        };
        Err(Error::new(ErrorKind::InvalidInput, "put", self.path()).because(flaw))
    }
}

impl<T> IdQueue<T> {
    /// Removes the items with this id that no consumer holds, and gives their number. This lists the
    /// whole queue.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](ErrorKind::InvalidInput) for an id with `/` or `|`, which cannot be told from one with `_`.
    /// After any other error, some may have been removed.
    pub async fn remove(&self, id: &str) -> Result<usize> {
        self.engine.remove(id).await
    }
}

impl<T, K> Clone for Queue<T, K> {
    fn clone(&self) -> Self {
        Self { engine: Arc::clone(&self.engine), types: PhantomData }
    }
}

impl<T, K> fmt::Debug for Queue<T, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Queue").field(&self.engine.settings).finish()
    }
}

pub(crate) fn concerns_one_item(error: &Error) -> bool {
    use ErrorKind::{HoldLost, NoNode, OutcomeUnknown, SessionLost, TooLarge};
    matches!(error.kind(), HoldLost | NoNode | OutcomeUnknown | SessionLost | TooLarge)
}
