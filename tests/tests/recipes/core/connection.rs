use std::time::{Duration, Instant};

use zk_recipes::ConnectionState::{Closed, Connected, Lost, Reconnected, Suspended};
use zk_recipes::lock::Mutex;
use zk_recipes::{Client, CreateMode, ErrorKind, HoldState, LossReason, RetryPolicy};
use zk_recipes_testkit::{TestServer, eventually};
use zk_recipes_tests::{Result, Rig, SHORT_SESSION, connect_with, kind, reconnected, soon};

#[tokio::test]
async fn a_chroot_and_namespace_are_created_and_hidden() -> Result<()> {
    let rig = Rig::new().await?;
    let hosts = format!(" {} ,{}/shop/ \n", rig.server.connect_string(), rig.path);
    let client = Client::builder().hosts(hosts).namespace("/eu/").connect().await?;
    assert_eq!(client.create("/", "").mode(CreateMode::PersistentSequential).await?, "/0000000000");
    assert_eq!(rig.children(&rig.at("shop/eu")).await, ["0000000000"]);
    assert_eq!(
        client.get("/absent").await.unwrap_err().to_string(),
        r#"get "/absent": no such node"#
    );
    Ok(())
}

#[tokio::test]
async fn a_required_namespace_is_never_created() -> Result<()> {
    let rig = Rig::new().await?;
    let builder =
        Client::builder().hosts(rig.server.connect_string() + &rig.path).require_namespace();
    let error = builder.clone().connect().await.unwrap_err();
    assert_eq!((error.kind(), error.path()), (ErrorKind::NoNode, &*rig.path));

    let lazy = builder.clone().connect_lazy()?;
    let mut watch = lazy.watch_node("/config")?;
    assert_eq!(kind(lazy.create("/config", "").with_parents().await), ErrorKind::NoNode);
    assert_eq!(lazy.state(), Closed);
    assert!(lazy.health().to_string().contains("namespace does not exist"), "{}", lazy.health());
    while soon(watch.next()).await.is_some() {}
    assert_eq!(rig.admin.exists(&rig.path).await?, None);

    rig.admin.create(&rig.path, "").await?;
    builder.connect().await?.create("/config", "").await?;
    Ok(())
}

