//! A `PersistentNode` among refusals, lost replies and other nodes of its own client.

use std::time::Duration;

use zk_recipes::discovery::{GroupMember, PersistentNode, ServiceInstance, ServiceRegistry};
use zk_recipes::{Acl, AuthId, Client, CreateMode, ErrorKind, Permission};
use zk_recipes_testkit::{Direction, Op, TestServer, eventually};
use zk_recipes_tests::{Result, Rig, kind, require_version, soon};

async fn allow(rig: &Rig, path: &str, what: Permission) -> Result<()> {
    rig.admin.set_acl(path, &[Acl::new(what | Permission::ADMIN, AuthId::anyone())], None).await?;
    Ok(())
}

#[tokio::test]
async fn a_refused_set_leaves_the_node_present() -> Result<()> {
    let rig = Rig::new().await?;
    let mut nodes = vec![PersistentNode::ephemeral(&rig.admin, rig.at("ephemeral"), "one")?];
    if rig.is_at_least((3, 5)).await? {
        let ttl = Duration::from_secs(60);
        nodes.push(PersistentNode::with_ttl(&rig.admin, rig.at("ttl"), "one", ttl)?);
    }
    for node in nodes {
        node.ready().await?;
        allow(&rig, node.path(), Permission::READ | Permission::CREATE).await?;
        assert_eq!(kind(node.set("two").await), ErrorKind::NotAuthorized);
        assert!(node.is_present(), "{}", node.path());
    }
    Ok(())
}

#[tokio::test]
async fn a_call_after_a_refusal_asks_the_server_again() -> Result<()> {
    let rig = Rig::new().await?;
    let node = PersistentNode::ephemeral(&rig.admin, rig.at("me"), "one")?;
    node.ready().await?;
    for is_new_value in [true, false] {
        allow(&rig, node.path(), Permission::READ).await?;
        assert_eq!(kind(node.set("two").await), ErrorKind::NotAuthorized);
        allow(&rig, node.path(), Permission::ALL).await?;
        if is_new_value {
            node.set("three").await?
        } else {
            node.ready().await?
        }
        let expected = if is_new_value { "three" } else { "two" };
        assert_eq!(rig.admin.get(node.path()).await?.value, expected);
    }
    Ok(())
}

#[tokio::test]
async fn a_node_whose_runtime_has_ended_is_not_present() -> Result<()> {
    let rig = Rig::new().await?;
    let (hosts, path) = (rig.server.connect_string(), rig.at("me"));
    let on_its_own_runtime = move || {
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            let client = Client::connect(hosts).await?;
            let node = PersistentNode::ephemeral(&client, path, "")?;
            node.ready().await?;
            assert!(node.is_present());
            anyhow::Ok(node)
        })
    };
    let node = tokio::task::spawn_blocking(on_its_own_runtime).await??;
    assert!(!node.is_present());
    assert_eq!(kind(node.ready().await), ErrorKind::Closed);
    Ok(())
}

#[tokio::test]
async fn a_second_owner_in_one_client_is_told_of_the_first() -> Result<()> {
    let rig = Rig::new().await?;
    let (client, path) = (&rig.admin, &rig.at("node"));
    let (registry, group) = (ServiceRegistry::new(client, rig.at("services")), &rig.at("group"));
    let register = || registry.register(ServiceInstance::new("api", "a", 1).with_id("me"));
    let join = || GroupMember::join(client, group, "me", String::new());
    let first = PersistentNode::ephemeral(client, path, "first")?;
    let (_, registration, member) = tokio::try_join!(first.ready(), register(), join())?;

    let second = PersistentNode::ephemeral(client, path, "second")?;
    let refused = soon(async { tokio::join!(second.ready(), register(), join()) }).await;
    assert_eq!([kind(refused.0), kind(refused.1), kind(refused.2)], [ErrorKind::Conflict; 3]);
    assert_eq!(client.get(path).await?.value, "first");

    drop((first, registration, member));
    let _successors = soon(async { tokio::try_join!(register(), join()) }).await?;
    eventually("the second takes over unasked", async || second.is_present()).await?;
    assert_eq!(client.get(path).await?.value, "second");
    Ok(())
}

