//! What a handle's last deliveries say: that it fails everything, or that somebody ignores its claims.

use std::time::Duration;

use zk_recipes_core::recipe::Instant;

use crate::layout::Key;

/// Enough for an idle rival to get to a retry first.
const LEAST_HEAD_START: Duration = Duration::from_millis(100);
/// A handle that fails everything waits this share of the time that it has done so before each take.
const SHARE_PER_TAKE: u32 = 16;
const LONGEST_PAUSE_PER_TAKE: Duration = Duration::from_millis(250);
/// This many vanished items show a consumer that ignores claims, unless `SOUND_ACKS` lie between two of them.
const VANISHINGS: u32 = 3;
const SOUND_ACKS: u32 = 100;

#[derive(Default)]
pub(crate) struct Streaks {
    /// Unless an item has succeeded since: the last that failed, when the first did, and the time between them.
    failing: Option<(Key, Instant, Duration)>,
    vanished: u32,
    vanished_at: Instant,
    acks_since_vanished: u32,
}

impl Streaks {
    /// One poison item that fails again and again makes no streak.
    pub(crate) fn note_failure(&mut self, key: &Key, now: Instant) {
        let (last, since, lasted) = self.failing.get_or_insert((key.clone(), now, Duration::ZERO));
        if last != key {
            (*last, *lasted) = (key.clone(), now - *since);
        }
    }

    pub(crate) fn note_ack(&mut self) {
        (self.failing, self.acks_since_vanished) =
            (None, self.acks_since_vanished.saturating_add(1));
    }

    /// Says whether items keep vanishing. Those held together count once, as an operator may have emptied the queue.
    pub(crate) fn note_vanished(&mut self, claimed_at: Instant, now: Instant) -> bool {
        if std::mem::take(&mut self.acks_since_vanished) > SOUND_ACKS {
            self.vanished = 0;
        }
        if claimed_at >= self.vanished_at {
            (self.vanished, self.vanished_at) = (self.vanished.saturating_add(1), now);
        }
        self.vanished >= VANISHINGS
    }

    /// How long to leave a retry to others.
    pub(crate) fn head_start(&self, longest_pause: Duration) -> Duration {
        self.failing
            .as_ref()
            .map_or(Duration::ZERO, |it| it.2.min(longest_pause).max(LEAST_HEAD_START))
    }

    /// How long to wait before claiming any item.
    pub(crate) fn pause(&self, longest_pause: Duration) -> Duration {
        let lasted = self.failing.as_ref().map_or(Duration::ZERO, |it| it.2);
        (lasted / SHARE_PER_TAKE).min(LONGEST_PAUSE_PER_TAKE).min(longest_pause)
    }
}
