//! One member's plan, the text that it is stored as, and how the plans follow a change in the fleet.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use crate::assign::assign;
use crate::layout::millis;
use crate::offer::Offer;

/// The plans of a fleet, by member id.
pub(crate) type Plans = BTreeMap<String, Plan>;

/// The shards that one member should own.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Plan {
    pub(crate) shards: BTreeSet<u32>,
    /// How long they are kept for the member once it has gone.
    pub(crate) grace: Duration,
    /// Whether it has gone. The grace then runs from the time that this was written.
    pub(crate) is_away: bool,
}

/// The plans for `members`, each with its grace and its offer. A member that has gone keeps its shards, and gets no
/// more, unless it has no grace or `is_overdue`.
pub(crate) fn revise(
    count: u32,
    old: &Plans,
    members: &BTreeMap<&str, (Duration, Offer)>,
    is_overdue: impl Fn(&str) -> bool,
) -> Plans {
    let (mut new, mut pool) = (Plans::new(), BTreeSet::from_iter(0..count));
    for (id, plan) in old {
        if !members.contains_key(id.as_str()) && !plan.grace.is_zero() && !is_overdue(id) {
            let shards = plan.shards.iter().copied().filter(|shard| pool.remove(shard)).collect();
            new.insert(id.clone(), Plan { shards, grace: plan.grace, is_away: true });
        }
    }
    let none = BTreeSet::new();
    let before: Vec<_> =
        members.keys().map(|id| old.get(*id).map_or(&none, |plan| &plan.shards)).collect();
    let is_anyone_well = members.values().any(|(_, offer)| !offer.steps_back);
    let limit = |(_, offer): &(Duration, Offer)| {
        if offer.steps_back && is_anyone_well { 0 } else { offer.limit.unwrap_or(usize::MAX) }
    };
    let limits = Vec::from_iter(members.values().map(limit));
    for ((id, (grace, _)), shards) in members.iter().zip(assign(pool, &before, &limits)) {
        new.insert((*id).to_owned(), Plan { shards, grace: *grace, is_away: false });
    }
    new
}

impl Plan {
    /// Leaves out shards from `count` up, which a plan from before a change of the count may have.
    /// `None` if the data is no plan. No data is a plan with no shards.
    pub(crate) fn parse(data: &[u8], count: u32) -> Option<Self> {
        let mut plan = Self::default();
        for word in str::from_utf8(data).ok()?.split_whitespace() {
            match word.split_once('=') {
                Some(("shards", ranges)) => {
                    for range in ranges.split_terminator(',') {
                        let (first, last) = range.split_once('-').unwrap_or((range, range));
                        let (first, last): (u32, u32) = (first.parse().ok()?, last.parse().ok()?);
                        plan.shards.extend((first..=last).take_while(|shard| *shard < count));
                    }
                }
                Some(("grace", ms)) => plan.grace = Duration::from_millis(ms.parse().ok()?),
                // Room for what a later release may add.
                Some(_) => {}
                None if word == "away" => plan.is_away = true,
                None => return None,
            }
        }
        Some(plan)
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("shards=")?;
        let shards = Vec::from_iter(self.shards.iter().copied());
        for (place, run) in shards.chunk_by(|a, b| a + 1 == *b).enumerate() {
            let comma = if place == 0 { "" } else { "," };
            match run {
                [first, .., last] => write!(f, "{comma}{first}-{last}")?,
                [only] => write!(f, "{comma}{only}")?,
                [] => {}
            }
        }
        write!(f, " grace={}{}", millis(self.grace), if self.is_away { " away" } else { "" })
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::{btree_set, vec};
    use proptest::prelude::*;

    use super::*;

    const IDS: [&str; 6] = ["a", "b", "c", "d", "e", "f"];

    #[test]
    fn the_text_is_as_documented_and_other_text_is_no_plan() {
        let plan = Plan::parse(b"shards=0-2,7,9-4294967295 grace=5000 later=1 away", 11).unwrap();
        assert_eq!(plan.to_string(), "shards=0-2,7,9-10 grace=5000 away");
        for text in [&b"hello"[..], b"shards=x", b"shards=1-", b"grace=-1", b"\xff"] {
            assert_eq!(Plan::parse(text, 11), None);
        }
    }

    proptest! {
        #[test]
        fn a_plan_is_read_back_as_written(shards in btree_set(0..50_u32, 0..50), ms: u64, is_away: bool) {
            let plan = Plan { shards, grace: Duration::from_millis(ms), is_away };
            prop_assert_eq!(Plan::parse(plan.to_string().as_bytes(), 50), Some(plan));
        }

        #[test]
        fn members_that_come_and_go_within_their_grace_move_nothing(
            count in 1..100_u32,
            present in vec(proptest::sample::subsequence(&IDS, 0..=6), 1..10),
        ) {
            let members = |ids: &[&'static str]| ids.iter().map(|id| (*id, (Duration::MAX, Offer::default()))).collect();
            let shards = |plans: &Plans| Vec::from_iter(plans.values().map(|plan| plan.shards.clone()));
            let first = revise(count, &Plans::new(), &members(&IDS), |_| false);
            let mut plans = first.clone();
            for ids in present {
                plans = revise(count, &plans, &members(&ids), |_| false);
                prop_assert_eq!(shards(&plans), shards(&first));
                prop_assert!(plans.iter().all(|(id, plan)| plan.is_away != ids.contains(&id.as_str())));
            }
            let alone = revise(count, &plans, &members(&["a"]), |_| true);
            prop_assert_eq!(shards(&alone), [BTreeSet::from_iter(0..count)]);
        }
    }
}
