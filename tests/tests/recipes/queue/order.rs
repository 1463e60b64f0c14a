//! The order of deliveries: for a lone consumer, for several, and under `strict_order`.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::sleep;
use zk_recipes::Transaction;
use zk_recipes::queue::{IdQueue, PriorityQueue, Queue};
use zk_recipes::shard::Shards;
use zk_recipes_sim::Simulation;
use zk_recipes_tests::Result;

const MILLISECOND: Duration = Duration::from_millis(1);

/// The numbers that handlers have finished with, in that order.
#[derive(Clone, Default)]
struct Done(Arc<Mutex<Vec<usize>>>);

impl Done {
    async fn after(self, millis: u32, value: String) {
        sleep(MILLISECOND * millis).await;
        self.0.lock().unwrap().push(value.parse().unwrap());
    }

    async fn all(&self, count: usize) -> Vec<usize> {
        let waiting = async {
            while self.0.lock().unwrap().len() < count {
                sleep(100 * MILLISECOND).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(3600), waiting).await.expect("items are stranded");
        self.0.lock().unwrap().clone()
    }
}

async fn filled(seed: u64, count: usize) -> Result<Simulation> {
    let sim = Simulation::builder().seed(seed).start()?;
    let queue = Queue::<String>::new(&sim.process("producer").connect().await?, "/jobs");
    queue.put_all((0..count).map(|n| n.to_string())).await?;
    Ok(sim)
}

#[tokio::test(start_paused = true)]
async fn a_shards_queue_stays_in_order_as_the_shard_moves_whether_or_not_its_work_drains()
-> Result<()> {
    for seed in 0..8 {
        let (sim, done) = (filled(seed, 400).await?, Done::default());
        for worker in 0..4 {
            let (process, done) = (sim.process(format!("w{worker}")), done.clone());
            let client = process.connect().await?;
            // The handle outlasts its turns, and so comes back with an old picture of the queue.
            let queue = Queue::<String>::new(&client, "/jobs").max_tries(1);
            let work = move |shard: zk_recipes::shard::Shard| {
                let (consumer, done) = (queue.consumer(), done.clone());
                let handler = move |item: zk_recipes::queue::Item<String>, _| {
                    done.clone().after(0, item.value)
                };
                async move {
                    match seed % 2 {
                        0 => consumer.run_until(shard.draining(), handler).await,
                        _ => {
                            tokio::select! { _ = shard.draining() => Ok(()), ended = consumer.run(handler) => ended }
                        }
                    }
                }
            };
            process.spawn(async move {
                loop {
                    let (shards, stay) = (
                        Shards::new(&client, "/shards", 1),
                        sleep(MILLISECOND * (150 + 37 * worker)),
                    );
                    shards.run_until(format!("w{worker}"), stay, work.clone()).await.unwrap();
                }
            });
        }
        assert_eq!(done.all(400).await, Vec::from_iter(0..400), "seed {seed}");
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn several_consumers_stray_from_the_order_by_a_few_runs_however_long_handlers_take()
-> Result<()> {
    for (count, most) in [(30, 3), (600, 3 * 32)] {
        for millis in [0, 10, 1000] {
            let (sim, done) = (filled(millis.into(), count).await?, Done::default());
            for _ in 0..3 {
                let (process, done) = (sim.process("worker"), done.clone());
                let consumer = Queue::<String>::new(&process.connect().await?, "/jobs").consumer();
                process.spawn(consumer.run(move |item, _| done.clone().after(millis, item.value)));
            }
            let order = done.all(count).await;
            let furthest =
                order.iter().enumerate().map(|(place, item)| place.abs_diff(*item)).max();
            assert!(
                furthest <= Some(most),
                "{furthest:?} places of {count}, with jobs of {millis} ms"
            );
        }
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn in_strict_order_nothing_passes_an_item_that_is_held_or_waits_for_a_retry() -> Result<()> {
    let (sim, done) = (filled(0, 600).await?, Done::default());
    for _ in 0..3 {
        let (process, done) = (sim.process("worker"), done.clone());
        let queue = Queue::<String>::new(&process.connect().await?, "/jobs").strict_order();
        process.spawn(queue.consumer().concurrency(4).run(move |item, _| {
            let done = done.clone();
            async move {
                let tries = item.failure.map_or(0, |it| it.count);
                anyhow::ensure!(item.value != "7" && !(item.value.ends_with("50") && tries < 2));
                done.after(if item.value.ends_with('3') { 200 } else { 0 }, item.value).await;
                Ok(())
            }
        }));
    }
    assert_eq!(done.all(599).await, Vec::from_iter((0..600).filter(|n| *n != 7)));
    assert_eq!(sim.tree().children("/jobs-dead").len(), 1);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn in_strict_order_a_waiting_consumer_sees_an_urgent_item_that_came_with_the_last_ack()
-> Result<()> {
    let sim = Simulation::start()?;
    let handle = async || {
        anyhow::Ok(
            PriorityQueue::<String>::new(&sim.process("w").connect().await?, "/jobs")
                .strict_order(),
        )
    };
    let (first, second) = (handle().await?, handle().await?);
    first.put_all([("head", 5), ("behind", 5)]).await?;
    let head = first.take().await?;
    let waiting = tokio::spawn(async move { second.take().await });
    sleep(1000 * MILLISECOND).await;
    head.ack_with(first.put("urgent", 0).add_to(Transaction::new()).await?).await?;
    assert_eq!(waiting.await??.value(), "urgent");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn in_strict_order_the_removal_of_a_paused_head_ends_the_wait_and_a_lax_clone_never_waits()
-> Result<()> {
    let sim = Simulation::start()?;
    let lax = IdQueue::<String>::new(&sim.process("w").connect().await?, "/jobs");
    let strict = lax.clone().retry_pause(60_000 * MILLISECOND, 60_000 * MILLISECOND).strict_order();
    lax.put_all([("head", "a"), ("second", "b"), ("third", "c")]).await?;
    strict.take().await?.fail("later").await?;
    let waiting = tokio::spawn(async move { strict.take_timeout(10_000 * MILLISECOND).await });
    sleep(1000 * MILLISECOND).await;
    assert_eq!((lax.pop().await?, lax.remove("a").await?), ("second".into(), 1));
    assert_eq!(waiting.await??.value(), "third");
    Ok(())
}
