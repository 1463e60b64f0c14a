//! `zkr lock`: takes a lock or a permit, runs a command once while it is held, and releases it.

use std::future::pending;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use zk_recipes::lock::{Mutex, Revocable, RwLock, Semaphore};
use zk_recipes::{Client, ClientBuilder, ErrorKind, FencingToken, Guard, Shared};

use crate::args::Lock;
use crate::job::{Ending, Job, STOPPED};
use crate::signals::{Signals, exit_code};
use crate::stderr::complain;

const NOT_IN_TIME: u8 = 75;
const LOST: u8 = 76;
const LEAST_TO_CONNECT: Duration = Duration::from_secs(2);

enum Taken {
    Exclusive(Guard),
    Shared(Guard<Shared>),
}

pub async fn run(builder: ClientBuilder, options: Lock) -> Result<ExitCode> {
    let (mut signals, mut client) = (Signals::listen()?, None);
    let outcome = tokio::select! {
        signal = signals.next() => Ok(exit_code(signal).into()),
        taken = take(builder, &options, &mut client) => match taken {
            Ok(Taken::Exclusive(guard)) => hold(Some(guard.fencing_token()), guard, &options, &mut signals).await,
            Ok(Taken::Shared(guard)) => hold(None, guard, &options, &mut signals).await,
            Err(error) if options.timeout.is_some() && matches!(error.kind(), ErrorKind::Timeout | ErrorKind::Unavailable) => {
                complain(error);
                Ok(NOT_IN_TIME.into())
            }
            Err(error) => Err(error.into()),
        },
    };
    if let Some(client) = client {
        crate::connect::close(&client).await;
    }
    outcome
}

async fn take(
    builder: ClientBuilder,
    options: &Lock,
    client: &mut Option<Client>,
) -> zk_recipes::Result<Taken> {
    let (path, began) = (&options.path, Instant::now());
    let limit = options.timeout.unwrap_or(Duration::MAX);
    // Looking for a server counts towards the timeout, but always gets a fair chance.
    let client = client.insert(
        crate::connect::within(limit.max(LEAST_TO_CONNECT), "connect for", path, builder.connect())
            .await?,
    );
    let limit = Duration::from_millis(
        limit.saturating_sub(began.elapsed()).as_millis().try_into().unwrap_or(u64::MAX),
    );
    match options.permits {
        Some(permits) => {
            Semaphore::new(client, path, permits).acquire_timeout(1, limit).await.map(Taken::Shared)
        }
        None if options.shared => {
            RwLock::new(client, path).read_timeout(limit).await.map(Taken::Shared)
        }
        None if options.write => {
            RwLock::new(client, path).write_timeout(limit).await.map(Taken::Exclusive)
        }
        None => Mutex::new(client, path).lock_timeout(limit).await.map(Taken::Exclusive),
    }
}

async fn hold<K>(
    token: Option<FencingToken>,
    guard: Guard<K>,
    options: &Lock,
    signals: &mut Signals,
) -> Result<ExitCode> {
    let job = Job { command: &options.command, token, due: None, stop_grace: None };
    let stop_when_asked = async {
        if options.revocable && guard.revocation().await.is_ok() {
            complain(format_args!("asked to let go of {}; sending TERM", options.path));
            // It is passed on like any other.
            let _ = kill(Pid::this(), Signal::SIGTERM);
        }
        pending().await
    };
    let ending = tokio::select! {
        ending = job.run(&guard, signals) => ending?,
        never = stop_when_asked => never,
    };
    Ok(match ending {
        Ending::Exited(code) => code.into(),
        Ending::Cancelled => ExitCode::SUCCESS,
        Ending::Lost(survivors) => {
            let outcome = survivors.map_or(STOPPED.to_owned(), |survivors| {
                format!("{survivors}, which may overlap with a rival")
            });
            complain(format_args!("lost the lock on {}; {outcome}", options.path));
            LOST.into()
        }
    })
}
