//! What must hold for any input to the parsers of an import's lines. The tests and `scripts/fuzz` both check it.

#![allow(missing_docs)]

use zk_recipes::path;

use super::records::{Input, find};
use crate::args::Import;

const LARGEST_REQUEST: usize = 1000;

pub const SEEDS: &[&[u8]] = &[
    br#"{"zkr_export":3} {"path":"/","data":"a\n","acl":["world:anyone:r"],"next_sequence":12} {"nodes":1}"#,
    b"\xef\xbb\xbf{\"path\":\"/a/b\",\"data_base64\":\"/wA=\",\"ttl\":\"1h\"}\r\n{\"path\":\"/c\",\"container\":true}\r\n",
    b"\xff\xfe{\0\"\0p\0a\0t\0h\0\"\0:\0\"\0/\0\"\0}\0",
];

pub fn check(input: &[u8]) -> bool {
    let Ok(Input { records, mut data, .. }) =
        Input::read(input, &Import::default(), LARGEST_REQUEST)
    else {
        return false;
    };
    assert!(records.is_sorted_by(|one, other| path::compare(&one.path, &other.path).is_lt()));
    for record in records.iter().filter(|record| record.has_line) {
        assert!(path::validate(&record.path).is_ok() && find(&records, record.parent()).is_ok());
        assert!(
            record
                .data
                .is_none_or(|span| data.get(span).is_ok_and(|it| it.len() < LARGEST_REQUEST))
        );
    }
    true
}

#[test]
fn damaged_inputs_keep_the_properties() {
    zk_recipes_mutants::check_all(SEEDS, check);
}
