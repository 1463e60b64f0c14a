//! Keeps the children of a folder within a capacity, though ZooKeeper cannot make a create depend on a count.
//!
//! A single put needs only a count that shows room, so clients that race for the last place can each get one.
//! After a count, a client may also use a small share of the room for a short time, without counting again.
//!
//! A larger batch, and any put that has to wait, *reserves* its room with a numbered ephemeral node. It then counts
//! only the reservations ahead of its own, and other puts count them all. So such puts are served in order. Each
//! reservation raises the version of their folder, which voids the shares that were worked out without it. So does
//! a client that finds the room halved.

use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::{Mutex, Semaphore, SemaphorePermit};

use super::receipt::{MOST_RECEIPTS, commit_once};
use super::{ensure, in_order};
use crate::client::{Client, Scope, Transaction};
use crate::hold::{OwnedNode, Session, unless_unreachable};
use crate::session::Local;
use crate::transport::Instant;
use crate::types::{Error, ErrorKind, Result, path, run_again, unless};

const OPERATION: &str = "put";
const SHARE_OF_ROOM: usize = 256;
const SHARE_LASTS: Duration = Duration::from_secs(2);
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// At 2^31 the server repeats numbers or makes negative ones. This leaves room for puts that are not counted.
const LAST_NUMBER: u32 = (1 << 31) - (1 << 24);

/// A folder that takes no more than so many sequential children.
#[derive(Clone, Debug)]
pub struct Capacity {
    client: Client,
    folder: String,
    /// Where its reservations and receipts go.
    parent: String,
    most: usize,
    state: Local<State>,
}

/// What the puts of one client share.
struct State {
    share: Mutex<Share>,
    in_flight: Semaphore,
    /// Only the first of the puts that wait for room asks the server.
    line: Mutex<()>,
}

/// How many more children may be put without a count.
#[derive(Default)]
struct Share {
    children: usize,
    /// What the count found.
    room: Option<usize>,
    counted_at: Instant,
    /// That of the reservations' folder.
    version: i32,
}

/// Leave to put some children, which must be kept until they are stored.
struct Room<'a> {
    /// Steps that are refused if the leave has become void.
    condition: Transaction,
    _permit: Option<SemaphorePermit<'a>>,
    _reservation: Option<OwnedNode>,
}

impl Default for State {
    fn default() -> Self {
        let in_flight = Semaphore::new(MOST_RECEIPTS as usize);
        Self { share: Mutex::default(), in_flight, line: Mutex::default() }
    }
}

impl Capacity {
    /// All who put into `folder` must give the same `parent`.
    pub fn new(client: &Client, folder: &str, parent: &str, most: usize) -> Self {
        // No path has a line break.
        let state = client.local(&format!("{folder}\n{parent}\n{most}"));
        Self { client: client.clone(), folder: folder.into(), parent: parent.into(), most, state }
    }

    /// Waits up to `patience` for room for this many `children`, and reserves none.
    pub async fn wait_for_room(&self, children: usize, patience: Duration) -> Result<()> {
        self.admit(children, patience).await.map(drop)
    }

    /// Waits likewise, and commits exactly once the steps that `create` adds.
    pub async fn put(
        &self,
        children: usize,
        patience: Duration,
        create: impl Fn(Transaction) -> Transaction,
    ) -> Result<()> {
        loop {
            let room = self.admit(children, patience).await?;
            let admitted_at = self.client.runtime().now();
            match commit_once(&self.client, create(room.condition.clone()), &self.parent).await {
                // The room is void, or the folder has gone. The next count sees to both.
                Err(error) if matches!(error.kind(), ErrorKind::NoNode | ErrorKind::BadVersion) => {
                    drop(room)
                }
                stored => return stored,
            }
            let mut share = self.state.share.lock().await;
            if share.counted_at <= admitted_at {
                share.children = 0;
            }
        }
    }

