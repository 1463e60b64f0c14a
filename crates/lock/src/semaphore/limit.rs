//! Where a semaphore's limit comes from: its constructor, or a node that holds a `SharedCount`.

use std::sync::Arc;

use zk_recipes_core::recipe::{Session, Trigger, unless};
use zk_recipes_core::{Error, ErrorKind, Node, Result};

/// Stands between the identity and a fixed limit in a permit's data.
pub(super) const LABEL: &str = " limit=";

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Limit {
    Fixed(usize),
    /// The path of the count.
    Shared(Arc<str>),
}

impl Limit {
    pub(super) async fn read(&self, session: &Session) -> Result<usize> {
        match self {
            Self::Fixed(limit) => Ok(*limit),
            Self::Shared(path) => {
                count(path, unless(ErrorKind::NoNode, session.client().get(path).await)?.as_ref())
            }
        }
    }

    /// The limit, and a watch on it if it can change.
    pub(super) async fn watch(&self, session: &Session) -> Result<(usize, Option<Trigger>)> {
        match self {
            Self::Fixed(limit) => Ok((*limit, None)),
            Self::Shared(path) => {
                let (node, trigger) = session.get_and_watch(path).await?.unzip();
                Ok((count(path, node.as_ref())?, trigger))
            }
        }
    }
}

/// A count below zero lets nobody in, as zero does.
fn count(path: &str, node: Option<&Node>) -> Result<usize> {
    let fail = |kind, cause| Error::new(kind, "read the semaphore's limit at", path).because(cause);
    let node =
        node.ok_or_else(|| fail(ErrorKind::NoNode, "open a SharedCount there first".into()))?;
    let bytes = node.value[..].try_into().map_err(|_| {
        fail(
            ErrorKind::BadData,
            format!("it has {} bytes, and a SharedCount has 4", node.value.len()),
        )
    })?;
    Ok(i32::from_be_bytes(bytes).try_into().unwrap_or(0))
}
