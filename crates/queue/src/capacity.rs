//! Keeps a queue within its capacity, though ZooKeeper cannot make a create depend on a count.
//!
//! A single put needs only a count that shows room, so producers that race for the last place can each get one.
//! After a count, a handle may also use a small share of the room for a short time, without counting again.
//!
//! A larger batch, and any put that has to wait, *reserves* its room with a numbered ephemeral node. It then counts
//! only the reservations ahead of its own, and other puts count them all. So such puts are served in order. Each
//! reservation raises the version of their folder, which voids the shares that were worked out without it.

use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::{Mutex, Semaphore, SemaphorePermit};
use zk_recipes_core::internal::{MOST_RECEIPTS, ensure, in_order};
use zk_recipes_core::recipe::{
    self, Instant, OwnedNode, Scope, Session, run_again, unless, unless_unreachable,
};
use zk_recipes_core::{Client, Error, ErrorKind, Result, Stat, Transaction};

use crate::settings::Settings;

const SHARE_OF_ROOM: usize = 256;
const SHARE_LASTS: Duration = Duration::from_secs(2);
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// At 2^31 the server repeats numbers or makes negative ones. This leaves room for puts that are not counted.
const LAST_NUMBER: u32 = (1 << 31) - (1 << 24);

pub(crate) struct Capacity {
    share: Mutex<Share>,
    in_flight: Semaphore,
}

/// How many more items may be put without a count, and on what conditions.
#[derive(Default)]
struct Share {
    items: usize,
    until: Instant,
    /// Clones of a handle may have different ones.
    capacity: usize,
    /// That of the reservations' folder.
    version: i32,
}

/// Leave to put some items, which must be kept until they are stored.
pub(crate) struct Room<'a> {
    /// Steps that are refused if the leave has become void.
    pub(crate) condition: Transaction,
    _permit: Option<SemaphorePermit<'a>>,
    _reservation: Option<OwnedNode>,
}

impl Capacity {
    pub(crate) fn new() -> Self {
        Self { share: Mutex::default(), in_flight: Semaphore::new(MOST_RECEIPTS as usize) }
    }

    /// Waits for room for this many items.
    pub(crate) async fn admit(
        &self,
        client: &Client,
        settings: &Settings,
        line: &Mutex<()>,
        items: usize,
        patience: Duration,
    ) -> Result<Room<'_>> {
        let (capacity, path) = (settings.capacity(), &settings.path);
        let refusal = |kind, cause| Error::new(kind, "put", path).because(cause);
        if items > capacity {
            let cause = format!("{items} items can never fit a capacity of {capacity}");
            return Err(refusal(ErrorKind::InvalidInput, cause));
        }
        if items <= (capacity / SHARE_OF_ROOM).max(1)
            && let Some(room) = self.admit_by_count(client, settings, items).await?
        {
            return Ok(room);
        }
        let reserve = async |may_wait| {
            let attempt = |session: Session| async move {
                // A put that nobody polls must not keep its room from others.
                session
                    .drive(
                        "put",
                        path,
                        reserve(session.clone(), settings.clone(), items, may_wait).boxed(),
                    )
                    .await
            };
            unless_unreachable(client, "put", path, client.on_live_session("put", path, attempt))
                .await
        };
        let mut reserved = None;
        if items > 1 {
            let _permit = self.in_flight.acquire().await;
            reserved = reserve(false).await?;
        }
        if reserved.is_none() && !patience.is_zero() {
            let waiting = async {
                let _first = line.lock().await;
                reserve(true).await
            };
            reserved = match patience {
                Duration::MAX => waiting.await?,
                _ => recipe::timeout(client, patience, waiting).await.unwrap_or(Ok(None))?,
            };
        }
        let node = reserved
            .ok_or_else(|| refusal(ErrorKind::Full, format!("its capacity is {capacity}")))?;
        Ok(Room {
            condition: Transaction::new().delete(node.path()),
            _reservation: Some(node),
            _permit: None,
        })
    }

    /// Gives up a share that was worked out before `time`.
    pub(crate) async fn void_share(&self, time: Instant) {
        let mut share = self.share.lock().await;
        share.items *= usize::from(share.until > time + SHARE_LASTS);
    }

    async fn admit_by_count(
        &self,
        client: &Client,
        settings: &Settings,
        items: usize,
    ) -> Result<Option<Room<'_>>> {
        let (mut share, capacity) = (self.share.lock().await, settings.capacity());
        let is_in_share =
            share.items >= items && recipe::now(client) < share.until && share.capacity == capacity;
        if !is_in_share {
            // The count must include this handle's own puts.
            drop(self.in_flight.acquire_many(MOST_RECEIPTS).await);
            let (room, version) = count(client, settings, None).await?.unwrap_or_default();
            *share = Share {
                items: room / SHARE_OF_ROOM,
                until: recipe::now(client) + SHARE_LASTS,
                capacity,
                version,
            };
            if items > share.items.max(room.min(1)) {
                return Ok(None);
            }
        }
        share.items = share.items.saturating_sub(items);
        let mut condition = Transaction::new();
        if is_in_share || items > 1 {
            condition = condition.check_version(settings.reservations(), share.version);
        }
        Ok(Some(Room {
            condition,
            _permit: self.in_flight.acquire().await.ok(),
            _reservation: None,
        }))
    }
}

