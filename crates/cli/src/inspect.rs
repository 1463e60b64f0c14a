//! The commands that show what recipes are doing.

use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};
use zk_recipes::Client;
use zk_recipes::cache::{Change, Status, TreeCache};
use zk_recipes::discovery::{ServiceInstance, ServiceRegistry};
use zk_recipes::leader::LeaderObserver;
use zk_recipes::lock::{Contender, Mutex, Semaphore};

use crate::args::Inspect;
use crate::nodes::{describe, summary};
use crate::output::{Output, line};

pub async fn run(client: &Client, command: Inspect, output: Output) -> Result<()> {
    match command {
        Inspect::Holders { path } => holders(client, &path, output).await,
        Inspect::Leader { path, follow: false } => leader(client, &path, output).await,
        Inspect::Leader { path, follow: true } => follow_leader(client, &path, output).await,
        Inspect::Watch { path } => watch(client, &path, output).await,
        Inspect::Services { name, base } => {
            services(&ServiceRegistry::new(client, base), name, output).await
        }
    }
}

async fn holders(client: &Client, path: &str, output: Output) -> Result<()> {
    let mut contenders = Mutex::new(client, path).contenders().await?;
    contenders.extend(Semaphore::contenders(client, path).await?);
    let since = |contender: &Contender| {
        let joined = Duration::from_millis(contender.stat.ctime.try_into().unwrap_or(0));
        humantime::format_rfc3339_seconds(UNIX_EPOCH + joined).to_string()
    };
    let session = |contender: &Contender| format!("{:#x}", contender.stat.ephemeral_owner);
    let json = contenders.iter().map(|it| {
        json!({
            "identity": it.identity, "holding": it.is_holder, "reader": it.is_reader,
            "joined": since(it), "session": session(it), "node": it.node,
        })
    });
    let lines = contenders.iter().map(|it| {
        let role = match (it.is_holder, it.is_reader) {
            (true, true) => "reading",
            (true, false) => "holding",
            (false, _) => "waiting",
        };
        format!("{role}  {}  joined {}  session {}", line(&it.identity), since(it), session(it))
    });
    Ok(output.show(json.collect(), lines)?)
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
        let data = if event == "removed" { String::new() } else { summary(&entry, usize::MAX) };
        output.show(
            describe(json!({ "event": event }), &entry),
            [format!("{event:7} {}{data}", line(entry.path()))],
        )?;
    }
    bail!("the client has stopped: {}", client.health())
}

async fn services(registry: &ServiceRegistry, name: Option<String>, output: Output) -> Result<()> {
    let Some(name) = name else {
        let names = registry.services().await?;
        return Ok(output.show(json!(names), names.iter().map(line))?);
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
    Ok(output.show(json!(listing.instances), listing.instances.iter().map(describe))?)
}
