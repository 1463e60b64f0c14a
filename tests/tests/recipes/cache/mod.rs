mod blind_spots;
mod credentials;
mod model;

use std::time::Duration;

use zk_recipes::cache::{
    Change, NodeCache, NodeState, PathChildrenCache, Status, TreeCache, TreeOptions,
};
use zk_recipes::{Acl, AuthId, Bytes, Client, ErrorKind, Json, Permission, Updates};
use zk_recipes_testkit::{Op, eventually};
use zk_recipes_tests::{Result, Rig, is_pending, kind, soon};

/// The changes up to and including the next status.
async fn until_status(changes: &mut Updates<Change<String>>) -> Vec<String> {
    let mut seen = Vec::new();
    loop {
        seen.push(match soon(changes.next()).await.unwrap() {
            Change::Added(new) => format!("+{}={}", new.name(), new.value().unwrap()),
            Change::Updated { old, new } => {
                format!("{}:{}>{}", new.name(), old.value().unwrap(), new.value().unwrap())
            }
            Change::Removed(old) => format!("-{}", old.name()),
            Change::Status(status) => return [seen, vec![format!("{status:?}")]].concat(),
        });
    }
}

#[tokio::test]
async fn after_an_outage_subscribers_get_just_the_differences() -> Result<()> {
    for expire in [false, true] {
        let rig = Rig::new().await?;
        for name in ["gone", "kept", "reborn", "set"] {
            rig.admin.create(rig.at(name), "1").with_parents().await?;
        }
        let (client, proxy) = rig.proxied().await?;
        let cache = PathChildrenCache::<String>::new(&client, &rig.path)?;
        let mut changes = cache.changes();
        assert_eq!(
            until_status(&mut changes).await,
            ["+gone=1", "+kept=1", "+reborn=1", "+set=1", "Live"]
        );

        proxy.cut();
        assert_eq!(until_status(&mut changes).await, ["Stale"]);
        rig.admin.delete(rig.at("gone")).await?;
        rig.admin.delete(rig.at("reborn")).await?;
        rig.admin.create(rig.at("reborn"), "1").await?;
        rig.admin.create(rig.at("new"), "1").await?;
        rig.admin.set(rig.at("set"), "2").await?;
        assert_eq!((cache.status(), cache.snapshot().len()), (Status::Stale, 4));
        if expire {
            proxy.expire_sessions().await?;
        }
        proxy.heal();
        assert_eq!(
            until_status(&mut changes).await,
            ["-gone", "+new=1", "reborn:1>1", "set:1>2", "Live"]
        );

        rig.admin.set(rig.at("kept"), "3").await?;
        eventually("it follows again", async || *cache.get("kept").unwrap() == "3").await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_silent_link_turns_it_stale() -> Result<()> {
    let rig = Rig::new().await?;
    let (client, proxy) = rig.proxied().await?;
    let cache = NodeCache::<String>::new(&client, &rig.path)?;
    let mut changes = cache.changes();
    assert_eq!(until_status(&mut changes).await, ["Live"]);
    proxy.silence();
    assert_eq!(until_status(&mut changes).await, ["Stale"]);
    Ok(())
}

#[tokio::test]
async fn an_absent_path_is_empty_ready_and_idle() -> Result<()> {
    let rig = Rig::new().await?;
    let (client, proxy) = rig.proxied().await?;
    let cache: TreeCache = TreeCache::new(&client, rig.at("absent"))?;
    let ops = [Op::Get, Op::Exists, Op::Children, Op::MultiRead];
    let reads = || ops.map(|op| proxy.requests(op)).iter().sum::<u64>();
    for _ in 0..2 {
        cache.catch_up().await?;
        let (before, mut changes) = (reads(), cache.changes());
        assert!(matches!(changes.next().await, Some(Change::Status(Status::Live))));
        assert!(is_pending(changes.next()).await);
        assert!(reads() <= before + 1, "only the audit may read");
        assert_eq!(rig.admin.exists(&rig.path).await?, None);

        rig.admin.create(rig.at("absent/child"), "").with_parents().await?;
        cache.catch_up().await?;
        assert_eq!(cache.snapshot().len(), 2);
        rig.admin.delete(&rig.path).recursive().await?;
    }
    assert_eq!(proxy.requests(Op::Create), 0);
    Ok(())
}

#[tokio::test]
async fn a_slow_or_panicking_subscriber_holds_up_nothing() -> Result<()> {
    let rig = Rig::new().await?;
    rig.admin.create(rig.at("n"), "0").with_parents().await?;
    let (client, proxy) = rig.proxied().await?;
    let cache = NodeCache::<String>::new(&client, rig.at("n"))?;
    let (mut slow, mut panicking) = (cache.changes(), cache.changes());
    assert_eq!(until_status(&mut slow).await, ["+n=0", "Live"]);
    assert!(
        tokio::spawn(async move { assert!(panicking.next().await.is_none(), "on purpose") })
            .await
            .is_err()
    );
    for n in 1..=100 {
        rig.admin.set(rig.at("n"), n.to_string()).await?;
        cache.catch_up().await?;
        assert_eq!(*cache.get().unwrap(), n.to_string());
    }
    proxy.cut();
    eventually("it is stale", async || cache.status() == Status::Stale).await?;
    proxy.heal();
    cache.catch_up().await?;
    assert_eq!(until_status(&mut slow).await, ["Stale"]);
    assert_eq!(until_status(&mut slow).await, ["n:0>100", "Live"]);
    Ok(())
}

#[tokio::test]
async fn a_bad_value_is_reported_and_the_last_good_one_stays() -> Result<()> {
    let rig = Rig::new().await?;
    let config = NodeCache::<Json<Vec<u8>>>::new(&rig.admin, &rig.path)?;
    for (text, value, is_bad) in
        [("\u{feff}[1,\r\n2]\r\n", [1, 2], false), ("[3,", [1, 2], true), ("[3,4]", [3, 4], false)]
    {
        rig.admin.create(&rig.path, text).or_set().await?;
        config.catch_up().await?;
        assert_eq!(config.get().unwrap().0, value);
        let error =
            config.entry().unwrap().error().map(|error| (error.kind(), error.path().to_owned()));
        assert_eq!(error, is_bad.then(|| (ErrorKind::BadData, rig.path.clone())));
    }
    Ok(())
}

#[tokio::test]
async fn a_node_that_may_not_be_read_is_reported_until_it_may() -> Result<()> {
    let rig = Rig::new().await?;
    for name in ["open", "secret/inner"] {
        rig.admin.create(rig.at(name), "x").with_parents().await?;
    }
    let allow = async |what| {
        rig.admin.set_acl(&rig.at("secret"), &[Acl::new(what, AuthId::anyone())], None).await
    };
    allow(Permission::ADMIN).await?;
    let cache: TreeCache = TreeCache::new(&rig.admin, &rig.path)?;
    cache.ready().await?;
    let error = cache.snapshot().get(rig.at("secret")).unwrap().error().unwrap().clone();
    assert_eq!((error.kind(), error.path()), (ErrorKind::NotAuthorized, &*rig.at("secret")));
    assert_eq!(*cache.get(rig.at("open")).unwrap(), "x");

    allow(Permission::ALL).await?;
    eventually("it is read", async || cache.get(rig.at("secret/inner")).is_some()).await?;
    rig.admin.create(rig.at("secret/later"), "y").await?;
    Ok(eventually("it is followed", async || cache.get(rig.at("secret/later")).is_some()).await?)
}

#[tokio::test]
async fn caches_on_the_same_and_nested_paths_do_not_disturb_each_other() -> Result<()> {
    let rig = Rig::new().await?;
    let client = Client::connect(rig.server.connect_string() + &rig.path).await?;
    let tree: TreeCache = TreeCache::new(&client, "/")?;
    let inner: TreeCache = TreeCache::new(&client, "/a")?;
    client.create("/a/b/c", "").with_parents().await?;
    for round in 0..3 {
        let node: NodeCache = NodeCache::new(&client, "/a")?;
        let children: PathChildrenCache = PathChildrenCache::new(&client, "/a")?;
        let (watch, session) = (client.watch_node("/")?, client.session().await?);
        tokio::try_join!(node.ready(), children.ready())?;
        watch.reader().catch_up().await?;
        let one_shot = session.get_and_watch("/a").await?;
        for keep_others in [Some((node, children, watch, one_shot)), None] {
            let data = Bytes::from(format!("{round} {}", keep_others.is_some()));
            client.set("/a/b/c", &data).await?;
            for cache in [&tree, &inner] {
                cache.catch_up().await?;
                assert_eq!(*cache.get("/a/b/c").unwrap(), data);
            }
        }
    }
    Ok(())
}

#[tokio::test]
async fn dropping_a_cache_and_its_streams_removes_its_watch_and_tasks() -> Result<()> {
    let rig = Rig::new().await?;
    let client =
        zk_recipes_tests::connect_with(&rig.server.connect_string(), Duration::from_secs(60))
            .await?;
    client.watch_node("/warm-up")?.next().await;
    let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    let before = tasks();
    let cache: TreeCache = TreeCache::new(&client, &rig.path)?;
    let changes = cache.changes();
    rig.until_watches(1).await?;
    drop((cache, changes));
    eventually("its tasks end", async || tasks() < before).await?;
    rig.until_clean(&client).await
}

#[tokio::test]
async fn a_cache_that_has_stopped_says_so() -> Result<()> {
    let rig = Rig::new().await?;
    let options = TreeOptions::new().filter(|_| panic!("on purpose"));
    let broken: TreeCache = TreeCache::with_options(&rig.admin, &rig.path, options)?;
    let closed: NodeCache = NodeCache::new(&rig.admin, &rig.path)?;
    tokio::try_join!(broken.ready(), closed.ready())?;
    rig.admin.create(rig.at("child"), "").with_parents().await?;
    assert_eq!(kind(soon(broken.catch_up()).await), ErrorKind::Closed);
    assert_eq!(broken.status(), Status::Stale);
    rig.admin.close().await;
    Ok(eventually("it is stale", async || closed.status() == Status::Stale).await?)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn nodes_that_live_for_an_instant_do_not_stay_cached() -> Result<()> {
    let rig = Rig::new().await?;
    let client = rig.client().await?;
    rig.admin.create(&rig.path, "").await?;
    for round in 0..100 {
        let tree: TreeCache = TreeCache::new(&client, &rig.path)?;
        let node: NodeCache = NodeCache::new(&client, rig.at("0"))?;
        for n in 0..round % 20 {
            let path = rig.admin.create(rig.at(&(n % 3).to_string()), "").await?;
            rig.admin.delete(&path).await?;
        }
        tokio::try_join!(tree.catch_up(), node.catch_up())?;
        assert_eq!((tree.snapshot().len(), node.get()), (1, None), "round {round}");
    }
    Ok(())
}

#[tokio::test]
async fn loading_absent_and_unusable_are_told_apart() -> Result<()> {
    let rig = Rig::new().await?;
    let cache = NodeCache::<Json<u8>>::new(&rig.admin, &rig.path)?;
    assert!(matches!(cache.state(), NodeState::Loading));
    cache.ready().await?;
    assert!(matches!(cache.state(), NodeState::Absent));
    let state_after = async |text: &str| {
        rig.admin.create(&rig.path, text).or_set().await?;
        cache.catch_up().await.map(|()| cache.state())
    };
    assert!(matches!(state_after("x").await?, NodeState::Unusable { last_good: None, .. }));
    assert!(matches!(state_after("7").await?, NodeState::Present(value) if value.0 == 7));
    let NodeState::Unusable { error, last_good } = state_after("x").await? else { panic!() };
    assert_eq!((error.kind(), last_good.unwrap().0), (ErrorKind::BadData, 7));

    let revision = cache.revision();
    cache.catch_up().await?;
    assert_eq!(cache.revision(), revision, "nothing has changed");
    Ok(())
}

#[tokio::test]
async fn a_cache_of_names_reads_no_data_and_follows_through_an_outage() -> Result<()> {
    let rig = Rig::new().await?;
    for name in ["a", "b"] {
        rig.admin.create(rig.at(name), vec![0; 500_000]).with_parents().await?;
    }
    let (client, proxy) = rig.proxied().await?;
    let cache = zk_recipes::cache::ChildNamesCache::new(&client, &rig.path)?;
    cache.ready().await?;
    let revision = cache.revision();
    rig.admin.set(rig.at("a"), vec![1; 500_000]).await?;
    cache.catch_up().await?;
    assert_eq!((cache.names(), cache.revision()), (vec!["a".into(), "b".into()], revision));

    rig.admin.create(rig.at("c"), vec![0; 500_000]).await?;
    rig.admin.delete(rig.at("a")).await?;
    cache.catch_up().await?;
    assert_eq!(cache.names(), ["b", "c"]);

    proxy.cut();
    rig.admin.delete(rig.at("b")).await?;
    rig.admin.create(rig.at("d"), "").await?;
    proxy.heal();
    cache.catch_up().await?;
    assert!(cache.names() == ["c", "d"] && cache.contains("d"));
    assert!(proxy.bytes(zk_recipes_testkit::Direction::ToClient) < 100_000);
    Ok(())
}