#[tokio::test]
async fn a_removal_whose_reply_is_lost_spares_the_next_node_needs_3_5() -> Result<()> {
    let rig = Rig::new().await?;
    require_version((3, 5)).await?;
    let ((client, proxy), path) = (rig.proxied().await?, &rig.at("me"));
    let node = PersistentNode::with_ttl(&client, path, "old", Duration::from_secs(60))?;
    node.ready().await?;
    // The delay gives the successor time to come between the delete and the reconnect.
    proxy.delay(Duration::from_millis(100));
    proxy.lose_reply(Op::Delete);
    let succeed = async {
        eventually("the reply is lost", async || !proxy.is_armed()).await?;
        proxy.cut();
        rig.admin.delete(path).recursive().if_exists().await?;
        rig.admin.create(path, "next").with_parents().await?;
        proxy.heal();
        anyhow::Ok(())
    };
    let (removed, succeeded) = tokio::join!(node.remove(), succeed);
    removed?;
    succeeded?;
    assert_eq!(rig.admin.get(path).await?.value, "next");
    Ok(())
}

#[tokio::test]
async fn a_ttl_node_whose_create_is_lost_spares_an_ephemeral_node_needs_3_5() -> Result<()> {
    let rig = Rig::new().await?;
    require_version((3, 5)).await?;
    let ((client, proxy), path) = (rig.proxied().await?, &rig.at("me"));
    rig.admin.create(&rig.path, "").await?;
    proxy.delay(Duration::from_millis(100));
    proxy.lose_request(Op::Create);
    let node = PersistentNode::with_ttl(&client, path, "ours", Duration::from_secs(60))?;
    eventually("the request is lost", async || !proxy.is_armed()).await?;
    proxy.cut();
    rig.admin.create(path, "theirs").mode(CreateMode::Ephemeral).or_set().await?;
    proxy.heal();
    let is_decided = async || {
        !rig.server.watched_paths(path).await.unwrap().is_empty()
            || rig.admin.get(path).await.unwrap().value != "theirs"
    };
    eventually("it waits or writes", is_decided).await?;
    assert_eq!((rig.admin.get(path).await?.value, node.is_present()), ("theirs".into(), false));
    Ok(())
}

#[tokio::test]
async fn a_feature_that_the_server_lacks_is_not_asked_for_again() -> Result<()> {
    let server = TestServer::builder().setting("extendedTypesEnabled", false).start().await?;
    let proxy = server.proxy()?;
    let client = Client::connect(proxy.connect_string()).await?;
    let node = PersistentNode::with_ttl(&client, "/me", "", Duration::from_millis(100))?;
    assert_eq!(kind(soon(node.ready()).await), ErrorKind::Unsupported);
    let requests = || [Op::Exists, Op::Get, Op::Create].map(|op| proxy.requests(op));
    let before = requests();
    // A refusal that can be lifted is tried again within two seconds.
    let asked_again = eventually("it asks again", async || requests() != before);
    assert!(tokio::time::timeout(Duration::from_millis(2200), asked_again).await.is_err());
    Ok(())
}

#[tokio::test]
async fn a_plain_ephemeral_node_of_its_own_session_is_taken_over() -> Result<()> {
    let rig = Rig::new().await?;
    let path = &rig.at("me");
    rig.admin.create(path, "plain").mode(CreateMode::Ephemeral).with_container_parents().await?;
    let node = PersistentNode::ephemeral(&rig.admin, path, "kept")?;
    soon(node.ready()).await?;
    assert_eq!(rig.admin.get(path).await?.value, "kept");
    node.remove().await?;
    assert_eq!(rig.admin.exists(path).await?, None);
    Ok(())
}

