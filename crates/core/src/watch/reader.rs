//! Bulk reads on the connection of a watch, which is what keeps a cache in step with its events.

use std::sync::Arc;

use futures_util::{StreamExt, stream};
use tokio::sync::{mpsc, oneshot};

use super::queue::Queue;
use super::task::Message;
use crate::client::{Client, read_all};
use crate::session::{Connection, Fault, Priority};
use crate::transport::{Instant, Read, Response};
use crate::types::{Error, ErrorKind, Node, Result, Stat};

const IN_FLIGHT: usize = 256;

/// Reads many nodes at once on the connection of a [`Watch`](super::Watch), so that each later change
/// comes as an event, and so that no lock's heartbeat waits behind them.
///
/// Reads are not retried. One that fails with [`Unavailable`](ErrorKind::Unavailable) is followed by
/// a [`Live`](crate::WatchEvent::Live) event when it is time to read again.
#[derive(Clone, Debug)]
pub struct Reader {
    client: Client,
    task: mpsc::UnboundedSender<Message>,
    queue: Arc<Queue>,
}

impl Reader {
    pub(super) fn new(
        client: Client,
        task: mpsc::UnboundedSender<Message>,
        queue: Arc<Queue>,
    ) -> Self {
        Self { client, task, queue }
    }

    /// Calls `each` with every path and its node or refusal, in no particular order.
    pub async fn get_many(
        &self,
        paths: Vec<String>,
        mut each: impl FnMut(String, Result<Node>),
    ) -> Result<()> {
        let each = |path: String, reply| match reply {
            Ok(Response::Node(node)) => each(path, Ok(node)),
            Ok(_) => {}
            Err(error) => each(path, Err(error)),
        };
        self.read("get", Read::Data, paths, each).await
    }

    /// Calls `each` with every path and the names of its children or a refusal, in no particular order.
    pub async fn children_many(
        &self,
        paths: Vec<String>,
        mut each: impl FnMut(String, Result<Vec<String>>),
    ) -> Result<()> {
        let each = |path: String, reply| match reply {
            Ok(Response::Names(names)) => each(path, Ok(names)),
            Ok(_) => {}
            Err(error) => each(path, Err(error)),
        };
        self.read("list", Read::Children, paths, each).await
    }

    /// Calls `each` with every path and whether it has a node. That takes a request for each, and reads no data.
    pub async fn exists_many(
        &self,
        paths: Vec<String>,
        mut each: impl FnMut(String, bool),
    ) -> Result<()> {
        let connection = &self.connection("exists")?;
        let look = |path: String| async move {
            (connection.exists(&self.client.absolute(&path)).await, path)
        };
        let mut answers = stream::iter(paths).map(look).buffered(IN_FLIGHT);
        while let Some((answer, path)) = answers.next().await {
            let stat = match answer {
                Ok(stat) => stat,
                // Only a node that exists has an ACL.
                Err(Fault::Refused(_)) => Some(Stat::default()),
                Err(_) => {
                    // The server may only have throttled it, and the caller waits for a new connection.
                    connection.hang_up();
                    return Err(unavailable("exists"));
                }
            };
            stat.iter().for_each(|stat| self.note_seen(&path, stat));
            self.client.watch_session().note_delivery();
            each(path, stat.is_some());
        }
        Ok(())
    }

    /// Waits until the watch is live, and has queued the events of all writes made before this call.
    ///
    /// # Errors
    ///
    /// [`Closed`](ErrorKind::Closed) if the client closes or the watch is dropped, and
    /// [`AuthFailed`](ErrorKind::AuthFailed) if the session for watches has had its credentials refused.
    pub async fn catch_up(&self) -> Result<()> {
        let status = self.client.watch_session().status();
        loop {
            let found = self.client.while_open(status.connection(None)).await;
            let found = found.unwrap_or_else(|| Err(self.why_stopped()));
            let connection = found.map_err(|error| error.during("catch up", ""))?;
            match connection.empty_write(Priority::Normal).await {
                Ok(()) => {}
                Err(Fault::Refused(error)) => return Err(error.during("catch up", "")),
                Err(_) => continue,
            }
            if self.flush().await.map_err(|error| error.during("catch up", ""))? {
                return Ok(());
            }
        }
    }

    /// Waits until the watch is live, and has queued every event that has reached the client. It gives
    /// `false` if the connection ends first.
    pub(super) async fn flush(&self) -> Result<bool> {
        let (flush, flushed) = oneshot::channel();
        self.task.send(Message::Flush(flush)).map_err(|_| self.why_stopped())?;
        Ok(flushed.await.is_ok())
    }

    /// Tells one-shot watches of a node that was seen some other way, so that they report its end.
    #[doc(hidden)]
    pub fn note_seen(&self, path: &str, stat: &Stat) {
        let connection = self.client.watch_session().status().connection_now(None);
        if connection.is_some_and(|it| it.is_ok_and(|it| !it.has_persistent_watches())) {
            let path = self.client.config().absolute(path);
            let _ = self.task.send(Message::Seen(path, (stat.czxid, stat.mzxid)));
        }
    }

    /// The time at which the events that have arrived so far would be half a session timeout behind the
    /// leader. It moves on several times in each timeout, and falls behind if events come faster than
    /// the link can carry them. It is in the past while there is no connection.
    pub fn current_until(&self) -> Instant {
        let connection =
            self.client.watch_session().status().connection_now(None).and_then(Result::ok);
        let until =
            connection.map(|it| self.queue.complete_until(it.synced_at()) + it.session.timeout / 2);
        until.unwrap_or_default()
    }

    /// For a watch that has ended: [`AuthFailed`](ErrorKind::AuthFailed) if that is why, and otherwise
    /// [`Closed`](ErrorKind::Closed).
    pub fn why_stopped(&self) -> Error {
        let mut ends = [self.client.watch_session().status(), self.client.status()]
            .into_iter()
            .filter_map(|status| status.connection_now(None)?.err());
        let refusal = ends.find(|end| end.kind() != ErrorKind::Closed);
        refusal.unwrap_or_else(|| Error::new(ErrorKind::Closed, "", "")).during("watch", "")
    }

    async fn read(
        &self,
        operation: &'static str,
        read: Read,
        mut paths: Vec<String>,
        mut each: impl FnMut(String, Result<Response>),
    ) -> Result<()> {
        let (config, session) = (self.client.config(), self.client.watch_session());
        let connection = self.connection(operation)?;
        if !config.namespace.is_empty() {
            paths.iter_mut().for_each(|path| *path = config.absolute(path));
        }
        let each = |mut path: String, reply: Result<Response>| {
            if !config.namespace.is_empty() {
                path = config.relative(&path).to_owned();
            }
            if let (Ok(Response::Node(node)), false) = (&reply, connection.has_persistent_watches())
            {
                self.note_seen(&path, &node.stat);
            }
            let reply = reply.map_err(|error| error.during(operation, &path));
            session.note_delivery();
            each(path, reply);
        };
        read_all(config, &connection, read, paths, each).await.map_err(|_| unavailable(operation))
    }

    fn connection(&self, operation: &'static str) -> Result<Connection> {
        let found = self.client.watch_session().status().connection_now(None);
        found.ok_or_else(|| unavailable(operation))?.map_err(|error| error.during(operation, ""))
    }
}

fn unavailable(operation: &'static str) -> Error {
    Error::new(ErrorKind::Unavailable, operation, "").because("the connection for watches is down")
}
