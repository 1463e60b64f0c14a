//! Requests that wait together travel as one, and each caller gets what it would have got alone.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use zk_recipes::lock::Mutex;
use zk_recipes::{Acl, AuthId, CreateMode, ErrorKind, Permission};
use zk_recipes_sim::Simulation;
use zk_recipes_testkit::Op;
use zk_recipes_tests::{Result, Rig, kind, require_version};

async fn with_nodes(count: usize) -> Result<(Rig, Vec<String>)> {
    let rig = Rig::new().await?;
    rig.admin.create(&rig.path, "").await?;
    let create = |n: usize| rig.admin.create(rig.at(&n.to_string()), n.to_string()).into_future();
    let paths = try_join_all((0..count).map(create)).await?;
    Ok((rig, paths))
}

#[tokio::test]
async fn concurrent_reads_and_writes_take_few_requests_needs_3_6() -> Result<()> {
    let (rig, paths) = with_nodes(200).await?;
    require_version((3, 6)).await?;
    let (client, proxy) = rig.proxied().await?;
    let stats = try_join_all(paths.iter().map(|path| client.set(path, path).into_future())).await?;
    let nodes = try_join_all(paths.iter().map(|path| client.get(path))).await?;
    for ((path, stat), node) in paths.iter().zip(stats).zip(nodes) {
        assert_eq!((&node.value[..], node.stat), (path.as_bytes(), stat));
    }
    let requests = [Op::Set, Op::Transaction, Op::Get].map(|op| proxy.requests(op));
    assert!(requests.iter().sum::<u64>() < 40, "{requests:?}");
    Ok(())
}

#[tokio::test]
async fn a_refusal_reaches_only_its_own_caller() -> Result<()> {
    let (rig, paths) = with_nodes(60).await?;
    rig.admin.set_acl(&paths[20], &[Acl::new(Permission::ADMIN, AuthId::anyone())], None).await?;
    rig.admin.delete(&paths[40]).await?;
    let wanted = |n| match n {
        20 => Some(ErrorKind::NotAuthorized),
        40 => Some(ErrorKind::NoNode),
        _ => None,
    };
    let client = rig.client().await?;
    let sets = join_all(paths.iter().map(|path| client.set(path, "new").into_future()));
    let gets = join_all(paths.iter().map(|path| client.get(path)));
    // The reads are sent behind a transaction that is rolled back.
    let (sets, gets) = tokio::join!(biased; sets, gets);
    let many = client.get_many(&paths).await?;
    for (n, (set, get)) in sets.into_iter().zip(gets).enumerate() {
        assert_eq!(get, many[n]);
        match (set, get) {
            (Ok(stat), Ok(node)) => {
                assert_eq!((wanted(n), stat.version, &node.value[..]), (None, 1, &b"new"[..]))
            }
            (set, get) => {
                assert!(
                    set.as_ref()
                        .is_err_and(|it| it.path() == paths[n] && it.failed_step().is_none())
                );
                assert_eq!((Some(kind(set)), Some(kind(get))), (wanted(n), wanted(n)));
            }
        }
    }
    assert_eq!(kind(client.get_many(["no slash"]).await), ErrorKind::InvalidInput);
    Ok(())
}

#[tokio::test]
async fn writes_to_one_node_and_contenders_for_one_lock_never_share_a_zxid() -> Result<()> {
    let (rig, paths) = with_nodes(1).await?;
    let client = rig.client().await?;
    let stats = try_join_all((0..150).map(|_| client.set(&paths[0], "").into_future())).await?;
    assert_eq!(BTreeSet::from_iter(stats.iter().map(|stat| stat.mzxid)).len(), 150);

    // Until one has been made, ephemeral nodes go alone.
    client.create(rig.at("first"), "").mode(CreateMode::Ephemeral).await?;
    let contend = |_| {
        client.create(rig.at("0/lock-"), "").mode(CreateMode::EphemeralSequential).into_future()
    };
    let nodes = client.get_many(try_join_all((0..150).map(contend)).await?).await?;
    assert_eq!(BTreeSet::from_iter(nodes.iter().flatten().map(|node| node.stat.czxid)).len(), 150);

    let lock = async |key| Mutex::new(&client, rig.at(&format!("keys/{key}"))).lock().await;
    rig.admin.create(rig.at("keys"), "").await?;
    for guard in try_join_all((0..150).map(lock)).await? {
        let node = rig.admin.get(guard.nodes().next().unwrap()).await?;
        assert_eq!(guard.fencing_token().get(), node.stat.czxid);
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn writes_to_a_few_hot_nodes_are_still_pipelined() -> Result<()> {
    let sim = Simulation::start()?;
    let (process, round_trip) = (sim.process("far away"), Duration::from_millis(100));
    process.link().delay(round_trip / 2);
    let client = process.connect().await?;
    let paths = [client.create("/a", "").await?, client.create("/b", "").await?];
    let began = sim.now();
    try_join_all(paths.iter().cycle().take(200).map(|path| client.set(path, "").into_future()))
        .await?;
    assert!(sim.now() - began < 3 * round_trip, "{:?}", sim.now() - began);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_read_does_not_wait_for_the_writes_of_other_tasks() -> Result<()> {
    let sim = Simulation::start()?;
    let client = sim.process("client").connect().await?;
    let (written, read) = (client.create("/a", "").await?, client.create("/b", "").await?);
    sim.servers().iter().for_each(|server| server.peer_link().delay(Duration::from_millis(100)));
    let began = sim.now();
    let write = tokio::spawn(client.set(&written, "new").into_future());
    let get = |path: String| {
        let client = client.clone();
        tokio::spawn(async move { client.get(path).await })
    };
    let (unrelated, related) = (get(read), get(written));
    unrelated.await??;
    assert!(sim.now() - began < Duration::from_millis(50), "{:?}", sim.now() - began);
    assert_eq!(related.await??.stat, write.await??);
    assert!(sim.now() - began >= Duration::from_millis(100));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_write_is_not_sent_again_after_a_refusal() -> Result<()> {
    let sim = Simulation::start()?;
    let process = sim.process("client");
    let client = process.connect().await?;
    process.link().delay(Duration::from_millis(10));
    let paths = (0..127).map(|n| format!("/{n}"));
    let mut writes = Vec::from_iter(paths.map(|path| client.create(path, "").into_future()));
    writes.push(client.create("/absent/child", "").into_future());
    let (cancelled, kept) = (writes.remove(0), join_all(writes));
    let cancelled = tokio::time::timeout(Duration::from_millis(5), cancelled);
    let (cancelled, kept) = tokio::join!(biased; cancelled, kept);
    assert!(cancelled.is_err());
    assert_eq!(kept.iter().flatten().count(), 126);
    assert_eq!(client.exists("/0").await?, None);
    Ok(())
}

#[tokio::test]
async fn readers_share_the_sync_that_an_event_calls_for() -> Result<()> {
    let (rig, paths) = with_nodes(200).await?;
    let (client, proxy) = rig.proxied().await?;
    client.watch_node(&rig.path)?.next().await;
    let before = proxy.requests(Op::Sync);
    let get = |path: String| {
        let client = client.clone();
        tokio::spawn(async move { client.get(path).await })
    };
    for node in try_join_all(paths.into_iter().map(get)).await? {
        node?;
    }
    assert!((1..50).contains(&(proxy.requests(Op::Sync) - before)));
    Ok(())
}
