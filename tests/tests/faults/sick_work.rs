//! Members and candidates that cannot do the work that they are given, and numbers that pass on too soon.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::{sleep, timeout};
use zk_recipes::Client;
use zk_recipes::leader::LeaderSelector;
use zk_recipes::shard::{Shard, Shards, WorkError, WorkerIds};
use zk_recipes_sim::{Simulation, Version};
use zk_recipes_tests::Result;

use crate::{MILLI, T, connect, problem, within};

/// The latest run of each shard that did not fail, and how often each has been tried.
#[derive(Clone, Default)]
struct Fleet(Arc<Mutex<BTreeMap<u32, Runs>>>);

#[derive(Default)]
struct Runs {
    latest: Option<(String, Shard)>,
    count: usize,
}

impl Fleet {
    /// A member whose work `fails` for some shards.
    fn member(
        &self,
        client: &Client,
        count: u32,
        fails: fn(u32) -> bool,
    ) -> impl Future<Output = zk_recipes::Result<()>> + use<> {
        let (fleet, id) = (self.clone(), client.identity().to_owned());
        let (shards, name) = (Shards::new(client, "/shards", count), id.clone());
        let work = move |shard: Shard| {
            let mut all = fleet.0.lock().unwrap();
            let (runs, fails) = (all.entry(shard.index()).or_default(), fails(shard.index()));
            runs.count += 1;
            if !fails {
                runs.latest = Some((name.clone(), shard.clone()));
            }
            async move {
                if fails {
                    return Err(WorkError::from("the disk is full"));
                }
                shard.draining().await;
                Ok(())
            }
        };
        async move { shards.run(id, work).await }
    }

    fn working_on(&self, id: &str) -> usize {
        let all = self.0.lock().unwrap();
        all.values()
            .flat_map(|runs| &runs.latest)
            .filter(|(by, shard)| by == id && shard.is_held())
            .count()
    }

    fn tries(&self) -> Vec<usize> {
        self.0.lock().unwrap().values().map(|runs| runs.count).collect()
    }
}

/// The average of `measure` over the ten minutes after the next two.
async fn share(mut measure: impl FnMut() -> f64) -> f64 {
    sleep(12 * T).await;
    let mut sum = 0.0;
    for _ in 0..600 {
        sleep(T / 10).await;
        sum += measure();
    }
    sum / 600.0
}

