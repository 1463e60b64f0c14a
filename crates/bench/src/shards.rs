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
use crate::report::{figure, percentile};

const KAZOO: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/python/partitioner.py");
/// In seconds. Its default is 30.
const KAZOO_WAIT: &str = "0.01";

/// The rounds' figures for a join, and for a leave.
type Samples = [Vec<Sample>; 2];

struct Sample {
    millis: f64,
    restarted: f64,
    requests: Option<f64>,
}

pub async fn run(bed: &Bed) -> Result<()> {
    // The first three move about as many shards as each other. The second is run beside kazoo.
    let (sizes, rounds) = match bed.is_quick {
        true => (&[(6, 2), (12, 3)][..], 1),
        false => (&[(200, 10), (1024, 50), (4096, 200), (10_000, 200)][..], 5),
    };
    println!(
        "\n| Shards | Members | Library | Change | Settles in | Shards restarted | Requests |\n|---|---|---|---|---|---|---|"
    );
    for (place, &(shards, members)) in sizes.iter().enumerate() {
        let size = format!("{shards} | {members}");
        print(&size, "zk-recipes", ours(bed, shards, members, rounds).await?);
        if place == 1 {
            print(&size, "kazoo", kazoo(bed, shards, members, rounds).await?);
        }
    }
    Ok(())
}

fn print(size: &str, library: &str, samples: Samples) {
    for (change, samples) in ["join", "leave"].into_iter().zip(samples) {
        let column =
            |pick: fn(&Sample) -> Option<f64>| Vec::from_iter(samples.iter().filter_map(pick));
        let median = |column: Vec<f64>| match column.is_empty() {
            true => String::new(),
            false => percentile(&column, 50).to_string(),
        };
        let times = column(|sample| Some(sample.millis));
        let [time, least, most] = [50, 0, 100].map(|percent| figure(percentile(&times, percent)));
        let restarted = median(column(|sample| Some(sample.restarted)));
        let requests = median(column(|sample| sample.requests));
        println!(
            "| {size} | {library} | {change} | {time} ms ({least} to {most}) | {restarted} | {requests} |"
        );
    }
}

async fn kazoo(bed: &Bed, shards: usize, members: usize, rounds: usize) -> Result<Samples> {
    let mut python = Command::new("/usr/bin/python3");
    python.args([KAZOO, &bed.server.connect_string(), &unique_path()]);
    python.args([shards, members, rounds].map(|number| number.to_string())).arg(KAZOO_WAIT);
    let output = python.kill_on_drop(true).output().await.context("cannot run Python")?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let text = String::from_utf8(output.stdout)?;
    let figures: Vec<f64> = text.split_whitespace().map(str::parse).collect::<Result<_, _>>()?;
    let mut samples = Samples::default();
    for (place, pair) in figures.chunks_exact(2).enumerate() {
        samples[place % 2].push(Sample { millis: pair[0], restarted: pair[1], requests: None });
    }
    Ok(samples)
}

async fn ours(bed: &Bed, shards: usize, members: usize, rounds: usize) -> Result<Samples> {
    let tally = Tally {
        counts: vec![0; members + rounds],
        is_owned: vec![false; shards],
        starts: 0,
        has_overlapped: false,
    };
    let fleet =
        Fleet { bed, path: unique_path(), shards, tally: Arc::new(watch::channel(tally).0) };
    let mut clients = Vec::new();
    for _ in 0..members + rounds {
        clients.push(Client::connect(bed.server.connect_string()).await?);
    }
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
    let tasks: Vec<_> = running.into_iter().map(|(_shutdown, task)| task).collect();
    try_join_all(tasks).await?.into_iter().collect::<Result<(), _>>()?;
    for client in clients {
        client.close().await;
    }
    Ok(samples)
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
