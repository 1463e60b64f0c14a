pub mod java;
mod persistent_node;
mod routing;

use std::collections::BTreeSet;
use std::time::Duration;

use zk_recipes::cache::{Change, Status};
use zk_recipes::discovery::{
    GroupMember, PersistentNode, ServiceInstance, ServiceProvider, ServiceRegistry, Strategy,
};
use zk_recipes::{ConnectionState, CreateMode, ErrorKind};
use zk_recipes_testkit::{Op, eventually};
use zk_recipes_tests::{Result, Rig, is_pending, kind, reconnected, soon};

async fn until_reborn(rig: &Rig, path: &str, old_czxid: i64) -> Result<i64> {
    let czxid = async || rig.admin.exists(path).await.unwrap().map(|stat| stat.czxid);
    eventually("the node is back", async || czxid().await.is_some_and(|czxid| czxid != old_czxid))
        .await?;
    Ok(czxid().await.unwrap())
}

#[tokio::test]
async fn a_node_is_left_alone_by_a_reconnect_and_comes_back_after_deletion_or_expiry() -> Result<()>
{
    let rig = Rig::new().await?;
    let (client, proxy) = rig.proxied().await?;
    let (node, mut states) =
        (PersistentNode::ephemeral(&client, rig.at("me"), "one")?, client.states());
    node.ready().await?;
    let before = rig.admin.get(node.path()).await?;
    proxy.reset();
    reconnected(&mut states, ConnectionState::Suspended).await;
    rig.until_watches(1).await?;
    assert_eq!(rig.admin.get(node.path()).await?, before);

    proxy.lose_reply(Op::Set);
    node.set("two").await?;
    assert!(!proxy.is_armed(), "nothing was lost");
    assert_eq!(kind(node.set(vec![0; 2 << 20]).await), ErrorKind::TooLarge);
    rig.admin.delete(node.path()).await?;
    let czxid = until_reborn(&rig, node.path(), before.stat.czxid).await?;
    proxy.expire_sessions().await?;
    until_reborn(&rig, node.path(), czxid).await?;
    assert_eq!(rig.admin.get(node.path()).await?.value, "two");
    node.remove().await?;
    rig.until_clean(&client).await
}

#[tokio::test]
async fn another_sessions_node_is_waited_out_and_never_taken_over() -> Result<()> {
    let rig = Rig::new().await?;
    let (last_run, path) = (rig.client().await?, &rig.at("me"));
    last_run.create(path, "theirs").mode(CreateMode::Ephemeral).with_parents().await?;
    let impatient = PersistentNode::ephemeral(&rig.admin, path, "impatient")?;
    let node = PersistentNode::ephemeral(&rig.admin, path, "ours")?;
    assert!(is_pending(node.set("newer")).await && !node.is_present());
    impatient.remove().await?;
    assert_eq!(rig.admin.get(path).await?.value, "theirs");

    last_run.close().await;
    soon(node.ready()).await?;
    assert_eq!(rig.admin.get(path).await?.value, "newer");
    assert_eq!(
        kind(PersistentNode::ephemeral(&rig.admin, &rig.path, "")?.ready().await),
        ErrorKind::Conflict
    );
    Ok(())
}

#[tokio::test]
async fn a_ttl_node_outlasts_its_session_but_not_its_owner() -> Result<()> {
    let rig = Rig::new().await?;
    let (client, proxy) = rig.proxied().await?;
    let node = PersistentNode::with_ttl(&client, rig.at("me"), "data", Duration::from_secs(2))?;
    if !rig.is_at_least((3, 5)).await? {
        assert!(node.ready().await.unwrap_err().to_string().contains("3.5.3"));
        return Ok(());
    }
    node.ready().await?;
    let czxid = rig.admin.get(node.path()).await?.stat.czxid;
    proxy.expire_sessions().await?;
    let touches =
        async || rig.admin.exists(&rig.at("me/touch")).await.unwrap().map(|stat| stat.version);
    eventually("it has outlived its TTL", async || touches().await > Some(3)).await?;
    assert_eq!(rig.admin.get(node.path()).await?.stat.czxid, czxid);

    rig.admin.delete(node.path()).recursive().await?;
    until_reborn(&rig, node.path(), czxid).await?;
    drop(node);
    rig.until_clean(&client).await
}

