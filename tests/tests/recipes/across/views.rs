//! Recipes on views of one client.

use std::time::Duration;

use futures_util::future::try_join_all;
use zk_recipes::barrier::DoubleBarrier;
use zk_recipes::cache::{NodeCache, Status};
use zk_recipes::counter::AtomicCounter;
use zk_recipes::discovery::{GroupMember, PersistentNode};
use zk_recipes::leader::LeaderLatch;
use zk_recipes::lock::{MultiLock, Mutex, Owner, ReentrantMutex, RwLock, Semaphore};
use zk_recipes::queue::Queue;
use zk_recipes::shard::{Shard, Shards};
use zk_recipes::{
    Acl, AuthId, Client, ConnectionState, ErrorKind, LossReason, Permission, Transaction,
};
use zk_recipes_testkit::eventually;
use zk_recipes_tests::{Result, Rig, kind, soon};

async fn rooted(rig: &Rig) -> Result<Client> {
    Ok(Client::connect(rig.server.connect_string() + &rig.path).await?)
}

#[tokio::test]
async fn tenants_with_the_same_paths_share_nothing_and_stay_inside_their_own() -> Result<()> {
    let rig = Rig::new().await?;
    let client = rooted(&rig).await?;
    let work = async |name: &'static str| {
        let view = client.scoped("/teams")?.scoped(format!("/{name}"))?.with_identity(name);
        view.create("/plain", name).await?;
        let guard = Mutex::new(&view, "/lock").lock().await?;
        guard.commit(Transaction::new().set("/plain", "fenced")).await?;
        assert!(guard.nodes().all(|node| node.starts_with("/lock/")));
        assert_eq!(Mutex::new(&view, "/lock").contenders().await?[0].identity, name);
        let permit = Semaphore::new(&view, "/pool", 1).acquire(1).await?;
        let counter = AtomicCounter::<i64>::new(&view, "/count");
        try_join_all((0..10).map(|_| counter.increment())).await?;
        assert_eq!(counter.get().await?, 10);
        let jobs = Queue::<String>::new(&view, "/jobs");
        jobs.put(name).await?;
        assert_eq!(jobs.pop().await?, name);
        let cache = NodeCache::<String>::new(&view, "/plain")?;
        cache.catch_up().await?;
        assert_eq!(*cache.get().unwrap(), "fenced");

        assert_eq!(kind(Queue::<String>::new(&view, "/").put("").await), ErrorKind::InvalidInput);
        assert_eq!(kind(view.create("/", "").protected().await), ErrorKind::InvalidInput);
        anyhow::Ok((guard, permit))
    };
    let _held = soon(try_join_all(["red", "blue"].map(work))).await?;
    assert_eq!(rig.children(&rig.at("teams")).await, ["blue", "red"]);
    for bad in ["", "teams", "/teams/", "/teams/../x"] {
        assert_eq!(kind(client.scoped(bad)), ErrorKind::InvalidInput, "{bad}");
    }
    Ok(())
}

#[tokio::test]
async fn a_views_acl_covers_its_root_and_nothing_above() -> Result<()> {
    let rig = Rig::new().await?;
    let client = rooted(&rig).await?;
    let acl = [Acl::new(Permission::ALL, AuthId::new("ip", "127.0.0.1"))];
    let red = client.scoped("/teams/red")?.with_acl(acl.clone());
    let _guard = Mutex::new(&red, "/a/lock").lock().await?;
    for (node, is_reds) in [("/teams", false), ("/teams/red", true), ("/teams/red/a/lock", true)] {
        assert_eq!(client.get_acl(node).await?.value == acl, is_reds, "{node}");
    }
    Ok(())
}

#[tokio::test]
async fn a_lock_is_one_line_through_any_view() -> Result<()> {
    let rig = Rig::new().await?;
    let client = rooted(&rig).await?;
    let first = Mutex::new(&client, "/red/lock").lock().await?;
    let (order, views) =
        (std::sync::Mutex::new(Vec::new()), [client.scoped("/red")?, client.clone()]);
    views[0].sync().await?;
    let turn = async |asked: usize| {
        let path = ["/lock", "/red/lock"][asked % 2];
        let guard = Mutex::new(&views[asked % 2], path).lock().await?;
        assert!(guard.nodes().all(|node| node.starts_with(path)));
        order.lock().unwrap().push(asked);
        assert!(rig.children(&rig.at("red/lock")).await.len() <= 18);
        anyhow::Ok(())
    };
    let release = async {
        rig.until_children(&rig.at("red/lock"), 17).await?;
        anyhow::Ok(first.release().await?)
    };
    soon(async { tokio::try_join!(try_join_all((0..30).map(turn)), release) }).await?;
    assert!(order.lock().unwrap().iter().copied().eq(0..30), "{order:?}");

    // Readers that wait together share a node only within their view.
    let writer = RwLock::new(&client, "/red/rw").write().await?;
    let read = async |asked: usize| {
        let path = ["/rw", "/red/rw"][asked % 2];
        let guard = RwLock::new(&views[asked % 2], path).read().await?;
        assert!(guard.nodes().all(|node| node.starts_with(path)));
        anyhow::Ok(())
    };
    soon(async {
        tokio::try_join!(try_join_all((0..40).map(read)), async { Ok(writer.release().await?) })
    })
    .await?;

    let owner = Owner::new();
    let _outer = ReentrantMutex::new(&views[0], "/again").lock(&owner).await?;
    let _inner = soon(ReentrantMutex::new(&views[0], "/again").lock(&owner)).await?;
    let twin = ReentrantMutex::new(&client.scoped("/red")?, "/again");
    assert_eq!(kind(soon(twin.lock(&owner)).await), ErrorKind::Conflict);
    assert_eq!(
        kind(soon(ReentrantMutex::new(&client, "/red/again").lock(&owner)).await),
        ErrorKind::Conflict
    );
    Ok(())
}

