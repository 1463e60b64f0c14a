//! Leader election on ZooKeeper that never has two leaders, and shares its paths with Java's Curator.
//!
//! ```
//! use zk_recipes_leader::LeaderLatch;
//!
//! # async fn send_reminders() {}
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let server = zk_recipes_testkit::TestServer::start().await?;
//! # let client = zk_recipes_core::Client::connect(server.connect_string()).await?;
//! let latch = LeaderLatch::new(&client, "/reminders", "web-1").join()?;
//!
//! let term = latch.leadership().await?;
//! term.while_held(send_reminders()).await?; // the future is dropped if leadership is lost
//! latch.resign().await?;
//! # Ok(()) }
//! ```
//!
//! | Need | Use |
//! |---|---|
//! | To lead until you resign, and ask at any time | [`LeaderLatch`] |
//! | To run a job while leading | [`LeaderSelector`] |
//! | To choose the next leader | [`Candidacy::transfer_to`] |
//! | To know who leads, without being a candidate | [`LeaderObserver`] |
//! | To fence a predecessor that crashed | [`ActiveStandby`] |
//!
//! # What every election promises
//!
//! - **Disconnects.** A leader keeps its term while its lease lasts, so a job can run on while one server
//!   restarts. `end_on_disconnect` ends its term at once instead.
//! - **Loss.** A leader is told before ZooKeeper can elect another: see [`Hold`]. Each term has a
//!   fencing token and fenced transactions. A future that runs under the term is dropped, but threads
//!   and tasks that it started go on: give each a clone of the [`Term`] to watch.
//! - **Expiry.** A candidate stands again on the next session, and never adopts an old session's node.
//! - **No sick candidate blocks the others.** One that wins and cannot prove its lease, as on a very slow
//!   link, or whose future is not polled, steps aside, usually within a session timeout, and stands again later.
//! - **Cancel safety.** Dropping any future or handle gives up the place, and leaves no node or watch.
//!
//! Use one kind of election on a path: in Java, a latch and a selector ignore each other.

// This crate's tests are in the repository's tests/tests/recipes/leader.

#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::print_stdout)]

mod active_standby;
mod candidate;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod latch;
mod observer;
mod request;
mod selector;
mod stepping_back;
mod term;
mod transfer;

pub use active_standby::{Active, ActiveStandby, Takeover};
pub use async_trait::async_trait;
pub use latch::{Candidacy, LeaderLatch, Leadership};
pub use observer::{Election, LeaderObserver};
pub use selector::{LeaderListener, LeaderSelector};
pub use term::Term;
#[doc(no_inline)]
pub use zk_recipes_core::{Hold, WorkEnd, WorkError, WorkOutput};
#[doc(no_inline)]
pub use zk_recipes_lock::Contender;
