//! Nothing is left behind, wherever a future is dropped and whichever reply is lost.

use std::any::Any;
use std::time::Duration;

use futures_util::future::try_join_all;
use zk_recipes::barrier::DoubleBarrier;
use zk_recipes::discovery::GroupMember;
use zk_recipes::leader::{LeaderLatch, LeaderSelector};
use zk_recipes::lock::{MultiLock, Mutex, Owner, ReentrantMutex, RwLock, Semaphore};
use zk_recipes::{Bytes, Client, CreateMode, ErrorKind};
use zk_recipes_testkit::{Op, eventually};
use zk_recipes_tests::{Result, Rig, cancel_at, kind, soon};

const RECIPES: usize = 9;

async fn acquire(recipe: usize, client: &Client, path: &str) -> zk_recipes::Result<Box<dyn Any>> {
    Ok(match recipe {
        0 => Box::new(Mutex::new(client, path).lock().await?),
        1 => Box::new(ReentrantMutex::new(client, path).lock(&Owner::new()).await?),
        2 => {
            let lock = RwLock::new(client, path);
            Box::new(lock.downgrade(lock.write().await?).await?)
        }
        3 => Box::new(Semaphore::new(client, path, 3).acquire(2).await?),
        4 => Box::new(
            MultiLock::new(client, [format!("{path}/a"), format!("{path}/b")]).lock().await?,
        ),
        5 => {
            let candidacy = LeaderLatch::new(client, path, "id").join()?;
            candidacy.leadership().await?;
            Box::new(candidacy)
        }
        6 => Box::new(LeaderSelector::new(client, path, "id").run(async |_| ()).await?),
        7 => Box::new(DoubleBarrier::new(client, path, 1).enter().await?),
        _ => Box::new(GroupMember::join(client, path, "id", Bytes::new()).await?),
    })
}

#[tokio::test]
async fn dropping_an_acquire_at_every_poll() -> Result<()> {
    let for_recipe = async |recipe| {
        let rig = Rig::new().await?;
        let client = rig.client().await?;
        for point in 0.. {
            let has_finished = cancel_at(point, acquire(recipe, &client, &rig.at("deep")))
                .await
                .transpose()?
                .is_some();
            rig.until_clean(&client)
                .await
                .map_err(|error| error.context(format!("recipe {recipe}, point {point}")))?;
            if has_finished {
                assert!(point > 2);
                break;
            }
        }
        anyhow::Ok(())
    };
    try_join_all((0..RECIPES).map(for_recipe)).await.map(drop)
}

#[tokio::test]
async fn losing_each_reply_in_turn() -> Result<()> {
    let for_recipe = async |recipe| {
        let rig = Rig::new().await?;
        let (client, proxy) = rig.proxied().await?;
        for skip in 0.. {
            proxy.lose_reply_after(skip);
            drop(soon(acquire(recipe, &client, &rig.at("deep"))).await?);
            let context = format!("recipe {recipe}, request {skip}");
            eventually(&context, async || rig.admin.exists(&rig.path).await.unwrap().is_none())
                .await?;
            let is_past_the_end = proxy.is_armed();
            proxy.disarm();
            rig.until_clean(&client).await?;
            if is_past_the_end {
                assert!(skip > 2);
                break;
            }
        }
        anyhow::Ok(())
    };
    try_join_all((0..RECIPES).map(for_recipe)).await.map(drop)
}

/// Two nodes for a waiter to wait behind, which nobody else watches.
async fn block(rig: &Rig) -> Result<Vec<String>> {
    let create =
        rig.admin.create(rig.at("lock-"), "").mode(CreateMode::EphemeralSequential).with_parents();
    let first = create.await?;
    Ok(vec![
        first,
        rig.admin.create(rig.at("lock-"), "").mode(CreateMode::EphemeralSequential).await?,
    ])
}

