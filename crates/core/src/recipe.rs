//! The parts that every recipe is built from, yours included.
//!
//! A recipe runs each attempt on one [`Session`], makes [`OwnedNode`]s that clean up after
//! themselves, waits on the server's state, and turns its nodes into a [`Guard`](crate::Guard) once
//! it has won. Retries, re-armed watches, cleanup and the lease come with those parts. This is a
//! whole lock, though not a fair one:
//!
//! ```
//! use zk_recipes_core::recipe::{HoldOptions, IfTaken, Session};
//! use zk_recipes_core::{Client, Guard, Result};
//!
//! async fn lock(client: &Client, path: &'static str) -> Result<Guard> {
//!     let attempt = |session: Session, if_taken| async move {
//!         let identity = session.client().identity();
//!         let node = match if_taken {
//!             IfTaken::Wait => Some(session.claim(path, identity).await?),
//!             IfTaken::GiveUp => session.try_claim(path, identity).await?,
//!         };
//!         let Some(node) = node else { return Ok(None) };
//!         Guard::confirm([node], HoldOptions::new("simple_lock")).await.map(Some)
//!     };
//!     client.contend("lock", path, attempt).await
//! }
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let server = zk_recipes_testkit::TestServer::start().await?;
//! # let client = Client::connect(server.connect_string()).await?;
//! # assert!(lock(&client, "/printer").await?.is_held()); Ok(()) }
//! ```
//!
//! Take time, randomness and tasks from the functions here, and not from `std` or `tokio`, and make
//! every `select!` biased. A simulation can then skew the recipe's clock, freeze it, and replay it.

use std::time::{Duration, SystemTime};

use tokio::task::JoinHandle;
use tokio::time::Sleep;

pub use crate::client::{AnySession, OneSession, Scope};
use crate::client::{Client, NewNode, Parents};
pub use crate::hold::{
    HoldOptions, IfTaken, Lease, OwnedNode, Session, StepBack, WorkRunner, run_work,
    unless_unreachable, until_acknowledged, until_removed, within,
};
pub use crate::session::{Fired, Problem, Standing, Trigger};
pub use crate::transport::{Backoff, Instant};
pub use crate::types::codec::decode;
use crate::types::{CreateMode, Encode, Result, codec};
pub use crate::types::{run_again, unless};
pub use crate::watch::Reader;

/// Runs a recipe's background work on the client's runtime, from any thread.
pub fn spawn<T: Send + 'static>(
    client: &Client<impl Scope>,
    work: impl Future<Output = T> + Send + 'static,
) -> JoinHandle<T> {
    client.runtime().spawn(work)
}

/// Says why a recipe is stepping aside or doing less than its part. It is logged as a warning unless the same
/// `text` is being reported already.
pub fn report(client: &Client<impl Scope>, text: &str) -> Problem {
    client.status().problems.report(text)
}

/// Waits until the client's [`Standing`] is another than `known`, and gives it.
pub async fn standing_after(client: &Client<impl Scope>, known: Standing) -> Standing {
    client.status().until(|| Some(client.status().standing()).filter(|now| *now != known)).await
}

/// The time on the client's clock, which runs on while the machine is suspended.
pub fn now(client: &Client<impl Scope>) -> Instant {
    client.runtime().now()
}

/// The time of day, for times that other processes read. Unlike [`now`], it may jump either way.
pub fn wall_clock(client: &Client<impl Scope>) -> SystemTime {
    client.runtime().transport.wall_clock()
}

/// Sleeps by the client's clock.
pub fn sleep(client: &Client<impl Scope>, duration: Duration) -> Sleep {
    client.runtime().sleep(duration)
}

/// The output of `work`, or `None` if `limit` passes first on the client's clock.
pub async fn timeout<T>(
    client: &Client<impl Scope>,
    limit: Duration,
    work: impl Future<Output = T>,
) -> Option<T> {
    client.runtime().timeout(limit, work).await
}

/// Pauses that double from `first` up to `cap`.
pub fn backoff(client: &Client<impl Scope>, first: Duration, cap: Duration) -> Backoff {
    client.runtime().backoff(first, cap)
}

/// A random number.
pub fn random(client: &Client<impl Scope>) -> u64 {
    client.runtime().random()
}

/// A random UUID, in lower case with hyphens.
pub fn uuid(client: &Client<impl Scope>) -> String {
    client.runtime().uuid().to_string()
}

/// Encodes `value`, and checks now that a node at `path` could be created with it later.
///
/// # Errors
///
/// [`BadData`](crate::ErrorKind::BadData), [`InvalidInput`](crate::ErrorKind::InvalidInput) or
/// [`TooLarge`](crate::ErrorKind::TooLarge).
pub fn encode(client: &Client<impl Scope>, path: &str, value: impl Encode) -> Result<bytes::Bytes> {
    let largest = CreateMode::Ttl(Duration::MAX);
    let node = NewNode::new(
        client.config(),
        path,
        codec::encode(path, value)?,
        largest,
        Parents::Required,
    )?;
    node.check_size(client.config()).map(|()| node.data)
}
