//! Local copies of ZooKeeper nodes that follow the server, and say when they cannot.
//!
//! ```
//! use zk_recipes_cache::NodeCache;
//! use zk_recipes_core::Json;
//!
//! #[derive(serde::Deserialize)]
//! struct Limits {
//!     per_minute: u32,
//! }
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let server = zk_recipes_testkit::TestServer::start().await?;
//! # let client = zk_recipes_core::Client::connect(server.connect_string()).await?;
//! # client.create("/limits", r#"{"per_minute": 60}"#).await?;
//! let limits = NodeCache::<Json<Limits>>::new(&client, "/limits")?;
//! limits.ready().await?;
//!
//! let per_minute = limits.get().map_or(10, |limits| limits.per_minute); // sends nothing
//! # assert_eq!(per_minute, 60); Ok(()) }
//! ```
//!
//! | To follow | Use |
//! |---|---|
//! | One node, such as configuration | [`NodeCache`] |
//! | A node's children | [`PathChildrenCache`] |
//! | Only their names | [`ChildNamesCache`] |
//! | A subtree | [`TreeCache`] |
//!
//! All have the methods of [`Cache`]. `Json` needs the `json` feature of `zk-recipes` or
//! `zk-recipes-core`.
//!
//! # What every cache promises
//!
//! - **Disconnects and expiry.** It turns [`Stale`](Status::Stale) and keeps its contents. When a
//!   server is back it reads everything again, and subscribers get just the differences.
//! - **Live means at most half a session timeout behind.** A cache that cannot keep up with the writes,
//!   or with its link, turns `Stale` and goes on publishing what it has read. The exceptions are changes
//!   that an ACL hides, and a server that has been deposed as leader and does not know it yet.
//! - **Bad nodes.** One that does not decode, or may not be read, has an [error](Entry::error) and
//!   keeps its last good value. It stops nothing else.
//! - **A path that may not be listed.** A cache of children or of a subtree is then `Stale` and keeps
//!   its contents, and [`Cache::ready`] gives `NotAuthorized`. It recovers once the ACL is mended.
//! - **Cancel safety.** Any future may be dropped. Dropping the last clone of a cache and the last of
//!   its streams removes its watch and its tasks.
//! - **On the server** it stores nothing. A path that does not exist gives an empty cache.
//!
//! A cache shows states and not every write: quick changes may merge, and the nodes of one
//! transaction may show up apart.
//!
//! # Changes that an ACL hides
//!
//! No server reports a change of ACL, and recent ones send no events for a node while the client may not
//! read it. So every cache audits itself by reading its nodes again. All the caches of one client together
//! do that at no more than about 10 kB/s.
//!
//! If they hold up to 150 kB, they notice such a change within about 15 s. Beyond that they take turns of
//! up to 150 kB each, and the wait grows by 1 s for each 10 kB. A cache that needs several turns waits
//! for the others before each. Count each node as its data, its path twice, and 100 bytes, and each cache
//! as at least 1 kB. [`Cache::catch_up`] does not wait for the audit.
//!
//! Nodes that may not be read are also tried again every 3 s, up to 100 of a client's in that time.

// This crate's tests are in the repository's tests/tests/recipes/cache.

#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::print_stdout)]

mod audit;
mod budget;
mod cache;
mod changes;
mod engine;
mod entry;
mod progress;
mod publisher;
mod replica;
mod scope;
mod snapshot;
mod telemetry;
mod views;

pub use cache::Cache;
pub use changes::Change;
pub use entry::Entry;
pub use snapshot::{Snapshot, Status};
pub use views::{ChildNamesCache, NodeCache, NodeState, PathChildrenCache, TreeCache, TreeOptions};

/// What a cache can hold: any type that core's codecs can [`Decode`](zk_recipes_core::Decode), and
/// that threads can share.
pub trait Value: zk_recipes_core::Decode + Send + Sync + 'static {}

impl<T: zk_recipes_core::Decode + Send + Sync + 'static> Value for T {}
