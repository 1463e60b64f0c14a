//! Large nodes and many calls on a link that is slow or long.

use std::time::Duration;

use futures_util::future::try_join_all;
use zk_recipes::cache::{Status, TreeCache};
use zk_recipes::lock::Mutex;
use zk_recipes::{Client, ConnectionState};
use zk_recipes_testkit::{Direction, Op, eventually};
use zk_recipes_tests::{Result, Rig, SHORT_SESSION, soon};

const SLOW: u64 = 300_000;

async fn plant(rig: &Rig, count: usize, size: usize) -> Result<Vec<String>> {
    let paths: Vec<_> = (0..count).map(|index| rig.at(&format!("nodes/{index}"))).collect();
    for path in &paths {
        rig.admin.create(path, vec![7; size]).with_parents().await?;
    }
    Ok(paths)
}

/// A client that has reconnected is `Reconnected` from then on.
fn has_kept_its_connection(client: &Client) -> bool {
    client.state() == ConnectionState::Connected
}

#[tokio::test]
async fn a_write_that_takes_most_of_a_session_timeout_to_send_succeeds() -> Result<()> {
    let rig = Rig::new().await?;
    let (client, proxy) = rig.proxied_with(SHORT_SESSION).await?;
    let (guard, path) = (Mutex::new(&client, rig.at("lock")).lock().await?, rig.at("large"));
    client.create(&path, "").await?;
    proxy.limit_bandwidth(SLOW);
    assert_eq!(soon(client.set(&path, vec![7; 1_000_000])).await?.version, 1);
    assert_eq!(client.exists(&path).await?.unwrap().data_length, 1_000_000);
    assert_eq!(proxy.requests(Op::Set), 1);
    assert!(guard.is_held() && has_kept_its_connection(&client));
    Ok(())
}

#[tokio::test]
async fn a_fast_link_needs_an_extra_session_for_its_first_large_write_only() -> Result<()> {
    let rig = Rig::new().await?;
    let (client, proxy) = rig.proxied_with(Duration::from_secs(30)).await?;
    client.create(&rig.path, "").await?;
    let opened = proxy.connections_opened();
    try_join_all((0..10).map(|_| client.set(&rig.path, vec![7; 100_000]).into_future())).await?;
    assert_eq!(proxy.connections_opened(), opened + 1);
    Ok(())
}

#[tokio::test]
async fn a_cache_of_large_nodes_loads_on_one_connection_with_each_byte_sent_once() -> Result<()> {
    let rig = Rig::new().await?;
    plant(&rig, 20, 100_000).await?;
    let (client, proxy) = rig.proxied_with(SHORT_SESSION).await?;
    proxy.limit_bandwidth(SLOW);
    let cache: TreeCache = TreeCache::new(&client, rig.at("nodes"))?;
    soon(cache.ready()).await?;
    assert_eq!(cache.snapshot().len(), 21);
    eventually("it is live", async || cache.status() == Status::Live).await?;
    assert!(proxy.bytes(Direction::ToClient) < 2_500_000);
    Ok(())
}

#[tokio::test]
async fn many_reads_of_large_nodes_do_not_cost_a_hold_its_lease() -> Result<()> {
    let rig = Rig::new().await?;
    let paths = plant(&rig, 60, 30_000).await?;
    let (client, proxy) = rig.proxied_with(SHORT_SESSION).await?;
    let guard = Mutex::new(&client, rig.at("lock")).lock().await?;
    proxy.limit_bandwidth(SLOW);
    soon(try_join_all(paths.iter().map(|path| client.get(path)))).await?;
    assert!(guard.is_held() && has_kept_its_connection(&client));
    Ok(())
}
