//! What must hold for any input to the parsers of connect strings, paths, ACL entries and durations. The tests and `scripts/fuzz` both check it.

#![allow(missing_docs)]

use super::{Acl, hosts, parse_duration, path};

pub const SEEDS: &[&[u8]] = &[
    b"zk1:2181,zk2,[::1]:2182/shop/eu",
    b"\"zk://10.0.0.1:2181/a; zk2:2181:/a/\"\n",
    b"eu%2F%F0%9F%A6%80",
    b"ip:10.0.0.0/8:cdr",
    b"1h 30m 5.5s",
];

pub fn check(data: &[u8]) -> bool {
    let Ok(text) = str::from_utf8(data) else { return false };
    let hosts = hosts::parse(text).inspect(|(hosts, _)| {
        let written = Vec::from_iter(hosts.iter().map(ToString::to_string)).join(",");
        assert_eq!(hosts::parse(&written), Ok((hosts.clone(), String::new())));
    });
    let name = path::escape(text);
    assert!(path::child("/", &name).is_ok() && path::unescape(&name).is_ok_and(|it| it == text));
    let entry = text
        .parse::<Acl>()
        .inspect(|it| assert_eq!(it.to_string().parse().ok().as_ref(), Some(it)));
    let is_escaped = path::unescape(text).is_ok_and(|key| key != text);
    hosts.is_ok() | entry.is_ok() | is_escaped | parse_duration(text).is_ok()
}

#[test]
fn damaged_inputs_keep_the_properties() {
    zk_recipes_mutants::check_all(SEEDS, check);
}
