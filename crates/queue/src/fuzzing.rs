//! What must hold for any input to the parsers of items' names, frames and notes. The tests and `scripts/fuzz` both check it.

#![allow(missing_docs)]

use std::time::Duration;

use bytes::Bytes;
use zk_recipes_core::{Node, Stat};

use crate::frame::{Contents, Note, frame, unframe};
use crate::layout::Layout;

pub const SEEDS: &[&[u8]] = &[
    b"\0\x01\0\x01\x01\0\0\0\x03job\x01\0\0\0\0\x02",
    b"\0\x01\0\x01\x01\0\0\0\x01a\x02zk-recipes:failure\x01\0\0\0\0\0\0\0\0\0\0\0\x01\0\0\0\0\0\0\0\x09old",
    b"zk-recipes:failure\x01\0\0\0\0\0\0\0\0\0\0\0\x02\xff\xff\xff\xff\xff\xff\xff\xffwhy",
    b"queue-|0000018B|0000000001",
    b"queue-1000000050000000002",
];

pub fn check(data: &[u8]) -> bool {
    let node = || Node { value: Bytes::copy_from_slice(data), stat: Stat::default() };
    let mut contents = Contents::of(node(), Layout::Fifo);
    contents.add_note(&node());
    assert!(contents.due(0, Duration::from_secs(1)).is_none_or(|due| due <= 1000));
    let framed = unframe(&node().value).inspect(|(values, _)| {
        assert!(data.starts_with(&frame(values, None)));
    });
    let note = Note::parse(data).inspect(|note| {
        let again = Note::parse(&note.to_bytes()).filter(|it| note.reason.starts_with(&it.reason));
        assert_eq!(again.map(|it| Note { reason: note.reason.clone(), ..it }).as_ref(), Some(note));
    });
    let name = String::from_utf8_lossy(data);
    let layouts = [Layout::Fifo, Layout::ByPriority, Layout::Delayed, Layout::ById, Layout::Simple];
    let keys = layouts.map(|layout| layout.key(&name).map(|key| (key, layout.id(&name))));
    framed.is_some() | note.is_some() | keys.iter().any(Option::is_some)
}

#[test]
fn damaged_inputs_keep_the_properties() {
    zk_recipes_mutants::check_all(SEEDS, check);
}
