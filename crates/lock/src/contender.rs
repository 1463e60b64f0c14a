//! Tells a lock's contenders from the other children of its path, and reads them for display.
//!
//! People keep data under the paths that they lock, and `order-1234567890` looks like a sequential node. So
//! a child counts only if it ends in a number and is either named as a lock's node or ephemeral. The name
//! decides for all the clients that we know, so their nodes cost no extra read.

use futures_util::{StreamExt, TryStreamExt, stream};
use zk_recipes_core::recipe::{Scope, unless};
use zk_recipes_core::{Client, ErrorKind, Node, Result, Stat, path};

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
    /// Its identity, which is the node's data as text. A revocation overwrites it.
    pub identity: String,
    /// Whether nothing blocks it.
    pub is_holder: bool,
    /// Whether it wants a read lock.
    pub is_reader: bool,
    /// The node's metadata: `ephemeral_owner` is its session, and `ctime` when it joined.
    pub stat: Stat,
}

impl Contender {
    /// For recipes that read a line themselves: the contender that the child at `path` is, if it is one.
    pub fn from_node(path: String, node: &Node) -> Option<Self> {
        let name = path::split(&path).1;
        order::split(name)
            .filter(|_| order::has_known_marker(name) || node.stat.ephemeral_owner != 0)?;
        Some(Self {
            identity: String::from_utf8_lossy(&node.value).into_owned(),
            is_holder: false,
            is_reader: order::is_reader(name),
            stat: node.stat,
            node: path,
        })
    }

    /// Puts all the contenders of one path in order, and marks the holders among them.
    pub fn line_up(mut contenders: Vec<Self>) -> Vec<Self> {
        let number =
            |contender: &Self| order::split(&contender.node).map_or(0, |(_, number)| number);
        let anchor = contenders.first().map_or(0, number);
        // Distances from one of them keep their order where the numbers themselves wrap.
        contenders.sort_by_key(|it| (number(it).wrapping_sub(anchor), it.is_reader));
        let holders = contenders.iter().take_while(|contender| contender.is_reader).count().max(1);
        contenders.iter_mut().enumerate().for_each(|(place, it)| it.is_holder = place < holders);
        contenders
    }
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
    let mut contenders = Vec::new();
    for (name, node) in client.get_children(parent, |name| order::split(name).is_some()).await? {
        match node {
            Ok(node) => contenders.extend(Contender::from_node(path::join(parent, &name), &node)),
            Err(error) if is_contender(client, parent, &name).await? => return Err(error),
            Err(_) => {}
        }
    }
    Ok(Contender::line_up(contenders))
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
    Ok(unless(ErrorKind::NoNode, client.get(&node).await)?
        .and_then(|found| Contender::from_node(node, &found)))
}