#[tokio::test]
async fn members_see_each_other_come_change_and_go() -> Result<()> {
    let rig = Rig::new().await?;
    let one = GroupMember::join(&rig.admin, &rig.path, "one", "1".to_owned()).await?;
    let two = GroupMember::join(&rig.client().await?, &rig.path, "two", "2".to_owned()).await?;
    assert_eq!(two.members().snapshot().len(), 2);
    two.set("22".into()).await?;
    one.members().catch_up().await?;
    assert_eq!(*one.members().get("two").unwrap(), "22");
    two.leave().await?;
    one.members().catch_up().await?;
    assert_eq!(one.members().get("two"), None);
    assert_eq!(
        kind(GroupMember::join(&rig.admin, &rig.path, "../x", String::new()).await),
        ErrorKind::InvalidInput
    );
    Ok(())
}

fn instance(port: u16) -> ServiceInstance {
    ServiceInstance::new("api", "10.0.0.1", port).with_id(port.to_string())
}

fn picks(provider: &ServiceProvider, count: usize) -> Vec<u16> {
    (0..count)
        .map(|_| provider.pick().unwrap().port.unwrap())
        .collect::<BTreeSet<_>>()
        .into_iter()
        .collect()
}

#[tokio::test]
async fn a_provider_chooses_by_its_strategy_among_usable_instances() -> Result<()> {
    let rig = Rig::new().await?;
    let registry = ServiceRegistry::new(&rig.admin, &rig.path);
    assert_eq!(registry.provider("api").await?.pick(), None);
    let mut registrations = Vec::new();
    for port in 1..=4 {
        registrations.push(registry.register(instance(port)).await?);
    }
    registrations[3].set_enabled(false).await?;
    rig.admin.create(rig.at("api/0"), "{ not json").await?;
    let listing = registry.instances("api").await?;
    assert_eq!((listing.instances.len(), listing.unreadable[0].path()), (4, &*rig.at("api/0")));

    let provider = registry.provider("api").await?;
    assert_eq!(picks(&provider, 3), [1, 2, 3]);
    assert_eq!(picks(&provider.clone().with_strategy(Strategy::Random), 200), [1, 2, 3]);
    let sticky = provider.clone().with_strategy(Strategy::Sticky);
    let favourite = picks(&sticky, 9);
    assert_eq!(favourite.len(), 1);

    provider.report_failure(&instance(favourite[0]));
    assert_eq!(picks(&provider, 3).len(), 3, "one failure is forgiven");
    provider.report_failure(&instance(favourite[0]));
    assert!(!picks(&provider, 9).contains(&favourite[0]) && picks(&sticky, 9) != favourite);
    let forgiving = provider.clone().set_aside_after(2, Duration::from_millis(50));
    eventually("it is tried again", async || picks(&forgiving, 3).len() == 3).await?;
    [1, 1, 2, 2, 3, 3].into_iter().for_each(|port| provider.report_failure(&instance(port)));
    assert!(provider.pick().is_some(), "a failing instance is better than none");
    Ok(())
}

#[tokio::test]
async fn a_provider_serves_the_last_known_instances_while_zookeeper_is_away() -> Result<()> {
    let rig = Rig::new().await?;
    let mut registration =
        ServiceRegistry::new(&rig.admin, &rig.path).register(instance(1)).await?;
    let (client, proxy) = rig.proxied().await?;
    let provider = ServiceRegistry::new(&client, &rig.path).provider("api").await?;
    proxy.cut();
    proxy.expire_sessions().await?;
    eventually("it is stale", async || provider.instances().status() == Status::Stale).await?;
    registration.update(|instance| instance.port = Some(2)).await?;
    assert_eq!(
        kind(registration.update(|instance| instance.id.clear()).await),
        ErrorKind::InvalidInput
    );
    assert_eq!(picks(&provider, 1), [1]);
    proxy.heal();
    Ok(eventually("it is up to date", async || picks(&provider, 1) == [2]).await?)
}

