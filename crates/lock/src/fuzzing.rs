//! What must hold for any input to the parsers of the names in a line. The tests and `scripts/fuzz` both check it.

#![allow(missing_docs)]

use crate::order;

/// Each is a listing, with spaces between its names.
pub const SEEDS: &[&[u8]] = &[
    b"_c_0b9c6a4e-5f0d-8c1e-9a55-3c1f2b7d8e90-__WRIT__0000000007 x__rlock__0000000003 latch-0000000009",
    b"lock-2147483647 lock--2147483648 lease-0000000000",
];

pub fn check(data: &[u8]) -> bool {
    let Ok(text) = str::from_utf8(data) else { return false };
    let mut names = Vec::from_iter(text.split(' ').take(8).map(str::to_owned));
    names.sort();
    names.dedup();
    let line = order::in_order(names.clone());
    let waits_for = |own: &String, other| {
        order::blockers(names.clone(), own).is_some_and(|it| it.contains(other))
    };
    for (place, one) in line.iter().enumerate() {
        let _ = (order::role(one), order::is_before_wrap(one, order::LOCK));
        for other in &line[..place] {
            let share = order::is_reader(one) && order::is_reader(other);
            assert_eq!(waits_for(one, other) || waits_for(other, one), !share);
        }
    }
    line.len() == names.len()
}

#[test]
fn damaged_inputs_keep_the_properties() {
    zk_recipes_mutants::check_all(SEEDS, check);
}