pub(crate) fn length(folder: Stat) -> usize {
    folder.num_children.try_into().unwrap_or(0)
}

/// A reservation for which there is room.
async fn reserve(
    session: Session,
    settings: Settings,
    items: usize,
    may_wait: bool,
) -> Result<Option<OwnedNode>> {
    let (client, folder) = (session.client(), &settings.reservations());
    ensure(client, folder).await?;
    let node = session.create_sequential(folder, &format!("{items}-"), "").await?;
    let void_shares = client.set(folder, "").idempotent().into_future();
    let (_, mut counted) =
        in_order(void_shares, || count(client, &settings, Some(node.name()))).await?;
    // A watch would send the whole listing, at its longest, for each item that leaves.
    let mut pauses = recipe::backoff(client, FIRST_PAUSE, LONGEST_PAUSE);
    loop {
        let deleted = || run_again(Error::new(ErrorKind::HoldLost, "put", node.path()));
        if counted.ok_or_else(deleted)?.0 >= items {
            return Ok(Some(node));
        } else if !may_wait {
            return node.remove().await.map(|()| None);
        }
        pauses.pause().await;
        counted = count(client, &settings, Some(node.name())).await?;
    }
}

/// The room that is left behind the reservations ahead of `own`, and their folder's version. `None` if `own` has gone.
async fn count(
    client: &Client<impl Scope>,
    settings: &Settings,
    own: Option<&str>,
) -> Result<Option<(usize, i32)>> {
    let folder = &settings.reservations();
    let names = || client.children(folder).map(|names| unless(ErrorKind::NoNode, names));
    // In this order, items that replace their reservation meanwhile are counted twice, and not missed.
    let contents = || in_order(names(), || ensure(client, &settings.path));
    let (reservations, (names, queue)) = in_order(ensure(client, folder), contents).await?;
    // Its `cversion` counts the deletions of its children too.
    if queue.cversion.wrapping_add(queue.num_children).cast_unsigned() / 2 > LAST_NUMBER {
        let error = Error::new(ErrorKind::Overflow, "put", &settings.path);
        return Err(error.because("it is out of sequence numbers; drain it and delete its path"));
    }
    let names = names.unwrap_or_default();
    let number = |name: &str| name.rsplit('-').next().map(str::to_owned);
    let ahead = names.iter().filter(|name| own.is_none_or(|own| number(name) < number(own)));
    let reserved = ahead.filter_map(|name| name.rsplit('-').nth(1)?.parse().ok());
    let room =
        reserved.fold(settings.capacity().saturating_sub(length(queue)), usize::saturating_sub);
    Ok(own
        .is_none_or(|own| names.iter().any(|name| name == own))
        .then_some((room, reservations.version)))
}