#[tokio::test]
async fn connecting_to_nothing_fails_in_time_and_names_the_hosts() -> Result<()> {
    let rig = Rig::new().await?;
    let (refusing, silent) = (rig.server.proxy()?, rig.server.proxy()?);
    refusing.cut();
    silent.silence();
    let hosts = [refusing.connect_string(), silent.connect_string()];
    let builder =
        Client::builder().hosts(hosts.join(",")).connection_timeout(Duration::from_millis(1500));
    let error = soon(builder.connect()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    assert!(hosts.iter().all(|host| error.to_string().contains(host)), "{error}");
    Ok(())
}

#[tokio::test]
async fn a_dead_host_does_not_hide_a_live_one() -> Result<()> {
    let rig = Rig::new().await?;
    let dead = rig.server.proxy()?;
    dead.cut();
    for _ in 0..5 {
        let client =
            Client::connect(format!("{},{}", dead.connect_string(), rig.server.connect_string()))
                .await?;
        assert_eq!(client.state(), Connected);
    }
    Ok(())
}

#[tokio::test]
async fn a_late_reader_misses_no_transition() -> Result<()> {
    let rig = Rig::new().await?;
    let (client, proxy) = rig.proxied().await?;
    let (mut late, mut prompt) = (client.states(), client.states());
    proxy.reset();
    reconnected(&mut prompt, Suspended).await;
    let first = client.session().await?.id();
    proxy.cut();
    proxy.expire_sessions().await?;
    proxy.heal();
    reconnected(&mut prompt, Lost).await;
    assert_ne!(client.session().await?.id(), first);
    client.create(&rig.path, "").await?;
    client.close().await;

    let mut seen = Vec::new();
    while let Some(state) = late.next().await {
        seen.push(state);
    }
    assert_eq!(seen, [Connected, Suspended, Reconnected, Suspended, Lost, Reconnected, Closed]);
    Ok(())
}

#[tokio::test]
async fn a_new_session_id_on_reconnect_is_a_loss() -> Result<()> {
    let rig = Rig::new().await?;
    let (client, proxy) = rig.proxied().await?;
    let (guard, mut states) = (Mutex::new(&client, &rig.path).lock().await?, client.states());
    proxy.swap_session_on_reconnect();
    proxy.reset();
    reconnected(&mut states, Lost).await;
    assert_eq!(guard.state(), HoldState::Lost(LossReason::SessionExpired));
    Ok(())
}

#[tokio::test]
async fn a_long_outage_is_retried_with_backoff_and_survived() -> Result<()> {
    let rig = Rig::new().await?;
    let (client, proxy) = rig.proxied_with(SHORT_SESSION).await?;
    let (mut states, began) = (client.states(), Instant::now());
    proxy.cut();
    while soon(states.next()).await != Some(Lost) {}
    assert!(!client.health().is_ready());
    let per_second = proxy.connections_opened() as f64 / began.elapsed().as_secs_f64();
    assert!(per_second < 15.0, "{per_second} connections a second");
    proxy.heal();
    client.create(&rig.path, "").await?;
    assert!(client.health().is_ready());
    Ok(())
}

#[tokio::test]
async fn calls_give_up_as_the_policy_says() -> Result<()> {
    let rig = Rig::new().await?;
    let proxy = rig.server.proxy()?;
    let builder =
        Client::builder().hosts(proxy.connect_string()).connection_timeout(Duration::from_secs(3));
    let client = builder.retry_policy(RetryPolicy::never()).connect().await?;
    proxy.cut();
    eventually("it notices", async || client.state() == Suspended).await?;
    assert_eq!(kind(client.create(&rig.path, "").await), ErrorKind::Unavailable);
    proxy.heal();
    eventually("it is back", async || client.state().is_connected()).await?;
    assert_eq!(
        client.exists(&rig.path).await?,
        None,
        "a write that was given up must never be sent"
    );
    Ok(())
}

#[tokio::test]
async fn close_is_final_and_frees_nodes_at_once() -> Result<()> {
    let rig = Rig::new().await?;
    let client = rig.client().await?;
    let mutex = Mutex::new(&client, &rig.path);
    let guard = mutex.lock().await?;
    let mut watch = client.watch_tree(&rig.path)?;
    let (waiter, ()) = tokio::join!(mutex.lock(), async {
        rig.until_children(&rig.path, 2).await.unwrap();
        client.close().await;
    });
    assert_eq!(rig.children(&rig.path).await, [""; 0]);
    assert_eq!(kind(waiter), ErrorKind::Closed);
    assert_eq!(guard.state(), HoldState::Lost(LossReason::Closed));
    assert_eq!(kind(client.exists("/").await), ErrorKind::Closed);
    while soon(watch.next()).await.is_some() {}
    assert_eq!(soon(client.watch_node("/")?.next()).await, None);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_is_created_after_close() -> Result<()> {
    let rig = Rig::new().await?;
    rig.admin.create(&rig.path, "").await?;
    let client = rig.client().await?;
    let writers = [CreateMode::EphemeralSequential, CreateMode::PersistentSequential].map(|mode| {
        let (client, prefix) = (client.clone(), rig.at(&format!("{mode:?}")));
        tokio::spawn(async move { while client.create(&prefix, "").mode(mode).await.is_ok() {} })
    });
    eventually("they write", async || rig.children(&rig.path).await.len() > 10).await?;
    client.close().await;
    let at_close = rig.children(&rig.path).await;
    for writer in writers {
        soon(writer).await?;
    }
    assert!(at_close.iter().all(|name| name.starts_with("Persistent")));
    assert_eq!(rig.children(&rig.path).await, at_close);
    Ok(())
}

#[tokio::test]
async fn dropping_the_last_handle_ends_the_session() -> Result<()> {
    let rig = Rig::new().await?;
    let client = connect_with(&rig.server.connect_string(), Duration::from_secs(60)).await?;
    client.create(rig.at("mine"), "").mode(CreateMode::Ephemeral).with_parents().await?;
    drop(client);
    tokio::time::timeout(Duration::from_secs(30), rig.until_children(&rig.path, 0)).await?
}

#[test]
fn a_hold_ends_with_its_runtime_and_nothing_panics() -> Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    let (guard, mut watch) = runtime.block_on(async {
        let rig = Rig::new().await?;
        anyhow::Ok((
            Mutex::new(&rig.admin, &rig.path).lock().await?,
            rig.admin.watch_tree(&rig.path)?,
        ))
    })?;
    drop(runtime);
    assert!(!guard.is_held());
    tokio::runtime::Runtime::new()?.block_on(async { while soon(watch.next()).await.is_some() {} });
    Ok(())
}

#[tokio::test]
async fn a_session_that_restarted_servers_revive_is_closed() -> Result<()> {
    let server = TestServer::start().await?;
    let client = connect_with(&server.connect_string(), SHORT_SESSION).await?;
    let (mutex, mut states) = (Mutex::new(&client, "/lock"), client.states());
    let guard = mutex.lock().await?;
    server.stop();
    while soon(states.next()).await != Some(Lost) {}
    assert!(!guard.is_held());
    let old_session = guard.session().id();
    drop(guard);
    server.restart().await?;
    let began = Instant::now();
    assert_ne!(soon(mutex.lock()).await?.session().id(), old_session);
    assert!(began.elapsed() < SHORT_SESSION, "the old node was left to expire");
    Ok(())
}
