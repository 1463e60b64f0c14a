//! Reads of a size that nobody knows in advance. One reply cannot be split or paced, so a long listing
//! goes on the session for watches, where it cannot hold up a heartbeat.

use std::collections::HashMap;

use super::{Attempts, Client, Config, Scope, read_all};
use crate::session::{Answer, Connection, Fault, Priority};
use crate::transport::{Read, Response};
use crate::types::{ErrorKind, Node, Result, path, unless};

/// Fewer children than this are not worth a second session.
const MANY_CHILDREN: i32 = 1000;

impl<S: Scope> Client<S> {
    /// What [`get`](Self::get) would give for each of `paths`, in their order. It takes a few requests however many
    /// there are, and the nodes are not read at one moment.
    ///
    /// # Errors
    ///
    /// Only what concerns them all, such as [`Unavailable`](ErrorKind::Unavailable), or a path that is not valid.
    pub async fn get_many(
        &self,
        paths: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<Vec<Result<Node>>> {
        let config = self.config();
        let resolved = paths.into_iter().map(|path| config.resolve("get", path.as_ref()));
        let paths = &resolved.collect::<Result<Vec<_>>>()?;
        let read = |connection: Connection| async move {
            let mut nodes = HashMap::with_capacity(paths.len());
            let note = |path, node| _ = nodes.insert(path, node);
            read_nodes(config, &connection, paths.clone(), note).await?;
            let unread =
                || Fault::explained(ErrorKind::Refused, "its reply does not fit the request");
            paths.iter().map(|path| nodes.get(path).cloned().ok_or_else(unread)).collect()
        };
        self.read("get", "", read).await
    }

    /// The names and nodes of those children of `path` that `keep` chooses by name, in the order of their
    /// names. It takes a few requests however many there are, and cannot delay the client's locks.
    ///
    /// An absent `path` has no children. One that is deleted meanwhile is left out, and one that may not
    /// be read has that error in place of its node.
    pub async fn get_children(
        &self,
        path: impl AsRef<str>,
        keep: impl Fn(&str) -> bool,
    ) -> Result<Vec<(String, Result<Node>)>> {
        let path = path.as_ref();
        let Some(stat) = self.exists(path).await? else { return Ok(Vec::new()) };
        let (config, keep) = (self.config(), &keep);
        let full = &config.absolute(path);
        let read = |main: Connection| async move {
            let is_long = stat.num_children >= MANY_CHILDREN;
            let connection = if is_long { self.bulk_connection().await? } else { main };
            let names = connection.children(full).await?;
            let paths = names.iter().filter(|name| keep(name)).map(|name| path::join(full, name));
            let mut children = Vec::new();
            let note = |child: String, node: Result<Node>| {
                if !node.as_ref().is_err_and(|error| error.kind() == ErrorKind::NoNode) {
                    children.push((path::split(&child).1.to_owned(), node));
                }
            };
            read_nodes(config, &connection, paths.collect(), note).await?;
            if is_long {
                self.watch_session().note_delivery();
            }
            Ok(children)
        };
        let read = Attempts::new(self, "list", path).read(read).await;
        let mut children = unless(ErrorKind::NoNode, read)?.unwrap_or_default();
        children.sort_unstable_by(|(one, _), (other, _)| one.cmp(other));
        Ok(children)
    }

    /// A connection of the session for watches that shows all that this client has written.
    pub(crate) async fn bulk_connection(&self) -> Answer<Connection> {
        let (status, limit) =
            (self.watch_session().status(), self.config().settings.connection_timeout);
        let found = self.runtime().timeout(limit, status.connection(None)).await;
        let connection = found.ok_or(Fault::Unsent)?.map_err(Fault::Refused)?;
        // A sync would not do: a deposed leader answers it, and would list what is long out of date.
        connection.empty_write(Priority::Normal).await?;
        Ok(connection)
    }
}

/// Calls `each` with each of the server's `paths`, and what a `get` of it would give.
async fn read_nodes(
    config: &Config,
    connection: &Connection,
    paths: Vec<String>,
    mut each: impl FnMut(String, Result<Node>),
) -> Answer<()> {
    let note = |path: String, read: Result<Response>| match read {
        Ok(Response::Node(node)) => each(path, Ok(node)),
        Ok(_) => {}
        Err(error) => {
            let error = error.during("get", config.relative(&path));
            each(path, Err(error));
        }
    };
    read_all(config, connection, Read::Data, paths, note).await
}
