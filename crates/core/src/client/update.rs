//! Read, change and write back, with a version check in place of a lock.

use std::time::Duration;

use bytes::Bytes;

use super::set::Change;
use super::{Attempts, Client, NewNode, Parents, Scope};
use crate::session::{Answer, Connection, Fault};
use crate::types::{CreateMode, Decode, Encode, ErrorKind, Node, Result, codec};

const OPERATION: &str = "update";

impl<S: Scope> Client<S> {
    /// Reads a node, and writes what `change` makes of its value unless the node has changed
    /// meanwhile, in which case it starts over. It gives the value that was written.
    ///
    /// For a missing node `change` gets `None`, and the node and its parents are created.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let server = zk_recipes_testkit::TestServer::start().await?;
    /// # let client = zk_recipes_core::Client::connect(server.connect_string()).await?;
    /// let add = |regions: Option<String>| Ok(regions.unwrap_or_default() + "eu\n");
    /// assert_eq!(client.update("/config/regions", add).await?, "eu\n");
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// Any error of `change`, which writes nothing. [`OutcomeUnknown`](ErrorKind::OutcomeUnknown) if a
    /// reply was lost and the node does not show that the write failed: it is never applied twice.
    pub async fn update<T: Encode + Decode>(
        &self,
        path: &str,
        mut change: impl FnMut(Option<T>) -> Result<T>,
    ) -> Result<T> {
        let full = &self.config().resolve(OPERATION, path)?;
        let look = |connection: Connection| async move {
            connection.get(full).await.map(Some).or_else(Fault::unless_absent)
        };
        let mut attempts = Attempts::new(self, OPERATION, path);
        let mut pauses =
            self.runtime().backoff(Duration::from_millis(1), Duration::from_millis(100));
        let mut old = attempts.read(look).await?;
        loop {
            let value = change(
                old.as_ref().map(|old| codec::decode(path, old.value.clone())).transpose()?,
            )?;
            let data = codec::encode(path, &value)?;
            let connection = attempts.connection().await?;
            match self.swap(&connection, path, old.as_ref(), data.clone()).await? {
                Ok(()) => return Ok(value),
                Err(fault) if is_lost_race(&fault) => pauses.pause().await,
                Err(fault) => attempts.absorb_write(fault, true).await?,
            }
            let new = attempts.read(look).await?;
            // A session that was given up may live on somewhere, with the write still on its way.
            if attempts.in_doubt && connection.session.end.get().is_some() {
                return Err(attempts.unknown("its session was lost"));
            }
            let may_be_late = connection.session.may_have_late_writes();
            if attempts.in_doubt && !shows_failure(old.as_ref(), &data, new.as_ref(), may_be_late) {
                return Err(attempts
                    .unknown("its reply was lost, and the node does not show that it failed"));
            }
            (attempts.in_doubt, old) = (false, new);
        }
    }

    async fn swap(
        &self,
        connection: &Connection,
        path: &str,
        old: Option<&Node>,
        data: Bytes,
    ) -> Result<Answer<()>> {
        let config = self.config();
        let Some(old) = old else {
            let node =
                NewNode::new(config, path, data, CreateMode::Persistent, Parents::Persistent)?;
            node.check_size(config)?;
            return Ok(node.send(config, connection).await.map(drop));
        };
        let change = Change::new(config, OPERATION, path, data, Some(old.stat.version))?;
        Ok(connection.set(change.request()).await.map(drop))
    }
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
