//! Settings that change what a server does with ordinary requests.

use std::time::Duration;

use tokio::time::timeout;
use zk_recipes::cache::{NodeCache, TreeCache};
use zk_recipes::lock::Mutex;
use zk_recipes::{Client, ErrorKind};
use zk_recipes_testkit::{Direction, Op, TestEnsemble, TestServer, eventually};
use zk_recipes_tests::{Result, SHORT_SESSION, connect_with, require_version, soon};

#[tokio::test]
async fn local_sessions_without_upgrading_give_one_error_that_names_the_setting_needs_3_5()
-> Result<()> {
    require_version((3, 5)).await?;
    let options = TestServer::builder().setting("localSessionsEnabled", true);
    let ensemble = TestEnsemble::start_with(options).await?;
    for server in [ensemble.leader().await?, ensemble.follower().await?] {
        let proxy = ensemble.servers()[server].proxy()?;
        let client = Client::connect(proxy.connect_string()).await?;
        let opened = proxy.connections_opened();
        // So many at once would be merged.
        let lock =
            async |key| Mutex::new(&client, format!("/lock-{key}")).lock().await.unwrap_err();
        for error in soon(futures_util::future::join_all((0..200).map(lock))).await {
            assert_eq!(error.kind(), ErrorKind::Unsupported, "{error}");
            assert!(error.to_string().contains("localSessionsUpgradingEnabled"), "{error}");
        }

        client.create(format!("/persistent-{server}"), "").await?;
        assert_eq!(proxy.connections_opened(), opened, "a refusal is no reason to reconnect");
    }
    Ok(())
}

#[tokio::test]
async fn caches_follow_a_server_whose_watch_manager_has_no_persistent_watches_needs_3_6()
-> Result<()> {
    require_version((3, 6)).await?;
    let manager = "org.apache.zookeeper.server.watch.WatchManagerOptimized";
    let server = TestServer::builder().setting("watchManagerName", manager).start().await?;
    let (proxy, writer) = (server.proxy()?, Client::connect(server.connect_string()).await?);
    let client = connect_with(&proxy.connect_string(), Duration::from_secs(60)).await?;
    let tree = TreeCache::<String>::new(&client, "/config")?;
    let node = NodeCache::<String>::new(&client, "/config/eu/colour")?;
    soon(async { tokio::try_join!(tree.ready(), node.ready()) }).await?;

    let show = async |colour: Option<&str>| {
        let is_shown = async || {
            let values = [tree.get("/config/eu/colour"), node.get()];
            values.iter().all(|value| value.as_deref().map(String::as_str) == colour)
        };
        eventually(&format!("both caches show {colour:?}"), is_shown).await
    };
    for _ in 0..2 {
        writer.create("/config/eu/colour", "red").with_parents().await?;
        show(Some("red")).await?;
        let opened = proxy.connections_opened();
        writer.set("/config/eu/colour", "green").await?;
        show(Some("green")).await?;
        writer.delete("/config/eu/colour").await?;
        show(None).await?;
        assert_eq!(proxy.connections_opened(), opened, "changes must come from watches");
        proxy.reset();
    }
    Ok(())
}

/// Starting four servers is the slow part, so both faults share them.
#[tokio::test]
async fn a_stall_behind_an_observer_leaves_no_node_and_makes_no_second_holder_needs_3_6()
-> Result<()> {
    require_version((3, 6)).await?;
    // The servers must put up with the stalls, and a short session has two ticks.
    let tick = SHORT_SESSION / 2;
    let options = TestServer::builder().setting("tickTime", tick.as_millis());
    let ensemble = TestEnsemble::start_with_observer(options).await?;
    let admin =
        Client::connect(ensemble.servers()[ensemble.leader().await?].connect_string()).await?;
    late_creates_are_removed(&ensemble, &admin).await?;

    let observer = ensemble.observer().unwrap();
    let holder = connect_with(&observer.server().connect_string(), SHORT_SESSION).await?;
    let first = Mutex::new(&holder, "/held").lock().await?;
    observer.link().hold(Direction::ToServer);
    let _second = soon(Mutex::new(&admin, "/held").lock()).await?;
    assert!(!first.is_held());
    Ok(())
}

/// To the leader an observer and its master are one server. So when a client moves from one to the
/// other, a create that it left behind is not refused.
async fn late_creates_are_removed(ensemble: &TestEnsemble, admin: &Client) -> Result<()> {
    let observer = ensemble.observer().unwrap();
    let (near, far) = (observer.server().proxy()?, ensemble.servers()[observer.master()].proxy()?);
    far.cut();
    let paths = ["/released-before-it-lands", "/released-after-it-lands"];
    for path in paths {
        admin.create(path, "").await?;
    }
    let client = Client::connect(format!("{},{}", near.address(), far.address())).await?;
    let session = client.session().await?.id();
    let mutexes = paths.map(|path| Mutex::new(&client, path));

    observer.link().hold(Direction::ToServer);
    let moving = async {
        // Each lock sends the create of its parent too.
        eventually("both creates are sent", async || near.requests(Op::Create) == 4).await?;
        far.heal();
        eventually("it leaves the observer", async || far.requests(Op::Create) > 0).await?;
        near.cut();
        anyhow::Ok(())
    };
    let (early, late, moved) =
        soon(async { tokio::join!(mutexes[0].lock(), mutexes[1].lock(), moving) }).await;
    let late = moved.and(Ok(late?))?;
    early?.release().await?;
    observer.link().release(Direction::ToServer);

    // A parent's child version rises with each create and each delete below it.
    let parent = async |path| admin.exists(path).await.unwrap().unwrap();
    for (path, changes) in paths.into_iter().zip([3, 2]) {
        eventually("the late create lands", async || parent(path).await.cversion >= changes)
            .await?;
    }
    assert!(late.is_held());
    late.release().await?;
    for path in paths {
        let is_empty = async || parent(path).await.num_children == 0;
        let emptied = timeout(Duration::from_secs(20), eventually("it is empty", is_empty)).await;
        assert!(emptied.is_ok(), "{path} still has {:?}", admin.children(path).await?);
    }
    assert_eq!(client.session().await?.id(), session, "an expiry would hide a node that was left");
    Ok(())
}

#[tokio::test]
async fn a_connection_over_the_servers_limit_names_that_limit() -> Result<()> {
    let server = TestServer::builder().setting("maxClientCnxns", 2).start().await?;
    let hosts = server.connect_string();
    let (first, second) = (Client::connect(&hosts).await?, Client::connect(&hosts).await?);
    let third = Client::builder().hosts(&hosts).connection_timeout(Duration::from_secs(2));
    let error = third.connect().await.unwrap_err();
    assert!(error.to_string().contains("maxClientCnxns"), "{error}");

    let cache: NodeCache = NodeCache::new(&first, "/config")?;
    let is_named = async || first.health().problem.is_some_and(|it| it.contains("maxClientCnxns"));
    eventually("the cache's session names it too", is_named).await?;
    second.close().await;
    Ok(soon(cache.ready()).await?)
}
