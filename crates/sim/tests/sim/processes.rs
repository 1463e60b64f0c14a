//! Frozen and killed processes, and their clocks.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use tokio::time::sleep;
use zk_recipes_lock::Mutex;
use zk_recipes_sim::Simulation;

use crate::{MOMENT, Result, seconds, until};

#[tokio::test(start_paused = true)]
async fn a_frozen_process_does_nothing_and_wakes_without_its_lock() -> Result {
    let sim = Simulation::start()?;
    let process = sim.process("sleeper");
    let guard = Mutex::new(&process.connect().await?, "/lock").lock().await?;
    let steps = Arc::new(AtomicU32::new(0));
    let counter = Arc::clone(&steps);
    process.spawn(async move {
        loop {
            counter.fetch_add(1, SeqCst);
            sleep(MOMENT).await;
        }
    });
    sleep(seconds(1)).await;

    process.freeze();
    let before = (steps.load(SeqCst), process.traffic().bytes_sent);
    until(&sim, || process.sessions().is_empty()).await;
    assert_eq!((steps.load(SeqCst), process.traffic().bytes_sent), before);

    process.thaw();
    assert!(!guard.is_held());
    until(&sim, || steps.load(SeqCst) > before.0 && !process.sessions().is_empty()).await;
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_killed_process_sends_nothing_from_its_destructors() -> Result {
    let sim = Simulation::start()?;
    let process = sim.process("victim");
    let client = process.connect().await?;
    let work = process.spawn(async move {
        let _guard = Mutex::new(&client, "/lock").lock().await;
        std::future::pending::<()>().await;
    });
    sleep(seconds(1)).await;

    process.freeze();
    process.kill();
    process.thaw();
    let sent = process.traffic().bytes_sent;
    assert_eq!(work.await?, None);
    assert_eq!(process.spawn(async {}).await?, None);
    assert!(until(&sim, || sim.tree().children("/lock").is_empty()).await > seconds(8));
    assert!(process.connect().await.is_err());
    assert_eq!(process.traffic().bytes_sent, sent);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_task_that_panics_or_is_aborted_stops_no_other() -> Result {
    let sim = Simulation::start()?;
    let process = sim.process("careless");
    assert!(process.spawn(async { panic!("on purpose") }).await.is_err());
    let spinning = process.spawn(async {
        loop {
            tokio::task::yield_now().await;
        }
    });
    assert_eq!(process.spawn(async { 1 }).await?, Some(1));
    spinning.abort();
    assert_eq!(process.spawn(sleep(MOMENT)).await?, Some(()));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_lease_runs_out_by_the_clock_of_its_process() -> Result {
    let sim = Simulation::start()?;
    for rate in [0.9, 1.0, 2.0] {
        let process = sim.process("drifter");
        process.set_clock_rate(rate);
        let guard = Mutex::new(&process.connect().await?, format!("/{rate}")).lock().await?;
        process.freeze();
        let expected = guard.lease_remaining().div_f64(rate);
        let waited = until(&sim, || !guard.is_held()).await;
        assert!(waited.abs_diff(expected) <= MOMENT, "{waited:?} and {expected:?} at {rate}");
    }
    Ok(())
}
