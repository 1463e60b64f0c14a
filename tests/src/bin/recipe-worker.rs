//! A user of every recipe but the queue, which obeys lines of `COMMAND KIND PATH`. `scripts/test-release` builds it against the last
//! release too, so it may use only what both have.

use std::any::Any;
use std::collections::BTreeSet;
use std::sync::{Arc, Mutex as StdMutex};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tokio::sync::oneshot;
use zk_recipes::Client;
use zk_recipes::barrier::{Barrier, DoubleBarrier};
use zk_recipes::counter::{AtomicCounter, SharedCount};
use zk_recipes::discovery::{GroupMember, ServiceInstance, ServiceRegistry};
use zk_recipes::leader::{ActiveStandby, LeaderLatch, LeaderSelector};
use zk_recipes::lock::{MultiLock, Mutex, RwLock, Semaphore};
use zk_recipes::shard::{Shard, Shards, WorkerIds};

type WorkResult = Result<(), Box<dyn std::error::Error + Send + Sync>>;

struct Worker {
    client: Client,
    shards: Arc<StdMutex<BTreeSet<u32>>>,
}

#[tokio::main]
async fn main() -> Result<()> {
    let client = Client::connect(std::env::args().nth(1).context("give the hosts")?).await?;
    let (worker, mut held) = (Worker { client, shards: Arc::default() }, Vec::new());
    for line in std::io::stdin().lines() {
        let line = line?;
        let mut answer = String::new();
        match line.split(' ').collect::<Vec<_>>()[..] {
            ["take", kind, path] => held.push(worker.take(kind, path).await?),
            ["try", kind, path] => {
                let taken =
                    tokio::time::timeout(Duration::from_millis(500), worker.take(kind, path)).await;
                answer = format!("{}", taken.ok().transpose()?.is_some());
            }
            ["drop"] => held.clear(),
            ["shards"] => {
                answer = format!("{:?}", Vec::from_iter(worker.shards.lock().unwrap().iter()))
            }
            ["store", path] => held.push(worker.store(path).await?),
            ["load", path] => answer = worker.load(path).await?,
            ["meet", path] => {
                DoubleBarrier::new(&worker.client, path, 2).enter().await?.leave().await?
            }
            _ => bail!("{line:?}"),
        }
        println!("{answer}");
    }
    Ok(())
}

impl Worker {
    async fn take(&self, kind: &str, path: &str) -> Result<Box<dyn Any>> {
        let (client, id) = (&self.client, std::process::id().to_string());
        Ok(match kind {
            "mutex" => Box::new(Mutex::new(client, path).lock().await?),
            "multi" => Box::new(MultiLock::new(client, [path]).lock().await?),
            "read" => Box::new(RwLock::new(client, path).read().await?),
            "write" => Box::new(RwLock::new(client, path).write().await?),
            "permit" => Box::new(Semaphore::new(client, path, 1).acquire(1).await?),
            "id" => Box::new(WorkerIds::new(client, path, 1).acquire().await?),
            "member" => Box::new(GroupMember::join(client, path, "same", id).await?),
            "active" => {
                Box::new(ActiveStandby::new(client, path, id).stand_by().await?.activate().await?)
            }
            "latch" => {
                let candidacy = LeaderLatch::new(client, path, id).join()?;
                drop(candidacy.leadership().await?);
                Box::new(candidacy)
            }
            "selector" => {
                let (selector, (leads, mut terms)) =
                    (LeaderSelector::new(client, path, id), tokio::sync::mpsc::channel(1));
                let work = move |_| {
                    let leads = leads.clone();
                    async move {
                        let _ = leads.send(()).await;
                        std::future::pending::<WorkResult>().await
                    }
                };
                let mut running = Box::pin(async move { selector.run(work).await });
                tokio::select! {
                    ended = &mut running => bail!("{ended:?}"),
                    _ = terms.recv() => Box::new(running),
                }
            }
            "shards" => {
                let (shards, owned, (stop, stopped)) =
                    (Shards::new(client, path, 8), self.shards.clone(), oneshot::channel::<()>());
                let work = move |shard: Shard| {
                    let owned = owned.clone();
                    async move {
                        owned.lock().unwrap().insert(shard.index());
                        shard.draining().await;
                        owned.lock().unwrap().remove(&shard.index());
                        WorkResult::Ok(())
                    }
                };
                tokio::spawn(async move { shards.run_until(id, stopped, work).await });
                Box::new(stop)
            }
            _ => bail!("{kind:?}"),
        })
    }

    async fn store(&self, path: &str) -> Result<Box<dyn Any>> {
        let client = &self.client;
        AtomicCounter::<i64>::new(client, format!("{path}/counter")).add(5).await?;
        SharedCount::open(client, &format!("{path}/count"), 0).await?.set(7).await?;
        Barrier::new(client, format!("{path}/barrier")).set().await?;
        let instance = ServiceInstance::new("api", "10.0.0.5", 80);
        Ok(Box::new(ServiceRegistry::new(client, path).register(instance).await?))
    }

    async fn load(&self, path: &str) -> Result<String> {
        let client = &self.client;
        let counter =
            AtomicCounter::<i64>::new(client, format!("{path}/counter")).increment().await?;
        let count = SharedCount::open(client, &format!("{path}/count"), 0).await?.get()?.value.0;
        let is_set = Barrier::new(client, format!("{path}/barrier")).is_set().await?;
        let uri = ServiceRegistry::new(client, path)
            .provider("api")
            .await?
            .pick()
            .and_then(|it| it.uri());
        Ok(format!("{counter:?} {count} {is_set} {}", uri.context("no instance")?))
    }
}
