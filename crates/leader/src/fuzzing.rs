//! What must hold for any input to the parsers of requests for a transfer. The tests and `scripts/fuzz` both check it.

#![allow(missing_docs)]

use crate::request::Request;

pub const SEEDS: &[&[u8]] = &[
    b"latch-0000000001\nlatch-0000000004\ndrain\nlatch-0000000002 72057594037927936 a -7 \nn4\nb",
];

pub fn check(data: &[u8]) -> bool {
    let Some(request) = Request::parse(data) else { return false };
    assert_eq!(Request::parse(request.to_string().as_bytes()), Some(request));
    true
}

#[test]
fn damaged_inputs_keep_the_properties() {
    zk_recipes_mutants::check_all(SEEDS, check);
}
