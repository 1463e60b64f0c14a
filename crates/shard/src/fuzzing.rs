//! What must hold for any input to the parsers of counts, plans, offers and members' names. The tests and `scripts/fuzz` both check it.

#![allow(missing_docs)]

use crate::count::{self, MOST_SHARDS};
use crate::layout::{Presence, given_name};
use crate::offer::Offer;
use crate::plan::Plan;

const COUNT: u32 = 100;

pub const SEEDS: &[&[u8]] = &[
    b"shards=0-15,40,7-9 grace=5000 lent=16 away",
    b"limit=13000 declined=3,7-8",
    b"_c_0b9c6a4e-5f0d-4c1e-9a55-3c1f2b7d8e90-16-5000-worker-1",
    b"16\n",
];

pub fn check(data: &[u8]) -> bool {
    let offer = Offer::parse(data, COUNT);
    assert!(offer.declined.iter().all(|shard| *shard < COUNT));
    assert_eq!(Offer::parse(offer.to_string().as_bytes(), COUNT), offer);
    let plan = Plan::parse(data, COUNT).inspect(|plan| {
        assert!(plan.shards.union(&plan.lent).all(|shard| *shard < COUNT));
        assert_eq!(Plan::parse(plan.to_string().as_bytes(), COUNT).as_ref(), Some(plan));
    });
    let name = String::from_utf8_lossy(data);
    let member = Presence::parse(&name)
        .inspect(|it| assert!(given_name(&name).is_some_and(|name| name.ends_with(it.id))));
    let count = count::parse(data).inspect(|count| assert!((1..=MOST_SHARDS).contains(count)));
    plan.is_some() | member.is_some() | count.is_some()
}

#[test]
fn damaged_inputs_keep_the_properties() {
    zk_recipes_mutants::check_all(SEEDS, check);
}
