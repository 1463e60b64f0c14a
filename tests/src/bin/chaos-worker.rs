//! `chaos-worker HOSTS NAME HISTORY SEED [naive]` uses every recipe at once, and records its holds.
//!
//! Its first line of input makes it stop taking locks. It answers each line with what it believes.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex as StdMutex};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::time::{sleep, timeout};
use zk_recipes::cache::TreeCache;
use zk_recipes::discovery::{ServiceInstance, ServiceRegistry};
use zk_recipes::leader::{ActiveStandby, LeaderLatch, LeaderSelector};
use zk_recipes::lock::{Mutex, RwLock, Semaphore};
use zk_recipes::schedule::{Schedule, Tick};
use zk_recipes::shard::{Shard, Shards, WorkerIds};
use zk_recipes::{Client, CreateMode, Hold, Transaction};
use zk_recipes_tests::SHORT_SESSION;
use zk_recipes_tests::history::{CAPACITY, SHARDS, Sighting, WORKER_IDS, now};

const LOOK_EVERY: Duration = Duration::from_millis(25);
const WRITE_EVERY: Duration = Duration::from_millis(400);

struct Worker {
    client: Client,
    name: String,
    history: File,
    /// Has the history, and a file for each tick that has started.
    folder: PathBuf,
    /// The latest stretch of each shard that it has had.
    shards: StdMutex<BTreeMap<u32, Shard>>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let args: Vec<_> = std::env::args().collect();
    fastrand::seed(args[4].parse()?);
    let builder = Client::builder().hosts(&args[1]).session_timeout(SHORT_SESSION);
    let client = builder.connection_timeout(Duration::from_secs(300)).connect().await?;
    let worker = Arc::new(Worker {
        client,
        name: args[2].clone(),
        history: File::options().append(true).open(&args[3])?,
        folder: Path::new(&args[3]).with_file_name(""),
        shards: StdMutex::default(),
    });
    let mut input = BufReader::new(tokio::io::stdin()).lines();
    let outcome = if args.len() > 5 {
        tokio::select! { outcome = worker.hold_naively() => outcome, _ = input.next_line() => Ok(()) }
    } else {
        worker.run(async || input.next_line().await.is_ok_and(|line| line.is_some())).await
    };
    // A read of standard input would keep the runtime from shutting down.
    std::process::exit(outcome.map_or_else(
        |error| {
            eprintln!("{}: {error:?}", worker.name);
            1
        },
        |()| 0,
    ))
}

impl Worker {
    async fn run(self: &Arc<Self>, mut is_asked: impl AsyncFnMut() -> bool) -> Result<()> {
        let Self { client, name, .. } = &**self;
        let registry = ServiceRegistry::new(client, "/services");
        let (cache, peers) =
            (TreeCache::<String>::new(client, "/data")?, registry.follow("worker")?);
        let _registration =
            registry.register(ServiceInstance::new("worker", "127.0.0.1", 1).with_id(name)).await?;
        let candidacy = LeaderLatch::new(client, "/latch", name).join()?;
        let lead = async {
            loop {
                self.exclusively("latch", &*candidacy.leadership().await?, Duration::MAX).await;
            }
        };
        let contend_and_report = async {
            tokio::select! {
                failure = self.contend() => return failure,
                is_asked = is_asked() => if !is_asked { return Ok(()) },
            }
            loop {
                let data: BTreeMap<_, _> = cache
                    .snapshot()
                    .iter()
                    .map(|entry| {
                        (entry.path().to_owned(), entry.shared_value().map(|text| text.to_string()))
                    })
                    .collect();
                let peers: Vec<_> =
                    peers.snapshot().iter().map(|entry| entry.name().to_owned()).collect();
                let mut shards = self.shards.lock().unwrap().clone();
                shards.retain(|_, shard| !shard.is_draining());
                let shards: Vec<_> = shards.into_keys().collect();
                println!(
                    "{}",
                    json!({ "leads": candidacy.is_leader(), "shards": shards, "data": data, "peers": peers })
                );
                if !is_asked().await {
                    return Ok(());
                }
            }
        };
        tokio::select! {
            failure = lead => failure,
            failure = self.own_shards() => failure,
            outcome = contend_and_report => outcome,
        }
    }

    /// A killed worker comes back under its name, and must not be refused for its own old node.
    async fn own_shards(self: &Arc<Self>) -> Result<()> {
        let worker = Arc::clone(self);
        let work = move |shard: Shard| {
            let worker = Arc::clone(&worker);
            async move {
                worker.shards.lock().unwrap().insert(shard.index(), shard.clone());
                // It works on while it drains, so that a move that does not wait would show.
                let drained = async {
                    shard.draining().await;
                    sleep(LOOK_EVERY * 4).await;
                };
                let resource = format!("shard-{}", shard.index());
                tokio::select! {
                    () = worker.exclusively(&resource, &shard, Duration::MAX) => {}
                    () = drained => {}
                }
            }
        };
        Ok(Shards::new(&self.client, "/shards", SHARDS).run(&self.name, work).await?)
    }

