//! How long a participant whose work keeps failing leaves its place to others.

use std::time::Duration;

use crate::client::{Client, Scope};
use crate::session::{Problem, Problems};

/// Each pause is a multiple of the time that the last try wasted, and this is the first and the largest.
const FIRST_FACTOR: u32 = 4;
const LARGEST_FACTOR: u32 = 16;

/// Growing pauses for a participant whose work keeps failing. From the third on, the others have its place
/// for over nine tenths of the time.
#[derive(Debug)]
pub struct StepBack {
    problems: Problems,
    text: String,
    /// The last pause's factor, once there has been one.
    streak: Option<(u32, Problem)>,
}

impl StepBack {
    /// Work that has run for this long counts as sound, even if it fails later. That leaves room for the usual
    /// timeouts of a connection to something that does not answer.
    pub const LONGEST_FAILURE: Duration = Duration::from_secs(75);

    /// `text` is [reported](crate::recipe::report) from the first pause until the next [`reset`](Self::reset).
    pub fn new(client: &Client<impl Scope>, text: String) -> Self {
        Self { problems: client.status().problems.clone(), text, streak: None }
    }

    /// The pause after a try that has kept the place from others for `wasted`.
    pub fn after(&mut self, wasted: Duration) -> Duration {
        let (factor, _) =
            self.streak.get_or_insert_with(|| (FIRST_FACTOR / 2, self.problems.report(&self.text)));
        *factor = (*factor * 2).min(LARGEST_FACTOR);
        wasted.saturating_mul(*factor)
    }

    /// Starts afresh, once the work has succeeded.
    pub fn reset(&mut self) {
        self.streak = None;
    }
}
