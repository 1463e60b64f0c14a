//! Keeps a queue within its capacity without counting it before every put.
//!
//! After a count, a handle may use a small share of the free room for a short time. The share shrinks
//! with the room, so that near the limit each put is counted. ZooKeeper cannot make a create depend on
//! the count, so producers that race for the last places can each get one.

use std::time::Duration;

use tokio::sync::{Mutex, Semaphore, SemaphorePermit};
use zk_recipes_core::recipe::{self, Instant};
use zk_recipes_core::{Client, Error, ErrorKind, Result};

use crate::folder::{created, ensure, length};
use crate::settings::Settings;

pub(crate) const PUTS_IN_FLIGHT: u32 = 64;
const SHARE_OF_ROOM: usize = 64;
const COUNT_LASTS: Duration = Duration::from_secs(2);
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// At 2^31 the server repeats numbers or makes negative ones. This leaves room for puts that are not counted.
const LAST_NUMBER: u32 = (1 << 31) - (1 << 24);

pub(crate) struct Capacity {
    /// How many more items may be put without a count, until when, and under which capacity, since clones of a
    /// handle may have different ones.
    allowance: Mutex<(usize, Instant, usize)>,
    in_flight: Semaphore,
}

impl Capacity {
    pub(crate) fn new() -> Self {
        let in_flight = Semaphore::new(PUTS_IN_FLIGHT as usize);
        Self { allowance: Mutex::default(), in_flight }
    }

    /// Waits for room for this many items. The caller keeps the permit until they are stored.
    pub(crate) async fn admit(
        &self,
        client: &Client,
        settings: &Settings,
        line: &Mutex<()>,
        items: usize,
        patience: Duration,
    ) -> Result<SemaphorePermit<'_>> {
        let capacity = settings.capacity();
        let refusal = |kind, cause| Error::new(kind, "put", &settings.path).because(cause);
        if items > capacity {
            let cause = format!("{items} items can never fit a capacity of {capacity}");
            return Err(refusal(ErrorKind::InvalidInput, cause));
        }
        if let Some(permit) = self.try_admit(client, settings, items).await? {
            return Ok(permit);
        }
        // A watch would send the whole listing, at its longest, for each item that leaves.
        let poll = async {
            let _first = line.lock().await;
            let mut pauses = recipe::backoff(client, FIRST_PAUSE, LONGEST_PAUSE);
            loop {
                if let Some(permit) = self.try_admit(client, settings, items).await? {
                    return Ok(permit);
                }
                pauses.pause().await;
            }
        };
        let admitted = match patience {
            Duration::ZERO => None,
            Duration::MAX => Some(poll.await),
            _ => recipe::timeout(client, patience, poll).await,
        };
        admitted
            .unwrap_or_else(|| Err(refusal(ErrorKind::Full, format!("its capacity is {capacity}"))))
    }

    async fn try_admit(
        &self,
        client: &Client,
        settings: &Settings,
        items: usize,
    ) -> Result<Option<SemaphorePermit<'_>>> {
        let Self { allowance, in_flight, .. } = self;
        let mut allowance = allowance.lock().await;
        let capacity = settings.capacity();
        if allowance.0 >= items && recipe::now(client) < allowance.1 && allowance.2 == capacity {
            allowance.0 -= items;
        } else {
            // The count must include this handle's own puts.
            drop(in_flight.acquire_many(PUTS_IN_FLIGHT).await);
            let folder = ensure(client, &settings.path).await?;
            if created(folder) > LAST_NUMBER {
                let error = Error::new(ErrorKind::Overflow, "put", &settings.path);
                return Err(
                    error.because("it is out of sequence numbers; drain it and delete its path")
                );
            }
            let room = capacity.checked_sub(length(folder) + items);
            *allowance =
                (room.unwrap_or(0) / SHARE_OF_ROOM, recipe::now(client) + COUNT_LASTS, capacity);
            if room.is_none() {
                return Ok(None);
            }
        }
        Ok(in_flight.acquire().await.ok())
    }
}
