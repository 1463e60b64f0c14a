//! A ZooKeeper client that outlives its sessions, and the parts that recipes are built from.
//!
//! ```
//! use zk_recipes_core::Client;
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let server = zk_recipes_testkit::TestServer::start().await?;
//! # let hosts = format!("{}/shop", server.connect_string());
//! let client = Client::connect(hosts).await?; // such as "zk1:2181,zk2:2181/shop"
//!
//! client.create("/config/colour", "red").with_parents().await?;
//! let colour = client.get_as::<String>("/config/colour").await?;
//! client.set("/config/colour", "green").if_version(colour.stat.version).await?;
//!
//! client.close().await;
//! # assert_eq!(colour.value, "red"); Ok(()) }
//! ```
//!
//! | Need | See |
//! |---|---|
//! | Timeouts, retries, credentials, ACLs | [`ClientBuilder`] |
//! | The same from a file or the environment | [`ClientOptions`] |
//! | A client for each tenant, on one session | [`Client::scoped`] |
//! | Reads and writes | [`Client`], [`Transaction`], [`Encode`], [`Decode`] |
//! | All the nodes below a path, or a copy of them at one moment | [`Client::subtree`] |
//! | To follow changes | [`Watch`], or the caches of `zk-recipes-cache` |
//! | To know what a failure means | [`ErrorKind`] |
//! | To know whether a lock is still yours | [`Hold`] |
//! | A recipe of your own | [`recipe`] |
//!
//! # Features
//!
//! | Feature | Adds |
//! |---|---|
//! | `json` | The `Json` codec |
//! | `serde` | `Serialize` for [`FencingToken`] and [`Health`], and `Deserialize` for the token and a client's options |
//! | `gzip` | The `Gzip` codec, and a client that compresses everything |
//! | `tls` | TLS and mutual TLS |
//! | `sasl` | SASL DIGEST-MD5 |
//! | `kerberos` | SASL GSSAPI, which needs the system's Kerberos library |
//! | `metrics` | Figures for the `metrics` crate |
//! | `backoff` | Retry policies from the `backoff` crate |

// This crate's tests are in the repository's tests/tests/recipes/core.

#![cfg_attr(docsrs, feature(doc_cfg))]
#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::print_stdout)]

/// Nothing implements this. It is the bound by which [`forbid_clone`] fails.
#[doc(hidden)]
#[diagnostic::on_unimplemented(
    message = "this owns a lock or leadership, and cannot be cloned",
    label = "a clone would own nothing",
    note = "give other tasks a view with `Hold::clone(&owner)`, or share the owner in an `Arc`"
)]
pub trait SharesOwnership {}

/// Goes in the `impl` of an owner that derefs to a [`Hold`]. Without it, `owner.clone()` compiles, and
/// gives a view that owns nothing.
#[doc(hidden)]
#[macro_export]
macro_rules! forbid_clone {
    () => {
        #[doc(hidden)]
        #[allow(clippy::should_implement_trait, reason = "it is there to hide the trait's method")]
        pub fn clone<'a>(&'a self) -> &'a Self
        where
            &'a Self: $crate::SharesOwnership,
        {
            self
        }
    };
}

// Each of these imports only those before it: types, transport, session, client, watch, hold, folder, recipe.
mod client;
mod folder;
mod hold;
pub mod recipe;
mod session;
mod telemetry;
pub mod transport;
mod types;
mod watch;

/// What only this project's own recipes use. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::folder::{Capacity, ChildChange, Children, Receipt, Stamp, ensure};
    pub use crate::hold::{Handover, LONGEST_DELAY, Sibling};
    pub use crate::session::{Local, strand};
    pub use crate::types::{Unexpanded, lock};
}

pub use bytes::Bytes;
pub use client::{
    Client, ClientBuilder, ClientOptions, Create, Created, Delete, Set, Subtree, SubtreeNode,
    Transaction,
};
pub use hold::{
    Exclusive, FencingToken, Guard, Hold, HoldState, Multiple, Shared, WorkEnd, WorkError,
    WorkOutput,
};
#[cfg(feature = "tls")]
#[doc(inline)]
pub use transport::Tls;
#[cfg(feature = "json")]
pub use types::Json;
#[cfg(fuzzing)]
pub use types::fuzzing;
pub use types::{
    Acl, AuthId, CodecError, ConnectionState, CreateMode, Credentials, Decode, Encode, Error,
    ErrorKind, Health, LossReason, Node, Outcome, Permission, Result, RetryPolicy, SessionId, Stat,
    Updates, WatchEvent, parse_duration, path,
};
#[cfg(feature = "gzip")]
pub use types::{Gzip, LimitedGzip};
pub use watch::{SnapshotStep, Watch};
