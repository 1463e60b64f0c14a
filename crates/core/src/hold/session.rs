//! One session as a recipe sees it, and the waits that set their watches again by themselves.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::client::{Attempts, Client, OneSession, Scope};
use crate::session::{Answer, Connection, Local, Priority, SessionState, Trigger};
use crate::types::{Error, ErrorKind, Node, Result, SessionId, Stat, unless};

/// One ZooKeeper session, which unlike a [`Client`] never moves on to another.
///
/// Its calls wait out any disconnect, and fail with [`SessionLost`](ErrorKind::SessionLost) once it
/// has ended. The [module's page](crate::recipe) has an example.
#[derive(Clone)]
pub struct Session {
    client: Client<OneSession>,
}

/// # Sessions
impl<S: Scope> Client<S> {
    /// The current session, once it is connected.
    ///
    /// # Errors
    ///
    /// [`Unavailable`](ErrorKind::Unavailable) when the retry policy gives up.
    pub async fn session(&self) -> Result<Session> {
        Ok(Session::of(self, &Attempts::new(self, "get a session", "").connection().await?))
    }
}

impl Session {
    pub(super) fn of(client: &Client<impl Scope>, connection: &Connection) -> Self {
        Self { client: client.with_scope(OneSession(Arc::clone(&connection.session))) }
    }

    pub(super) fn state(&self) -> &Arc<SessionState> {
        &self.client.scope.0
    }

    /// The id that the servers know it by.
    pub fn id(&self) -> SessionId {
        self.state().id
    }

    /// The timeout that the server agreed to.
    pub fn timeout(&self) -> Duration {
        self.state().timeout
    }

    /// How many ephemeral nodes it can have in all, if their paths are as long as this one. See
    /// [`max_request_size`](crate::ClientBuilder::max_request_size).
    pub fn node_limit(&self, path: &str) -> usize {
        self.state().node_limit(self.client.config().namespace.len() + path.len())
    }

    /// A client whose reads and writes use this session and no other.
    pub fn client(&self) -> &Client<OneSession> {
        &self.client
    }

    /// Waits until the session has expired, or its client or view has closed.
    pub async fn ended(&self) {
        self.client.while_open(self.client.status().until(|| self.state().end.get())).await;
    }

    /// The `T` that this session's tasks share under `key`, which is made if nobody has it now.
    #[doc(hidden)]
    pub fn local<T: Default + Send + Sync>(&self, key: &str) -> Local<T> {
        self.state().locals.find_or_make(key)
    }

    /// Like [`local`](Self::local), for the node at `path` through whichever view.
    #[doc(hidden)]
    pub fn local_at<T: Default + Send + Sync>(&self, path: &str) -> Local<T> {
        self.local(&self.client.absolute(path))
    }

    /// Makes the server catch up with its leader before it answers reads that are sent after this, as
    /// later in the same `join!`. Unlike [`Client::sync`] it writes nothing, and so a leader that has
    /// been replaced answers it too.
    pub async fn catch_up(&self) -> Result<()> {
        let sync = |connection: Connection| async move { connection.sync(Priority::Normal).await };
        self.attempts("sync", "").read(sync).await
    }

    /// Gives a node's stat if it exists, and watches for its creation, a change or its deletion.
    pub async fn exists_and_watch(&self, path: &str) -> Result<(Option<Stat>, Trigger)> {
        let full = &self.client.config().resolve("watch", path)?;
        self.watch(path, |connection| async move { connection.exists_and_watch(full).await }).await
    }

    /// Reads a node and watches it for a change or its deletion. An absent node is not watched.
    pub async fn get_and_watch(&self, path: &str) -> Result<Option<(Node, Trigger)>> {
        let full = &self.client.config().resolve("watch", path)?;
        let request = |connection: Connection| async move { connection.get_and_watch(full).await };
        unless(ErrorKind::NoNode, self.watch(path, request).await)
    }

    /// Lists a node's children and watches for a change to them. An absent node is not watched.
    pub async fn children_and_watch(&self, path: &str) -> Result<Option<(Vec<String>, Trigger)>> {
        let full = &self.client.config().resolve("watch", path)?;
        let request =
            |connection: Connection| async move { connection.children_and_watch(full).await };
        unless(ErrorKind::NoNode, self.watch(path, request).await)
    }

    /// Waits until `condition` returns `Some` for the node's stat, which is `None` while it is absent.
    pub async fn wait_for_node<T>(
        &self,
        path: &str,
        mut condition: impl FnMut(Option<Stat>) -> Option<T>,
    ) -> Result<T> {
        loop {
            // Looking first saves a watch that would only have to be removed.
            if let Some(found) = condition(self.client.exists(path).await?) {
                return Ok(found);
            }
            let (stat, trigger) = self.exists_and_watch(path).await?;
            if let Some(found) = condition(stat) {
                return Ok(found);
            }
            trigger.await;
        }
    }

    /// Waits until `condition` returns `Some` for the node's data.
    ///
    /// # Errors
    ///
    /// [`NoNode`](ErrorKind::NoNode) if the node is absent or goes.
    pub async fn wait_for_data<T>(
        &self,
        path: &str,
        mut condition: impl FnMut(Node) -> Option<T>,
    ) -> Result<T> {
        while let Some((node, trigger)) = self.get_and_watch(path).await? {
            if let Some(found) = condition(node) {
                return Ok(found);
            }
            trigger.await;
        }
        Err(Error::new(ErrorKind::NoNode, "watch", path))
    }

    /// Waits until `condition` returns `Some` for the names of the node's children.
    ///
    /// # Errors
    ///
    /// [`NoNode`](ErrorKind::NoNode) if the node is absent or goes.
    pub async fn wait_for_children<T>(
        &self,
        path: &str,
        mut condition: impl FnMut(&[String]) -> Option<T>,
    ) -> Result<T> {
        let full = &self.client.config().resolve("watch", path)?;
        let request =
            |connection: Connection| async move { connection.children_and_watch(full).await };
        loop {
            if let Some(found) = condition(&self.client.children(path).await?) {
                return Ok(found);
            }
            let (names, trigger) = self.watch(path, request).await?;
            if let Some(found) = condition(&names) {
                return Ok(found);
            }
            trigger.await;
        }
    }

    /// Waits until the deletes of this session's dropped nodes under `parent` have been sent, so that
    /// an attempt that will not wait does not find them in its way.
    pub async fn flush_deletes(&self, parent: &str) {
        self.state().pending_deletes.vacant(&self.client.config().absolute(parent)).await;
    }

    async fn watch<T, F>(
        &self,
        path: &str,
        request: impl Fn(Connection) -> F,
    ) -> Result<(T, Trigger)>
    where
        F: Future<Output = Answer<(T, Trigger)>>,
    {
        let (found, trigger) = self.attempts("watch", path).read(request).await?;
        Ok((found, trigger.ending_with(self.client.view_closing())))
    }

    pub(super) fn attempts<'a>(&'a self, operation: &'static str, path: &'a str) -> Attempts<'a> {
        Attempts::new(&self.client, operation, path)
    }

    pub(super) fn connection_now(&self) -> Option<Connection> {
        self.client.status().connection_now(Some(self.state()))?.ok()
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Session").field(&self.id()).finish()
    }
}
