//! `zkr cron`: runs a command for each tick of a job that falls to this process.

use std::cell::Cell;
use std::process::ExitCode;

use anyhow::{Result, anyhow, bail};
use tokio::sync::{Mutex, Notify};
use zk_recipes::schedule::{Missed, Schedule, Tick};
use zk_recipes::{Client, ClientBuilder};

use crate::args::Cron;
use crate::connect;
use crate::job::{Ending, Job, STOP_GRACE, STOPPED};
use crate::signals::{Signals, asks_to_stop};

pub async fn run(builder: ClientBuilder, options: Cron) -> Result<ExitCode> {
    // A job that starts with its machine must outwait an outage.
    let client = builder.connect_lazy()?;
    let outcome = run_ticks(&client, &options).await;
    connect::close(&client).await;
    outcome.map(|()| ExitCode::SUCCESS)
}

async fn run_ticks(client: &Client, options: &Cron) -> Result<()> {
    let missed =
        if options.catch_up == 0 { Missed::Skip } else { Missed::CatchUp(options.catch_up) };
    let job = Schedule::cron(client, &options.path, &options.expression, &options.zone)?;
    let (mut between_runs, for_runs) = (Signals::listen()?, &Mutex::new(Signals::listen()?));
    let (failure, has_failed) = (&Cell::new(None), &Notify::new());
    let shutdown = async {
        tokio::select! {
            () = async { while !asks_to_stop(between_runs.next().await) {} } => {}
            () = has_failed.notified() => {}
        }
    };
    let work = async |tick: Tick| {
        let mut signals = for_runs.lock().await;
        // Those that came before it are not this command's, but a stop is.
        let is_stopping = signals.pending().fold(false, |any, signal| any | asks_to_stop(signal));
        if is_stopping {
            bail!("zkr was stopped just as the tick began");
        }
        let (token, due) = (Some(tick.fencing_token()), Some(tick.due()));
        let job = Job { command: &options.command, token, due, stop_grace: Some(STOP_GRACE) };
        let error = match job.run(&tick, &mut signals).await {
            Ok(Ending::Exited(0)) => return Ok(()),
            Ok(Ending::Exited(code)) => bail!("the command exited with {code}"),
            Ok(Ending::Cancelled) => bail!("zkr was stopped, and {STOPPED}"),
            Ok(Ending::Lost(None)) => bail!("the lease was running out, and {STOPPED}"),
            Ok(Ending::Lost(Some(survivors))) => {
                anyhow!("{survivors}, which may overlap with a rival")
            }
            Err(error) => error,
        };
        // Another tick would run the command beside what is left of this one.
        let text = error.to_string();
        failure.set(Some(error));
        has_failed.notify_one();
        bail!(text)
    };
    job.if_missed(missed).max_tries(options.tries).run_until(shutdown, work).await?;
    failure.take().map_or(Ok(()), Err)
}
