//! Transactions: built with the caller's paths, checked as a whole, and sent as one request.

use super::config::check_version;
use super::{Attempts, Client, Config, NewNode, Parents, Scope};
use crate::session::Connection;
use crate::transport::{Request, Write};
use crate::types::{Acl, CreateMode, Encode, Error, ErrorKind, Outcome, Result, codec};

const OPERATION: &str = "commit";

/// Writes that are applied together or not at all, by [`Client::commit`] or
/// [`Hold::commit`](crate::Hold::commit).
///
/// ```
/// use zk_recipes_core::Transaction;
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_recipes_testkit::TestServer::start().await?;
/// # let client = zk_recipes_core::Client::connect(server.connect_string()).await?;
/// # client.create("/pending", "order 42").await?; client.create("/latest", "").await?;
/// let order = client.get("/pending").await?;
/// let hand_over = Transaction::new()
///     .delete_if_version("/pending", order.stat.version)
///     .set("/latest", order.value);
/// client.commit(hand_over).await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
#[doc(alias = "multi", alias = "CuratorTransaction")]
pub struct Transaction {
    /// With the caller's paths, and an empty ACL where the client's is meant.
    steps: Vec<Result<Write>>,
    pub(crate) idempotent: bool,
}

impl Transaction {
    /// A transaction with no steps.
    pub fn new() -> Self {
        Self::default()
    }

    /// Creates a persistent node. Creates in transactions need ZooKeeper 3.5.
    pub fn create(self, path: impl AsRef<str>, value: impl Encode) -> Self {
        self.create_in_mode(path, value, CreateMode::Persistent)
    }

    /// Creates a node of any kind.
    pub fn create_in_mode(
        self,
        path: impl AsRef<str>,
        value: impl Encode,
        mode: CreateMode,
    ) -> Self {
        let path = path.as_ref();
        let create = |data| Write::Create { path: path.to_owned(), data, mode, acl: Vec::new() };
        self.then(codec::encode(path, value).map(create))
    }

    /// Creates a persistent node with this ACL, in place of the client's.
    pub fn create_with_acl(
        self,
        path: impl AsRef<str>,
        value: impl Encode,
        acl: impl Into<Vec<Acl>>,
    ) -> Self {
        let path = path.as_ref();
        let (acl, mode) = (acl.into(), CreateMode::Persistent);
        if acl.is_empty() {
            return self.then(Err(Error::new(ErrorKind::InvalidAcl, "create", path)));
        }
        let create = |data| Write::Create { path: path.to_owned(), data, mode, acl };
        self.then(codec::encode(path, value).map(create))
    }

    /// Replaces a node's data.
    pub fn set(self, path: impl AsRef<str>, value: impl Encode) -> Self {
        self.then_set(path.as_ref(), value, None)
    }

    /// Replaces a node's data, which must have this version.
    pub fn set_if_version(self, path: impl AsRef<str>, value: impl Encode, version: i32) -> Self {
        self.then_set(path.as_ref(), value, Some(version))
    }

    /// Deletes a node.
    pub fn delete(self, path: impl AsRef<str>) -> Self {
        self.then(Ok(Write::Delete { path: path.as_ref().to_owned(), version: None }))
    }

    /// Deletes a node, which must have this version.
    pub fn delete_if_version(self, path: impl AsRef<str>, version: i32) -> Self {
        self.then(Ok(Write::Delete { path: path.as_ref().to_owned(), version: Some(version) }))
    }

    /// Requires that a node exists.
    pub fn check_exists(self, path: impl AsRef<str>) -> Self {
        self.then(Ok(Write::Check { path: path.as_ref().to_owned(), version: None }))
    }

    /// Requires that a node has this version.
    pub fn check_version(self, path: impl AsRef<str>, version: i32) -> Self {
        self.then(Ok(Write::Check { path: path.as_ref().to_owned(), version: Some(version) }))
    }