    async fn admit(&self, children: usize, patience: Duration) -> Result<Room<'_>> {
        let most = self.most;
        if children > most {
            let cause = format!("{children} items can never fit a capacity of {most}");
            return Err(self.error(ErrorKind::InvalidInput).because(cause));
        }
        if children <= (most / SHARE_OF_ROOM).max(1)
            && let Some(room) = self.admit_by_count(children).await?
        {
            return Ok(room);
        }
        let mut reserved = None;
        if children > 1 {
            let _permit = self.state.in_flight.acquire().await;
            reserved = self.reserve(children, false).await?;
        }
        if reserved.is_none() && !patience.is_zero() {
            let waiting = async {
                let _first = self.state.line.lock().await;
                self.reserve(children, true).await
            };
            reserved = match patience {
                Duration::MAX => waiting.await?,
                _ => self.client.runtime().timeout(patience, waiting).await.unwrap_or(Ok(None))?,
            };
        }
        let full = || self.error(ErrorKind::Full).because(format!("its capacity is {most}"));
        let node = reserved.ok_or_else(full)?;
        let condition = Transaction::new().delete(node.path());
        Ok(Room { condition, _reservation: Some(node), _permit: None })
    }

    async fn admit_by_count(&self, children: usize) -> Result<Option<Room<'_>>> {
        let (State { share, in_flight, .. }, runtime) = (&*self.state, self.client.runtime());
        let mut share = share.lock().await;
        let is_in_share =
            share.children >= children && runtime.now() - share.counted_at < SHARE_LASTS;
        if !is_in_share {
            // The count must include this client's own puts.
            drop(in_flight.acquire_many(MOST_RECEIPTS).await);
            let (room, mut version) = self.count(&self.client, None).await?;
            let before = share.room.unwrap_or(self.most);
            if before >= SHARE_OF_ROOM && room.leading_zeros() > before.leading_zeros() {
                // Its own share is void too if a reservation has come since the count.
                self.client.set(self.reservations(), "").idempotent().await?;
                version = version.wrapping_add(1);
            }
            *share = Share {
                children: room / SHARE_OF_ROOM,
                room: Some(room),
                counted_at: runtime.now(),
                version,
            };
            if children > share.children.max(room.min(1)) {
                return Ok(None);
            }
        }
        share.children = share.children.saturating_sub(children);
        let mut condition = Transaction::new();
        if is_in_share || children > 1 {
            condition = condition.check_version(self.reservations(), share.version);
        }
        Ok(Some(Room { condition, _permit: in_flight.acquire().await.ok(), _reservation: None }))
    }

    /// A reservation for which there is room.
    async fn reserve(&self, children: usize, may_wait: bool) -> Result<Option<OwnedNode>> {
        let attempt = |session: Session| async move {
            let reserving = self.clone().reserve_on(session.clone(), children, may_wait);
            // A put that nobody polls must not keep its room from others.
            session.drive(OPERATION, &self.folder, reserving.boxed()).await
        };
        let reserving = self.client.on_live_session(OPERATION, &self.folder, attempt);
        unless_unreachable(&self.client, OPERATION, &self.folder, reserving).await
    }

    async fn reserve_on(
        self,
        session: Session,
        children: usize,
        may_wait: bool,
    ) -> Result<Option<OwnedNode>> {
        let (client, reservations) = (session.client(), &self.reservations());
        ensure(client, reservations).await?;
        let node = session.create_sequential(reservations, &format!("{children}-"), "").await?;
        let void_shares = client.set(reservations, "").idempotent().into_future();
        let count = || self.count(client, Some(node.name()));
        let (_, (mut room, _)) = in_order(void_shares, count).await?;
        // A watch would send the whole listing, at its longest, for each child that leaves.
        let mut pauses = client.runtime().backoff(FIRST_PAUSE, LONGEST_PAUSE);
        while room < children {
            if !may_wait {
                return node.remove().await.map(|()| None);
            }
            pauses.pause().await;
            // While the folder itself is too full, the list of reservations can be spared.
            let length = ensure(client, &self.folder).await?.num_children;
            if usize::try_from(length).is_ok_and(|length| length + children <= self.most) {
                (room, _) = count().await?;
            }
        }
        Ok(Some(node))
    }

    /// The room that is left behind the reservations ahead of `own`, and the version of their folder.
    async fn count(&self, client: &Client<impl Scope>, own: Option<&str>) -> Result<(usize, i32)> {
        let reservations = &self.reservations();
        let names = || client.children(reservations).map(|names| unless(ErrorKind::NoNode, names));
        // In this order, children that replace their reservation meanwhile are counted twice, and not missed.
        let contents = || in_order(names(), || ensure(client, &self.folder));
        let (stat, (names, folder)) = in_order(ensure(client, reservations), contents).await?;
        // Its `cversion` counts the deletions of its children too.
        if folder.cversion.wrapping_add(folder.num_children).cast_unsigned() / 2 > LAST_NUMBER {
            let cause = "it is out of sequence numbers; drain it and delete its path";
            return Err(self.error(ErrorKind::Overflow).because(cause));
        }
        let names = names.unwrap_or_default();
        if own.is_some_and(|own| names.iter().all(|name| name != own)) {
            return Err(run_again(
                self.error(ErrorKind::HoldLost).because("its reservation was deleted"),
            ));
        }
        // A reservation's name ends in `-<children>-<number>`.
        let number = |name: &str| name.rsplit('-').next().map(str::to_owned);
        let ahead = names.iter().filter(|name| own.is_none_or(|own| number(name) < number(own)));
        let reserved = ahead.filter_map(|name| name.rsplit('-').nth(1)?.parse().ok());
        let used = reserved.chain(usize::try_from(folder.num_children));
        Ok((used.fold(self.most, usize::saturating_sub), stat.version))
    }

    fn reservations(&self) -> String {
        path::join(&self.parent, "reservations")
    }

    fn error(&self, kind: ErrorKind) -> Error {
        Error::new(kind, OPERATION, &self.folder)
    }
}
