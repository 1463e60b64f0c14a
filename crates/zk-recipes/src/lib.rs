//! Locks, leader election, scheduled jobs, shards, queues, live configuration and discovery on ZooKeeper, for tokio. Where
//! Apache Curator has a recipe, it uses Curator's layout, so Rust and Java services can share paths.
//!
//! ```
//! use zk_recipes::Client;
//! use zk_recipes::lock::Mutex;
//!
//! # async fn charge(_: zk_recipes::FencingToken) {}
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let server = zk_recipes_testkit::TestServer::start().await?;
//! # let hosts = server.connect_string();
//! let client = Client::connect(hosts).await?; // such as "zk1:2181,zk2:2181/shop"
//!
//! // If the lock is lost, the future is dropped.
//! let order = Mutex::new(&client, "/orders/42");
//! order.run(|hold| charge(hold.fencing_token())).await?;
//!
//! client.close().await;
//! # Ok(()) }
//! ```
//!
//! # From a need to a recipe
//!
//! | I need | Recipe | Feature |
//! |---|---|---|
//! | One process at a time on something | [`lock::Mutex`], [`lock::ReentrantMutex`] | `lock` |
//! | Many readers or one writer | [`lock::RwLock`] | `lock` |
//! | At most N at a time | [`lock::Semaphore`] | `lock` |
//! | Several locks together | [`lock::MultiLock`] | `lock` |
//! | A job at set times, once in the whole fleet | [`schedule::Schedule`] | `schedule` |
//! | A job that keeps running on one instance only | [`leader::LeaderSelector`] | `leader` |
//! | One leader, until it resigns | [`leader::LeaderLatch`] | `leader` |
//! | To know who leads | [`leader::LeaderObserver`] | `leader` |
//! | Failover that fences a crashed predecessor | [`leader::ActiveStandby`] | `leader` |
//! | To spread partitions over a fleet | [`shard::Shards`] | `shard` |
//! | To route a request to a partition's owner | [`shard::ShardObserver`] | `shard` |
//! | A small number that no other process has | [`shard::WorkerIds`] | `shard` |
//! | Live configuration | [`cache::NodeCache`] | `cache` |
//! | A local copy of many nodes | [`cache::PathChildrenCache`], [`cache::ChildNamesCache`], [`cache::TreeCache`] | `cache` |
//! | To register a service, or find one | [`discovery::ServiceRegistry`] | `discovery` |
//! | The same instance for the same key | [`discovery::ServiceProvider::pick_by_key`] | `discovery` |
//! | To know who else is running | [`discovery::GroupMember`] | `discovery` |
//! | A node that stays while I run | [`discovery::PersistentNode`] | `discovery` |
//! | To start or finish together | [`barrier::Barrier`], [`barrier::DoubleBarrier`] | `barrier` |
//! | A shared number or value | [`counter::AtomicCounter`], [`counter::SharedValue`] | `counter` |
//! | Unique numbers, with few requests | [`counter::CachedCounter`] | `counter` |
//! | To hand out jobs, with retries | [`queue::Queue`], [`queue::Consumer`] | `queue` |
//! | Jobs strictly in order | [`queue::Queue::strict_order`] | `queue` |
//! | Jobs by priority, for later, or to cancel | [`queue::PriorityQueue`], [`queue::DelayQueue`], [`queue::IdQueue`] | `queue` |
//! | Plain reads, writes and watches | [`Client`] | |
//! | A client for each tenant | [`Client::scoped`] | |
//! | Every node below a path, once | [`Client::subtree`] | |
//! | Something else | [`recipe`] | |
//!
//! `lock`, `leader` and `cache` are on by default. Searching for a Curator class finds its counterpart.
//!
//! Recipes combine. This worker drains one queue for each shard that it is given, and follows a setting:
//!
//! ```
//! # #[cfg(all(feature = "queue", feature = "shard"))] mod example {
//! use zk_recipes::shard::{Shard, Shards};
//! use zk_recipes::{Client, Result, cache::NodeCache, queue::Queue};
//!
//! async fn work(client: Client, id: String, shutdown: impl Future) -> Result<()> {
//!     let greeting = NodeCache::<String>::new(&client, "/config/greeting")?;
//!     let shards = Shards::new(&client, "/fleet", 16);
//!     shards.run_until(id, shutdown, move |shard: Shard| {
//!         let jobs = Queue::<String>::new(&client, format!("/jobs/{}", shard.index()));
//!         let greeting = greeting.clone();
//!         async move {
//!             jobs.consumer().run_until(shard.draining(), async |job, _hold| {
//!                 let greeting = greeting.get().ok_or("no greeting is set")?;
//!                 println!("{greeting}, {}", job.value);
//!                 Ok::<_, &str>(()) // after an error, the job comes back later
//!             }).await
//!         }
//!     }).await
//! }
//! # }
//! ```
//!
//! # What all of them promise
//!
//! 1. **Never two holders.** A [`Hold`] ends before ZooKeeper can grant a rival, through partitions
//!    and restarts. That assumes sound clocks and server timing, as the manual's page on sessions spells out, and that
//!    nobody deletes its node by hand. A process that is paused between a check and an action needs the [`FencingToken`] too.
//! 2. **Nothing left behind.** After a dropped future, a panic or a lost reply, a lock's node and its
//!    watches go as soon as a server is in reach, or with the session.
//! 3. **Never silently stale.** A cache converges after any fault, and says whether it is live.
//! 4. **Never a blind resend.** A write is applied, refused, or reported as
//!    [`OutcomeUnknown`](ErrorKind::OutcomeUnknown).
//! 5. **One handle for life.** The [`Client`] and every recipe outlast session expiry.
//! 6. **Steady under load.** Callers wait their turn, so a busy client slows down and keeps its holds.
//! 7. **The sick do not stop the healthy.** Whoever wins a place and cannot use it gives it up, usually within a
//!    session timeout, and says why in the log and in [`Client::health`].
//!
//! To test your own service, `zk-recipes-sim` runs these recipes on a simulated ensemble, and
//! `zk-recipes-testkit` on real servers.
//!
//! # Other features
//!
//! | Feature | Adds |
//! |---|---|
//! | `blocking` | A [`blocking`] client and mutex, for programs with no async runtime |
//! | `json` | The [`Json`] codec |
//! | `serde` | `Serialize` for [`FencingToken`] and [`Health`], and `Deserialize` for the token and a [client's options](ClientOptions) |
//! | `gzip` | The [`Gzip`] codec, and a client that compresses everything |
//! | `tls`, `sasl` | [`Tls`], and SASL DIGEST-MD5 [`Credentials`] |
//! | `kerberos` | SASL GSSAPI, which needs the system's Kerberos library |
//! | `metrics` | Figures for the `metrics` crate |
//! | `tower` | Service instances as a stream for tower's load balancers |
//! | `backoff` | A [`RetryPolicy`] from the `backoff` crate |

