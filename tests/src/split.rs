//! The checks on how shards are spread, which the chaos test and the simulation share.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};

/// Each member's shards, by its name.
pub type Split = BTreeMap<String, BTreeSet<u32>>;

/// Fails unless each of `count` shards has one owner, and the members' counts differ by at most one.
pub fn check_even(split: &Split, count: u32) -> Result<()> {
    let mut owned: Vec<_> = split.values().flatten().copied().collect();
    owned.sort_unstable();
    let least = count as usize / split.len();
    ensure!(
        owned.into_iter().eq(0..count)
            && split.values().all(|share| (least..=least + 1).contains(&share.len())),
        "the shards are not even: {split:?}"
    );
    Ok(())
}

/// Fails if a shard passed from one member to another when a visitor joined or left.
pub fn check_sticky(before: &Split, during: &Split, after: &Split) -> Result<()> {
    for (name, first) in before {
        ensure!(
            during[name].is_subset(first) && during[name].is_subset(&after[name]),
            "a needless move: {before:?}, then {during:?}, then {after:?}"
        );
    }
    Ok(())
}
