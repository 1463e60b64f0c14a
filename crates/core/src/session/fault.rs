//! How a request can fail, and what each of the server's error codes means for a caller.

use crate::transport::{ErrorCode, Refusal};
use crate::types::{Error, ErrorKind};

/// The result of one try of a request.
pub(crate) type Answer<T> = Result<T, Fault>;

#[derive(Clone, Debug)]
pub(crate) enum Fault {
    /// The answer is no, and would be no again. The error still lacks its operation and path.
    Refused(Error),
    /// The server was overloaded, and dropped the request unread.
    Throttled,
    /// The connection ended before the request left.
    Unsent,
    /// The connection ended after it left. A write may have been applied.
    Interrupted,
}

const ACL_HINT: &str = "the ACL of the node or its parent excludes this client's identity. A client with \
                        credentials creates nodes that only the same identity can use, unless it is given another ACL";
pub(super) const TTL_HINT: &str =
    "TTL nodes need ZooKeeper 3.5.3 or later, started with extendedTypesEnabled=true";
const LOCAL_SESSION_HINT: &str = "it has localSessionsEnabled=true, and allows ephemeral nodes only with \
                                  localSessionsUpgradingEnabled=true too";

impl Fault {
    pub(crate) fn refused(kind: ErrorKind) -> Self {
        Self::Refused(Error::new(kind, "", ""))
    }

    pub(crate) fn explained(kind: ErrorKind, cause: &str) -> Self {
        Self::Refused(Error::new(kind, "", "").because(cause))
    }

    pub(crate) fn is(&self, kind: ErrorKind) -> bool {
        matches!(self, Self::Refused(error) if error.kind() == kind)
    }

    /// Takes an absent node for an empty answer.
    pub(crate) fn unless_absent<T: Default>(self) -> Answer<T> {
        if self.is(ErrorKind::NoNode) { Ok(T::default()) } else { Err(self) }
    }
}

impl From<ErrorCode> for Fault {
    fn from(code: ErrorCode) -> Self {
        match code {
            ErrorCode::NO_NODE => Self::refused(ErrorKind::NoNode),
            ErrorCode::NODE_EXISTS => Self::refused(ErrorKind::NodeExists),
            ErrorCode::BAD_VERSION => Self::refused(ErrorKind::BadVersion),
            ErrorCode::NOT_EMPTY => Self::refused(ErrorKind::NotEmpty),
            ErrorCode::NO_CHILDREN_FOR_EPHEMERALS => Self::refused(ErrorKind::EphemeralParent),
            ErrorCode::INVALID_ACL => Self::refused(ErrorKind::InvalidAcl),
            ErrorCode::QUOTA_EXCEEDED => Self::refused(ErrorKind::QuotaExceeded),
            ErrorCode::NO_AUTH => Self::explained(ErrorKind::NotAuthorized, ACL_HINT),
            ErrorCode::UNIMPLEMENTED => Self::explained(ErrorKind::Unsupported, TTL_HINT),
            ErrorCode::EPHEMERAL_ON_LOCAL_SESSION => {
                Self::explained(ErrorKind::Unsupported, LOCAL_SESSION_HINT)
            }
            ErrorCode::BAD_ARGUMENTS => {
                Self::explained(ErrorKind::InvalidInput, "ZooKeeper does not take these arguments")
            }
            ErrorCode::BAD_GZIP => Self::explained(
                ErrorKind::BadData,
                "its gzip is damaged, or expands to more than 16 MiB",
            ),
            ErrorCode::THROTTLED => Self::Throttled,
            // These say that the connection is of no more use, and nothing about the request.
            ErrorCode::CONNECTION_LOSS
            | ErrorCode::OPERATION_TIMEOUT
            | ErrorCode::UNKNOWN_SESSION
            | ErrorCode::SESSION_EXPIRED
            | ErrorCode::SESSION_MOVED
            | ErrorCode::NOT_READ_ONLY
            | ErrorCode::REQUEST_TIMEOUT => Self::Interrupted,
            ErrorCode(code) => Self::explained(
                ErrorKind::Refused,
                &format!("error code {code}; its log says more"),
            ),
        }
    }
}

impl From<Refusal> for Fault {
    fn from(refusal: Refusal) -> Self {
        match (refusal.code.into(), refusal.step) {
            (Self::Refused(error), Some(step)) => Self::Refused(error.at_step(step)),
            (fault, _) => fault,
        }
    }
}
