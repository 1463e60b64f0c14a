//! Fair ZooKeeper locks that never have two holders, and share their paths with Java's Curator.
//!
//! ```
//! use zk_recipes_core::Client;
//! use zk_recipes_lock::Mutex;
//!
//! # async fn charge(_: zk_recipes_core::FencingToken) {}
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let server = zk_recipes_testkit::TestServer::start().await?;
//! # let hosts = server.connect_string();
//! let client = Client::connect(hosts).await?;
//! let mutex = Mutex::new(&client, "/orders/42");
//!
//! // If the lock is lost, the future is dropped. Threads and tasks that it started go on.
//! mutex.run(|hold| async move { charge(hold.fencing_token()).await }).await?;
//! # Ok(()) }
//! ```
//!
//! | Need | Use |
//! |---|---|
//! | One holder | [`Mutex`] |
//! | One holder, who may lock again | [`ReentrantMutex`] |
//! | Many readers or one writer | [`RwLock`] |
//! | Up to N holders | [`Semaphore`] |
//! | Several mutexes at once | [`MultiLock`] |
//! | To ask a holder to let go | [`Revocable`] |
//!
//! # What every lock promises
//!
//! - **Disconnects.** A holder keeps its lock while its lease lasts, and a waiter keeps its place.
//! - **Loss.** A holder is told before ZooKeeper can grant a rival: see [`Hold`]. If an operator
//!   deletes its node, it learns that from a watch, at about the time that its rival does.
//! - **Expiry.** A waiter joins the line again on the next session. A holder stays lost.
//! - **Cancel safety.** Dropping a future or a [`Guard`] at any point leaves no node and no watch.
//!   Parents are containers, so they go too. On ZooKeeper 3.4 a watch stays until it fires.
//! - **No sick waiter blocks the line.** A client that wins a lock and cannot prove its lease, as on a very
//!   slow link, gives it up after a session timeout. A future that wins and is not polled gives it up after
//!   half of one. Both join the line again when they can, and the log and the client's health say why.
//!
//! Every lock has the same calls: wait, try, wait up to a limit, `run`, `with_identity` and `contenders`.
//! A wait with a limit gives `Timeout` if the lock is still taken, and `Unavailable` if ZooKeeper does
//! not answer or the client has stepped aside. A limit of zero tries once. A try that finds the lock taken writes nothing.
//!
//! Waiting has no limit unless you give one, and goes on while ZooKeeper is away. Any call may fail
//! with `InvalidInput` for a bad path, `NotAuthorized`, `Closed`, or `Overflow` if a path that has
//! never been empty runs out of sequence numbers.
//!
//! # Many tasks on one lock
//!
//! Any number of a client's tasks may wait for one lock. The first 16 have a node each, and the rest wait
//! inside the process, in the order of asking. So:
//!
//! - `contenders` shows at most 16 waiters for each client, or 16 readers and 16 writers.
//! - Another process waits behind those 16 only, and so goes ahead of the tasks that have no node yet.
//! - If one of the 16 gives up, the first task without a node takes its node over. If their identities
//!   differ, `contenders` shows the old one until the lock is granted. In an election, or another
//!   recipe that is built on a mutex, a node passes only between tasks with the same identity.
//! - Readers that waited inside the process together share one node.
//! - If a semaphore's limit is 16 or less, up to 16 such tasks that each want one permit share one place in its line.
//!   `contenders` and `try_acquire` count them as one, so another process may wait behind as many as 31 of this client's tasks.

// This crate's tests are in the repository's tests/tests/recipes/lock.
#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::print_stdout)]

mod acquire;
mod blockers;
mod contender;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod grant;
mod line;
mod local_line;
mod multi;
mod mutex;
mod order;
mod reentrant;
mod revoke;
mod rwlock;
mod semaphore;

pub use contender::Contender;
pub use multi::MultiLock;
pub use mutex::Mutex;
pub use reentrant::{Owner, ReentrantGuard, ReentrantMutex};
pub use revoke::Revocable;
pub use rwlock::RwLock;
pub use semaphore::Semaphore;
#[doc(no_inline)]
pub use zk_recipes_core::{Guard, Hold};
