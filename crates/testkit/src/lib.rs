//! Real ZooKeeper servers for tests, and ways to make them fail.
//!
//! ```
//! use zk_recipes_testkit::TestServer;
//!
//! # #[tokio::main] async fn main() -> Result<(), zk_recipes_testkit::Error> {
//! let server = TestServer::start().await?;
//! let proxy = server.proxy()?;
//! let hosts = proxy.connect_string(); // give this to the service under test
//!
//! proxy.silence(); // the link now drops nothing and delivers nothing
//! proxy.heal();
//! server.restart().await?;
//! # assert!(hosts.starts_with("127.0.0.1:")); Ok(()) }
//! ```
//!
//! | Need | Use |
//! |---|---|
//! | A server to stop, restart or count on | [`TestServer::start`] |
//! | A server for many quick tests | [`TestServer::shared`] and [`unique_path`] |
//! | Failover, and cuts or stalls between servers | [`TestEnsemble`] |
//! | An observer behind an ObserverMaster | [`TestEnsemble::start_with_observer`] |
//! | A bad or slow link, or a lost reply | [`Proxy`] |
//! | An expired session | [`TestServer::expire_session`] |
//! | To wait without sleeping | [`eventually`] |
//!
//! Everything listens on loopback only, and servers die with the test process, even if it is
//! killed. The crate needs a Unix system, and real time: it refuses to run while tokio's clock is
//! paused. `zk-recipes-sim` is for such tests.
//!
//! # Finding ZooKeeper
//!
//! The first of these that is present is used: the classpath in `ZOOKEEPER_CLASSPATH`, the unpacked
//! Apache release in `ZOOKEEPER_HOME`, Debian's `zookeeper` package. With none of them, starting a
//! server fails with instructions. Java comes from `JAVA_HOME` or the `PATH`.

#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::print_stdout)]

mod ensemble;
mod error;
mod expire;
mod install;
mod jvm;
mod observer;
mod port;
mod proxy;
mod server;
mod wait;

pub use ensemble::TestEnsemble;
pub use error::Error;
pub use observer::TestObserver;
pub use proxy::{Direction, Op, Proxy};
pub use server::{ServerBuilder, TestServer, unique_path};
pub use wait::eventually;

type Result<T> = std::result::Result<T, Error>;

/// Locks a mutex even if a failing test poisoned it.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
