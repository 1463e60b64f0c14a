pub mod java;
mod kazoo;

use std::time::Duration;

use futures_util::future::try_join_all;
use zk_recipes::ErrorKind;
use zk_recipes::counter::{AtomicCounter, CachedCounter, Count, SharedCount, SharedValue};
use zk_recipes_testkit::{Op, eventually};
use zk_recipes_tests::{Result, Rig, kind};

#[tokio::test]
async fn an_increment_whose_reply_is_lost_is_counted_once_or_reported() -> Result<()> {
    let rig = Rig::new().await?;
    let (client, proxy) = rig.proxied().await?;
    let counter = AtomicCounter::<i64>::new(&client, &rig.path);
    // An absent node proves nothing, as a peer may have deleted what the lost create made.
    proxy.lose_request(Op::Create);
    assert_eq!(kind(counter.increment().await), ErrorKind::OutcomeUnknown);
    assert_eq!(counter.increment().await?, 1);
    proxy.lose_request(Op::Set);
    assert_eq!(counter.increment().await?, 2);
    proxy.lose_reply(Op::Set);
    assert_eq!(kind(counter.increment().await), ErrorKind::OutcomeUnknown);
    assert_eq!(counter.get().await?, 3);
    Ok(())
}

#[tokio::test]
async fn rivals_under_lost_replies_count_each_success_exactly_once() -> Result<()> {
    let rig = Rig::new().await?;
    let rival = async |seed| {
        let (client, proxy) = rig.proxied().await?;
        let (counter, mut random) =
            (AtomicCounter::<i32>::new(&client, &rig.path), fastrand::Rng::with_seed(seed));
        let mut results = Vec::new();
        for _ in 0..25 {
            match random.u8(..6) {
                0 => proxy.lose_reply(Op::Set),
                1 => proxy.lose_request(Op::Set),
                _ => {}
            }
            results.push(zk_recipes::recipe::unless(
                ErrorKind::OutcomeUnknown,
                counter.increment().await,
            )?);
        }
        anyhow::Ok(results)
    };
    let mut certain: Vec<_> =
        try_join_all((0..4).map(rival)).await?.into_iter().flatten().flatten().collect();
    certain.sort_unstable();
    assert!(certain.is_sorted_by(|a, b| a < b) && certain.len() < 100, "{certain:?}");
    let total = AtomicCounter::<i32>::new(&rig.admin, &rig.path).get().await?;
    assert!((certain.len()..=100).contains(&total.try_into()?), "{total}");
    Ok(())
}

#[tokio::test]
async fn overflow_and_the_wrong_width_change_nothing() -> Result<()> {
    let rig = Rig::new().await?;
    let (wide, narrow) = (
        AtomicCounter::<i64>::new(&rig.admin, &rig.path),
        AtomicCounter::<i32>::new(&rig.admin, &rig.path),
    );
    assert!(!wide.compare_and_set(1, 5).await? && wide.compare_and_set(0, i64::MIN).await?);
    assert_eq!(kind(wide.decrement().await), ErrorKind::Overflow);
    assert_eq!(kind(narrow.increment().await), ErrorKind::BadData);
    assert_eq!(kind(narrow.set(1).await), ErrorKind::BadData);
    assert_eq!(kind(SharedCount::open(&rig.admin, &rig.path, 0).await), ErrorKind::BadData);
    assert_eq!(wide.get().await?, i64::MIN);
    Ok(())
}

#[tokio::test]
async fn a_shared_value_follows_a_node_that_is_created_anew() -> Result<()> {
    let rig = Rig::new().await?;
    let count = SharedCount::open(&rig.admin, &rig.path, 7).await?;
    let seen = SharedValue::<Count>::open(&rig.admin, &rig.path, 8).await?.get()?;
    assert_eq!(seen.value, Count(7));
    rig.admin.delete(&rig.path).await?;
    eventually("it is gone", async || count.get().is_err()).await?;
    rig.admin.create(&rig.path, Count(1)).await?;
    assert!(!count.try_set(&seen, 2).await?, "the version is the same, and the node is not");
    assert!(count.try_set(&count.get()?, 3).await?);
    assert_eq!(count.get()?.value, Count(3));
    Ok(())
}

#[tokio::test]
async fn a_seed_whose_reply_is_lost_is_not_stored_twice() -> Result<()> {
    let rig = Rig::new().await?;
    let (client, proxy) = rig.proxied().await?;
    rig.admin.create(&rig.path, "").await?;
    proxy.lose_reply(Op::Create);
    assert_eq!(SharedCount::open(&client, &rig.at("kept"), 7).await?.get()?.value, Count(7));
    assert!(!proxy.is_armed(), "nothing was lost");

    // The delay gives the peer time to come between the create and the reconnect.
    proxy.delay(Duration::from_millis(100));
    proxy.lose_reply(Op::Create);
    let path = &rig.at("deleted");
    let delete = async {
        eventually("it is made", async || rig.admin.exists(path).await.unwrap().is_some()).await?;
        proxy.cut();
        rig.admin.delete(path).await?;
        proxy.heal();
        anyhow::Ok(())
    };
    let (opened, deleted) = tokio::join!(SharedCount::open(&client, path, 7), delete);
    deleted?;
    assert_eq!(rig.admin.exists(path).await?, None, "{opened:?}");
    Ok(())
}

#[tokio::test]
async fn cached_numbers_are_unique_and_cost_one_write_for_each_block() -> Result<()> {
    let rig = Rig::new().await?;
    let (client, proxy) = rig.proxied().await?;
    let [near, far] = [&rig.admin, &client].map(|it| CachedCounter::<i64>::new(it, &rig.path, 10));
    let mut numbers = try_join_all((0..100).map(|n| [&near, &far][n % 2].next())).await?;
    numbers.sort();
    assert_eq!(numbers, Vec::from_iter(1..=100));
    assert_eq!(rig.admin.get(&rig.path).await?.stat.version, 9);

    proxy.lose_reply(Op::Set);
    let first = far.next().await?;
    assert!(!proxy.is_armed() && first > 100);
    proxy.cut();
    assert_eq!(far.next().await?, first + 1);
    assert_eq!(
        kind(CachedCounter::new(&client, &rig.path, 0).next().await),
        ErrorKind::InvalidInput
    );
    Ok(())
}
