//! Nothing grows with use. It has a process to itself, so that the counts are its own.

use std::alloc::System;

use futures_util::future::try_join_all;
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};
use zk_recipes::cache::TreeCache;
use zk_recipes::discovery::PersistentNode;
use zk_recipes::leader::LeaderLatch;
use zk_recipes::lock::Mutex;
use zk_recipes::{Client, ConnectionState};
use zk_recipes_testkit::{TestServer, eventually};
use zk_recipes_tests::{Result, reconnected, soon};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const EXPIRIES: usize = 100;
const TASKS: usize = 10;
const CYCLES_PER_EXPIRY: usize = 300;
/// Ten bytes for each cycle, or 3,000 for each expiry, would exceed this.
const HEAP_SLACK: usize = 256 * 1024;

#[derive(Clone, Copy, Debug, Default)]
struct Usage {
    heap: usize,
    tasks: usize,
    files: usize,
    watches: u64,
}

async fn usage(server: &TestServer) -> Result<Usage> {
    let is_armed = async || server.watched_paths("/").await.unwrap().len() == 3;
    eventually("only the leader, the node and the cache watch", is_armed).await?;
    let (stats, tasks) =
        (ALLOCATOR.stats(), tokio::runtime::Handle::current().metrics().num_alive_tasks());
    let (heap, files) =
        (stats.bytes_allocated - stats.bytes_deallocated, std::fs::read_dir("/dev/fd")?.count());
    Ok(Usage { heap, tasks, files, watches: server.counter("zk_watch_count").await? })
}

#[tokio::test]
async fn memory_tasks_sockets_and_watches_stay_flat() -> Result<()> {
    let server = TestServer::start().await?;
    let proxy = server.proxy()?;
    let client = Client::connect(proxy.connect_string()).await?;
    let cache: TreeCache = TreeCache::new(&client, "/members")?;
    let _node = PersistentNode::ephemeral(&client, "/members/me", "")?;
    let candidacy = LeaderLatch::new(&client, "/leader", "me").join()?;
    let (mut states, mut early) = (client.states(), Usage::default());
    for round in 1..=EXPIRIES {
        // Pairs of tasks contend, on paths that are never used again.
        let cycle = async |task: usize| {
            let mutex = Mutex::new(&client, format!("/locks/{round}-{}", task / 2));
            for _ in 0..CYCLES_PER_EXPIRY / TASKS {
                mutex.lock().await?.release().await?;
            }
            anyhow::Ok(())
        };
        try_join_all((0..TASKS).map(cycle)).await?;
        proxy.cut();
        proxy.expire_sessions().await?;
        proxy.heal();
        reconnected(&mut states, ConnectionState::Lost).await;
        soon(candidacy.leadership()).await?;
        soon(cache.catch_up()).await?;
        if round == 10 {
            early = usage(&server).await?;
        }
    }
    let mut late = early;
    let settled = eventually("usage is what it was", async || {
        late = usage(&server).await.unwrap();
        late.heap < early.heap + HEAP_SLACK
            && late.tasks <= early.tasks
            && late.files <= early.files
            && late.watches <= early.watches
    });
    let settled = settled.await;
    println!("after 10 rounds: {early:?}\nafter {EXPIRIES} rounds: {late:?}");
    Ok(settled?)
}
