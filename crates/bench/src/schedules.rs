//! How soon scheduled jobs start, and what they cost the server. Every instance runs every job, and the work is empty.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use zk_recipes::schedule::{Schedule, Tick};

use crate::bed::Bed;
use crate::ours;
use crate::report::{Table, count, figure, percentile};

const REST: Duration = Duration::from_secs(2);

pub async fn run(bed: &Bed, table: &mut Table) -> Result<()> {
    table.header(
        "Jobs due together | Instances | Median delay | Longest delay | Most jobs on one instance | Requests for a tick | Requests a second at rest",
    );
    // With a period in seconds that leaves time to start, and to rest.
    let sizes: &[_] = if bed.scale.is_quick {
        &[(10, 2, 4)]
    } else {
        &[(1, 1, 5), (1, 20, 5), (100, 20, 6), (10_000, 20, 40)]
    };
    for &(jobs, instances, period) in sizes.iter().filter(|it| bed.scale.allows(it.0)) {
        let cells = measure(bed, jobs, instances, Duration::from_secs(period)).await?;
        table.row(format!("{} | {instances} | {cells}", count(jobs)));
    }
    Ok(())
}

async fn measure(bed: &Bed, jobs: usize, instances: usize, period: Duration) -> Result<String> {
    let (root, clients) = (bed.new_node().await?, ours::connect(&bed.hosts(), instances).await?);
    let (starts, mut tasks) = (Arc::new(watch::channel(Vec::new()).0), JoinSet::new());
    let until_due = || {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        period - Duration::from_nanos((now.as_nanos() % period.as_nanos()) as u64)
    };
    sleep(until_due()).await;
    for (instance, client) in clients.iter().enumerate() {
        for job in 0..jobs {
            let (job, starts) =
                (Schedule::every(client, format!("{root}/{job}"), period)?, starts.clone());
            let work = move |tick: Tick| {
                let delay = tick.due().elapsed().unwrap_or_default().as_secs_f64() * 1000.0;
                starts.send_modify(|starts| starts.push((instance, delay)));
                async {}
            };
            tasks.spawn(async move { job.run(work).await });
        }
    }
    sleep(until_due().saturating_sub(period / 20)).await;
    ensure!(starts.borrow().is_empty(), "the instances took over a period to start");
    let (before, mut seen) = (bed.requests().await?, starts.subscribe());
    let all = async { seen.wait_for(|starts| starts.len() >= jobs).await.map(drop) };
    timeout(period, all).await.context("not all have started")??;
    // The instances that have lost take their looks too.
    sleep(until_due().saturating_sub(REST + period / 20)).await;
    let (after, began) = (bed.requests().await?, Instant::now());
    sleep(REST).await;
    let at_rest = (bed.requests().await? - after) as f64 / began.elapsed().as_secs_f64();
    let starts = starts.borrow().clone();
    ensure!(starts.len() == jobs, "{} runs for {jobs} ticks", starts.len());
    tasks.shutdown().await;
    ours::close(&clients).await;
    bed.admin.delete(&root).recursive().await?;

    let delays = Vec::from_iter(starts.iter().map(|it| it.1));
    let [median, longest] = [50, 100].map(|at| figure(percentile(&delays, at)));
    let most = (0..instances).map(|one| starts.iter().filter(|it| it.0 == one).count()).max();
    let requests = figure((after - before) as f64 / jobs as f64);
    Ok(format!(
        "{median} ms | {longest} ms | {} | {requests} | {}",
        count(most.unwrap_or(0)),
        figure(at_rest)
    ))
}
