//! Decides how much may be in flight on one connection.
//!
//! A server answers a connection's requests in order, so everything in flight delays the next heartbeat.
//! Requests are therefore admitted only while their bytes, and those that their replies are expected to
//! have, fit in a window. The window grows while replies are prompt, and shrinks to what the link and
//! the server can clear in a twentieth of the session timeout. This type does no I/O and reads no clock.

use std::hash::BuildHasher;
use std::time::Duration;

use crate::transport::{Instant, Read, Request};
use crate::types::path;

/// Half of what a server takes from all its clients together before it stops reading.
const MOST_REQUESTS: usize = 500;
const SMALLEST_WINDOW: usize = 16 << 10;
const FIRST_WINDOW: usize = 64 << 10;
const LARGEST_WINDOW: usize = 8 << 20;
/// What a reply with no data costs, allowing for the server's work on it.
const SMALL_REPLY: usize = 128;
const REMEMBERED_SIZES: usize = 256;

#[derive(Debug)]
pub(super) struct Admission {
    window: usize,
    bytes_in_flight: usize,
    requests_in_flight: usize,
    timeout: Duration,
    /// When a request that was too large for the window last held up the connection for long, unless
    /// the lease has made up for that since.
    held_up: Option<Instant>,
    /// The quickest reply so far, which is taken for the round trip with nothing in the way.
    quickest: Duration,
    /// The sizes of recent replies, by the hash of the folder that was read in. Siblings tend to be alike.
    reply_sizes: Box<[(u64, usize); REMEMBERED_SIZES]>,
}

/// One admitted request's share of the window.
#[derive(Debug)]
pub(super) struct Share {
    request_bytes: usize,
    pub(super) expected_bytes: usize,
    /// All that was in flight once it had been admitted.
    load: usize,
    /// For a read: where its size is remembered, and how many nodes it reads.
    read: Option<(u64, usize)>,
    is_holding: bool,
}

impl Admission {
    pub(super) fn new(session_timeout: Duration) -> Self {
        Self {
            window: FIRST_WINDOW,
            bytes_in_flight: 0,
            requests_in_flight: 0,
            timeout: session_timeout,
            held_up: None,
            quickest: Duration::MAX,
            reply_sizes: Box::new([(0, 0); REMEMBERED_SIZES]),
        }
    }

    pub(super) fn window(&self) -> usize {
        self.window
    }

    pub(super) fn idle_round_trip(&self) -> Duration {
        self.quickest
    }

    /// What `request` would take. With a lease at stake, a reply of unknown size is taken to be large.
    /// `is_own` says that a read is of a node which the client has just made.
    pub(super) fn share_of(&self, request: &Request, is_own: bool, is_holding: bool) -> Share {
        let read = match request {
            // The client's own new nodes are small, and each may have a folder of its own.
            Request::Get(..) if is_own => Some((key(Read::Data, "own"), 1)),
            Request::Get(path, _) => Some((key(Read::Data, path::split(path).0), 1)),
            Request::Children(path, _) => Some((key(Read::Children, path::split(path).0), 1)),
            Request::MultiRead(read, paths) => Some((key(*read, ""), paths.len().max(1))),
            _ => None,
        };
        let reply_bytes = read.map_or(0, |(key, nodes)| match self.reply_sizes[slot(key)] {
            (known, size) if known == key => size * nodes,
            _ if is_holding => self.window * 2 / 3,
            _ => self.window / 16,
        });
        let request_bytes = request.size();
        let expected_bytes = request_bytes + reply_bytes.max(SMALL_REPLY);
        Share {
            request_bytes,
            expected_bytes,
            load: self.bytes_in_flight + expected_bytes,
            read,
            is_holding,
        }
    }

    pub(super) fn has_room_for(&self, share: &Share) -> bool {
        if share.expected_bytes <= self.window {
            return self.requests_in_flight < MOST_REQUESTS && share.load <= self.window;
        }
        // It goes alone. A lease can ride out one slow reply, but not one after another.
        self.requests_in_flight == 0 && !(share.is_holding && self.held_up.is_some())
    }

