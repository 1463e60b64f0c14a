//! How long a session is certain to live. These types do no I/O and read no clock: they are told of
//! each exchange with the server and of the time. `docs/sessions.md` has the proof as a timeline.
//!
//! The leader expires a session T after it last heard of it. It hears of a follower's clients only when
//! that follower answers its ping, which it sends at least every T/4. A follower can lose its note of one
//! request in the instant of such a report. So two answered requests in a row, of which the first was sent
//! at `t`, prove the session until `t + T` once two more exchanges on the same connection show that the
//! follower's report has arrived:
//!
//! 1. One that passes through the leader, sent a ping period after those answers. A ping was queued
//!    ahead of its reply, so the follower has sent its report by then.
//! 2. A write, sent after that. It follows the report to the leader, and its acknowledgement shows that
//!    the session had not been closed yet, and that this leader still had a quorum.
//!
//! An observer may report to a follower, which reports to the leader, and then both steps are needed
//! twice.
//!
//! A report that comes too late saves nothing, though the write behind it may succeed: the leader picks all
//! the sessions that are due, and then closes them one by one. So a report counts at once only if it is
//! known to have arrived before the time that the one before it had bought. After a gap, only a write that
//! is sent when the leader has had time to close the session shows that it was not picked.

use std::collections::VecDeque;
use std::time::Duration;

use crate::transport::Instant;

/// How far an answered request is known to have travelled. Each implies those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Reach {
    /// A read, which the client's own server answers.
    Server,
    /// A sync, which the leader answers, or a server that wrongly believes that it leads.
    Leader,
    /// A write, which a quorum has logged.
    Quorum,
}

/// The time within which the leader pings each follower. It does so every half tick, and T is at least
/// two ticks. A fiftieth of T is added because its loop runs a little late.
fn ping_period(timeout: Duration) -> Duration {
    timeout / 4 + timeout / 50
}

/// The time within which the leader closes a session that it has picked for expiry. With 10,000 due together,
/// that took half a second. Two heartbeats fit in this exactly.
fn closing_time(timeout: Duration) -> Duration {
    ping_period(timeout)
}

/// The part of T that is promised. The rest allows for a clock that runs slower than the leader's.
fn promised(timeout: Duration) -> Duration {
    timeout - timeout / 20
}

/// Follows the exchanges on one connection, and says when they prove the session for longer.
#[derive(Debug)]
pub(super) struct Proof {
    timeout: Duration,
    steps: Vec<Step>,
    /// When the last request that was answered had been sent.
    last_sent: Option<Instant>,
    /// Until when the reports that have arrived keep the leader from picking the session, if it has not yet.
    reported_until: Instant,
    /// A write that is sent before this may succeed on a session that was picked in a gap between reports.
    trusted_from: Instant,
}

/// The start of a connection.
#[derive(Clone, Copy, Debug)]
pub(super) struct Handshake {
    pub(super) sent: Instant,
    pub(super) answered: Instant,
    /// Until when the session was certain to live before it.
    pub(super) lease: Instant,
}

/// Until when a session is certain to live that was asked for at `asked`, and that nothing has extended.
pub(super) fn first_lease(timeout: Duration, asked: Instant) -> Instant {
    asked + promised(timeout)
}

#[derive(Debug)]
struct Step {
    /// How far its request must travel.
    reach: Reach,
    /// How long after the answer to the step before its request must be sent.
    wait: Duration,
    /// Proofs that have come as far as this step, oldest first.
    passed: VecDeque<Progress>,
}

#[derive(Clone, Copy, Debug)]
struct Progress {
    /// When the request that began this proof was sent.
    began: Instant,
    /// When its latest step was answered.
    answered: Instant,
}

impl Proof {
    /// `hops` is the most servers that a report of the session has to leave on its way to the leader.
    pub(super) fn new(timeout: Duration, hops: usize, handshake: Handshake) -> Self {
        let Handshake { sent: began, answered, lease } = handshake;
        let step = |reach, wait| Step { reach, wait, passed: VecDeque::new() };
        let mut steps = vec![step(Reach::Server, Duration::ZERO)];
        for hop in 1..=hops {
            let mut reported = step(Reach::Leader, ping_period(timeout));
            // A handshake goes straight to the leader, so it lacks only the final write.
            reported.passed.extend((hop == hops).then_some(Progress { began, answered }));
            steps.extend([reported, step(Reach::Leader, Duration::ZERO)]);
        }
        let trusted_from = Instant::default();
        let mut proof =
            Self { timeout, steps, last_sent: None, reported_until: lease, trusted_from };
        proof.note_report(began, answered);
        proof
    }

