use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use futures_util::future::try_join_all;
use zk_recipes::lock::{MultiLock, Mutex, Owner, ReentrantMutex, Revocable, RwLock, Semaphore};
use zk_recipes::{CreateMode, ErrorKind, LossReason};
use zk_recipes_tests::{Result, Rig, is_pending, kind, soon};

#[tokio::test]
async fn an_owner_reenters_and_its_last_guard_releases() -> Result<()> {
    let rig = Rig::new().await?;
    let (one, same) =
        (ReentrantMutex::new(&rig.admin, &rig.path), ReentrantMutex::new(&rig.admin, &rig.path));
    let (owner, stranger) = (Owner::new(), Owner::new());
    let (outer, inner) =
        soon(async { tokio::try_join!(one.lock(&owner), same.lock(&owner)) }).await?;
    assert_eq!(rig.children(&rig.path).await.len(), 1);
    outer.release().await?;
    assert!(inner.is_held() && one.try_lock(&stranger).await?.is_none());
    inner.release().await?;

    let guard = one.try_lock(&stranger).await?.unwrap();
    rig.admin.delete(guard.nodes().next().unwrap()).await?;
    soon(guard.lost()).await;
    assert_eq!(kind(one.lock(&stranger).await), ErrorKind::HoldLost);
    drop(guard);
    assert!(one.lock(&stranger).await?.is_held());
    Ok(())
}

#[tokio::test]
async fn writer_reader_writer_reader_are_granted_in_that_order() -> Result<()> {
    let rig = Rig::new().await?;
    let lock = RwLock::new(&rig.admin, &rig.path);
    let first = lock.write().await?;
    let mut readers = Box::pin(async { tokio::try_join!(lock.read(), lock.read()) });
    let (mut writer, mut last) = (Box::pin(lock.write()), Box::pin(lock.read()));
    assert!(
        is_pending(&mut readers).await
            && is_pending(&mut writer).await
            && is_pending(&mut last).await
    );

    drop(first);
    let (one, two) = soon(readers).await?;
    let holders: Vec<_> = lock.contenders().await?.iter().map(|it| it.is_holder).collect();
    assert_eq!(holders, [true, true, false, false]);
    drop(two);
    assert!(is_pending(&mut writer).await && is_pending(&mut last).await);
    drop(one);
    let writer = soon(writer).await?;
    assert!(is_pending(&mut last).await);
    drop(writer);
    assert!(soon(last).await?.is_held());
    Ok(())
}

#[tokio::test]
async fn a_downgrade_keeps_a_queued_writer_out() -> Result<()> {
    let rig = Rig::new().await?;
    let lock = RwLock::new(&rig.admin, &rig.path);
    let (writing, rival) = (lock.write().await?, RwLock::new(&rig.client().await?, &rig.path));
    let mut writer = tokio::spawn(async move { rival.write().await });
    rig.until_watches(2).await?;
    assert!(is_pending(&mut writer).await);

    let reading = lock.downgrade(writing).await?;
    assert!(is_pending(&mut writer).await);
    drop(reading);
    let foreign = soon(writer).await??;
    assert_eq!(kind(lock.downgrade(foreign).await), ErrorKind::InvalidInput);
    Ok(())
}

#[tokio::test]
async fn callers_that_each_want_several_permits_neither_deadlock_nor_exceed_the_limit() -> Result<()>
{
    let rig = Rig::new().await?;
    let (taken, most) = (&AtomicUsize::new(0), &AtomicUsize::new(0));
    let caller = async |permits| {
        let semaphore = Semaphore::new(&rig.client().await?, &rig.path, 4);
        for _ in 0..10 {
            let _guard = semaphore.acquire(permits).await?;
            most.fetch_max(taken.fetch_add(permits, SeqCst) + permits, SeqCst);
            for _ in 0..10 {
                rig.admin.sync().await?;
            }
            taken.fetch_sub(permits, SeqCst);
        }
        anyhow::Ok(())
    };
    soon(try_join_all([3, 3, 2, 1, 4].map(caller))).await?;
    assert_eq!(most.load(SeqCst), 4);
    Ok(())
}

