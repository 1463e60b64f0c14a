//! Scheduled jobs on a real server. Those that take hours or wrong clocks are in [`fleet`].

mod fleet;

use std::sync::Mutex;
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::sync::mpsc;
use zk_recipes::ErrorKind;
use zk_recipes::schedule::{Missed, RunOutcome, Schedule, ScheduleControl, Tick};
use zk_recipes_testkit::eventually;
use zk_recipes_tests::{Result, Rig, kind, soon};

#[tokio::test]
async fn each_tick_runs_once_with_a_rising_token_and_the_history_is_bounded() -> Result<()> {
    let (rig, runs) = (Rig::new().await?, Mutex::new(Vec::new()));
    let instance = async |_| {
        let job = Schedule::every(&rig.client().await?, &rig.path, Duration::from_millis(50))?;
        let enough = eventually("it has run", async || runs.lock().unwrap().len() >= 15);
        let work = async |tick: Tick| runs.lock().unwrap().push((tick.due(), tick.fencing_token()));
        anyhow::Ok(job.run_until(enough, work).await?)
    };
    try_join_all((0..3).map(instance)).await?;
    let runs = runs.into_inner()?;
    assert!(runs.len() >= 15 && runs.is_sorted_by(|a, b| a.0 < b.0 && a.1 < b.1), "{runs:?}");
    let status = ScheduleControl::new(&rig.admin, &rig.path).status().await?;
    assert_eq!((&*status.expression, status.runs.len()), ("every 50ms", 10));
    assert_eq!(
        (status.runs[0].due, &status.runs[0].outcome),
        (runs[runs.len() - 1].0, &RunOutcome::Succeeded)
    );
    assert_eq!(rig.children(&rig.path).await, ["clock", "runs"]);
    Ok(())
}

#[tokio::test]
async fn failures_panics_and_cuts_are_recorded_and_the_job_goes_on() -> Result<()> {
    let rig = Rig::new().await?;
    let job = Schedule::cron(&rig.client().await?, &rig.path, "@yearly", "UTC")?;
    let (started, mut starts) = mpsc::unbounded_channel();
    let mut count = 0;
    let running = job.run(|_| {
        count += 1;
        started.send(()).unwrap();
        async move {
            match count {
                1 => Err("no paper"),
                2 => panic!("no ink"),
                _ => std::future::pending::<Result<(), _>>().await,
            }
        }
    });
    let ask_thrice = async {
        eventually("it is there", async || job.status().await.is_ok()).await?;
        for _ in 0..3 {
            job.run_now().await?;
            starts.recv().await;
        }
        anyhow::Ok(job.status().await?)
    };
    let status = tokio::select! {
        ended = running => panic!("{ended:?}"),
        status = soon(ask_thrice) => status?,
    };
    let [running, panicked, failed] = [0, 1, 2].map(|at| &status.runs[at].outcome);
    assert_eq!((running, failed), (&RunOutcome::Running, &RunOutcome::Failed("no paper".into())));
    assert!(matches!(panicked, RunOutcome::Failed(text) if text.contains("no ink")));
    let is_cut = async || job.status().await.unwrap().runs[0].outcome == RunOutcome::CutShort;
    Ok(eventually("the dropped run is cut short", is_cut).await?)
}

#[tokio::test]
async fn mistakes_are_refused_and_change_nothing() -> Result<()> {
    let rig = Rig::new().await?;
    let job = |name| Schedule::cron(&rig.admin, rig.at(name), "* * * * *", "UTC");
    let run = async |job: Schedule| kind(soon(job.run(async |_| ())).await);
    assert_eq!(run(job("a")?.max_tries(0)).await, ErrorKind::InvalidInput);
    assert_eq!(run(job("a")?.if_missed(Missed::CatchUp(0))).await, ErrorKind::InvalidInput);
    assert_eq!(kind(job("a")?.pause().await), ErrorKind::NoNode);
    rig.admin.create(rig.at("config"), "a=1").with_parents().await?;
    assert_eq!(run(job("config")?).await, ErrorKind::BadData);
    assert_eq!(rig.admin.get(rig.at("config")).await?.value, "a=1");
    assert_eq!(
        (rig.children(&rig.path).await.len(), rig.children(&rig.at("config")).await.len()),
        (1, 0)
    );
    Ok(())
}
