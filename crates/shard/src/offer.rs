//! Which shards a member offers to take, which is the data of its node under `members`.

use std::collections::BTreeSet;
use std::fmt;

use zk_recipes_core::recipe::Standing;

use crate::ranges::{self, Ranges};

const STANDINGS: [(Standing, &str); 2] =
    [(Standing::Unfit, "unfit"), (Standing::OnProbation, "probation")];

/// No data means no restriction.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Offer {
    /// The most that its session has room for, if that is fewer than all.
    pub(crate) limit: Option<usize>,
    /// How well its client keeps its lease.
    pub(crate) standing: Standing,
    /// Those whose work keeps failing here, and that another member should try.
    pub(crate) declined: BTreeSet<u32>,
}

impl Offer {
    /// Words that it does not know are room for what a later release may add.
    pub(crate) fn parse(data: &[u8], count: u32) -> Self {
        let words = || str::from_utf8(data).unwrap_or_default().split_whitespace();
        let value = |key| words().find_map(|word| word.strip_prefix(key));
        Self {
            limit: value("limit=").and_then(|limit| limit.parse().ok()),
            standing: STANDINGS
                .into_iter()
                .find(|(_, name)| words().any(|word| word == *name))
                .unwrap_or_default()
                .0,
            declined: value("declined=")
                .and_then(|text| ranges::parse(text, count))
                .unwrap_or_default(),
        }
    }
}

impl fmt::Display for Offer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let words = [
            self.limit.map(|limit| format!("limit={limit}")),
            (!self.declined.is_empty()).then(|| format!("declined={}", Ranges(&self.declined))),
            STANDINGS
                .into_iter()
                .find(|(it, _)| *it == self.standing)
                .map(|(_, name)| name.to_owned()),
        ];
        f.write_str(&Vec::from_iter(words.into_iter().flatten()).join(" "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_text_is_as_documented_and_other_text_restricts_nothing() {
        for text in ["", "probation", "limit=12", "limit=0 declined=1-3,7 unfit"] {
            assert_eq!(Offer::parse(text.as_bytes(), 8).to_string(), text);
        }
        for text in [&b"limit=-1 declined=x unfitting"[..], b"\xff"] {
            assert_eq!(Offer::parse(text, 8), Offer::default());
        }
    }
}