#[tokio::test]
async fn tries_get_exactly_the_free_permits() -> Result<()> {
    let rig = Rig::new().await?;
    let semaphore = Semaphore::new(&rig.admin, &rig.path, 3);
    let mut guards = try_join_all((0..6).map(|_| semaphore.try_acquire(1))).await?;
    guards.retain(Option::is_some);
    assert_eq!(guards.len(), 3);

    let mut waiter = Box::pin(semaphore.acquire(2));
    tokio::select! {
        _ = &mut waiter => unreachable!("no permit is free"),
        queued = rig.until_children(&rig.path, 2) => queued?,
    }
    assert!(is_pending(&mut waiter).await);
    guards.pop();
    assert!(semaphore.try_acquire(1).await?.is_none(), "the waiter comes first");
    guards.pop();
    assert_eq!(soon(waiter).await?.nodes().count(), 2);
    Ok(())
}

#[tokio::test]
async fn peers_that_disagree_on_the_limit_are_told() -> Result<()> {
    let rig = Rig::new().await?;
    let _permit = Semaphore::new(&rig.admin, &rig.path, 2).acquire(1).await?;
    for limit in [1, 3] {
        let other = Semaphore::new(&rig.admin, &rig.path, limit);
        assert_eq!(kind(other.try_acquire(1).await), ErrorKind::Conflict);
        assert!(other.acquire(1).await.unwrap_err().to_string().contains("with a limit of 2"));
        assert_eq!(kind(other.acquire(4).await), ErrorKind::InvalidInput);
    }
    assert_eq!(
        Semaphore::contenders_at(&rig.admin, &rig.path).await?[0].identity,
        rig.admin.identity()
    );
    Ok(())
}

#[tokio::test]
async fn opposite_orders_of_a_multi_lock_do_not_deadlock() -> Result<()> {
    let rig = Rig::new().await?;
    let caller = async |names: [&str; 3]| {
        let lock = MultiLock::new(&rig.client().await?, names.map(|name| rig.at(name)));
        for _ in 0..30 {
            assert_eq!(lock.lock().await?.nodes().count(), 2);
        }
        anyhow::Ok(())
    };
    soon(try_join_all([["a", "b", "a"], ["b", "a", "b"]].map(caller))).await.map(drop)
}

#[tokio::test]
async fn a_multi_lock_is_all_or_nothing() -> Result<()> {
    let rig = Rig::new().await?;
    let (a, b) = (Mutex::new(&rig.admin, rig.at("a")), Mutex::new(&rig.admin, rig.at("b")));
    let (both, blocker) = (MultiLock::new(&rig.admin, [a.path(), b.path()]), b.lock().await?);
    assert!(both.try_lock().await?.is_none() && a.try_lock().await?.is_some());

    // It loses its first lock to a rival while it waits for the second.
    let mut waiter = tokio::spawn(async move { both.lock().await });
    rig.until_children(b.path(), 2).await?;
    rig.admin.delete(&a.contenders().await?[0].node).await?;
    let rival = a.lock().await?;
    drop(blocker);
    assert!(is_pending(&mut waiter).await);
    drop(rival);

    let guard = soon(waiter).await??;
    assert!(guard.fencing_token(a.path()) < guard.fencing_token(b.path()));
    rig.admin.delete(guard.nodes().last().unwrap()).await?;
    assert_eq!(soon(guard.lost()).await, LossReason::NodeDeleted);
    Ok(())
}

