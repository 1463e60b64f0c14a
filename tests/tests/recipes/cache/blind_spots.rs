//! Changes that no watch reports, or that a node's zxids do not show.

use zk_recipes::cache::{Change, NodeCache, PathChildrenCache, Status, TreeCache};
use zk_recipes::counter::SharedValue;
use zk_recipes::discovery::{GroupMember, ServiceRegistry};
use zk_recipes::shard::ShardObserver;
use zk_recipes::{Acl, AuthId, Client, ErrorKind, Permission, Stat};
use zk_recipes_testkit::{TestServer, eventually};
use zk_recipes_tests::{Result, Rig, SHORT_SESSION, connect_with, kind, soon};

#[tokio::test]
async fn a_write_with_the_same_zxids_on_a_wiped_server_is_another_write() -> Result<()> {
    let server = TestServer::start().await?;
    let store = async |colour: &str| -> Result<Stat> {
        let writer = Client::connect(server.connect_string()).await?;
        writer.create("/colour", colour).await?;
        let stat = writer.get("/colour").await?.stat;
        writer.close().await;
        Ok(stat)
    };
    let before = store("red").await?;
    let proxy = server.proxy()?;
    let client = connect_with(&proxy.connect_string(), SHORT_SESSION).await?;
    let shared = SharedValue::<String>::open(&client, "/colour", "").await?;
    let (cache, red) = (NodeCache::<String>::new(&client, "/colour")?, shared.get()?);
    let mut changes = cache.changes();
    assert!(matches!(soon(changes.next()).await, Some(Change::Added(_))));

    proxy.cut();
    server.stop();
    std::fs::remove_dir_all(server.data_dir().join("version-2"))?;
    server.restart().await?;
    let after = store("blue").await?;
    assert_eq!((before.czxid, before.mzxid), (after.czxid, after.mzxid));
    proxy.heal();

    soon(cache.catch_up()).await?;
    soon(client.on_live_session("sync", "", async |session| session.client().sync().await)).await?;
    let was_written = shared.try_set(&red, "darker red").await?;
    assert_eq!((cache.get().unwrap().as_str(), was_written), ("blue", false));
    while !matches!(soon(changes.next()).await.unwrap(), Change::Updated { .. }) {}
    Ok(())
}

/// Servers since 3.8.4 and 3.9.2 send no events for a node while the client may not read it, and no
/// server reports a change of ACL.
#[tokio::test]
async fn what_an_acl_has_hidden_is_found_by_the_audit() -> Result<()> {
    let rig = Rig::new().await?;
    for name in ["changed", "deleted", "hidden"] {
        rig.admin.create(rig.at(name), "old").with_parents().await?;
    }
    let tree = TreeCache::<String>::new(&rig.admin, &rig.path)?;
    let children = PathChildrenCache::<String>::new(&rig.admin, &rig.path)?;
    let node = NodeCache::<String>::new(&rig.admin, rig.at("changed"))?;
    tokio::try_join!(tree.ready(), children.ready(), node.ready())?;

    let unreadable = [Acl::new(Permission::ADMIN | Permission::WRITE, AuthId::anyone())];
    for name in ["changed", "deleted", "hidden"] {
        rig.admin.set_acl(&rig.at(name), &unreadable, None).await?;
    }
    rig.admin.set(rig.at("changed"), "new").await?;
    rig.admin.delete(rig.at("deleted")).await?;
    rig.admin.create(rig.at("created"), "new").acl(unreadable.to_vec()).await?;
    let open = [Acl::new(Permission::ALL, AuthId::anyone())];
    for name in ["changed", "created"] {
        rig.admin.set_acl(&rig.at(name), &open, None).await?;
    }

    let expected = [
        ("changed", "new", None),
        ("created", "new", None),
        ("hidden", "old", Some(ErrorKind::NotAuthorized)),
    ];
    for cache in [&*tree, &*children] {
        eventually("it equals the server", async || {
            let snapshot = cache.snapshot();
            let found = snapshot.children(&rig.path).map(|entry| {
                let value = entry.value().map_or("", String::as_str);
                (entry.name(), value, entry.error().map(|error| error.kind()))
            });
            found.eq(expected)
        })
        .await?;
    }
    Ok(eventually("the node is new", async || *node.get().unwrap() == "new").await?)
}

async fn allow(rig: &Rig, what: Permission) -> Result<()> {
    rig.admin.set_acl(&rig.path, &[Acl::new(what, AuthId::anyone())], None).await?;
    Ok(())
}

#[tokio::test]
async fn a_parent_that_may_not_be_read_is_an_error_and_not_a_child() -> Result<()> {
    let rig = Rig::new().await?;
    rig.admin.create(rig.at("a"), "").with_parents().await?;
    let unreadable = Permission::ADMIN | Permission::CREATE | Permission::DELETE;
    allow(&rig, unreadable).await?;
    let cache = PathChildrenCache::<String>::new(&rig.admin, &rig.path)?;
    let seen = || {
        let snapshot = cache.snapshot();
        (snapshot.iter().map(|it| it.name()).collect::<Vec<_>>().join(" "), snapshot.status())
    };
    let error = soon(cache.ready()).await.unwrap_err();
    assert_eq!((error.kind(), error.path()), (ErrorKind::NotAuthorized, &*rig.path));
    assert_eq!(seen(), (String::new(), Status::Stale));

    allow(&rig, Permission::ALL).await?;
    eventually("it recovers", async || seen() == ("a".into(), Status::Live)).await?;
    cache.ready().await?;

    // Only the audit can notice this.
    allow(&rig, unreadable).await?;
    eventually("it is refused", async || cache.ready().await.is_err()).await?;
    assert_eq!(seen(), ("a".into(), Status::Stale));
    rig.admin.delete(rig.at("a")).await?;
    rig.admin.create(rig.at("b"), "").await?;
    assert_eq!(kind(soon(cache.catch_up()).await), ErrorKind::NotAuthorized);

    allow(&rig, Permission::ALL).await?;
    soon(cache.catch_up()).await?;
    assert_eq!(seen(), ("b".into(), Status::Live));
    rig.admin.create(rig.at("c"), "").await?;
    Ok(eventually("it follows again", async || seen().0 == "b c").await?)
}

#[tokio::test]
async fn recipes_on_a_cache_report_a_parent_that_may_not_be_read() -> Result<()> {
    let rig = Rig::new().await?;
    rig.admin.create(&rig.path, "").await?;
    allow(&rig, Permission::ADMIN | Permission::CREATE | Permission::DELETE).await?;
    let member = GroupMember::join_lazy(&rig.admin, &rig.path, "me", String::new())?;
    let owners = ShardObserver::new(&rig.admin, &rig.path).follow()?;
    let provider = ServiceRegistry::new(&rig.admin, "/").provider(&rig.path).await;
    let kinds = [kind(soon(member.ready()).await), kind(owners.ready().await), kind(provider)];
    assert_eq!(kinds, [ErrorKind::NotAuthorized; 3]);
    assert_eq!((member.members().snapshot().len(), owners.status()), (0, Status::Stale));
    Ok(())
}
