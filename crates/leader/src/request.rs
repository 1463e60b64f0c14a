//! The data of a request for a [transfer](crate::transfer). It is five lines of text:
//!
//! 1. The name of the leader's node.
//! 2. The name of the successor's.
//! 3. `now` or `drain`.
//! 4. The name of each node in between and its session, all separated by spaces.
//! 5. The successor's id, which is all the rest.

use std::collections::BTreeMap;
use std::fmt;

use zk_recipes_core::{SessionId, path};
use zk_recipes_lock::Contender;

/// The name of a request's node. It ends in no number and sorts last, so no client takes it for a leader.
pub(crate) const NAME: &str = "zk-recipes-transfer";

/// The name of the node that exists only while the request with this czxid does. It too ends in no number.
pub(crate) fn witness_of(czxid: i64) -> String {
    format!("{NAME}-{czxid}-open")
}

/// When the successor may start.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Haste {
    /// The leader has asked, and has finished its work.
    AtOnce,
    AfterItsWork,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Request {
    pub(crate) leader: String,
    pub(crate) successor: String,
    pub(crate) haste: Haste,
    between: BTreeMap<String, i64>,
    successor_id: String,
}

impl Request {
    pub(crate) fn new(
        leader: &Contender,
        between: &[Contender],
        successor: &Contender,
        haste: Haste,
    ) -> Self {
        let name = |candidate: &Contender| path::split(&candidate.node).1.to_owned();
        Self {
            leader: name(leader),
            successor: name(successor),
            haste,
            between: between.iter().map(|it| (name(it), it.stat.ephemeral_owner)).collect(),
            successor_id: successor.identity.clone(),
        }
    }

    pub(crate) fn parse(data: &[u8]) -> Option<Self> {
        let lines = Vec::from_iter(str::from_utf8(data).ok()?.splitn(5, '\n'));
        let [leader, successor, haste, between, id] = lines[..] else { return None };
        let words = Vec::from_iter(between.split_whitespace());
        let pairs =
            words.chunks_exact(2).map(|pair| Some((pair[0].to_owned(), pair[1].parse().ok()?)));
        Some(Self {
            leader: leader.to_owned(),
            successor: successor.to_owned(),
            haste: if haste == "now" { Haste::AtOnce } else { Haste::AfterItsWork },
            between: pairs.collect::<Option<_>>()?,
            successor_id: id.to_owned(),
        })
    }

    /// A waiter does not know its node, so it goes by its session. Another of the same session may so lose its place needlessly.
    pub(crate) fn is_in_the_way(&self, session: SessionId, id: &str) -> bool {
        id != self.successor_id && self.between.values().any(|it| *it == i64::from(session))
    }

    /// Whether none of those in between is among `names`.
    pub(crate) fn is_clear(&self, names: &[String]) -> bool {
        !names.iter().any(|name| self.between.contains_key(name))
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let haste = if self.haste == Haste::AtOnce { "now" } else { "drain" };
        write!(f, "{}\n{}\n{haste}\n", self.leader, self.successor)?;
        self.between.iter().try_for_each(|(name, session)| write!(f, "{name} {session} "))?;
        write!(f, "\n{}", self.successor_id)
    }
}
