//! Every public future can be spawned. A failure here is a compile error.

use std::time::Duration;

use zk_recipes::barrier::{Barrier, DoubleBarrier};
use zk_recipes::counter::{AtomicCounter, SharedCount};
use zk_recipes::discovery::{GroupMember, ServiceInstance, ServiceRegistry};
use zk_recipes::leader::{ActiveStandby, LeaderLatch, LeaderObserver};
use zk_recipes::lock::{MultiLock, Mutex, Owner, ReentrantMutex, RwLock, Semaphore};
use zk_recipes::queue::{IdQueue, Queue};
use zk_recipes::shard::{Shard, Shards, WorkerIds};
use zk_recipes::{Bytes, Client, Transaction};
use zk_recipes_tests::{Result, Rig};

async fn use_everything(hosts: String) -> Result<i64> {
    let (client, long) = (&Client::connect(hosts).await?, Duration::MAX);
    client.update("/text", |_| anyhow::Ok(String::new())).await?;
    client.set_acl("/text", &client.get_acl("/text").await?.value, None).await?;
    client.commit(Transaction::new()).await?;
    Mutex::new(client, "/mutex").lock_timeout(long).await?.commit(Transaction::new()).await?;
    Mutex::new(client, "/mutex").revoke().await?;
    ReentrantMutex::new(client, "/mutex")
        .lock_timeout(&Owner::new(), long)
        .await?
        .release()
        .await?;
    MultiLock::new(client, ["/mutex"]).run(async |_| ()).await?;
    let lock = RwLock::new(client, "/rw");
    lock.downgrade(lock.write_timeout(long).await?).await?.release().await?;
    Semaphore::new(client, "/semaphore", 1).run(async |_| ()).await?;
    LeaderLatch::new(client, "/latch", "id").join()?.resign().await?;
    LeaderObserver::new(client, "/latch").leader().await?;
    ActiveStandby::new(client, "/active", "id")
        .stand_by()
        .await?
        .activate()
        .await?
        .step_down()
        .await?;
    let queue = Queue::<String>::new(client, "/queue");
    queue.put("a").await?;
    queue.take_timeout(long).await?.ack_with(Transaction::new()).await?;
    queue.put("b").await?;
    queue.pop().await?;
    queue.put("b").await?;
    queue.take_timeout(Duration::ZERO).await?.ack().await?;
    queue.put("c").await?;
    queue.take().await?.fail("why").await?;
    tokio::try_join!(queue.try_take(), queue.peek())?;
    queue.consumer().run_until(async {}, async |_, _| anyhow::Ok(())).await?;
    IdQueue::<String>::new(client, "/ids").remove("id").await?;
    let shards = Shards::new(client, "/shards", 1);
    shards.change_count().await?;
    shards.run_until("id", async {}, async |shard: Shard| shard.draining().await).await?;
    shards.observer().owner(0).await?;
    WorkerIds::new(client, "/workers", 1).acquire_timeout(long).await?.release().await?;
    let registry = ServiceRegistry::new(client, "/services");
    registry.register(ServiceInstance::new("api", "a", 1)).await?.set_enabled(false).await?;
    tokio::try_join!(registry.instances("api"), registry.provider("api"))?;
    GroupMember::join(client, "/group", "id", Bytes::new()).await?.set(Bytes::new()).await?;
    Barrier::new(client, "/barrier").wait_timeout(long).await?;
    DoubleBarrier::new(client, "/double", 1).enter_timeout(long).await?.leave_timeout(long).await?;
    let count = SharedCount::open(client, "/count", 0).await?;
    count.try_set(&count.get()?, 1).await?;
    let counter = AtomicCounter::new(client, "/counter");
    counter.compare_and_set(0, 6).await?;
    let total = counter.increment().await?;
    client.close().await;
    Ok(total)
}

#[tokio::test]
async fn every_recipe_works_in_a_spawned_task_and_a_chroot() -> Result<()> {
    let rig = Rig::new().await?;
    assert_eq!(tokio::spawn(use_everything(rig.server.connect_string() + &rig.path)).await??, 7);
    Ok(())
}
