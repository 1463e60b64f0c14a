//! Whether a client should stand in lines at all. This type does no I/O and reads no clock.
//!
//! A client on a slow link keeps its session and its nodes, but can never prove a lease. At the front of a
//! line it would block everyone for ever. So once it has won a place and failed to get a lease for it, it
//! stays out of all lines until its heartbeats prove one again. Each relapse makes it keep that lease for
//! longer first, so that a link which works only now and then costs the others less and less.

use std::time::Duration;

use super::Epoch;
use crate::transport::Instant;
use crate::types::SessionId;

/// In session timeouts. A relapse blocks a place for about one, so this leaves the others over nine tenths.
/// A client that has been fit for as long starts afresh.
const LONGEST_PROBATION: u32 = 12;

/// One stretch of a lease without a lapse.
pub(super) type Stretch = (SessionId, Epoch);

#[derive(Debug, Default)]
pub(super) struct Fitness {
    state: State,
    /// How long the lease has to last before the client is fit again.
    probation: Duration,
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
    pub(super) fn is_fit(&self) -> bool {
        matches!(self.state, State::Fit | State::Recovered { .. })
    }

    /// Takes note that the client has won a place, and got no lease for it.
    pub(super) fn fail(&mut self, now: Instant, timeout: Duration) {
        let longest = timeout * LONGEST_PROBATION;
        self.probation = match self.state {
            State::Unfit | State::OnProbation { .. } => self.probation,
            State::Recovered { at } if now - at < longest => {
                (self.probation * 2).clamp(timeout * 2, longest)
            }
            State::Fit | State::Recovered { .. } => Duration::ZERO,
        };
        self.state = State::Unfit;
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

    /// Fails at `now`, has a fresh lease every second from then on, and gives how long it stays out.
    fn relapse(fitness: &mut Fitness, now: &mut u64) -> u64 {
        let failed = *now;
        fitness.fail(at(failed), TIMEOUT);
        while !fitness.is_fit() {
            *now += 1;
            fitness.observe(at(*now), on_session(1));
        }
        *now - failed
    }

    #[test]
    fn each_relapse_is_followed_by_a_longer_probation_until_it_is_forgotten() {
        let (mut fitness, mut now) = (Fitness::default(), 0);
        let stays_out = [(); 6].map(|()| relapse(&mut fitness, &mut now));
        assert_eq!(stays_out, [1, 21, 41, 81, 121, 121]);
        now += 120;
        assert_eq!(relapse(&mut fitness, &mut now), 1);
    }

    #[test]
    fn a_lease_that_is_stale_or_new_starts_the_probation_again() {
        for interruption in [None, on_session(2)] {
            let mut fitness = Fitness::default();
            relapse(&mut fitness, &mut 0);
            fitness.fail(at(2), TIMEOUT);
            for (time, fresh) in
                [(3, on_session(1)), (20, interruption), (21, on_session(1)), (40, on_session(1))]
            {
                fitness.observe(at(time), fresh);
                assert!(!fitness.is_fit(), "at {time}");
            }
            fitness.observe(at(41), on_session(1));
            assert!(fitness.is_fit());
        }
    }
}
