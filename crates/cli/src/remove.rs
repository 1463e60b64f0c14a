//! `zkr rm`, which spares ephemeral nodes.
//!
//! Deleting a holder's node lets the next in line in while the holder still works. So the subtree is
//! checked first, and then exactly the nodes that were checked are deleted, deepest first. The library's
//! recursive delete would also take a lock that was granted after the check, so only `--force` uses it.

use anyhow::{Result, bail, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use zk_recipes::recipe::unless;
use zk_recipes::{Client, Error, ErrorKind, Stat, Transaction, path};

use crate::backup::is_reserved;
use crate::hints::Hint;
use crate::listing::Progress;
use crate::stat::{IN_FLIGHT, owner};

/// How often the subtree is checked again because others have added to it.
const PASSES: usize = 100;
const DELETES_PER_BATCH: usize = 500;

pub async fn run(client: &Client, root: &str, recursive: bool, force: bool) -> Result<()> {
    let delete = client.delete(root);
    // The library refuses these, and must do so before anything below them has gone.
    let is_reserved = root == "/" || recursive && is_reserved(client, root);
    if recursive && (force || is_reserved) {
        return Ok(delete.recursive().await?);
    }
    if recursive {
        return delete_subtree(client, root).await;
    }
    if !force && !is_reserved {
        client.sync().await?;
        if let Some(stat) = stat(client, root).await? {
            refuse_ephemeral(&[(root.to_owned(), stat)], false)?;
        }
    }
    delete.idempotent().await.hint(ErrorKind::NotEmpty, "add -r to delete them too")
}

async fn delete_subtree(client: &Client, root: &str) -> Result<()> {
    for pass in 0..PASSES {
        let levels = walk(client, root).await?;
        ensure!(pass > 0 || !levels.is_empty(), Error::new(ErrorKind::NoNode, "delete", root));
        refuse_ephemeral(levels.iter().flatten(), pass > 0)?;
        if unless(ErrorKind::NotEmpty, delete_levels(client, &levels).await)?.is_some() {
            return Ok(());
        }
    }
    bail!("others keep adding nodes below {root}, so only part of it was deleted")
}

type Level = Vec<(String, Stat)>;

/// The nodes of a subtree, by depth.
async fn walk(client: &Client, root: &str) -> Result<Vec<Level>> {
    let (mut nodes, mut levels) = (client.subtree(root).nodes(), Vec::new());
    let mut progress = Progress::new("checking", None);
    while let Some(node) = nodes.next().await {
        let (node, stat) = match node {
            Ok(node) => (node.path, node.stat),
            Err(error) if error.kind() == ErrorKind::NoNode => break,
            Err(error) if error.kind() != ErrorKind::NotAuthorized => return Err(error.into()),
            // Older servers show the metadata of a node that may not be read.
            Err(error) => match stat(client, error.path()).await? {
                Some(stat) if stat.num_children > 0 => return Err(error.into()),
                Some(stat) => (error.path().to_owned(), stat),
                None => continue,
            },
        };
        let depth = path::depth_below(root, &node).unwrap_or(0);
        levels.resize_with(levels.len().max(depth + 1), Level::new);
        levels[depth].push((node, stat));
        progress.add(1);
    }
    Ok(levels)
}

async fn stat(client: &Client, node: &str) -> Result<Option<Stat>> {
    let hint = "it may be ephemeral, so give credentials in ZK_AUTH, or add --force";
    client.exists(node).await.hint(ErrorKind::NotAuthorized, hint)
}

fn refuse_ephemeral<'a>(
    nodes: impl IntoIterator<Item = &'a (String, Stat)>,
    has_begun: bool,
) -> Result<()> {
    let mut ephemeral = nodes.into_iter().filter_map(|(node, stat)| Some((node, owner(stat)?)));
    let Some((node, session)) = ephemeral.next() else { return Ok(()) };
    let others = match ephemeral.count() {
        0 => String::new(),
        count => format!(" (and {count} more)"),
    };
    let deleted = if has_begun { "part of the subtree may be gone" } else { "nothing was deleted" };
    bail!(
        "{node} is an ephemeral node of session {session}{others}; {deleted}. \
         Stop its owner, or add --force, which can give a lock two holders"
    )
}

async fn delete_levels(client: &Client, levels: &[Level]) -> zk_recipes::Result<()> {
    let mut progress = Progress::new("deleting", Some(levels.iter().map(Vec::len).sum()));
    for batch in levels.iter().rev().flat_map(|level| level.chunks(DELETES_PER_BATCH)) {
        let together = batch.iter().fold(Transaction::new(), |all, (node, _)| all.delete(node));
        match client.commit(together).await {
            Ok(_) => {}
            Err(error) if error.kind() == ErrorKind::Unavailable => return Err(error),
            // One node that has gone already fails a whole batch, so its nodes go one by one.
            Err(_) => {
                let delete = |(node, _): &(String, Stat)| {
                    client.delete(node).if_exists().idempotent().into_future()
                };
                stream::iter(batch).map(delete).buffered(IN_FLIGHT).try_collect::<()>().await?;
            }
        }
        progress.add(batch.len());
    }
    Ok(())
}
