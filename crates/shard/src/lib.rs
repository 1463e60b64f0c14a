//! Spreads numbered shards over a changing fleet on ZooKeeper, with never two owners.
//!
//! ```
//! use zk_recipes_shard::{Shard, Shards};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let server = zk_recipes_testkit::TestServer::start().await?;
//! # let client = zk_recipes_core::Client::connect(server.connect_string()).await?;
//! let shards = Shards::new(&client, "/consumers/orders", 64);
//!
//! # let observer = shards.observer(); let member = async {
//! shards.run("worker-1", |shard: Shard| async move {
//!     println!("{} with token {}", shard.index(), shard.fencing_token());
//!     shard.draining().await; // work until asked to hand over
//! }).await?;
//! # zk_recipes_core::Result::<()>::Ok(()) };
//! # let taken = async { while observer.owner(63).await.unwrap().is_none() {} };
//! # tokio::select! { ended = member => ended?, () = taken => {} } Ok(()) }
//! ```
//!
//! | Need | Use |
//! |---|---|
//! | To share partitions, queues or tenants among the processes that are running | [`Shards`] |
//! | To send a request to a shard's owner | [`ShardObserver`], [`OwnerCache`] |
//! | A small number that no other process has, as for Snowflake ids | [`WorkerIds`] |
//!
//! # What shards promise
//!
//! - **Never two owners.** Each shard is a lock of its own, with a lease, a rising fencing token and
//!   fenced transactions: see [`Hold`]. If an owner is cut off, the future of its work is dropped before
//!   its successor can start. Threads and tasks that the work started go on.
//! - **Even.** Members' counts differ by at most one, except while shards are
//!   [kept for a member](Shards::restart_grace) that has gone, or a member is sick or full.
//! - **The sick step back.** A member lends its shards to the others while its link is too slow for a lease.
//!   A shard whose work keeps failing is lent to another member for a growing time, and no other shard moves for
//!   that. A member with nobody to yield to keeps trying.
//! - **No more than fit.** Shards take up to three quarters of the ephemeral nodes that a client may have,
//!   which is about 13,000 with short paths. Those that no member has room for wait until one joins.
//! - **Sticky.** A join moves shards only to the newcomer, and a leave moves only the leaver's. All
//!   other shards keep running.
//! - **Drained first.** A shard moves when its work has returned, or when its future has been dropped at
//!   the [drain limit](Shards::drain_limit). No shard waits for another.
//! - **Cheap.** A change costs a few requests for each shard that moves. A fleet at rest only renews
//!   its leases, once for each client.
//!
//! # On the server
//!
//! | Node under the path | Kind | Holds |
//! |---|---|---|
//! | `count` | persistent | The number of shards, in decimal |
//! | `ids/<id>` | ephemeral | `held by <the client's identity>`. A second claimant writes `who?`, and a live holder answers by writing that again |
//! | `members/_c_<uuid>-<count>-<grace in ms>-<id>` | ephemeral | Usually nothing; `limit=13000` if it has room for no more, `declined=3,7` for shards that fail there, `unfit` or `probation` for trouble with its lease. It is replaced to change that |
//! | `planner/_c_<uuid>-lock-<number>` | ephemeral | A member's id. The first in this line writes the plans |
//! | `plans/<id>` | persistent | What that member should own, such as `shards=0-15,40 grace=5000`, then ` lent=16` for any that others run for it, and ` away` while its grace runs |
//! | `owners/<index>/_c_<uuid>-lock-<number>` | ephemeral | The id of the shard's owner, or of a member that waits for it |
//!
//! Plans only say who should ask for which lock, so a late or wrong plan cannot make two owners. While
//! a planner that has crashed waits for its session to expire, shards keep running and none moves. The
//! count and the last members' plans stay when the fleet has gone: delete the path to forget them.

// This crate's tests are in the repository's tests/tests/recipes/shard.

#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::print_stdout)]

mod assign;
mod count;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod layout;
mod member;
mod member_id;
mod observer;
mod offer;
mod plan;
mod planner;
mod ranges;
mod room;
mod shard;
mod shards;
mod slot;
mod stepping_back;
mod worker_id;

pub use observer::{Owner, OwnerCache, OwnerChange, ShardObserver};
pub use shard::Shard;
pub use shards::Shards;
pub use worker_id::{WorkerId, WorkerIds};
#[doc(no_inline)]
pub use zk_recipes_cache::Status;
#[doc(no_inline)]
pub use zk_recipes_core::{Hold, WorkEnd, WorkError, WorkOutput};
