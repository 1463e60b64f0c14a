//! What must hold for any input to the parsers of jobs' records and expressions. The tests and `scripts/fuzz` both check it.

#![allow(missing_docs)]

use zk_recipes_core::Bytes;

use crate::plan::{Missed, Next, Plan, Start};
use crate::record::{Definition, History};

/// Two days before the clocks go back in Berlin in 2027.
const NOW: i64 = 1_824_771_600_000;

/// Each has the fields of both a definition and a history.
pub const SEEDS: &[&[u8]] = &[
    br#"{"schedule":1,"rule":{"cron":"*/5 1-3 * * MON-FRI","zone":"Europe/Berlin"},"since":1,"paused":false,"resumed":0,"requested":0,"through":1824770000000,"served":0,"runs":[]}"#,
    br#"{"schedule":1,"rule":{"every_ms":1000},"since":1,"paused":false,"resumed":0,"requested":5,"through":2,"served":3,"runs":[{"due":2,"tries":1,"by":"a","started":2,"outcome":"running"}]}"#,
];

pub fn check(data: &[u8]) -> bool {
    let data = Bytes::copy_from_slice(data);
    let (Ok(Some(definition)), Ok(history)) =
        (&Definition::parse("/", data.clone()), &History::parse("/", data, 0))
    else {
        return false;
    };
    let Ok(rule) = &definition.rule.parse() else { return false };
    for missed in [Missed::RunLatest, Missed::Skip, Missed::CatchUp(2)] {
        let since = definition.since;
        match (Plan {
            rule,
            missed,
            max_tries: 3,
            definition,
            history,
            written: NOW - 5000,
            since,
            grace: 10_000,
        })
        .next(NOW)
        {
            Next::Begin(Start::Tick(due)) => {
                assert!(history.through < due && due <= NOW && !definition.paused)
            }
            Next::Begin(Start::Request(due)) => assert!(history.served < due && due <= NOW),
            Next::Begin(Start::Retry { tries, .. }) => assert!(tries <= 3),
            Next::LookAt(time) => assert!(time > NOW, "it would spin"),
            Next::Wait => {}
        }
    }
    true
}

#[test]
fn damaged_inputs_keep_the_properties() {
    zk_recipes_mutants::check_all(SEEDS, check);
}