#![cfg_attr(docsrs, feature(doc_cfg))]
// The tables above link to every recipe, whichever are switched on.
#![cfg_attr(
    not(all(
        feature = "barrier",
        feature = "blocking",
        feature = "counter",
        feature = "discovery",
        feature = "gzip",
        feature = "leader",
        feature = "lock",
        feature = "queue",
        feature = "schedule",
        feature = "shard",
        feature = "tls"
    )),
    allow(rustdoc::broken_intra_doc_links)
)]

#[cfg(feature = "blocking")]
pub mod blocking;

#[cfg(feature = "barrier")]
#[doc(inline)]
pub use zk_recipes_barrier as barrier;
#[cfg(feature = "cache")]
#[doc(inline)]
pub use zk_recipes_cache as cache;
#[doc(inline)]
pub use zk_recipes_core::*;
#[cfg(feature = "counter")]
#[doc(inline)]
pub use zk_recipes_counter as counter;
#[cfg(feature = "discovery")]
#[doc(inline)]
pub use zk_recipes_discovery as discovery;
#[cfg(feature = "leader")]
#[doc(inline)]
pub use zk_recipes_leader as leader;
#[cfg(feature = "lock")]
#[doc(inline)]
pub use zk_recipes_lock as lock;
#[cfg(feature = "queue")]
#[doc(inline)]
pub use zk_recipes_queue as queue;
#[cfg(feature = "schedule")]
#[doc(inline)]
pub use zk_recipes_schedule as schedule;
#[cfg(feature = "shard")]
#[doc(inline)]
pub use zk_recipes_shard as shard;
