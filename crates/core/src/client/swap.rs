//! One compare-and-swap of a node's data, and what can be learnt about it after a lost reply.

use bytes::Bytes;

use super::set::Change;
use super::{Attempts, Client, Config, Creation, Mark, NewNode, Parents, Scope};
use crate::session::{Answer, Connection, Fault};
use crate::types::{CreateMode, ErrorKind, Node, Result, Stat};

pub(super) const OPERATION: &str = "update";

/// Whether the node was as expected.
pub(super) enum Swapped {
    Yes,
    No,
}

pub(super) async fn read(client: &Client<impl Scope>, path: &str) -> Result<Option<Node>> {
    let full = &client.config().absolute(path);
    Attempts::new(client, OPERATION, path).read(|connection| get(connection, full)).await
}

async fn get(connection: Connection, full: &str) -> Answer<Option<Node>> {
    connection.get(full).await.map(Some).or_else(Fault::unless_absent)
}

/// Whether two reads show the same write.
pub(super) fn is_same(one: Option<&Node>, other: Option<&Node>) -> bool {
    let write = |node: &Node| (node.stat.mzxid, node.stat.version, node.value.clone());
    one.map(write) == other.map(write)
}

/// Checks that `data` can be written, by a create if the node is absent.
pub(super) fn check(config: &Config, path: &str, data: &Bytes, is_absent: bool) -> Result<()> {
    if is_absent {
        return new_node(config, path, data)?.check_size(config);
    }
    Change::new(config, OPERATION, path, data.clone(), None).map(drop)
}

/// Replaces `old` by `data`, and gives the node as it then is. `None` means that it certainly was not
/// written: the node was not `old`, or the write was no longer wanted when it could be sent.
pub(super) async fn write(
    client: &Client<impl Scope>,
    path: &str,
    old: Option<&Node>,
    data: Bytes,
    is_wanted: impl Fn() -> bool,
) -> Result<Option<Node>> {
    let (config, mut attempts) = (client.config(), Attempts::new(client, OPERATION, path));
    loop {
        let connection = attempts.connection().await?;
        if !is_wanted() {
            return Ok(None);
        }
        let answer = match old {
            Some(old) => {
                let change =
                    Change::new(config, OPERATION, path, data.clone(), Some(old.stat.version))?;
                connection.set(change.request()).await
            }
            // The default stat matches no read, so one will follow.
            None => {
                let mut creation =
                    Creation::new(config, new_node(config, path, &data)?, Mark::None)?;
                match creation.send(config, &connection).await {
                    Ok(None) => return Ok(None),
                    made => made.map(|_| Stat::default()),
                }
            }
        };
        match answer {
            Ok(stat) => return Ok(Some(Node { value: data, stat })),
            Err(fault) if is_lost_race(&fault) => return Ok(None),
            Err(fault) => attempts.absorb_write(fault, true).await?,
        }
        if attempts.in_doubt {
            let full = &config.absolute(path);
            let new = attempts.read(|connection| get(connection, full)).await?;
            // A session that was given up may live on somewhere, with the write still on its way.
            if connection.session.end.get().is_some() {
                return Err(attempts.unknown("its session was lost"));
            }
            if !shows_failure(old, &data, new.as_ref(), connection.session.may_have_late_writes()) {
                return Err(attempts
                    .unknown("its reply was lost, and the node does not show that it failed"));
            }
            attempts.in_doubt = false;
        }
    }
}

fn new_node(config: &Config, path: &str, data: &Bytes) -> Result<NewNode> {
    NewNode::new(config, path, data.clone(), CreateMode::Persistent, Parents::Persistent)
}

fn is_lost_race(fault: &Fault) -> bool {
    [ErrorKind::BadVersion, ErrorKind::NodeExists, ErrorKind::NoNode]
        .into_iter()
        .any(|kind| fault.is(kind))
}

/// Whether the node proves that `written` never replaced `old`, and never will. Equal data proves
/// nothing either way, as a rival may have made the same change. Nor does anything about a create, as
/// a rival may have deleted what it made.
fn shows_failure(
    old: Option<&Node>,
    written: &Bytes,
    new: Option<&Node>,
    may_be_late: bool,
) -> bool {
    let Some((old, new)) = old.zip(new).filter(|(old, new)| old.stat.czxid == new.stat.czxid)
    else {
        return false;
    };
    let is_unchanged = new.stat.mzxid == old.stat.mzxid;
    let is_next = new.stat.version == old.stat.version.wrapping_add(1);
    (is_unchanged && !may_be_late) || (is_next && new.value != written)
}
