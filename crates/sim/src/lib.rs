//! A simulated ZooKeeper ensemble that runs the real client and the real recipes on virtual time.
//!
//! It needs no Java and no network. A session expires in a few milliseconds of real time, and a seed
//! replays a run exactly. Tokio's time must be paused, as `#[tokio::test(start_paused = true)]` does.
//!
//! ```
//! use zk_recipes_lock::Mutex;
//! use zk_recipes_sim::Simulation;
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let sim = Simulation::start()?;
//! let (holder, rival) = (sim.process("holder"), sim.process("rival"));
//! let held = Mutex::new(&holder.connect().await?, "/jobs").lock().await?;
//!
//! holder.link().silence();
//! let _taken = Mutex::new(&rival.connect().await?, "/jobs").lock().await?;
//! assert!(!held.is_held());
//! # Ok(()) }
//! ```
//!
//! | Need | Use |
//! |---|---|
//! | A seed, a version of ZooKeeper, other ticks, observers, local sessions, a trace | [`SimulationBuilder`] |
//! | Clients and tasks to freeze or kill, a lost reply, a clock that drifts | [`Process`] |
//! | A link that is cut, slow or stalled one way | [`Link`] |
//! | A server to crash, restart, freeze or throttle | [`Server`] |
//! | The time of day, as for a delay queue | [`Simulation::wall_clock`] |
//! | To see what is really there | [`Simulation::tree`], [`Process::watches`], [`Process::traffic`] |
//!
//! # Replay
//!
//! The seed decides every delay, every election, the client's random numbers, and the order in which
//! ready tasks run. Your own code must not add randomness of its own:
//!
//! - Start tasks with [`Process::spawn`], not `tokio::spawn`.
//! - Write `biased;` in each `tokio::select!`.
//! - Do not let a `HashMap`'s order, the system's clock or real I/O decide anything.
//! - Do not put futures that wait for the same thing into one `FuturesUnordered`, as tokio's `watch`
//!   channel wakes them in a random order.
//!
//! # What is not simulated
//!
//! Observers that the leader serves, read-only servers, reconfiguration, quotas, slow disks, TLS, SASL, and
//! ACL schemes other than `world`, `auth` and `digest`. Test those with `zk-recipes-testkit`.

#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::print_stdout)]

mod builder;
mod driver;
mod link;
mod model;
mod process;
mod scheduler;
mod server;
mod simulation;
mod transport;

pub use builder::{Error, SimulationBuilder, Version};
pub use link::{Link, Peer};
pub use model::{Op, Traffic, Tree};
pub use process::Process;
pub use server::Server;
pub use simulation::Simulation;

/// Locks a mutex even if a failing test poisoned it.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
