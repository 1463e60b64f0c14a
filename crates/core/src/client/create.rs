//! The create call and its options, and how each option finds out what became of a lost reply.

use bytes::Bytes;
use futures_util::future::BoxFuture;

use super::{AnySession, Attempts, Client, NewNode, Parents, Scope, find_protected};
use crate::session::{Answer, Connection};
use crate::transport::{Request, Write};
use crate::types::{Acl, CreateMode, Encode, Error, ErrorKind, Result, SessionId, codec};

/// # Writing
impl<S: Scope> Client<S> {
    /// Creates a persistent node, or with [options](Create) any other, and gives its path.
    ///
    /// ```
    /// use zk_recipes_core::CreateMode;
    ///
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let server = zk_recipes_testkit::TestServer::start().await?;
    /// # let client = zk_recipes_core::Client::connect(server.connect_string()).await?;
    /// let job = client.create("/jobs/job-", "resize").mode(CreateMode::PersistentSequential);
    /// assert_eq!(job.with_parents().await?, "/jobs/job-0000000000");
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// [`NodeExists`](ErrorKind::NodeExists), [`NoNode`](ErrorKind::NoNode) for a missing parent,
    /// [`TooLarge`](ErrorKind::TooLarge), or [`OutcomeUnknown`](ErrorKind::OutcomeUnknown).
    pub fn create(&self, path: &str, value: impl Encode) -> Create<S> {
        Create {
            client: self.clone(),
            path: path.to_owned(),
            data: codec::encode(path, value),
            mode: CreateMode::Persistent,
            parents: Parents::Required,
            acl: None,
            protected: false,
            or_set: false,
            idempotent: false,
        }
    }
}

/// A call of [`Client::create`]. Add options, and await it.
#[derive(Debug)]
#[must_use = "nothing is created until this is awaited"]
pub struct Create<S = AnySession> {
    client: Client<S>,
    path: String,
    data: Result<Bytes>,
    mode: CreateMode,
    parents: Parents,
    acl: Option<Vec<Acl>>,
    protected: bool,
    or_set: bool,
    idempotent: bool,
}

impl<S: Scope> Create<S> {
    /// The kind of node.
    pub fn mode(self, mode: CreateMode) -> Self {
        Self { mode, ..self }
    }

    /// Creates missing parents as persistent nodes.
    #[doc(alias = "creatingParentsIfNeeded")]
    pub fn with_parents(self) -> Self {
        Self { parents: Parents::Persistent, ..self }
    }

    /// Creates missing parents as containers, or on ZooKeeper 3.4 as persistent nodes.
    #[doc(alias = "creatingParentContainersIfNeeded")]
    pub fn with_container_parents(self) -> Self {
        Self { parents: Parents::Containers, ..self }
    }

    /// This node's ACL, in place of the client's. Parents keep the client's.
    pub fn acl(self, acl: impl Into<Vec<Acl>>) -> Self {
        Self { acl: Some(acl.into()), ..self }
    }

    /// Puts `_c_<uuid>-` before the name, by which the node is found again after a lost reply.
    ///
    /// If it is not found, it is created again. So a node that others delete at once, such as a job in
    /// a queue, may be made twice.
    #[doc(alias = "withProtection")]
    pub fn protected(self) -> Self {
        Self { protected: true, ..self }
    }

    /// If the node exists, sets its data.
    #[doc(alias = "orSetData")]
    pub fn or_set(self) -> Self {
        Self { or_set: true, ..self }
    }

    /// Tries again after a lost reply. An unchanged node with the same data then counts as success.
    /// A sequential node needs [`protected`](Self::protected) instead.
    pub fn idempotent(self) -> Self {
        Self { idempotent: true, ..self }
    }

    async fn run(self) -> Result<String> {
        let config = self.client.config();
        if self.idempotent && self.mode.is_sequential() && !self.protected {
            let cause = "a repeated sequential create makes a second node; make it protected";
            return Err(Error::new(ErrorKind::InvalidInput, "create", &self.path).because(cause));
        }
        let mut node =
            NewNode::new(config, &self.path, self.data.clone()?, self.mode, self.parents)?;
        node.acl = self.acl.clone().unwrap_or(node.acl);
        let attempts = Attempts::new(&self.client, "create", &self.path);
        let created = if self.protected {
            self.run_protected(node, attempts).await
        } else {
            self.run_plain(node, attempts).await
        };
        Ok(config.relative(&created.map_err(Error::naming_parent)?).to_owned())
    }

    async fn run_plain(&self, node: NewNode, mut attempts: Attempts<'_>) -> Result<String> {
        node.check_size(self.client.config())?;
        loop {
            let connection = attempts.connection().await?;
            match self.send_plain(&node, &connection, attempts.in_doubt).await {
                Ok(path) => return Ok(path),
                Err(fault) => attempts.absorb_write(fault, self.idempotent).await?,
            }
        }
    }

    async fn send_plain(
        &self,
        node: &NewNode,
        connection: &Connection,
        is_repeat: bool,
    ) -> Answer<String> {
        loop {
            let refusal = match node.send(self.client.config(), connection).await {
                Err(fault) if fault.is(ErrorKind::NodeExists) => fault,
                answer => return answer.map(|(path, _)| path),
            };
            if self.or_set {
                let set =
                    Write::Set { path: node.path.clone(), data: node.data.clone(), version: None };
                match connection.set(Request::Write(set)).await {
                    Err(fault) if fault.is(ErrorKind::NoNode) => continue,
                    answer => return answer.map(|_| node.path.clone()),
                }
            }
            let owner = if node.mode.is_ephemeral() { connection.session.id.0 } else { 0 };
            let is_ours = is_repeat && {
                let found = connection.get(&node.path).await?;
                found.value == node.data
                    && found.stat.version == 0
                    && found.stat.ephemeral_owner == owner
            };
            return if is_ours { Ok(node.path.clone()) } else { Err(refusal) };
        }
    }

    async fn run_protected(&self, plain: NewNode, mut attempts: Attempts<'_>) -> Result<String> {
        let config = self.client.config();
        let mut node = plain.protected(config.runtime().uuid());
        node.check_size(config)?;
        let mut sent_on: Option<SessionId> = None;
        loop {
            let connection = attempts.connection().await?;
            let is_new_session = sent_on.is_some_and(|session| session != connection.session.id);
            if attempts.in_doubt && is_new_session && node.mode.is_ephemeral() {
                // Whatever the old session made goes with it, and must not be taken for ours.
                node = plain.protected(config.runtime().uuid());
            } else if attempts.in_doubt {
                match find_protected(&connection, &node.path).await {
                    Ok(Some(path)) => return Ok(path),
                    // The old session may live on somewhere, with our request still on its way.
                    Ok(None) if is_new_session => {
                        return Err(attempts.unknown("its session was lost"));
                    }
                    Ok(None) if connection.session.may_have_late_writes() => {
                        return Err(attempts.unknown("it may still be on its way from an observer"));
                    }
                    Ok(None) => {}
                    Err(fault) => {
                        attempts.absorb(fault).await?;
                        continue;
                    }
                }
            }
            (attempts.in_doubt, sent_on) = (false, Some(connection.session.id));
            let fault = match node.send(config, &connection).await {
                Ok((path, _)) => return Ok(path),
                Err(fault) => fault,
            };
            attempts.absorb_write(fault, true).await?;
        }
    }
}

impl<S: Scope> IntoFuture for Create<S> {
    type Output = Result<String>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.run())
    }
}
