mod java;

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use futures_util::future::try_join_all;
use zk_recipes::barrier::{Barrier, DoubleBarrier};
use zk_recipes::lock::Mutex;
use zk_recipes::{Client, ConnectionState, CreateMode, ErrorKind, Guard};
use zk_recipes_testkit::{Direction, Op, Proxy, eventually};
use zk_recipes_tests::{Result, Rig, SHORT_SESSION, is_pending, kind, reconnected, soon};

#[tokio::test]
async fn no_connection_event_or_write_lets_a_waiter_pass() -> Result<()> {
    let rig = Rig::new().await?;
    let (client, proxy) = rig.proxied().await?;
    let (barrier, double) =
        (Barrier::new(&client, rig.at("single")), DoubleBarrier::new(&client, rig.at("double"), 2));
    barrier.set().await?;
    barrier.set().await?;
    let (waiter, entrant, mut states) = (barrier.clone(), double.clone(), client.states());
    let mut waiter = tokio::spawn(async move { waiter.wait().await });
    let mut entrant = tokio::spawn(async move { entrant.enter().await });
    rig.until_children(&rig.at("double"), 1).await?;
    proxy.reset();
    reconnected(&mut states, ConnectionState::Suspended).await;
    proxy.expire_sessions().await?;
    reconnected(&mut states, ConnectionState::Lost).await;
    rig.admin.set(rig.at("single"), "touched").await?;
    assert!(is_pending(&mut waiter).await && is_pending(&mut entrant).await);

    barrier.remove().await?;
    soon(waiter).await??;
    let (one, two) = (soon(double.enter()).await?, soon(entrant).await??);
    soon(async { tokio::try_join!(one.leave(), two.leave()) }).await?;
    rig.until_clean(&client).await
}

#[tokio::test]
async fn members_keep_in_step_over_many_rounds_on_one_path() -> Result<()> {
    let rig = Rig::new().await?;
    let (arrived, finished) = (&AtomicUsize::new(0), &AtomicUsize::new(0));
    let member = async |_| {
        let barrier = DoubleBarrier::new(&rig.client().await?, &rig.path, 4);
        for round in 1..=20 {
            arrived.fetch_add(1, SeqCst);
            let entered = barrier.enter().await?;
            assert_eq!(arrived.load(SeqCst), round * 4);
            finished.fetch_add(1, SeqCst);
            entered.leave().await?;
            assert_eq!(finished.load(SeqCst), round * 4);
        }
        anyhow::Ok(())
    };
    soon(try_join_all((0..4).map(member))).await?;
    rig.until_clean(&rig.admin).await
}

#[tokio::test]
async fn an_entrant_that_times_out_leaves_nothing() -> Result<()> {
    let rig = Rig::new().await?;
    let barrier = DoubleBarrier::new(&rig.admin, &rig.path, 2);
    for _ in 0..3 {
        assert_eq!(
            kind(barrier.enter_timeout(Duration::from_millis(100)).await),
            ErrorKind::Timeout
        );
    }
    rig.until_clean(&rig.admin).await
}

#[tokio::test]
async fn members_that_die_strand_nobody() -> Result<()> {
    let rig = Rig::new().await?;
    let barrier = DoubleBarrier::new(&rig.admin, &rig.path, 2);
    // This member completes the count, and never announces the round.
    let dying = rig.client().await?;
    dying.create(rig.at("member"), "").mode(CreateMode::Ephemeral).with_container_parents().await?;
    let mut leaving = Box::pin(soon(barrier.enter()).await?.leave());
    assert!(is_pending(&mut leaving).await);
    dying.close().await;
    soon(leaving).await?;
    rig.until_clean(&rig.admin).await?;

    // A whole round has died, and left its flag.
    rig.admin.create(rig.at("ready"), "").with_parents().await?;
    assert!(is_pending(barrier.enter()).await);
    Ok(())
}

#[tokio::test]
async fn a_round_starts_even_if_its_last_entrant_does_not_announce_it() -> Result<()> {
    let rig = Rig::new().await?;
    let barrier = DoubleBarrier::new(&rig.admin, &rig.path, 2);
    let mut entering = Box::pin(barrier.enter());
    assert!(is_pending(&mut entering).await);
    rig.admin.create(rig.at("member"), "").mode(CreateMode::Ephemeral).with_parents().await?;
    Ok(soon(entering).await.map(drop)?)
}

#[tokio::test]
async fn an_earlier_entrant_starts_the_round_if_the_newest_does_not() -> Result<()> {
    let rig = Rig::new().await?;
    let (client, proxy) = rig.proxied_with(SHORT_SESSION).await?;
    let (barrier, mut states) = (DoubleBarrier::new(&client, &rig.path, 2), client.states());
    // It counts the members only after another has come.
    proxy.lose_request(Op::Exists);
    let mut entering = Box::pin(barrier.enter());
    tokio::select! {
        biased;
        () = async { while states.next().await != Some(ConnectionState::Suspended) {} } => {}
        _ = &mut entering => unreachable!("it is alone"),
    }
    rig.admin.create(rig.at("member"), "").mode(CreateMode::Ephemeral).with_parents().await?;
    Ok(soon(entering).await.map(drop)?)
}

