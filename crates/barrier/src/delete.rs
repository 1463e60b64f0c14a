//! Deletes one particular node of a name that is used again, however late the request arrives.
//!
//! A server can check a node's version, but not which node it is, and every new node has version 0. So the
//! node is first marked by a write that changes only its version. A delete that requires that version spares
//! any newer node. A mark that arrives late does no harm by itself, since its sender then sees another node.
//! To keep it from exposing that node to someone else's late delete, a mark can also require that the parent
//! has had no new child.

use futures_util::future::try_join3;
use zk_recipes_core::recipe::{Scope, unless, uuid};
use zk_recipes_core::{
    Client, CreateMode, Error, ErrorKind, Node, Result, Stat, Transaction, path,
};

/// Whose the parent of the node is.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Parent {
    /// The barrier's own, in which a node can be made for an instant.
    Ours,
    Users,
}

/// Deletes the node at `path` unless it is not the one that was created at `czxid`.
pub(crate) async fn delete_node(
    client: &Client<impl Scope>,
    path: &str,
    czxid: i64,
    mut parent: Parent,
) -> Result<()> {
    let (mut may_mark, mut doubt) = (true, None::<Error>);
    loop {
        // The parent is read first, so a node that is still the same was so at the time of that stat.
        let folder = async {
            if parent == Parent::Ours { client.exists(path::split(path).0).await } else { Ok(None) }
        };
        let data = async { unless(ErrorKind::NotAuthorized, client.get(path).await) };
        let found = unless(ErrorKind::NoNode, try_join3(folder, client.exists(path), data).await);
        let found = found.map_err(|error| doubt.take().unwrap_or(error))?;
        let Some((folder, Some(stat), node)) = found else { return Ok(()) };
        if stat.czxid != czxid {
            return Ok(());
        }
        let unmarked = node.filter(|_| may_mark && stat.version == 0);
        let is_marking = unmarked.is_some();
        let written = match unmarked {
            Some(node) => client.commit(mark(client, path, &node, folder)).await.map(drop),
            None => client.delete(path).if_version(stat.version).await,
        };
        let error = match written {
            Ok(()) if is_marking => continue,
            Ok(()) => return Ok(()),
            Err(error) => error,
        };
        match error.kind() {
            ErrorKind::OutcomeUnknown if !is_marking => doubt = Some(error),
            ErrorKind::OutcomeUnknown | ErrorKind::NoNode | ErrorKind::BadVersion => {}
            // ZooKeeper 3.4, a quota or an ACL forbids part of the mark, and the node must still go.
            ErrorKind::Unsupported | ErrorKind::QuotaExceeded | ErrorKind::NotAuthorized
                if is_marking =>
            {
                (may_mark, parent) = (parent == Parent::Ours, Parent::Users);
            }
            _ => return Err(doubt.unwrap_or(error)),
        }
    }
}

fn mark(client: &Client<impl Scope>, path: &str, node: &Node, parent: Option<Stat>) -> Transaction {
    let mark = Transaction::new().set_if_version(path, &node.value, 0);
    let Some(parent) = parent.filter(|parent| parent.cversion >= 0) else { return mark };
    // A sequential child is numbered by the creates so far, so its delete fails if there has been another.
    // `cversion` counts creates and deletes, and the children are their difference.
    let creates = (i64::from(parent.cversion) + i64::from(parent.num_children)) / 2;
    let probe = path::join(path::split(path).0, &uuid(client));
    mark.create_in_mode(&probe, "", CreateMode::PersistentSequential)
        .delete(format!("{probe}{creates:010}"))
}
