//! `zkr revoke`, which asks a holder to let go, and `zkr evict`, which takes its node away.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use zk_recipes::lock::Mutex;
use zk_recipes::recipe::{Session, within};
use zk_recipes::{Client, ErrorKind, path};

use super::recipes::{self, Holder, Kind, Recipe};
use crate::hints::Hint;
use crate::listing::Listing;
use crate::output::{Output, line};
use crate::stat::time;

/// How far below its path a recipe's nodes can be, as a shard's owner is.
const DEEPEST_NODE: usize = 3;

pub async fn revoke(
    client: &Client,
    path: &str,
    wait: Option<Duration>,
    output: Output,
) -> Result<()> {
    let Recipe { kind, holders, .. } = find(client, path).await?;
    ensure!(
        matches!(kind, Kind::Lock | Kind::ReadWriteLock) && !is_in_fleet(client, path).await?,
        "only the holders of plain and read-write locks can be asked to let go; \
         stop the process that holds {path}, or see `zkr evict`"
    );
    ensure!(Mutex::new(client, path).revoke().await?, "nobody holds {path} any more");
    show("asked", &holders, output)?;
    let Some(limit) = wait else { return Ok(()) };
    let holders = &holders;
    let until_gone =
        client.on_live_session("wait for the release of", path, |session: Session| async move {
            for holder in holders {
                session.wait_for_node(&holder.node, |stat| stat.is_none().then_some(())).await?;
            }
            Ok(())
        });
    within(client, limit, "wait for the release of", path, until_gone)
        .await
        .hint(ErrorKind::Timeout, "a holder need not listen, so stop it, or see `zkr evict`")
}

/// A request overwrites the holder's id, by which others route to a shard.
async fn is_in_fleet(client: &Client, lock: &str) -> Result<bool> {
    let fleet = match path::split(lock) {
        (fleet, "planner") => fleet,
        (owners, _) if owners.ends_with("/owners") => path::split(owners).0,
        _ => return Ok(false),
    };
    Ok(client.exists(&path::join(fleet, "plans")).await?.is_some())
}

pub async fn evict(
    client: &Client,
    path: &str,
    session: Option<i64>,
    force: bool,
    output: Output,
) -> Result<()> {
    let Recipe { kind, mut holders, .. } = find(client, path).await?;
    holders.retain(|it| session.is_none_or(|session| it.stat.ephemeral_owner == session));
    let first = holders.first().with_context(|| format!("that session does not hold {path}"))?;
    let sessions = BTreeSet::from_iter(holders.iter().map(Holder::session)).len();
    if sessions > 1 || !force {
        show("holding", &holders, output)?;
        let session = if sessions > 1 { "0xID".to_owned() } else { first.session() };
        bail!(
            "nothing was evicted. {} Stopping its process is safer. To go ahead{}, \
             give --session {session} --force",
            risk(kind),
            if sessions > 1 { " with one of them" } else { "" },
        );
    }
    let mut evicted = Vec::new();
    for holder in holders {
        // The next holder of an item or a failover has a node with the same path.
        if client.exists(&holder.node).await?.is_some_and(|now| now.czxid == holder.stat.czxid) {
            client.delete(&holder.node).if_exists().idempotent().await?;
            evicted.push(holder);
        }
    }
    show("evicted", &evicted, output)
}

fn risk(kind: Kind) -> &'static str {
    match kind {
        Kind::Queue | Kind::Claims => {
            "Its items would go to other consumers while it may still work on them, and so be done twice."
        }
        Kind::Shards => {
            "Its work would be cut off without draining. A member that still runs takes its shards again."
        }
        Kind::WorkerIds => {
            "Another process could get its number while it still uses that, and both could make the same ids."
        }
        _ => {
            "The next in line would start while it may still work: \
             a Rust holder hears of it a moment later, and a Java holder may never."
        }
    }
}

/// The recipe at exactly this path, which has a holder.
async fn find(client: &Client, path: &str) -> Result<Recipe> {
    let subtree = client.subtree(path).max_depth(DEEPEST_NODE);
    let mut listing = Listing::new(subtree, Output { json: false });
    let recipes = recipes::find(client, path, &mut listing).await?;
    listing.finish()?;
    let recipe = recipes.into_iter().find(|it| it.path == path && !it.holders.is_empty());
    recipe.with_context(|| format!("nobody holds {path}; give a path that `zkr locks` shows"))
}

fn show(state: &str, holders: &[Holder], output: Output) -> Result<()> {
    let text = |it: &Holder| {
        let (name, joined) = (it.name(), time(it.stat.ctime));
        format!("{state}  {name}  joined {joined}  session {}  {}", it.session(), line(&it.node))
    };
    Ok(output.show(holders.iter().map(Holder::describe).collect(), holders.iter().map(text))?)
}
