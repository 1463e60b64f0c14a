//! How soon a fleet of shards settles after a join or a graceful leave, and what that costs, beside
//! kazoo's `SetPartitioner`.
//!
//! Each round adds a member and then takes away the oldest, as a rolling deploy does. The oldest is the
//! planner, so this is the dearest kind of leave.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use tokio::process::Command;
use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;
use zk_recipes::Client;
use zk_recipes::shard::{Shard, Shards};
use zk_recipes_testkit::unique_path;

use crate::bed::Bed;
use crate::ours;
use crate::process::output;
use crate::report::{Table, count, figure, percentile, spread};

const KAZOO: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/python/partitioner.py");
/// In seconds. Its default is 30.
const KAZOO_WAIT: &str = "0.01";
/// Three heartbeats, with the default session timeout.
const REST_MILLIS: usize = 5000;

/// The rounds' figures for a join, and for a leave.
type Samples = [Vec<Sample>; 2];

struct Sample {
    millis: f64,
    restarted: f64,
    requests: Option<f64>,
}

pub async fn run(bed: &Bed, table: &mut Table) -> Result<()> {
    // The first three move about as many shards as each other. The second is run beside kazoo.
    let (sizes, rounds) = match bed.scale.is_quick {
        true => (&[(6, 2), (12, 3)][..], 1),
        false => (&[(200, 10), (1024, 50), (4096, 200), (10_000, 200)][..], 3),
    };
    table.header(
        "Shards | Members | Library | Join | Leave | Shards restarted | Requests | Requests a second at rest",
    );
    for (place, &(shards, members)) in sizes.iter().enumerate() {
        if !bed.scale.allows(shards) {
            break;
        }
        let size = format!("{} | {members}", count(shards));
        let (samples, at_rest) = ours(bed, shards, members, rounds).await?;
        table.row(format!("{size} | zk-recipes | {} | {}", cells(&samples), figure(at_rest)));
        if place == 1 {
            let samples = kazoo(bed, shards, members, rounds).await?;
            table.row(format!("{size} | kazoo | {} | ", cells(&samples)));
        }
    }
    Ok(())
}

/// The times, and then each count for a join and for a leave.
fn cells(samples: &Samples) -> String {
    let column = |pick: fn(&Sample) -> Option<f64>| {
        samples.each_ref().map(|samples| Vec::from_iter(samples.iter().filter_map(pick)))
    };
    let medians = |pick| {
        let measured = column(pick).into_iter().filter(|column| !column.is_empty());
        Vec::from_iter(measured.map(|column| count(percentile(&column, 50) as usize))).join(" and ")
    };
    let [join, leave] = column(|sample| Some(sample.millis)).map(|times| spread(&times, " ms"));
    let (restarted, requests) = (medians(|it| Some(it.restarted)), medians(|it| it.requests));
    format!("{join} | {leave} | {restarted} | {requests}")
}

async fn kazoo(bed: &Bed, shards: usize, members: usize, rounds: usize) -> Result<Samples> {
    let mut python = Command::new("/usr/bin/python3");
    python.args([KAZOO, &bed.hosts(), &unique_path()]);
    python.args([shards, members, rounds].map(|number| number.to_string())).arg(KAZOO_WAIT);
    let text = output(&mut python).await?;
    let figures: Vec<f64> = text.split_whitespace().map(str::parse).collect::<Result<_, _>>()?;
    let mut samples = Samples::default();
    for (place, pair) in figures.chunks_exact(2).enumerate() {
        samples[place % 2].push(Sample { millis: pair[0], restarted: pair[1], requests: None });
    }
    Ok(samples)
}

