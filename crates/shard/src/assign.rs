//! The rule that decides who gets which shard. It is a pure function: it reads no clock and no server.
//!
//! An even split gives each member the same number of shards, and some one more. Those extra places go to
//! the members that have the most already, so that as many shards as possible stay where they are.

use std::cmp::Reverse;
use std::collections::BTreeSet;

/// Spreads `pool` evenly over the members, whose shards so far are `before`, with the fewest moves.
///
/// `before` may be anything: a shard outside the pool is taken away, and one that several members have
/// counts as the first's.
pub(crate) fn assign(mut pool: BTreeSet<u32>, before: &[&BTreeSet<u32>]) -> Vec<BTreeSet<u32>> {
    let Some(each) = pool.len().checked_div(before.len()) else { return Vec::new() };
    let extra = pool.len() % before.len();
    let mut after: Vec<BTreeSet<u32>> = before
        .iter()
        .map(|shards| shards.iter().copied().filter(|shard| pool.remove(shard)).collect())
        .collect();

    let mut fullest_first: Vec<_> = after.iter_mut().collect();
    fullest_first.sort_by_key(|shards| Reverse(shards.len()));
    let quota = |rank: usize| each + usize::from(rank < extra);
    for (rank, shards) in fullest_first.iter_mut().enumerate() {
        let surplus = shards.len().saturating_sub(quota(rank));
        pool.extend((0..surplus).filter_map(|_| shards.pop_last()));
    }
    for (rank, shards) in fullest_first.iter_mut().enumerate() {
        let room = quota(rank) - shards.len();
        shards.extend((0..room).filter_map(|_| pool.pop_first()));
    }
    after
}

#[cfg(test)]
mod tests {
    use proptest::collection::{btree_set, vec};
    use proptest::prelude::*;
    use proptest::sample::Index;

    use super::*;

    type Split = Vec<BTreeSet<u32>>;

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
