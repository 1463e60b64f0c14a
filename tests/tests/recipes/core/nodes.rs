use std::time::Duration;

use futures_util::future::try_join_all;
use zk_recipes::{
    Acl, AuthId, Client, CreateMode, ErrorKind, Json, Outcome, Permission, Transaction,
};
use zk_recipes_testkit::{Op, eventually};
use zk_recipes_tests::{Result, Rig, kind};

#[tokio::test]
async fn refusals_are_typed() -> Result<()> {
    let Rig { admin: client, path, .. } = &Rig::new().await?;
    let child = &format!("{path}/child");
    assert_eq!(kind(client.create(child, "").await), ErrorKind::NoNode);
    client.create(child, "a").mode(CreateMode::Ephemeral).with_parents().await?;
    assert_eq!(kind(client.create(child, "").await), ErrorKind::NodeExists);
    assert_eq!(
        kind(client.create(format!("{child}/x/y"), "").with_parents().await),
        ErrorKind::EphemeralParent
    );
    assert_eq!(kind(client.set(child, "b").if_version(7).await), ErrorKind::BadVersion);
    assert_eq!(kind(client.delete(child).if_version(7).await), ErrorKind::BadVersion);
    assert_eq!(kind(client.delete(path).await), ErrorKind::NotEmpty);
    assert_eq!(kind(client.get_as::<Json<u8>>(child).await), ErrorKind::BadData);

    client.create(child, "b").or_set().await?;
    assert_eq!(client.set(child, Json([1, 2])).if_version(1).await?.version, 2);
    assert_eq!(client.get_as::<String>(child).await?.value, "[1,2]");
    client.delete(child).if_version(2).await?;
    assert_eq!(kind(client.delete(child).guaranteed().await), ErrorKind::NoNode);
    Ok(client.delete(child).if_exists().await?)
}

#[tokio::test]
async fn containers_and_ttl_nodes_go_or_name_the_version_that_they_need() -> Result<()> {
    let rig = Rig::new().await?;
    let ttl = Duration::from_millis(200);
    for mode in [CreateMode::Container, CreateMode::Ttl(ttl), CreateMode::TtlSequential(ttl)] {
        let created = rig.admin.create(rig.at("node"), "").mode(mode).with_parents().await;
        if !rig.is_at_least((3, 5)).await? {
            let error = created.unwrap_err();
            assert!(
                error.kind() == ErrorKind::Unsupported && error.to_string().contains("3.5"),
                "{error}"
            );
            continue;
        }
        if mode == CreateMode::Container {
            rig.admin.delete(&rig.admin.create(format!("{}/child", created?), "").await?).await?;
        } else {
            created?;
        }
        rig.until_children(&rig.path, 0).await?;
    }
    Ok(())
}

#[tokio::test]
async fn acls_are_read_and_written() -> Result<()> {
    let Rig { admin: client, path, .. } = &Rig::new().await?;
    client.create(path, "").await?;
    let read_only = [Acl::new(Permission::READ | Permission::ADMIN, AuthId::anyone())];
    assert_eq!(kind(client.set_acl(path, &read_only, Some(3)).await), ErrorKind::BadVersion);
    client.set_acl(path, &read_only, Some(0)).await?;
    assert_eq!(client.get_acl(path).await?.value, read_only);
    assert_eq!(kind(client.set(path, "").await), ErrorKind::NotAuthorized);
    assert_eq!(
        kind(client.create(format!("{path}/a/b"), "").with_parents().await),
        ErrorKind::NotAuthorized
    );
    Ok(())
}