    /// Takes note of an exchange. If that completes a proof, it gives the time until which the session
    /// is now certain to live. `sent` may be too early and `answered` too late, but not the reverse.
    pub(super) fn record(
        &mut self,
        reach: Reach,
        sent: Instant,
        answered: Instant,
    ) -> Option<Instant> {
        let (timeout, last) = (self.timeout, self.steps.len() - 1);
        let mut proven = None;
        // Backwards, so that one exchange cannot serve as two steps of the same proof.
        for index in (1..=last).rev() {
            let Step { reach: needed, wait, .. } = self.steps[index];
            if reach < needed {
                continue;
            }
            let Some(began) = self.steps[index - 1].newest_ready(sent, wait) else { continue };
            if index == last {
                self.note_report(began, answered);
                let is_proof = reach == Reach::Quorum && sent >= self.trusted_from;
                proven = is_proof.then(|| began + promised(timeout));
            } else {
                self.steps[index].pass(Progress { began, answered }, timeout);
            }
        }
        if let Some(began) = self.last_sent.replace(sent) {
            self.steps[0].pass(Progress { began, answered }, timeout);
        }
        proven
    }

    /// Takes note that the leader has heard of the session at some time between `began` and `answered`.
    fn note_report(&mut self, began: Instant, answered: Instant) {
        if answered >= self.reported_until {
            self.trusted_from = answered + closing_time(self.timeout);
        }
        self.reported_until = self.reported_until.max(began + promised(self.timeout));
    }
}

impl Step {
    /// The start of the newest proof that a request sent at `sent` can continue. Older ones are dropped.
    fn newest_ready(&mut self, sent: Instant, wait: Duration) -> Option<Instant> {
        let ready = self.passed.partition_point(|progress| progress.answered + wait <= sent);
        self.passed.drain(..ready.checked_sub(1)?);
        self.passed.front().map(|progress| progress.began)
    }

    /// A busy client would have a proof under way for each request, so only 200 in each T are kept.
    fn pass(&mut self, progress: Progress, timeout: Duration) {
        if self.passed.back().is_none_or(|last| progress.began - last.began >= timeout / 200) {
            self.passed.push_back(progress);
        }
        while self.passed.front().is_some_and(|oldest| progress.began - oldest.began > timeout) {
            self.passed.pop_front();
        }
    }
}

/// A stretch of time in which the lease has not lapsed. A hold lasts for one at most, which makes its
/// loss final.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Epoch(u64);

/// What all the connections of a session have proved.
#[derive(Debug, Default)]
pub(super) struct Lease {
    epoch: Epoch,
    until: Instant,
}

impl Lease {
    pub(super) fn extend(&mut self, now: Instant, until: Instant) {
        if self.until <= now {
            self.epoch.0 += 1;
        }
        self.until = self.until.max(until);
    }

    pub(super) fn until(&self) -> Instant {
        self.until
    }

    /// The current epoch, if enough of the lease is left for the next heartbeat to come in time.
    pub(super) fn fresh_epoch(&self, now: Instant, timeout: Duration) -> Option<Epoch> {
        (self.until - now > timeout / 4).then_some(self.epoch)
    }

    /// What is left of `epoch`. Once zero, it stays zero.
    pub(super) fn remaining(&self, epoch: Epoch, now: Instant) -> Duration {
        if self.epoch == epoch { self.until - now } else { Duration::ZERO }
    }
}

/// When heartbeats are due. Each is a pair of syncs and then a write, and there are two in each ping period. A
/// heartbeat completes the proof that the last but one began, so it must not start too soon after that.
#[derive(Debug)]
pub(super) struct Schedule {
    period: Duration,
    has_two_hops: bool,
    due: Instant,
    /// The earliest time for the heartbeat after the one that is due.
    following: Instant,
}

