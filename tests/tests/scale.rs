//! Many nodes, watches and waiters, each on a server of its own.

use std::time::Duration;

use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::task::JoinSet;
use zk_recipes::cache::{Cache, NodeCache, Status, TreeCache};
use zk_recipes::lock::{Mutex, RwLock, Semaphore};
use zk_recipes::{Client, ConnectionState};
use zk_recipes_testkit::{Op, Proxy, TestServer, eventually};
use zk_recipes_tests::{Result, alone, connect_with, is_pending, reconnected, soon};

/// Paths of this length put any of these tests far over the library's 128 KiB of watched paths.
fn path(n: usize) -> String {
    format!("/tree/{}/a-name-that-is-about-as-long-as-a-uuid-{n}", n % 100)
}

struct Bed {
    admin: Client,
    client: Client,
    proxy: Proxy,
    server: TestServer,
}

impl Bed {
    async fn new() -> Result<Self> {
        let server = TestServer::builder().jvm_flag("-Xmx1500m").start().await?;
        let (admin, proxy) = (Client::connect(server.connect_string()).await?, server.proxy()?);
        Ok(Self { admin, client: Client::connect(proxy.connect_string()).await?, proxy, server })
    }

    async fn write(
        &self,
        nodes: impl Iterator<Item = usize>,
        data: &[u8],
        at_once: usize,
    ) -> Result<()> {
        let writes =
            nodes.map(|n| self.admin.create(path(n), data).with_parents().or_set().into_future());
        Ok(stream::iter(writes).buffer_unordered(at_once).map_ok(drop).try_collect().await?)
    }

