//! What each kind of queue delivers, and what that costs.

mod faults;
mod java;
mod limits;
mod order;
mod poison;
mod upgrade;

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, SystemTime};

use futures_util::future::{join_all, try_join_all};
use zk_recipes::queue::{DelayQueue, Failed, IdQueue, Kind, PriorityQueue, Queue, SimpleQueue};
use zk_recipes::{Bytes, CreateMode, ErrorKind, Transaction};
use zk_recipes_testkit::{Op, Proxy, eventually};
use zk_recipes_tests::{Result, Rig, is_pending, kind, require_version, soon};

const MILLISECOND: Duration = Duration::from_millis(1);
const HOUR: Duration = Duration::from_secs(3600);

/// Takes and acks until no item is free.
pub async fn drain<K: Kind>(queue: &Queue<String, K>) -> Result<Vec<String>> {
    let mut values = Vec::new();
    while let Some(delivery) = queue.try_take().await? {
        values.push(delivery.value().clone());
        delivery.ack().await?;
    }
    Ok(values)
}

/// Puts the numbers below `count`, in order where the server can put several at once.
pub async fn fill(rig: &Rig, queue: &Queue<String>, count: usize) -> Result<Vec<String>> {
    let values: Vec<_> = (0..count).map(|n| format!("{n:05}")).collect();
    if rig.is_at_least((3, 5)).await? {
        queue.put_all(values.clone()).await?;
    } else {
        for value in &values {
            queue.put(value).await?;
        }
    }
    Ok(values)
}

fn requests(proxy: &Proxy) -> u64 {
    let ops = [Op::Create, Op::Delete, Op::Set, Op::Transaction, Op::Get, Op::Exists, Op::Children];
    ops.map(|op| proxy.requests(op)).iter().sum()
}

#[tokio::test]
async fn a_lone_consumer_gets_a_backlog_in_order_without_listing_it_for_each_item() -> Result<()> {
    let rig = Rig::new().await?;
    let (client, proxy) = rig.proxied().await?;
    let values = fill(&rig, &Queue::new(&rig.admin, rig.at("q")), 200).await?;
    rig.admin.create(rig.at("q/not-an-item"), "").await?;
    let queue = Queue::<String>::new(&client, rig.at("q"));
    assert_eq!(queue.peek().await?.map(|item| item.value), Some(values[0].clone()));
    assert_eq!(drain(&queue).await?, values);
    assert!(proxy.requests(Op::Children) < 50, "{}", proxy.requests(Op::Children));
    assert_eq!(rig.children(queue.path()).await, ["not-an-item"]);
    Ok(())
}

#[tokio::test]
async fn an_urgent_item_overtakes_a_known_backlog() -> Result<()> {
    let rig = Rig::new().await?;
    let queue = PriorityQueue::<String>::new(&rig.admin, rig.at("q"));
    for (value, priority) in [("late", 10), ("first", -5), ("later", 10)] {
        queue.put(value, priority).await?;
    }
    assert_eq!(queue.pop().await?, "first");
    PriorityQueue::<String>::new(&rig.client().await?, queue.path()).put("urgent", 0).await?;
    assert_eq!(drain(&queue).await?, ["urgent", "late", "later"]);
    Ok(())
}

#[tokio::test]
async fn a_delayed_item_comes_at_its_time_and_not_before() -> Result<()> {
    let rig = Rig::new().await?;
    let queue = DelayQueue::<String>::new(&rig.admin, rig.at("q"));
    queue.put_after("much later", HOUR).await?;
    assert_eq!(kind(queue.take_timeout(50 * MILLISECOND).await), ErrorKind::Timeout);
    let due = SystemTime::now() + 200 * MILLISECOND;
    let (delivery, ()) =
        tokio::try_join!(soon(queue.take()), queue.put("soon", due).into_future())?;
    assert!(SystemTime::now() >= due && delivery.item().due >= Some(due));
    assert_eq!(delivery.value(), "soon");
    Ok(())
}

#[tokio::test]
async fn removing_by_id_spares_held_items() -> Result<()> {
    let rig = Rig::new().await?;
    let queue = IdQueue::<String>::new(&rig.admin, rig.at("q"));
    for (value, id) in [("held", "a/1"), ("kept", "b"), ("gone", "a/1"), ("gone", "a/1")] {
        queue.put(value, id).await?;
    }
    let held = queue.take().await?;
    assert_eq!(kind(queue.remove("a|1").await), ErrorKind::InvalidInput, "it would remove a/1");
    assert_eq!([queue.remove("a_1").await?, queue.remove("c").await?], [2, 0]);
    held.ack().await?;
    assert_eq!(drain(&queue).await?, ["kept"]);
    Ok(())
}

