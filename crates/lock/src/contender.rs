//! Tells a lock's contenders from the other children of its path, and reads them for display.
//!
//! People keep data under the paths that they lock, and `order-1234567890` looks like a sequential node. So
//! a child counts only if it ends in a number and is either named as a lock's node or ephemeral. The name
//! decides for all the clients that we know, so their nodes cost no extra read.

use futures_util::{StreamExt, TryStreamExt, stream};
use zk_recipes_core::recipe::{Scope, unless};
use zk_recipes_core::{Client, ErrorKind, Result, Stat, path};

use crate::order;

/// How many nodes are read at a time.
const IN_FLIGHT: usize = 64;

/// One place in a lock's line, as a server showed it. It may have changed since, so do not take it
/// as proof of holding.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[doc(alias = "Participant")]
pub struct Contender {
    /// The path of its node.
    pub node: String,
    /// What it says of itself: the node's data as text. A revocation overwrites it.
    pub identity: String,
    /// Whether nothing blocks it.
    pub is_holder: bool,
    /// Whether it wants a read lock.
    pub is_reader: bool,
    /// The node's metadata: `ephemeral_owner` is its session, and `ctime` when it joined.
    pub stat: Stat,
}

/// Keeps those of `names`, which all end in a number, that are contenders.
pub(crate) async fn among(
    client: &Client<impl Scope>,
    parent: &str,
    names: Vec<String>,
) -> Result<Vec<String>> {
    if names.iter().all(|name| order::has_known_marker(name)) {
        return Ok(names);
    }
    let check = |name: String| async move {
        Ok(is_contender(client, parent, &name).await?.then_some(name))
    };
    let checked: Result<Vec<_>> =
        stream::iter(names).map(check).buffered(IN_FLIGHT).try_collect().await;
    Ok(checked?.into_iter().flatten().collect())
}

/// All contenders, first in line first.
pub(crate) async fn list(client: &Client, parent: &str) -> Result<Vec<Contender>> {
    let names = numbered_children(client, parent).await?;
    let reads = stream::iter(names).map(|name| read(client, parent, name));
    let found: Vec<_> = reads.buffered(IN_FLIGHT).try_collect().await?;
    let mut contenders: Vec<_> = found.into_iter().flatten().collect();
    let readers = contenders.iter().take_while(|contender| contender.is_reader).count();
    contenders.iter_mut().take(readers.max(1)).for_each(|contender| contender.is_holder = true);
    Ok(contenders)
}

/// The first in line, without reading those behind it.
pub(crate) async fn first(client: &Client, parent: &str) -> Result<Option<Contender>> {
    for name in numbered_children(client, parent).await? {
        if let Some(contender) = read(client, parent, name).await? {
            return Ok(Some(Contender { is_holder: true, ..contender }));
        }
    }
    Ok(None)
}

async fn numbered_children(client: &Client, parent: &str) -> Result<Vec<String>> {
    let names = unless(ErrorKind::NoNode, client.children(parent).await)?;
    Ok(order::in_order(names.unwrap_or_default()))
}

async fn is_contender(client: &Client<impl Scope>, parent: &str, name: &str) -> Result<bool> {
    if order::has_known_marker(name) {
        return Ok(true);
    }
    let stat = client.exists(&path::join(parent, name)).await?;
    Ok(stat.is_some_and(|stat| stat.ephemeral_owner != 0))
}

/// `None` if the node has gone, or is no contender. The caller works out `is_holder`.
async fn read(client: &Client, parent: &str, name: String) -> Result<Option<Contender>> {
    if !is_contender(client, parent, &name).await? {
        return Ok(None);
    }
    let node = path::join(parent, &name);
    Ok(unless(ErrorKind::NoNode, client.get(&node).await)?.map(|found| Contender {
        node,
        identity: String::from_utf8_lossy(&found.value).into_owned(),
        is_holder: false,
        is_reader: order::is_reader(&name),
        stat: found.stat,
    }))
}
