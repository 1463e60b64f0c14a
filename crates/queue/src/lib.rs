//! Work queues with retries and dead letters, which Rust and Curator can share.
//!
//! ```
//! use zk_recipes_queue::Queue;
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let server = zk_recipes_testkit::TestServer::start().await?;
//! # let client = zk_recipes_core::Client::connect(server.connect_string()).await?;
//! let jobs = Queue::<String>::new(&client, "/jobs");
//! jobs.put("resize 17").await?;
//!
//! let delivery = jobs.take().await?; // waits for an item, and claims it
//! println!("{}", delivery.value());
//! delivery.ack().await?; // dropping it gives the item back
//! # assert!(jobs.is_empty().await?); Ok(()) }
//! ```
//!
//! | Queue | Order | Default capacity | In Curator |
//! |---|---|---|---|
//! | [`Queue`] | First in, first out | 45,000 | `DistributedQueue` |
//! | [`PriorityQueue`] | Lowest number first | 30,000 | `DistributedPriorityQueue` |
//! | [`DelayQueue`] | By due time, and never before it | 25,000 | `DistributedDelayQueue` |
//! | [`IdQueue`] | First in, first out, and removable by id | 10,000 | `DistributedIdQueue` |
//! | [`SimpleQueue`] | First in, first out, stored without framing | 45,000 | `SimpleDistributedQueue` |
//!
//! [`Queue::consumer`] runs a handler on every item. [`Delivery::ack_with`] hands work from one queue
//! to the next in one transaction.
//!
//! # What it suits
//!
//! ZooKeeper is no message broker. Every item sits in the memory of every server, and each takes three
//! writes, which share the cluster with your locks and elections. Use these queues for small items that
//! stand for real work, such as jobs, deployments and repairs, with a backlog of thousands. Do not use
//! them for event streams, large payloads, fan-out to several readers, or a backlog that may grow
//! without bound.
//!
//! # What it promises
//!
//! - **A put is stored once**, or fails, or is reported as unknown. It is never stored twice.
//! - **An item is delivered at least once.** It stays in the queue until it is acknowledged, and is
//!   delivered again as soon as a dead consumer's session has expired. So make handlers safe to repeat,
//!   or use [`Queue::pop`], which delivers at most once.
//! - **Two Rust consumers never hold one item,** and the servers refuse the ack of one that has lost it.
//! - **A failed item** keeps its place, priority and id, and comes back after a growing pause. After its
//!   last try it goes to [the dead letters](Queue::dead_letters) with the reason, as does an item that
//!   does not decode. A crash or a dropped [`Delivery`] does not count as a try.
//! - **Idle consumers send nothing.**
//!
//! # Order
//!
//! A lone consumer gets the items in order, except that later items pass one that waits for its retry.
//! Several that finish items within 50 ms divide the front of a long backlog into runs of up to 32, so as
//! not to race for each item. An item that they skip, or that one of them gives back, gets its turn
//! within 0.1 s, or a second for each 10,000 in the backlog.
//!
//! While puts keep coming, a new item may need a second for each 20,000 in the backlog to overtake
//! those of a lower priority or a later time. Due times and pauses go by the consumer's clock.
//!
//! # On the server
//!
//! | Node | Kind | Holds |
//! |---|---|---|
//! | `<path>/queue-<number>` | persistent | An item in Curator's framing, and after that any note on its failures |
//! | `<path>-locks/<item's name>` | ephemeral | The identity of the consumer that holds the item |
//! | `<path>-locks/receipts/_c_<uuid>-receipt` | ephemeral | Nothing. Its version tells a handle whether a write with a lost reply was applied |
//! | `<path>-locks/failures/<item's name>` | persistent | A simple queue's note on an item's failures |
//! | `<path>-dead/queue-<number>` | persistent | A dead letter |
//!
//! A priority, due time or id stands before the number, and a simple queue's items are `qn-<number>`.
//! The three folders stay when they are empty, since Curator fails without them.
//!
//! # Beside Curator
//!
//! Give Java's `QueueBuilder::lockPath` and [`Queue::lock_path`] the same path. A Java consumer without
//! one, and any `SimpleDistributedQueue`, ignores claims, and may get an item that Rust holds. Java
//! consumers do not count tries or wait out pauses, and find a dead consumer's items only when the queue
//! next changes. The values of a node that Java's `putMulti` made are delivered one by one, in order.
//!
//! # On ZooKeeper 3.4
//!
//! A transaction cannot create a node there. So a put whose reply is lost is always reported as
//! unknown, a dead letter may be stored twice, and [`Put::add_to`] and a `put_all` of several items
//! lead to [`Unsupported`](zk_recipes_core::ErrorKind::Unsupported).

// This crate's tests are in the repository's tests/tests/recipes/queue.

#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::print_stdout)]

mod backlog;
mod capacity;
mod claim;
mod consumer;
mod delivery;
mod engine;
mod frame;
mod layout;
mod listing;
mod put;
mod queue;
mod settings;
mod settle;
mod streaks;
mod take;
mod unclaimed;

pub use consumer::Consumer;
pub use delivery::{Delivery, Failed, Failure, Item};
pub use layout::{ById, ByPriority, Delayed, Fifo, Kind, Simple};
pub use put::Put;
pub use queue::{DelayQueue, IdQueue, PriorityQueue, Queue, SimpleQueue};
#[doc(no_inline)]
pub use zk_recipes_core::{WorkError, WorkOutput};
