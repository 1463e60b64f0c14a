//! The plain values that every other layer passes around: errors, paths, metadata, codecs and options.
//! Nothing here talks to a server or imports another layer.

mod acl;
pub(crate) mod codec;
mod credentials;
pub(crate) mod duration;
mod error;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
#[cfg(feature = "gzip")]
pub(crate) mod gzip;
pub(crate) mod hosts;
mod node;
pub mod path;
mod retry;
mod source;
mod state;
mod updates;

pub use self::acl::{Acl, AuthId, Permission};
#[cfg(feature = "json")]
pub use self::codec::Json;
pub use self::codec::{CodecError, Decode, Encode};
pub use self::credentials::Credentials;
pub(crate) use self::credentials::Mechanism;
pub use self::duration::parse_duration;
pub use self::error::{Error, ErrorKind, Result, run_again, unless};
#[cfg(feature = "gzip")]
pub use self::gzip::{Gzip, LimitedGzip};
pub use self::node::{CreateMode, Node, Outcome, Stat, Unexpanded, WatchEvent};
pub(crate) use self::retry::Delays;
pub use self::retry::RetryPolicy;
pub(crate) use self::source::Source;
pub use self::state::{ConnectionState, Health, LossReason, SessionId};
pub use self::updates::Updates;

/// Locks a mutex even if it is poisoned: no critical section here leaves its data half changed.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
