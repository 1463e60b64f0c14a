//! Whether a client should stand in lines at all. This type does no I/O and reads no clock.
//!
//! A client on a slow link keeps its session and its nodes, but can never prove a lease. One on a narrow link
//! may never get to read its line. At the front, either would block everyone for ever. So once it has failed
//! in such a way, it stays out of all lines until its heartbeats prove a lease again. After a relapse it has to
//! keep that lease for a while first, and meanwhile takes only places that nobody else wants. A link that
//! works only now and then so costs the others less and less.

use std::time::Duration;

use super::Epoch;
use crate::transport::Instant;
use crate::types::SessionId;

/// These are in session timeouts. A relapse can block a place for two, and the longest probation still leaves
/// the others nine tenths of the time. A client that has been fit for as long starts afresh.
const FIRST_PROBATION: u32 = 12;
const LONGEST_PROBATION: u32 = 24;
/// One stall may be one huge reply. Two within this time are a habit.
const BETWEEN_STALLS: u32 = 6;

/// One stretch of a lease without a lapse.
pub(super) type Stretch = (SessionId, Epoch);

/// What a client may ask for, by how well it has kept its lease lately. See
/// [`Client::contend`](crate::Client::contend).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    /// Nothing, since it cannot prove a lease.
    Unfit,
    /// A place that is free. It has a lease, but has been unfit again and again.
    OnProbation,
    /// A place in any line.
    #[default]
    Fit,
}

#[derive(Debug, Default)]
pub(super) struct Fitness {
    state: State,
    /// How long the lease has to last before the client is fit again.
    probation: Duration,
    stalled_at: Option<Instant>,
}

#[derive(Debug, Default)]
enum State {
    #[default]
    Fit,
    Unfit,
    OnProbation {
        stretch: Stretch,
        since: Instant,
    },
    Recovered {
        at: Instant,
    },
}

impl Fitness {
    pub(super) fn standing(&self) -> Standing {
        match self.state {
            State::Unfit => Standing::Unfit,
            State::OnProbation { .. } => Standing::OnProbation,
            State::Fit | State::Recovered { .. } => Standing::Fit,
        }
    }

    /// Takes note that the client has been unable to use a place.
    pub(super) fn fail(&mut self, now: Instant, timeout: Duration) {
        let (first, longest) = (timeout * FIRST_PROBATION, timeout * LONGEST_PROBATION);
        self.probation = match self.state {
            State::Unfit | State::OnProbation { .. } => self.probation,
            State::Recovered { at } if now - at < longest => {
                (self.probation * 2).clamp(first, longest)
            }
            State::Fit | State::Recovered { .. } => Duration::ZERO,
        };
        self.state = State::Unfit;
    }

    /// Takes note that a request has gone unanswered for long, and says whether that is a failure.
    pub(super) fn note_stall(&mut self, now: Instant, timeout: Duration) -> bool {
        self.stalled_at.replace(now).is_some_and(|last| now - last < timeout * BETWEEN_STALLS)
    }

    /// Takes note of a heartbeat, after which the lease was `fresh` or not.
    pub(super) fn observe(&mut self, now: Instant, fresh: Option<Stretch>) {
        let since = match self.state {
            State::Fit | State::Recovered { .. } => return,
            State::OnProbation { stretch, since } if Some(stretch) == fresh => since,
            State::OnProbation { .. } | State::Unfit => now,
        };
        self.state = match fresh {
            None => State::Unfit,
            Some(_) if now - since >= self.probation => State::Recovered { at: now },
            Some(stretch) => State::OnProbation { stretch, since },
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(10);

    fn at(seconds: u64) -> Instant {
        Instant::from_start(Duration::from_secs(seconds))
    }

    fn on_session(id: i64) -> Option<Stretch> {
        Some((SessionId(id), Epoch::default()))
    }

    /// Fails at `now`, has a fresh lease every second from then on, and gives how long it is not fit.
    fn relapse(fitness: &mut Fitness, now: &mut u64) -> u64 {
        let failed = *now;
        fitness.fail(at(failed), TIMEOUT);
        while fitness.standing() < Standing::Fit {
            *now += 1;
            fitness.observe(at(*now), on_session(1));
        }
        *now - failed
    }

    #[test]
    fn each_relapse_is_followed_by_a_longer_probation_until_it_is_forgotten() {
        let (mut fitness, mut now) = (Fitness::default(), 0);
        let stays_out = [(); 4].map(|()| relapse(&mut fitness, &mut now));
        assert_eq!(stays_out, [1, 121, 241, 241]);
        now += 240;
        assert_eq!(relapse(&mut fitness, &mut now), 1);
    }

    #[test]
    fn a_lease_that_is_stale_or_new_starts_the_probation_again() {
        for interruption in [None, on_session(2)] {
            let mut fitness = Fitness::default();
            relapse(&mut fitness, &mut 0);
            fitness.fail(at(2), TIMEOUT);
            for (time, fresh) in
                [(3, on_session(1)), (20, interruption), (21, on_session(1)), (140, on_session(1))]
            {
                fitness.observe(at(time), fresh);
                let expected =
                    if fresh.is_some() { Standing::OnProbation } else { Standing::Unfit };
                assert_eq!(fitness.standing(), expected, "at {time}");
            }
            fitness.observe(at(141), on_session(1));
            assert_eq!(fitness.standing(), Standing::Fit);
        }
    }

    #[test]
    fn only_a_stall_soon_after_another_is_a_failure() {
        let mut fitness = Fitness::default();
        assert_eq!(
            [0, 60, 119].map(|time| fitness.note_stall(at(time), TIMEOUT)),
            [false, false, true]
        );
    }
}
