//! `zkr elect`: stands in an election, and runs a command during each term that it wins.

use std::process::ExitCode;

use anyhow::{Result, bail};
use zk_recipes::leader::LeaderLatch;
use zk_recipes::{Client, ClientBuilder};

use crate::args::Elect;
use crate::connect;
use crate::job::{Ending, Job, STOP_GRACE, STOPPED};
use crate::signals::{Signals, asks_to_stop};
use crate::stderr::complain;

pub async fn run(builder: ClientBuilder, options: Elect) -> Result<ExitCode> {
    let client = builder.connect().await?;
    let outcome = stand(&client, &options).await;
    connect::close(&client).await;
    outcome
}

async fn stand(client: &Client, options: &Elect) -> Result<ExitCode> {
    let mut signals = Signals::listen()?;
    let candidacy =
        LeaderLatch::new(client, &options.path, options.id.as_deref().unwrap_or(client.identity()))
            .join()?;
    loop {
        let term = tokio::select! {
            biased;
            signal = signals.next() => if asks_to_stop(signal) { return Ok(ExitCode::SUCCESS) } else { continue },
            term = candidacy.leadership() => term?,
        };
        let job = Job {
            command: &options.command,
            token: Some(term.fencing_token()),
            due: None,
            stop_grace: Some(STOP_GRACE),
        };
        match job.run(&term, &mut signals).await? {
            Ending::Exited(code) => return Ok(code.into()),
            Ending::Cancelled => return Ok(ExitCode::SUCCESS),
            Ending::Lost(None) => {
                complain(format_args!("lost the lead of {}; {STOPPED}", options.path))
            }
            // Another term would run the command beside what is left of this one.
            Ending::Lost(Some(survivors)) => bail!(
                "lost the lead of {}; {survivors}, which may overlap with a rival",
                options.path
            ),
        }
    }
}
