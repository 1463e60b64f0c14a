//! Real worker processes on three servers, under random faults. `scripts/chaos` sets the length and seed.

mod cluster;
mod shards;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use serde_json::{Value, json};
use tokio::time::sleep;
use zk_recipes::recipe::unless;
use zk_recipes::{Client, ErrorKind};
use zk_recipes_testkit::eventually;
use zk_recipes_tests::history::{CAPACITY, SHARDS, Sighting, WORKER_IDS, late_writes, violations};
use zk_recipes_tests::{Peer, Result, alone};

use self::cluster::Cluster;

const WORKERS: usize = 4;

/// The resources whose holders make fenced writes.
fn fenced() -> impl Iterator<Item = String> {
    let (shards, ids) = (0..SHARDS, 0..WORKER_IDS);
    let single = ["job", "latch", "mutex", "pair", "rw", "selector"].map(String::from).into_iter();
    single
        .chain(shards.map(|index| format!("shard-{index}")))
        .chain(ids.map(|id| format!("id-{id}")))
}

fn setting(name: &str, default: u64) -> Result<u64> {
    std::env::var(name)
        .map_or(Ok(default), |text| text.parse())
        .with_context(|| format!("{name} must be a number"))
}

#[tokio::test(flavor = "multi_thread")]
async fn the_promises_hold_under_chaos() -> Result<()> {
    let _alone = alone().await;
    let (seed, length) = (setting("SEED", 1)?, Duration::from_secs(setting("CHAOS_SECONDS", 50)?));
    let (mut random, mut cluster) = (fastrand::Rng::with_seed(seed), Cluster::start().await?);
    let admin = Client::connect(cluster.ensemble.connect_string()).await?;
    for resource in fenced() {
        admin.create(format!("/ledger/{resource}"), "").with_parents().await?;
    }
    for index in 0..WORKERS {
        cluster.add_worker(format!("worker-{index}"), random.u64(..))?;
    }
    let writer = tokio::spawn(write_data(admin.clone(), random.fork()));

    let (began, mut faults) = (Instant::now(), BTreeMap::<_, usize>::new());
    while began.elapsed() < length {
        sleep(Duration::from_millis(random.u64(500..3000))).await;
        for _ in 0..random.usize(1..=2) {
            *faults.entry(cluster.strike(&mut random).await?).or_default() += 1;
        }
        sleep(Duration::from_millis(random.u64(200..7000))).await;
        cluster.heal().await?;
    }
    writer.abort();
    cluster.ensemble.wait_until_serving().await?;

    let mut unrest = Ok(());
    let settled = eventually("all is settled", async || {
        unrest = check_settled(&mut cluster, &admin).await;
        unrest.is_ok()
    });
    settled.await.or(unrest).with_context(|| format!("seed {seed}"))?;
    shards::check_moves(&mut cluster, &admin).await.with_context(|| format!("seed {seed}"))?;

    let holds = cluster.holds()?;
    let (mut found, mut writes) = (violations(&holds), 0);
    for resource in fenced() {
        let ledger = admin.children(&format!("/ledger/{resource}")).await?;
        ensure!(!ledger.is_empty(), "{resource} was never held");
        writes += ledger.len();
        found.extend(late_writes(ledger));
    }
    found.extend(cluster.repeated_ticks()?);
    let (lost, struck) =
        (holds.iter().filter(|hold| hold.is_lost).count(), faults.values().sum::<usize>());
    println!(
        "seed {seed}, {length:?}: {struck} faults, {} holds, {lost} lost, {writes} fenced writes; {faults:?}",
        holds.len()
    );
    assert_eq!(found, [""; 0], "seed {seed}");
    Ok(())
}

async fn write_data(client: Client, mut random: fastrand::Rng) {
    loop {
        let path = format!("/data/{}", random.u8(..20));
        let _ = match random.u8(..4) {
            0 => client.delete(&path).await,
            _ => client
                .create(&path, random.u32(..).to_string())
                .with_parents()
                .or_set()
                .await
                .map(drop),
        };
        sleep(Duration::from_millis(50)).await;
    }
}

/// There is one leader, the shards are even, every cache is right, and no node is orphaned.
async fn check_settled(cluster: &mut Cluster, admin: &Client) -> Result<()> {
    let children = async |path: &str| {
        unless(ErrorKind::NoNode, admin.children(path).await).map(Option::unwrap_or_default)
    };
    admin.sync().await?;
    let mut data = json!({ "/data": "" });
    for name in children("/data").await? {
        let path = format!("/data/{name}");
        data[&path] = admin.get_as::<String>(&path).await?.value.into();
    }
    let mut names: Vec<_> = cluster.workers.iter().map(|worker| worker.name.clone()).collect();
    names.sort();
    let mut beliefs: Vec<Value> = Vec::new();
    for worker in &mut cluster.workers {
        beliefs.push(serde_json::from_str(&worker.process.ask("").await?)?);
    }
    ensure!(
        beliefs.iter().all(|it| it["data"] == data && it["peers"] == json!(names)),
        "{beliefs:?} is not {data}"
    );
    ensure!(
        beliefs.iter().filter(|it| it["leads"] == true).count() == 1,
        "not one leader: {beliefs:?}"
    );
    let (locks, candidates) = (children("/locks").await?, children("/latch").await?);
    ensure!(
        locks.is_empty() && candidates.len() == WORKERS,
        "orphans among {locks:?} and {candidates:?}"
    );
    ensure!(admin.exists("/pair/active").await?.is_none(), "an orphaned active");
    shards::even_split(cluster, &[]).await.map(drop)
}

#[tokio::test]
async fn the_checker_flags_a_holder_that_keeps_no_lease() -> Result<()> {
    let _alone = alone().await;
    let cluster = Cluster::start().await?;
    let (follower, leader) = (cluster.ensemble.follower().await?, cluster.ensemble.leader().await?);
    let start = |server: usize, name| {
        Peer::start(
            cluster
                .command(&cluster.ensemble.servers()[server].connect_string(), name, 0)
                .arg("naive"),
        )
    };
    let mut first = start(follower, "first")?;
    assert_eq!(first.answer().await?, "holding");
    let mut second = start(leader, "second")?;
    cluster.ensemble.isolate(follower);
    assert_eq!(second.answer().await?, "holding");
    let mut found = Vec::new();
    eventually("the checker has seen both", async || {
        found = cluster.holds().map(|holds| violations(&holds)).unwrap_or_default();
        !found.is_empty()
    })
    .await?;
    assert!(matches!(&found[..], [one] if one.starts_with("overlap")), "{found:?}");
    Ok(())
}

#[test]
fn the_checker_flags_extra_permits_falling_tokens_and_late_writes() {
    let hold = |share, token, from, until| {
        let (from, until) = (Duration::from_secs(from), Duration::from_secs(until));
        Sighting {
            resource: "r".into(),
            worker: "w".into(),
            share,
            token,
            from,
            until,
            is_lost: false,
        }
    };
    let permits = [0, 1, 2, 3].map(|from| hold(CAPACITY / 3, None, from, 9));
    assert_eq!((violations(&permits[..3]).len(), violations(&permits).len()), (0, 1));
    assert_eq!(
        violations(&[hold(CAPACITY, Some(7), 0, 1), hold(CAPACITY, Some(7), 2, 3)]).len(),
        1
    );
    assert_eq!(
        late_writes(["9-02", "10-01", "9-00"].map(String::from).into()),
        ["9-02 landed after 10-01"]
    );
}
