//! Queues. Every figure is items a second.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use anyhow::{Result, ensure};
use tokio::task::JoinSet;
use zk_recipes::Client;
use zk_recipes::queue::Queue;

use super::{millis_since, sleep_millis};
use crate::bed::DATA;

pub const BATCH: usize = 1000;

pub async fn fill(client: &Client, path: &str, items: usize) -> Result<()> {
    put(client, path, items - 1, BATCH).await.map(drop)
}

/// Puts one item to warm up, and then times the others.
pub async fn put(client: &Client, path: &str, items: usize, batch: usize) -> Result<f64> {
    let queue = Queue::<Vec<u8>>::new(client, path);
    queue.put(DATA).await?;
    let start = Instant::now();
    for values in vec![DATA; items].chunks(batch) {
        queue.put_all(values.iter().copied()).await?;
    }
    Ok(items as f64 / start.elapsed().as_secs_f64())
}

/// The rate from the first item until the backlog has gone or the time is up, and the items in all.
pub async fn drain(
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
            sleep_millis(1).await;
        }
        Ok(taken.load(Relaxed))
    };
    let (before, start) = (until(&|taken| taken > 0).await?, Instant::now());
    let after = until(&|taken| taken >= backlog || millis_since(start) > millis as f64).await?;
    let rate = (after - before) as f64 / start.elapsed().as_secs_f64();
    tasks.shutdown().await;
    Ok((rate, after))
}
