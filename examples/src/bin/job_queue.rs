//! A job queue on which one job needs a retry, one ends as a dead letter, and one outlives the worker
//! that crashed with it.

use std::future::pending;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;
use zk_recipes::Client;
use zk_recipes::queue::{Item, Queue};
use zk_recipes_examples::hosts;

#[tokio::main]
async fn main() -> Result<()> {
    let hosts = hosts().await?;
    // A dead worker's jobs wait for its session to expire.
    let client = Client::builder().hosts(&hosts).session_timeout(Duration::from_secs(4));
    let client = client.connect().await?;
    let jobs = Queue::<String>::new(&client, "/examples/thumbnails")
        .max_tries(3)
        .retry_pause(Duration::from_millis(100), Duration::from_secs(10));

    if std::env::args().any(|argument| argument == "--doomed") {
        let job = jobs.take().await?;
        println!("{}", job.value());
        return pending().await;
    }

    for photo in ["huge.png", "cat.png", "remote.png", "corrupt.png"] {
        jobs.put(photo).await?;
    }
    crash_a_worker(&hosts).await?;

    let all_done = async {
        while jobs.is_empty().await == Ok(false) {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    let resize_and_tell = async |job: Item<String>, _hold| {
        resize(&job).await.inspect_err(|error| println!("{} failed: {error}", job.value))
    };
    jobs.consumer().concurrency(4).run_until(all_done, resize_and_tell).await?;

    while let Some(letter) = jobs.dead_letters().try_take().await? {
        let failure = letter.item().failure.as_ref().context("a dead letter says why")?;
        let photo = String::from_utf8_lossy(letter.value());
        println!("dead letter: {photo} after {} tries, because {}", failure.count, failure.reason);
        letter.ack().await?;
    }
    client.close().await;
    Ok(())
}

async fn resize(job: &Item<String>) -> Result<()> {
    let attempt = job.failure.as_ref().map_or(1, |failure| failure.count + 1);
    tokio::time::sleep(Duration::from_millis(50)).await;
    match job.value.as_str() {
        "remote.png" if attempt == 1 => bail!("the download timed out"),
        "corrupt.png" => bail!("it is no image"),
        photo => println!("{photo} is resized on try {attempt}"),
    }
    Ok(())
}

/// Starts another worker, and kills it once it holds a job.
async fn crash_a_worker(hosts: &str) -> Result<()> {
    let mut worker = Command::new(std::env::current_exe()?);
    worker.arg("--doomed").env("ZK_CONNECT", hosts).stdout(Stdio::piped()).kill_on_drop(true);
    let mut worker = worker.spawn()?;
    let mut output = BufReader::new(worker.stdout.take().context("no pipe")?).lines();
    let photo = output.next_line().await?.context("the worker has exited")?;
    worker.kill().await?;
    println!("a worker crashed while it held {photo}");
    Ok(())
}
