//! How many shards a member offers to take, which is the data of its node under `members`.

use std::fmt;

/// No data, as earlier releases write, means no restriction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Offer {
    /// The most that its session has room for, if that is fewer than all.
    pub(crate) limit: Option<usize>,
    /// Whether it wants none, unless all other members step back too.
    pub(crate) steps_back: bool,
}

impl Offer {
    /// Words that it does not know are room for what a later release may add.
    pub(crate) fn parse(data: &[u8]) -> Self {
        let words = || str::from_utf8(data).unwrap_or_default().split_whitespace();
        Self {
            limit: words().find_map(|word| word.strip_prefix("limit=")?.parse().ok()),
            steps_back: words().any(|word| word == "back"),
        }
    }
}

impl fmt::Display for Offer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let limit = self.limit.map(|limit| format!("limit={limit}"));
        let words = limit.as_deref().into_iter().chain(self.steps_back.then_some("back"));
        f.write_str(&Vec::from_iter(words).join(" "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_text_is_as_documented_and_other_text_restricts_nothing() {
        for text in ["", "back", "limit=12", "limit=0 back"] {
            assert_eq!(Offer::parse(text.as_bytes()).to_string(), text);
        }
        for text in [&b"limit=-1 backup"[..], b"\xff"] {
            assert_eq!(Offer::parse(text), Offer::default());
        }
    }
}
