//! How many round trips a lock takes, counted on the simulator's clock.

use std::time::Duration;

use futures_util::future::{join, try_join_all};
use tokio::time::{Instant, sleep, timeout};
use zk_recipes::Client;
use zk_recipes::lock::{MultiLock, Mutex, RwLock, Semaphore};
use zk_recipes_sim::Simulation;
use zk_recipes_tests::Result;

/// So long that the time which the servers take among themselves does not count.
const ROUND_TRIP: Duration = Duration::from_millis(100);

async fn connect(sim: &Simulation, name: &str) -> Result<Client> {
    let process = sim.process(name);
    process.link().delay(ROUND_TRIP / 2);
    Ok(process.connect().await?)
}

async fn round_trips<T>(work: impl Future<Output = zk_recipes::Result<T>>) -> Result<u128> {
    let began = Instant::now();
    work.await?;
    Ok(began.elapsed().as_millis() / ROUND_TRIP.as_millis())
}

#[tokio::test(start_paused = true)]
async fn a_free_lock_takes_one_round_trip_even_on_a_new_key() -> Result<()> {
    let sim = Simulation::start()?;
    let client = connect(&sim, "a").await?;
    client.create("/keys", "").await?;
    for key in ["/keys/1", "/keys/2", "/keys/2"] {
        assert_eq!(round_trips(Mutex::new(&client, key).lock()).await?, 1);
    }
    let multi = MultiLock::new(&client, (0..20).map(|key| format!("/keys/{key}")));
    assert_eq!(round_trips(multi.lock()).await?, 1);
    assert_eq!(round_trips(Semaphore::new(&client, "/keys", 3).acquire(2)).await?, 1);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_lock_passes_with_no_read_however_long_the_next_has_waited() -> Result<()> {
    let sim = Simulation::start()?;
    let (a, b) = (connect(&sim, "a").await?, connect(&sim, "b").await?);
    // To a rival, the delete travels half a round trip, and its event the other half.
    for (next, expected) in [(&a, 0), (&b, 1)] {
        let (writing, next) = (RwLock::new(&a, "/lock").write().await?, RwLock::new(next, "/lock"));
        let mut waiting = Box::pin(next.write());
        assert!(timeout(Duration::from_secs(60), &mut waiting).await.is_err());
        drop(writing);
        assert_eq!(round_trips(waiting).await?, expected);
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_writer_that_does_not_look_still_waits_for_a_downgraded_one() -> Result<()> {
    let sim = Simulation::start()?;
    let (a, b) = (connect(&sim, "a").await?, connect(&sim, "b").await?);
    // The downgrade falls on each step of the next writer's join in turn.
    for (next, steps) in [&a, &b].into_iter().flat_map(|next| (0..16).map(move |at| (next, at))) {
        let (lock, next) = (RwLock::new(&a, "/lock"), RwLock::new(next, "/lock"));
        let writing = lock.write().await?;
        let downgrade = async {
            sleep(ROUND_TRIP / 4 * steps).await;
            lock.downgrade(writing).await
        };
        let waiting = timeout(20 * ROUND_TRIP, async {
            sleep(2 * ROUND_TRIP).await;
            next.write().await
        });
        let (reading, waiting) = join(downgrade, waiting).await;
        assert!(reading?.is_held() && waiting.is_err(), "after {steps} steps");
    }
    Ok(())
}

/// The round trips for each grant, while 16 sessions take turns and hold for no time.
async fn round_trips_per_grant(turn: impl AsyncFn(&Client, usize) -> Result<()>) -> Result<f64> {
    let sim = Simulation::start()?;
    let clients =
        try_join_all((0..16).map(async |n| connect(&sim, &format!("rival-{n}")).await)).await?;
    let (began, turn) = (Instant::now(), &turn);
    let laps = clients.iter().enumerate().map(|(first, client)| async move {
        for lap in first..first + 30 {
            turn(client, lap).await?;
        }
        anyhow::Ok(())
    });
    try_join_all(laps).await?;
    Ok(began.elapsed().div_duration_f64(ROUND_TRIP) / (16.0 * 30.0))
}

#[tokio::test(start_paused = true)]
async fn contended_locks_pass_on_in_few_round_trips() -> Result<()> {
    let writes =
        async |client: &Client, _| Ok(RwLock::new(client, "/l").run_write(async |_| ()).await?);
    let mixed = async |client: &Client, lap| match lap % 10 {
        0 => writes(client, lap).await,
        _ => Ok(RwLock::new(client, "/l").run_read(async |_| ()).await?),
    };
    let permits =
        async |client: &Client, _| Ok(Semaphore::new(client, "/l", 4).run(async |_| ()).await?);
    let costs = [
        round_trips_per_grant(&writes).await?,
        round_trips_per_grant(mixed).await?,
        round_trips_per_grant(permits).await?,
    ];
    assert!(costs[0] < 1.1 && costs[1] < 0.3 && costs[2] < 1.9, "{costs:?}");
    Ok(())
}
