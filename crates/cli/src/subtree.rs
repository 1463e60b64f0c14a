//! `zkr tree`, `du` and `find`, which each print something of every node in a subtree.

use std::time::SystemTime;

use anyhow::Result;
use serde_json::json;
use zk_recipes::{Client, SubtreeNode, path};

use crate::args::Find;
use crate::listing::Listing;
use crate::output::{Output, describe, line, summary};
use crate::stat::{self, age};

/// The bytes of each node's data that `tree` shows to people.
const PREVIEW: usize = 60;

pub async fn tree(client: &Client, root: &str, depth: Option<usize>, output: Output) -> Result<()> {
    let subtree = client.subtree(root).max_depth(depth.unwrap_or(usize::MAX));
    let mut listing = Listing::new(subtree, output);
    while let Some(read) = listing.next_or_refusal().await? {
        let (node, data) = match &read {
            Ok(node) => (node.path.as_str(), Ok(&node.data[..])),
            Err(error) => (error.path(), Err(error)),
        };
        let text = || {
            let depth = path::depth_below(root, node).unwrap_or(0);
            let name = if depth == 0 { root } else { path::split(node).1 };
            format!("{}{}{}", "  ".repeat(depth), line(name), summary(data, PREVIEW))
        };
        listing.row(|| describe(json!({}), node, data), text)?;
    }
    listing.finish()
}

/// The sums for a node and all below it.
struct Usage {
    path: String,
    nodes: usize,
    bytes: usize,
}

pub async fn du(client: &Client, root: &str, shown_depth: usize, output: Output) -> Result<()> {
    let mut listing = Listing::new(client.subtree(root), output);
    // The node at hand and its ancestors, as far down as they are shown.
    let mut open = Vec::<Usage>::new();
    let mut next = listing.next().await?;
    if next.is_some() && !output.json {
        listing.line(&format!("{:>9}  {:>12}  PATH", "NODES", "BYTES"))?;
    }
    loop {
        let depth = next.as_ref().and_then(|node| path::depth_below(root, &node.path)).unwrap_or(0);
        for Usage { path, nodes, bytes } in open.drain(depth.min(open.len())..).rev() {
            listing.row(
                || json!({ "path": path, "nodes": nodes, "bytes": bytes }),
                || format!("{nodes:>9}  {bytes:>12}  {}", line(&path)),
            )?;
        }
        let Some(node) = next else { return listing.finish() };
        if depth <= shown_depth {
            open.push(Usage { path: node.path, nodes: 0, bytes: 0 });
        }
        for usage in &mut open {
            usage.nodes += 1;
            usage.bytes += node.data.len();
        }
        next = listing.next().await?;
    }
}

pub async fn find(client: &Client, find: Find, output: Output) -> Result<()> {
    let subtree = client.subtree(&find.path).max_depth(find.depth.unwrap_or(usize::MAX));
    let (mut listing, now) = (Listing::new(subtree, output), SystemTime::now());
    while let Some(node) = listing.next().await? {
        if matches(&find, &node, now) {
            listing.row(|| stat::describe(&node.path, &node.stat), || line(&node.path))?;
        }
    }
    listing.finish()
}

fn matches(find: &Find, node: &SubtreeNode, now: SystemTime) -> bool {
    let SubtreeNode { path, data, stat, .. } = node;
    let age = age(stat.mtime, now);
    let contains = |text: &[u8]| memchr::memmem::find(data, text).is_some();
    find.name.as_ref().is_none_or(|name| name.matches(path::split(path).1))
        && (!find.ephemeral || stat.ephemeral_owner != 0)
        && find.session.is_none_or(|session| stat.ephemeral_owner == session)
        && find.min_bytes.is_none_or(|least| data.len() >= least)
        && find.min_children.is_none_or(|least| stat.num_children.unsigned_abs() >= least)
        && find.older.is_none_or(|least| age >= least)
        && find.newer.is_none_or(|most| age < most)
        && find.contains.as_ref().is_none_or(|text| contains(text.as_encoded_bytes()))
}
