//! Many tasks that change one node.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use tokio::task::JoinSet;
use zk_recipes::ErrorKind;
use zk_recipes::counter::{AtomicCounter, Count, SharedCount};
use zk_recipes_sim::Simulation;
use zk_recipes_testkit::Op;
use zk_recipes_tests::{Result, Rig, cancel_at, kind, soon};

#[tokio::test(flavor = "multi_thread")]
async fn twenty_thousand_tasks_share_their_writes_and_each_gets_its_own_number() -> Result<()> {
    let rig = Rig::new().await?;
    let (client, proxy) = rig.proxied().await?;
    proxy.delay(Duration::from_millis(5));
    let mut tasks = JoinSet::new();
    for _ in 0..20_000 {
        let counter = AtomicCounter::<i64>::new(&client, &rig.path);
        tasks.spawn(async move { counter.increment().await });
    }
    let numbers: BTreeSet<_> =
        soon(tasks.join_all()).await.into_iter().collect::<Result<_, _>>()?;
    assert_eq!(numbers, (1..=20_000).collect());
    let requests: u64 = [Op::Get, Op::Set, Op::Create].map(|op| proxy.requests(op)).iter().sum();
    assert!(requests < 2_000, "{requests} requests");
    Ok(())
}

#[tokio::test]
async fn an_overflow_or_a_cancelled_call_fails_no_other() -> Result<()> {
    let rig = Rig::new().await?;
    let counter = &AtomicCounter::<i32>::new(&rig.admin, &rig.path);
    counter.set(10).await?;
    let results = join_all([1, i32::MAX, 2].map(|delta| counter.add(delta))).await;
    assert_eq!(kind(results[1].clone()), ErrorKind::Overflow);
    assert!(results[0].is_ok() && results[2].is_ok() && counter.get().await? == 13);

    for point in 0..8 {
        counter.set(0).await?;
        let (_, kept) = tokio::join!(cancel_at(point, counter.add(100)), counter.increment());
        assert!([1, 101].contains(&kept?), "point {point}");
    }
    Ok(())
}

#[tokio::test]
async fn tasks_that_update_a_shared_value_do_not_compete() -> Result<()> {
    let rig = Rig::new().await?;
    let (client, proxy) = rig.proxied().await?;
    let shared = SharedCount::open(&client, &rig.path, 0).await?;
    try_join_all((0..500).map(|_| shared.update(|Count(count)| Count(count + 1)))).await?;
    assert_eq!(shared.get()?.value, Count(500));
    assert!(proxy.requests(Op::Set) <= 50, "{} writes", proxy.requests(Op::Set));
    Ok(())
}

#[tokio::test]
async fn a_version_that_was_known_is_not_taken_for_that_of_a_new_node() -> Result<()> {
    let rig = Rig::new().await?;
    let counter = AtomicCounter::<i64>::new(&rig.client().await?, &rig.path);
    for _ in 0..20 {
        counter.increment().await?;
        rig.admin.delete(&rig.path).await?;
        rig.admin.create(&rig.path, Count(1000_i64)).await?;
        assert_eq!(counter.increment().await?, 1001);
        rig.admin.delete(&rig.path).await?;
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_client_that_never_pauses_reads_once_for_each_write_and_lets_a_rival_in() -> Result<()> {
    let sim = Simulation::start()?;
    let (busy, rival) = (sim.process("busy"), sim.process("rival"));
    [&busy, &rival].iter().for_each(|process| process.link().delay(Duration::from_millis(1)));
    let counter = AtomicCounter::<i64>::new(&busy.connect().await?, "/count");
    let before = busy.traffic().requests;
    for _ in 0..1_000 {
        counter.increment().await?;
    }
    assert!(busy.traffic().requests - before < 2_050, "{:?}", busy.traffic());

    busy.spawn(async move { while counter.increment().await.is_ok() {} });
    let counter = AtomicCounter::<i64>::new(&rival.connect().await?, "/count");
    for _ in 0..50 {
        soon(counter.increment()).await?;
    }
    assert!(rival.traffic().writes < 50 * 10, "{:?}", rival.traffic());
    Ok(())
}
