//! Curator's framing of the values in an item's node, and the note on an item's failures.
//!
//! A note has a node of its own under the lock path. In a dead letter it follows the frame, where Curator stops
//! reading, and so it does in an item that an earlier release has failed.

use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use zk_recipes_core::{Node, Transaction};

use crate::layout::{Layout, due_millis};

const VERSION: [u8; 4] = [0, 1, 0, 1];
const VALUE: u8 = 1;
const END: u8 = 2;
const NOTE: &[u8] = b"zk-recipes:failure\x01";

/// In place of the time of its retry, a note has this while its item is being delivered.
const OPEN: i64 = -1;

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
    /// A closed one that tells of no failure. An empty node stands for the same, but open.
    pub(crate) fn blank() -> Vec<u8> {
        Self { czxid: 0, count: 0, retry_at: 0, reason: String::new() }.to_bytes()
    }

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

/// An item's node, and what is known of it.
pub(crate) struct Contents {
    pub(crate) node: Node,
    /// The first is the one that is delivered. If there is a flaw, it is all of the data.
    pub(crate) values: Vec<Bytes>,
    pub(crate) flaw: Option<&'static str>,
    /// The note with the last failure, and when the servers stored it.
    pub(crate) note: Option<(Note, i64)>,
    /// Whether the last delivery got no answer.
    pub(crate) is_unanswered: bool,
}

impl Contents {
    pub(crate) fn of(node: Node, layout: Layout) -> Self {
        let raw = || Some((vec![node.value.clone()], None));
        let Some((values, note)) =
            (if layout == Layout::Simple { raw() } else { unframe(&node.value) })
        else {
            return Self::flawed(node, "it is not in Curator's framing");
        };
        Self {
            values,
            flaw: None,
            note: note.map(|it| (it, node.stat.mtime)),
            is_unanswered: false,
            node,
        }
    }

    pub(crate) fn flawed(node: Node, flaw: &'static str) -> Self {
        Self {
            values: vec![node.value.clone()],
            flaw: Some(flaw),
            note: None,
            is_unanswered: false,
            node,
        }
    }

    /// Whether the node of a note is this item's, and not left by an earlier one of the same name. An import may have made both at once.
    pub(crate) fn owns(&self, note: &Node) -> bool {
        note.stat.mzxid >= self.node.stat.czxid
    }

    pub(crate) fn add_note(&mut self, node: &Node) {
        let note = Note::parse(&node.value).filter(|_| self.owns(node));
        self.is_unanswered = self.owns(node) && note.as_ref().is_none_or(|it| it.retry_at == OPEN);
        if let Some(note) = note.filter(|note| note.count > self.tries()) {
            self.note = Some((Note { czxid: self.node.stat.czxid, ..note }, node.stat.mtime));
        }
    }

    /// The note, unless it came with the data from another node.
    pub(crate) fn own_note(&self) -> Option<&Note> {
        Some(&self.note.as_ref()?.0).filter(|note| note.czxid == self.node.stat.czxid)
    }

    /// How many have failed.
    pub(crate) fn tries(&self) -> u32 {
        self.own_note().map_or(0, |note| note.count)
    }

    pub(crate) fn open_note(&self) -> Vec<u8> {
        self.own_note()
            .map(|note| Note { retry_at: OPEN, ..note.clone() }.to_bytes())
            .unwrap_or_default()
    }

    /// When it may be retried. However wrong the clock of the consumer that failed it, that is within `longest_pause`.
    pub(crate) fn due(&self, now: i64, longest_pause: Duration) -> Option<i64> {
        let stored_at = self.note.as_ref()?.1.saturating_add(1);
        Some(
            self.own_note()?
                .retry_at
                .min(stored_at.min(now).saturating_add(due_millis(longest_pause))),
        )
    }

    /// Adds the step that removes the first value from the node at `path`, unless someone has written to it.
    pub(crate) fn remove_first(&self, steps: Transaction, path: &str) -> Transaction {
        match self.values.get(1..).filter(|rest| !rest.is_empty()) {
            Some(rest) => steps.set_if_version(path, frame(rest, None), self.node.stat.version),
            None => steps.delete_if_version(path, self.node.stat.version),
        }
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
