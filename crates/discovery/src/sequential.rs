//! Makes an ephemeral node whose name is a prefix and a number, and nothing else.
//!
//! Readers such as Hive's driver parse that name, so it cannot carry the UUID by which core finds a node
//! again after a lost reply. It is found by its session and its data instead.

use std::sync::{Mutex, MutexGuard};

use zk_recipes_core::internal::lock;
use zk_recipes_core::recipe::{OwnedNode, Session, unless};
use zk_recipes_core::{Bytes, CreateMode, ErrorKind, Result, path};

/// How many digits the server appends.
const DIGITS: usize = 10;

#[derive(Default)]
pub(crate) struct Sequential {
    /// The session and data of a create that may have made a node which nothing owns yet.
    unsettled: Mutex<Option<(Session, Bytes)>>,
}

impl Sequential {
    /// Gives a node at `prefix` that holds `data`.
    pub(crate) async fn create(
        &self,
        session: &Session,
        prefix: &str,
        data: &Bytes,
    ) -> Result<OwnedNode> {
        self.unsettled().take_if(|(earlier, _)| earlier.id() != session.id());
        if let Some(outdated) = self.find(prefix).await? {
            outdated.remove().await?;
        }
        loop {
            *self.unsettled() = Some((session.clone(), data.clone()));
            let create =
                session.client().create(prefix, data).mode(CreateMode::EphemeralSequential);
            // A claim would make the node anew if it has gone. Its parent may be new by then, and would fail every
            // create once its own count had come to that number.
            if let Some(made) =
                unless(ErrorKind::OutcomeUnknown, create.with_container_parents().await)?
                && let Some(node) = session.adopt(&made).await?
            {
                *self.unsettled() = None;
                return Ok(node);
            }
            if let Some(node) = self.find(prefix).await? {
                return Ok(node);
            }
        }
    }

    /// The node of a create whose reply was lost or whose future was dropped, if it made one.
    pub(crate) async fn find(&self, prefix: &str) -> Result<Option<OwnedNode>> {
        let Some((session, data)) = self.unsettled().clone() else { return Ok(None) };
        let (client, (parent, stem)) = (session.client(), path::split(prefix));
        let mut names =
            unless(ErrorKind::NoNode, client.children(parent).await)?.unwrap_or_default();
        names.retain(|name| name.strip_prefix(stem).is_some_and(|number| number.len() == DIGITS));
        names.sort();
        let mut found = None;
        while let (None, Some(name)) = (&found, names.pop()) {
            let path = path::join(parent, &name);
            let read = unless(
                ErrorKind::NoNode,
                unless(ErrorKind::NotAuthorized, client.get(&path).await),
            )?;
            if read.flatten().is_some_and(|node| {
                node.stat.ephemeral_owner == i64::from(session.id()) && node.value == data
            }) {
                found = session.adopt(&path).await?;
            }
        }
        *self.unsettled() = None;
        Ok(found)
    }

    fn unsettled(&self) -> MutexGuard<'_, Option<(Session, Bytes)>> {
        lock(&self.unsettled)
    }
}
