//! `zkr schedules`, which shows jobs and their runs, and the commands that steer one.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::Result;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use zk_recipes::schedule::{Run, RunOutcome, ScheduleControl, Status};
use zk_recipes::{Client, ErrorKind};

use crate::args::Jobs;
use crate::output::{Output, line, table};
use crate::stat::{IN_FLIGHT, time};

pub async fn run(client: &Client, command: Jobs, output: Output) -> Result<()> {
    let job = |path: &str| ScheduleControl::new(client, path);
    match &command {
        Jobs::Schedules { path } => return list(client, path, output).await,
        Jobs::Pause { path } => job(path).pause().await?,
        Jobs::Resume { path } => job(path).resume().await?,
        Jobs::RunNow { path } => job(path).run_now().await?,
    }
    let (Jobs::Schedules { path }
    | Jobs::Pause { path }
    | Jobs::Resume { path }
    | Jobs::RunNow { path }) = command;
    Ok(output.show(json!({ "path": path }), [])?)
}

async fn list(client: &Client, root: &str, output: Output) -> Result<()> {
    let jobs = ScheduleControl::find(client, root).await?;
    let read = stream::iter(&jobs).map(async |job| (job.path(), job.status().await));
    let (mut read, mut jobs, mut failure) = (read.buffered(IN_FLIGHT), Vec::new(), Ok(()));
    while let Some((path, status)) = read.next().await {
        match status {
            Ok(status) => jobs.push((path, status)),
            Err(error) if error.kind() == ErrorKind::NoNode => {}
            // One damaged job must not hide the others.
            Err(error) => failure = failure.and(Err(error)),
        }
    }
    let mut rows =
        vec![["PATH", "SCHEDULE", "NEXT", "RUN FOR", "BY", "TOOK", "ENDED"].map(String::from)];
    for (path, status) in &jobs {
        let schedule = status
            .zone
            .iter()
            .fold(status.expression.clone(), |text, zone| format!("{text} {zone}"));
        let next = if status.is_paused {
            "paused".to_owned()
        } else {
            status.next.map_or("-".to_owned(), shown)
        };
        // Of many jobs it shows only the last run.
        let mut runs =
            status.runs.iter().take(if *path == root { usize::MAX } else { 1 }).map(cells);
        let [due, by, took, ended] = runs.next().unwrap_or(["-"; 4].map(String::from));
        rows.push([line(path), line(schedule), next, due, by, took, ended]);
        rows.extend(runs.map(|[due, by, took, ended]| {
            [String::new(), String::new(), String::new(), due, by, took, ended]
        }));
    }
    output.show(jobs.iter().map(describe).collect(), table(rows))?;
    Ok(failure?)
}

fn cells(run: &Run) -> [String; 4] {
    let took =
        run.lasted.map_or("-".to_owned(), |lasted| humantime::format_duration(lasted).to_string());
    let ended =
        error(run).map_or(run.outcome.name().replace('_', " "), |error| format!("failed: {error}"));
    let tries =
        if run.try_number > 1 { format!(" (try {})", run.try_number) } else { String::new() };
    [shown(run.due), line(&run.by), took, line(ended + &tries)]
}

fn describe((path, status): &(&str, Status)) -> Value {
    let run = |run: &Run| {
        json!({
            "due": shown(run.due), "try": run.try_number, "by": run.by, "started": shown(run.started),
            "ms": run.lasted.as_ref().map(Duration::as_millis), "outcome": run.outcome.name(), "error": error(run),
        })
    };
    json!({
        "path": path, "expression": status.expression, "zone": status.zone, "paused": status.is_paused,
        "next": status.next.map(shown), "last_success": status.last_success.map(shown),
        "runs": Vec::from_iter(status.runs.iter().map(run)),
    })
}

fn error(run: &Run) -> Option<&str> {
    if let RunOutcome::Failed(error) = &run.outcome { Some(error) } else { None }
}

pub fn shown(at: SystemTime) -> String {
    time(
        at.duration_since(UNIX_EPOCH)
            .unwrap_or_default()
            .as_millis()
            .try_into()
            .unwrap_or(i64::MAX),
    )
}
