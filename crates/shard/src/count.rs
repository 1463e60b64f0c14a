//! The number of shards, which all members must agree on and which changes only while there are none.
//!
//! Under two counts one key belongs to two shards, so their locks would protect nothing. A member
//! therefore takes its id before it reads the count, and keeps it until its last shard is released. A
//! change deletes the ids' folder in the transaction that writes the count, which the server refuses if
//! any id is in it.

use zk_recipes_core::recipe::{Session, unless};
use zk_recipes_core::{Client, Error, ErrorKind, Node, Result, Transaction};

use crate::layout::{Layout, Presence};

pub(crate) const MOST_SHARDS: u32 = 65_536;

/// The count in a node's data, if that is one. Callers may make room for that many.
pub(crate) fn parse(data: &[u8]) -> Option<u32> {
    str::from_utf8(data).ok()?.trim().parse().ok().filter(|count| (1..=MOST_SHARDS).contains(count))
}

/// The count in the node that was read at `path`.
pub(crate) fn decode(path: &str, node: Node) -> Result<u32> {
    parse(&node.value).ok_or_else(|| {
        Error::new(ErrorKind::BadData, "get", path).because("it does not hold a number of shards")
    })
}

/// Fails unless the fleet has `count` shards. The first member ever records its own.
pub(crate) async fn agree(session: &Session, layout: &Layout, count: u32) -> Result<()> {
    let (client, path) = (session.client(), layout.count());
    let conflict = |theirs: u32| {
        Error::new(ErrorKind::Conflict, "join", &layout.root).because(format!(
            "this member expects {count} shards and the fleet has {theirs}; to change the count, stop \
             every member and call change_count"
        ))
    };
    // The members are asked too, in case someone has edited the count by hand while they run.
    let names = unless(ErrorKind::NoNode, client.children(&layout.members()).await)?;
    let mut members = names.iter().flatten().filter_map(|name| Presence::parse(name));
    if let Some(other) = members.find(|member| member.count != count) {
        return Err(conflict(other.count));
    }
    loop {
        if let Some(node) = unless(ErrorKind::NoNode, client.get(&path).await)? {
            let theirs = decode(&path, node)?;
            return if theirs == count { Ok(()) } else { Err(conflict(theirs)) };
        }
        let created = client.create(&path, count.to_string()).await;
        unless(ErrorKind::OutcomeUnknown, unless(ErrorKind::NodeExists, created))?;
    }
}

/// Records `count`, unless the fleet has another and any member.
pub(crate) async fn change(client: &Client, layout: &Layout, count: u32) -> Result<()> {
    let (path, ids, text) = (layout.count(), layout.ids(), count.to_string());
    // A server that is behind could show this count after it has been replaced.
    client.sync().await?;
    loop {
        let written = match unless(ErrorKind::NoNode, client.get(&path).await)? {
            Some(node) if parse(&node.value) == Some(count) => return Ok(()),
            None => client.create(&path, &text).with_parents().await.map(drop),
            Some(node) => {
                let folder = client.create(&ids, "").await;
                unless(ErrorKind::OutcomeUnknown, unless(ErrorKind::NodeExists, folder))?;
                let change =
                    Transaction::new().delete(&ids).set_if_version(&path, &text, node.stat.version);
                client.commit(change).await.map(drop)
            }
        };
        let Err(error) = written else { return Ok(()) };
        match error.kind() {
            ErrorKind::NotEmpty => {
                let cause = "members are running, or their sessions have yet to expire";
                return Err(Error::new(ErrorKind::Conflict, "change the count of", &layout.root)
                    .because(cause));
            }
            // The next read shows what happened.
            ErrorKind::NoNode
            | ErrorKind::NodeExists
            | ErrorKind::BadVersion
            | ErrorKind::OutcomeUnknown => {}
            _ => return Err(error),
        }
    }
}
