//! Queues under lost replies, lost claims, dead consumers and dropped futures.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::{OptionFuture, ready, try_join_all};
use zk_recipes::queue::{Delivery, Failed, Queue, SimpleQueue};
use zk_recipes::{Client, CreateMode, ErrorKind, Transaction};
use zk_recipes_testkit::{Direction, Op, Proxy};
use zk_recipes_tests::{Result, Rig, is_pending, kind, soon};

use super::{drain, fill};

const LOSSES: [fn(&Proxy, Op); 2] = [Proxy::lose_reply, Proxy::lose_request];

#[tokio::test]
async fn a_put_whose_reply_is_lost_is_stored_once_even_if_it_is_taken_meanwhile() -> Result<()> {
    let rig = Rig::new().await?;
    let (client, proxy) = rig.proxied().await?;
    let [ours, theirs] = [&client, &rig.admin].map(|it| Queue::<String>::new(it, rig.at("q")));
    ours.put("first").await?;
    theirs.pop().await?;
    if !rig.is_at_least((3, 5)).await? {
        proxy.lose_reply(Op::Create);
        assert_eq!(kind(ours.put("job").await), ErrorKind::OutcomeUnknown);
        assert_eq!(drain(&theirs).await?, ["job"]);
        return Ok(());
    }
    for lose in LOSSES {
        lose(&proxy, Op::Transaction);
        ours.put("job").await?;
        ours.put("next").await?;
        assert_eq!(drain(&theirs).await?, ["job", "next"]);
    }
    let (dead_end, session) = (rig.server.proxy()?, client.session().await?.id());
    dead_end.cut();
    for is_session_lost in [false, true] {
        // The put's own reply is lost, and no new connection works until the item has been taken.
        proxy.redirect(dead_end.address());
        proxy.lose_reply(Op::Transaction);
        let take_and_heal = async {
            assert_eq!(theirs.pop().await?, "job");
            if is_session_lost {
                rig.server.expire_session(session).await?;
            }
            proxy.redirect(rig.server.address());
            anyhow::Ok(())
        };
        let put = ours.put("job").into_future();
        let (put, healed) = soon(async { tokio::join!(put, take_and_heal) }).await;
        healed?;
        assert_eq!(
            put.err().map(|e| e.kind()),
            is_session_lost.then_some(ErrorKind::OutcomeUnknown)
        );
        assert!(theirs.is_empty().await?);
    }
    ours.put("on a new session").await?;
    Ok(())
}

#[tokio::test]
async fn a_lost_reply_at_any_step_neither_loses_nor_repeats_an_item() -> Result<()> {
    let rig = Rig::new().await?;
    let is_modern = rig.is_at_least((3, 5)).await?;
    rig.admin.create(&rig.path, "").await?;
    let was_lost_after = async |skip| {
        let (client, proxy) = rig.proxied().await?;
        let tally = &rig.admin.create(rig.at(&format!("{skip}")), "").await?;
        let path = &format!("{tally}/q");
        fill(&rig, &Queue::new(&rig.admin, path), 3).await?;
        let queue = Queue::<String>::new(&client, path);
        proxy.lose_reply_after(skip);
        queue.take().await?.ack().await?;
        queue.take().await?.ack_with(Transaction::new().set(tally, "")).await?;
        assert_eq!(queue.take().await?.reject("bad").await?, Failed::DeadLetter, "{skip}");
        let was_lost = !proxy.is_armed();
        proxy.disarm();
        assert_eq!(
            (rig.admin.get(tally).await?.stat.version, queue.len().await?),
            (1, 0),
            "{skip}"
        );
        let letters = queue.dead_letters().len().await?;
        assert!(letters == 1 || (letters == 2 && !is_modern), "{skip}: {letters}");
        anyhow::Ok(was_lost)
    };
    let mut skips = 0..8;
    while try_join_all(skips.clone().map(&was_lost_after)).await?.contains(&true) {
        skips = skips.end..skips.end + 8;
    }
    assert!(skips.start > 10);
    Ok(())
}

