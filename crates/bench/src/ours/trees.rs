//! Caches and recursive deletes. Times are in milliseconds.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use zk_recipes::cache::{Change, Status, TreeCache};
use zk_recipes::{Client, Updates};

use super::millis_since;
use crate::bed::DATA;

pub async fn load(client: &Client, path: &str, leaves: usize) -> Result<(f64, TreeCache)> {
    let start = Instant::now();
    let cache = TreeCache::new(client, path)?;
    cache.ready().await?;
    ensure!(cache.snapshot().len() > leaves, "the cache is short of nodes");
    Ok((millis_since(start), cache))
}

pub async fn delete(client: &Client, path: &str) -> Result<f64> {
    let start = Instant::now();
    client.delete(path).recursive().await?;
    Ok(millis_since(start))
}

/// Reads on to the next `Live`, and counts the updates on the way.
pub async fn until_live(changes: &mut Updates<Change>) -> Result<usize> {
    let mut updates = 0;
    loop {
        match changes.next().await.context("the cache has stopped")? {
            Change::Status(Status::Live) => return Ok(updates),
            Change::Updated { .. } => updates += 1,
            _ => {}
        }
    }
}

/// The time from each write of `path` to the subscriber's hearing of it.
pub async fn notifications(
    writer: &Client,
    cache: &TreeCache,
    path: &str,
    writes: usize,
) -> Result<Vec<f64>> {
    let (mut changes, mut samples) = (cache.changes(), Vec::new());
    until_live(&mut changes).await?;
    for _ in 0..writes {
        let start = Instant::now();
        let heard = async { changes.next().await.map(|_| millis_since(start)) };
        let (written, heard) = tokio::join!(writer.set(path, DATA), heard);
        written?;
        samples.push(heard.context("the cache has stopped")?);
    }
    Ok(samples)
}
