//! Items that no consumer can handle, and consumers that can handle no item.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use zk_recipes::queue::Queue;
use zk_recipes::recipe::wall_clock;
use zk_recipes::{Bytes, Client, CreateMode};
use zk_recipes_sim::Simulation;
use zk_recipes_tests::{Result, Rig, require_version, soon};

use super::drain;

const SECOND: Duration = Duration::from_secs(1);

fn jobs(client: &Client) -> Queue<String> {
    Queue::new(client, "/jobs")
}

async fn until_empty(queue: &Queue<String>) {
    while !queue.is_empty().await.unwrap() {
        sleep(SECOND / 10).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_job_that_aborts_its_process_dies_alone_at_its_last_try() -> Result<()> {
    let sim = Simulation::start()?;
    let queue = jobs(&sim.process("admin").connect().await?);
    queue.put_all(["aborts", "a", "b", "c"]).await?;
    let (done, mut crashes) = (Arc::new(AtomicUsize::new(0)), 0);
    loop {
        let (process, done) = (sim.process("worker"), Arc::clone(&done));
        let (abort, mut aborted) = mpsc::unbounded_channel();
        let consumer = jobs(&process.connect().await?).consumer().concurrency(4);
        // The sound jobs take longer, so each crash strikes them too.
        process.spawn(consumer.run(move |item, _| {
            let (abort, done) = (abort.clone(), Arc::clone(&done));
            async move {
                sleep(20 * SECOND).await;
                if item.value == "aborts" {
                    abort.send(()).unwrap();
                }
                sleep(20 * SECOND).await;
                done.fetch_add(1, SeqCst);
            }
        }));
        tokio::select! {
            () = until_empty(&queue) => break,
            _ = aborted.recv() => process.kill(),
        }
        crashes += 1;
        assert!(crashes <= 5);
    }
    let letter = queue.dead_letters().pop().await?;
    assert_eq!((crashes, done.load(SeqCst), letter), (5, 3, "aborts".into()));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_item_that_is_always_dropped_waits_longer_lets_others_pass_and_dies() -> Result<()> {
    let sim = Simulation::start()?;
    let queue = jobs(&sim.process("worker").connect().await?);
    queue.put_all(["dropped", "behind"]).await?;
    let mut seen = Vec::new();
    while let Ok(delivery) = queue.take_timeout(60 * SECOND).await {
        seen.push((delivery.value().clone(), sim.now().as_secs()));
        assert!(seen.len() <= 6, "{seen:?}");
        if delivery.value() == "behind" {
            delivery.ack().await?;
        }
    }
    let wanted = [
        ("dropped", 0),
        ("behind", 0),
        ("dropped", 1),
        ("dropped", 3),
        ("dropped", 7),
        ("dropped", 15),
    ];
    assert_eq!(seen, wanted.map(|(value, second)| (value.to_owned(), second)));
    let failure = queue.dead_letters().peek().await?.unwrap().failure.unwrap();
    assert!(failure.count == 5 && failure.reason.contains("dropped it"), "{failure:?}");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_consumer_that_is_stopped_or_dropped_just_before_its_client_closes_costs_no_try()
-> Result<()> {
    let sim = Simulation::start()?;
    let queue = jobs(&sim.process("admin").connect().await?).max_tries(1);
    queue.put_all(vec!["job"; 2000]).await?;
    for millis in 0..60 {
        let client = sim.process("worker").connect().await?;
        let (consumer, stop) =
            (jobs(&client).max_tries(1).consumer().concurrency(3), sleep(SECOND * millis / 1000));
        match millis % 3 {
            0 => consumer.run_until(stop, async |_, _| {}).await?,
            1 => {
                tokio::select! { () = stop => {}, ended = consumer.run(async |_, _| {}) => ended? }
            }
            _ => {
                tokio::select! { () = stop => {}, ended = consumer.run(|_, _| pending::<()>()) => ended? }
            }
        }
        client.close().await;
    }
    assert!(!drain(&queue).await?.is_empty());
    assert_eq!(queue.dead_letters().len().await?, 0);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_consumer_that_fails_everything_slows_down_and_kills_no_item() -> Result<()> {
    for (seed, job_millis) in (0..).zip([0, 0, 10, 100, 1000, 5000]) {
        let sim = Simulation::builder().seed(seed).start()?;
        let (sick, healthy) = (sim.process("sick"), sim.process("healthy"));
        let (queue, tries) = (jobs(&healthy.connect().await?), Arc::new(AtomicUsize::new(0)));
        queue.put_all(vec!["job"; 100]).await?;
        let counted = Arc::clone(&tries);
        sick.spawn(jobs(&sick.connect().await?).consumer().run(move |_, _| {
            counted.fetch_add(1, SeqCst);
            async { Err("no database") }
        }));
        healthy.spawn(queue.consumer().run(move |_, _| sleep(Duration::from_millis(job_millis))));
        until_empty(&queue).await;
        assert_eq!(
            queue.dead_letters().len().await?,
            0,
            "jobs of {job_millis} ms, {tries:?} failures"
        );
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_failing_consumers_wrong_clock_delays_a_retry_by_no_more_than_the_longest_pause()
-> Result<()> {
    let sim = Simulation::start()?;
    let client = sim.process("worker").connect().await?;
    jobs(&client).put("job").await?;
    jobs(&client).take().await?.fail("why").await?;
    // The time of the retry follows the mark, the item's czxid and the count.
    let (path, at) = ("/jobs-locks/failures/queue-0000000000", 19 + 8 + 4);
    let mut note = client.get(path).await?.value.to_vec();
    let tomorrow = wall_clock(&client).duration_since(std::time::UNIX_EPOCH)? + 86_400 * SECOND;
    note[at..at + 8].copy_from_slice(&i64::try_from(tomorrow.as_millis())?.to_be_bytes());
    client.set(path, note).await?;
    assert!(timeout(59 * SECOND, jobs(&client).take()).await.is_err());
    assert!(
        timeout(2 * SECOND, jobs(&client).take()).await.is_ok(),
        "a new handle waits no longer"
    );
    Ok(())
}

#[tokio::test]
async fn with_compression_a_damaged_item_dies_and_a_huge_one_is_delivered_needs_3_5() -> Result<()>
{
    let rig = Rig::new().await?;
    require_version((3, 5)).await?;
    let client = Client::builder()
        .hosts(rig.server.connect_string())
        .compress_everything()
        .connect()
        .await?;
    let queue = Queue::<Bytes>::new(&client, rig.at("q"));
    let huge = [&b"\0\x01\0\x01\x01"[..], &(2_u32 << 20).to_be_bytes(), &vec![7; 2 << 20], b"\x02"]
        .concat();
    let (damaged, huge) = (&b"\x1f\x8b\x08 is no gzip"[..], zk_recipes::Gzip(huge));
    let mode = CreateMode::PersistentSequential;
    rig.admin.create(rig.at("q/queue-"), damaged).with_parents().mode(mode).await?;
    rig.admin.create(rig.at("q/queue-"), huge).mode(mode).await?;
    queue.put("small").await?;
    assert_eq!(soon(queue.pop()).await?.len(), 2 << 20);
    assert_eq!(soon(queue.pop()).await?, "small");
    assert_eq!(soon(queue.dead_letters().pop()).await?, damaged);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_item_that_makes_its_decoder_panic_dies() -> Result<()> {
    struct Brittle;
    impl zk_recipes::Decode for Brittle {
        fn decode(data: Bytes) -> std::result::Result<Self, zk_recipes::CodecError> {
            assert_eq!(data, "sound");
            Ok(Self)
        }
    }
    let sim = Simulation::start()?;
    let client = sim.process("worker").connect().await?;
    jobs(&client).put_all(["poison", "sound"]).await?;
    Queue::<Brittle>::new(&client, "/jobs").pop().await?;
    assert_eq!(jobs(&client).dead_letters().pop().await?, "poison");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn good_items_behind_many_poison_ones_wait_for_one_try_of_each() -> Result<()> {
    let sim = Simulation::start()?;
    let queue = jobs(&sim.process("worker").connect().await?);
    queue.put_all(vec!["poison"; 400]).await?;
    let (failures, good) = (AtomicUsize::new(0), tokio::sync::Notify::new());
    let consumer = queue.consumer().run_until(good.notified(), async |item, _| {
        if item.value == "good" {
            good.notify_one();
            return Ok(());
        }
        if failures.fetch_add(1, SeqCst) == 100 {
            queue.put("good").await.unwrap();
        }
        Err("poison")
    });
    timeout(110 * SECOND, consumer).await??;
    assert_eq!(failures.into_inner(), 400);
    Ok(())
}
