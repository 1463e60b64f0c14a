//! A set of shards as text, such as `0-15,40`.

use std::collections::BTreeSet;
use std::fmt;

/// Leaves out shards from `count` up. `None` if the text is no such list.
pub(crate) fn parse(text: &str, count: u32) -> Option<BTreeSet<u32>> {
    let range = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some((first.parse::<u32>().ok()?, last.parse::<u32>().ok()?))
    };
    let mut ranges = text.split_terminator(',').map(range).collect::<Option<Vec<_>>>()?;
    // In order, so that ranges which overlap cost no more than their union.
    ranges.sort_unstable();
    let mut shards = BTreeSet::new();
    for (first, last) in ranges {
        let first = shards.last().map_or(first, |highest| first.max(*highest));
        shards.extend((first..=last).take_while(|shard| *shard < count));
    }
    Some(shards)
}

pub(crate) struct Ranges<'a>(pub(crate) &'a BTreeSet<u32>);

impl fmt::Display for Ranges<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shards = Vec::from_iter(self.0.iter().copied());
        for (place, run) in shards.chunk_by(|a, b| a + 1 == *b).enumerate() {
            let comma = if place == 0 { "" } else { "," };
            match run {
                [first, .., last] => write!(f, "{comma}{first}-{last}")?,
                [only] => write!(f, "{comma}{only}")?,
                [] => {}
            }
        }
        Ok(())
    }
}
