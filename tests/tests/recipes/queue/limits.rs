//! Queues at their limits: capacity, quotas, large items, long backlogs, and many handles or handlers.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use tokio::time::{sleep, timeout};
use zk_recipes::queue::{DelayQueue, PriorityQueue, Queue};
use zk_recipes::{Bytes, Client, ErrorKind};
use zk_recipes_sim::Simulation;
use zk_recipes_testkit::TestServer;
use zk_recipes_tests::{Result, kind, require_version, soon};

use super::drain;

const SECOND: Duration = Duration::from_secs(1);

#[tokio::test(start_paused = true)]
async fn three_hundred_handles_share_a_few_receipts_which_go_when_idle() -> Result<()> {
    let sim = Simulation::start()?;
    let client = sim.process("producer").connect().await?;
    let queues = Vec::from_iter((0..300).map(|n| Queue::<String>::new(&client, format!("/q{n}"))));
    let receipts = || sim.tree().paths().filter(|path| path.ends_with("-receipt")).count();
    for queue in &queues {
        try_join_all((0..64).map(|_| queue.put("").into_future())).await?;
    }
    assert!((1..=64).contains(&receipts()), "{}", receipts());
    sleep(11 * SECOND).await;
    assert_eq!(receipts(), 0);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn large_items_on_a_narrow_link_are_only_downloaded() -> Result<()> {
    let sim = Simulation::start()?;
    let (worker, sizes) = (sim.process("worker"), [900_000, 900_000, 1]);
    let queue = Queue::<Bytes>::new(&sim.process("producer").connect().await?, "/jobs");
    for size in sizes {
        queue.put(vec![0; size]).await?;
    }
    let queue = Queue::<Bytes>::new(&worker.connect().await?, "/jobs");
    worker.link().limit_bandwidth(250_000);
    for size in sizes {
        let delivery = timeout(10 * SECOND, queue.take()).await??;
        assert_eq!(delivery.value().len(), size);
        delivery.ack().await?;
    }
    assert!(worker.traffic().bytes_sent < 20_000, "{:?}", worker.traffic());
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn racing_batches_and_single_puts_keep_to_the_capacity() -> Result<()> {
    for (seed, singles) in [(0, 0), (1, 3), (2, 3)] {
        let sim = Simulation::builder().seed(seed).start()?;
        let clients =
            try_join_all((0..6 + singles).map(async |_| sim.process("p").connect().await)).await?;
        let fill = async |(number, client): (usize, &Client)| {
            let queue = Queue::<String>::new(client, "/jobs").capacity(4500);
            if number < 6 {
                sleep(SECOND * seed as u32 / 20).await;
                return usize::from(queue.put_all(vec![""; 1100]).unless_full().await.is_ok());
            }
            while queue.put("").unless_full().await.is_ok() {}
            0
        };
        let batches: usize = join_all(clients.iter().enumerate().map(fill)).await.iter().sum();
        let length = sim.tree().children("/jobs").len();
        assert!(batches >= 3 && length <= 4500 + singles, "{length} items, {batches} batches");
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_share_of_the_room_is_void_once_others_have_taken_it() -> Result<()> {
    let sim = Simulation::start()?;
    let handle = async || {
        anyhow::Ok(Queue::<String>::new(&sim.process("p").connect().await?, "/jobs").capacity(2000))
    };
    let (idle, busy) = (handle().await?, handle().await?);
    for batch in [1999, 2] {
        idle.put("").await?;
        while busy.put_all(vec![""; batch]).unless_full().await.is_ok() {}
        assert_eq!(
            kind(idle.put_all(["", "", ""]).unless_full().await),
            ErrorKind::Full,
            "{batch}"
        );
        sim.process("admin").connect().await?.delete("/jobs").recursive().await?;
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_waiting_batch_gets_its_turn_among_single_puts_unless_nobody_polls_it() -> Result<()> {
    let sim = Simulation::start()?;
    let handle = async || {
        anyhow::Ok(Queue::<String>::new(&sim.process("p").connect().await?, "/jobs").capacity(100))
    };
    let (queue, handled) = (handle().await?, Arc::new(AtomicUsize::new(0)));
    queue.put_all(vec![""; 100]).await?;
    for _ in 0..5 {
        let single = handle().await?;
        tokio::spawn(async move { while single.put("").await.is_ok() {} });
    }
    let counted = Arc::clone(&handled);
    tokio::spawn(handle().await?.consumer().run(move |_, _| {
        counted.fetch_add(1, SeqCst);
        sleep(SECOND / 10)
    }));
    timeout(60 * SECOND, queue.put_all(vec![""; 50]).into_future()).await??;
    assert!(handled.load(SeqCst) < 100, "{handled:?}");

    let mut forgotten = queue.put_all(vec![""; 100]).into_future();
    assert!(timeout(SECOND, &mut forgotten).await.is_err());
    sleep(30 * SECOND).await;
    assert!(queue.len().await? > 50, "the single puts go on");
    Ok(())
}

#[tokio::test]
async fn a_queue_that_fills_a_hard_quota_can_be_drained_needs_3_7() -> Result<()> {
    require_version((3, 7)).await?;
    let server = TestServer::builder().jvm_flag("-Dzookeeper.enforceQuota=true").start().await?;
    let client = Client::connect(server.connect_string()).await?;
    // A quota on the queue alone, one of bytes that covers the lock path too, and one of nodes that does.
    for (quota, path, limit) in [
        ("/a", "/a", "countHardLimit=20"),
        ("/b", "/b/q", "byteHardLimit=2000"),
        ("/c", "/c/q", "countHardLimit=20"),
    ] {
        let (queue, mut stored) = (Queue::<String>::new(&client, path), 0);
        queue.put("first").await?;
        queue.pop().await?;
        let limits = format!("count=-1,bytes=-1=;{limit}");
        client
            .create(format!("/zookeeper/quota{quota}/zookeeper_limits"), limits)
            .with_parents()
            .await?;
        client
            .create(format!("/zookeeper/quota{quota}/zookeeper_stats"), "count=0,bytes=0")
            .await?;
        // The steps of one transaction can pass a quota together.
        while queue.put_all(vec!["x".repeat(100); 15]).await.map_err(|it| it.kind())
            != Err(ErrorKind::QuotaExceeded)
        {
            stored += 15;
            assert!(stored < 100, "the quota is not enforced");
        }
        if quota == "/c" {
            let error = queue.take().await.unwrap_err();
            assert!(error.to_string().contains("`pop`"), "{error}");
            for _ in 0..stored {
                soon(queue.pop()).await?;
            }
        } else {
            assert_eq!(drain(&queue).await?.len(), stored, "{limit}");
        }
        assert!(stored > 0 && queue.is_empty().await?);
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_due_item_behind_thousands_that_are_not_costs_no_listing() -> Result<()> {
    let sim = Simulation::start()?;
    let queue = DelayQueue::<String>::new(&sim.process("producer").connect().await?, "/jobs");
    for _ in 0..4 {
        queue.put_all(vec![("later", sim.wall_clock() + 86_400 * SECOND); 6000]).await?;
    }
    let workers = Vec::from_iter((0..5).map(|_| sim.process("worker")));
    for worker in &workers {
        worker.spawn(
            DelayQueue::<String>::new(&worker.connect().await?, "/jobs")
                .consumer()
                .run(async |_, _| {}),
        );
    }
    sleep(5 * SECOND).await;
    let traffic = || {
        workers
            .iter()
            .map(|it| it.traffic())
            .map(|it| it.bytes_sent + it.bytes_received)
            .sum::<u64>()
    };
    for _ in 0..10 {
        let before = traffic();
        queue.put_after("now", Duration::ZERO).await?;
        sleep(SECOND / 2).await;
        assert_eq!(queue.len().await?, 24_000);
        assert!(traffic() - before < 20_000, "{} bytes", traffic() - before);
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_urgent_item_overtakes_a_long_backlog_at_once_and_without_a_listing() -> Result<()> {
    let sim = Simulation::start()?;
    let (worker, producer) = (sim.process("worker"), sim.process("producer").connect().await?);
    let [ours, theirs] =
        [&worker.connect().await?, &producer].map(|it| PriorityQueue::<String>::new(it, "/jobs"));
    theirs.put_all(vec![("routine", 5); 1000]).await?;
    for _ in 0..20 {
        ours.pop().await?;
    }
    let before = worker.traffic().bytes_received;
    for _ in 0..20 {
        theirs.put("urgent", 0).await?;
        assert_eq!([ours.pop().await?, ours.pop().await?], ["urgent", "routine"]);
    }
    assert!(worker.traffic().bytes_received - before < 100_000);

    // That holds too as the backlog gets so short that it is listed again.
    while theirs.len().await? > 300 {
        ours.pop().await?;
    }
    for _ in 0..300 {
        theirs.put("urgent", 0).await?;
        assert_eq!([ours.pop().await?, ours.pop().await?], ["urgent", "routine"]);
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn idle_handlers_take_no_tasks_and_are_not_woken() -> Result<()> {
    let cost_with = async |concurrency| {
        let sim = Simulation::start()?;
        let queue = Queue::<String>::new(&sim.process("worker").connect().await?, "/jobs");
        let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
        let (mut polls, before) = (0, tasks());
        let mut consumer = Box::pin(
            queue.consumer().concurrency(concurrency).run_until(pending::<()>(), async |_, _| {}),
        );
        let counted = std::future::poll_fn(|cx| {
            polls += 1;
            consumer.as_mut().poll(cx)
        });
        let producer = queue.clone();
        let putting = tokio::spawn(async move {
            for _ in 0..20 {
                producer.put("").await.unwrap();
                sleep(SECOND).await;
            }
        });
        tokio::select! { ended = counted => ended?, put = putting => put? }
        assert!(queue.is_empty().await?);
        anyhow::Ok((polls, tasks().saturating_sub(before)))
    };
    let (few, many) = (cost_with(10).await?, cost_with(10_000).await?);
    assert!(many.0 < 2 * few.0 && many.1 < 100, "polls and tasks: {few:?} and {many:?}");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_limit_of_less_than_a_round_trip_still_gets_a_free_item() -> Result<()> {
    let sim = Simulation::start()?;
    let worker = sim.process("worker");
    let queue = Queue::<String>::new(&worker.connect().await?, "/jobs").max_tries(1);
    queue.put_all(["a", "b", "c"]).await?;
    worker.link().delay(SECOND / 100);
    for (millis, value) in [(5, "a"), (15, "b"), (45, "c")] {
        let delivery = queue.take_timeout(SECOND * millis / 1000).await?;
        assert_eq!(delivery.value(), value);
        delivery.ack().await?;
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn neither_paused_items_nor_idle_rivals_cost_a_write_each() -> Result<()> {
    let sim = Simulation::start()?;
    let queue = Queue::<String>::new(&sim.process("producer").connect().await?, "/jobs");
    let queue = queue.retry_pause(3600 * SECOND, 3600 * SECOND);
    queue.put_all(vec![""; 50]).await?;
    while let Some(delivery) = queue.try_take().await? {
        delivery.fail("later").await?;
    }
    let workers = Vec::from_iter((0..20).map(|_| sim.process("worker")));
    for worker in &workers {
        let consumer = Queue::<String>::new(&worker.connect().await?, "/jobs").consumer();
        worker.spawn(consumer.run(async |_, _| {}));
    }
    for _ in 0..20 {
        sleep(SECOND / 2).await;
        queue.put("").await?;
    }
    sleep(SECOND).await;
    let writes: u64 = workers.iter().map(|it| it.traffic().writes).sum();
    assert!(queue.len().await? == 50 && writes < 200, "{writes} writes");
    Ok(())
}
