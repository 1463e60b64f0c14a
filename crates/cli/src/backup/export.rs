//! `zkr export`. A snapshot is corrected while it is read, so its lines wait in temporary files until it is complete.

use std::collections::HashMap;
use std::io::{self, BufRead, BufWriter, Write};

use anyhow::{Context, Result, ensure};
use zk_recipes::{Client, ErrorKind, SnapshotStep, Subtree, SubtreeNode, path};

use super::format::{Line, is_reserved};
use super::spool::{Span, Spool};
use crate::acl::is_masked;
use crate::args::Export;
use crate::hints::Hint;
use crate::listing::{Listing, Progress};
use crate::output::Output;

pub async fn export(client: &Client, options: &Export) -> Result<()> {
    let root = &options.path;
    ensure!(!is_reserved(client, root), "the servers' own nodes cannot be exported");
    let subtree = client.subtree(root).settle_limit(options.timeout);
    let subtree = if options.no_acl { subtree } else { subtree.with_acls() };
    // It leaves first, so that the output of any failure is a file that lacks its last line.
    writeln!(io::stdout(), "{}", Line::first(options.live).to_json()?)?;
    let line = |node: &SubtreeNode| line(client, root, node);
    let count = match options.live {
        true => write_live(subtree, line).await?,
        false => write_snapshot(subtree, line).await?,
    };
    Ok(writeln!(io::stdout(), "{}", Line::last(count).to_json()?)?)
}

/// `None` for a node that is not exported.
fn line(client: &Client, root: &str, node: &SubtreeNode) -> Result<Option<String>> {
    if node.stat.ephemeral_owner != 0 || is_reserved(client, &node.path) {
        ensure!(node.path != root, "{root} is an ephemeral node, and those are not exported");
        return Ok(None);
    }
    ensure!(
        !node.acl.iter().any(is_masked),
        "the server shows the whole ACL of {} only to its admins; \
         give their credentials in ZK_AUTH, or add --no-acl",
        node.path
    );
    Line::node(root, node).to_json().map(Some)
}

async fn write_live(
    subtree: Subtree,
    line: impl Fn(&SubtreeNode) -> Result<Option<String>>,
) -> Result<usize> {
    // Its lines are JSON already, and make no array.
    let (mut listing, mut count) = (Listing::new(subtree, Output { json: false }), 0);
    while let Some(node) = listing.next().await? {
        if let Some(line) = line(&node)? {
            listing.line(&line)?;
            count += 1;
        }
    }
    listing.finish().map(|()| count)
}

async fn write_snapshot(
    subtree: Subtree,
    line: impl Fn(&SubtreeNode) -> Result<Option<String>>,
) -> Result<usize> {
    let (mut draft, mut progress) = (Draft::new()?, Progress::new("reading", None));
    let keep = |step| {
        progress.add(1);
        match step {
            SnapshotStep::Start => Draft::new().map(|empty| draft = empty),
            SnapshotStep::Node(node) => line(&node).and_then(|line| draft.set(node.path, line)),
            SnapshotStep::Gone(path) => draft.set(path, None),
        }
    };
    let hint = "wait longer with --timeout, or add --live for a copy that is not of one moment";
    let skip = "give credentials in ZK_AUTH, or add --live to export the rest";
    subtree
        .snapshot_into(keep)
        .await
        .hint(ErrorKind::Timeout, hint)
        .hint(ErrorKind::NotAuthorized, skip)?;
    progress.hide();
    draft.write(BufWriter::with_capacity(1 << 16, io::stdout().lock()))
}

/// The lines so far.
struct Draft {
    /// Those that came in order, each after its path and a tab.
    sorted: Spool,
    last: String,
    /// What replaces, removes or goes between those.
    corrections: HashMap<String, Option<Span>>,
    corrected: Spool,
}

impl Draft {
    fn new() -> Result<Self> {
        let (sorted, corrected) = (Spool::new()?, Spool::new()?);
        Ok(Self { sorted, last: String::new(), corrections: HashMap::new(), corrected })
    }

    fn set(&mut self, node: String, line: Option<String>) -> Result<()> {
        if path::compare(&node, &self.last).is_le() {
            let span = line.map(|line| self.corrected.push(line.as_bytes())).transpose()?;
            self.corrections.insert(node, span);
        } else if let Some(line) = line {
            self.sorted.push(format!("{node}\t{line}\n").as_bytes())?;
            self.last = node;
        }
        Ok(())
    }

    fn write(self, mut output: impl Write) -> Result<usize> {
        let (mut corrected, mut count) = (self.corrected.finish()?, 0);
        let mut corrections = Vec::from_iter(self.corrections);
        corrections.sort_unstable_by(|one, other| path::compare(&one.0, &other.0));
        let mut corrections = corrections.into_iter().peekable();
        let mut write = |line: &[u8]| {
            count += 1;
            output.write_all(line).and_then(|()| output.write_all(b"\n"))
        };
        // No correction lies beyond the last of these.
        for entry in self.sorted.finish()?.into_reader().lines() {
            let entry = entry?;
            let (node, line) = entry.split_once('\t').context("the temporary file is damaged")?;
            let mut is_replaced = false;
            while let Some((at, span)) =
                corrections.next_if(|it| path::compare(&it.0, node).is_le())
            {
                is_replaced = at == node;
                if let Some(span) = span {
                    write(&corrected.get(span)?)?;
                }
            }
            if !is_replaced {
                write(line.as_bytes())?;
            }
        }
        output.flush()?;
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_draft_gives_the_last_word_on_each_node_in_order() {
        for seed in 0..100 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut draft, mut model) = (Draft::new().unwrap(), HashMap::new());
            for step in 0..random.usize(..40) {
                let node = ["/", "/a", "/a/b", "/a-b", "/b", "/b/a", "/c"][random.usize(..7)];
                let line = (random.u8(..3) > 0).then(|| format!("{node} {step}"));
                draft.set(node.to_owned(), line.clone()).unwrap();
                model.insert(node, line);
            }
            let mut expected = Vec::from_iter(model);
            expected.sort_by_key(|(node, _)| Vec::from_iter(node.split('/')));
            let expected = Vec::from_iter(expected.into_iter().filter_map(|(_, line)| line));
            let mut output = Vec::new();
            assert_eq!(draft.write(&mut output).unwrap(), expected.len(), "seed {seed}");
            assert!(String::from_utf8(output).unwrap().lines().eq(&expected), "seed {seed}");
        }
    }
}
