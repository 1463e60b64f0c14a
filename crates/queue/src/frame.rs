//! Curator's framing of the values in an item's node, and the note on failures that follows it. Curator
//! stops reading at the end of the frame, so Java consumes an item with a note like any other.

use bytes::{Buf, BufMut, Bytes};
use zk_recipes_core::Node;

const VERSION: [u8; 4] = [0, 1, 0, 1];
const VALUE: u8 = 1;
const END: u8 = 2;
const NOTE: &[u8] = b"zk-recipes:failure\x01";

/// Longer reasons are cut short.
pub(crate) const LONGEST_REASON: usize = 1000;

/// How the first value of a node has failed so far.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Note {
    /// The node that failed. A copy of it, such as a dead letter, starts its tries afresh.
    pub(crate) czxid: i64,
    pub(crate) count: u32,
    /// In milliseconds since 1970.
    pub(crate) retry_at: i64,
    pub(crate) reason: String,
}

impl Note {
    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        let mut data = NOTE.to_vec();
        data.put_i64(self.czxid);
        data.put_u32(self.count);
        data.put_i64(self.retry_at);
        let mut ends = (0..=LONGEST_REASON.min(self.reason.len())).rev();
        data.extend(ends.find_map(|end| self.reason.get(..end)).unwrap_or_default().as_bytes());
        data
    }

    pub(crate) fn parse(data: &[u8]) -> Option<Self> {
        let mut data = data.strip_prefix(NOTE)?;
        Some(Self {
            czxid: data.try_get_i64().ok()?,
            count: data.try_get_u32().ok()?,
            retry_at: data.try_get_i64().ok()?,
            reason: String::from_utf8_lossy(data).into_owned(),
        })
    }
}

pub(crate) fn frame(values: &[Bytes], note: Option<&Note>) -> Bytes {
    let mut data = VERSION.to_vec();
    for value in values {
        data.put_u8(VALUE);
        // A value too long for this is refused as too large before it is sent.
        data.put_u32(value.len().try_into().unwrap_or(u32::MAX));
        data.extend_from_slice(value);
    }
    data.put_u8(END);
    data.extend(note.map(Note::to_bytes).unwrap_or_default());
    data.into()
}

/// `None` if `data` is not in Curator's framing.
pub(crate) fn unframe(data: &Bytes) -> Option<(Vec<Bytes>, Option<Note>)> {
    let (mut rest, mut values) = (data.strip_prefix(&VERSION)?, Vec::new());
    loop {
        match rest.try_get_u8().ok()? {
            END => return Some((values, Note::parse(rest))),
            VALUE => {
                let length = rest.try_get_u32().ok()?.try_into().ok()?;
                values.push(data.slice_ref(rest.split_off(..length)?));
            }
            _ => return None,
        }
    }
}

/// An item's node, and what its data holds.
pub(crate) struct Contents {
    pub(crate) node: Node,
    /// The first is the one that is delivered. If the framing is bad, it is all of the data.
    pub(crate) values: Vec<Bytes>,
    pub(crate) is_well_framed: bool,
    pub(crate) note: Option<Note>,
}

impl Contents {
    /// The note, unless it came with the data from another node.
    pub(crate) fn own_note(&self) -> Option<&Note> {
        self.note.as_ref().filter(|note| note.czxid == self.node.stat.czxid)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_are_curators_and_a_cut_one_is_refused() {
        let values = ["a", "", "bc"].map(Bytes::from);
        let data = frame(&values, None);
        assert_eq!(data, &b"\0\x01\0\x01\x01\0\0\0\x01a\x01\0\0\0\0\x01\0\0\0\x02bc\x02"[..]);
        assert_eq!(unframe(&data), Some((values.to_vec(), None)));
        assert!((0..data.len()).all(|end| unframe(&data.slice(..end)).is_none()));
    }

    #[test]
    fn a_long_reason_is_cut_between_characters() {
        let note = Note { czxid: 7, count: 2, retry_at: 9, reason: "注".repeat(400) };
        let (_, read) = unframe(&frame(&["a".into()], Some(&note))).unwrap();
        assert_eq!(read, Some(Note { reason: "注".repeat(333), ..note }));
    }
}
