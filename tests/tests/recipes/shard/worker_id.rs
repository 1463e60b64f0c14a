use std::time::Duration;

use futures_util::future::try_join_all;
use zk_recipes::shard::WorkerIds;
use zk_recipes::{ErrorKind, Transaction};
use zk_recipes_tests::{Result, Rig, SHORT_SESSION, cancel_at, is_pending, kind, soon};

#[tokio::test]
async fn the_lowest_free_number_is_given_and_a_full_range_is_waited_for() -> Result<()> {
    let rig = Rig::new().await?;
    let ids = WorkerIds::new(&rig.admin, &rig.path, 3);
    let (zero, one, two) = (ids.acquire().await?, ids.acquire().await?, ids.acquire().await?);
    assert_eq!([zero.number(), one.number(), two.number()], [0, 1, 2]);
    assert!(ids.try_acquire().await?.is_none());
    for limit in [0, 20].map(Duration::from_millis) {
        assert_eq!(kind(ids.acquire_timeout(limit).await), ErrorKind::Timeout);
    }

    let (other, old) = (WorkerIds::new(&rig.client().await?, &rig.path, 3), one.hold());
    let mut waiting = tokio::spawn(async move { other.acquire().await });
    assert!(is_pending(&mut waiting).await);
    one.release().await?;
    let again = soon(waiting).await??;
    assert!(again.number() == 1 && again.fencing_token() > old.fencing_token());
    assert_eq!(kind(old.commit(Transaction::new()).await), ErrorKind::HoldLost);

    drop((two, zero));
    assert_eq!(ids.try_acquire().await?.unwrap().number(), 0);
    assert_eq!(
        kind(WorkerIds::new(&rig.admin, &rig.path, 0).acquire().await),
        ErrorKind::InvalidInput
    );
    Ok(())
}

#[tokio::test]
async fn processes_that_start_together_get_different_numbers() -> Result<()> {
    let rig = Rig::new().await?;
    let clients = try_join_all((0..4).map(|_| rig.client())).await?;
    let ids: Vec<_> = clients.iter().map(|client| WorkerIds::new(client, &rig.path, 20)).collect();
    let held = soon(try_join_all(ids.iter().cycle().take(20).map(WorkerIds::acquire))).await?;
    let mut numbers: Vec<_> = held.iter().map(|id| id.number()).collect();
    numbers.sort_unstable();
    assert_eq!(numbers, Vec::from_iter(0..20));
    Ok(())
}

#[tokio::test]
async fn a_holder_that_is_cut_off_has_lost_its_number_before_another_gets_it() -> Result<()> {
    let rig = Rig::new().await?;
    let (client, proxy) = rig.proxied_with(SHORT_SESSION).await?;
    let old = WorkerIds::new(&client, &rig.path, 1).acquire().await?;
    proxy.silence();
    let new = soon(WorkerIds::new(&rig.admin, &rig.path, 1).acquire()).await?;
    assert!(!old.is_held() && new.fencing_token() > old.fencing_token());
    Ok(())
}

#[tokio::test]
async fn a_dropped_acquire_or_a_lost_reply_leaves_nothing() -> Result<()> {
    let rig = Rig::new().await?;
    let (client, proxy) = rig.proxied().await?;
    let ids = WorkerIds::new(&client, &rig.path, 8);
    for point in 0.. {
        let has_finished = cancel_at(point, ids.acquire()).await.transpose()?.is_some();
        rig.until_clean(&client).await?;
        if has_finished {
            break;
        }
    }
    for skip in 0.. {
        proxy.lose_reply_after(skip);
        assert_eq!(soon(ids.acquire()).await?.number(), 0);
        let is_past_the_end = proxy.is_armed();
        proxy.disarm();
        rig.until_clean(&client).await?;
        if is_past_the_end {
            break;
        }
    }
    Ok(())
}