#[tokio::test]
async fn a_revocation_reaches_every_holder_and_releases_nothing() -> Result<()> {
    let rig = Rig::new().await?;
    let lock = RwLock::new(&rig.admin, &rig.path);
    assert!(!lock.revoke().await?);
    let (one, two) = (lock.read().await?, lock.read().await?);
    assert!(is_pending(one.revocation()).await);
    assert!(soon(async { tokio::try_join!(one.revocation(), lock.revoke()) }).await?.1);
    soon(two.revocation()).await?;
    assert!(one.is_held() && two.is_held());
    Ok(())
}

#[tokio::test]
async fn a_try_does_not_wait_out_a_caller_that_died_in_the_gate() -> Result<()> {
    let rig = Rig::new().await?;
    let _stuck = Mutex::new(&rig.admin, rig.at("locks")).lock().await?;
    assert!(Semaphore::new(&rig.admin, &rig.path, 1).try_acquire(1).await?.is_none());
    Ok(())
}

#[tokio::test]
async fn tries_on_a_slow_link_get_exactly_the_free_permits() -> Result<()> {
    let rig = Rig::new().await?;
    let (client, proxy) = rig.proxied().await?;
    proxy.delay(Duration::from_millis(5));
    for (limit, granted) in [(1000, 100), (60, 60)] {
        let semaphore = Semaphore::new(&client, rig.at(&limit.to_string()), limit);
        let guards = try_join_all((0..100).map(|_| semaphore.try_acquire(1))).await?;
        assert_eq!(guards.iter().flatten().count(), granted);
    }
    Ok(())
}

#[tokio::test]
async fn a_try_passes_a_caller_that_died_in_the_gate_if_there_is_room_for_both() -> Result<()> {
    let rig = Rig::new().await?;
    let _stuck = Mutex::new(&rig.admin, rig.at("locks")).lock().await?;
    assert!(Semaphore::new(&rig.admin, &rig.path, 2).try_acquire(1).await?.is_some());
    Ok(())
}

#[tokio::test]
async fn a_revocation_writes_only_to_the_nodes_of_locks() -> Result<()> {
    let rig = Rig::new().await?;
    for name in ["latch/_c_1-latch-", "foreign/n_"] {
        let node = rig.admin.create(rig.at(name), "10.0.0.1");
        let node = node.mode(CreateMode::EphemeralSequential).with_parents().await?;
        let parent = zk_recipes::path::split(&node).0;
        assert!(!Mutex::new(&rig.admin, parent).revoke().await?);
        assert!(!RwLock::new(&rig.admin, parent).revoke().await?);
        assert_eq!(rig.admin.get(&node).await?.stat.version, 0);
    }
    Ok(())
}

#[tokio::test]
async fn every_lock_runs_work_under_its_identity_and_takes_zero_for_one_try() -> Result<()> {
    let rig = Rig::new().await?;
    let client = &rig.admin;
    macro_rules! check {
        ($lock:expr, $run:ident($($owner:expr)?), $limited:ident($($argument:expr)?)) => {
            let lock = $lock.with_identity("job 7");
            let work = |_| async {
                assert_eq!(kind(lock.$limited($($argument,)? Duration::ZERO).await), ErrorKind::Timeout);
                lock.contenders().await
            };
            let seen = lock.$run($($owner,)? work).await??;
            assert!(seen[0].is_holder && seen[0].identity == "job 7" && seen.len() == 1, "{seen:?}");
            assert!(lock.$limited($($argument,)? Duration::ZERO).await?.is_held());
        };
    }
    check!(Mutex::new(client, rig.at("a")), run(), lock_timeout());
    check!(
        ReentrantMutex::new(client, rig.at("b")),
        run(&Owner::new()),
        lock_timeout(&Owner::new())
    );
    check!(RwLock::new(client, rig.at("c")), run_read(), write_timeout());
    check!(RwLock::new(client, rig.at("d")), run_write(), read_timeout());
    check!(MultiLock::new(client, [rig.at("e")]), run(), lock_timeout());
    check!(Semaphore::new(client, rig.at("f"), 1), run(), acquire_timeout(1));
    Ok(())
}
