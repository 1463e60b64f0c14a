//! One direction of a proxy's link. All connections share it, as they would share a cable.

use std::time::{Duration, Instant};

/// A slow link carries a message in pieces that take this long, so that it arrives gradually and
/// other connections get their turns.
const PIECE_TIME: Duration = Duration::from_millis(10);

/// Which way traffic flows through a [`Proxy`](super::Proxy).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Direction {
    /// Requests.
    ToServer,
    /// Replies and watch events.
    ToClient,
}

#[derive(Debug, Default)]
pub(super) struct Lane {
    pub(super) is_held: bool,
    pub(super) bytes_per_second: Option<u64>,
    pub(super) carried: u64,
    busy_until: Option<Instant>,
}

impl Lane {
    /// Books the lane for the next piece of a message of which `left` bytes remain. It gives the
    /// piece's length, and when its last byte is through.
    pub(super) fn book(&mut self, left: usize, now: Instant) -> (usize, Instant) {
        let Some(rate) = self.bytes_per_second.map(|rate| rate.max(1) as f64) else {
            return (left, now);
        };
        let length = left.min((rate * PIECE_TIME.as_secs_f64()).ceil() as usize);
        // A thread that overslept may catch up, or the link would be slower than it was set to be.
        let earliest = now.checked_sub(PIECE_TIME).unwrap_or(now);
        let start = self.busy_until.map_or(earliest, |busy_until| busy_until.max(earliest));
        let end = start + Duration::from_secs_f64(length as f64 / rate);
        self.busy_until = Some(end);
        (length, end)
    }
}
