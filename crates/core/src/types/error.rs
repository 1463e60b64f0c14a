//! The one error type of every crate: what failed, where and why.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use super::LossReason;

/// The result of any call in zk-recipes.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Longer paths are cut short in messages.
const SHOWN_PATH_CHARS: usize = 300;

/// What went wrong. A write that fails with any kind but [`OutcomeUnknown`](Self::OutcomeUnknown) was not
/// applied. A call of several steps, such as a recursive delete, may have done some of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The node, or the parent of a new one, is absent.
    #[error("no such node")]
    NoNode,
    /// There is a node at that path already.
    #[error("the node exists")]
    NodeExists,
    /// The node has changed since the version that the write expected.
    #[error("the node has another version")]
    BadVersion,
    /// The node to delete has children.
    #[error("the node has children")]
    NotEmpty,
    /// The parent of the new node is ephemeral.
    #[error("an ephemeral node cannot have children")]
    EphemeralParent,
    /// An ACL forbids it.
    #[error("not authorized")]
    NotAuthorized,
    /// The ACL is empty or malformed, or names the creator of a client without an identity.
    #[error("the ACL is not valid")]
    InvalidAcl,
    /// A hard quota on the server forbids it.
    #[error("a quota is exceeded")]
    QuotaExceeded,
    /// A path, connect string or option is not valid.
    #[error("invalid input")]
    InvalidInput,
    /// The request is over [the size limit](crate::ClientBuilder::max_request_size), or would give
    /// the session more ephemeral nodes than the servers can remove. It was not sent.
    #[error("the request is too large")]
    TooLarge,
    /// The server is too old for this, or has it switched off.
    #[error("the server does not support this")]
    Unsupported,
    /// The server refused for a reason that has no kind of its own. The message gives its code.
    #[error("the server refused")]
    Refused,
    /// A value could not be encoded, or a node's data could not be decoded.
    #[error("the data does not fit its type")]
    BadData,
    /// No server answered before the connection timeout, the retry policy or the caller's limit ran out.
    #[error("ZooKeeper is unavailable")]
    Unavailable,
    /// The write was sent and its reply never came. Read to find out whether it was applied. A release
    /// that an outage left unconfirmed gives this too, and carries on in the background.
    #[error("the write may or may not have been applied")]
    OutcomeUnknown,
    /// The [`Session`](crate::recipe::Session) that the call was pinned to has ended.
    #[error("the session has ended")]
    SessionLost,
    /// The server refused the credentials, or TLS could not be agreed. This is final for the client.
    #[error("authentication failed")]
    AuthFailed,
    /// The client is closed.
    #[error("the client is closed")]
    Closed,
    /// The lock, permit, leadership, shard or queue item is no longer held.
    #[error("the hold was lost")]
    HoldLost,
    /// The time that the caller allowed has run out while ZooKeeper was answering.
    #[error("timed out")]
    Timeout,
    /// What is on the server contradicts the recipe, such as a peer with another limit.
    #[error("conflict")]
    Conflict,
    /// A counter is at the end of its range, or the path of a lock or queue is out of sequence numbers.
    #[error("overflow")]
    Overflow,
    /// A queue is at its capacity.
    #[error("the queue is full")]
    Full,
}

/// A failure, with the operation and path that met it.
///
/// ```
/// use zk_recipes_core::{Error, ErrorKind};
///
/// let error = Error::new(ErrorKind::NoNode, "get", "/config");
/// assert_eq!(error.to_string(), r#"get "/config": no such node"#);
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct Error(Box<Details>);

#[derive(Clone, PartialEq, Eq)]
struct Details {
    kind: ErrorKind,
    operation: &'static str,
    path: String,
    cause: Option<String>,
    source: Source,
    current_version: Option<i32>,
    step: Option<usize>,
    asks_to_run_again: bool,
}

/// The error behind an [`Error`]. Its text is in the cause, so it plays no part in comparisons.
struct Source(Option<AssertUnwindSafe<Arc<dyn std::error::Error + Send + Sync>>>);

impl Clone for Source {
    fn clone(&self) -> Self {
        Self(self.0.as_ref().map(|source| AssertUnwindSafe(Arc::clone(source))))
    }
}

impl PartialEq for Source {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Source {}

impl Error {
    /// An error of a recipe's own. `path` is empty if none is involved.
    pub fn new(kind: ErrorKind, operation: &'static str, path: impl Into<String>) -> Self {
        let (path, asks_to_run_again) = (path.into(), false);
        Self(Box::new(Details {
            kind,
            operation,
            path,
            cause: None,
            source: Source(None),
            current_version: None,
            step: None,
            asks_to_run_again,
        }))
    }