/// Fails the queue's one item until it is dead, each time through a handle that has not seen it.
async fn fail_to_death<K: Kind>(rig: &Rig, queue: Queue<String, K>) -> Result<()> {
    let handle = || queue.clone().max_tries(4).retry_pause(20 * MILLISECOND, 50 * MILLISECOND);
    let (first, mut not_before) = (queue.peek().await?.unwrap(), SystemTime::now());
    let pauses = [20, 40, 50].map(|millis| Failed::Retry { after: millis * MILLISECOND });
    for (failures, wanted) in (0..).zip(pauses.into_iter().chain([Failed::DeadLetter])) {
        handle().take().await?.release().await?;
        let delivery = soon(handle().take()).await?;
        let (item, now) = (delivery.item().clone(), SystemTime::now());
        assert!(now >= not_before);
        assert_eq!((item.name, item.value), (first.name.clone(), first.value.clone()));
        assert_eq!(item.failure.map_or(0, |failure| failure.count), failures);
        assert_eq!(delivery.fail(format!("try {failures}")).await?, wanted);
        if let Failed::Retry { after } = wanted {
            not_before = now + after;
        }
    }
    assert!(queue.is_empty().await?);
    let letter = queue.dead_letters().take().await?;
    let (item, failure) = (letter.item(), letter.item().failure.clone().unwrap());
    assert_eq!((&item.id, item.priority, item.due), (&first.id, first.priority, first.due));
    assert_eq!((&item.value[..], failure.count, &*failure.reason), (&b"job"[..], 4, "try 3"));
    assert!(matches!(letter.fail("again").await?, Failed::Retry { .. }), "its tries start afresh");
    assert_eq!(rig.children(&format!("{}-locks/failures", queue.path())).await, [""; 0]);
    Ok(())
}

#[tokio::test]
async fn a_failing_item_keeps_its_name_waits_longer_each_time_and_ends_as_a_dead_letter()
-> Result<()> {
    let rig = Rig::new().await?;
    let by_priority = PriorityQueue::<String>::new(&rig.admin, rig.at("priority"));
    let by_id = IdQueue::<String>::new(&rig.admin, rig.at("id"));
    let simple = SimpleQueue::<String>::new(&rig.admin, rig.at("simple"));
    by_priority.put("job", -7).await?;
    by_id.put("job", "seven").await?;
    simple.put("job").await?;
    assert_eq!(by_priority.peek().await?.unwrap().priority, Some(-7));
    assert_eq!(by_id.peek().await?.unwrap().id.as_deref(), Some("seven"));
    fail_to_death(&rig, by_priority).await?;
    fail_to_death(&rig, by_id).await?;
    fail_to_death(&rig, simple).await
}

#[tokio::test]
async fn a_paused_item_holds_up_no_other_and_its_note_goes_with_it() -> Result<()> {
    let rig = Rig::new().await?;
    let queue = SimpleQueue::<String>::new(&rig.admin, rig.at("q")).retry_pause(HOUR, HOUR);
    queue.put("fails").await?;
    queue.put("works").await?;
    let delivery = queue.take().await?;
    let node = zk_recipes::path::join(queue.path(), &delivery.item().name);
    delivery.fail("no luck").await?;
    assert_eq!(drain(&SimpleQueue::new(&rig.admin, queue.path())).await?, ["works"]);
    assert_eq!(rig.admin.get(&node).await?.value, "fails");
    // As a Java consumer would.
    rig.admin.delete(&node).await?;
    assert_eq!(rig.children(&rig.at("q-locks/failures")).await.len(), 1);
    drain(&SimpleQueue::new(&rig.admin, queue.path())).await?;
    rig.until_children(&rig.at("q-locks/failures"), 0).await
}

#[tokio::test]
async fn what_does_not_decode_goes_to_the_dead_letters_whole() -> Result<()> {
    let rig = Rig::new().await?;
    let queue = Queue::<String>::new(&rig.admin, rig.at("q"));
    let three_values = b"\0\x01\0\x01\x01\0\0\0\x01a\x01\0\0\0\x01\xff\x01\0\0\0\x01b\x02";
    for data in [&b"no framing"[..], b"", three_values] {
        let create = rig.admin.create(rig.at("q/queue-"), data).with_parents();
        create.mode(CreateMode::PersistentSequential).await?;
    }
    assert_eq!(drain(&queue).await?, ["a", "b"]);
    for (value, why) in [(&b"no framing"[..], "framing"), (b"", "framing"), (b"\xff", "utf-8")] {
        let letter = queue.dead_letters().take().await?;
        assert_eq!(letter.value(), value);
        assert!(letter.item().failure.as_ref().unwrap().reason.contains(why), "{letter:?}");
        letter.ack().await?;
    }
    assert!(queue.is_empty().await?);
    Ok(())
}

