//! The calls that read. They are retried, as they change nothing.

use bytes::Bytes;
use futures_util::TryStreamExt;
use futures_util::future::join;

use super::{Attempts, Client, Scope};
use crate::session::{Answer, Connection, Priority};
use crate::types::{Decode, Node, Result, Stat, codec};

/// # Reading
///
/// A read sees this client's earlier writes, and short of a partition all that its watches and caches
/// have shown. It may miss another client's latest write, unless [`sync`](Self::sync) comes first.
///
/// Each may fail with [`NotAuthorized`](crate::ErrorKind::NotAuthorized) or
/// [`Unavailable`](crate::ErrorKind::Unavailable), and all but `exists` with
/// [`NoNode`](crate::ErrorKind::NoNode).
impl<S: Scope> Client<S> {
    /// A node's data.
    #[doc(alias = "getData")]
    pub async fn get(&self, path: impl AsRef<str>) -> Result<Node> {
        let path = path.as_ref();
        let full = &self.config().resolve("get", path)?;
        self.read("get", path, |connection| async move { connection.get(full).await }).await
    }

    /// A node's data as a `T`, or [`BadData`](crate::ErrorKind::BadData).
    pub async fn get_as<T: Decode>(&self, path: impl AsRef<str>) -> Result<Node<T>> {
        let path = path.as_ref();
        let Node { value, stat } = self.get(path).await?;
        Ok(Node { value: self.decode(path, value)?, stat })
    }

    /// Decodes data that this client has read from `path`, as [`get_as`](Self::get_as) does. Unlike
    /// [`Decode`] alone, it allows for a client that compresses everything. It sends nothing.
    pub fn decode<T: Decode>(&self, path: impl AsRef<str>, data: Bytes) -> Result<T> {
        let path = path.as_ref();
        #[cfg(feature = "gzip")]
        if self.config().settings.compresses {
            let decoded = crate::types::gzip::decode_expanded(data);
            return decoded.map_err(|cause| codec::undecodable(path, cause));
        }
        codec::decode(path, data)
    }

    /// A node's metadata, if there is a node.
    #[doc(alias = "checkExists")]
    pub async fn exists(&self, path: impl AsRef<str>) -> Result<Option<Stat>> {
        let path = path.as_ref();
        let full = &self.config().resolve("exists", path)?;
        self.read("exists", path, |connection| async move { connection.exists(full).await }).await
    }

    /// The names of a node's children, in no particular order.
    #[doc(alias = "getChildren")]
    pub async fn children(&self, path: impl AsRef<str>) -> Result<Vec<String>> {
        let path = path.as_ref();
        let full = &self.config().resolve("list", path)?;
        self.read("list", path, |connection| async move { connection.children(full).await }).await
    }

    /// How many nodes lie below `path`, at any depth. The server goes through its whole tree for that, and before
    /// ZooKeeper 3.6 the client reads the subtree.
    #[doc(alias = "getAllChildrenNumber")]
    pub async fn count_descendants(&self, path: impl AsRef<str>) -> Result<usize> {
        let path = path.as_ref();
        let full = &self.config().resolve("count below", path)?;
        let count =
            |connection: Connection| async move { connection.count_descendants(full).await };
        match self.read("count below", path, count).await? {
            Some(count) => Ok(count),
            None => {
                self.subtree(path).nodes().try_fold(0, async |n, _| Ok(n + 1)).await.map(|n| n - 1)
            }
        }
    }

    /// Makes later reads see every write that any client had been told of before this call.
    ///
    /// It costs as much as a write, because ZooKeeper's own `sync` also succeeds on a leader that the
    /// other servers have replaced.
    pub async fn sync(&self) -> Result<()> {
        Attempts::new(self, "sync", "")
            .read(|connection| async move { connection.empty_write(Priority::Normal).await })
            .await
    }

    pub(super) async fn read<T, F>(
        &self,
        operation: &'static str,
        path: &str,
        request: impl Fn(Connection) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Answer<T>>,
    {
        // Watches have a connection of their own, whose server may be ahead of this one.
        let watches =
            self.shared.sessions.watches.get().filter(|_| self.scope.only_session().is_none());
        let sync_and_read = |connection: Connection| {
            let read = request(connection.clone());
            async move {
                let Some(watches) = watches else { return read.await };
                let (synced, answer) = join(watches.sync_main(&connection), read).await;
                synced.and(answer)
            }
        };
        Attempts::new(self, operation, path).read(sync_and_read).await
    }
}
