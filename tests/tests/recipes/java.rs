//! Real Curator on the same paths, one member in each language.

use std::any::Any;
use std::future::pending;

use futures_util::future::try_join_all;
use serde_json::json;
use zk_recipes::Client;
use zk_recipes::barrier::{Barrier, DoubleBarrier};
use zk_recipes::cache::TreeCache;
use zk_recipes::counter::{AtomicCounter, CachedCounter, Count, SharedCount, SharedValue};
use zk_recipes::discovery::{GroupMember, ServiceInstance, ServiceRegistry};
use zk_recipes::leader::{LeaderLatch, LeaderObserver, LeaderSelector};
use zk_recipes::lock::{MultiLock, Mutex, Owner, ReentrantMutex, Revocable, RwLock, Semaphore};
use zk_recipes_testkit::eventually;
use zk_recipes_tests::{Peer, Result, Rig, is_pending, soon};

const BRIEFLY: u32 = 200;
const PATIENTLY: u32 = 60_000;

async fn with_curator() -> Result<(Rig, Peer)> {
    let rig = Rig::new().await?;
    // Not a container: Curator fails if one is removed while it creates the parents below it.
    rig.admin.create(&rig.path, "").await?;
    let java = Peer::curator(&rig.server.connect_string()).await?;
    Ok((rig, java))
}

pub async fn lock(kind: &str, client: &Client, path: &str) -> Result<Box<dyn Any>> {
    Ok(match kind {
        "mutex" => Box::new(Mutex::new(client, path).lock().await?),
        "reentrant" => Box::new(ReentrantMutex::new(client, path).lock(&Owner::new()).await?),
        "read" => Box::new(RwLock::new(client, path).read().await?),
        "write" => Box::new(RwLock::new(client, path).write().await?),
        "semaphore" => Box::new(Semaphore::new(client, path, 1).acquire(1).await?),
        _ => Box::new(
            MultiLock::new(client, [format!("{path}/b"), format!("{path}/a")]).lock().await?,
        ),
    })
}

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

#[tokio::test]
async fn both_elections_pass_between_the_languages() -> Result<()> {
    let (rig, mut java) = with_curator().await?;
    for kind in ["latch", "selector"] {
        let path = &rig.at(kind);
        let observer = LeaderObserver::new(&rig.admin, path);
        let stand = || {
            let ((elected, is_elected), client, path) =
                (tokio::sync::watch::channel(false), rig.admin.clone(), path.clone());
            let task = tokio::spawn(async move {
                let lead = async |_term| {
                    elected.send_replace(true);
                    pending::<Result<(), zk_recipes::leader::WorkError>>().await
                };
                if kind == "latch" {
                    lead(LeaderLatch::new(&client, path, "rust-é").join()?.leadership().await?)
                        .await
                        .unwrap();
                } else {
                    LeaderSelector::new(&client, path, "rust-é").run(&lead).await?.into_result()?;
                }
                anyhow::Ok(())
            });
            (task, is_elected)
        };
        let (rust, mut is_elected) = stand();
        soon(is_elected.changed()).await?;
        java.ask(format!("stand {path} {kind} java")).await?;
        rig.until_children(path, 2).await?;
        assert_eq!(java.ask(format!("leader {path} {kind}")).await?, "rust-é");
        assert_eq!(java.ask(format!("leads {path}")).await?, "false");

        rust.abort();
        eventually("Java leads", async || {
            java.ask(format!("leads {path}")).await.unwrap() == "true"
        })
        .await?;
        let (_rust, mut is_elected) = stand();
        assert!(is_pending(is_elected.changed()).await);
        assert_eq!(observer.leader().await?.unwrap().identity, "java");
        java.ask(format!("release {path}")).await?;
        soon(is_elected.changed()).await?;
    }
    Ok(())
}

#[tokio::test]
async fn services_and_members_see_each_other() -> Result<()> {
    let (rig, mut java) = with_curator().await?;
    let base = &rig.at("services");
    let registry = ServiceRegistry::new(&rig.admin, base);
    let ours = ServiceInstance::new("api", "10.0.0.5", 8080)
        .with_payload(json!({"zone": "rust", "@class": "Peer$Zone"}));
    let mut registration = registry.register(ours).await?;
    registration.set_enabled(false).await?;
    java.ask(format!("register {base} api j1")).await?;
    let seen = java.ask(format!("instances {base} api")).await?;
    assert_eq!(seen, "[http://10.0.0.5:8080 rust false, http://10.0.0.9:9090/j1 java true]");
    let theirs = registry.provider("api").await?.pick().unwrap();
    assert_eq!(
        (theirs.uri().unwrap().as_str(), &theirs.payload["zone"]),
        ("http://10.0.0.9:9090/j1", &json!("java"))
    );

    let path = &rig.at("group");
    let member = GroupMember::join(&rig.admin, path, "rust", "r".to_owned()).await?;
    java.ask(format!("join {path} java j")).await?;
    eventually("Rust sees Java", async || {
        member.members().get("java").is_some_and(|payload| *payload == "j")
    })
    .await?;
    eventually("Java sees Rust", async || {
        java.ask(format!("members {path}")).await.unwrap() == "{java=j, rust=r}"
    })
    .await?;

    java.ask(format!("create-null {path}/null")).await?;
    let cache: TreeCache = TreeCache::new(&rig.admin, path)?;
    cache.ready().await?;
    assert!(cache.get(format!("{path}/null")).unwrap().is_empty());
    Ok(())
}

#[tokio::test]
async fn barriers_hold_both_languages() -> Result<()> {
    let (rig, mut java) = with_curator().await?;
    let path = &rig.at("single");
    let barrier = Barrier::new(&rig.admin, path);
    barrier.set().await?;
    assert_eq!(java.ask(format!("pass-barrier {path} {BRIEFLY}")).await?, "false");
    barrier.remove().await?;
    assert_eq!(java.ask(format!("pass-barrier {path} {PATIENTLY}")).await?, "true");
    java.ask(format!("set-barrier {path}")).await?;
    let mut waiter = Box::pin(barrier.wait());
    assert!(is_pending(&mut waiter).await);
    java.ask(format!("remove-barrier {path}")).await?;
    soon(waiter).await?;

    for is_java_first in [true, false] {
        let path = &rig.at(&format!("double-{is_java_first}"));
        let (barrier, enter, leave) = (
            DoubleBarrier::new(&rig.admin, path, 2),
            format!("enter {path} 2"),
            format!("release {path}"),
        );
        let mut entering = Box::pin(barrier.enter());
        if is_java_first {
            java.tell(enter).await?;
            rig.until_children(path, 1).await?;
            assert!(is_pending(java.answer()).await);
        } else {
            assert!(is_pending(&mut entering).await);
            java.tell(enter).await?;
        }
        let mut leaving = Box::pin(soon(entering).await?.leave());
        java.answer().await?;
        if is_java_first {
            java.tell(leave).await?;
            assert!(is_pending(java.answer()).await);
        } else {
            assert!(is_pending(&mut leaving).await);
            java.tell(leave).await?;
        }
        soon(leaving).await?;
        java.answer().await?;
        assert_eq!(rig.children(path).await, [""; 0]);
    }
    Ok(())
}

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
