//! What keeps a connected client from doing its part, for the log and for its health.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use tracing::warn;

use crate::types::lock;

/// Each text, with how many report it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Problems(Arc<Mutex<BTreeMap<Arc<str>, usize>>>);

/// Shows in [`Client::health`](crate::Client::health) for as long as it is kept. It comes from
/// [`report`](crate::recipe::report).
#[derive(Debug)]
#[must_use = "dropping it says that the problem is over"]
pub struct Problem {
    text: Arc<str>,
    problems: Problems,
}

impl Problems {
    /// Logs `text` unless it is being reported already.
    pub(crate) fn report(&self, text: &str) -> Problem {
        let text = Arc::<str>::from(text);
        let count = *lock(&self.0).entry(Arc::clone(&text)).and_modify(|it| *it += 1).or_insert(1);
        if count == 1 {
            warn!("{text}");
        }
        Problem { text, problems: self.clone() }
    }

    /// One line, however many there are.
    pub(super) fn summary(&self) -> Option<String> {
        let all = lock(&self.0);
        let (first, _) = all.first_key_value()?;
        Some(match all.len() - 1 {
            0 => first.to_string(),
            others => format!("{first} (and {others} more in the log)"),
        })
    }
}

impl Drop for Problem {
    fn drop(&mut self) {
        let mut all = lock(&self.problems.0);
        match all.get_mut(&self.text) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(all.remove(&self.text)),
        }
    }
}
