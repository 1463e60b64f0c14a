//! One try at making a node and its parents, for plain creates and owned nodes alike.

use bytes::Bytes;
use futures_util::future::{OptionFuture, join_all};
use uuid::Uuid;

use super::Config;
use crate::session::{Answer, Connection, Fault, PendingReply, Priority, created};
use crate::transport::{Request, ServerVersion, Write};
use crate::types::{Acl, CreateMode, Error, ErrorKind, Result, Stat, path};

/// How often a parent may vanish again before the create gives up.
const PARENT_ROUNDS: usize = 100;

/// Each parent is a request with its whole path, so their cost grows with the square of the depth.
const MOST_PARENTS: usize = 1000;
const MOST_PARENT_BYTES: usize = 10_000_000;

/// The data of a persistent node that stands in for a container on ZooKeeper 3.4.
const STAND_IN: &[u8] = b"zk-recipes:container";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Parents {
    Required,
    Persistent,
    Containers,
}

#[derive(Clone, Debug)]
pub(crate) struct NewNode {
    /// As the server knows it.
    pub(crate) path: String,
    pub(crate) data: Bytes,
    pub(crate) mode: CreateMode,
    pub(crate) acl: Vec<Acl>,
    pub(crate) parents: Parents,
}

impl NewNode {
    /// Checks a caller's `path`, which for a sequential node may end in `/`.
    pub(crate) fn new(
        config: &Config,
        path: &str,
        data: Bytes,
        mode: CreateMode,
        parents: Parents,
    ) -> Result<Self> {
        let full = if mode.is_sequential() {
            let mut numbered = config
                .resolve("create", &format!("{path}0"))
                .map_err(|e| e.during("create", path))?;
            numbered.pop();
            numbered
        } else {
            config.resolve("create", path)?
        };
        if parents != Parents::Required {
            check_parents(&full).map_err(|cause| {
                Error::new(ErrorKind::InvalidInput, "create", path).because(cause)
            })?;
        }
        Ok(Self { path: full, data, mode, acl: (config.acl)(path), parents })
    }

    /// The same node with a unique prefix before its name, in Curator's form.
    pub(crate) fn protected(&self, uuid: Uuid) -> Self {
        let (parent, name) = path::split(&self.path);
        let path = path::join(parent, &format!("_c_{uuid}-{name}"));
        Self { path, ..self.clone() }
    }

    pub(crate) fn check_size(&self, config: &Config) -> Result<()> {
        config.check_size("create", config.relative(&self.path), self.request().size())
    }

    fn request(&self) -> Request {
        let Self { path, data, mode, acl, .. } = self.clone();
        Request::Write(Write::Create { path, data, mode, acl })
    }

    /// Gives the new node's path, and its stat where the server sends one.
    pub(crate) async fn send(
        &self,
        config: &Config,
        connection: &Connection,
    ) -> Answer<(String, Option<Stat>)> {
        self.send_tracked(config, connection, &mut None, &mut false).await
    }

    /// Like [`send`](Self::send). If the future is dropped while the node may be made, `unanswered`
    /// is left with the reply that will say so. `has_sent_parents` is set before any parent is sent.
    pub(crate) async fn send_tracked(
        &self,
        config: &Config,
        connection: &Connection,
        unanswered: &mut Option<PendingReply>,
        has_sent_parents: &mut bool,
    ) -> Answer<(String, Option<Stat>)> {
        connection.check_mode(self.mode)?;
        let parent = path::split(&self.path).0;
        let is_container =
            self.parents == Parents::Containers && is_below_namespace(config, parent);
        let seen = &connection.session.seen_parents;
        let mut parent_reply = None;
        let is_likely_absent = self.mode.is_ephemeral() && !seen.is_likely_there(parent);
        let reply = if is_container && is_likely_absent {
            // Both are sent or neither, since a container that never gets a child is never removed.
            *has_sent_parents = true;
            let first = connection.send_withdrawable(self.parent(config, connection, parent));
            connection.send_after(parent_reply.insert(first), self.request())
        } else {
            connection.send_withdrawable(self.request())
        };
        let reply = unanswered.insert(reply);
        let made = OptionFuture::from(parent_reply).await;
        let (mut answer, mut has_made_parent) = (created(reply.await), matches!(made, Some(Ok(_))));
        *unanswered = None;
        // Usually only the parent is missing, so the nodes above it are tried only if that is not enough.
        let mut levels = if is_container && made.is_none() { 1 } else { usize::MAX };
        for _ in 0..if self.parents == Parents::Required { 0 } else { PARENT_ROUNDS } {
            if !lacks_parent(&answer) {
                break;
            }
            *has_sent_parents = true;
            (answer, has_made_parent) =
                self.send_with_parents(config, connection, levels, unanswered).await;
            levels = usize::MAX;
        }
        match &answer {
            Ok(_) if is_container => seen.note(parent, !has_made_parent),
            Err(Fault::Refused(_)) if is_container && has_made_parent => {
                let delete = Write::Delete { path: parent.to_owned(), version: None };
                drop(connection.send(Priority::Cleanup, Request::Write(delete)));
            }
            _ => {}
        }
        answer
    }

