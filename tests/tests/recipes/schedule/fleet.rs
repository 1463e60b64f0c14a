//! Fleets of instances on the simulator's clock.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tokio::time::sleep;
use zk_recipes::schedule::{Missed, RunOutcome, Schedule, ScheduleControl, Tick};
use zk_recipes_sim::{Process, Simulation};
use zk_recipes_tests::Result;

const PERIOD: Duration = Duration::from_secs(600);

type Options = fn(Schedule) -> Schedule;

/// Its jobs are due each [`PERIOD`], and it starts half of one before tick 1.
struct Fleet {
    sim: Arc<Simulation>,
    /// When tick 0 was due.
    start: SystemTime,
    /// Each start's tick, try and instance.
    runs: Arc<Mutex<Vec<(u64, u32, String)>>>,
}

impl Fleet {
    async fn new() -> Result<Self> {
        let sim = Arc::new(Simulation::start()?);
        let now = sim.wall_clock().duration_since(UNIX_EPOCH)?.as_secs();
        let start = UNIX_EPOCH + Duration::from_secs(now.next_multiple_of(PERIOD.as_secs()));
        let fleet = Self { sim, start, runs: Arc::default() };
        fleet.until(0.5).await;
        Ok(fleet)
    }

    async fn until(&self, tick: f64) {
        sleep((self.start + PERIOD.mul_f64(tick)).duration_since(self.sim.wall_clock()).unwrap())
            .await;
    }

    /// The work of an instance named `failing` fails. All work takes 5 s.
    async fn join(&self, name: &str, jobs: usize, options: Options) -> Result<Process> {
        let process = self.sim.process(name);
        let client = process.builder().identity(name).connect().await?;
        for job in 0..jobs {
            let job = options(Schedule::every(&client, format!("/cron/{job}"), PERIOD)?);
            let (sim, start, runs, name) =
                (self.sim.clone(), self.start, self.runs.clone(), name.to_owned());
            let work = move |tick: Tick| {
                assert!(tick.due() <= sim.wall_clock(), "it has started early");
                let number = tick.due().duration_since(start).unwrap().as_secs() / PERIOD.as_secs();
                runs.lock().unwrap().push((number, tick.try_number(), name.clone()));
                let outcome = if name == "failing" { Err("no paper") } else { Ok(()) };
                async move {
                    sleep(Duration::from_secs(5)).await;
                    outcome
                }
            };
            process.spawn(async move { job.run(work).await });
        }
        Ok(process)
    }

    fn ticks(&self) -> Vec<u64> {
        self.runs.lock().unwrap().iter().map(|run| run.0).collect()
    }

    async fn control(&self) -> Result<ScheduleControl> {
        Ok(ScheduleControl::new(&self.sim.process("operator").connect().await?, "/cron/0"))
    }
}