    /// Declares that applying it twice does no harm, so that it is sent again after a lost reply.
    pub fn idempotent(self) -> Self {
        Self { idempotent: true, ..self }
    }

    fn then_set(self, path: &str, value: impl Encode, version: Option<i32>) -> Self {
        self.then(codec::encode(path, value).map(|data| Write::Set {
            path: path.to_owned(),
            data,
            version,
        }))
    }

    fn then(mut self, step: Result<Write>) -> Self {
        self.steps.push(step);
        self
    }

    /// Checks the steps, and puts them after `fences`, which have the server's paths already.
    pub(crate) fn prepare(self, config: &Config, fences: Vec<Write>) -> Result<Prepared> {
        let mut prepared = Prepared { fences: fences.len(), writes: fences };
        for (index, step) in self.steps.into_iter().enumerate() {
            prepared.writes.push(
                step.and_then(|step| resolve(config, step))
                    .map_err(|error| error.at_step(index))?,
            );
        }
        let largest = prepared.writes.iter().max_by_key(|write| write.size());
        let path = largest.map_or("", |write| config.relative(write.path()));
        let growth = prepared.writes.len() * config.growth(0);
        config.check_size(OPERATION, path, Request::multi_size(&prepared.writes) + growth)?;
        Ok(prepared)
    }
}

fn resolve(config: &Config, mut step: Write) -> Result<Write> {
    match &mut step {
        Write::Create { path, data, mode, acl } => {
            let node = NewNode::new(config, path, data.clone(), *mode, Parents::Required)?;
            *path = node.path;
            if acl.is_empty() {
                *acl = node.acl;
            }
        }
        Write::Check { path, version }
        | Write::Set { path, version, .. }
        | Write::Delete { path, version } => {
            check_version(OPERATION, path, *version)?;
            *path = config.resolve(OPERATION, path)?;
        }
    }
    Ok(step)
}

/// A transaction as it is sent.
pub(crate) struct Prepared {
    pub(crate) writes: Vec<Write>,
    /// How many of the first writes the caller does not know of.
    pub(crate) fences: usize,
}

impl Prepared {
    /// The caller's view of the server's answer.
    pub(crate) fn report(
        &self,
        config: &Config,
        answer: Result<Vec<Outcome>>,
    ) -> Result<Vec<Outcome>> {
        let outcomes = answer.map_err(|error| self.locate(config, error))?;
        let relative = |outcome| match outcome {
            Outcome::Created(path) => Outcome::Created(config.relative(&path).to_owned()),
            other => other,
        };
        Ok(outcomes.into_iter().skip(self.fences).map(relative).collect())
    }

    fn locate(&self, config: &Config, error: Error) -> Error {
        let index = error.failed_step().unwrap_or(self.fences);
        let error = match self.writes.get(index) {
            Some(Write::Create { path, .. }) => {
                error.during(OPERATION, config.relative(path)).naming_parent()
            }
            Some(write) => error.during(OPERATION, config.relative(write.path())),
            None => error,
        };
        if error.failed_step().is_some() {
            error.at_step(index.saturating_sub(self.fences))
        } else {
            error
        }
    }
}

impl<S: Scope> Client<S> {
    /// Applies all of a transaction or none of it, and gives the outcome of each step.
    ///
    /// # Errors
    ///
    /// The refusal of one step, which [`Error::failed_step`] names,
    /// [`TooLarge`](crate::ErrorKind::TooLarge) for the whole, or
    /// [`OutcomeUnknown`](crate::ErrorKind::OutcomeUnknown).
    pub async fn commit(&self, transaction: Transaction) -> Result<Vec<Outcome>> {
        let idempotent = transaction.idempotent;
        let prepared = &transaction.prepare(self.config(), Vec::new())?;
        let request =
            |connection: Connection| async move { connection.commit(&prepared.writes).await };
        let answer = Attempts::new(self, OPERATION, "").write(idempotent, request).await;
        self.naming_version(prepared.report(self.config(), answer)).await
    }
}