    /// Sends the nearest `levels` of its ancestors and then the node, and says whether it made the parent.
    async fn send_with_parents(
        &self,
        config: &Config,
        connection: &Connection,
        levels: usize,
        unanswered: &mut Option<PendingReply>,
    ) -> (Answer<(String, Option<Stat>)>, bool) {
        // All of these are sent whatever the caller does, so that no container is left without a child.
        let send = |request| connection.send(Priority::Cleanup, request);
        let nearest: Vec<_> = path::ancestors(&self.path).rev().take(levels).collect();
        let parents = nearest.into_iter().rev().map(|path| self.parent(config, connection, path));
        let parents: Vec<_> = parents.map(send).collect();
        let child = unanswered.insert(send(self.request()));
        let parents = join_all(parents).await;
        let answer = created(child.await);
        *unanswered = None;
        let has_made_parent = parents.last().is_some_and(Result::is_ok);
        // A refusal matters only for a parent that is missing, which none is above one that exists.
        let mut missing = parents
            .into_iter()
            .rev()
            .map_while(|made| made.err().filter(|fault| !fault.is(ErrorKind::NodeExists)));
        let refusal = missing.find(|fault| !fault.is(ErrorKind::NoNode));
        (refusal.filter(|_| lacks_parent(&answer)).map_or(answer, Err), has_made_parent)
    }

    fn parent(&self, config: &Config, connection: &Connection, parent: &str) -> Request {
        let is_container =
            self.parents == Parents::Containers && is_below_namespace(config, parent);
        let (mode, data) = match connection.version {
            _ if !is_container => (CreateMode::Persistent, &[][..]),
            ServerVersion::V3_4 => (CreateMode::Persistent, STAND_IN),
            _ => (CreateMode::Container, &[][..]),
        };
        let acl = (config.acl)(config.relative(parent));
        Request::Write(Write::Create { path: parent.to_owned(), data: data.into(), mode, acl })
    }
}

fn check_parents(path: &str) -> Result<(), String> {
    let count = path::ancestors(path).count();
    if count > MOST_PARENTS {
        return Err(format!("it has {count} parents, and at most {MOST_PARENTS} can be made"));
    }
    let bytes = path::ancestors(path).map(str::len).fold(0, usize::saturating_add);
    if bytes > MOST_PARENT_BYTES {
        return Err(format!(
            "its parents' paths have {bytes} bytes in all, and at most {MOST_PARENT_BYTES} can be made"
        ));
    }
    Ok(())
}

fn lacks_parent<T>(answer: &Answer<T>) -> bool {
    answer.as_ref().is_err_and(|fault| fault.is(ErrorKind::NoNode))
}

fn is_below_namespace(config: &Config, path: &str) -> bool {
    path != "/" && path.len() > config.namespace.len()
}

/// The node that a create of the [protected](NewNode::protected) path `prefix` made, if any.
pub(crate) async fn find_protected(
    connection: &Connection,
    prefix: &str,
) -> Answer<Option<String>> {
    let (parent, prefix) = path::split(prefix);
    let names = connection.children(parent).await.or_else(Fault::unless_absent)?;
    Ok(names.iter().find(|name| name.starts_with(prefix)).map(|name| path::join(parent, name)))
}

/// For a node that was never made: sees to it that the parents which were made for it go. A server removes
/// only containers that have had a child, and a client cannot tell a container from somebody's empty node.
/// So the deepest parent, if it has had none, is given a child for an instant, which harms neither kind.
pub(crate) async fn reap_unused_parents(
    config: &Config,
    connection: &Connection,
    unmade: &str,
) -> Answer<()> {
    if connection.version == ServerVersion::V3_4 {
        return reap_stand_ins(connection, unmade).await;
    }
    for parent in path::ancestors(unmade).rev().take_while(|it| is_below_namespace(config, it)) {
        let Some(stat) = connection.exists(parent).await? else { continue };
        if stat.cversion == 0 {
            let path = path::join(parent, &config.runtime().uuid().to_string());
            let (data, mode, acl) =
                (Bytes::new(), CreateMode::Persistent, (config.acl)(config.relative(&path)));
            let create = Write::Create { path: path.clone(), data, mode, acl };
            connection.commit(&[create, Write::Delete { path, version: None }]).await?;
        }
        break;
    }
    Ok(())
}

/// Does for the parents of a deleted node what later servers do for containers.
pub(crate) async fn reap_stand_ins(connection: &Connection, deleted: &str) -> Answer<()> {
    // No stand-in is made for a path with too many parents.
    if connection.version > ServerVersion::V3_4 || check_parents(deleted).is_err() {
        return Ok(());
    }
    for parent in path::ancestors(deleted).rev() {
        let reaped = match connection.get(parent).await {
            Ok(node) if node.value != STAND_IN || node.stat.num_children > 0 => break,
            Ok(node) => connection.delete(parent, Some(node.stat.version)).await,
            Err(fault) => Err(fault),
        };
        // A try whose reply was lost may have removed this parent and none above it.
        reaped.or_else(Fault::unless_absent)?;
    }
    Ok(())
}