    /// Changes some of `count` nodes during a reconnect and during an expiry.
    async fn follow_through_outages<'a>(
        &self,
        count: usize,
        cache_of: impl Fn(usize) -> &'a Cache<String>,
    ) -> Result<()> {
        let guard = Mutex::new(&self.client, "/lock").lock().await?;
        let value =
            |n| cache_of(n).snapshot().get(path(n)).and_then(|entry| entry.value().cloned());
        let is_live = |n| cache_of(n).status() == Status::Live;
        eventually("all are loaded", async || (0..count).all(is_live)).await?;
        for (round, text) in ["reconnected", "expired"].into_iter().enumerate() {
            self.proxy.cut();
            self.write((0..count).step_by(997), text.as_bytes(), 100).await?;
            self.admin.delete(path(round + 1)).await?;
            if round == 1 {
                self.proxy.expire_sessions().await?;
            }
            self.proxy.heal();
            let is_right = |n| match n {
                _ if n % 997 == 0 => value(n).is_some_and(|value| value == text),
                _ if n <= round + 1 => value(n).is_none(),
                _ => value(n).is_some_and(|value| value == "first"),
            };
            eventually("all are right", async || (0..count).all(|n| is_live(n) && is_right(n)))
                .await?;
            assert_eq!(guard.is_held(), round == 0);
        }
        self.write([count - 1].into_iter(), b"last", 1).await?;
        Ok(eventually("it still follows", async || {
            value(count - 1).is_some_and(|value| value == "last")
        })
        .await?)
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tree_of_100_000_nodes_comes_through_outages() -> Result<()> {
    let _alone = alone().await;
    let bed = Bed::new().await?;
    bed.write(0..100_000, b"first", 1000).await?;
    let tree = TreeCache::new(&bed.client, "/tree")?;
    bed.follow_through_outages(100_000, |_| &tree).await?;
    assert_eq!(tree.snapshot().len(), 1 + 100 + 100_000 - 2);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn ten_thousand_node_caches_come_through_outages() -> Result<()> {
    let _alone = alone().await;
    let bed = Bed::new().await?;
    bed.write(0..10_000, b"first", 1000).await?;
    let caches =
        (0..10_000).map(|n| NodeCache::new(&bed.client, path(n))).collect::<Result<Vec<_>, _>>()?;
    bed.follow_through_outages(10_000, |n| &caches[n]).await
}

#[tokio::test(flavor = "multi_thread")]
async fn five_thousand_waiters_come_through_outages() -> Result<()> {
    const LOCKS: u64 = 5000;
    let _alone = alone().await;
    let bed = Bed::new().await?;
    let lock_all = |client: &Client| {
        let mutexes = (0..LOCKS as usize).map(|n| Mutex::new(client, path(n)));
        JoinSet::from_iter(mutexes.map(|mutex| async move { mutex.lock().await.unwrap() }))
    };
    let holders = lock_all(&bed.admin).join_all().await;
    let (guard, mut states) = (Mutex::new(&bed.client, "/lock").lock().await?, bed.client.states());
    let waiters = lock_all(&bed.client);
    // Each waiter watches its own node and the holder's, on each connection.
    let proxy = &bed.proxy;
    let until_watching = |times: u64| {
        eventually("all wait", async move || proxy.requests(Op::Get) > times * 2 * LOCKS)
    };
    until_watching(1).await?;
    bed.proxy.reset();
    reconnected(&mut states, ConnectionState::Suspended).await;
    until_watching(2).await?;
    assert!(guard.is_held());
    bed.proxy.expire_sessions().await?;
    until_watching(3).await?;

    assert!(holders.iter().all(|holder| holder.is_held()));
    drop(holders);
    assert!(soon(waiters.join_all()).await.iter().all(|guard| guard.is_held()));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn loading_500_nodes_of_nearly_1_mb_costs_no_lease() -> Result<()> {
    let _alone = alone().await;
    let bed = Bed::new().await?;
    bed.write(0..500, &vec![b'x'; 1_000_000], 4).await?;
    let guard = Mutex::new(&bed.client, "/lock").lock().await?;
    let tree: TreeCache = TreeCache::new(&bed.client, "/tree")?;
    soon(tree.ready()).await?;
    assert_eq!(
        tree.snapshot().iter().map(|entry| entry.value().unwrap().len()).sum::<usize>(),
        500_000_000
    );
    assert!(guard.is_held());
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_release_with_500_waiters_wakes_only_a_few() -> Result<()> {
    let _alone = alone().await;
    let Bed { server, .. } = &Bed::new().await?;
    let hosts = server.connect_string();
    // With this many, every waiter has a node.
    let clients =
        try_join_all((0..32).map(|_| connect_with(&hosts, Duration::from_secs(60)))).await?;
    let packets = async || {
        anyhow::Ok(
            server.counter("zk_packets_received").await?
                + server.counter("zk_packets_sent").await?,
        )
    };
    for kind in ["/mutex", "/write", "/semaphore"] {
        let mut waiters = JoinSet::new();
        for index in 0..501 {
            let client = clients[index % clients.len()].clone();
            waiters.spawn(async move {
                let guard: Box<dyn Send> = match kind {
                    "/mutex" => Box::new(Mutex::new(&client, kind).lock().await?),
                    "/write" => Box::new(RwLock::new(&client, kind).write().await?),
                    // Callers for one permit each would share nodes.
                    _ => Box::new(Semaphore::new(&client, kind, 2).acquire(2).await?),
                };
                anyhow::Ok(guard)
            });
        }
        let holder = waiters.join_next().await.unwrap()??;
        eventually("all wait", async || server.watched_paths(kind).await.unwrap().len() >= 501)
            .await?;
        assert!(is_pending(waiters.join_next()).await);
        try_join_all(clients.iter().map(Client::sync)).await?;

        let before = packets().await?;
        drop(holder);
        let next = soon(waiters.join_next()).await.unwrap()??;
        assert!(is_pending(waiters.join_next()).await);
        let cost = packets().await? - before;
        println!("{kind}: {cost} packets");
        // That leaves room for a ping and a heartbeat from each session. A herd would cost over 1,000.
        assert!(cost < 200, "{kind}: {cost} packets");
        waiters.shutdown().await;
        drop(next);
        eventually("all have left", async || clients[0].exists(kind).await.unwrap().is_none())
            .await?;
    }
    Ok(())
}
