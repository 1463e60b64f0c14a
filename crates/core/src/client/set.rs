//! The call that replaces a node's data.

use bytes::Bytes;
use futures_util::future::BoxFuture;

use super::{AnySession, Attempts, Client, Config, Scope};
use crate::transport::{Request, Write};
use crate::types::{Encode, ErrorKind, Result, Stat, codec};

impl<S: Scope> Client<S> {
    /// Replaces a node's data, and gives its new stat. See [`Set`] for options.
    ///
    /// # Errors
    ///
    /// [`NoNode`](ErrorKind::NoNode), [`BadVersion`](ErrorKind::BadVersion),
    /// [`TooLarge`](ErrorKind::TooLarge), or [`OutcomeUnknown`](ErrorKind::OutcomeUnknown).
    #[doc(alias = "setData")]
    pub fn set(&self, path: impl AsRef<str>, value: impl Encode) -> Set<S> {
        let path = path.as_ref();
        let data = codec::encode(path, value);
        Set { client: self.clone(), path: path.to_owned(), data, version: None, idempotent: false }
    }

    /// Adds the node's version to a conflict. That takes one read, which is not retried.
    pub(crate) async fn naming_version<T>(&self, outcome: Result<T>) -> Result<T> {
        let error = match outcome {
            Err(error) if error.kind() == ErrorKind::BadVersion => error,
            outcome => return outcome,
        };
        let Some(Ok(connection)) = self.status().connection_now(None) else { return Err(error) };
        match connection.exists(&self.config().absolute(error.path())).await {
            Ok(Some(stat)) => Err(error.at_version(stat.version)),
            _ => Err(error),
        }
    }
}

/// A call of [`Client::set`]. Add options, and await it.
#[derive(Debug)]
#[must_use = "nothing is written until this is awaited"]
pub struct Set<S = AnySession> {
    client: Client<S>,
    path: String,
    data: Result<Bytes>,
    version: Option<i32>,
    idempotent: bool,
}

impl<S: Scope> Set<S> {
    /// Writes only if the node still has this version. Unlike in Java, -1 is a version like any other.
    pub fn if_version(self, version: i32) -> Self {
        Self { version: Some(version), ..self }
    }

    /// Tries again after a lost reply. With a version, the same data at the next version then counts
    /// as success. Without one, the repeat may overwrite another client's write.
    pub fn idempotent(self) -> Self {
        Self { idempotent: true, ..self }
    }

    async fn run(self) -> Result<Stat> {
        let change =
            Change::new(self.client.config(), "set", &self.path, self.data?, self.version)?;
        let mut attempts = Attempts::new(&self.client, "set", &self.path);
        loop {
            let connection = attempts.connection().await?;
            let answer = match connection.set(change.request()).await {
                Err(fault) if attempts.in_doubt && fault.is(ErrorKind::BadVersion) => {
                    connection.get(&change.path).await.and_then(|found| {
                        let is_next = Some(found.stat.version.wrapping_sub(1)) == change.version;
                        if is_next && found.value == change.data {
                            Ok(found.stat)
                        } else {
                            Err(fault)
                        }
                    })
                }
                answer => answer,
            };
            match answer {
                Ok(stat) => return Ok(stat),
                Err(fault) => attempts.absorb_write(fault, self.idempotent).await?,
            }
        }
    }
}

impl<S: Scope> IntoFuture for Set<S> {
    type Output = Result<Stat>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async { self.client.clone().naming_version(self.run().await).await })
    }
}

/// A checked write of one node's data.
pub(super) struct Change {
    path: String,
    data: Bytes,
    version: Option<i32>,
}

impl Change {
    pub(super) fn new(
        config: &Config,
        operation: &'static str,
        path: &str,
        data: Bytes,
        version: Option<i32>,
    ) -> Result<Self> {
        let change = Self { path: config.resolve(operation, path)?, data, version };
        config.check_size(operation, path, change.request().size()).map(|()| change)
    }

    pub(super) fn request(&self) -> Request {
        let set =
            |version| Write::Set { path: self.path.clone(), data: self.data.clone(), version };
        if self.version != Some(-1) {
            return Request::Write(set(self.version));
        }
        // The server takes -1 for any version, so a write that expects it checks for 0 afterwards.
        Request::Multi(vec![set(None), Write::Check { path: self.path.clone(), version: Some(0) }])
    }
}
