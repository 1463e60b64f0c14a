//! The create call and its options.

use bytes::Bytes;
use futures_util::future::BoxFuture;

use super::{AnySession, Attempts, Client, Creation, Mark, NewNode, Parents, Scope};
use crate::session::{Connection, Fault};
use crate::transport::{Request, Write};
use crate::types::{Acl, CreateMode, Encode, Error, ErrorKind, Result, Stat, codec, path};

/// The length of `_c_<uuid>-`.
const PROTECTION: usize = 40;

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
    pub fn create(&self, path: impl AsRef<str>, value: impl Encode) -> Create<S> {
        let path = path.as_ref();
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

/// A new node, from [`Create::with_stat`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Created {
    /// Its path.
    pub path: String,
    /// Its metadata.
    pub stat: Stat,
    /// The number that the server has added to its name, if its mode is sequential.
    pub sequence: Option<i32>,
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

    /// Creates the node, and gives its stat and number with its path.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let server = zk_recipes_testkit::TestServer::start().await?;
    /// # let client = zk_recipes_core::Client::connect(server.connect_string()).await?;
    /// let mode = zk_recipes_core::CreateMode::PersistentSequential;
    /// let job = client.create("/jobs/job-", "resize").mode(mode).with_parents().with_stat().await?;
    /// assert_eq!((job.sequence, job.stat.data_length), (Some(0), 6));
    /// # Ok(()) }
    /// ```
    ///
    /// After a lost reply, and on ZooKeeper 3.4, the stat takes a read of its own. If that fails, or the node has been deleted by
    /// then, the call gives [`OutcomeUnknown`](ErrorKind::OutcomeUnknown).
    #[doc(alias = "storingStatIn")]
    pub async fn with_stat(self) -> Result<Created> {
        let (path, stat) = self.run(true).await?;
        let found = if stat.is_some() { Ok(stat) } else { self.client.exists(&path).await };
        let unread = Error::new(ErrorKind::OutcomeUnknown, "create", &path);
        let stat = found
            .ok()
            .flatten()
            .ok_or_else(|| unread.because("it was made, but its stat could not be read"))?;
        let (asked, name) = (path::split(&self.path).1, path::split(&path).1);
        let number = name.get(asked.len() + if self.protected { PROTECTION } else { 0 }..);
        let sequence = number.and_then(|it| it.parse().ok()).filter(|_| self.mode.is_sequential());
        Ok(Created { path, stat, sequence })
    }

    async fn run(&self, wants_stat: bool) -> Result<(String, Option<Stat>)> {
        let config = self.client.config();
        if self.idempotent && self.mode.is_sequential() && !self.protected {
            let cause = "a repeated sequential create makes a second node; make it protected";
            return Err(Error::new(ErrorKind::InvalidInput, "create", &self.path).because(cause));
        }
        let mut node =
            NewNode::new(config, &self.path, self.data.clone()?, self.mode, self.parents)?;
        node.acl = self.acl.clone().unwrap_or(node.acl);
        let mark = match (self.protected, self.idempotent) {
            (true, _) => Mark::Name,
            (false, true) => Mark::Data,
            (false, false) => Mark::None,
        };
        let mut creation = Creation::new(config, node, mark)?;
        creation.goes_alone = wants_stat;
        let created = self.create_or_set(&mut creation).await.map_err(Error::naming_parent);
        if created.is_err()
            && let Some(Ok(connection)) = self.client.status().connection_now(None)
        {
            // A refusal leaves an empty node, which blocks nobody.
            let _ = creation.remove_unused_parent(config, &connection).await;
        }
        created.map(|(path, stat)| (config.relative(&path).to_owned(), stat))
    }

    async fn create_or_set(&self, creation: &mut Creation) -> Result<(String, Option<Stat>)> {
        let mut attempts = Attempts::new(&self.client, "create", &self.path);
        loop {
            if let Some(made) = creation.run(self.client.config(), &mut attempts, None).await? {
                return Ok((made.path, creation.stat.as_deref().copied()));
            } else if !self.or_set {
                return Err(attempts.fail(Error::new(ErrorKind::NodeExists, "", "")));
            }
            let NewNode { path, data, .. } = creation.node();
            let set = |connection: Connection| async move {
                let set = Write::Set { path: path.clone(), data: data.clone(), version: None };
                connection.set(Request::Write(set)).await.map(Some).or_else(Fault::unless_absent)
            };
            if let stat @ Some(_) = attempts.write(self.idempotent, set).await? {
                return Ok((path.clone(), stat));
            }
        }
    }
}

impl<S: Scope> IntoFuture for Create<S> {
    type Output = Result<String>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move { Ok(self.run(false).await?.0) })
    }
}