/// Also gives the requests a second of the fleet at rest.
async fn ours(bed: &Bed, shards: usize, members: usize, rounds: usize) -> Result<(Samples, f64)> {
    let tally = Tally {
        counts: vec![0; members + rounds],
        is_owned: vec![false; shards],
        starts: 0,
        has_overlapped: false,
    };
    let fleet =
        Fleet { bed, path: unique_path(), shards, tally: Arc::new(watch::channel(tally).0) };
    let clients = ours::connect(&bed.hosts(), members + rounds).await?;
    let mut running = VecDeque::from_iter((0..members).map(|index| fleet.join(&clients, index)));
    fleet.settle(0..members, || ()).await?;

    let mut samples = Samples::default();
    for oldest in 0..rounds {
        let newest = members + oldest;
        let join = || running.push_back(fleet.join(&clients, newest));
        samples[0].push(fleet.settle(oldest..newest + 1, join).await?);
        let (shutdown, task) = running.pop_front().context("no member")?;
        samples[1].push(fleet.settle(oldest + 1..newest + 1, || drop(shutdown)).await?);
        task.await??;
    }
    let (before, rest) = (bed.requests().await?, bed.scale.sized(REST_MILLIS));
    ours::sleep_millis(rest).await;
    let at_rest = (bed.requests().await? - before) as f64 * 1000.0 / rest as f64;

    let tasks: Vec<_> = running.into_iter().map(|(_shutdown, task)| task).collect();
    try_join_all(tasks).await?.into_iter().collect::<Result<(), _>>()?;
    ours::close(&clients).await;
    Ok((samples, at_rest))
}

struct Fleet<'a> {
    bed: &'a Bed,
    path: String,
    shards: usize,
    tally: Arc<watch::Sender<Tally>>,
}

/// The work that is running.
struct Tally {
    /// By member.
    counts: Vec<usize>,
    /// By shard.
    is_owned: Vec<bool>,
    starts: usize,
    has_overlapped: bool,
}

/// Counts as running until it is dropped.
struct Running {
    tally: Arc<watch::Sender<Tally>>,
    member: usize,
    shard: usize,
}

impl Running {
    fn begin(tally: Arc<watch::Sender<Tally>>, member: usize, shard: usize) -> Self {
        tally.send_modify(|tally| {
            tally.has_overlapped |= std::mem::replace(&mut tally.is_owned[shard], true);
            tally.counts[member] += 1;
            tally.starts += 1;
        });
        Self { tally, member, shard }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.tally.send_modify(|tally| {
            tally.is_owned[self.shard] = false;
            tally.counts[self.member] -= 1;
        });
    }
}

impl Fleet<'_> {
    /// Dropping the sender shuts the member down.
    fn join(
        &self,
        clients: &[Client],
        member: usize,
    ) -> (oneshot::Sender<()>, JoinHandle<zk_recipes::Result<()>>) {
        let shards = Shards::new(&clients[member], &self.path, self.shards as u32);
        let (tally, (shutdown, asked)) = (Arc::clone(&self.tally), oneshot::channel());
        let work = move |shard: Shard| {
            let running = Running::begin(Arc::clone(&tally), member, shard.index() as usize);
            async move {
                shard.draining().await;
                drop(running);
            }
        };
        let id = format!("member-{member}");
        (shutdown, tokio::spawn(async move { shards.run_until(id, asked, work).await }))
    }

    /// Makes a change, and waits until `members` work on all the shards in even shares.
    async fn settle(
        &self,
        members: std::ops::Range<usize>,
        change: impl FnOnce(),
    ) -> Result<Sample> {
        let is_settled = |tally: &Tally| {
            let counts = &tally.counts[members.clone()];
            let least = self.shards / counts.len();
            counts.iter().sum::<usize>() == self.shards
                && counts.iter().all(|count| (least..=least + 1).contains(count))
        };
        let (requests, mut tally) = (self.bed.requests().await?, self.tally.subscribe());
        let (starts, began) = (tally.borrow().starts, Instant::now());
        change();
        let settled = async { tally.wait_for(is_settled).await.map(drop) };
        tokio::time::timeout(Duration::from_secs(300), settled)
            .await
            .context("it did not settle")??;
        let millis = began.elapsed().as_secs_f64() * 1000.0;
        // So that the watches that new owners set count towards this change, and not the next.
        tokio::time::sleep(Duration::from_millis(50)).await;
        let requests = Some((self.bed.requests().await? - requests) as f64);
        ensure!(!tally.borrow().has_overlapped, "a shard had two owners");
        let restarted = (tally.borrow().starts - starts) as f64;
        Ok(Sample { millis, restarted, requests })
    }
}
