//! The rule that decides who gets which shard. It is a pure function: it reads no clock and no server.
//!
//! An even split gives each member the same number of shards, and some one more. Those extra places go to
//! the members that have the most already, so that as many shards as possible stay where they are. A member
//! whose limit is below an even share gets its limit, and the others split the rest.

use std::cmp::Reverse;
use std::collections::BTreeSet;

/// Spreads `pool` evenly over the members, whose shards so far are `before`, with the fewest moves.
///
/// `before` may be anything: a shard outside the pool is taken away, and one that several members have
/// counts as the first's. `limits` has the most for each member.
pub(crate) fn assign(
    mut pool: BTreeSet<u32>,
    before: &[&BTreeSet<u32>],
    limits: &[usize],
) -> Vec<BTreeSet<u32>> {
    let total = pool.len();
    let mut after: Vec<BTreeSet<u32>> = before
        .iter()
        .map(|shards| shards.iter().copied().filter(|shard| pool.remove(shard)).collect())
        .collect();

    let mut fullest_first: Vec<_> = after.iter_mut().zip(limits.iter().copied()).collect();
    fullest_first.sort_by_key(|(shards, _)| Reverse(shards.len()));
    let quotas = quotas(total, &Vec::from_iter(fullest_first.iter().map(|(_, limit)| *limit)));
    for ((shards, _), quota) in fullest_first.iter_mut().zip(&quotas) {
        let surplus = shards.len().saturating_sub(*quota);
        pool.extend((0..surplus).filter_map(|_| shards.pop_last()));
    }
    for ((shards, _), quota) in fullest_first.iter_mut().zip(&quotas) {
        let room = quota - shards.len();
        shards.extend((0..room).filter_map(|_| pool.pop_first()));
    }
    after
}

/// Splits `total` as evenly as the `limits` allow. The first members get what does not divide.
fn quotas(total: usize, limits: &[usize]) -> Vec<usize> {
    let (mut left, mut sharers) = (total, limits.len());
    let mut lowest_first = limits.to_vec();
    lowest_first.sort_unstable();
    for limit in lowest_first {
        if limit <= left / sharers {
            (left, sharers) = (left - limit, sharers - 1);
        }
    }
    let Some(each) = left.checked_div(sharers) else { return limits.to_vec() };
    let mut extra = 0..left % sharers;
    let quota = |&limit: &usize| {
        if limit <= each { limit } else { each + usize::from(extra.next().is_some()) }
    };
    limits.iter().map(quota).collect()
}

#[cfg(test)]
mod tests {
    use proptest::collection::{btree_set, vec};
    use proptest::prelude::*;
    use proptest::sample::Index;

    use super::*;

    type Split = Vec<BTreeSet<u32>>;

    fn assign(pool: BTreeSet<u32>, before: &[&BTreeSet<u32>]) -> Split {
        super::assign(pool, before, &vec![usize::MAX; before.len()])
    }

    fn spread(count: u32, before: &Split) -> Split {
        assign((0..count).collect(), &before.iter().collect::<Vec<_>>())
    }

    /// The fewest shards that must change hands, by trying every choice of who has one more.
    fn fewest_moves(count: usize, before: &Split) -> usize {
        let (each, extra) = (count / before.len(), count % before.len());
        let kept = |choice: usize| -> usize {
            let quota = |member: usize| each + (choice >> member & 1);
            before.iter().enumerate().map(|(member, had)| had.len().min(quota(member))).sum()
        };
        let choices = (0..1_usize << before.len()).filter(|c| c.count_ones() as usize == extra);
        count - choices.map(kept).max().unwrap()
    }

    proptest! {
        #[test]
        fn any_start_gives_each_shard_one_member_and_an_even_split(
            pool in btree_set(0..80_u32, 0..60),
            before in vec(btree_set(0..100_u32, 0..40), 1..12),
        ) {
            let after = assign(pool.clone(), &before.iter().collect::<Vec<_>>());
            let mut given: Vec<_> = after.iter().flatten().copied().collect();
            given.sort_unstable();
            prop_assert_eq!(given, Vec::from_iter(pool.clone()));
            let sizes = || after.iter().map(BTreeSet::len);
            prop_assert!(sizes().max().unwrap() - sizes().min().unwrap() <= 1);
            prop_assert_eq!(&assign(pool, &after.iter().collect::<Vec<_>>()), &after);
        }

        #[test]
        fn nobody_gets_more_than_its_limit_or_two_fewer_than_another_while_it_has_room(
            count in 0..60_u32,
            members in vec((btree_set(0..60_u32, 0..20), 0..25_usize), 0..8),
        ) {
            let (before, limits): (Vec<_>, Vec<_>) = members.iter().map(|(had, limit)| (had, *limit)).unzip();
            let after = super::assign((0..count).collect(), &before, &limits);
            let given: Vec<_> = after.iter().flatten().collect();
            prop_assert_eq!(given.len(), limits.iter().sum::<usize>().min(count as usize));
            prop_assert_eq!(BTreeSet::from_iter(&given).len(), given.len());
            let most = after.iter().map(BTreeSet::len).max().unwrap_or(0);
            for (shards, limit) in after.iter().zip(&limits) {
                prop_assert!(shards.len() == *limit || (shards.len() < *limit && shards.len() + 1 >= most));
            }
            prop_assert_eq!(&super::assign((0..count).collect(), &Vec::from_iter(&after), &limits), &after);
        }

        #[test]
        fn no_even_split_moves_fewer(members in 1..8_usize, owners in vec(0..10_usize, 0..60)) {
            let of = |member| (0..).zip(&owners).filter(move |(_, owner)| **owner == member);
            let before: Split = (0..members).map(|m| of(m).map(|(shard, _)| shard).collect()).collect();
            let after = spread(owners.len() as u32, &before);
            let moves: usize = after.iter().zip(&before).map(|(new, old)| new.difference(old).count()).sum();
            prop_assert_eq!(moves, fewest_moves(owners.len(), &before));
        }

        #[test]
        fn a_join_moves_shards_only_to_the_newcomer_and_a_leave_only_the_leavers(
            count in 1..200_u32,
            changes in vec((0..5_u8, any::<Index>()), 1..40),
        ) {
            let mut split = spread(count, &vec![BTreeSet::new()]);
            for (kind, place) in changes {
                let is_join = kind < 3 || split.len() == 1;
                let place = place.index(split.len() + usize::from(is_join));
                if is_join { split.insert(place, BTreeSet::new()) } else { drop(split.remove(place)) }
                let after = spread(count, &split);
                for (member, (new, old)) in after.iter().zip(&split).enumerate() {
                    match (is_join, member == place) {
                        (true, true) => prop_assert_eq!(new.len(), count as usize / split.len()),
                        (true, false) => prop_assert!(new.is_subset(old)),
                        (false, _) => prop_assert!(new.is_superset(old)),
                    }
                }
                split = after;
            }
        }
    }
}
