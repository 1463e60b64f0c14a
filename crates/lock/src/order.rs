//! Works out who waits for whom from the names of a lock's nodes.
//!
//! A name ends in a marker, such as `lock-`, and the ten digits that the server appended. Contenders are
//! ordered by that number whatever their marker, so that different recipes and clients on one path still
//! exclude each other.

use zk_recipes_core::path::SEQUENCE_DIGITS;
use zk_recipes_core::recipe::OwnedNode;

use crate::grant::Role;

pub(crate) const LOCK: &str = "lock-";
pub(crate) const PERMIT: &str = "lease-";
pub(crate) const READ: &str = "__READ__";
pub(crate) const WRITE: &str = "__WRIT__";
const LATCH: &str = "latch-";
const KAZOO_LOCK: &str = "__lock__";
const KAZOO_READ: &str = "__rlock__";

/// What a contender of ours asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    Mutex,
    Read,
    Write,
    Permit,
    /// A mutex whose nodes have this marker, as an election's do.
    Recipe(&'static str),
}

impl Kind {
    pub(crate) fn marker(self) -> &'static str {
        match self {
            Self::Mutex => LOCK,
            Self::Read => READ,
            Self::Write => WRITE,
            Self::Permit => PERMIT,
            Self::Recipe(marker) => marker,
        }
    }
}

/// Splits a name into the part that the client chose and the number that the server appended.
pub(crate) fn split(name: &str) -> Option<(&str, i32)> {
    let (head, digits) = name.split_at_checked(name.len().checked_sub(SEQUENCE_DIGITS)?)?;
    let number = match digits {
        // The server's counter has overflowed, and its minus sign is the character before these ten.
        "2147483648" => i32::MIN,
        _ if digits.starts_with('+') => return None,
        _ => digits.parse().ok()?,
    };
    Some((head, number))
}

/// Whether the server made `name` from `marker` before its counter ran out. From then on it repeats
/// numbers or makes negative ones, which Curator puts first.
pub(crate) fn is_before_wrap(name: &str, marker: &str) -> bool {
    let is_negative =
        |head: &str| head.strip_suffix('-').is_some_and(|head| head.ends_with(marker));
    split(name).is_some_and(|(head, number)| (0..i32::MAX).contains(&number) && !is_negative(head))
}

/// Whether it is named as the nodes of a mutex or read-write lock are, here, in Curator or in kazoo.
pub(crate) fn is_lock(name: &str) -> bool {
    [LOCK, READ, WRITE, KAZOO_LOCK, KAZOO_READ].iter().any(|marker| has_marker(name, marker))
}

/// Whether its name alone shows that it belongs to a lock, semaphore or election.
pub(crate) fn has_known_marker(name: &str) -> bool {
    is_lock(name) || has_marker(name, LATCH) || has_marker(name, PERMIT)
}

/// A marker that is a word counts only as a whole word: `block-0000000001` has none.
fn has_marker(name: &str, marker: &str) -> bool {
    let prefix = split(name).and_then(|(head, _)| head.strip_suffix(marker));
    prefix.is_some_and(|prefix| marker.starts_with('_') || !prefix.ends_with(char::is_alphabetic))
}

pub(crate) fn is_reader(name: &str) -> bool {
    split(name).is_some_and(|(head, _)| marks_reader(head))
}

pub(crate) fn marks_reader(head: &str) -> bool {
    head.ends_with(READ) || head.ends_with(KAZOO_READ)
}

pub(crate) fn role(name: &str) -> Role {
    match (has_marker(name, WRITE), OwnedNode::is_marked(name)) {
        (true, true) => Role::AnnouncingWriter,
        (true, false) => Role::SilentWriter,
        _ if is_reader(name) => Role::Reader,
        _ => Role::Exclusive,
    }
}

/// Those of `names` that end in a number, first in line first.
pub(crate) fn in_order(names: Vec<String>) -> Vec<String> {
    // The digits of an ordinary node can be any number, so they would make a poor anchor.
    let anchor = names.iter().filter(|name| has_known_marker(name)).find_map(|name| split(name));
    let anchor = anchor.map_or(0, |(_, number)| number);
    sorted_from(anchor, names.into_iter(), |_| true)
}