    async fn contend(&self) -> Result<()> {
        let Self { client, name, .. } = self;
        let (mutex, rw) = (Mutex::new(client, "/locks/mutex"), RwLock::new(client, "/locks/rw"));
        let semaphore = Semaphore::new(client, "/locks/semaphore", 3);
        let (selector, pair) = (
            LeaderSelector::new(client, "/locks/selector", name),
            ActiveStandby::new(client, "/pair/active", name),
        );
        let lock = async || {
            self.exclusively("mutex", &*mutex.lock().await?, stay()).await;
            Ok(())
        };
        let read_or_write = async || {
            let reading = if fastrand::bool() {
                let writing = rw.write().await?;
                self.exclusively("rw", &writing, stay()).await;
                rw.downgrade(writing).await.ok()
            } else {
                Some(rw.read().await?)
            };
            if let Some(reading) = reading {
                self.record("rw", 1, None, stay(), || reading.is_held()).await;
            }
            Ok(())
        };
        let permit = async || {
            let permits = fastrand::u32(1..=2);
            let guard = semaphore.acquire(permits as usize).await?;
            self.record("semaphore", permits * CAPACITY / 3, None, stay(), || guard.is_held())
                .await;
            Ok(())
        };
        let select = async || {
            let job = async |term: zk_recipes::leader::Term| {
                self.exclusively("selector", &term, stay()).await;
            };
            Ok(selector.run(job).await.map(drop)?)
        };
        let stand_by = async || {
            self.exclusively("pair", &*pair.stand_by().await?, stay()).await;
            Ok(())
        };
        let number = async || {
            let id = WorkerIds::new(client, "/locks/ids", WORKER_IDS).acquire().await?;
            self.exclusively(&format!("id-{}", id.number()), &id, stay()).await;
            Ok(())
        };
        let job = Schedule::every(client, "/cron", Duration::from_millis(200))?;
        let ticks = async || {
            let work = async |tick: Tick| {
                let due =
                    tick.due().duration_since(UNIX_EPOCH).expect("it is after 1970").as_millis();
                let start = File::create_new(self.folder.join(format!("tick-{due}")));
                if start.is_err() {
                    File::create(self.folder.join(format!("twice-{due}")))
                        .expect("the folder is writable");
                }
                self.exclusively("job", &tick, stay()).await;
            };
            Ok(job.run(work).await?)
        };
        tokio::try_join!(
            repeat(ticks),
            repeat(number),
            repeat(lock),
            repeat(read_or_write),
            repeat(permit),
            repeat(select),
            repeat(stand_by)
        )
        .map(drop)
    }

    /// Records a hold, and makes fenced writes all the while.
    async fn exclusively(&self, resource: &str, hold: &Hold, stay: Duration) {
        let entry = format!("/ledger/{resource}/{}-", hold.fencing_token());
        let write = async {
            loop {
                let _ = hold
                    .commit(Transaction::new().create_in_mode(
                        &entry,
                        "",
                        CreateMode::PersistentSequential,
                    ))
                    .await;
                sleep(WRITE_EVERY).await;
            }
        };
        let record =
            self.record(resource, CAPACITY, Some(hold.fencing_token().get()), stay, || {
                hold.is_held()
            });
        tokio::select! { () = record => {}, () = write => {} }
    }

    async fn record(
        &self,
        resource: &str,
        share: u32,
        token: Option<i64>,
        stay: Duration,
        is_held: impl Fn() -> bool,
    ) {
        let (resource, worker, from) = (resource.to_owned(), self.name.clone(), now());
        let mut sighting =
            Sighting { resource, worker, share, token, from, until: from, is_lost: false };
        while !sighting.is_lost && sighting.until - from <= stay {
            // The time is read first, so that a freeze in between cannot make the hold look longer.
            let before = now();
            if is_held() {
                sighting.until = before
            } else {
                sighting.is_lost = true
            }
            (&self.history)
                .write_all(format!("{}\n", json!(sighting)).as_bytes())
                .expect("the history is writable");
            sleep(LOOK_EVERY.min(stay)).await;
        }
    }

    /// The mistake that the checker must catch: it takes having made the node for holding it.
    async fn hold_naively(&self) -> Result<()> {
        let _node = self.client.session().await?.claim("/naive", "").await?;
        println!("holding");
        self.record("naive", CAPACITY, None, Duration::MAX, || true).await;
        Ok(())
    }
}

/// Now and then an attempt is dropped wherever it is.
async fn repeat(attempt: impl AsyncFn() -> Result<()>) -> Result<()> {
    loop {
        let patience = if fastrand::u8(..5) == 0 {
            Duration::from_millis(fastrand::u64(..30))
        } else {
            Duration::MAX
        };
        timeout(patience, attempt()).await.unwrap_or(Ok(()))?;
    }
}

/// Most holds are short, for many hand-offs. Some outlast a session, so that an overlap would show.
fn stay() -> Duration {
    if fastrand::u8(..25) == 0 {
        SHORT_SESSION * 2
    } else {
        Duration::from_millis(fastrand::u64(..60))
    }
}
