//! Locks that are shared with real Curator.
//! The public functions are steps of a test in `across::java`.

use futures_util::future::try_join_all;
use zk_recipes::lock::{Mutex, Revocable, RwLock, Semaphore};
use zk_recipes_tests::{Peer, Result, Rig, is_pending, soon};

use super::lock;
use crate::curator::{BRIEFLY, PATIENTLY, queue, with_curator};

#[tokio::test]
async fn every_lock_excludes_its_counterpart_in_both_directions() -> Result<()> {
    let (rig, mut java) = with_curator().await?;
    let same = ["mutex", "reentrant", "write", "semaphore", "multi"].map(|kind| (kind, kind));
    for (ours, theirs) in same.into_iter().chain([("read", "write"), ("write", "read")]) {
        let path = &rig.at(&format!("{ours}-{theirs}"));
        let guard = lock(ours, &rig.admin, path).await?;
        assert_eq!(java.ask(format!("lock {path} {theirs} {BRIEFLY}")).await?, "false", "{path}");
        java.tell(format!("lock {path} {theirs} {PATIENTLY}")).await?;
        assert!(is_pending(java.answer()).await);
        drop(guard);
        assert_eq!(java.answer().await?, "true");

        let mut waiter = Box::pin(lock(ours, &rig.admin, path));
        assert!(is_pending(&mut waiter).await, "{path}");
        java.ask(format!("release {path}")).await?;
        soon(waiter).await?;
    }
    Ok(())
}

#[tokio::test]
async fn readers_permits_downgrades_and_revocations_are_shared() -> Result<()> {
    let (rig, mut java) = with_curator().await?;
    let path = &rig.at("rw");
    let lock = RwLock::new(&rig.admin, path);
    let writing = lock.write().await?;
    java.tell(format!("lock {path} write {PATIENTLY}")).await?;
    rig.until_children(path, 2).await?;
    let reading = lock.downgrade(writing).await?;
    assert!(is_pending(java.answer()).await);
    drop(reading);
    assert_eq!(java.answer().await?, "true");
    java.ask(format!("release {path}")).await?;
    let _reading = lock.read().await?;
    assert_eq!(java.ask(format!("lock {path} read {PATIENTLY}")).await?, "true");

    let path = &rig.at("permits");
    let semaphore = Semaphore::new(&rig.admin, path, 3);
    assert_eq!(java.ask(format!("permit {path} 3 {PATIENTLY}")).await?, "true");
    assert!(semaphore.try_acquire(3).await?.is_none());
    let _two = semaphore.acquire(2).await?;
    assert_eq!(java.ask(format!("permit {path} 3 {BRIEFLY}")).await?, "false");

    let mutex = Mutex::new(&rig.admin, rig.at("revoked"));
    let (path, guard) = (mutex.path(), mutex.lock().await?);
    java.ask(format!("revoke {path}")).await?;
    soon(guard.revocation()).await?;
    drop(guard);
    java.ask(format!("lock {path} revocable {PATIENTLY}")).await?;
    assert!(mutex.revoke().await?);
    assert_eq!(java.ask(format!("revoked {path}")).await?, "true");
    Ok(())
}

#[tokio::test]
async fn workers_in_both_languages_lose_no_update() -> Result<()> {
    let (rig, mut java) = with_curator().await?;
    let (path, counter) =
        (&rig.at("lock"), &rig.admin.create(rig.at("count"), "0").with_parents().await?);
    let gate = Mutex::new(&rig.admin, path).lock().await?;
    java.tell(format!("count-under-lock {path} {counter} 100")).await?;
    rig.until_children(path, 3).await?;
    drop(gate);
    let worker = async |_| {
        let client = rig.client().await?;
        for _ in 0..100 {
            let _guard = Mutex::new(&client, path).lock().await?;
            let count: u32 = client.get_as::<String>(counter).await?.value.parse()?;
            client.set(counter, (count + 1).to_string()).await?;
        }
        anyhow::Ok(())
    };
    try_join_all((0..2).map(worker)).await?;
    java.answer().await?;
    assert_eq!(rig.admin.get(counter).await?.value, "400");
    Ok(())
}

/// Java holds, and Rust, Java and Rust wait in that order.
pub async fn exclusive_lock(rig: &Rig, [first, third]: &mut [Peer; 2], kind: &str) -> Result<()> {
    let path = &rig.at(kind);
    let line = &if kind == "multi" { format!("{path}/a") } else { path.clone() };
    let [mut second, mut fourth] = [(); 2].map(|()| Box::pin(lock(kind, &rig.admin, path)));
    assert_eq!(first.ask(format!("lock {path} {kind} {PATIENTLY}")).await?, "true");
    queue(rig, &mut second, line, 2).await?;
    third.tell(format!("lock {path} {kind} {PATIENTLY}")).await?;
    queue(rig, third.answer(), line, 3).await?;
    queue(rig, &mut fourth, line, 4).await?;

    first.ask(format!("release {path}")).await?;
    let guard = soon(second).await?;
    assert_eq!(tokio::join!(is_pending(third.answer()), is_pending(&mut fourth)), (true, true));
    drop(guard);
    assert_eq!(third.answer().await?, "true");
    assert!(is_pending(&mut fourth).await);
    third.ask(format!("release {path}")).await?;
    soon(fourth).await.map(drop)
}

/// A reader in each language holds, and a Java writer and then a Rust reader wait.
pub async fn read_write_lock(rig: &Rig, [reader, writer]: &mut [Peer; 2]) -> Result<()> {
    let path = &rig.at("read-write");
    let lock = RwLock::new(&rig.admin, path);
    assert_eq!(reader.ask(format!("lock {path} read {PATIENTLY}")).await?, "true");
    let reading = soon(lock.read()).await?;
    writer.tell(format!("lock {path} write {PATIENTLY}")).await?;
    queue(rig, writer.answer(), path, 3).await?;
    let mut last = Box::pin(lock.read());
    queue(rig, &mut last, path, 4).await?;

    drop(reading);
    assert!(is_pending(writer.answer()).await);
    reader.ask(format!("release {path}")).await?;
    assert_eq!(writer.answer().await?, "true");
    assert!(is_pending(&mut last).await);
    writer.ask(format!("release {path}")).await?;
    Ok(soon(last).await.map(drop)?)
}

/// Each language holds one of two permits, and Java and then Rust wait.
pub async fn semaphore(rig: &Rig, [holder, waiter]: &mut [Peer; 2]) -> Result<()> {
    let path = &rig.at("semaphore");
    let semaphore = Semaphore::new(&rig.admin, path, 2);
    assert_eq!(holder.ask(format!("permit {path} 2 {PATIENTLY}")).await?, "true");
    let permit = soon(semaphore.acquire(1)).await?;
    waiter.tell(format!("permit {path} 2 {PATIENTLY}")).await?;
    queue(rig, waiter.answer(), &format!("{path}/leases"), 3).await?;
    let mut last = Box::pin(semaphore.acquire(1));
    queue(rig, &mut last, &format!("{path}/locks"), 2).await?;

    drop(permit);
    assert_eq!(waiter.answer().await?, "true");
    assert!(is_pending(&mut last).await && semaphore.try_acquire(1).await?.is_none());
    holder.ask(format!("release {path}")).await?;
    Ok(soon(last).await.map(drop)?)
}