    /// Takes note that the lease now lasts `until` then.
    pub(super) fn note_lease(&mut self, until: Instant) {
        self.held_up.take_if(|held_up| until - *held_up > self.timeout * 3 / 4);
    }

    pub(super) fn admit(&mut self, share: &Share) {
        self.requests_in_flight += 1;
        self.bytes_in_flight += share.expected_bytes;
    }

    /// Frees a share, and learns from its reply, which had `reply_bytes` unless it was a refusal.
    pub(super) fn complete(
        &mut self,
        share: &Share,
        reply_bytes: Option<usize>,
        sent: Instant,
        now: Instant,
    ) {
        self.requests_in_flight -= 1;
        self.bytes_in_flight -= share.expected_bytes;
        if let Some((key, nodes)) = share.read {
            let (known, size) = &mut self.reply_sizes[slot(key)];
            // One large reply is remembered for a while, and one small one does not make it forgotten.
            let faded = if *known == key { *size - *size / 8 } else { 0 };
            (*known, *size) = (key, faded.max(reply_bytes.unwrap_or(0) / nodes));
        }
        let bytes = share.request_bytes + reply_bytes.unwrap_or(0).max(SMALL_REPLY);
        self.quickest = self.quickest.min(now - sent);
        // The target is the wait behind other requests that a heartbeat can afford.
        let (waited, target) = ((now - sent) - self.quickest, self.timeout / 20);
        if waited > target {
            let cleared = share.load.max(bytes) as f64 * target.div_duration_f64(waited);
            self.window = self.window.min(cleared as usize).max(SMALLEST_WINDOW);
            if bytes > self.window && waited > self.timeout / 12 {
                self.held_up = Some(now);
            }
        } else if waited < target / 2 && share.load >= self.window / 2 {
            self.window = (self.window + bytes).min(LARGEST_WINDOW);
        }
    }
}

fn key(read: Read, folder: &str) -> u64 {
    rustc_hash::FxBuildHasher.hash_one((read, folder))
}

fn slot(key: u64) -> usize {
    key as usize % REMEMBERED_SIZES
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(10);

    /// Reads nodes of one size without pause over a link with a round trip of 2 ms. Gives the longest
    /// that any reply took, and the share of the link's speed that was used.
    fn saturate(bytes_a_second: f64, node_size: usize) -> (Duration, f64) {
        let (mut admission, request) = (Admission::new(TIMEOUT), Request::Get("/a/b".into(), None));
        let (mut now, mut link_free, mut longest) = (0.0_f64, 0.0_f64, Duration::ZERO);
        let mut in_flight = VecDeque::new();
        for _ in 0..20_000 {
            loop {
                let share = admission.share_of(&request, false, true);
                if !admission.has_room_for(&share) {
                    break;
                }
                admission.admit(&share);
                link_free = link_free.max(now + 0.002) + node_size as f64 / bytes_a_second;
                in_flight.push_back((share, now, link_free));
            }
            let (share, sent, answered) = in_flight.pop_front().unwrap();
            let latency = Duration::from_secs_f64(answered - sent);
            let at = |seconds| Instant::from_start(Duration::from_secs_f64(seconds));
            admission.complete(&share, Some(node_size), at(sent), at(answered));
            admission.note_lease(at(answered) + TIMEOUT);
            (now, longest) = (answered, longest.max(latency));
        }
        (longest, 20_000.0 * node_size as f64 / now / bytes_a_second)
    }

    #[test]
    fn a_link_is_kept_busy_with_only_a_short_wait_on_it() {
        for speed in [300e3, 1.25e6, 20e6] {
            for size in [200, 10_000, 100_000] {
                let (longest, used) = saturate(speed, size);
                assert!(
                    longest < TIMEOUT / 8 && used > 0.9,
                    "{speed}, {size}: {longest:?}, {used}"
                );
            }
        }
    }
}