#[tokio::test]
async fn a_holder_whose_claim_was_replaced_cannot_ack() -> Result<()> {
    let rig = Rig::new().await?;
    let (client, proxy) = rig.proxied().await?;
    let [ours, theirs] = [&client, &rig.admin].map(|it| Queue::<String>::new(it, rig.at("q")));
    theirs.put("job").await?;
    let stale = ours.take().await?;
    // A Java consumer whose session has expired deletes the claim, whoever has it by then.
    proxy.hold(Direction::ToClient);
    rig.admin.delete(stale.nodes().next().unwrap()).await?;
    let current = soon(theirs.take()).await?;
    assert!(current.fencing_token() > stale.fencing_token());
    let mut ack = Box::pin(stale.ack());
    // It may have known already, if its lease ran out.
    let early = tokio::time::timeout(Duration::from_millis(50), &mut ack).await;
    proxy.heal();
    assert_eq!(kind(if let Ok(early) = early { early } else { ack.await }), ErrorKind::HoldLost);
    client.sync().await?;
    assert_eq!(theirs.len().await?, 1);
    Ok(current.ack().await?)
}

#[tokio::test(start_paused = true)]
async fn an_ack_that_was_lost_is_not_taken_for_done_when_another_consumer_ends_the_item()
-> Result<()> {
    let sim = zk_recipes_sim::Simulation::start()?;
    let (cut_off, rival) = (sim.process("cut off"), sim.process("rival"));
    let ours = Queue::<String>::new(&cut_off.connect().await?, "/jobs");
    let theirs = Queue::<String>::new(&rival.connect().await?, "/jobs");
    theirs.put("job").await?;
    let delivery = ours.take().await?;
    cut_off.link().silence();
    let ack = cut_off.spawn(delivery.ack());
    assert_eq!(theirs.take().await?.reject("bad").await?, Failed::DeadLetter);
    cut_off.link().heal();
    assert_eq!(ack.await?.map(kind), Some(ErrorKind::OutcomeUnknown));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_put_in_an_outage_names_itself_and_its_queue() -> Result<()> {
    let sim = zk_recipes_sim::Simulation::start()?;
    let producer = sim.process("producer");
    let client = producer.connect().await?;
    let queue = Queue::<String>::new(&client, "/jobs");
    producer.link().cut();
    client.exists("/").await.expect_err("the connection timeout runs out");
    let counting = queue.put("job").await;

    // A handle that has just counted the queue goes straight to its session.
    producer.link().heal();
    client.on_live_session("connect", "", async |_| Ok(())).await?;
    queue.put("job").await?;
    producer.link().cut();
    client.states().skip_while(|state| ready(state.is_connected())).next().await;
    let storing = queue.put("job").await;

    for error in [counting, storing].map(|put| put.expect_err("no server answers")) {
        let named = (error.kind(), error.operation(), error.path());
        assert_eq!(named, (ErrorKind::Unavailable, "put", "/jobs"));
    }
    Ok(())
}

#[tokio::test]
async fn a_dead_consumers_item_goes_to_a_waiting_one() -> Result<()> {
    let rig = Rig::new().await?;
    let (client, proxy) = rig.proxied().await?;
    let [doomed, rival] = [&client, &rig.admin].map(|it| Queue::<String>::new(it, rig.at("q")));
    rival.put("job").await?;
    let (lost, mut taking) = (doomed.take().await?, Box::pin(rival.take()));
    assert!(is_pending(&mut taking).await);
    proxy.expire_sessions().await?;
    let delivery = soon(taking).await?;
    assert_eq!(delivery.item().failure.as_ref().map(|it| it.count), Some(1));
    soon(lost.lost()).await;
    assert_eq!(kind(lost.ack().await), ErrorKind::HoldLost);
    delivery.release().await?;
    soon(doomed.take()).await?.ack().await?;
    let (taken, ()) = tokio::join!(soon(doomed.take()), client.close());
    assert_eq!(kind(taken), ErrorKind::Closed);
    Ok(())
}

#[tokio::test]
async fn a_queue_works_again_after_its_nodes_were_deleted() -> Result<()> {
    let rig = Rig::new().await?;
    let queue = Queue::<String>::new(&rig.admin, rig.at("q"));
    try_join_all((0..20).map(|_| queue.put("old").into_future())).await?;
    let old = queue.take().await?;
    rig.admin.delete(&rig.path).recursive().await?;
    queue.put("new, under the same name").await?;
    assert_eq!(kind(old.ack().await), ErrorKind::HoldLost);
    assert_eq!(soon(queue.pop()).await?, "new, under the same name");
    Ok(())
}

#[tokio::test]
async fn a_dropped_take_costs_its_item_neither_a_try_nor_its_place() -> Result<()> {
    let rig = Rig::new().await?;
    let client = rig.client().await?;
    let queue = Queue::<String>::new(&client, rig.at("q")).max_tries(1);
    let values = fill(&rig, &queue, 3).await?;
    for micros in (0..40).map(|step| step * 100) {
        let handle = Queue::<String>::new(&client, queue.path()).max_tries(1);
        let mut taking = Box::pin(handle.take());
        // The claim is made in the background, so this also drops takes that have won and were not polled.
        assert!(futures_util::poll!(&mut taking).is_pending());
        tokio::time::sleep(Duration::from_micros(micros)).await;
        drop(taking);
        let delivery = soon(handle.take()).await?;
        assert_eq!((delivery.value(), &delivery.item().failure), (&values[0], &None), "{micros}");
        delivery.release().await?;
    }
    assert_eq!(drain(&queue).await?, values);
    rig.until_children(&rig.at("q-locks/failures"), 0).await
}

/// Does what happens to a container that runs empty and gets a new item.
async fn replace_the_only_item(admin: &Client, value: &str) -> Result<()> {
    admin.delete("/jobs").recursive().await?;
    admin.create("/jobs", "").mode(CreateMode::Container).await?;
    admin.set("/jobs", "as a tool that sets it up might").await?;
    let create = admin.create("/jobs/qn-", value);
    assert_eq!(create.mode(CreateMode::PersistentSequential).await?, "/jobs/qn-0000000000");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_item_that_takes_the_name_of_one_being_claimed_or_held_is_not_lost() -> Result<()> {
    for (millis, is_stamped_again) in (0..60).flat_map(|millis| [(millis, false), (millis, true)]) {
        let sim = zk_recipes_sim::Simulation::builder().seed(millis).start()?;
        let (rust, java) = (sim.process("rust"), sim.process("java").connect().await?);
        let queue = SimpleQueue::<String>::new(&rust.connect().await?, "/jobs");
        java.create("/jobs", "").await?;
        replace_the_only_item(&java, "A").await?;
        let (handled, mut seen) = tokio::sync::mpsc::unbounded_channel();
        rust.spawn(queue.consumer().run(move |item, _| {
            handled.send(item.value).unwrap();
            tokio::time::sleep(Duration::from_millis(20))
        }));
        tokio::time::sleep(Duration::from_millis(millis)).await;
        rust.link().stall();
        replace_the_only_item(&java, "B").await?;
        if is_stamped_again {
            // Another consumer looks, but gets no further: B is held, or this gives it back.
            let other = SimpleQueue::<String>::new(&java, "/jobs").try_take().await?;
            OptionFuture::from(other.map(Delivery::release)).await.transpose()?;
        }
        rust.link().heal();
        let until_b = async { while seen.recv().await.unwrap() != "B" {} };
        assert!(
            tokio::time::timeout(Duration::from_secs(30), until_b).await.is_ok(),
            "B is lost at {millis} ms"
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_holder_is_fenced_from_a_java_successor_too() -> Result<()> {
    let rig = Rig::new().await?;
    let (client, proxy) = rig.proxied().await?;
    let queue = Queue::<String>::new(&client, rig.at("q"));
    queue.put("job").await?;
    let stale = queue.take().await?;
    proxy.hold(Direction::ToServer);
    let mut commit = Box::pin(stale.commit(Transaction::new().set(&rig.path, "late")));
    assert!(is_pending(&mut commit).await);
    let claim = stale.nodes().next().unwrap();
    rig.admin.delete(claim).await?;
    rig.admin.create(claim, "10.0.0.1").mode(CreateMode::Ephemeral).await?;
    proxy.heal();
    assert_eq!(kind(commit.await), ErrorKind::HoldLost);
    client.sync().await?;
    assert_eq!(rig.admin.get(&rig.path).await?.value, "");
    Ok(())
}

#[tokio::test]
async fn a_put_works_after_its_receipt_was_restored_from_a_backup() -> Result<()> {
    let rig = Rig::new().await?;
    let queue = Queue::<String>::new(&rig.admin, rig.at("q"));
    queue.put("before").await?;
    // To its owner, an older version is like any other that it does not expect.
    let receipts = rig.children(&rig.at("q-locks/receipts")).await;
    rig.admin.set(rig.at(&format!("q-locks/receipts/{}", receipts[0])), "").await?;
    queue.put("after").await?;
    assert_eq!(drain(&queue).await?, ["before", "after"]);
    Ok(())
}
