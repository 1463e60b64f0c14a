use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use zk_recipes::leader::{LeaderLatch, LeaderObserver};
use zk_recipes::lock::Mutex;
use zk_recipes::{
    Acl, AuthId, Client, ConnectionState, CreateMode, ErrorKind, HoldState, LossReason, Permission,
    Transaction,
};
use zk_recipes_testkit::{Op, eventually};
use zk_recipes_tests::{Result, Rig, SHORT_SESSION, is_pending, kind, reconnected, soon};

#[tokio::test]
async fn it_is_granted_in_order_with_rising_tokens() -> Result<()> {
    let rig = Rig::new().await?;
    let mutex = Mutex::new(&rig.admin, &rig.path);
    let first = mutex.lock().await?;
    let mut waiters = Vec::new();
    for n in 0..6 {
        let waiter = Mutex::new(&rig.client().await?, &rig.path).with_identity(n.to_string());
        waiters
            .push(tokio::spawn(async move { waiter.run(async |hold| hold.fencing_token()).await }));
        rig.until_children(&rig.path, n + 2).await?;
    }
    let contenders = mutex.contenders().await?;
    let seen: Vec<_> = contenders.iter().map(|it| (it.identity.as_str(), it.is_holder)).collect();
    assert_eq!(seen[..3], [(rig.admin.identity(), true), ("0", false), ("1", false)]);
    assert!(mutex.try_lock().await?.is_none());
    assert_eq!(kind(mutex.lock_timeout(Duration::from_millis(50)).await), ErrorKind::Timeout);

    let mut tokens = vec![first.fencing_token()];
    first.release().await?;
    for waiter in waiters {
        tokens.push(soon(waiter).await??);
    }
    rig.until_clean(&rig.admin).await?;
    tokens.push(mutex.lock().await?.fencing_token());
    assert!(tokens.is_sorted_by(|a, b| a < b), "{tokens:?}");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn tasks_and_sessions_exclude_each_other() -> Result<()> {
    let rig = Rig::new().await?;
    let inside = Arc::new(tokio::sync::Mutex::new(0));
    let mut tasks = Vec::new();
    for _ in 0..4 {
        let mutex = Mutex::new(&rig.client().await?, &rig.path);
        tasks.extend((0..4).map(|_| {
            let (mutex, inside, admin) = (mutex.clone(), Arc::clone(&inside), rig.admin.clone());
            tokio::spawn(async move {
                for _ in 0..25 {
                    let _guard = mutex.lock().await.unwrap();
                    let mut count = inside.try_lock().expect("there should be one holder");
                    admin.sync().await.unwrap();
                    *count += 1;
                }
            })
        }));
    }
    soon(try_join_all(tasks)).await?;
    assert_eq!(*inside.lock().await, 400);
    Ok(())
}

#[tokio::test]
async fn a_try_straight_after_a_drop_succeeds() -> Result<()> {
    let rig = Rig::new().await?;
    let mutex = Mutex::new(&rig.admin, &rig.path);
    for _ in 0..100 {
        assert!(mutex.try_lock().await?.is_some());
    }
    Ok(())
}

#[tokio::test]
async fn waiters_that_give_up_let_nobody_past_the_holder() -> Result<()> {
    let rig = Rig::new().await?;
    let mutex = Mutex::new(&rig.admin, &rig.path);
    let holder = mutex.lock().await?;
    let mut waiters = Vec::new();
    for n in 0..4 {
        let mutex = mutex.clone();
        waiters.push(tokio::spawn(async move { mutex.lock().await }));
        rig.until_children(&rig.path, n + 2).await?;
    }
    let mut last = waiters.pop().unwrap();
    for quitter in waiters.iter().rev() {
        quitter.abort();
        assert!(is_pending(&mut last).await);
    }
    drop(holder);
    assert!(soon(last).await??.is_held());
    Ok(())
}

#[tokio::test]
async fn a_hand_off_needs_no_request_from_the_next_holder() -> Result<()> {
    let rig = Rig::new().await?;
    let holder = Mutex::new(&rig.admin, &rig.path).lock().await?;
    let (client, proxy) = rig.proxied_with(Duration::from_secs(60)).await?;
    let mutex = Mutex::new(&client, &rig.path);
    let requests =
        || [Op::Children, Op::Get, Op::Exists, Op::Transaction].map(|op| proxy.requests(op));
    let (guard, before) = tokio::join!(mutex.lock(), async {
        eventually("it watches both nodes", async || proxy.requests(Op::Get) == 2).await.unwrap();
        client.sync().await.unwrap();
        drop(holder);
        requests()
    });
    assert!(guard?.is_held());
    assert_eq!(requests(), before);
    Ok(())
}

#[tokio::test]
async fn a_holder_learns_at_once_that_its_node_was_deleted() -> Result<()> {
    let rig = Rig::new().await?;
    let client = rig.client().await?;
    let outcome = Mutex::new(&client, &rig.path)
        .run(async |hold| {
            rig.until_watches(1).await.unwrap();
            // A write spends the watch, which must be set again.
            rig.admin.set(hold.nodes().next().unwrap(), "touched").await.unwrap();
            rig.admin.delete(hold.nodes().next().unwrap()).await.unwrap();
            soon(pending::<()>()).await
        })
        .await;
    let error = outcome.unwrap_err();
    assert!(
        error.kind() == ErrorKind::HoldLost && error.to_string().contains("its node was deleted"),
        "{error}"
    );
    Ok(())
}

#[tokio::test]
async fn a_waiter_whose_node_is_deleted_or_expires_joins_again() -> Result<()> {
    let rig = Rig::new().await?;
    let mutex = Mutex::new(&rig.admin, &rig.path);
    let holder = mutex.lock().await?;
    let (client, proxy) = rig.proxied().await?;
    let waiting = Mutex::new(&client, &rig.path);
    let mut waiter = tokio::spawn(async move { waiting.lock().await });
    let second = async || mutex.contenders().await.unwrap().get(1).map(|it| it.node.clone());
    for expire in [false, true] {
        rig.until_children(&rig.path, 2).await?;
        let old = second().await.unwrap();
        if expire {
            proxy.expire_sessions().await?
        } else {
            rig.admin.delete(&old).await?
        }
        eventually("it has a new node", async || second().await.is_some_and(|new| new != old))
            .await?;
    }
    assert!(is_pending(&mut waiter).await);
    drop(holder);
    let guard = soon(waiter).await??;
    assert_eq!(guard.nodes().next(), Some(&*mutex.contenders().await?[0].node));
    Ok(())
}

#[tokio::test]
async fn a_holder_rides_out_a_disconnect() -> Result<()> {
    let rig = Rig::new().await?;
    let (client, proxy) = rig.proxied().await?;
    let (guard, mut states) = (Mutex::new(&client, &rig.path).lock().await?, client.states());
    proxy.cut();
    eventually("it is suspended", async || guard.state() == HoldState::Suspended).await?;
    proxy.heal();
    reconnected(&mut states, ConnectionState::Suspended).await;
    assert_eq!(guard.state(), HoldState::Held);

    // The watch on its own node came back too.
    rig.admin.delete(guard.nodes().next().unwrap()).await?;
    assert_eq!(soon(guard.lost()).await, LossReason::NodeDeleted);
    assert_eq!(kind(guard.release().await), ErrorKind::HoldLost);
    Ok(())
}

#[tokio::test]
async fn a_fenced_write_needs_the_holders_node() -> Result<()> {
    let rig = Rig::new().await?;
    let data = &rig.admin.create(rig.at("data"), "").with_parents().await?;
    let (client, proxy) = rig.proxied().await?;
    let guard = Mutex::new(&client, rig.at("lock")).lock().await?;
    assert_eq!(guard.commit(Transaction::new().set(data, "held")).await?.len(), 1);
    let refused = guard.commit(Transaction::new().set_if_version(data, "", 9)).await.unwrap_err();
    assert_eq!(
        (refused.kind(), refused.failed_step(), refused.path()),
        (ErrorKind::BadVersion, Some(0), &**data)
    );

    // The write sets out while the holder cannot know, so only the server can stop it.
    proxy.silence();
    rig.admin.delete(guard.nodes().next().unwrap()).await?;
    let (late, ()) = tokio::join!(biased; guard.commit(Transaction::new().set(data, "late")), async { proxy.heal() });
    assert_eq!(kind(late), ErrorKind::HoldLost);
    assert_eq!(rig.admin.get(data).await?.value, "held");
    Ok(())
}

#[tokio::test]
async fn a_long_wait_ends_on_a_fresh_lease_and_only_the_next_in_line_sends_heartbeats() -> Result<()>
{
    let rig = Rig::new().await?;
    let holder = Mutex::new(&rig.admin, &rig.path).lock().await?;
    let next = Mutex::new(&rig.admin, &rig.path);
    let mut next = Box::pin(async move { next.lock().await });
    tokio::select! {
        granted = &mut next => panic!("{granted:?}"),
        queued = rig.until_children(&rig.path, 2) => queued?,
    }
    let (client, proxy) = rig.proxied_with(SHORT_SESSION).await?;
    let (mutex, at_connect) = (Mutex::new(&client, &rig.path), proxy.requests(Op::Transaction));
    let mut waiter = Box::pin(mutex.lock());
    assert!(tokio::time::timeout(SHORT_SESSION, &mut waiter).await.is_err());
    assert_eq!(proxy.requests(Op::Transaction), at_connect);

    drop((next, holder));
    let guard = soon(waiter).await?;
    assert!(guard.is_held() && proxy.requests(Op::Transaction) > at_connect);
    assert!(tokio::time::timeout(SHORT_SESSION, guard.lost()).await.is_err(), "heartbeats keep it");
    Ok(())
}

#[tokio::test]
async fn a_lapsed_hold_stays_lost_and_its_node_goes_even_if_the_guard_is_kept() -> Result<()> {
    let rig = Rig::new().await?;
    let (client, proxy) = rig.proxied_with(SHORT_SESSION).await?;
    let guard = Mutex::new(&client, &rig.path).lock().await?;
    proxy.cut();
    assert_eq!(soon(guard.lost()).await, LossReason::LeaseLapsed);
    proxy.heal();
    client.sync().await?;
    assert!(!guard.is_held());
    rig.until_children(&rig.path, 0).await
}

#[tokio::test]
async fn any_ephemeral_sequential_child_is_waited_for() -> Result<()> {
    let rig = Rig::new().await?;
    let mutex = Mutex::new(&rig.admin, &rig.path);
    rig.admin.create(rig.at("!config"), "").with_parents().await?;
    assert!(mutex.try_lock().await?.is_some());
    rig.admin.create(rig.at("zzz"), "").mode(CreateMode::EphemeralSequential).await?;
    assert!(mutex.try_lock().await?.is_none());
    assert_eq!(kind(Mutex::new(&rig.admin, "orders/").lock().await), ErrorKind::InvalidInput);
    Ok(())
}

#[tokio::test]
async fn ordinary_nodes_whose_names_end_in_digits_are_no_contenders() -> Result<()> {
    let rig = Rig::new().await?;
    for name in ["order-123456789", "0000000001", "block-0000000002", "release-0000000000"] {
        rig.admin.create(rig.at(name), "data").with_parents().await?;
    }
    let mutex = Mutex::new(&rig.admin, &rig.path);
    assert_eq!((mutex.contenders().await?, mutex.revoke().await?), (vec![], false));
    let holder = mutex.try_lock().await?.expect("nobody holds it");
    let candidacy = LeaderLatch::new(&rig.admin, &rig.path, "next").join()?;
    assert!(is_pending(candidacy.leadership()).await);
    drop(holder);
    soon(candidacy.leadership()).await?;
    let leader = LeaderObserver::new(&rig.admin, &rig.path).leader().await?;
    assert_eq!(leader.unwrap().identity, "next");
    candidacy.resign().await?;

    // Curator waits for a node that is named as a lock's, whatever its mode.
    rig.admin.create(rig.at("lock-"), "").mode(CreateMode::PersistentSequential).await?;
    assert!(mutex.try_lock().await?.is_none());
    Ok(())
}

#[tokio::test]
async fn a_holder_that_may_not_read_its_own_node_is_told_so() -> Result<()> {
    let rig = Rig::new().await?;
    let allowed =
        |path: &str| if path.ends_with("lock-") { Permission::WRITE } else { Permission::ALL };
    let builder = Client::builder().hosts(rig.server.connect_string());
    let client = builder
        .acl_provider(move |path| vec![Acl::new(allowed(path), AuthId::anyone())])
        .connect()
        .await?;
    let guard = Mutex::new(&client, &rig.path).lock().await?;
    assert_eq!(soon(guard.lost()).await, LossReason::NodeUnreadable);
    Ok(())
}

#[tokio::test]
async fn a_recipes_mutex_cannot_take_the_marker_of_a_read_lock() -> Result<()> {
    let rig = Rig::new().await?;
    for marker in ["__READ__", "my__READ__", "__rlock__"] {
        let options = zk_recipes::recipe::HoldOptions::new("own");
        let mutex = Mutex::new(&rig.admin, &rig.path).for_recipe(marker, options);
        assert_eq!(kind(mutex.lock().await), ErrorKind::InvalidInput, "{marker}");
    }
    Ok(())
}
