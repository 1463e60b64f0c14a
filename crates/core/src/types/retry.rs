//! Retry policies: the pauses between the tries of a call. They decide nothing else.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBuilder};

pub(crate) type Delays = Box<dyn Iterator<Item = Duration> + Send>;

/// How long to pause before each retry of a call, and when to give up.
///
/// ```
/// use std::time::Duration;
/// use zk_recipes_core::{Client, RetryPolicy};
///
/// let patient = RetryPolicy::until_elapsed(Duration::from_secs(60), Duration::from_millis(500));
/// let builder = Client::builder().hosts("zk1:2181").retry_policy(patient);
/// ```
///
/// A policy never decides *what* is retried. Reads are, and so are writes that were not sent or cannot be
/// applied twice. Reconnecting, cleaning up and waiting for a lock never give up, whatever the policy
/// says. The default is three retries, from 100 ms, and none once the client has been cut off for its
/// [connection timeout](crate::ClientBuilder::connection_timeout). A policy that you set is followed to
/// its end, however long the outage.
#[derive(Clone)]
#[doc(
    alias = "ExponentialBackoffRetry",
    alias = "RetryNTimes",
    alias = "RetryUntilElapsed",
    alias = "RetryForever"
)]
pub struct RetryPolicy {
    /// Makes the pauses of one call from a seed for their jitter.
    pauses: Arc<dyn Fn(u64) -> Delays + Send + Sync>,
    /// How long a call may have taken and still be retried.
    limit: Duration,
    /// Whether a call is retried once the client has been cut off for its connection timeout.
    pub(crate) outlasts_outages: bool,
}

impl RetryPolicy {
    /// Up to `retries` retries. Pauses double from `first`, each is stretched at random by up to its
    /// own length so that a fleet falls out of step, and none exceeds `cap`.
    pub fn exponential(first: Duration, cap: Duration, retries: usize) -> Self {
        let steps = ExponentialBuilder::new()
            .with_min_delay(first.min(cap / 2))
            .with_max_delay(cap / 2)
            .with_max_times(retries)
            .with_jitter();
        let pauses = move |seed| -> Delays {
            Box::new(steps.with_jitter_seed(seed).build().map(move |delay| delay.min(cap)))
        };
        Self { pauses: Arc::new(pauses), limit: Duration::MAX, outlasts_outages: true }
    }

    /// Up to `retries` retries, each after between one and two times `pause`.
    pub fn n_times(retries: usize, pause: Duration) -> Self {
        Self::exponential(pause, pause.saturating_mul(2), retries)
    }

    /// Retries like [`forever`](Self::forever) until the call has taken `limit`.
    pub fn until_elapsed(limit: Duration, pause: Duration) -> Self {
        Self { limit, ..Self::forever(pause) }
    }

    /// Retries without end, each time after between one and two times `pause`.
    pub fn forever(pause: Duration) -> Self {
        Self::n_times(usize::MAX, pause)
    }

    /// No retries.
    pub fn never() -> Self {
        Self::custom(std::iter::empty)
    }

    /// A policy of your own: `delays` is called once for each call, and gives its pauses.
    ///
    /// ```
    /// # use {std::time::Duration, zk_recipes_core::RetryPolicy};
    /// let policy = RetryPolicy::custom(|| [10, 100, 1000].map(Duration::from_millis));
    /// assert_eq!(policy.delays().count(), 3);
    /// ```
    pub fn custom<I>(delays: impl Fn() -> I + Send + Sync + 'static) -> Self
    where
        I: IntoIterator<Item = Duration, IntoIter: Send + 'static>,
    {
        Self {
            pauses: Arc::new(move |_| Box::new(delays().into_iter())),
            limit: Duration::MAX,
            outlasts_outages: true,
        }
    }

    /// Follows a `Backoff` that `make` gives afresh for each call.
    #[cfg(feature = "backoff")]
    pub fn from_backoff<B>(make: impl Fn() -> B + Send + Sync + 'static) -> Self
    where
        B: backoff::backoff::Backoff + Send + 'static,
    {
        Self::custom(move || {
            let mut backoff = make();
            backoff.reset();
            std::iter::from_fn(move || backoff.next_backoff())
        })
    }

    /// The pauses for one call.
    pub fn delays(&self) -> Box<dyn Iterator<Item = Duration> + Send> {
        let (policy, start) = (self.clone(), Instant::now());
        Box::new(self.seeded(fastrand::u64(..)).take_while(move |_| policy.allows(start.elapsed())))
    }

    /// The pauses for one call, which the caller cuts short by [`allows`](Self::allows).
    pub(crate) fn seeded(&self, seed: u64) -> Delays {
        (self.pauses)(seed)
    }

    /// Whether a call that has taken this long may be retried.
    pub(crate) fn allows(&self, elapsed: Duration) -> bool {
        elapsed < self.limit
    }
}

impl Default for RetryPolicy {
    fn default() -> Self {
        let pauses = Self::exponential(Duration::from_millis(100), Duration::from_secs(5), 3);
        Self { outlasts_outages: false, ..pauses }
    }
}

impl fmt::Debug for RetryPolicy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RetryPolicy").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn the_default_is_three_retries_from_100_ms() {
        let delays: Vec<_> =
            RetryPolicy::default().delays().map(|delay| delay.as_millis()).collect();
        assert!(matches!(delays[..], [100..=200, 200..=400, 400..=800]), "{delays:?}");
    }

    #[test]
    fn a_fleet_does_not_retry_in_step() {
        for policy in [RetryPolicy::default(), RetryPolicy::forever(Duration::from_secs(1))] {
            let third: HashSet<_> = (0..100).map(|_| policy.delays().nth(2)).collect();
            assert!(third.len() > 90, "{} distinct delays", third.len());
        }
    }

    #[test]
    fn limits_end_the_delays() {
        let pause = Duration::from_millis(1);
        assert_eq!(RetryPolicy::never().delays().count(), 0);
        assert_eq!(RetryPolicy::n_times(7, pause).delays().count(), 7);
        assert_eq!(RetryPolicy::until_elapsed(Duration::ZERO, pause).delays().count(), 0);
        assert_eq!(
            RetryPolicy::until_elapsed(Duration::MAX, pause).delays().take(500).count(),
            500
        );
    }

    #[cfg(feature = "backoff")]
    #[test]
    fn a_backoff_serves_as_a_policy() {
        let pause = Duration::from_millis(7);
        assert_eq!(
            RetryPolicy::from_backoff(move || backoff::backoff::Constant::new(pause))
                .delays()
                .nth(9),
            Some(pause)
        );
        assert_eq!(RetryPolicy::from_backoff(|| backoff::backoff::Stop {}).delays().next(), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn delays_saturate_at_the_cap(first: u64, shift in 0..64_u32, cap in prop_oneof![Just(u64::MAX), any::<u64>()]) {
            let cap = Duration::from_secs(cap);
            let policy = RetryPolicy::exponential(Duration::from_millis(first >> shift), cap, 300);
            prop_assert_eq!(policy.delays().filter(|delay| *delay <= cap).count(), 300);
        }
    }
}