#[tokio::test]
async fn bad_requests_are_refused_before_they_disturb_the_connection() -> Result<()> {
    let rig = Rig::new().await?;
    let (client, proxy) = rig.proxied().await?;
    client.create(&rig.path, "").await?;
    let error = client.set(&rig.path, vec![0; 2_000_000]).await.unwrap_err();
    assert!(error.to_string().contains("2000") && error.to_string().contains("1048575"), "{error}");
    assert_eq!(kind(client.get("no/slash").await), ErrorKind::InvalidInput);
    assert_eq!(kind(client.get(&"/x".repeat(600_000)).await), ErrorKind::TooLarge);

    // Each kind of request is sent right up to the limit, and not a byte beyond.
    for way in 0..3 {
        let mut accepted = None;
        for size in (1_048_400..1_048_576).rev() {
            let data = vec![0; size];
            let sent = match way {
                0 => client.set(&rig.path, data).await.map(drop),
                1 => client.create(rig.at("big"), data).await.map(drop),
                _ => client
                    .commit(Transaction::new().check_exists(&rig.path).set(&rig.path, data))
                    .await
                    .map(drop),
            };
            if sent.is_ok() {
                accepted = Some(size);
                break;
            }
            assert_eq!(kind(sent), ErrorKind::TooLarge);
        }
        assert!(accepted.is_some_and(|size| size < 1_048_575), "way {way}: {accepted:?}");
    }
    assert_eq!(client.state(), zk_recipes::ConnectionState::Connected, "it never had to reconnect");

    let strict =
        Client::builder().hosts(proxy.connect_string()).max_request_size(1000).connect().await?;
    assert_eq!(kind(strict.set(&rig.path, [0; 1000]).await), ErrorKind::TooLarge);
    Ok(client.delete(&rig.path).recursive().await?)
}

#[tokio::test]
async fn a_transaction_is_all_or_nothing_and_names_its_failed_step() -> Result<()> {
    let rig = Rig::new().await?;
    let client = Client::connect(rig.server.connect_string() + &rig.path).await?;
    client.create("/a", "old").await?;
    let error =
        client.commit(Transaction::new().set("/a", "new").delete("/absent")).await.unwrap_err();
    assert_eq!(
        (error.kind(), error.failed_step(), error.path()),
        (ErrorKind::NoNode, Some(1), "/absent")
    );
    assert_eq!(client.get("/a").await?.value, "old");

    let moved = client
        .commit(Transaction::new().check_version("/a", 0).delete("/a").create("/b", ""))
        .await;
    if rig.is_at_least((3, 5)).await? {
        assert_eq!(moved?, [Outcome::Checked, Outcome::Deleted, Outcome::Created("/b".into())]);
    } else {
        assert_eq!(kind(moved), ErrorKind::Unsupported);
    }
    Ok(())
}

#[tokio::test]
async fn calls_from_many_tasks_are_in_flight_together() -> Result<()> {
    let rig = Rig::new().await?;
    let (client, proxy) = rig.proxied_with(Duration::from_secs(60)).await?;
    let before = proxy.requests(Op::Exists);
    proxy.silence();
    let (found, sent) = tokio::join!(try_join_all((0..200).map(|_| client.exists("/"))), async {
        let sent = eventually("all are sent unanswered", async || {
            proxy.requests(Op::Exists) == before + 200
        })
        .await;
        proxy.heal();
        sent
    });
    sent?;
    assert!(found?.iter().all(Option::is_some));
    Ok(())
}

#[tokio::test]
async fn concurrent_updates_lose_nothing() -> Result<()> {
    let rig = Rig::new().await?;
    let (path, append) =
        (&rig.at("log"), |log: Option<String>| anyhow::Ok(log.unwrap_or_default() + "x"));
    try_join_all((0..50).map(|_| rig.admin.update(path, append))).await?;
    assert_eq!(rig.admin.get(path).await?.value.len(), 50);
    Ok(())
}

async fn plant(client: &Client, root: &str) -> Result<()> {
    let paths: Vec<_> = (0..1500).map(|n| format!("{root}/{}/{}/{n}", n % 3, n % 40)).collect();
    try_join_all(paths.iter().map(|path| client.create(path, "").with_parents().into_future()))
        .await?;
    Ok(())
}

