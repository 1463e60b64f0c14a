//! Decides how far an import advances each node's counter for sequential children.
//!
//! A counter cannot be set. It goes up by one with each child that is created, so the import creates and deletes as many
//! as it lacks. Otherwise new children would clash with the imported ones, or sort before them.

use anyhow::{Result, bail};
use zk_recipes::path::SEQUENCE_DIGITS;

use super::records::Record;
use crate::args::Counters;
use crate::stderr::complain_and_wait;

/// This many take about a minute, so more need the user's word.
const MOST_UNASKED: u64 = 2_000_000;

/// What is known of one node's counter.
#[derive(Clone, Copy, Default)]
pub struct Counter {
    /// Where it stands once the import has created the node's children.
    pub next: u32,
    /// One more than the highest number among its children in the input, or 0.
    pub past_children: u32,
    pub has_children: bool,
}

impl Counter {
    /// A name that ends in ten digits may have been given by hand. One whose number starts with 0 most likely was not.
    pub fn note_child(&mut self, child: &str) {
        self.has_children = true;
        let digits = child.get(child.len().wrapping_sub(SEQUENCE_DIGITS)..).unwrap_or_default();
        if let (true, Ok(number)) = (digits.starts_with('0'), digits.parse::<u32>()) {
            self.past_children = self.past_children.max(number + 1);
        }
    }

    /// How far it is behind. Unless the record's word `is_exact`, the children's numbers count too.
    pub fn gap(self, record: &Record, is_exact: bool, choice: Option<Counters>) -> u32 {
        let stated = record.next_sequence.map(|it| it.saturating_sub(self.next));
        let guessed = self.past_children.saturating_sub(self.next);
        match (choice, stated) {
            (Some(Counters::None), _) => 0,
            (Some(Counters::Numbered), _) if self.past_children == 0 => 0,
            (_, Some(stated)) if is_exact => stated,
            (None | Some(Counters::Numbered), _) if u64::from(guessed) > MOST_UNASKED => {
                complain_and_wait(format_args!(
                    "the children of {} look numbered up to {}; \
                     if they are sequential nodes, add --counters all",
                    record.path,
                    self.past_children - 1
                ));
                stated.unwrap_or(0)
            }
            (_, stated) => guessed.max(stated.unwrap_or(0)),
        }
    }
}

/// Refuses if closing these gaps would take long.
pub fn check_time(gaps: impl Iterator<Item = (u32, String)>) -> Result<()> {
    let (total, widest) = gaps
        .fold((0, None), |(total, widest), gap| (total + u64::from(gap.0), widest.max(Some(gap))));
    match widest {
        Some((gap, node)) if total > MOST_UNASKED => bail!(
            "its counters for sequential nodes are {total} behind, and that of {node} alone {gap}, \
             which takes about {} min to make up; add --counters all to wait, \
             --counters numbered for only the nodes that have numbered children, or --counters none",
            total / MOST_UNASKED
        ),
        _ => Ok(()),
    }
}
