//! One member's plan, the text that it is stored as, and how the plans follow a change in the fleet.
//!
//! Each shard has a home, and the homes are split evenly. A shard that its home declines is lent to another
//! member, and counts as its home's all the while. So a shard that fails everywhere moves no other.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use zk_recipes_core::recipe::Standing;

use crate::assign::assign;
use crate::layout::millis;
use crate::offer::Offer;
use crate::ranges::{self, Ranges};

/// The plans of a fleet, by member id.
pub(crate) type Plans = BTreeMap<String, Plan>;

/// The shards that one member should own.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Plan {
    pub(crate) shards: BTreeSet<u32>,
    /// Those that are at home here, and that others own for now.
    pub(crate) lent: BTreeSet<u32>,
    /// How long they are kept for the member once it has gone.
    pub(crate) grace: Duration,
    /// Whether it has gone. The grace then runs from the time that this was written.
    pub(crate) is_away: bool,
}

/// Each member's grace and offer, by its id.
pub(crate) type Members<'a> = BTreeMap<&'a str, (Duration, &'a Offer)>;

/// The plans for `members`. A member that has gone keeps its shards, and gets no more, unless it has no grace
/// or `is_overdue`.
pub(crate) fn revise(
    count: u32,
    old: &Plans,
    members: &Members,
    is_overdue: impl Fn(&str) -> bool,
) -> Plans {
    let (mut new, mut pool) = (Plans::new(), BTreeSet::from_iter(0..count));
    let lenders = members.keys().filter_map(|id| old.get(*id));
    let on_loan = BTreeSet::from_iter(lenders.flat_map(|plan| plan.lent.iter().copied()));
    for (id, plan) in old {
        if !members.contains_key(id.as_str()) && !plan.grace.is_zero() && !is_overdue(id) {
            let shards = plan
                .shards
                .difference(&on_loan)
                .copied()
                .filter(|shard| pool.remove(shard))
                .collect();
            new.insert(
                id.clone(),
                Plan { shards, grace: plan.grace, is_away: true, ..Plan::default() },
            );
        }
    }
    let at_home =
        |plan: &Plan| plan.shards.difference(&on_loan).chain(&plan.lent).copied().collect();
    let before: Vec<BTreeSet<u32>> =
        members.keys().map(|id| old.get(*id).map(at_home).unwrap_or_default()).collect();
    let limits =
        Vec::from_iter(members.values().map(|(_, offer)| offer.limit.unwrap_or(usize::MAX)));
    let homes = assign(pool, &Vec::from_iter(&before), &limits);
    let plan =
        |(shards, (grace, _)): (_, &(_, _))| Plan { shards, grace: *grace, ..Plan::default() };
    let mut plans = Vec::from_iter(homes.into_iter().zip(members.values()).map(plan));
    lend(&mut plans, old, members, &limits);
    new.extend(members.keys().map(|id| (*id).to_owned()).zip(plans));
    new
}

/// Moves each shard that its home declines to a member that has room and does not. `plans` and `limits` are in
/// the order of `members`.
fn lend(plans: &mut [Plan], old: &Plans, members: &Members, limits: &[usize]) {
    let offers = Vec::from_iter(members.values().map(|(_, offer)| *offer));
    let before = Vec::from_iter(members.keys().map(|id| old.get(*id)));
    // If most are on probation, the trouble was the cluster's, and the few others must not get everything.
    let fit = offers.iter().filter(|offer| offer.standing == Standing::Fit).count();
    let on_probation =
        offers.iter().filter(|offer| offer.standing == Standing::OnProbation).count();
    let needed = if on_probation > fit { Standing::OnProbation } else { Standing::Fit };
    let declines = |member: usize, shard: u32| {
        offers[member].standing < needed || offers[member].declined.contains(&shard)
    };
    let at_home = plans
        .iter()
        .enumerate()
        .flat_map(|(home, plan)| plan.shards.iter().map(move |shard| (home, *shard)));
    for (home, shard) in Vec::from_iter(at_home.filter(|(home, shard)| declines(*home, *shard))) {
        // It stays where it is if it can, and also if everyone declines it.
        let preference = |member: &usize| {
            let had_it = before[*member].is_some_and(|plan| plan.shards.contains(&shard));
            (declines(*member, shard), !had_it, plans[*member].shards.len())
        };
        let has_room =
            |member: &usize| *member == home || plans[*member].shards.len() < limits[*member];
        if let Some(borrower) = (0..plans.len()).filter(has_room).min_by_key(preference)
            && borrower != home
        {
            plans[home].shards.remove(&shard);
            plans[home].lent.insert(shard);
            plans[borrower].shards.insert(shard);
        }
    }
}

impl Plan {
    /// Leaves out shards from `count` up, which a plan from before a change of the count may have.
    /// `None` if the data is no plan. No data is a plan with no shards.
    pub(crate) fn parse(data: &[u8], count: u32) -> Option<Self> {
        let mut plan = Self::default();
        for word in str::from_utf8(data).ok()?.split_whitespace() {
            match word.split_once('=') {
                Some(("shards", text)) => plan.shards = ranges::parse(text, count)?,
                Some(("lent", text)) => plan.lent = ranges::parse(text, count)?,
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
        write!(f, "shards={} grace={}", Ranges(&self.shards), millis(self.grace))?;
        if !self.lent.is_empty() {
            write!(f, " lent={}", Ranges(&self.lent))?;
        }
        f.write_str(if self.is_away { " away" } else { "" })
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

    #[test]
    fn the_unfit_lend_their_shards_and_so_do_those_on_probation_unless_they_are_most() {
        use Standing::{Fit, OnProbation, Unfit};
        for (standings, expected) in [
            ([Fit, Unfit, Unfit], [6, 0, 0]),
            ([Fit, Fit, OnProbation], [3, 3, 0]),
            ([Fit, OnProbation, OnProbation], [2, 2, 2]),
            ([Unfit, OnProbation, OnProbation], [0, 3, 3]),
        ] {
            let offers = standings.map(|standing| Offer { standing, ..Offer::default() });
            let members = IDS.into_iter().zip(offers.iter().map(|offer| (Duration::ZERO, offer)));
            let plans = revise(6, &Plans::new(), &members.collect(), |_| false);
            assert_eq!(Vec::from_iter(plans.values().map(|plan| plan.shards.len())), expected);
        }
    }

    proptest! {
        #[test]
        fn declined_shards_go_to_those_who_will_take_them_and_no_other_moves(
            count in 1..40_u32,
            rounds in vec(vec(btree_set(0..40_u32, 0..30), 3), 1..8),
        ) {
            let after = |old: &Plans, declined: &[BTreeSet<u32>]| {
                let offer = |declined: &BTreeSet<u32>| Offer { declined: declined.clone(), ..Offer::default() };
                let offers = Vec::from_iter(declined.iter().map(offer));
                let members = IDS.into_iter().zip(offers.iter().map(|offer| (Duration::ZERO, offer)));
                revise(count, old, &members.collect(), |_| false)
            };
            let none = vec![BTreeSet::new(); 3];
            let homes = after(&Plans::new(), &none);
            let mut plans = homes.clone();
            for declined in rounds {
                plans = after(&plans, &declined);
                prop_assert_eq!(&after(&plans, &declined), &plans);
                for shard in 0..count {
                    let owners = |plans: &Plans| Vec::from_iter((0..3).filter(|at| plans[IDS[*at]].shards.contains(&shard)));
                    let (home, owners) = (owners(&homes)[0], owners(&plans));
                    let declines = |member: usize| declined[member].contains(&shard);
                    prop_assert_eq!(owners.len(), 1);
                    prop_assert!(owners[0] == home || declines(home));
                    prop_assert!(!declines(owners[0]) || (0..3).all(declines));
                }
            }
            prop_assert_eq!(after(&plans, &none), homes);
        }

        #[test]
        fn a_plan_is_read_back_as_written(
            shards in btree_set(0..50_u32, 0..50),
            lent in btree_set(0..50_u32, 0..3),
            ms: u64,
            is_away: bool,
        ) {
            let plan = Plan { shards, lent, grace: Duration::from_millis(ms), is_away };
            prop_assert_eq!(Plan::parse(plan.to_string().as_bytes(), 50), Some(plan));
        }

        #[test]
        fn members_that_come_and_go_within_their_grace_move_nothing(
            count in 1..100_u32,
            present in vec(proptest::sample::subsequence(&IDS, 0..=6), 1..10),
        ) {
            let offer = &Offer::default();
            let members = |ids: &[&'static str]| ids.iter().map(|id| (*id, (Duration::MAX, offer))).collect();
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
