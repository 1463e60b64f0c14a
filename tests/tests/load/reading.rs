//! Large listings, floods of changes and long lines of candidates.

use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::time::sleep;
use zk_recipes::cache::{NodeCache, Status, TreeCache};
use zk_recipes::discovery::ServiceRegistry;
use zk_recipes::leader::LeaderObserver;
use zk_recipes::lock::Mutex;
use zk_recipes::{Acl, AuthId, Client, ConnectionState, CreateMode, Permission, Transaction};
use zk_recipes_sim::{Process, Simulation, Version};
use zk_recipes_testkit::Direction;
use zk_recipes_tests::{Result, Rig, SHORT_SESSION, soon};

/// Makes `count` children whose names start with `prefix`, and are numbered from 0.
async fn plant(client: &Client, parent: &str, prefix: &str, count: usize) -> Result<()> {
    client.create(parent, "").with_parents().await?;
    let add = |all: Transaction, _| {
        all.create_in_mode(format!("{parent}/{prefix}"), "0", CreateMode::PersistentSequential)
    };
    for first in (0..count).step_by(500) {
        client.commit((first..count.min(first + 500)).fold(Transaction::new(), add)).await?;
    }
    Ok(())
}

#[tokio::test]
async fn listings_that_outlast_a_lease_do_not_cost_one() -> Result<()> {
    let rig = Rig::new().await?;
    // A listing takes 3 s at this speed, and the lease has 2 s to spare.
    plant(&rig.admin, &rig.at("many"), &"n".repeat(1000), 3_000).await?;
    let (client, proxy) = rig.proxied_with(SHORT_SESSION).await?;
    let guard = Mutex::new(&client, rig.at("lock")).lock().await?;
    proxy.limit_bandwidth(1_000_000);
    assert_eq!(soon(Mutex::new(&client, rig.at("many")).contenders()).await?, []);
    let listing = soon(ServiceRegistry::new(&client, &rig.path).instances("many")).await?;
    assert_eq!(listing.unreadable.len(), 3_000);
    soon(client.delete(rig.at("many")).recursive()).await?;
    assert!(guard.is_held() && client.state() == ConnectionState::Connected);
    assert!(proxy.bytes(Direction::ToClient) > 9_000_000);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_cache_on_3_4_is_not_live_while_its_watches_are_being_set_again() -> Result<()> {
    let sim = Simulation::builder().version(Version::V3_4).start()?;
    let (writer, reader) = (sim.process("writer").connect().await?, sim.process("reader"));
    writer.create("/tree", "").await?;
    let cache = TreeCache::<String>::new(&reader.connect().await?, "/tree")?;
    cache.ready().await?;

    // Few events come, so heartbeats get through, and each new node needs a read before it is reported.
    reader.link().limit_bandwidth(2_000);
    reader.link().silence();
    try_join_all((0..200).map(async |index| writer.create(format!("/tree/{index}"), "").await))
        .await?;
    reader.link().release();
    reader.link().reversed().release();
    sleep(Duration::from_secs(6)).await;
    assert!(cache.snapshot().len() < 201, "it should still be reading");
    while cache.snapshot().len() < 201 {
        assert_eq!(cache.status(), Status::Stale);
        sleep(Duration::from_millis(100)).await;
    }
    Ok(soon(cache.catch_up()).await?)
}

#[tokio::test(start_paused = true)]
async fn an_event_that_arrives_with_a_later_heartbeat_does_not_count_as_new() -> Result<()> {
    let sim = Simulation::start()?;
    let (writer, reader) = (sim.process("writer").connect().await?, sim.process("reader"));
    let cache = TreeCache::<String>::new(&reader.connect().await?, "/tree")?;
    cache.ready().await?;

    // The session timeout is 10 s, and the cache's first heartbeat is due after 2.5 s.
    sleep(Duration::from_secs(1)).await;
    reader.link().reversed().stall();
    writer.create("/tree", "").await?;
    sleep(Duration::from_millis(1600)).await;
    reader.freeze();
    reader.link().reversed().release();
    sleep(Duration::from_secs(2)).await;
    reader.link().stall();
    reader.thaw();
    sleep(Duration::from_millis(1500)).await;
    assert_eq!((cache.snapshot().len(), cache.status()), (0, Status::Stale));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_cache_that_cannot_keep_up_says_so_and_shows_its_progress() -> Result<()> {
    const NODES: usize = 3_000;
    let sim = Simulation::start()?;
    let (writer, reader) = (sim.process("writer").connect().await?, sim.process("reader"));
    plant(&writer, "/tree", "", NODES).await?;
    let client = reader.builder().session_timeout(SHORT_SESSION).connect().await?;
    let cache = TreeCache::<String>::new(&client, "/tree")?;
    cache.ready().await?;
    reader.link().limit_bandwidth(40_000);

    // Each round writes its time to a sixth of the nodes: events alone take half of the link.
    let (mut written, mut stale_with_progress) = (Vec::new(), 0);
    for round in 0..36 {
        let (paths, time) = ((round % 6) * 500..(round % 6 + 1) * 500, sim.now());
        let paths: Vec<_> = paths.map(|index| format!("/tree/{index:010}")).collect();
        let stamp = time.as_millis().to_string();
        writer
            .commit(paths.iter().fold(Transaction::new(), |all, path| all.set(path, &stamp)))
            .await?;
        written
            .extend(paths.into_iter().step_by(50).map(|path| (path, time.as_millis(), sim.now())));
        for _ in 0..5 {
            let revision = cache.revision();
            sleep(Duration::from_millis(200)).await;
            let snapshot = cache.snapshot();
            let shown =
                |path| snapshot.get(path).unwrap().value().unwrap().parse::<u128>().unwrap();
            let mut old = written.iter().filter(|(.., done)| sim.now() - *done > SHORT_SESSION / 2);
            let is_current = old.all(|(path, stamp, _)| shown(path) >= *stamp);
            assert!(is_current || snapshot.status() == Status::Stale, "round {round}");
            stale_with_progress += usize::from(!is_current && cache.revision() > revision);
        }
    }
    assert!(stale_with_progress > 20, "{stale_with_progress}");
    soon(cache.catch_up()).await?;
    assert_eq!(cache.status(), Status::Live);
    assert_eq!(reader.traffic().connections, 2, "it has kept both of its connections");
    Ok(())
}

/// The requests that `process` makes during `work`, and the bytes that it gets.
async fn cost<T>(process: &Process, work: impl Future<Output = Result<T>>) -> Result<(u64, u64)> {
    let before = process.traffic();
    work.await?;
    let after = process.traffic();
    Ok((after.requests - before.requests, after.bytes_received - before.bytes_received))
}

#[tokio::test(start_paused = true)]
async fn an_observer_costs_the_same_with_5_candidates_and_with_5_000() -> Result<()> {
    let cost_with = async |candidates: usize| {
        let sim = Simulation::start()?;
        let (admin, process) = (sim.process("admin").connect().await?, sim.process("observer"));
        plant(&admin, "/election", "latch-", candidates).await?;
        let observer = LeaderObserver::new(&process.connect().await?, "/election");
        observer.leader().await?;
        let asking = cost(&process, async { Ok(observer.leader().await?.unwrap()) }).await?;

        let mut changes = observer.changes()?;
        assert_eq!(changes.next().await.unwrap()?.participants.len(), candidates);
        let change = cost(&process, async {
            admin.delete("/election/latch-0000000000").await?;
            let election = changes.next().await.unwrap()?;
            assert_eq!(election.leader().unwrap().node, "/election/latch-0000000001");
            Ok(())
        });
        let change = change.await?;
        assert_eq!(observer.leader().await?.unwrap().node, "/election/latch-0000000001");
        anyhow::Ok((asking, change))
    };
    let costs = try_join_all([5, 5_000].map(cost_with)).await?;
    assert!(costs[0] == costs[1] && costs[0].0.0 == 1 && costs[0].1.0 == 1, "{costs:?}");
    Ok(())
}

/// One cache for each of `count` new nodes of `size` bytes, which allow anyone `what`.
async fn node_caches(
    client: &Client,
    count: usize,
    size: usize,
    what: Permission,
) -> Result<Vec<NodeCache>> {
    let follow = async |index| {
        let path = format!("/node-{index}");
        client.create(&path, vec![0; size]).acl(vec![Acl::new(what, AuthId::anyone())]).await?;
        let cache = NodeCache::new(client, path)?;
        cache.ready().await.map(|()| cache)
    };
    Ok(try_join_all((0..count).map(follow)).await?)
}

#[tokio::test(start_paused = true)]
async fn all_the_caches_of_a_client_share_one_budget_at_rest() -> Result<()> {
    for (size, what, most_requests) in
        [(2_000, Permission::ALL, 7), (0, Permission::ALL, 12), (0, Permission::ADMIN, 22)]
    {
        let sim = Simulation::start()?;
        let process = sim.process("reader");
        let _caches = node_caches(&process.connect().await?, 1_000, size, what).await?;
        sleep(Duration::from_secs(20)).await;
        let resting = sleep(Duration::from_secs(30));
        let (requests, bytes) = cost(&process, async {
            resting.await;
            Ok(())
        })
        .await?;
        let (requests, bytes) = (requests / 30, bytes / 30);
        assert!(requests <= most_requests && bytes < 11_000, "{requests} and {bytes} B a second");
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_cache_has_its_turn_at_the_audit_beside_a_large_one_and_many_that_come_and_go()
-> Result<()> {
    let sim = Simulation::start()?;
    let client = sim.process("reader").connect().await?;
    client.create("/small", "").await?;
    for index in 0..30 {
        client.create(format!("/large/{index}"), vec![0; 75_000]).with_parents().await?;
    }
    let small: NodeCache = NodeCache::new(&client, "/small")?;
    let large: TreeCache = TreeCache::new(&client, "/large")?;
    // The turns that these wait for would take over ten minutes.
    let passing: Result<Vec<NodeCache>, _> =
        (0..100).map(|_| NodeCache::new(&client, "/large/0")).collect();
    sleep(Duration::from_secs(30)).await;
    drop(passing?);

    let hidden = [Acl::new(Permission::ADMIN, AuthId::anyone())];
    for path in ["/small", "/large/9"] {
        client.set_acl(path, &hidden, None).await?;
    }
    sleep(Duration::from_secs(45)).await;
    assert!(small.entry().unwrap().error().is_some());
    sleep(Duration::from_secs(240)).await;
    assert!(large.snapshot().get("/large/9").unwrap().error().is_some());
    Ok(())
}