#[tokio::test]
async fn whichever_member_dies_the_others_still_wait_for_each_other() -> Result<()> {
    let rig = Rig::new().await?;
    for dying in 0..3 {
        let path = &rig.at(&dying.to_string());
        let barrier = DoubleBarrier::new(&rig.admin, path, 3);
        let mut members = Vec::new();
        for count in 1..=3 {
            let (barrier, known) = (barrier.clone(), rig.children(path).await);
            let entering = tokio::spawn(async move { barrier.enter().await });
            rig.until_children(path, if count == 3 { 4 } else { count }).await?;
            let mut names = rig.children(path).await.into_iter();
            members.push((names.find(|name| name != "ready" && !known.contains(name)), entering));
        }
        members.sort_by(|a, b| a.0.cmp(&b.0));
        let mut members = soon(try_join_all(members.into_iter().map(|member| member.1))).await?;
        let (dying, working) = (members.remove(dying)?, members.remove(0)?);
        let mut leaving = Box::pin(members.remove(0)?.leave());
        assert!(is_pending(&mut leaving).await);
        drop(dying);
        assert!(is_pending(&mut leaving).await);
        soon(async { tokio::try_join!(leaving, working.leave()) }).await?;
    }
    rig.until_clean(&rig.admin).await
}

#[tokio::test]
async fn a_latecomer_does_not_wait_for_an_entrant_of_the_next_round() -> Result<()> {
    // Members leave in the order of their names, and these are the first and the last of all.
    for next in ["00000000", "ffffffff-z"] {
        let rig = Rig::new().await?;
        let barrier = DoubleBarrier::new(&rig.admin, &rig.path, 3);
        let (one, two, three) =
            tokio::try_join!(barrier.enter(), barrier.enter(), barrier.enter())?;
        let latecomer = barrier.enter().await?;
        drop((one, two, three));
        rig.until_children(&rig.path, 2).await?;
        // The next entrant finds the round's members gone, ends the round, and waits for two more.
        rig.admin.delete(rig.at("ready")).await?;
        rig.admin.create(rig.at(next), "").mode(CreateMode::Ephemeral).await?;
        soon(latecomer.leave()).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_latecomer_that_is_counted_for_the_next_round_waits_for_that() -> Result<()> {
    let rig = Rig::new().await?;
    let barrier = DoubleBarrier::new(&rig.admin, &rig.path, 2);
    let first_round = tokio::try_join!(barrier.enter(), barrier.enter())?;
    let latecomer = barrier.enter().await?;
    drop(first_round);
    rig.until_children(&rig.path, 2).await?;
    let next = soon(barrier.enter()).await?;
    let mut leaving = Box::pin(latecomer.leave());
    assert!(is_pending(&mut leaving).await);
    soon(async { tokio::try_join!(leaving, next.leave()) }).await?;
    Ok(())
}

/// Moves `client` to a new session while the servers keep its old one, as they do when they restart
/// after a long outage. The client leaves the old session open while the guard exists.
async fn abandon_session(rig: &Rig, client: &Client, proxy: &Proxy) -> Result<Guard> {
    let guard = Mutex::new(client, rig.at("lock")).lock().await?;
    let mut states = client.states();
    proxy.swap_session_on_reconnect();
    proxy.reset();
    reconnected(&mut states, ConnectionState::Lost).await;
    Ok(guard)
}

#[tokio::test]
async fn a_member_whose_old_session_lives_on_counts_once() -> Result<()> {
    for gives_up_and_enters_again in [false, true] {
        let rig = Rig::new().await?;
        let (client, proxy) = rig.proxied_with(Duration::from_secs(60)).await?;
        let path = &rig.at("barrier");
        let enter = async || DoubleBarrier::new(&client, path, 2).enter().await;
        let mut entering = Box::pin(enter());
        tokio::select! {
            _ = &mut entering => unreachable!("it is alone"),
            entered = rig.until_children(path, 1) => entered?,
        }
        let _old_session = abandon_session(&rig, &client, &proxy).await?;
        // On a slow link, any moment with two nodes lasts long enough to be seen.
        proxy.delay(Duration::from_millis(25));
        if gives_up_and_enters_again {
            entering.set(enter());
        }
        let session = i64::from(client.session().await?.id());
        let has_entered_again = async || {
            let names = rig.children(path).await;
            // Java members count the children.
            assert!(names.len() <= 1, "{names:?}");
            let Some(name) = names.first() else { return false };
            let node = rig.admin.exists(&format!("{path}/{name}")).await.unwrap();
            node.is_some_and(|node| node.ephemeral_owner == session)
        };
        tokio::select! {
            _ = &mut entering => panic!("it passed alone"),
            again = eventually("it has entered again", has_entered_again) => again?,
        }
        proxy.heal();
        assert!(is_pending(&mut entering).await);
        let other = DoubleBarrier::new(&rig.admin, path, 2);
        let (one, two) = soon(async { tokio::try_join!(entering, other.enter()) }).await?;
        soon(async { tokio::try_join!(one.leave(), two.leave()) }).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_set_whose_reply_is_lost_is_not_applied_again() -> Result<()> {
    let rig = Rig::new().await?;
    let (client, proxy) = rig.proxied().await?;
    let (ours, peers) = (Barrier::new(&client, &rig.path), Barrier::new(&rig.admin, &rig.path));
    proxy.lose_reply(Op::Create);
    ours.set().await?;
    peers.remove().await?;

    proxy.lose_reply(Op::Create);
    let mut setting = Box::pin(ours.set());
    assert!(futures_util::poll!(&mut setting).is_pending());
    eventually("it is set", async || peers.is_set().await.unwrap()).await?;
    peers.remove().await?;
    assert_eq!(kind(setting.await), ErrorKind::OutcomeUnknown);
    assert!(!peers.is_set().await?);
    Ok(())
}

#[tokio::test]
async fn a_round_costs_each_member_a_few_small_requests() -> Result<()> {
    const WAITING: u64 = 500;
    let rig = Rig::new().await?;
    let (client, proxy) = rig.proxied_with(Duration::from_secs(60)).await?;
    let barrier = DoubleBarrier::new(&client, &rig.path, WAITING as usize + 3);
    let member = |_| {
        let barrier = barrier.clone();
        tokio::spawn(async move { barrier.enter().await?.leave().await })
    };
    let requests = || -> u64 {
        use Op::*;
        let ops = [Create, Delete, Set, Transaction, Get, Exists, Children, MultiRead, RemoveWatch];
        ops.into_iter().map(|op| proxy.requests(op)).sum()
    };
    let bytes = || proxy.bytes(Direction::ToServer) + proxy.bytes(Direction::ToClient);
    // Reading an ACL is a round trip that `requests` does not count.
    let until_quiet = async || loop {
        let before = requests();
        for _ in 0..10 {
            soon(client.get_acl("/")).await.unwrap();
        }
        if requests() == before {
            break;
        }
    };
    let mut members: Vec<_> = (0..WAITING).map(member).collect();
    rig.until_children(&rig.path, WAITING as usize).await?;
    until_quiet().await;

    let before = (requests(), bytes());
    members.push(member(0));
    rig.until_children(&rig.path, WAITING as usize + 1).await?;
    until_quiet().await;
    let one_more = (requests() - before.0, bytes() - before.1);
    assert!(one_more.0 <= 12 && one_more.1 <= 10_000, "requests and bytes: {one_more:?}");

    members.extend((0..2).map(member));
    soon(try_join_all(members)).await?.into_iter().collect::<zk_recipes::Result<()>>()?;
    let round = (requests(), bytes());
    println!("requests and bytes of one more entrant: {one_more:?}, and of the round: {round:?}");
    assert!(round.0 <= 30 * WAITING && round.1 <= 5_000 * WAITING, "{round:?}");
    rig.until_clean(&client).await
}

#[tokio::test]
async fn a_zero_timeout_tries_once() -> Result<()> {
    let (rig, zero) = (Rig::new().await?, Duration::ZERO);
    let barrier = Barrier::new(&rig.admin, rig.at("single"));
    barrier.wait_timeout(zero).await?;
    barrier.set().await?;
    assert_eq!(kind(barrier.wait_timeout(zero).await), ErrorKind::Timeout);
    barrier.remove().await?;

    let path = rig.at("double");
    let pair = DoubleBarrier::new(&rig.admin, &path, 2);
    assert_eq!(kind(pair.enter_timeout(zero).await), ErrorKind::Timeout);
    rig.until_children(&path, 0).await?;
    let completing = async {
        rig.until_children(&path, 1).await.unwrap();
        pair.enter_timeout(zero).await
    };
    let (first, second) = tokio::try_join!(pair.enter(), completing)?;
    assert_eq!(kind(first.leave_timeout(zero).await), ErrorKind::Timeout);
    rig.until_children(&path, 2).await?;
    second.leave_timeout(zero).await?;
    rig.until_clean(&rig.admin).await
}

#[tokio::test]
async fn members_show_their_identities_while_they_run() -> Result<()> {
    let rig = Rig::new().await?;
    let member = |name| DoubleBarrier::new(&rig.admin, &rig.path, 2).with_identity(name);
    let (first, second) = (member("first"), member("second"));
    assert_eq!(first.contenders().await?, []);
    let mut waiting = Box::pin(first.run(|| first.contenders()));
    tokio::select! {
        early = &mut waiting => panic!("{early:?}"),
        came = rig.until_children(&rig.path, 1) => came?,
    }
    let entered = soon(second.enter()).await?;
    let seen = second.contenders().await?;
    assert_eq!(Vec::from_iter(seen.iter().map(|it| &it.identity)), ["first", "second"]);
    soon(async { tokio::try_join!(waiting, entered.leave()) }).await?.0?;
    Ok(())
}
