//! `zkr holders`, which shows a lock's line.
//!
//! A free lock, a mistyped path and a folder of locks all have an empty line, so then it looks further
//! and says which it is.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use serde_json::json;
use zk_recipes::lock::{Contender, Mutex, Semaphore};
use zk_recipes::recipe::unless;
use zk_recipes::{Client, ErrorKind, path};

use crate::output::{Output, line};
use crate::stat::{owner, time};
use crate::stderr::complain_and_wait;

/// The children that a semaphore keeps its lines under.
const SEMAPHORE_PARTS: [&str; 2] = ["leases", "locks"];

pub async fn run(client: &Client, path: &str, output: Output) -> Result<()> {
    let mut found = contenders(client, path).await?;
    let mut strangers = BTreeSet::new();
    if found.is_empty() {
        // Contenders come and go. A node that is there before and after an empty line is none.
        let before = nodes_below(client, path).await?;
        found = contenders(client, path).await?;
        strangers = &before & &nodes_below(client, path).await?;
    }
    show(&found, output)?;
    if found.is_empty() { explain_empty_line(client, path, &strangers).await } else { Ok(()) }
}

async fn contenders(client: &Client, path: &str) -> Result<Vec<Contender>> {
    let mut contenders = Mutex::new(client, path).contenders().await?;
    contenders.extend(Semaphore::contenders_at(client, path).await?);
    Ok(contenders)
}

/// The nodes in the places where a lock or a semaphore at `lock` has its contenders.
async fn nodes_below(client: &Client, lock: &str) -> Result<BTreeSet<String>> {
    let parts = SEMAPHORE_PARTS.map(|name| path::join(lock, name));
    let mut nodes = BTreeSet::new();
    for parent in parts.iter().map(String::as_str).chain([lock]) {
        let names = unless(ErrorKind::NoNode, client.children(parent).await)?.unwrap_or_default();
        nodes.extend(names.iter().map(|name| path::join(parent, name)));
    }
    nodes.retain(|node| !parts.contains(node));
    Ok(nodes)
}

async fn explain_empty_line(
    client: &Client,
    lock: &str,
    strangers: &BTreeSet<String>,
) -> Result<()> {
    let Some(stat) = client.exists(lock).await? else {
        bail!("{lock}: no such node; the path is mistyped, or its lock is free and was cleaned up");
    };
    if owner(&stat).is_some() {
        bail!("{lock} is an ephemeral node, not a lock's path; try {}", path::split(lock).0);
    }
    if let Some(first) = strangers.first() {
        bail!(
            "{lock} has no holders of its own, and looks like a folder; try a path in it, such as {first}"
        );
    }
    complain_and_wait(format_args!("nobody holds {lock}"));
    Ok(())
}

fn show(contenders: &[Contender], output: Output) -> Result<()> {
    let session = |contender: &Contender| format!("{:#x}", contender.stat.ephemeral_owner);
    let json = contenders.iter().map(|it| {
        json!({
            "identity": it.identity, "holding": it.is_holder, "reader": it.is_reader,
            "joined": time(it.stat.ctime), "session": session(it), "node": it.node,
        })
    });
    let lines = contenders.iter().map(|it| {
        let role = match (it.is_holder, it.is_reader) {
            (true, true) => "reading",
            (true, false) => "holding",
            (false, _) => "waiting",
        };
        let (identity, joined) = (line(&it.identity), time(it.stat.ctime));
        format!("{role}  {identity}  joined {joined}  session {}", session(it))
    });
    Ok(output.show(json.collect(), lines)?)
}
