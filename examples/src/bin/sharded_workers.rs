//! Workers share twelve shards of a queue. The fleet grows, loses a member and shuts down, while a router
//! that is no member shows who has what.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use zk_recipes::shard::{OwnerCache, Shard, ShardObserver, Shards, WorkError};
use zk_recipes::{Client, Transaction};
use zk_recipes_examples::hosts;

const PATH: &str = "/examples/orders/consumers";
const OFFSETS: &str = "/examples/orders/offsets";
const SHARDS: u32 = 12;

#[tokio::main]
async fn main() -> Result<()> {
    let hosts = hosts().await?;
    let router = Client::connect(&hosts).await?;
    for index in 0..SHARDS {
        router.create(format!("{OFFSETS}/{index}"), "0").with_parents().or_set().await?;
    }
    let owners = ShardObserver::new(&router, PATH).follow()?;

    let ada = Worker::start(&hosts, "ada").await?;
    show(&owners, &["ada"]).await?;
    let bob = Worker::start(&hosts, "bob").await?;
    show(&owners, &["ada", "bob"]).await?;
    let cy = Worker::start(&hosts, "cy").await?;
    show(&owners, &["ada", "bob", "cy"]).await?;

    println!("bob is lost, with no time to drain");
    bob.client.close().await;
    show(&owners, &["ada", "cy"]).await?;

    ada.shut_down().await?;
    show(&owners, &["cy"]).await?;
    cy.shut_down().await?;
    router.close().await;
    Ok(())
}

/// The work on one shard. It goes on from the last owner's offset.
async fn consume(client: Client, shard: Shard) -> Result<(), WorkError> {
    let path = format!("{OFFSETS}/{}", shard.index());
    let mut offset: u64 = client.get_as::<String>(&path).await?.value.parse()?;
    while !shard.is_draining() {
        // A real worker would handle a batch of messages here.
        tokio::time::sleep(Duration::from_millis(50)).await;
        offset += 1;
        // The servers refuse this once the shard is another worker's.
        shard.commit(Transaction::new().set(&path, offset.to_string())).await?;
    }
    Ok(())
}

/// Stands for a process of its own.
struct Worker {
    id: &'static str,
    client: Client,
    sigterm: oneshot::Sender<()>,
    task: JoinHandle<zk_recipes::Result<()>>,
}

impl Worker {
    async fn start(hosts: &str, id: &'static str) -> Result<Self> {
        println!("{id} joins");
        let client = Client::connect(hosts).await?;
        let (shards, for_work) = (Shards::new(&client, PATH, SHARDS), client.clone());
        let (sigterm, shutdown) = oneshot::channel();
        let work = move |shard| consume(for_work.clone(), shard);
        let task = tokio::spawn(async move { shards.run_until(id, shutdown, work).await });
        Ok(Self { id, client, sigterm, task })
    }

    async fn shut_down(self) -> Result<()> {
        drop(self.sigterm);
        self.task.await??;
        self.client.close().await;
        println!("{} has drained and left", self.id);
        Ok(())
    }
}

/// Waits until the router sees the shards spread evenly over `ids`, and prints them.
async fn show(owners: &OwnerCache, ids: &[&str]) -> Result<()> {
    let mut changes = owners.changes();
    loop {
        let mut table = BTreeMap::<_, Vec<_>>::new();
        for index in 0..SHARDS {
            table.entry(owners.owner(index).map(|owner| owner.id)).or_default().push(index);
        }
        let shards_of = |id: &str| table.get(&Some(id.to_owned())).cloned().unwrap_or_default();
        if ids.iter().all(|id| shards_of(id).len() == SHARDS as usize / ids.len()) {
            ids.iter().for_each(|id| println!("  {id} has {:?}", shards_of(id)));
            return Ok(());
        }
        changes.next().await.context("the router's client has closed")?;
    }
}
