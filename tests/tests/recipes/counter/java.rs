//! Counters and values that are shared with real Curator.
//! The public functions are steps of a test in `across::java`.

use futures_util::future::try_join_all;
use zk_recipes::counter::{AtomicCounter, CachedCounter, Count, SharedCount, SharedValue};
use zk_recipes_testkit::eventually;
use zk_recipes_tests::{Peer, Result, Rig};

use crate::curator::with_curator;

#[tokio::test]
async fn counters_and_values_mean_the_same_in_both() -> Result<()> {
    let (rig, mut java) = with_curator().await?;
    let long = AtomicCounter::<i64>::new(&rig.admin, rig.at("long"));
    long.set(1 << 40).await?;
    java.tell(format!("add-long {} 200", rig.at("long"))).await?;
    eventually("Java has begun", async || long.get().await.unwrap() > 1 << 40).await?;
    try_join_all((0..50).map(|_| long.increment())).await?;
    java.answer().await?;
    assert_eq!(
        java.ask(format!("add-long {} 0", rig.at("long"))).await?,
        ((1_i64 << 40) + 250).to_string()
    );

    let int = AtomicCounter::<i32>::new(&rig.admin, rig.at("int"));
    int.add(-2).await?;
    assert_eq!(java.ask(format!("add-int {} 260", rig.at("int"))).await?, "258");
    assert_eq!(int.get().await?, 258);

    let count = SharedCount::open(&rig.admin, &rig.at("count"), 4).await?;
    let value = SharedValue::<String>::open(&rig.admin, &rig.at("value"), "rust").await?;
    assert_eq!(java.ask(format!("swap-count {} -5", rig.at("count"))).await?, "4");
    assert_eq!(java.ask(format!("swap-value {} java", rig.at("value"))).await?, "rust");
    let has_followed =
        async || count.get().unwrap().value == Count(-5) && value.get().unwrap().value == "java";
    Ok(eventually("both copies follow", has_followed).await?)
}

#[tokio::test]
async fn blocks_of_numbers_are_shared() -> Result<()> {
    let rig = Rig::new().await?;
    let mut java = Peer::curator(&rig.server.connect_string()).await?;
    let ids = CachedCounter::<i64>::new(&rig.admin, &rig.path, 2);
    assert_eq!(ids.next().await?, 1);
    assert_eq!(java.ask(format!("next-cached {} 10", rig.path)).await?, "3");
    assert_eq!([ids.next().await?, ids.next().await?], [2, 13]);
    Ok(())
}

pub async fn counter(rig: &Rig, java: &mut [Peer; 2]) -> Result<()> {
    let path = &rig.at("counter");
    let counter = AtomicCounter::<i64>::new(&rig.admin, path);
    let other = AtomicCounter::<i64>::new(&rig.client().await?, path);
    for java in java.iter_mut() {
        java.tell(format!("add-long {path} 100")).await?;
    }
    eventually("Java has begun", async || counter.get().await.unwrap() > 0).await?;
    for _ in 0..50 {
        tokio::try_join!(counter.increment(), other.increment())?;
    }
    try_join_all(java.iter_mut().map(Peer::answer)).await?;
    assert_eq!(counter.get().await?, 300);
    Ok(())
}

pub async fn shared_values(rig: &Rig, [one, two]: &mut [Peer; 2]) -> Result<()> {
    let (count_path, value_path) = (&rig.at("count"), &rig.at("value"));
    let count = SharedCount::open(&rig.admin, count_path, 1).await?;
    let value = SharedValue::<String>::open(&rig.client().await?, value_path, "a").await?;
    let stale = count.get()?;
    assert_eq!(one.ask(format!("swap-count {count_path} 2")).await?, "1");
    assert_eq!(two.ask(format!("swap-count {count_path} 3")).await?, "2");
    assert!(!count.try_set(&stale, 9).await?);
    assert_eq!(one.ask(format!("swap-value {value_path} b")).await?, "a");
    value.set("c").await?;
    assert_eq!(two.ask(format!("swap-value {value_path} d")).await?, "c");
    let has_followed =
        async || count.get().unwrap().value == Count(3) && value.get().unwrap().value == "d";
    Ok(eventually("both copies follow", has_followed).await?)
}