#[tokio::test]
async fn dropping_a_waiter_at_every_poll_or_losing_each_of_its_replies() -> Result<()> {
    let rig = Rig::new().await?;
    let (client, proxy) = rig.proxied().await?;
    let mutex = Mutex::new(&client, &rig.path);
    let (mut dropped, mut lost) = (0, 0);
    for (point, lose) in (0..16).flat_map(|point| [(point, false), (point, true)]) {
        let blockers = block(&rig).await?;
        let unblock = async {
            rig.until_watches(3).await.unwrap();
            for blocker in &blockers {
                rig.admin.delete(blocker).await.unwrap();
            }
            std::future::pending().await
        };
        if lose {
            proxy.lose_reply_after(point);
        }
        let attempt = cancel_at(if lose { usize::MAX } else { point }, mutex.lock());
        let outcome = tokio::select! { outcome = attempt => outcome, never = unblock => never };
        let is_granted = outcome.transpose()?.is_some();
        assert!(is_granted || !lose);
        dropped += usize::from(!is_granted);
        let only_blockers =
            async || rig.children(&rig.path).await.iter().all(|name| name.starts_with("lock-"));
        eventually("the waiter's node has gone", only_blockers).await?;
        lost += usize::from(lose && !proxy.is_armed());
        proxy.disarm();
        client.sync().await?;
        if rig.is_at_least((3, 5)).await? {
            rig.until_watches(0).await?;
        }
        rig.admin.delete(&rig.path).recursive().await?;
        rig.until_clean(&client).await?;
    }
    assert!(dropped > 2 && lost > 2, "{dropped} waiters were dropped and {lost} replies lost");
    Ok(())
}

#[tokio::test]
async fn waits_that_time_out_again_and_again() -> Result<()> {
    let rig = Rig::new().await?;
    let (client, proxy) = rig.proxied().await?;
    block(&rig).await?;
    let opened = proxy.connections_opened();
    for millis in (0..10).cycle().take(100) {
        assert_eq!(
            kind(Mutex::new(&client, &rig.path).lock_timeout(Duration::from_millis(millis)).await),
            ErrorKind::Timeout
        );
    }
    rig.until_children(&rig.path, 2).await?;
    // ZooKeeper 3.4 hangs up on a request to remove a watch, and keeps one for each blocker instead.
    rig.until_watches(if rig.is_at_least((3, 5)).await? { 0 } else { 2 }).await?;
    assert_eq!(proxy.connections_opened(), opened);
    Ok(())
}

#[tokio::test]
async fn panicking_while_holding() -> Result<()> {
    let rig = Rig::new().await?;
    let mutex = Mutex::new(&rig.admin, &rig.path);
    let holder =
        tokio::spawn(async move { mutex.run(async |_| -> () { panic!("on purpose") }).await });
    assert!(holder.await.unwrap_err().is_panic());
    rig.until_clean(&rig.admin).await
}

#[tokio::test]
async fn a_release_goes_on_until_it_is_confirmed() -> Result<()> {
    let rig = Rig::new().await?;
    let (client, proxy) = rig.proxied().await?;
    let mutex = Mutex::new(&client, &rig.path);
    let guard = mutex.lock().await?;
    proxy.lose_request(Op::Delete);
    guard.release().await?;
    assert!(!proxy.is_armed(), "nothing was lost");
    assert_eq!(rig.children(&rig.path).await, [""; 0]);

    let guard = mutex.lock().await?;
    let session = guard.session().id();
    proxy.cut();
    drop(guard);
    proxy.heal();
    rig.until_clean(&client).await?;
    assert_eq!(client.session().await?.id(), session);
    Ok(())
}

#[tokio::test]
async fn one_lock_or_semaphore_for_each_key() -> Result<()> {
    let rig = Rig::new().await?;
    for keys in Vec::from_iter(0..300).chunks(20) {
        let use_once = async |key| {
            Mutex::new(&rig.admin, rig.at(&format!("locks/{key}"))).lock().await?.release().await?;
            Semaphore::new(&rig.admin, rig.at(&format!("permits/{key}")), 2)
                .acquire(1)
                .await?
                .release()
                .await
        };
        try_join_all(keys.iter().map(use_once)).await?;
    }
    rig.until_clean(&rig.admin).await
}

#[tokio::test(start_paused = true)]
async fn a_lock_that_is_dropped_between_its_parent_and_its_node_leaves_no_parent() -> Result<()> {
    let tick = std::time::Duration::from_millis(10);
    let sim = zk_recipes_sim::Simulation::builder().container_check_interval(10 * tick).start()?;
    let process = sim.process("locker");
    let client = process.connect().await?;
    client.create("/keys", "").await?;
    for ticks in 0..40 {
        // The parent's create arrives some ticks before the node's.
        process.link().limit_bandwidth(1_000);
        let mutex = zk_recipes::lock::Mutex::new(&client, format!("/keys/{ticks}"));
        drop(tokio::time::timeout(ticks * tick, mutex.lock()).await);
        process.link().reset();
        process.link().heal();
        tokio::time::sleep(500 * tick).await;
        assert_eq!(sim.tree().children("/keys"), [""; 0]);
    }
    Ok(())
}
