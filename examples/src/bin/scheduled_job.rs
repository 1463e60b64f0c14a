//! A job that runs each second on one instance of a service, and never runs a tick twice.
//!
//! Start several with the same `ZK_CONNECT`, stop any of them, and look at `zkr schedules /examples/report`.

use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use zk_recipes::Client;
use zk_recipes::schedule::{Schedule, Tick};
use zk_recipes_examples::{hosts, shutdown_signal};

#[tokio::main]
async fn main() -> Result<()> {
    let shutdown = shutdown_signal()?;
    let client = Client::connect(hosts().await?).await?;
    let report = Schedule::cron(&client, "/examples/report", "* * * * * *", "Europe/Berlin")?;
    println!("running as {}", client.identity());

    // A shutdown lets a run finish. A loss of its hold does not.
    report.run_until(shutdown, send_report).await?;
    client.close().await;
    println!("stopped");
    Ok(())
}

async fn send_report(tick: Tick) -> Result<()> {
    let second = tick.due().duration_since(UNIX_EPOCH)?.as_secs();
    println!("report begun with token {} for tick {second}", tick.fencing_token());
    tokio::time::sleep(Duration::from_millis(300)).await;
    println!("report sent");
    Ok(())
}
