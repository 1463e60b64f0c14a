//! The commands that show what recipes are doing: who leads, what changes and which services there are.
//! They use the library's own observers and caches, so they show what an application would see.

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};
use zk_recipes::cache::{Change, Status, TreeCache};
use zk_recipes::discovery::{ServiceInstance, ServiceRegistry};
use zk_recipes::leader::LeaderObserver;
use zk_recipes::lock::Contender;
use zk_recipes::{Client, path};

use crate::args::Inspect;
use crate::locks;
use crate::output::{Output, describe, line, summary, while_read};

pub async fn run(client: &Client, command: Inspect, output: Output) -> Result<()> {
    match command {
        Inspect::Holders { path } => crate::holders::run(client, &path, output).await,
        Inspect::Locks { path } => locks::list(client, &path, output).await,
        Inspect::Revoke { path, wait } => locks::revoke(client, &path, wait, output).await,
        Inspect::Evict { path, session, force } => {
            locks::evict(client, &path, session, force, output).await
        }
        Inspect::Leader { path, follow: false } => leader(client, &path, output).await,
        Inspect::Leader { path, follow: true } => {
            while_read(follow_leader(client, &path, output)).await
        }
        Inspect::Transfer { path, id } => {
            LeaderObserver::new(client, &path).transfer_to(&id).await?;
            leader(client, &path, output).await
        }
        Inspect::Watch { path } => while_read(watch(client, &path, output)).await,
        Inspect::Services { name, base } => services(client, &base, name, output).await,
    }
}

async fn leader(client: &Client, path: &str, output: Output) -> Result<()> {
    let participants = LeaderObserver::new(client, path).participants().await?;
    output
        .show(election(&participants), participants.first().map(|leader| line(&leader.identity)))?;
    ensure!(!participants.is_empty(), "{path} has no leader");
    Ok(())
}

async fn follow_leader(client: &Client, path: &str, output: Output) -> Result<()> {
    let mut changes = LeaderObserver::new(client, path).changes()?;
    let mut shown = None;
    while let Some(change) = changes.next().await {
        let now = change?;
        let mut json = election(&now.participants);
        json["live"] = now.is_live.into();
        let leader = now.leader().map_or("(no leader)".to_owned(), |leader| line(&leader.identity));
        let text = if now.is_live { leader } else { format!("{leader} (stale)") };
        let is_news = shown.replace(text.clone()).as_ref() != Some(&text);
        output.show(json, is_news.then_some(text))?;
    }
    bail!("the client has stopped: {}", client.health())
}

fn election(participants: &[Contender]) -> Value {
    let ids: Vec<_> = participants.iter().map(|participant| &participant.identity).collect();
    json!({ "leader": ids.first(), "participants": ids })
}

async fn watch(client: &Client, path: &str, output: Output) -> Result<()> {
    let cache: TreeCache = TreeCache::new(client, path)?;
    let mut changes = cache.changes();
    while let Some(change) = changes.next().await {
        let (event, entry) = match change {
            Change::Added(entry) => ("added", entry),
            Change::Updated { new, .. } => ("updated", new),
            Change::Removed(entry) => ("removed", entry),
            Change::Status(status) => {
                let event = if status == Status::Live { "live" } else { "stale" };
                output.show(json!({ "event": event }), [event.to_owned()])?;
                continue;
            }
        };
        let data = entry.error().map_or(Ok(entry.value().map_or(&[][..], |data| data)), Err);
        let text = if event == "removed" { String::new() } else { summary(data, usize::MAX) };
        output.show(
            describe(json!({ "event": event }), entry.path(), data),
            [format!("{event:7} {}{text}", line(entry.path()))],
        )?;
    }
    bail!("the client has stopped: {}", client.health())
}

async fn services(client: &Client, base: &str, name: Option<String>, output: Output) -> Result<()> {
    let registry = ServiceRegistry::new(client, base);
    let require_base = async || {
        ensure!(
            client.exists(base).await?.is_some(),
            "{base}: no such node; give the registry's path with --base"
        );
        Ok(())
    };
    let Some(name) = name else {
        let names = registry.services().await?;
        output.show(json!(names), names.iter().map(line))?;
        return if names.is_empty() { require_base().await } else { Ok(()) };
    };
    let listing = registry.instances(&name).await?;
    listing.unreadable.iter().for_each(crate::stderr::complain_and_wait);
    let describe = |instance: &ServiceInstance| {
        let state = if instance.is_available() { "" } else { "  disabled" };
        line(format!(
            "{}  {}{state}",
            instance.id,
            instance.uri().as_deref().unwrap_or("(no address)")
        ))
    };
    output.show(json!(listing.instances), listing.instances.iter().map(describe))?;
    if listing.instances.is_empty() {
        ensure!(listing.unreadable.is_empty(), "no instance of {name} could be read");
        require_base().await?;
        let service = path::join(base, name.trim_matches('/'));
        ensure!(
            client.exists(&service).await?.is_some(),
            "{base} has no service {name}; `zkr services` lists them"
        );
    }
    Ok(())
}
