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
//! delivery.ack().await?; // or `fail`, `reject` or `release`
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
//! - **An item is delivered at least once.** It stays in the queue until it is acknowledged. So make handlers safe
//!   to repeat, or use [`Queue::pop`] or [`Consumer::at_most_once`].
//! - **Two Rust consumers never hold one item.** The servers refuse the ack of one that has lost it, and an ack
//!   removes no item but the one that was read.
//! - **Every delivery counts,** also one that ends in a crash, a lost claim or a dropped [`Delivery`]. The item keeps
//!   its place, lets others pass, and comes back after a growing pause. After its last try it goes to
//!   [the dead letters](Queue::dead_letters) with the reason, as does one that does not decode. Stopping or
//!   dropping a [`Consumer`] or a take costs nothing, nor does [`Delivery::release`].
//! - **A consumer that fails item after item slows down,** to four takes a second, until one succeeds. It prefers new
//!   items, and leaves retries to others for as long as it has been failing, up to the [longest pause](Queue::retry_pause).
//!   An item's tries still run out in an outage, with the defaults after 15 s at the soonest.
//! - **Idle consumers send nothing.**
//!
//! # Order
//!
//! A consumer takes the first item that is free and due, so a lone one gets them in order. To avoid racing for one
//! item, several split the backlog into runs of up to 32 items, and at most a sixteenth of it. One that loses a race skips that run, and
//! any where another consumer is working. Every few runs it returns to the front. So an item can be overtaken by about one run for each
//! consumer, or a few if its own consumer is stuck, however long handlers take.
//!
//! With [`Queue::strict_order`] on every consumer, nothing passes the first item, except a more urgent one that is put later.
//! Due times and pauses go by the consumer's clock.
//!
//! # On the server
//!
//! | Node | Kind | Holds |
//! |---|---|---|
//! | `<path>/queue-<number>` | persistent | An item in Curator's framing |
//! | `<path>-dead/queue-<number>` | persistent | A dead letter, and after its framing the reason |
//! | `<path>-locks/<item's name>` | ephemeral | The identity of the consumer that holds the item |
//! | `<path>-locks/failures/<item's name>` | persistent | The count of its tries, from its first claim until it goes |
//! | `<path>-locks/epoch-<zxid>` | persistent | Nothing. Consumers compare its version with that of `<path>`, to notice that the queue was deleted and created again |
//! | `<path>-locks/{receipts,reservations,handlers}/*` | ephemeral | Nothing of value. They stand for writes in flight, puts that wait, and handlers of popped items |
//!
//! A priority, due time or id stands before the number, and a simple queue's items are `qn-<number>`. The folders
//! stay when they are empty, since Curator fails without them. A consumer follows a priority or delay queue of over
//! 256 items by a watch, which opens the client's second connection. It does the same when that many items wait.
//!
//! # Beside Curator
//!
//! Give Java's `QueueBuilder::lockPath` and [`Queue::lock_path`] the same path. A Java consumer without one, and any
//! `SimpleDistributedQueue`, ignores claims and takes items that Rust holds. The third time that happens, the ack
//! and the [`Consumer`] fail with [`Conflict`](zk_recipes_core::ErrorKind::Conflict). Share such a queue with
//! [`Consumer::at_most_once`]. Java consumers do not count tries or wait out pauses, and find a dead consumer's items
//! only when the queue next changes. The values of a node that Java's `putMulti` made are delivered one by one.
//!
//! # On ZooKeeper 3.4
//!
//! A transaction cannot create a node there. So a put whose reply is lost is always reported as
//! unknown, a dead letter may be stored twice, and a claim whose reply is lost may count as a try.
//! [`Put::add_to`] and a `put_all` of several items lead to [`Unsupported`](zk_recipes_core::ErrorKind::Unsupported).

// This crate's tests are in the repository's tests/tests/recipes/queue.

#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::print_stdout)]

mod backlog;
mod claim;
mod consumer;
mod delivery;
mod engine;
mod frame;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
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
pub use delivery::{Delivery, Failure, Item};
pub use layout::{ById, ByPriority, Delayed, Fifo, Kind, Simple};
pub use put::Put;
pub use queue::{DelayQueue, IdQueue, PriorityQueue, Queue, SimpleQueue};
pub use settle::Failed;
#[doc(no_inline)]
pub use zk_recipes_core::{WorkError, WorkOutput};
