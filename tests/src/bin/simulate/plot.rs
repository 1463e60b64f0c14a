//! One run from start to end. Workers use the recipes while faults strike, and the promises are checked all
//! along. Once everything is mended, every task has to get its turn, and the recipes have to agree with the
//! servers. Then the workers drop their recipes, and nothing may stay behind.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio::time::sleep;

use crate::Options;
use crate::faults::Faults;
use crate::holds::{LEDGER, check_ledger};
use crate::run::{Phase, Report, Run, Settings};
use crate::scenarios::{self, PATIENT, Scenario};
use crate::worker::{HOMES, Machine};

pub fn play(seed: u64, options: &Options) -> Report {
    fastrand::seed(seed);
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.expect("a runtime needs nothing that can fail").block_on(async {
        let chosen = scenarios::choose(seed, options.only.as_deref(), options.sick);
        let settings =
            Settings::random(chosen.iter().map(|entry| entry.name).collect(), options.sick);
        let run = Arc::new(Run::start(seed, settings, options.trace));
        let scenarios: Vec<_> = chosen.iter().map(|entry| (entry.create)(&run)).collect();
        let (mut faults, shared) = (Faults::new(&run, &scenarios), Arc::clone(&run));
        // As a process that no fault strikes, the driver takes its turns in the seed's order too.
        let driver = run.sim.process("driver").spawn(async move {
            let outcome = tokio::select! {
                biased;
                () = shared.failed() => Ok(()),
                outcome = watch_over(&shared, &scenarios) => outcome,
                outcome = drive(&shared, &scenarios, &mut faults) => outcome,
            };
            outcome.unwrap_or_else(|violation| shared.fail(format_args!("{violation:#}")));
            faults.count
        });
        run.report(seed, driver.await.ok().flatten().unwrap_or_default())
    })
}

/// Checks what must be true at every moment.
async fn watch_over(run: &Run, scenarios: &[Arc<dyn Scenario>]) -> Result<()> {
    loop {
        sleep(run.settings.session_timeout / 16).await;
        run.holds.check(&run.sim.tree())?;
        scenarios.iter().try_for_each(|scenario| scenario.check(run))?;
    }
}

async fn drive(run: &Arc<Run>, scenarios: &[Arc<dyn Scenario>], faults: &mut Faults) -> Result<()> {
    let admin = run.sim.process("admin").connect().await?;
    admin.create(LEDGER, "").await?;
    admin.close().await;
    faults.boot_workers();
    sleep(run.up_to(0.05)).await;
    faults.rage(fastrand::u32(4..36)).await;

    enter(run, Phase::Healed, "all is mended");
    let progress = || {
        faults.machines.iter().try_for_each(|machine| {
            let owed = machine.owed();
            ensure!(owed.is_empty(), "{} is stuck in {owed:?}", machine.name());
            Ok(())
        })
    };
    eventually(run, progress).await.context("no progress after healing")?;
    let is_healthy =
        |machine: &&Arc<Machine>| !run.settings.has_sick_worker || machine.name() != PATIENT;
    let problem =
        || faults.machines.iter().filter(is_healthy).find_map(|machine| machine.problem());
    after_probation(run, || {
        problem().map_or(Ok(()), |it| bail!("a problem outlasts its cause: {it}"))
    })
    .await?;
    for scenario in scenarios {
        scenario.check_settled(run).await.context("after healing")?;
    }

    enter(run, Phase::Stopped, "the workers drop their recipes");
    eventually(run, || check_leftovers(run, &faults.machines)).await.context("left behind")?;
    faults.machines.iter().for_each(|machine| machine.close());
    let closed = || {
        let sessions = run.sim.tree().sessions();
        ensure!(sessions.is_empty(), "sessions outlast their clients: {sessions:?}");
        Ok(())
    };
    eventually(run, closed).await?;
    check_ledger(&run.sim.tree())
}

fn enter(run: &Run, phase: Phase, line: &str) {
    run.note(line);
    run.phase.send_replace(phase);
    run.bell.notify_waiters();
}

fn check_leftovers(run: &Run, machines: &[Arc<Machine>]) -> Result<()> {
    let tree = run.sim.tree();
    let is_ephemeral = |path: &&str| tree.get(path).is_some_and(|it| it.stat.ephemeral_owner != 0);
    let nodes: Vec<_> = tree.paths().filter(is_ephemeral).collect();
    ensure!(nodes.is_empty(), "the nodes {nodes:?}");
    let is_empty_container =
        |path: &&str| tree.is_container(path) && tree.children(path).is_empty();
    // A process that dies between a container's create and its child's leaves it to the path's next user.
    let has_user = |path: &&str| {
        !path.starts_with(HOMES) || machines.iter().any(|it| path.starts_with(&it.home))
    };
    let containers: Vec<_> = tree.paths().filter(is_empty_container).filter(has_user).collect();
    ensure!(containers.is_empty(), "the containers {containers:?}");
    let watches = run.sim.watches();
    ensure!(watches.is_empty() || !run.has_new_servers(), "watches on {watches:?}");
    Ok(())
}

/// Waits until `check` passes. It has time for sessions to expire, and for the recipes' longest pauses.
pub async fn eventually<T>(run: &Run, check: impl FnMut() -> Result<T>) -> Result<T> {
    until(run, run.settings.session_timeout * 10 + Duration::from_secs(60), check).await
}

/// Like [`eventually`], with time for the longest probation of a client that has stepped aside.
pub async fn after_probation(run: &Run, check: impl FnMut() -> Result<()>) -> Result<()> {
    until(run, run.settings.session_timeout * 32 + Duration::from_secs(60), check).await
}

async fn until<T>(run: &Run, limit: Duration, mut check: impl FnMut() -> Result<T>) -> Result<T> {
    let (timeout, deadline) = (run.settings.session_timeout, run.sim.now() + limit);
    let mut pause = Duration::from_millis(4);
    loop {
        match check() {
            Err(_) if run.sim.now() < deadline => sleep(pause).await,
            outcome => return outcome,
        }
        pause = (pause * 2).min(timeout / 4);
    }
}
