//! Recipes that carry on from an export, on other servers.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result};
use zk_recipes::queue::Queue;
use zk_recipes::shard::{Shard, Shards};
use zk_recipes::{Client, Transaction};
use zk_recipes_testkit::{TestServer, eventually};
use zk_recipes_tests::require_version;

use crate::Site;
use crate::backup::saved;

const SHARDS: u32 = 4;
const JOBS: u32 = 200;

fn queue(client: &Client, shard: u32) -> Queue<String> {
    let pause = Duration::from_millis(1);
    // Its claims sort before its items, which is the harder order for an import.
    let queue =
        Queue::new(client, format!("/app/jobs-{shard}")).lock_path(format!("/app/claims-{shard}"));
    queue.retry_pause(pause, pause).max_tries(3)
}

/// A job's result is created with its ack, so none can be made twice.
async fn work(client: Client, shard: Shard) -> Result<()> {
    let jobs = queue(&client, shard.index());
    loop {
        let job = jobs.take().await?;
        tokio::time::sleep(Duration::from_millis(100)).await;
        let result = Transaction::new().create(format!("/app/done/{}", job.value()), "");
        job.ack_with(result).await?;
    }
}

/// Works until `end`.
async fn work_until(client: &Client, end: impl Future<Output = Result<()>>) -> Result<()> {
    let (shards, client) = (Shards::new(client, "/app/workers", SHARDS), client.clone());
    tokio::select! {
        outcome = shards.run("worker", move |shard| work(client.clone(), shard)) => Ok(outcome?),
        outcome = end => outcome,
    }
}

async fn until_done(client: &Client, jobs: u32) -> Result<()> {
    let is_done = async || client.children("/app/done").await.unwrap().len() >= jobs as usize;
    Ok(eventually("the jobs are done", is_done).await?)
}

#[tokio::test]
async fn a_sharded_worker_that_is_exported_at_work_finishes_elsewhere_needs_3_5() -> Result<()> {
    require_version((3, 5)).await?;
    let (site, elsewhere) = (Site::new().await?, TestServer::start().await?);
    site.client.create("/app/done", "").with_parents().await?;
    for job in 0..JOBS {
        queue(&site.client, job % SHARDS).put(job.to_string()).await?;
    }
    let mut export = String::new();
    let exporting = async {
        until_done(&site.client, JOBS / 10).await?;
        export = site.run("export /app").await?.1;
        Ok(())
    };
    work_until(&site.client, exporting).await?;
    assert!(export.contains("/queue-") && export.contains("/done/"), "{export}");

    let ((_file, file), hosts) = (saved(&export)?, elsewhere.connect_string());
    site.expect(&format!("--connect {hosts} import /app {file}"), 0, &["created"]).await?;
    let client = Client::connect(hosts).await?;
    for job in JOBS..JOBS + 20 {
        queue(&client, job % SHARDS).put(job.to_string()).await?;
    }
    work_until(&client, until_done(&client, JOBS + 20)).await?;
    let done = BTreeSet::from_iter(client.children("/app/done").await?);
    assert_eq!(done, (0..JOBS + 20).map(|job| job.to_string()).collect());
    for jobs in (0..SHARDS).map(|shard| queue(&client, shard)) {
        assert!(jobs.is_empty().await? && jobs.dead_letters().is_empty().await?);
    }
    Ok(())
}

#[tokio::test]
async fn a_restored_queue_keeps_its_tries_and_its_dead_letters() -> Result<()> {
    let (from, to) = (Site::new().await?, Site::new().await?);
    let jobs = queue(&from.client, 0);
    for job in ["gone", "dead", "flaky"] {
        jobs.put(job).await?;
    }
    jobs.take().await?.reject("first").await?;
    jobs.dead_letters().pop().await?;
    jobs.take().await?.reject("second").await?;
    jobs.take().await?.fail("once").await?;
    let (_file, file) = saved(&from.run("export /app").await?.1)?;
    to.expect(&format!("import /app {file}"), 0, &["created"]).await?;

    let jobs = queue(&to.client, 0);
    let flaky = jobs.take().await?;
    let failure = flaky.item().failure.clone().context("its tries are forgotten")?;
    assert_eq!((failure.count, &*failure.reason), (1, "once"));
    flaky.reject("third").await?;
    for (value, reason) in [("dead", "second"), ("flaky", "third")] {
        let letter = jobs.dead_letters().take().await?;
        let failure = letter.item().failure.clone().context("it has no reason")?;
        assert_eq!((&letter.value()[..], &*failure.reason), (value.as_bytes(), reason));
        letter.ack().await?;
    }
    Ok(())
}
