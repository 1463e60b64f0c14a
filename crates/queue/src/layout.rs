//! The kinds of queue, and the names that Curator gives to their items. A name holds all that decides
//! an item's place, so a listing is enough to order a queue.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use zk_recipes_core::Client;
use zk_recipes_core::path::SEQUENCE_DIGITS;
use zk_recipes_core::recipe::{Scope, wall_clock};

/// The longest id with which a queue at its default capacity can still be listed by Java.
pub(crate) const LONGEST_ID: usize = 64;

/// How a [`Queue`](crate::Queue) names and orders its items.
pub trait Kind: sealed::Sealed + Send + Sync + 'static {
    /// The kind of its dead-letter queue.
    type DeadLetters: Kind;
}

mod sealed {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub enum Layout {
        #[default]
        Fifo,
        ByPriority,
        Delayed,
        ById,
        Simple,
    }

    pub trait Sealed {
        const LAYOUT: Layout;
    }
}

pub(crate) use sealed::Layout;

macro_rules! kinds {
    ($($(#[$doc:meta])* $kind:ident, $dead_letters:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Debug)]
        pub enum $kind {}

        impl sealed::Sealed for $kind {
            const LAYOUT: Layout = Layout::$kind;
        }

        impl Kind for $kind {
            type DeadLetters = $dead_letters;
        }
    )*};
}

kinds! {
    /// Marks a plain [`Queue`](crate::Queue).
    Fifo, Fifo;
    /// Marks a [`PriorityQueue`](crate::PriorityQueue).
    ByPriority, ByPriority;
    /// Marks a [`DelayQueue`](crate::DelayQueue).
    Delayed, Delayed;
    /// Marks an [`IdQueue`](crate::IdQueue).
    ById, ById;
    /// Marks a [`SimpleQueue`](crate::SimpleQueue).
    Simple, Fifo;
}

/// An item's name, which sorts in the order of delivery.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Key {
    /// Its priority or due time, or 0.
    pub(crate) rank: i64,
    pub(crate) sequence: u64,
    pub(crate) name: Arc<str>,
}

impl Layout {
    pub(crate) fn prefix(self) -> &'static str {
        if self == Self::Simple { "qn-" } else { "queue-" }
    }

    /// Keeps a listing under 900 KB. Java drops the connection over a reply of 1 MB.
    pub(crate) fn default_capacity(self) -> usize {
        match self {
            Self::Fifo | Self::Simple => 45_000,
            Self::ByPriority => 30_000,
            Self::Delayed => 25_000,
            Self::ById => 10_000,
        }
    }

    /// Whether a new item may belong before older ones.
    pub(crate) fn lets_items_overtake(self) -> bool {
        matches!(self, Self::ByPriority | Self::Delayed)
    }

    /// `None` for a node that is no item.
    pub(crate) fn key(self, name: &str) -> Option<Key> {
        name.strip_prefix(self.prefix())?;
        // Java drops the priority or time of an item that it requeues, and then takes it first.
        let rank = match self {
            Self::ByPriority => self.priority(name).map_or(i64::MIN, i64::from),
            _ => self.due(name).unwrap_or(0),
        };
        let sequence = name[stem(name).len()..].parse().unwrap_or(u64::MAX);
        Some(Key { rank, sequence, name: name.into() })
    }

    pub(crate) fn priority(self, name: &str) -> Option<i32> {
        let hex = self.label(Self::ByPriority, name)?.get(1..)?;
        Some(u32::from_str_radix(hex, 16).ok()?.cast_signed())
    }

    /// In milliseconds since 1970.
    pub(crate) fn due(self, name: &str) -> Option<i64> {
        i64::from_str_radix(between_bars(self.label(Self::Delayed, name)?)?, 16).ok()
    }

    pub(crate) fn id(self, name: &str) -> Option<&str> {
        between_bars(self.label(Self::ById, name)?)
    }

    /// What stands between the prefix and the number, if this is the `wanted` layout.
    fn label(self, wanted: Self, name: &str) -> Option<&str> {
        stem(name).strip_prefix(self.prefix()).filter(|_| self == wanted)
    }

    /// How the name of this item's dead letter starts.
    pub(crate) fn dead_stem(self, name: &str) -> &str {
        if self == Self::Simple { Self::Fifo.prefix() } else { stem(name) }
    }
}

/// A name without its sequence number.
fn stem(name: &str) -> &str {
    match name.split_at_checked(name.len().saturating_sub(SEQUENCE_DIGITS)) {
        Some((stem, number)) if number.bytes().all(|byte| byte.is_ascii_digit()) => stem,
        _ => name,
    }
}

fn between_bars(label: &str) -> Option<&str> {
    Some(label.strip_prefix('|')?.split_once('|')?.0)
}

pub(crate) fn priority_stem(priority: i32) -> String {
    format!("queue-{}{priority:08X}", u8::from(priority >= 0))
}

pub(crate) fn due_stem(due: i64) -> String {
    format!("queue-|{due:08X}|")
}

pub(crate) fn id_stem(id: &str) -> String {
    format!("queue-|{}|", stored_id(id))
}

pub(crate) fn stored_id(id: &str) -> String {
    id.replace(['/', '|'], "_")
}

pub(crate) fn since_1970(time: SystemTime) -> Duration {
    time.duration_since(UNIX_EPOCH).unwrap_or_default()
}

pub(crate) fn wall_millis(client: &Client<impl Scope>) -> i64 {
    since_1970(wall_clock(client)).as_millis().try_into().unwrap_or(i64::MAX / 2)
}

/// Rounds up, so that nothing is due early.
pub(crate) fn due_millis(since_1970: Duration) -> i64 {
    since_1970.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(i64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn priorities_sort_by_number_and_a_requeued_item_comes_first() {
        assert_eq!([10, -1].map(priority_stem), ["queue-10000000A", "queue-0FFFFFFFF"]);
        let mut names = vec!["queue-0000000009".to_owned()];
        names.extend([i32::MIN, -1, 0, 10, i32::MAX].map(|p| priority_stem(p) + "0000000001"));
        assert!(names.iter().map(|name| Layout::ByPriority.key(name).unwrap()).is_sorted());
        assert_eq!(Layout::ByPriority.priority(&names[0]), None);
        assert_eq!(Layout::ByPriority.priority(&names[2]), Some(-1));
    }

    #[test]
    fn odd_names_are_ordered_or_ignored() {
        for layout in [Layout::Fifo, Layout::ByPriority, Layout::Delayed, Layout::ById] {
            for name in ["queue-", "queue-|", "queue-注文注文", "queue-é0000000001", "queue-||1"]
            {
                assert!(layout.key(name).is_some(), "{name}");
            }
            assert_eq!(layout.key("_c_1-queue-0000000001"), None);
        }
    }

    #[test]
    fn java_can_list_a_queue_at_its_default_capacity() {
        for (layout, stem) in [
            (Layout::Fifo, "queue-".to_owned()),
            (Layout::Simple, "qn-".to_owned()),
            (Layout::ByPriority, priority_stem(-1)),
            (Layout::Delayed, due_stem(i64::MAX)),
            (Layout::ById, id_stem(&"x".repeat(LONGEST_ID))),
        ] {
            let listing = layout.default_capacity() * (4 + stem.len() + SEQUENCE_DIGITS);
            assert!(listing < 1_000_000, "{layout:?}: {listing}");
        }
    }
}
