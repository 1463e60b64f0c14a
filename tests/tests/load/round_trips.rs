//! What recipes cost in round trips and requests. The simulator's clock makes these counts exact.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use futures_util::future::try_join_all;
use zk_recipes::Client;
use zk_recipes::barrier::DoubleBarrier;
use zk_recipes::counter::{AtomicCounter, Count, SharedCount};
use zk_recipes::discovery::PersistentNode;
use zk_recipes::lock::{Mutex, Semaphore};
use zk_recipes::queue::Queue;
use zk_recipes_sim::{Process, Simulation};
use zk_recipes_tests::Result;

/// Long enough for the simulator's own delays not to count.
const ROUND_TRIP: Duration = Duration::from_millis(20);

struct Fleet {
    sim: Simulation,
    processes: Vec<Process>,
    clients: Vec<Client>,
}

impl Fleet {
    async fn of(size: usize, round_trip: Duration) -> Result<Self> {
        let sim = Simulation::builder().servers(1).start()?;
        let processes = Vec::from_iter((0..size).map(|index| sim.process(format!("p{index}"))));
        let clients = try_join_all(processes.iter().map(Process::connect)).await?;
        processes.iter().for_each(|process| process.link().delay(round_trip / 2));
        Ok(Self { sim, processes, clients })
    }

    fn requests(&self) -> u64 {
        self.processes.iter().map(|process| process.traffic().requests).sum()
    }

    /// The output of `work`, and the round trips that it took.
    async fn count<T>(
        &self,
        work: impl Future<Output = zk_recipes::Result<T>>,
    ) -> Result<(T, u32)> {
        let start = self.sim.now();
        let output = work.await?;
        Ok((output, (self.sim.now() - start).div_duration_f64(ROUND_TRIP) as u32))
    }
}

#[tokio::test(start_paused = true)]
async fn a_shared_value_shows_its_own_write_after_one_round_trip() -> Result<()> {
    let fleet = Fleet::of(2, ROUND_TRIP).await?;
    let count = SharedCount::open(&fleet.clients[0], "/count", 0).await?;
    assert_eq!(fleet.count(count.set(1)).await?.1, 1);
    assert_eq!(count.clone().get()?.value, Count(1));
    assert_eq!(fleet.count(count.try_set(&count.get()?, 2)).await?, (true, 2));
    assert_eq!(count.get()?.value, Count(2));

    // Its own write hides nothing that comes later.
    count.set(3).await?;
    fleet.clients[1].set("/count", Count(4)).await?;
    tokio::time::sleep(2 * ROUND_TRIP).await;
    assert_eq!(count.get()?.value, Count(4));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_crowd_passes_a_semaphore_in_order_within_its_limit_and_in_few_round_trips() -> Result<()>
{
    let fleet = Fleet::of(1, ROUND_TRIP).await?;
    let semaphore = Semaphore::new(&fleet.clients[0], "/pool", 4);
    let (holders, most, granted) = (AtomicU32::new(0), AtomicU32::new(0), AtomicU32::new(0));
    let turn = async |asked: u32| {
        let _permit = semaphore.acquire(1).await?;
        assert!(granted.fetch_add(1, SeqCst).abs_diff(asked) <= 4, "{asked}");
        most.fetch_max(holders.fetch_add(1, SeqCst) + 1, SeqCst);
        tokio::time::sleep(Duration::from_millis(1)).await;
        holders.fetch_sub(1, SeqCst);
        Ok(())
    };
    let (_, round_trips) = fleet.count(try_join_all((0..320).map(turn))).await?;
    assert_eq!(most.load(SeqCst), 4);
    assert!(round_trips < 160, "{round_trips}");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_few_callers_get_free_permits_though_a_dead_one_blocks_the_gate() -> Result<()> {
    let fleet = Fleet::of(2, ROUND_TRIP).await?;
    let _dead = Mutex::new(&fleet.clients[1], "/pool/locks").lock().await?;
    let semaphore = Semaphore::new(&fleet.clients[0], "/pool", 16);
    let all = try_join_all((0..4).map(|_| semaphore.acquire(1)));
    let all = tokio::time::timeout(20 * ROUND_TRIP, all).await??;
    assert_eq!(all.len(), 4);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_crowd_does_not_pass_an_earlier_caller_that_wants_several_permits() -> Result<()> {
    let fleet = Fleet::of(1, ROUND_TRIP).await?;
    let semaphore = Semaphore::new(&fleet.clients[0], "/pool", 2);
    let granted = AtomicU32::new(0);
    let turn = async |asked: u32| {
        let _permits = semaphore.acquire(if asked == 4 { 2 } else { 1 }).await?;
        let place = granted.fetch_add(1, SeqCst);
        assert!(asked != 4 || place == 4, "granted as number {place}");
        tokio::time::sleep(Duration::from_millis(1)).await;
        Ok(())
    };
    fleet.count(try_join_all((0..24).map(turn))).await.map(drop)
}

#[tokio::test(start_paused = true)]
async fn a_kept_node_is_made_and_removed_in_a_round_trip_each() -> Result<()> {
    let fleet = Fleet::of(1, ROUND_TRIP).await?;
    let node = PersistentNode::ephemeral(&fleet.clients[0], "/node", "")?;
    assert_eq!(fleet.count(node.ready()).await?.1, 1);
    tokio::time::sleep(2 * ROUND_TRIP).await;
    assert_eq!(fleet.count(node.remove()).await?.1, 1);
    assert_eq!(fleet.clients[0].exists("/node").await?, None);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_barriers_round_takes_few_round_trips() -> Result<()> {
    let fleet = Fleet::of(50, ROUND_TRIP).await?;
    let before = fleet.requests();
    let members = fleet.clients.iter().zip(&fleet.processes).map(|(client, process)| {
        let barrier = DoubleBarrier::new(client, "/step", 50);
        let member = process.spawn(async move { barrier.enter().await?.leave().await });
        async { member.await.unwrap().unwrap() }
    });
    let (_, round_trips) = fleet.count(try_join_all(members)).await?;
    let requests = (fleet.requests() - before) / 50;
    assert!(round_trips <= 16 && requests <= 15, "{round_trips} round trips, {requests} requests");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_lone_counter_needs_one_read_for_each_write() -> Result<()> {
    let fleet = Fleet::of(1, ROUND_TRIP).await?;
    let counter = AtomicCounter::<i64>::new(&fleet.clients[0], "/count");
    let before = fleet.requests();
    for _ in 0..100 {
        counter.increment().await?;
    }
    assert!(fleet.requests() - before <= 210, "{}", fleet.requests() - before);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn eight_consumers_take_five_times_what_one_does_from_the_start() -> Result<()> {
    let taken_by = async |consumers| {
        let fleet = Fleet::of(consumers, Duration::from_millis(2)).await?;
        let queue = Queue::<String>::new(&fleet.clients[0], "/jobs");
        queue.put_all(vec![""; 2000]).await?;
        let taken = Arc::new(AtomicU32::new(0));
        for (client, process) in fleet.clients.iter().zip(&fleet.processes) {
            let taken = Arc::clone(&taken);
            process.spawn(Queue::<String>::new(client, "/jobs").consumer().run(move |_, _| {
                taken.fetch_add(1, SeqCst);
                async { anyhow::Ok(()) }
            }));
        }
        tokio::time::sleep(Duration::from_millis(400)).await;
        anyhow::Ok(taken.load(SeqCst))
    };
    let (one, eight) = (taken_by(1).await?, taken_by(8).await?);
    assert!(one > 100 && eight > 5 * one, "{one} and {eight}");
    Ok(())
}
