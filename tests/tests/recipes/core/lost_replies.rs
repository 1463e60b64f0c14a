use zk_recipes::recipe::unless;
use zk_recipes::{CreateMode, ErrorKind, Transaction};
use zk_recipes_testkit::{Op, eventually};
use zk_recipes_tests::{Result, Rig, is_pending, kind};

#[tokio::test]
async fn a_plain_write_is_never_sent_twice() -> Result<()> {
    let rig = Rig::new().await?;
    let (client, proxy) = rig.proxied().await?;
    proxy.lose_reply(Op::Create);
    assert_eq!(kind(client.create(&rig.path, "").await), ErrorKind::OutcomeUnknown);
    proxy.lose_reply(Op::Set);
    assert_eq!(kind(client.set(&rig.path, "").await), ErrorKind::OutcomeUnknown);
    proxy.lose_reply(Op::Get);
    assert_eq!(client.get(&rig.path).await?.stat.version, 1, "a read is retried");
    proxy.lose_reply(Op::Transaction);
    assert_eq!(
        kind(client.commit(Transaction::new().set(&rig.path, "")).await),
        ErrorKind::OutcomeUnknown
    );
    assert_eq!(client.get(&rig.path).await?.stat.version, 2);
    proxy.lose_reply(Op::Delete);
    assert_eq!(kind(client.delete(&rig.path).await), ErrorKind::OutcomeUnknown);
    assert_eq!([Op::Create, Op::Set, Op::Delete].map(|op| proxy.requests(op)), [1; 3]);
    Ok(())
}

#[tokio::test]
async fn a_retry_recognises_its_own_write() -> Result<()> {
    let rig = Rig::new().await?;
    let (client, proxy) = rig.proxied().await?;
    for lose in [zk_recipes_testkit::Proxy::lose_reply, zk_recipes_testkit::Proxy::lose_request] {
        lose(&proxy, Op::Create);
        client.create(&rig.path, "a").idempotent().await?;
        assert!(!proxy.is_armed(), "nothing was lost");
        lose(&proxy, Op::Set);
        assert_eq!(client.set(&rig.path, "b").if_version(0).idempotent().await?.version, 1);
        assert!(!proxy.is_armed(), "nothing was lost");
        for mode in [
            CreateMode::PersistentSequential,
            CreateMode::EphemeralSequential,
            CreateMode::Persistent,
        ] {
            lose(&proxy, Op::Create);
            let path = client.create(rig.at("n-"), "").mode(mode).protected().await?;
            assert!(!proxy.is_armed(), "nothing was lost");
            assert_eq!(rig.children(&rig.path).await, [zk_recipes::path::split(&path).1]);
            lose(&proxy, Op::Delete);
            client.delete(&path).idempotent().await?;
            assert!(!proxy.is_armed(), "nothing was lost");
        }
        client.delete(&rig.path).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_retry_that_meets_another_write_does_not_claim_it() -> Result<()> {
    let rig = Rig::new().await?;
    let (client, proxy) = rig.proxied().await?;
    rig.admin.create(&rig.path, "theirs").await?;
    proxy.lose_reply(Op::Create);
    assert_eq!(
        kind(client.create(&rig.path, "ours").idempotent().await),
        ErrorKind::OutcomeUnknown
    );
    rig.admin.set(&rig.path, "theirs").await?;
    proxy.lose_reply(Op::Set);
    assert_eq!(
        kind(client.set(&rig.path, "ours").if_version(0).idempotent().await),
        ErrorKind::OutcomeUnknown
    );
    Ok(())
}

#[tokio::test]
async fn a_guaranteed_delete_outlasts_an_outage_and_its_own_future() -> Result<()> {
    let rig = Rig::new().await?;
    let (client, proxy) = rig.proxied().await?;
    client.create(&rig.path, "").await?;
    proxy.cut();
    assert!(is_pending(client.delete(&rig.path).guaranteed().into_future()).await);
    proxy.expire_sessions().await?;
    proxy.heal();
    Ok(eventually("it is deleted", async || rig.admin.exists(&rig.path).await.unwrap().is_none())
        .await?)
}

#[tokio::test]
async fn a_repeated_delete_spares_a_node_that_was_created_anew() -> Result<()> {
    let rig = Rig::new().await?;
    let (client, proxy) = rig.proxied().await?;
    client.create(&rig.path, "old").await?;
    proxy.lose_reply(Op::Delete);
    let mut deleting = client.delete(&rig.path).idempotent().into_future();
    // The delete is polled only until it has been applied.
    tokio::select! {
        biased;
        applied = eventually("it is sent", async || !proxy.is_armed()) => applied?,
        _ = &mut deleting => unreachable!("its retry comes after a pause"),
    }
    eventually("it is created anew", async || rig.admin.create(&rig.path, "new").await.is_ok())
        .await?;
    deleting.await?;
    assert_eq!(rig.admin.get(&rig.path).await?.value, "new");
    Ok(())
}

#[tokio::test]
async fn an_update_does_not_create_again_what_a_peer_has_deleted() -> Result<()> {
    let rig = Rig::new().await?;
    let (client, proxy) = rig.proxied().await?;
    proxy.lose_reply(Op::Create);
    let mut updating =
        Box::pin(client.update(&rig.path, |_| Ok::<_, zk_recipes::Error>("once".to_owned())));
    // The update is polled only until its create has been sent.
    tokio::select! {
        biased;
        sent = eventually("it is sent", async || !proxy.is_armed()) => sent?,
        _ = &mut updating => unreachable!("it reads again only after a pause"),
    }
    eventually("the peer deletes it", async || rig.admin.delete(&rig.path).await.is_ok()).await?;
    unless(ErrorKind::OutcomeUnknown, updating.await)?;
    assert_eq!(rig.admin.exists(&rig.path).await?, None, "it was applied twice");
    Ok(())
}