/// The numbered names that `own` conflicts with and comes after, first in line first, or `None` if it
/// is not listed.
pub(crate) fn blockers(names: Vec<String>, own: &str) -> Option<Vec<String>> {
    let (_, number) = split(own).filter(|_| names.iter().any(|name| name == own))?;
    let shares = is_reader(own);
    let rivals = names.into_iter().filter(|name| name != own && !(shares && is_reader(name)));
    Some(sorted_from(number, rivals, |distance| distance <= 0))
}

/// Sorts by distance from `anchor`, which stays in order even where the server's counter overflows.
fn sorted_from(
    anchor: i32,
    names: impl Iterator<Item = String>,
    keep: impl Fn(i32) -> bool,
) -> Vec<String> {
    let place = |name: String| Some((split(&name)?.1.wrapping_sub(anchor), is_reader(&name), name));
    let mut places: Vec<_> =
        names.filter_map(place).filter(|(distance, ..)| keep(*distance)).collect();
    places.sort_unstable();
    places.into_iter().map(|(.., name)| name).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const MARKERS: [&str; 8] =
        ["lock-", "latch-", READ, WRITE, "__lock__", KAZOO_READ, "", "größe-"];

    /// Names in the order of creation, as a server would number them from `first`.
    fn line(
        first: impl Strategy<Value = i32>,
    ) -> impl Strategy<Value = Vec<(String, &'static str)>> {
        let contender = ("[a-z_]{0,6}x", proptest::sample::select(&MARKERS[..]), 1..4_i32);
        (first, proptest::collection::vec(contender, 1..12)).prop_map(|(mut number, contenders)| {
            let name = |(prefix, marker, gap)| {
                number = number.wrapping_add(gap);
                (format!("{prefix}{marker}{number:010}"), marker)
            };
            contenders.into_iter().map(name).collect()
        })
    }

    fn listing(line: &[(String, &str)]) -> Vec<String> {
        let strangers =
            ["config", "locks", "!x", "0", "foo-lock-", "id-9999999999", "注文注文注文注文"];
        let mut names: Vec<_> =
            line.iter().map(|(name, _)| name.clone()).chain(strangers.map(String::from)).collect();
        names.sort();
        names
    }

    fn reads(marker: &str) -> bool {
        [READ, KAZOO_READ].contains(&marker)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn each_waits_for_exactly_the_earlier_ones_that_it_conflicts_with(
            line in line(prop_oneof![-20..20, 0..i32::MAX - 100]),
        ) {
            let names: Vec<_> = line.iter().map(|(name, _)| name.clone()).collect();
            prop_assert_eq!(in_order(listing(&line)), names);
            for (index, (own, marker)) in line.iter().enumerate() {
                let earlier = line[..index].iter().filter(|(_, other)| !(reads(marker) && reads(other)));
                let expected = earlier.map(|(name, _)| name.clone()).collect();
                prop_assert_eq!(blockers(listing(&line), own), Some(expected));
            }
        }

        #[test]
        fn at_the_wrap_a_contender_is_refused_or_waits_for_all_earlier_ones(line in line(i32::MAX - 20..i32::MAX)) {
            for (index, (own, marker)) in line.iter().enumerate().filter(|(_, (_, marker))| !marker.is_empty()) {
                let number: i64 = own.rsplit_once(marker).unwrap().1.parse().unwrap();
                prop_assert_eq!(is_before_wrap(own, marker), (0..i64::from(i32::MAX)).contains(&number));
                if is_before_wrap(own, marker) && !reads(marker) {
                    let blockers = blockers(listing(&line), own).unwrap();
                    prop_assert!(line[..index].iter().all(|(name, _)| blockers.contains(name)));
                }
            }
        }
    }

    #[test]
    fn a_downgraded_reader_blocks_the_next_writer() {
        let names = ["a__READ__0000000001", "b__WRIT__0000000002"].map(String::from);
        assert_eq!(blockers(names.to_vec(), &names[1]).unwrap(), names[..1]);
    }

    #[test]
    fn a_contender_that_is_not_listed_has_no_place() {
        assert_eq!(blockers(Vec::new(), "lock-0000000001"), None);
    }
}