impl Schedule {
    /// For a connection whose first write was acknowledged at `now`.
    pub(super) fn new(timeout: Duration, hops: usize, now: Instant) -> Self {
        let period = ping_period(timeout);
        Self { period, has_two_hops: hops > 1, due: now + period / 2, following: now + period }
    }

    pub(super) fn due(&self) -> Instant {
        self.due
    }

    /// Takes note of a heartbeat: when it started, when its syncs were answered, and when it ended.
    pub(super) fn record(&mut self, started: Instant, synced: Instant, ended: Instant) {
        self.due = self.following.max(started + self.period / 2);
        self.following = if self.has_two_hops { ended } else { synced } + self.period;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(10);

    fn at(millis: u64) -> Instant {
        Instant::from_start(Duration::from_millis(millis))
    }

    fn connected(hops: usize, sent: u64, lease: u64) -> Proof {
        Proof::new(
            TIMEOUT,
            hops,
            Handshake { sent: at(sent), answered: at(sent + 1), lease: at(lease) },
        )
    }

    #[test]
    fn a_handshake_after_the_lease_counts_only_once_the_leader_could_have_closed_the_session() {
        let write = |proof: &mut Proof, sent| proof.record(Reach::Quorum, at(sent), at(sent + 1));
        assert_eq!(write(&mut connected(1, 9_000, 9_500), 9_002), Some(at(18_500)));
        let mut late = connected(1, 9_500, 9_500);
        assert_eq!((write(&mut late, 9_502), write(&mut late, 12_200)), (None, None));
        assert_eq!(write(&mut late, 12_202), Some(at(19_000)));
    }

    #[test]
    fn syncs_alone_keep_an_idle_session_one_write_short_of_a_lease() {
        let mut proof = connected(1, 0, 9_500);
        for sent in (1_400..=42_000).step_by(1_400).flat_map(|sent| [sent, sent]) {
            assert_eq!(proof.record(Reach::Leader, at(sent), at(sent + 1)), None);
        }
        assert_eq!(proof.record(Reach::Quorum, at(42_002), at(42_003)), Some(at(48_700)));
    }

    #[test]
    fn a_lapse_is_final_even_if_nobody_looked() {
        let mut lease = Lease::default();
        assert_eq!(lease.fresh_epoch(at(0), TIMEOUT), None);
        lease.extend(at(0), at(9_000));
        let epoch = lease.fresh_epoch(at(0), TIMEOUT).unwrap();
        lease.extend(at(8_000), at(12_000));
        assert_eq!(lease.remaining(epoch, at(8_000)), Duration::from_secs(4));

        lease.extend(at(12_000), at(20_000));
        assert_eq!(lease.remaining(epoch, at(12_000)), Duration::ZERO);
        assert_ne!(lease.fresh_epoch(at(12_000), TIMEOUT).unwrap(), epoch);
    }

    #[test]
    fn only_a_write_after_the_report_proves_a_request() {
        let mut proof = connected(1, 0, 9_500);
        let mut record = |reach, sent| proof.record(reach, at(sent), at(sent + 1));
        let handshake = Some(at(9_500));
        assert_eq!(record(Reach::Quorum, 2), handshake);
        assert_eq!(record(Reach::Server, 900), None);
        assert_eq!(record(Reach::Server, 1_000), None);
        assert_eq!(record(Reach::Quorum, 2_000), handshake, "no ping need have come yet");
        assert_eq!(record(Reach::Quorum, 2_002), handshake, "nor for a second write");
        assert_eq!(record(Reach::Leader, 3_800), None, "a deposed leader answers a sync too");
        assert_eq!(record(Reach::Quorum, 3_800), handshake, "it did not wait for the sync");
        assert_eq!(record(Reach::Quorum, 3_802), Some(at(10_400)), "the later note may be lost");
    }

    #[test]
    fn a_busy_connection_keeps_few_proofs() {
        let mut proof = connected(2, 0, 9_500);
        for reach in [Reach::Server, Reach::Leader, Reach::Quorum] {
            let start = 30_000 * reach as u64;
            (start..start + 30_000)
                .for_each(|sent| _ = proof.record(reach, at(sent), at(sent + 1)));
            assert!(proof.steps.iter().all(|step| step.passed.len() <= 201));
        }
    }
}