#[tokio::test]
async fn closing_a_view_ends_what_is_its_own_and_nothing_else() -> Result<()> {
    let rig = Rig::new().await?;
    let client = rooted(&rig).await?;
    let (red, blue) = (client.scoped("/red")?, client.scoped("/blue")?);
    let inner = red.with_identity("inner");
    let kept =
        [Mutex::new(&blue, "/lock").lock().await?, Mutex::new(&client, "/red/taken").lock().await?];
    let guard = Mutex::new(&inner, "/lock").lock().await?;
    let (node, cache) =
        (PersistentNode::ephemeral(&red, "/nodes/a", "")?, NodeCache::<String>::new(&red, "/a")?);
    let (latch, _member) = (
        LeaderLatch::new(&red, "/latch", "a").join()?,
        GroupMember::join(&red, "/group", "a", String::new()).await?,
    );
    tokio::try_join!(node.ready(), cache.ready(), latch.leadership())?;
    let (taken, mut states) = (Mutex::new(&red, "/taken"), red.states());
    let (jobs, shards) = (Queue::<String>::new(&red, "/jobs"), Shards::new(&red, "/shards", 2));
    let barrier = DoubleBarrier::new(&red, "/barrier", 2);
    let close = async {
        for (path, count) in [("red/taken", 17), ("red/shards/owners", 2), ("red/barrier", 1)] {
            rig.until_children(&rig.at(path), count).await.unwrap();
        }
        red.close().await;
    };
    let waits = async {
        let work = |shard: Shard| async move { shard.draining().await };
        let waiters = futures_util::future::join_all((0..20).map(|_| taken.lock()));
        tokio::join!(waiters, jobs.take(), shards.run("a", work), barrier.enter(), close)
    };
    let (waiters, take, run, enter, ()) = soon(waits).await;
    let others = [
        kind(take),
        kind(run),
        kind(enter),
        kind(inner.get("/").await),
        kind(node.ready().await),
        kind(cache.catch_up().await),
    ];
    assert!(
        waiters.into_iter().map(kind).chain(others).all(|it| it == ErrorKind::Closed),
        "{others:?}"
    );
    assert_eq!(guard.lost().await, LossReason::Closed);
    assert!(
        !latch.is_leader()
            && cache.status() == Status::Stale
            && red.state() == ConnectionState::Closed
    );
    assert_eq!([states.next().await, states.next().await], [Some(ConnectionState::Closed), None]);

    let is_bare = async || {
        let nodes = client.subtree("/red").snapshot().await.unwrap();
        nodes.iter().filter(|node| node.stat.ephemeral_owner != 0).count() == 1
    };
    eventually("only the other view's node is left", is_bare).await?;
    assert!(kept.iter().all(|guard| guard.is_held()));
    blue.create("/still-open", "").await?;
    drop(Mutex::new(&client, "/red/lock").lock_timeout(Duration::from_secs(30)).await?);
    Ok(())
}

#[tokio::test]
async fn persistent_parents_outlast_the_containers_beside_them() -> Result<()> {
    let rig = Rig::new().await?;
    let client = rooted(&rig).await?;
    for (client, path) in
        [(&client.with_persistent_parents(), "/dubbo/providers/a"), (&client, "/other/a")]
    {
        let node = PersistentNode::ephemeral(client, path, "")?;
        node.ready().await?;
        node.remove().await?;
    }
    eventually("the container goes", async || client.exists("/other").await == Ok(None)).await?;
    assert!(client.get("/dubbo/providers").await?.value.is_empty());
    Ok(())
}

#[tokio::test]
async fn a_multi_lock_never_gets_the_nodes_of_another_view() -> Result<()> {
    let rig = Rig::new().await?;
    let client = rooted(&rig).await?;
    let through_view = MultiLock::new(&client.scoped("/x")?, ["/a", "/y"]);
    let direct = MultiLock::new(&client, ["/x/a", "/y"]);
    let held = Mutex::new(&rooted(&rig).await?, "/x/a").lock().await?;
    let mut early = Box::pin(try_join_all((0..20).map(|_| through_view.lock())));
    let first = rig.at("x/a");
    tokio::select! {
        _ = &mut early => panic!("granted while it is held"),
        queued = eventually("they queue", async || rig.children(&first).await.len() > 2) => queued?,
    }
    let mut late = Box::pin(direct.lock());
    assert!(tokio::time::timeout(Duration::from_millis(100), &mut late).await.is_err());
    drop((early, held));
    let _guard = soon(late).await?;
    assert_eq!(rig.children(&rig.at("y")).await.len(), 1);
    Ok(())
}

#[tokio::test]
async fn a_member_inside_a_barrier_leaves_when_its_view_closes() -> Result<()> {
    let rig = Rig::new().await?;
    let client = rooted(&rig).await?;
    let view = client.with_identity("closing");
    let [mine, other] = [&view, &client].map(|it| DoubleBarrier::new(it, "/barrier", 2));
    let (_kept, other) = soon(async { tokio::try_join!(mine.enter(), other.enter()) }).await?;
    view.close().await;
    Ok(soon(other.leave()).await?)
}
