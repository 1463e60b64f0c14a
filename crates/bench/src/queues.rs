//! Queues beside Curator's with a lock path, over the delayed link. Every figure is items a second.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tokio::task::JoinSet;
use tokio::time::sleep;
use zk_recipes::Client;
use zk_recipes::queue::Queue;

use crate::bed::{Bed, DATA};
use crate::curator::Curator;
use crate::ours;
use crate::report::{Row, figure};

const ROUNDS: usize = 3;
const BACKLOG: usize = 5000;
const DRAIN_MILLIS: usize = 2000;
const BATCH: usize = 1000;

#[derive(Clone, Copy)]
enum Workload {
    Drain { consumers: usize, concurrency: usize },
    Put,
    PutMany,
}

const WORKLOADS: [(Workload, &str, f64); 5] = [
    (Workload::Drain { consumers: 1, concurrency: 1 }, "Queue, 1 consumer, delayed", 4.0),
    (Workload::Drain { consumers: 8, concurrency: 1 }, "Queue, 8 consumers, delayed", 20.0),
    (Workload::Drain { consumers: 1, concurrency: 64 }, "Queue, 64 handlers, delayed", 40.0),
    (Workload::Put, "Queue, puts one by one, delayed", 1.0),
    (Workload::PutMany, "Queue, puts in bulk, delayed", 1.0),
];

/// Prints rows that continue the comparison's table.
pub async fn run(bed: &Bed, filter: &str) -> Result<Vec<Row>> {
    let is_wanted = |name: &str| name.to_lowercase().contains(&filter.to_lowercase());
    let wanted: Vec<_> = WORKLOADS.into_iter().filter(|(_, name, _)| is_wanted(name)).collect();
    if wanted.is_empty() {
        return Ok(Vec::new());
    }
    let (mut curator, mut rows) = (Curator::start("QueueBench.java")?, Vec::new());
    for (workload, name, target) in wanted {
        let mut row = Row::new(name, true, target);
        // Round 0 warms both up, and the server too.
        for round in if bed.is_quick { 1..=1 } else { 0..=ROUNDS } {
            let ours = turn(bed, workload, bed.sized(BACKLOG), None).await?;
            let theirs = turn(bed, workload, bed.sized(BACKLOG), Some(&mut curator)).await?;
            if round > 0 {
                row.add(ours, theirs);
            }
        }
        println!("{row}");
        rows.push(row);
    }
    Ok(rows)
}

/// Prints what an item costs a lone consumer, at a short backlog and a long one.
pub async fn growth(bed: &Bed) -> Result<()> {
    println!("\n| Queue's backlog | Time per item | Requests per item |\n|---|---|---|");
    for backlog in [500, 40_000].map(|full| bed.sized(full)) {
        let (root, hosts) = (bed.new_node().await?, bed.delayed.connect_string());
        let (path, clients) = (format!("{root}/jobs"), ours::connect(&hosts, 1).await?);
        fill(&bed.admin, &path, backlog).await?;
        let before = bed.requests().await?;
        let (rate, items) = drain(&clients, &path, 1, backlog, bed.sized(DRAIN_MILLIS)).await?;
        let requests = (bed.requests().await? - before) as f64 / items as f64;
        println!("| {backlog} | {} ms | {} |", figure(1000.0 / rate), figure(requests));
        ours::close(&clients).await;
        bed.admin.delete(&root).recursive().await?;
    }
    Ok(())
}

/// Curator's turn if it is given, and else ours.
async fn turn(
    bed: &Bed,
    workload: Workload,
    backlog: usize,
    curator: Option<&mut Curator>,
) -> Result<f64> {
    let (root, hosts) = (bed.new_node().await?, bed.delayed.connect_string());
    let path = &format!("{root}/jobs");
    let (name, sessions, sizes) = match workload {
        Workload::Drain { consumers, .. } => {
            fill(&bed.admin, path, backlog).await?;
            ("drain", consumers, vec![consumers, backlog, bed.sized(DRAIN_MILLIS)])
        }
        Workload::Put => ("put", 1, vec![bed.sized(400)]),
        Workload::PutMany => ("put-many", 1, vec![backlog]),
    };
    let rate = if let Some(curator) = curator {
        curator.ask(name, &hosts, path, &sizes).await?;
        curator.figures().await?[0]
    } else {
        let clients = ours::connect(&hosts, sessions).await?;
        let rate = match workload {
            Workload::Drain { concurrency, .. } => {
                drain(&clients, path, concurrency, backlog, sizes[2]).await?.0
            }
            Workload::Put => put(&clients[0], path, sizes[0], 1).await?,
            Workload::PutMany => put(&clients[0], path, sizes[0], BATCH).await?,
        };
        ours::close(&clients).await;
        rate
    };
    bed.admin.delete(&root).recursive().await?;
    Ok(rate)
}

async fn fill(client: &Client, path: &str, items: usize) -> Result<()> {
    put(client, path, items - 1, BATCH).await.map(drop)
}

/// Puts one item to warm up, and then times the others.
async fn put(client: &Client, path: &str, items: usize, batch: usize) -> Result<f64> {
    let queue = Queue::<Vec<u8>>::new(client, path);
    queue.put(DATA).await?;
    let start = Instant::now();
    for values in vec![DATA; items].chunks(batch) {
        queue.put_all(values.iter().copied()).await?;
    }
    Ok(items as f64 / start.elapsed().as_secs_f64())
}

/// The rate from the first item until the backlog has gone or the time is up, and the items in all.
async fn drain(
    clients: &[Client],
    path: &str,
    concurrency: usize,
    backlog: usize,
    millis: usize,
) -> Result<(f64, usize)> {
    let (taken, mut tasks) = (Arc::new(AtomicUsize::new(0)), JoinSet::new());
    for client in clients {
        let consumer = Queue::<Vec<u8>>::new(client, path).consumer().concurrency(concurrency);
        let taken = Arc::clone(&taken);
        tasks.spawn(consumer.run(move |_, _| {
            taken.fetch_add(1, Relaxed);
            async { anyhow::Ok(()) }
        }));
    }
    let mut until = async |is_reached: &(dyn Fn(usize) -> bool + Sync)| {
        while !is_reached(taken.load(Relaxed)) {
            let ended = tasks.try_join_next();
            ensure!(ended.is_none(), "a consumer has stopped: {ended:?}");
            sleep(Duration::from_millis(1)).await;
        }
        Ok(taken.load(Relaxed))
    };
    let (before, start) = (until(&|taken| taken > 0).await?, Instant::now());
    let after =
        until(&|taken| taken >= backlog || ours::millis_since(start) > millis as f64).await?;
    let rate = (after - before) as f64 / start.elapsed().as_secs_f64();
    tasks.shutdown().await;
    Ok((rate, after))
}