#[tokio::test]
async fn a_refused_value_is_stored_once_it_may_be_and_the_ttl_is_renewed_meanwhile_needs_3_5()
-> Result<()> {
    let rig = Rig::new().await?;
    require_version((3, 5)).await?;
    let node = PersistentNode::with_ttl(&rig.admin, rig.at("me"), "one", Duration::from_secs(2))?;
    node.ready().await?;
    allow(&rig, node.path(), Permission::READ | Permission::CREATE).await?;
    assert_eq!(kind(node.set("two").await), ErrorKind::NotAuthorized);
    let touched = async || rig.admin.exists(&rig.at("me/touch")).await.unwrap().map(|it| it.mzxid);
    let before = touched().await;
    eventually("it is renewed", async || touched().await > before).await?;
    assert_eq!(rig.admin.get(node.path()).await?.value, "one", "it has expired and been made anew");
    allow(&rig, node.path(), Permission::ALL).await?;
    let is_stored = async || rig.admin.get(node.path()).await.is_ok_and(|it| it.value == "two");
    Ok(eventually("it is stored", is_stored).await?)
}

#[tokio::test]
async fn a_sequential_node_comes_back_under_a_new_number() -> Result<()> {
    let rig = Rig::new().await?;
    let (client, proxy) = rig.proxied().await?;
    rig.admin.create(&rig.path, "").await?;
    let node = PersistentNode::sequential(&client, rig.at("member_"), "one")?;
    node.ready().await?;
    node.set("two").await?;
    let mut path = rig.at("member_0000000000");
    assert_eq!(node.actual_path().as_ref(), Some(&path));
    for expires in [false, true] {
        if expires {
            proxy.expire_sessions().await?
        } else {
            rig.admin.delete(&path).await?
        }
        eventually("it is back", async || node.actual_path().is_some_and(|new| new > path)).await?;
        path = node.actual_path().unwrap();
        assert_eq!(rig.admin.get(&path).await?.value, "two");
        assert_eq!(rig.children(&rig.path).await.len(), 1);
    }
    node.remove().await?;
    assert_eq!(rig.children(&rig.path).await, [""; 0]);
    Ok(())
}

#[tokio::test]
async fn a_sequential_node_never_takes_a_number_that_its_parent_has_not_given_out() -> Result<()> {
    let rig = Rig::new().await?;
    let (client, proxy) = rig.proxied().await?;
    rig.admin.create(&rig.path, "").await?;
    proxy.hold(Direction::ToClient);
    let node = PersistentNode::sequential(&client, rig.at("member_"), "")?;
    rig.until_children(&rig.path, 1).await?;
    rig.admin.delete(rig.at("member_0000000000")).await?;
    proxy.heal();
    node.ready().await?;
    rig.until_children(&rig.path, 1).await?;
    assert_eq!(rig.children(&rig.path).await, ["member_0000000001"]);
    Ok(())
}

#[tokio::test]
async fn a_sequential_node_is_neither_doubled_nor_left_by_a_lost_reply_or_a_removal() -> Result<()>
{
    let rig = Rig::new().await?;
    let (client, proxy) = rig.proxied().await?;
    let start = || PersistentNode::sequential(&client, rig.at("member_"), "same");
    let twin = start()?;
    twin.ready().await?;

    proxy.lose_reply(Op::Create);
    let node = start()?;
    node.ready().await?;
    assert!(!proxy.is_armed());
    assert_ne!(node.actual_path(), twin.actual_path());
    assert_eq!(rig.children(&rig.path).await.len(), 2);
    node.remove().await?;

    proxy.hold(Direction::ToClient);
    let node = start()?;
    rig.until_children(&rig.path, 2).await?;
    let heal = async {
        tokio::task::yield_now().await;
        proxy.heal()
    };
    tokio::join!(node.remove(), heal).0?;
    assert_eq!(rig.children(&rig.path).await, ["member_0000000000"]);
    Ok(())
}