#[tokio::test]
async fn a_timeout_of_zero_tries_once() -> Result<()> {
    let rig = Rig::new().await?;
    let queue = Queue::<String>::new(&rig.admin, rig.at("q"));
    queue.put("job").await?;
    let _held = queue.take_timeout(Duration::ZERO).await?;
    assert_eq!(kind(queue.take_timeout(Duration::ZERO).await), ErrorKind::Timeout);
    Ok(())
}

#[tokio::test]
async fn a_full_queue_refuses_or_waits() -> Result<()> {
    let rig = Rig::new().await?;
    let queue = Queue::<String>::new(&rig.admin, rig.at("q")).capacity(150);
    let puts = join_all((0..160).map(|_| queue.put("").unless_full().into_future())).await;
    let refusals: Vec<_> = puts.into_iter().filter_map(|put| Some(put.err()?.kind())).collect();
    assert_eq!((queue.len().await?, refusals), (150, vec![ErrorKind::Full; 10]));
    assert_eq!(kind(queue.put("").wait_at_most(20 * MILLISECOND).await), ErrorKind::Full);
    let mut waiting = queue.put("").into_future();
    assert!(is_pending(&mut waiting).await);
    queue.pop().await?;
    soon(waiting).await?;
    assert_eq!(queue.len().await?, 150);
    Ok(())
}

#[tokio::test]
async fn bad_input_is_refused_and_the_largest_item_can_still_fail() -> Result<()> {
    let rig = Rig::new().await?;
    let queue = || Queue::<Bytes>::new(&rig.admin, rig.at("q"));
    for bad in [
        Queue::new(&rig.admin, "q"),
        queue().lock_path(rig.at("q/locks")),
        queue().dead_letter_path(rig.at("q")),
        queue().capacity(0),
        queue().max_tries(0),
    ] {
        assert_eq!(kind(bad.put("").await), ErrorKind::InvalidInput, "{bad:?}");
        assert_eq!(kind(bad.take().await), ErrorKind::InvalidInput, "{bad:?}");
    }
    assert_eq!(kind(queue().capacity(1).put_all(["", ""]).await), ErrorKind::InvalidInput);
    let idle = queue().consumer().concurrency(0).run(async |_, _| anyhow::Ok(()));
    assert_eq!(kind(idle.await), ErrorKind::InvalidInput);
    for id in ["", "\n", &"x".repeat(65)] {
        let put = IdQueue::<String>::new(&rig.admin, rig.at("q")).put("", id);
        assert_eq!(kind(put.await), ErrorKind::InvalidInput);
    }
    assert_eq!(rig.admin.exists(&rig.path).await?, None);

    let (queue, mut size) = (queue().retry_pause(Duration::ZERO, Duration::ZERO), 1 << 20);
    while let Err(error) = queue.put(vec![0; size]).await {
        assert_eq!(error.kind(), ErrorKind::TooLarge);
        size -= 100;
    }
    assert!(size < 1 << 20, "no put was refused");
    queue.take().await?.fail("x".repeat(5000)).await?;
    assert_eq!(queue.take().await?.reject("x".repeat(5000)).await?, Failed::DeadLetter);
    Ok(())
}

#[tokio::test]
async fn an_ack_and_the_callers_transaction_apply_together_or_not_at_all() -> Result<()> {
    let rig = Rig::new().await?;
    let [first, second] = ["a", "b"].map(|name| Queue::<String>::new(&rig.admin, rig.at(name)));
    first.put("job").await?;
    let refused = first.take().await?.ack_with(Transaction::new().delete(rig.at("absent"))).await;
    let error = refused.unwrap_err();
    assert_eq!((error.kind(), error.failed_step()), (ErrorKind::NoNode, Some(0)));
    let hand_on = second.put("next").add_to(Transaction::new()).await?;
    let acked = soon(first.take()).await?.ack_with(hand_on).await;
    if rig.is_at_least((3, 5)).await? {
        acked?;
        assert_eq!((first.len().await?, drain(&second).await?), (0, vec!["next".to_owned()]));
    } else {
        assert_eq!((kind(acked), first.len().await?), (ErrorKind::Unsupported, 1));
    }
    Ok(())
}

