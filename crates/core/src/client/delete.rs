//! The delete call and its options. A repeated delete remembers which node was meant.

use futures_util::future::BoxFuture;

use super::config::check_version;
use super::delete_tree::delete_tree;
use super::{AnySession, Attempts, Client, Scope, reap_stand_ins};
use crate::session::{Answer, Connection, Fault, Priority};
use crate::transport::ServerVersion;
use crate::types::{Error, ErrorKind, Result, path};

const OPERATION: &str = "delete";

impl<S: Scope> Client<S> {
    /// Deletes a node, or with [options](Delete) a whole subtree.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let server = zk_recipes_testkit::TestServer::start().await?;
    /// # let client = zk_recipes_core::Client::connect(server.connect_string()).await?;
    /// client.create("/imports/2024/03", "").with_parents().await?;
    /// client.delete("/imports").recursive().await?;
    /// assert_eq!(client.exists("/imports").await?, None);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// [`NoNode`](ErrorKind::NoNode), [`NotEmpty`](ErrorKind::NotEmpty),
    /// [`BadVersion`](ErrorKind::BadVersion), or [`OutcomeUnknown`](ErrorKind::OutcomeUnknown).
    pub fn delete(&self, path: impl AsRef<str>) -> Delete<S> {
        Delete {
            client: self.clone(),
            path: path.as_ref().to_owned(),
            version: None,
            if_exists: false,
            recursive: false,
            idempotent: false,
            guaranteed: false,
        }
    }
}

/// A call of [`Client::delete`]. Add options, and await it.
#[derive(Debug)]
#[must_use = "nothing is deleted until this is awaited"]
pub struct Delete<S = AnySession> {
    client: Client<S>,
    path: String,
    version: Option<i32>,
    if_exists: bool,
    recursive: bool,
    idempotent: bool,
    guaranteed: bool,
}

impl<S: Scope> Delete<S> {
    /// Deletes only if the node still has this version.
    pub fn if_version(self, version: i32) -> Self {
        Self { version: Some(version), ..self }
    }

    /// Succeeds if there is no such node.
    #[doc(alias = "quietly")]
    pub fn if_exists(self) -> Self {
        Self { if_exists: true, ..self }
    }

    /// Deletes everything below the node too, in batches, whatever others add or delete meanwhile.
    ///
    /// It is not atomic: after an error, part of the subtree may be gone. It refuses `/` and
    /// `/zookeeper`, and gives up with `NotEmpty` if writers refill the subtree 1,000 times.
    #[doc(alias = "deletingChildrenIfNeeded")]
    pub fn recursive(self) -> Self {
        Self { recursive: true, ..self }
    }

    /// Tries again after a lost reply, unless the node has gone or been created anew by then.
    pub fn idempotent(self) -> Self {
        Self { idempotent: true, ..self }
    }

    /// Like [`idempotent`](Self::idempotent), and goes on until a server answers or the client
    /// closes, even if the future is dropped. If that takes longer than the connection timeout, the
    /// call returns `OutcomeUnknown` and the delete carries on.
    pub fn guaranteed(self) -> Self {
        Self { idempotent: true, guaranteed: true, ..self }
    }

    async fn run(self) -> Result<()> {
        let full = self.client.config().resolve(OPERATION, &self.path)?;
        check_version(OPERATION, &self.path, self.version)?;
        if self.path == "/" || path::depth_below("/zookeeper", &full).is_some() && self.recursive {
            let cause = "the root and the server's own nodes cannot be deleted";
            return Err(Error::new(ErrorKind::InvalidInput, OPERATION, self.path).because(cause));
        }
        if !self.guaranteed {
            return self.persist(full).await;
        }
        let (client, unknown) =
            (self.client.clone(), Error::new(ErrorKind::OutcomeUnknown, OPERATION, &self.path));
        let task = client.config().runtime().spawn(self.persist(full));
        let limit = client.config().settings.connection_timeout;
        let outcome = client.runtime().timeout(limit, task).await.and_then(Result::ok);
        outcome.unwrap_or_else(|| Err(unknown.because("it is not confirmed yet, and carries on")))
    }

    async fn persist(self, full: String) -> Result<()> {
        let (mut attempts, mut czxid) = (self.attempts(), None);
        loop {
            let connection = attempts.connection().await?;
            match self.send(&connection, &full, &mut czxid).await {
                Ok(()) => return Ok(()),
                Err(fault)
                    if fault.is(ErrorKind::NoNode) && (self.if_exists || czxid.is_some()) =>
                {
                    return Ok(());
                }
                // Without a czxid, a repeatable delete has only looked so far.
                Err(fault) if self.may_repeat() && czxid.is_none() => {
                    attempts.absorb(fault).await?
                }
                Err(fault) => attempts.absorb_write(fault, self.may_repeat()).await?,
            }
        }
    }

    /// `czxid` remembers which node was meant, so that a repeat spares its successor.
    async fn send(
        &self,
        connection: &Connection,
        full: &str,
        czxid: &mut Option<i64>,
    ) -> Answer<()> {
        if self.may_repeat() {
            let mut stat = connection.exists(full).await?;
            // Only a server that has caught up can say no.
            if stat.is_none_or(|stat| self.version.is_some_and(|version| version != stat.version)) {
                connection.empty_write(Priority::Normal).await?;
                stat = connection.exists(full).await?;
            }
            let stat = stat.ok_or_else(|| Fault::refused(ErrorKind::NoNode))?;
            if *czxid.get_or_insert(stat.czxid) != stat.czxid {
                return Ok(());
            }
            if self.version.is_some_and(|version| version != stat.version) {
                return Err(Fault::refused(ErrorKind::BadVersion));
            }
        }
        let deleted = if self.recursive {
            delete_tree(&self.client, connection, full, self.version).await
        } else {
            connection.delete(full, self.version).await
        };
        // A delete whose reply was lost may have emptied its parent too.
        if connection.version == ServerVersion::V3_4
            && matches!(deleted, Ok(()) | Err(Fault::Interrupted))
        {
            let reap =
                |connection: Connection| async move { reap_stand_ins(&connection, full).await };
            let _ = self.attempts().read(reap).await;
        }
        deleted
    }

    fn attempts(&self) -> Attempts<'_> {
        let attempts = Attempts::new(&self.client, OPERATION, &self.path);
        if self.guaranteed { attempts.endless() } else { attempts }
    }

    fn may_repeat(&self) -> bool {
        self.idempotent || self.recursive
    }
}

impl<S: Scope> IntoFuture for Delete<S> {
    type Output = Result<()>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async { self.client.clone().naming_version(self.run().await).await })
    }
}
