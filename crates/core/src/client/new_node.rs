//! A node that is to be made, once it has been checked, and the parents that it may need.

use bytes::Bytes;
use uuid::Version;

use super::Config;
use crate::session::{Answer, Connection, Fault};
use crate::transport::{Request, ServerVersion, Write};
use crate::types::{Acl, CreateMode, Error, ErrorKind, Result, path};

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
    /// For the prefix of a protected name.
    pub(crate) uuid_version: Version,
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
        Ok(Self {
            acl: (config.acl)(&full),
            path: full,
            data,
            mode,
            parents: match parents {
                Parents::Containers if !config.has_container_parents => Parents::Persistent,
                asked => asked,
            },
            uuid_version: Version::Random,
        })
    }

    /// The same node with a unique prefix before its name, in Curator's form.
    pub(super) fn protected(&self, config: &Config) -> Self {
        let uuid = uuid::Builder::from_bytes(config.runtime().uuid().into_bytes())
            .with_version(self.uuid_version)
            .into_uuid();
        let (parent, name) = path::split(&self.path);
        let path = path::join(parent, &format!("_c_{uuid}-{name}"));
        Self { path, ..self.clone() }
    }

    pub(crate) fn check_size(&self, config: &Config) -> Result<()> {
        config.check_size("create", config.relative(&self.path), self.request().size())
    }

    pub(super) fn request(&self) -> Request {
        let Self { path, data, mode, acl, .. } = self.clone();
        Request::Write(Write::Create { path, data, mode, acl })
    }

    pub(super) fn parent(&self, config: &Config, connection: &Connection, parent: &str) -> Request {
        let is_container =
            self.parents == Parents::Containers && is_below_namespace(config, parent);
        let (mode, data) = match connection.version {
            _ if !is_container => (CreateMode::Persistent, &[][..]),
            ServerVersion::V3_4 => (CreateMode::Persistent, STAND_IN),
            _ => (CreateMode::Container, &[][..]),
        };
        let acl = (config.acl)(parent);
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

pub(super) fn is_below_namespace(config: &Config, path: &str) -> bool {
    path != "/" && path.len() > config.namespace.len()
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
