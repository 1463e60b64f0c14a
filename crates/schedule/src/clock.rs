//! The servers' time, in milliseconds since 1970, which a write's `mtime` shows. All of a client's jobs share the last reading.
//!
//! Between readings the time is only estimated, to know when to look. It is taken for the later of what this machine's two clocks say,
//! so one that is wrong makes an instance look too early, and take a new reading. It would take both to make it late.

use std::sync::Mutex;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use zk_recipes_core::internal::{Local, lock};
use zk_recipes_core::recipe::{Instant, Scope, now, sleep, unless, wall_clock};
use zk_recipes_core::{Client, ErrorKind, Result, path};

use crate::record::CLOCK;

/// A reading that is older than this may be behind by a whole tick.
const FRESH: Duration = Duration::from_secs(1);
/// Timers stand still while the machine is suspended.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
struct Reading {
    time: i64,
    /// When its write was sent, by each clock.
    sent: Instant,
    sent_by_wall: SystemTime,
}

#[derive(Clone)]
pub(crate) struct Clock {
    client: Client,
    node: String,
    last: Local<Mutex<Option<Reading>>>,
}

impl Clock {
    pub(crate) fn new(client: &Client, job: &str) -> Self {
        Self { client: client.clone(), node: path::join(job, CLOCK), last: client.local("") }
    }

    /// Writes through `client`, which makes the job's node if it is absent.
    pub(crate) async fn read(&self, client: &Client<impl Scope>) -> Result<i64> {
        let (sent, sent_by_wall) = (now(client), wall_clock(client));
        let stat = match unless(ErrorKind::NoNode, client.set(&self.node, "").idempotent().await)? {
            Some(stat) => stat,
            None => {
                client
                    .create(&self.node, "")
                    .with_parents()
                    .or_set()
                    .idempotent()
                    .with_stat()
                    .await?
                    .stat
            }
        };
        *lock(&self.last) = Some(Reading { time: stat.mtime, sent, sent_by_wall });
        Ok(stat.mtime)
    }

    /// A time that the servers have just stamped. It takes a new reading unless the last one `is_late_enough`.
    pub(crate) async fn stamped(
        &self,
        client: &Client<impl Scope>,
        is_late_enough: impl Fn(i64) -> bool,
    ) -> Result<i64> {
        match self.fresh().filter(|reading| is_late_enough(reading.time)) {
            Some(reading) => Ok(reading.time),
            None => self.read(client).await,
        }
    }

    /// The time now, to within about a round trip.
    pub(crate) async fn now(&self, client: &Client<impl Scope>) -> Result<i64> {
        match self.fresh() {
            Some(reading) => Ok(reading.time.saturating_add(millis(now(client) - reading.sent))),
            None => self.read(client).await,
        }
    }

    /// It is 0 before the first reading.
    pub(crate) fn estimate(&self) -> i64 {
        lock(&self.last).map_or(0, |reading| {
            let by_wall =
                wall_clock(&self.client).duration_since(reading.sent_by_wall).unwrap_or_default();
            reading.time.saturating_add(millis(by_wall.max(now(&self.client) - reading.sent)))
        })
    }

    pub(crate) async fn sleep_until(&self, time: i64) {
        while let Ok(left @ 1..) = u64::try_from(time.saturating_sub(self.estimate())) {
            sleep(&self.client, Duration::from_millis(left).min(LONGEST_SLEEP)).await;
        }
    }

    fn fresh(&self) -> Option<Reading> {
        lock(&self.last).filter(|reading| now(&self.client) - reading.sent < FRESH)
    }
}

pub(crate) fn millis(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}

/// A time that a system cannot express, which only a damaged record has, counts as 1970.
pub(crate) fn system_time(millis: i64) -> SystemTime {
    UNIX_EPOCH
        .checked_add(Duration::from_millis(millis.max(0).unsigned_abs()))
        .unwrap_or(UNIX_EPOCH)
}