#[tokio::test(start_paused = true)]
async fn the_shards_of_a_slow_member_move_to_the_healthy_and_back() -> Result<()> {
    let (sim, fleet) = (Simulation::start()?, Fleet::default());
    let ((slow, sick), (other, healthy)) =
        (connect(&sim, "sick").await?, connect(&sim, "healthy").await?);
    slow.spawn(fleet.member(&sick, 8, |_| false));
    other.spawn(fleet.member(&healthy, 8, |_| false));
    within(T, "they share", || fleet.working_on("sick") == 4 && fleet.working_on("healthy") == 4)
        .await;

    slow.link().delay(T / 10);
    within(3 * T, "the healthy has all", || fleet.working_on("healthy") == 8).await;
    assert_eq!(share(|| fleet.working_on("healthy") as f64).await, 8.0);
    slow.link().heal();
    within(T, "they share again", || fleet.working_on("sick") == 4).await;
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_member_whose_work_fails_keeps_trying_alone_and_steps_back_for_others() -> Result<()> {
    let (sim, fleet) = (Simulation::start()?, Fleet::default());
    let ((failing, sick), (other, healthy)) =
        (connect(&sim, "sick").await?, connect(&sim, "healthy").await?);
    failing.spawn(fleet.member(&sick, 8, |_| true));
    for _ in 0..3 {
        let before = fleet.tries();
        sleep(2 * T).await;
        assert!(
            fleet.tries().len() == 8
                && fleet.tries().iter().zip(before).all(|(now, before)| *now > before)
        );
    }
    assert!(problem(&sick).contains("keeps failing"), "{}", sick.health());

    other.spawn(fleet.member(&healthy, 8, |_| false));
    within(2 * T, "the healthy has all", || fleet.working_on("healthy") == 8).await;
    let (before, lent) =
        (fleet.tries(), share(|| fleet.working_on("healthy") as f64 / 4.0 - 1.0).await);
    assert!(
        lent > 0.9 && fleet.tries() != before,
        "the healthy had the sick one's shards for {lent} of the time"
    );
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn work_that_fails_only_after_a_timeout_is_lent_too() -> Result<()> {
    let (sim, fleet) = (Simulation::start()?, Fleet::default());
    let ((failing, sick), (other, healthy)) =
        (connect(&sim, "sick").await?, connect(&sim, "healthy").await?);
    let time_out = async |_| {
        sleep(3 * T).await;
        Err(WorkError::from("the database does not answer"))
    };
    failing.spawn(async move { Shards::new(&sick, "/shards", 8).run("sick", time_out).await });
    other.spawn(fleet.member(&healthy, 8, |_| false));
    within(7 * T, "the healthy has all", || fleet.working_on("healthy") == 8).await;
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn pauses_of_the_whole_cluster_move_no_shard_and_make_nobody_step_aside() -> Result<()> {
    let (sim, fleet, mut clients) = (Simulation::start()?, Fleet::default(), Vec::new());
    for name in ["a", "b", "c"] {
        let (process, client) = connect(&sim, name).await?;
        process.spawn(fleet.member(&client, 9, |_| false));
        let busy = client.clone();
        process.spawn(async move {
            loop {
                let _ = busy.sync().await;
                sleep(10 * MILLI).await;
            }
        });
        clients.push(client);
    }
    sleep(T).await;
    let (before, leader) = (fleet.tries(), sim.leader().unwrap());
    for _ in 0..4 {
        leader.freeze();
        sleep(T * 3 / 10).await;
        leader.thaw();
        sleep(T).await;
    }
    assert_eq!(fleet.tries(), before);
    assert!(clients.iter().all(|client| client.health().problem.is_none()));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_shard_that_fails_everywhere_moves_no_other() -> Result<()> {
    let (sim, fleet) = (Simulation::start()?, Fleet::default());
    for name in ["a", "b", "c"] {
        let (process, client) = connect(&sim, name).await?;
        process.spawn(fleet.member(&client, 8, |index| index == 0));
    }
    sleep(T / 10).await;
    let before = fleet.tries();
    let working =
        share(|| ["a", "b", "c"].map(|id| fleet.working_on(id)).iter().sum::<usize>() as f64).await;
    assert_eq!((working, &fleet.tries()[1..]), (7.0, &before[1..]));
    assert!(fleet.tries()[0] > 60);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn planning_goes_on_while_the_planners_future_is_not_polled() -> Result<()> {
    let (sim, fleet) = (Simulation::start()?, Fleet::default());
    let ((_, planner), (process, leaver)) =
        (connect(&sim, "planner").await?, connect(&sim, "leaver").await?);
    let mut planning = pin!(fleet.member(&planner, 8, |_| false));
    assert!(timeout(T / 10, &mut planning).await.is_err());
    let leaving = process.spawn(fleet.member(&leaver, 8, |_| false));
    assert!(timeout(T / 10, &mut planning).await.is_err() && fleet.working_on("leaver") == 4);

    leaving.abort();
    within(T / 10, "the shards have moved", || fleet.working_on("planner") == 8).await;
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_member_takes_what_it_has_room_for_and_newcomers_start_at_once() -> Result<()> {
    // A session then has room for about 400 locks.
    let (sim, fleet, size) = (Simulation::start()?, Fleet::default(), 20_000);
    let first = sim.process("first");
    let client = first.builder().max_request_size(size).connect().await?;
    first.spawn(fleet.member(&client, 1024, |_| false));
    sleep(T / 10).await;
    let (taken, requests) = (fleet.working_on("first"), first.traffic().requests);
    assert!(
        (250..350).contains(&taken) && problem(&client).contains("no room"),
        "{taken}, {}",
        client.health()
    );
    let others =
        zk_recipes::lock::MultiLock::new(&client, (0..64).map(|index| format!("/other/{index}")));
    sleep(3 * T).await;
    assert!(first.traffic().requests - requests < 100);
    let _others = others.lock_timeout(T / 10).await?;

    for name in ["b", "c", "d"] {
        let process = sim.process(name);
        process.spawn(fleet.member(
            &process.builder().max_request_size(size).connect().await?,
            1024,
            |_| false,
        ));
    }
    within(T / 10, "the split is even", || {
        ["first", "b", "c", "d"].map(|id| fleet.working_on(id)) == [256; 4]
    })
    .await;
    assert_eq!(client.health().problem, None);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_candidate_whose_job_is_slow_to_fail_leaves_the_others_nine_tenths() -> Result<()> {
    let (sim, leader) = (Simulation::start()?, Arc::new(Mutex::new("")));
    let mut running = Vec::new();
    for (name, term) in [("sick", T * 4 / 5), ("healthy", T / 5)] {
        let ((process, client), leader) = (connect(&sim, name).await?, Arc::clone(&leader));
        let selector = LeaderSelector::new(&client, "/election", name).requeue();
        let job = move |_| {
            *leader.lock().unwrap() = name;
            async move {
                sleep(term).await;
                if name == "sick" { Err("the disk is full") } else { Ok(()) }
            }
        };
        running.push((client, process.spawn(async move { selector.run(job).await.map(drop) })));
    }
    let healthy = share(|| f64::from(*leader.lock().unwrap() == "healthy")).await;
    assert!(healthy > 0.9 && problem(&running[0].0).contains("keeps failing"), "{healthy}");

    within(20 * T, "the sick has a turn", || *leader.lock().unwrap() == "sick").await;
    within(T, "it has stepped back", || *leader.lock().unwrap() == "healthy").await;
    running[1].1.abort();
    within(T + T / 5, "the sick stands again, as it is alone", || {
        *leader.lock().unwrap() == "sick"
    })
    .await;
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_freed_worker_id_rests_however_it_was_freed() -> Result<()> {
    const REST: Duration = Duration::from_secs(3);
    // The first check for empty containers falls just after the last release.
    for (version, held_for) in
        [(Version::V3_4, T), (Version::V3_9, T), (Version::V3_9, 6 * T - 100 * MILLI)]
    {
        for closes in [false, true] {
            let sim = Simulation::builder().version(version).start()?;
            let ((_, first), (_, second)) =
                (connect(&sim, "first").await?, connect(&sim, "second").await?);
            let id = WorkerIds::new(&first, "/ids", 4).acquire().await?;
            assert!(
                version == Version::V3_4 || sim.now() < REST,
                "a number that was never used need not rest"
            );
            sleep(held_for - sim.now()).await;
            if closes {
                first.close().await
            } else {
                id.release().await?
            }

            let freed = sim.now();
            sleep(200 * MILLI).await;
            let id = WorkerIds::new(&second, "/ids", 4).acquire_timeout(100 * MILLI).await?;
            assert!(
                id.number() == 0 && sim.now() - freed >= REST,
                "{version:?}, after {:?}",
                sim.now() - freed
            );
        }
    }
    Ok(())
}