#[tokio::test(start_paused = true)]
async fn after_downtime_the_option_says_which_ticks_run() -> Result<()> {
    let cases: [(Options, &[u64]); 3] = [
        (|job| job, &[1, 5, 6]),
        (|job| job.if_missed(Missed::Skip), &[1, 6]),
        (|job| job.if_missed(Missed::CatchUp(3)), &[1, 3, 4, 5, 6]),
    ];
    for (options, expected) in cases {
        let fleet = Fleet::new().await?;
        let first = fleet.join("first", 1, options).await?;
        fleet.until(1.5).await;
        first.kill();
        fleet.until(5.5).await;
        let second = fleet.join("second", 1, options).await?;
        fleet.until(6.5).await;
        assert_eq!(fleet.ticks(), expected);
        second.kill();
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_run_whose_instance_dies_is_tried_again_only_if_that_is_safe() -> Result<()> {
    let cases: [(Options, &[u64]); 2] =
        [(|job| job, &[1, 2]), (|job| job.max_tries(3), &[1, 1, 2])];
    for (options, expected) in cases {
        let fleet = Fleet::new().await?;
        let all = [fleet.join("a", 1, options).await?, fleet.join("b", 1, options).await?];
        fleet.until(1.004).await;
        let runner = fleet.runs.lock().unwrap()[0].2.clone();
        all.iter().filter(|it| it.name() == runner).for_each(Process::kill);
        fleet.until(1.5).await;
        assert_eq!(fleet.ticks(), expected[..expected.len() - 1]);
        fleet.until(2.5).await;
        assert_eq!(fleet.ticks(), expected);
        let first = fleet.control().await?.status().await?.runs.pop().unwrap();
        assert_eq!((first.by, first.outcome), (runner, RunOutcome::CutShort));
        all.iter().for_each(Process::kill);
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_failing_instance_leaves_most_ticks_and_its_retries_to_the_healthy() -> Result<()> {
    let fleet = Fleet::new().await?;
    for name in ["failing", "healthy"] {
        fleet.join(name, 1, |job| job.max_tries(2)).await?;
    }
    fleet.until(40.5).await;
    let by = |name: &str| {
        Vec::from_iter(fleet.runs.lock().unwrap().iter().filter(|it| it.2 == name).map(|it| it.0))
    };
    assert_eq!(by("healthy"), Vec::from_iter(1..=40));
    assert!((1..=5).contains(&by("failing").len()), "{:?}", by("failing"));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn wrong_clocks_run_no_tick_early_and_use_none_up() -> Result<()> {
    let fleet = Fleet::new().await?;
    let process = fleet.join("wrong", 1, |job| job).await?;
    let year = Duration::from_secs(365 * 24 * 3600);
    process.set_wall_clock(fleet.start + year);
    fleet.until(2.5).await;
    process.set_wall_clock(fleet.start - year);
    process.set_clock_rate(1.1);
    fleet.until(4.01).await;
    assert_eq!(fleet.ticks(), [1, 2, 3, 4]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_paused_job_runs_only_when_asked_and_resumes_with_no_past() -> Result<()> {
    let fleet = Fleet::new().await?;
    fleet.join("a", 1, |job| job).await?;
    fleet.until(1.5).await;
    let job = fleet.control().await?;
    job.pause().await?;
    fleet.until(3.5).await;
    assert_eq!((fleet.ticks(), job.status().await?.next), (vec![1], None));
    job.run_now().await?;
    fleet.until(5.5).await;
    job.resume().await?;
    assert_eq!(job.status().await?.next, Some(fleet.start + PERIOD * 6));
    fleet.until(6.5).await;
    assert_eq!(fleet.ticks(), [1, 3, 6]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn jobs_spread_over_instances_that_start_late_and_send_nothing_at_rest() -> Result<()> {
    let (fleet, mut all) = (Fleet::new().await?, Vec::new());
    for name in ["a", "b", "c", "d"] {
        all.push(fleet.join(name, 200, |job| job).await?);
        sleep(Duration::from_secs(10)).await;
    }
    fleet.until(1.1).await;
    let mut shares = BTreeMap::<_, usize>::new();
    fleet
        .runs
        .lock()
        .unwrap()
        .iter()
        .for_each(|run| *shares.entry(run.2.clone()).or_default() += 1);
    assert_eq!((shares.len(), shares.values().sum()), (4, 200));
    assert!(shares.values().all(|share| (25..=75).contains(share)), "{shares:?}");

    let idle = fleet.sim.process("idle");
    let _client = idle.connect().await?;
    let before = Vec::from_iter(all.iter().map(Process::traffic));
    fleet.until(1.99).await;
    for (now, before) in all.iter().map(Process::traffic).zip(before) {
        assert_eq!(now.writes, before.writes);
        assert!(now.requests - before.requests <= idle.traffic().requests, "more than heartbeats");
    }
    assert_eq!(fleet.sim.tree().children("/cron/0"), ["clock", "runs"]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_expression_that_came_and_went_erases_no_missed_tick() -> Result<()> {
    let fleet = Fleet::new().await?;
    let old = fleet.join("old", 1, |job| job).await?;
    fleet.until(1.5).await;
    let canary =
        Schedule::cron(&fleet.sim.process("canary").connect().await?, "/cron/0", "@yearly", "UTC")?;
    canary.run_until(fleet.until(1.6), async |_| ()).await?;
    old.kill();
    fleet.until(2.5).await;
    fleet.join("again", 1, |job| job).await?;
    fleet.until(2.6).await;
    assert_eq!(fleet.ticks(), [1, 2]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_record_from_the_future_shows_in_health_until_the_job_is_started_anew() -> Result<()> {
    let fleet = Fleet::new().await?;
    let client = fleet.sim.process("a").connect().await?;
    let (job, runs) = (Schedule::every(&client, "/job", PERIOD)?, Mutex::new(0));
    let damage_and_mend = async {
        fleet.until(0.6).await;
        let record = format!(r#"{{"through":{},"served":0,"runs":[]}}"#, i64::MAX);
        client.set("/job/runs", record).await.unwrap();
        fleet.until(1.5).await;
        assert!(client.health().to_string().contains("in the future"), "{}", client.health());
        client.delete("/job").recursive().await.unwrap();
        fleet.until(2.5).await;
        assert!(!client.health().to_string().contains("in the future"));
    };
    job.run_until(damage_and_mend, async |_| *runs.lock().unwrap() += 1).await?;
    assert_eq!(runs.into_inner()?, 1);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn deleting_the_history_repeats_no_request() -> Result<()> {
    let fleet = Fleet::new().await?;
    fleet.join("a", 1, |job| job).await?;
    fleet.until(0.6).await;
    fleet.control().await?.run_now().await?;
    fleet.until(0.7).await;
    fleet.sim.process("operator").connect().await?.delete("/cron/0/runs").await?;
    fleet.until(2.5).await;
    assert_eq!(fleet.ticks(), [0, 2]);
    Ok(())
}