#[tokio::test]
async fn a_recursive_delete_is_batched_and_refuses_the_servers_own_nodes() -> Result<()> {
    let rig = Rig::new().await?;
    let (client, proxy) = rig.proxied().await?;
    for path in ["/", "/zookeeper", "/zookeeper/quota"] {
        assert_eq!(kind(client.delete(path).recursive().await), ErrorKind::InvalidInput);
    }
    plant(&rig.admin, &rig.path).await?;
    assert_eq!(
        kind(client.delete(&rig.path).recursive().if_version(9).await),
        ErrorKind::BadVersion
    );
    proxy.lose_reply(Op::Transaction);
    client.delete(&rig.path).recursive().await?;
    assert!(!proxy.is_armed(), "nothing was lost");
    assert_eq!(client.exists(&rig.path).await?, None);
    assert!(proxy.requests(Op::Transaction) + proxy.requests(Op::Delete) < 20);
    Ok(())
}

#[tokio::test]
async fn a_recursive_delete_copes_with_writers_and_other_deleters() -> Result<()> {
    let rig = Rig::new().await?;
    plant(&rig.admin, &rig.path).await?;
    let (one, two) = (rig.client().await?, rig.client().await?);
    let writer = async {
        for n in 0..300 {
            let _ = rig.admin.create(rig.at(&format!("{}/late-{n}", n % 3)), "").await;
        }
    };
    let delete = |client: &Client| client.delete(&rig.path).recursive().if_exists();
    let (first, second, ()) = tokio::join!(delete(&one), delete(&two), writer);
    first.and(second)?;
    assert_eq!(rig.admin.exists(&rig.path).await?, None);
    Ok(())
}

#[tokio::test]
async fn a_recursive_delete_names_the_node_that_stops_it() -> Result<()> {
    let rig = Rig::new().await?;
    rig.admin.create(rig.at("kept/child"), "").with_parents().await?;
    rig.admin
        .set_acl(&rig.at("kept"), &[Acl::new(Permission::READ, AuthId::anyone())], None)
        .await?;
    let error = rig.admin.delete(&rig.path).recursive().await.unwrap_err();
    assert!(
        error.kind() == ErrorKind::NotAuthorized && error.to_string().contains("kept/child"),
        "{error}"
    );
    Ok(())
}

#[tokio::test]
async fn an_update_fails_with_the_callers_own_error_and_writes_nothing() -> Result<()> {
    let rig = Rig::new().await?;
    rig.admin.create(rig.at("n"), "many").with_parents().await?;
    let double =
        |n: Option<String>| anyhow::Ok((n.unwrap_or_default().parse::<u8>()? * 2).to_string());
    assert!(
        rig.admin.update(&rig.at("n"), double).await.unwrap_err().is::<std::num::ParseIntError>()
    );
    assert!(rig.admin.update("no slash", double).await.unwrap_err().is::<zk_recipes::Error>());
    assert_eq!(rig.admin.get(&rig.at("n")).await?.stat.version, 0);
    Ok(())
}

#[tokio::test]
async fn each_of_many_creates_gives_its_own_stat_and_number() -> Result<()> {
    let rig = Rig::new().await?;
    let client = Client::connect(rig.server.connect_string() + &rig.path).await?;
    let create = |size: usize| {
        let create = client
            .create("/a/b/7", vec![0; size])
            .with_parents()
            .mode(CreateMode::PersistentSequential);
        if size.is_multiple_of(2) { create.protected() } else { create }.with_stat()
    };
    let all = futures_util::future::try_join_all((0..100).map(create)).await?;
    for (size, made) in (0..).zip(&all) {
        assert_eq!(
            (made.stat.data_length, client.exists(&made.path).await?),
            (size, Some(made.stat))
        );
        assert!(made.path.ends_with(&format!("7{:010}", made.sequence.unwrap())));
    }
    let again = client.create("/a", "x").or_set().with_stat().await?;
    assert_eq!((again.sequence, again.stat.version), (None, 1));
    assert_eq!(
        [client.count_descendants("/").await?, client.count_descendants("/a/b").await?],
        [102, 100]
    );
    assert_eq!(kind(client.count_descendants("/absent").await), ErrorKind::NoNode);
    Ok(())
}