#[tokio::test]
async fn the_consumer_loop_limits_its_handlers_retries_and_stops_gracefully() -> Result<()> {
    let rig = Rig::new().await?;
    let queue = Queue::<String>::new(&rig.admin, rig.at("q"));
    let queue = queue.max_tries(2).retry_pause(MILLISECOND, MILLISECOND);
    fill(&rig, &queue, 10).await?;
    let (started, gate) = (AtomicUsize::new(0), tokio::sync::Semaphore::new(0));
    let shutdown = async {
        eventually("three run", async || started.load(SeqCst) == 3).await.unwrap();
        assert!(is_pending(eventually("more run", async || started.load(SeqCst) > 3)).await);
        gate.close();
    };
    let consumer = queue.consumer().concurrency(3).run_until(shutdown, async |_, _| {
        started.fetch_add(1, SeqCst);
        gate.acquire().await.map(drop).or(anyhow::Ok(()))
    });
    soon(consumer).await?;
    assert_eq!((started.into_inner(), queue.len().await?), (3, 7));

    let shared = queue.clone();
    let drained =
        async move { eventually("it is empty", async || shared.is_empty().await.unwrap()).await };
    let consumer = queue.consumer().run_until(drained, async |item, _| match &*item.value {
        "00004" if item.failure.is_none() => Err("only once"),
        "00005" => panic!("always"),
        _ => Ok(()),
    });
    soon(consumer).await?;
    let letter = queue.dead_letters().peek().await?.unwrap();
    assert_eq!((letter.value, queue.dead_letters().len().await?), ("00005".into(), 1));
    assert_eq!(letter.failure.unwrap().reason, "the handler panicked: always");
    Ok(())
}

#[tokio::test]
async fn an_idle_consumer_sends_nothing() -> Result<()> {
    let rig = Rig::new().await?;
    let (client, proxy) = rig.proxied().await?;
    let theirs = Queue::<String>::new(&rig.admin, rig.at("q"));
    theirs.put("held").await?;
    let held = theirs.take().await?;
    let queue = Queue::<String>::new(&client, theirs.path());
    assert!(queue.try_take().await?.is_none());
    let (before, mut taking) = (requests(&proxy), Box::pin(queue.take()));
    assert!(is_pending(&mut taking).await && is_pending(&mut taking).await);
    assert_eq!(requests(&proxy), before);
    held.release().await?;
    assert_eq!(soon(taking).await?.value(), "held");
    Ok(())
}

#[tokio::test]
async fn quick_consumers_share_a_backlog_with_few_lost_races_needs_3_5() -> Result<()> {
    let rig = Rig::new().await?;
    require_version((3, 5)).await?;
    let values = fill(&rig, &Queue::new(&rig.admin, rig.at("q")), 1200).await?;
    let consumers = try_join_all((0..6).map(|_| rig.proxied())).await?;
    let done = Mutex::new(Vec::new());
    try_join_all(consumers.iter().map(async |(client, _)| {
        let taken = drain(&Queue::<String>::new(client, rig.at("q"))).await?;
        done.lock().unwrap().extend(taken);
        anyhow::Ok(())
    }))
    .await?;
    let mut done = done.into_inner()?;
    done.sort();
    assert_eq!(done, values);
    let writes: u64 = consumers.iter().map(|(_, proxy)| proxy.requests(Op::Transaction)).sum();
    assert!(writes < 4 * 1200, "{writes} writes, where a claim and an ack each are the least");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_simulation_says_what_time_it_is_and_can_start_at_the_present() -> Result<()> {
    let (minute, present) = (Duration::from_secs(60), SystemTime::now());
    let builder = zk_recipes_sim::Simulation::builder;
    let (fixed, current) = (builder().start()?, builder().start_time(present).start()?);
    for (due, sim) in [(fixed.wall_clock() + minute, fixed), (present + 2 * minute, current)] {
        let queue = DelayQueue::<String>::new(&sim.process("worker").connect().await?, "/jobs");
        queue.put("job".to_owned(), due).await?;
        let _delivery = tokio::time::timeout(2 * minute, queue.take()).await??;
        assert!(sim.wall_clock() >= due);
    }
    Ok(())
}

#[tokio::test]
async fn a_clone_with_other_options_obeys_them_and_shares_the_backlog() -> Result<()> {
    let rig = Rig::new().await?;
    let queue = Queue::<String>::new(&rig.admin, rig.at("jobs"));
    fill(&rig, &queue, 3).await?;
    let strict = queue.clone().max_tries(1).capacity(3);
    assert_eq!(kind(strict.put("more").unless_full().await), ErrorKind::Full);
    queue.take().await?.ack().await?;

    // A handle that listed the queue again would find this first.
    let first = rig.at("jobs/queue-0000000000");
    rig.admin.create(&first, rig.admin.get(rig.at("jobs/queue-0000000001")).await?.value).await?;
    let delivery = strict.take().await?;
    assert_eq!(delivery.item().name, "queue-0000000001");
    assert_eq!(delivery.fail("why").await?, Failed::DeadLetter);
    assert!(matches!(queue.take().await?.fail("why").await?, Failed::Retry { .. }));

    let stray = queue.clone().lock_path(rig.at("elsewhere")).max_tries(2);
    assert_eq!(kind(stray.try_take().await), ErrorKind::InvalidInput);
    Ok(())
}
