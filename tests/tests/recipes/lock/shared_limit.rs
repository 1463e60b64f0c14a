//! A semaphore whose limit is a `SharedCount`.

use zk_recipes::ErrorKind;
use zk_recipes::counter::SharedCount;
use zk_recipes::lock::Semaphore;
use zk_recipes_tests::{Result, Rig, is_pending, kind, soon};

#[tokio::test]
async fn raising_the_count_lets_a_waiter_in_and_lowering_it_takes_no_permit_away() -> Result<()> {
    let rig = Rig::new().await?;
    let count = SharedCount::open(&rig.admin, &rig.at("count"), 1).await?;
    let client = rig.client().await?;
    let semaphore = Semaphore::with_shared_limit(&client, rig.at("permits"), rig.at("count"));
    let first = semaphore.acquire(1).await?;
    let mut waiting = Box::pin(semaphore.acquire(2));
    assert!(is_pending(&mut waiting).await);
    count.set(3).await?;
    let second = soon(waiting).await?;

    count.set(2).await?;
    first.release().await?;
    assert!(second.is_held() && semaphore.try_acquire(1).await?.is_none());
    second.release().await?;
    assert!(semaphore.try_acquire(2).await?.is_some());
    count.set(-1).await?;
    assert!(semaphore.try_acquire(1).await?.is_none());
    Ok(())
}

#[tokio::test]
async fn a_count_that_is_absent_or_is_no_count_is_an_error() -> Result<()> {
    let rig = Rig::new().await?;
    let semaphore = Semaphore::with_shared_limit(&rig.admin, rig.at("permits"), rig.at("count"));
    assert_eq!(kind(semaphore.acquire(1).await), ErrorKind::NoNode);
    rig.admin.create(rig.at("count"), "3").with_parents().await?;
    assert_eq!(kind(semaphore.acquire(1).await), ErrorKind::BadData);
    rig.until_children(&rig.at("permits/leases"), 0).await
}
