//! What workers record under chaos and in the simulation, and the checker that reads it.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A hold takes up to this much of its resource. An exclusive one takes all.
pub const CAPACITY: u32 = 1200;

/// How many shards the workers share. It does not divide evenly among them.
pub const SHARDS: u32 = 10;

/// How many worker ids there are, which is too few for all.
pub const WORKER_IDS: u32 = 2;

/// A stretch throughout which a holder's own `is_held()` was true. Later records of a hold extend it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sighting {
    pub resource: String,
    pub worker: String,
    pub share: u32,
    pub token: Option<i64>,
    pub from: Duration,
    pub until: Duration,
    pub is_lost: bool,
}

impl fmt::Display for Sighting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { resource, worker, from, until, .. } = self;
        write!(f, "{worker} holds {resource} from {from:.3?} to {until:.3?}")?;
        self.token.map_or(Ok(()), |token| write!(f, " with token {token:#x}"))
    }
}

/// The time on a clock that all processes share.
pub fn now() -> Duration {
    rustix::time::clock_gettime(rustix::time::ClockId::Monotonic)
        .try_into()
        .expect("it is not negative")
}

/// The last record of each hold, in the order of their starts.
pub fn holds(history: &str) -> serde_json::Result<Vec<Sighting>> {
    let mut holds = BTreeMap::new();
    for line in history.lines() {
        let sighting: Sighting = serde_json::from_str(line)?;
        holds.insert((sighting.from, sighting.worker.clone(), sighting.resource.clone()), sighting);
    }
    Ok(holds.into_values().collect())
}

/// Each time that a resource was held beyond its capacity, or its token did not rise.
pub fn violations(holds: &[Sighting]) -> Vec<String> {
    let mut found = Vec::new();
    let mut resources: BTreeMap<&str, (Vec<&Sighting>, Option<i64>)> = BTreeMap::new();
    // A hold that was never seen after its start proves nothing.
    for hold in holds.iter().filter(|hold| hold.until > hold.from) {
        let (current, last_token) = resources.entry(&hold.resource).or_default();
        current.retain(|other| other.until > hold.from);
        current.push(hold);
        if current.iter().map(|hold| hold.share).sum::<u32>() > CAPACITY {
            let holds: Vec<_> = current.iter().map(ToString::to_string).collect();
            found.push(format!("overlap: {}", holds.join(", and ")));
        }
        if hold.token.is_some() && hold.token <= *last_token {
            found.push(format!(
                "the token did not rise above {:#x}: {hold}",
                last_token.unwrap_or(0)
            ));
        }
        *last_token = hold.token.max(*last_token);
    }
    found
}

/// Each fenced write that landed after a later holder's. Writes are children named `<token>-<number>`.
pub fn late_writes(mut ledger: Vec<String>) -> Vec<String> {
    let part =
        |name: &str, index| name.split('-').nth(index).and_then(|part| part.parse::<i64>().ok());
    ledger.sort_by_key(|name| part(name, 1));
    let late = ledger.windows(2).filter(|pair| part(&pair[1], 0) < part(&pair[0], 0));
    late.map(|pair| format!("{} landed after {}", pair[1], pair[0])).collect()
}
