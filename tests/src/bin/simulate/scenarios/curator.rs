//! A rival that finds its turn as Curator does: it lists the line, watches one node, and lists again. It
//! tells its successors nothing, so our locks must not rely on anything but the nodes' names.

use anyhow::Result;
use zk_recipes::recipe::{HoldOptions, Session, run_again, unless};
use zk_recipes::{Client, Error, ErrorKind, Guard, Shared, path};

pub const LOCK: &str = "lock-";
pub const READ: &str = "__READ__";
pub const WRITE: &str = "__WRIT__";
const ADDRESS: &str = "10.0.0.1";

fn number(name: &str) -> &str {
    &name[name.len() - 10..]
}

pub async fn lock<K>(client: &Client, parent: &str, marker: &str) -> Result<Guard<K>> {
    let attempt = |session: Session| async move {
        let node = session.create_sequential(parent, marker, ADDRESS).await?;
        loop {
            let names = unless(ErrorKind::NoNode, session.client().children(parent).await)?;
            let Some(names) = names.filter(|names| names.iter().any(|name| name == node.name()))
            else {
                return Err(run_again(Error::new(ErrorKind::HoldLost, "lock", parent)));
            };
            let ahead = names.iter().filter(|name| number(name) < number(node.name()));
            let blockers = ahead.filter(|name| marker != READ || name.contains(WRITE));
            let Some(nearest) = blockers.max_by_key(|name| number(name)) else {
                return Guard::confirm([node], HoldOptions::new("curator")).await;
            };
            if let Some((_, trigger)) = session.get_and_watch(&path::join(parent, nearest)).await? {
                trigger.await;
            }
        }
    };
    Ok(client.on_live_session(attempt).await?)
}

/// Puts a read node with the write node's number beside it, and then deletes the write node.
pub async fn downgrade(writing: Guard) -> Result<Option<Guard<Shared>>> {
    let (parent, name) = path::split(writing.nodes().next().unwrap_or_default());
    let take_place = async {
        let place = format!("{READ}{}", number(name));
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