    /// Adds the cause, in words. Control characters in it are escaped.
    #[must_use]
    pub fn because(mut self, cause: impl fmt::Display) -> Self {
        let mut text = String::new();
        for character in cause.to_string().chars() {
            if character.is_control() {
                text.extend(character.escape_debug())
            } else {
                text.push(character)
            }
        }
        self.0.cause = Some(text);
        self
    }

    /// Like [`because`](Self::because), and keeps `cause` as the [`source`](std::error::Error::source).
    #[must_use]
    pub fn caused_by(self, cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        let cause = cause.into();
        self.because(&cause).with_source(cause)
    }

    pub(crate) fn with_source(
        mut self,
        source: impl Into<Box<dyn std::error::Error + Send + Sync>>,
    ) -> Self {
        self.0.source = Source(Some(AssertUnwindSafe(source.into().into())));
        self
    }

    /// Why the hold ended, if this error comes from the loss of one.
    pub fn loss_reason(&self) -> Option<LossReason> {
        let mut causes = std::iter::successors(std::error::Error::source(self), |it| it.source());
        causes.find_map(|cause| cause.downcast_ref().copied())
    }

    /// For [`BadVersion`](ErrorKind::BadVersion): the version that the node had just afterwards,
    /// unless it could not be read.
    pub fn current_version(&self) -> Option<i32> {
        self.0.current_version
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The call that failed, such as `create` or `lock`.
    pub fn operation(&self) -> &'static str {
        self.0.operation
    }

    /// The path involved, within the client's namespace. It is empty if there is none.
    pub fn path(&self) -> &str {
        &self.0.path
    }

    /// For a refused transaction, the index of the step that the server objected to.
    pub fn failed_step(&self) -> Option<usize> {
        self.0.step
    }

    /// Whether a write may have been applied in spite of this error.
    pub fn is_outcome_unknown(&self) -> bool {
        self.kind() == ErrorKind::OutcomeUnknown
    }

    pub(crate) fn asks_to_run_again(&self) -> bool {
        self.0.asks_to_run_again
    }

    /// Names another operation and path, so that the error of one step names the call that was made.
    #[must_use]
    pub fn during(mut self, operation: &'static str, path: &str) -> Self {
        (self.0.operation, self.0.path) = (operation, path.to_owned());
        self
    }

    pub(crate) fn at_version(mut self, version: i32) -> Self {
        self.0.current_version = Some(version);
        self.because(format!("it is now {version}"))
    }

    /// For the error of a create, where an absent node can only be the parent.
    pub(crate) fn naming_parent(self) -> Self {
        if self.kind() != ErrorKind::NoNode {
            return self;
        }
        let cause = format!("its parent {:?} is missing", super::path::split(self.path()).0);
        self.because(cause)
    }

    pub(crate) fn at_step(mut self, step: usize) -> Self {
        self.0.step = Some(step);
        self
    }

    /// The cause in words, or else the kind.
    pub(crate) fn in_words(&self) -> String {
        self.0.cause.clone().unwrap_or_else(|| self.kind().to_string())
    }

    pub(crate) fn problem(&self) -> String {
        match &self.0.cause {
            Some(cause) => format!("{}: {cause}", self.kind()),
            None => self.kind().to_string(),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.operation())?;
        if let Some(step) = self.0.step {
            write!(f, " step {step}")?;
        }
        match self.path().char_indices().nth(SHOWN_PATH_CHARS) {
            Some((end, _)) => write!(f, " {:?}...", &self.path()[..end])?,
            None if self.path().is_empty() => {}
            None => write!(f, " {:?}", self.path())?,
        }
        write!(f, ": {}", self.problem())
    }
}

// `main` and `unwrap` show errors through `Debug`, so it reads well too.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}({self})", self.kind())
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.source.0.as_ref().map(|source| &*source.0 as _)
    }
}

/// Marks `error` so that [`Client::on_live_session`](crate::Client::on_live_session) runs the attempt
/// again instead of returning it. Use it when an attempt has to start over, as after its node was
/// deleted. Anywhere else it is the same error as before.
pub fn run_again(mut error: Error) -> Error {
    error.0.asks_to_run_again = true;
    error
}

/// Turns an error of this `kind` into `None`.
pub fn unless<T>(kind: ErrorKind, result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == kind => Ok(None),
        result => result.map(Some),
    }
}
