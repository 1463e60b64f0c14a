//! A rival that takes each step as Curator 5.5 does, and in the same order. It tells its successors nothing,
//! so our locks must not rely on anything but the nodes' names.
//!
//! It differs in one way: it has a lease, since the checker could otherwise not say when its hold ends.

use anyhow::Result;
use zk_recipes::recipe::{HoldOptions, OwnedNode, Session, run_again, unless};
use zk_recipes::{Client, Error, ErrorKind, Guard, Shared, path};

pub const LOCK: &str = "lock-";
pub const READ: &str = "__READ__";
pub const WRITE: &str = "__WRIT__";
const ADDRESS: &str = "10.0.0.1";

/// What Curator sorts by, as text: all that follows the lock's last marker, or else the whole name.
fn key<'a>(name: &'a str, marker: &str) -> &'a str {
    let markers: &[_] = if marker == LOCK { &[LOCK] } else { &[READ, WRITE] };
    markers.iter().fold(name, |name, marker| name.rsplit(marker).next().unwrap_or(name))
}

fn deleted(parent: &str) -> Error {
    run_again(Error::new(ErrorKind::HoldLost, "lock", parent))
}

/// Lists the line, watches one node, and lists again. A reader watches the first writer.
async fn reach_front(session: &Session, parent: &str, marker: &str) -> Result<OwnedNode, Error> {
    let node = session.create_sequential(parent, marker, ADDRESS).await?;
    loop {
        let names = unless(ErrorKind::NoNode, session.client().children(parent).await)?;
        let mut names = names.unwrap_or_default();
        names.sort_by(|one, other| key(one, marker).cmp(key(other, marker)));
        let place = names.iter().position(|name| name == node.name());
        let ahead = &names[..place.ok_or_else(|| deleted(parent))?];
        let blocker = match marker {
            READ => ahead.iter().find(|name| name.contains(WRITE)),
            _ => ahead.last(),
        };
        let Some(blocker) = blocker else { return Ok(node) };
        if let Some((_, trigger)) = session.get_and_watch(&path::join(parent, blocker)).await? {
            trigger.await;
        }
    }
}

pub async fn lock<K>(client: &Client, parent: &str, marker: &str) -> Result<Guard<K>> {
    let attempt = |session: Session| async move {
        let node = reach_front(&session, parent, marker).await?;
        Guard::confirm([node], HoldOptions::new("curator")).await
    };
    Ok(client.on_live_session("lock", parent, attempt).await?)
}

/// Takes one permit. Inside the mutex it counts every lease, also those that are newer than its own.
pub async fn permit(client: &Client, parent: &str, limit: usize) -> Result<Guard<Shared>> {
    let (locks, leases) = (&path::join(parent, "locks"), &path::join(parent, "leases"));
    let attempt = |session: Session| async move {
        let _inside = reach_front(&session, locks, LOCK).await?;
        let lease = session.create_sequential(leases, "lease-", ADDRESS).await?;
        loop {
            let listed = session.children_and_watch(leases).await?;
            let listed = listed.filter(|(names, _)| names.iter().any(|name| name == lease.name()));
            let (names, changed) = listed.ok_or_else(|| deleted(parent))?;
            if names.len() <= limit {
                return Guard::confirm([lease], HoldOptions::new("curator")).await;
            }
            changed.await;
        }
    };
    Ok(client.on_live_session("lock", parent, attempt).await?)
}

/// Puts a read node with the write node's number beside it, and then deletes the write node.
pub async fn downgrade(writing: Guard) -> Result<Option<Guard<Shared>>> {
    let (parent, name) = path::split(writing.nodes().next().unwrap_or_default());
    let take_place = async {
        let place = format!("{READ}{}", key(name, WRITE));
        let node = writing.session().create_unique(parent, &place, ADDRESS).await?;
        // Curator does not look, and so would overlap with a writer after a deletion by hand.
        let lost = Error::new(ErrorKind::HoldLost, "downgrade", parent);
        writing.session().client().exists(&path::join(parent, name)).await?.ok_or(lost)?;
        Guard::confirm([node], HoldOptions::new("curator")).await
    };
    let reading = unless(ErrorKind::SessionLost, writing.while_held(take_place).await?)?;
    writing.release().await?;
    Ok(reading)
}
