//! Gives each key an owner, so that only the keys of an owner that comes or goes move.
//!
//! A key hashes to one of a fixed number of slots. Each owner throws darts at the slots, at times and places that follow from its
//! id alone, and as often as its weight says. A slot belongs to whoever hits it first. That is rendezvous hashing, at a cost that
//! does not grow with the number of owners. Processes and releases must agree, so **none of these numbers may ever change.**

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

const SLOTS: usize = 1 << 16;
/// With this many darts for each slot, all are usually hit.
const DARTS_PER_SLOT: f64 = 14.0;

/// For each slot, the index of its owner.
#[derive(Debug)]
pub(crate) struct Slots(Box<[u32]>);

impl Slots {
    /// There must be an owner, and no weight may be 0.
    pub(crate) fn new<'a>(owners: impl Iterator<Item = (&'a str, u32)>) -> Self {
        let owners = Vec::from_iter(owners.map(|(id, it)| (xxh3_64(id.as_bytes()), f64::from(it))));
        let total: f64 = owners.iter().map(|(_, weight)| weight).sum();
        let (mut first_hits, mut until) =
            (vec![(f64::INFINITY, 0); SLOTS], DARTS_PER_SLOT * SLOTS as f64 / total);
        loop {
            for (index, &(seed, weight)) in (0..).zip(&owners) {
                for dart in 0..=(until * weight) as u64 {
                    let bits = xxh3_64_with_seed(&dart.to_le_bytes(), seed);
                    let time = (dart as f64 + (bits >> 32) as f64 / 4_294_967_296.0) / weight;
                    let first = &mut first_hits[bits as usize % SLOTS];
                    if time < first.0 {
                        *first = (time, index);
                    }
                }
            }
            // Every dart before `until` has been thrown, so a hit before then is the first.
            if owners.is_empty() || first_hits.iter().all(|(time, _)| *time < until) {
                return Self(first_hits.into_iter().map(|(_, index)| index).collect());
            }
            until *= 2.0;
        }
    }

    pub(crate) fn owner(&self, key: &str) -> usize {
        self.0[xxh3_64(key.as_bytes()) as usize % SLOTS] as usize
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn owners_of_keys<'a>(owners: &[(&'a str, u32)]) -> Vec<&'a str> {
        let slots = Slots::new(owners.iter().copied());
        (0..20_000).map(|key| owners[slots.owner(&format!("key-{key}"))].0).collect()
    }

    #[test]
    fn the_owners_of_keys_never_change() {
        assert_eq!(
            owners_of_keys(&[("a", 1), ("b", 1), ("c", 2)])[..24].concat(),
            "acabcccbccacccaccacccaba"
        );
    }

    #[test]
    fn shares_follow_weights_and_only_a_newcomers_keys_move() {
        let before = owners_of_keys(&[("a", 1000), ("b", 3000)]);
        let after = owners_of_keys(&[("new", 4000), ("b", 3000), ("a", 1000)]);
        assert!(before.iter().zip(&after).all(|(old, new)| old == new || *new == "new"));
        for (id, share) in [("a", 2500), ("b", 7500), ("new", 10_000)] {
            let count = after.iter().filter(|owner| **owner == id).count();
            assert!(count.abs_diff(share) < 400, "{id}: {count}");
        }
    }
}
