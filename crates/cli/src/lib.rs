//! `zkr`: runs commands under ZooKeeper locks and elections, and shows what is stored.
//!
//! This crate has no API. See `zkr --help`.

// It uses only the library's public API. `args` defines the commands, and `run` hands each to its module.

mod acl;
mod args;
mod backup;
mod connect;
mod cron;
mod elect;
mod hints;
mod holders;
mod input;
mod inspect;
mod job;
mod listing;
mod lock;
mod locks;
mod manual;
mod nodes;
mod output;
mod process;
mod remove;
mod schedules;
mod signals;
mod stat;
mod status;
mod stderr;
mod subtree;

use std::io;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;

#[cfg(fuzzing)]
pub use crate::backup::fuzzing;

use crate::args::{Args, Command, Nodes, Query};
use crate::output::Output;
use crate::process::watchdog;

/// How long `lock`, `elect` and `cron` wait at their exit for standard error, since TERM cannot end them then.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

#[doc(hidden)]
pub fn main() -> ExitCode {
    if std::env::args_os().next().is_some_and(|name| name == watchdog::NAME) {
        return watchdog::run().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    let args = Args::parse();
    let runs_a_job =
        matches!(args.command, Command::Lock(_) | Command::Elect(_) | Command::Cron(_));
    let writer = stderr::Writer::start();
    let code = run(args).unwrap_or_else(|error| {
        stderr::complain(hints::explain(&error));
        ExitCode::FAILURE
    });
    writer.finish(if runs_a_job { FLUSH_TIMEOUT } else { Duration::MAX });
    code
}

// The client runs on a worker, so that blocked output cannot hold up its heartbeats.
#[tokio::main(worker_threads = 1)]
async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (connection, output) = (connect::options(args.connection), Output { json: args.json });
    let outcome = match args.command {
        Command::Lock(options) => return lock::run(connect::builder(&connection?)?, options).await,
        Command::Elect(options) => {
            return elect::run(connect::builder(&connection?)?, options).await;
        }
        Command::Cron(options) => return cron::run(connect::builder(&connection?)?, options).await,
        Command::Status => return Ok(status::run(connection, output).await),
        Command::Manual(command) => manual::run(command),
        Command::Import(options) => backup::import(&connection?, &options, output).await,
        Command::Query(query) => {
            let creates = matches!(query, Query::Nodes(Nodes::Create { .. }));
            let connection = connection?;
            let client = connect::open(connect::builder(&connection)?, creates).await?;
            let outcome = match query {
                Query::Nodes(command) => {
                    nodes::run(&client, command, connection.max_request_size, output).await
                }
                Query::Jobs(command) => schedules::run(&client, command, output).await,
                Query::Inspect(command) => inspect::run(&client, command, output).await,
            };
            connect::close(&client).await;
            outcome
        }
    };
    match outcome {
        // As when `head` has read enough.
        Err(error)
            if error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe) =>
        {
            Ok(())
        }
        outcome => outcome,
    }
    .map(|()| ExitCode::SUCCESS)
}