#[tokio::test]
async fn the_tower_stream_follows_the_available_instances() -> Result<()> {
    use tower::discover::Change::{Insert, Remove};
    let rig = Rig::new().await?;
    let registry = ServiceRegistry::new(&rig.admin, &rig.path);
    let mut stream = registry.discover("api", |instance| instance.port)?;
    let mut next = async || soon(stream.next()).await.unwrap().unwrap();
    let mut registration = registry.register(instance(1)).await?;
    assert!(matches!(next().await, Insert(key, Some(1)) if key == "1"));
    registration.set_enabled(false).await?;
    assert!(matches!(next().await, Remove(key) if key == "1"));
    registration.set_enabled(true).await?;
    assert!(matches!(next().await, Insert(..)));
    drop(registration);
    assert!(matches!(next().await, Remove(_)));
    Ok(())
}

#[tokio::test]
async fn a_negative_port_is_no_port() -> Result<()> {
    let rig = Rig::new().await?;
    for (id, ports) in [("a", r#""port":8082,"sslPort":-1"#), ("b", r#""port":-1,"sslPort":8282"#)]
    {
        let json = format!(r#"{{"name":"broker","id":"{id}","address":"h",{ports}}}"#);
        rig.admin.create(rig.at(&format!("broker/{id}")), json).with_parents().await?;
    }
    let listing = ServiceRegistry::new(&rig.admin, &rig.path).instances("broker").await?;
    let uris: Vec<_> = listing.instances.iter().filter_map(ServiceInstance::uri).collect();
    assert_eq!(uris, ["http://h:8082", "https://h:8282"], "{:?}", listing.unreadable);
    assert_eq!(listing.instances[1].port, None);
    Ok(())
}

#[tokio::test]
async fn a_stream_of_changes_keeps_its_cache_alive() -> Result<()> {
    let rig = Rig::new().await?;
    let registry = ServiceRegistry::new(&rig.admin, &rig.path);
    let mut changes = registry.follow("api")?.changes();
    assert!(matches!(soon(changes.next()).await, Some(Change::Status(Status::Live))));
    let _registration = registry.register(instance(1)).await?;
    assert!(matches!(soon(changes.next()).await, Some(Change::Added(_))));
    Ok(())
}

#[tokio::test]
async fn a_pick_is_as_new_as_the_cache() -> Result<()> {
    let rig = Rig::new().await?;
    let registry = ServiceRegistry::new(&rig.admin, &rig.path);
    let mut registration = registry.register(instance(0)).await?;
    let provider = registry.provider("api").await?;
    let sticky = provider.clone().with_strategy(Strategy::Sticky);
    for port in 1..=20 {
        registration.update(|instance| instance.port = Some(port)).await?;
        provider.instances().catch_up().await?;
        assert_eq!([picks(&provider, 1), picks(&sticky, 1)], [[port], [port]]);
    }
    registration.unregister().await?;
    provider.instances().catch_up().await?;
    assert_eq!((provider.pick(), sticky.pick()), (None, None));
    Ok(())
}

#[tokio::test]
async fn a_providers_clone_with_other_options_shares_its_failures() -> Result<()> {
    let rig = Rig::new().await?;
    let registry = ServiceRegistry::new(&rig.admin, &rig.path);
    let _both = (registry.register(instance(1)).await?, registry.register(instance(2)).await?);
    let provider = registry.provider("api").await?;
    let wary = provider.clone().set_aside_after(1, Duration::from_secs(60));
    provider.report_failure(&instance(1));
    assert_eq!((picks(&provider, 2), picks(&wary, 2)), (vec![1, 2], vec![2]));
    Ok(())
}
