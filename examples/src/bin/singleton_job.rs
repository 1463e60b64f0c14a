//! A scheduled job that runs on one instance of a service, and never runs the same tick twice.
//!
//! Leadership alone does not give that: a new leader would run the tick that the old one has just run. So
//! the leader records each tick before it runs it, in a write that only the leader can make. A crash after
//! that write costs the tick. If a tick must never be missed, make the job idempotent and record it afterwards.
//!
//! Start several with the same `ZK_CONNECT`, and stop the one that reports.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::Result;
use zk_recipes::leader::{LeaderLatch, Term};
use zk_recipes::recipe::unless;
use zk_recipes::{Client, ErrorKind, Transaction};
use zk_recipes_examples::{hosts, shutdown_signal};

const ELECTION: &str = "/examples/reports";
const LAST_TICK: &str = "/examples/reports-last-tick";
const PERIOD_MS: u64 = 1000;

#[tokio::main]
async fn main() -> Result<()> {
    let mut shutdown = Box::pin(shutdown_signal()?);
    let client = Client::connect(hosts().await?).await?;
    unless(ErrorKind::NodeExists, client.create(LAST_TICK, "0").with_parents().await)?;
    let candidacy = LeaderLatch::new(&client, ELECTION, client.identity()).join()?;
    println!("standing as {}", client.identity());

    loop {
        let term = tokio::select! {
            biased;
            () = &mut shutdown => break,
            term = candidacy.leadership() => term?,
        };
        // Ticks are numbered by the calendar, so that all instances mean the same by one.
        let tick = now_ms()? / PERIOD_MS;
        // A shutdown lets a run finish. A loss of leadership does not.
        match term.while_held(run_once(&client, &term, tick)).await {
            Ok(Ok(())) => {}
            Ok(Err(error)) => println!("tick {tick} was not run: {error}"),
            Err(error) => println!("tick {tick} was cut short: {error}"),
        }
        drop(term);
        let until_next = ((tick + 1) * PERIOD_MS).saturating_sub(now_ms()?);
        tokio::select! {
            () = &mut shutdown => break,
            () = tokio::time::sleep(Duration::from_millis(until_next)) => {}
        }
    }

    candidacy.resign().await?;
    client.close().await;
    println!("handed over");
    Ok(())
}

async fn run_once(client: &Client, term: &Term, tick: u64) -> Result<()> {
    let last = client.get_as::<String>(LAST_TICK).await?;
    if last.value.parse::<u64>()? >= tick {
        println!("tick {tick} has been run already");
        return Ok(());
    }
    let record = Transaction::new().set_if_version(LAST_TICK, tick.to_string(), last.stat.version);
    term.commit(record).await?;

    println!("report begun with token {} for tick {tick}", term.fencing_token());
    tokio::time::sleep(Duration::from_millis(300)).await;
    println!("report sent");
    Ok(())
}

fn now_ms() -> Result<u64> {
    Ok(SystemTime::now().duration_since(UNIX_EPOCH)?.as_millis().try_into()?)
}
