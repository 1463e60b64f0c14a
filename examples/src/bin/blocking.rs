//! Locks in a program with no `async fn main`, and blocking work under a lock in one that has.

use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::runtime::Runtime;
use zk_recipes::lock::Mutex;
use zk_recipes::{Client, Hold, blocking};

const PATH: &str = "/examples/export";

/// Nothing can stop a thread, so it asks before each step. That reads the clock, and sends nothing.
fn export(hold: &Hold) -> Result<()> {
    for part in 1..=3 {
        ensure!(hold.is_held(), "the lock was lost before part {part}");
        std::thread::sleep(Duration::from_millis(20));
        println!("part {part} is written with token {}", hold.fencing_token());
    }
    Ok(())
}

/// The thread owns the guard, so the lock is kept until it ends, even if this future is dropped.
async fn export_from_async_code(mutex: &Mutex) -> Result<()> {
    let guard = mutex.lock().await?;
    tokio::task::spawn_blocking(move || export(&guard)).await?
}

fn main() -> Result<()> {
    let runtime = Runtime::new()?;
    let hosts = runtime.block_on(zk_recipes_examples::hosts())?;

    // Its own thread keeps the lease while this one is busy.
    let client = blocking::Client::connect(&hosts)?;
    let guard = blocking::Mutex::new(&client, PATH).lock_timeout(Duration::from_secs(30))?;
    export(&guard)?;
    drop(guard);

    runtime.block_on(async {
        let client = Client::connect(hosts).await?;
        export_from_async_code(&Mutex::new(&client, PATH)).await?;
        client.close().await;
        Ok(())
    })
}
