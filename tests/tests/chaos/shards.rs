//! Checks the workers' shards once the faults are over: that they are even, and that no move is needless.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use anyhow::{Context, anyhow};
use serde::Deserialize;
use zk_recipes::Client;
use zk_recipes::shard::{Shard, Shards};
use zk_recipes_testkit::eventually;
use zk_recipes_tests::Result;
use zk_recipes_tests::history::SHARDS;
use zk_recipes_tests::split::{Split, check_even, check_sticky};

use crate::cluster::Cluster;

#[derive(Deserialize)]
struct Belief {
    shards: BTreeSet<u32>,
}

/// Fails unless the workers, and any members whose shards are `others`, share all the shards evenly.
pub async fn even_split(cluster: &mut Cluster, others: &[BTreeSet<u32>]) -> Result<Split> {
    let mut split = Split::new();
    for worker in &mut cluster.workers {
        let belief: Belief = serde_json::from_str(&worker.process.ask("").await?)?;
        split.insert(worker.name.clone(), belief.shards);
    }
    split.extend(others.iter().enumerate().map(|(index, it)| (index.to_string(), it.clone())));
    check_even(&split, SHARDS).map(|()| split)
}

/// Joins the fleet and leaves it. No shard may pass from one worker to another.
pub async fn check_moves(cluster: &mut Cluster, client: &Client) -> Result<()> {
    let before = until_even(cluster, Vec::new).await?;
    let given = Arc::new(Mutex::new(BTreeSet::new()));
    let work = {
        let given = Arc::clone(&given);
        move |shard: Shard| {
            given.lock().unwrap().insert(shard.index());
            async move { shard.draining().await }
        }
    };
    let mut during = Err(anyhow!("the visitor never settled"));
    let settled =
        async { during = until_even(cluster, || vec![given.lock().unwrap().clone()]).await };
    Shards::new(client, "/shards", SHARDS).run_until("visitor", settled, work).await?;
    let (during, after) = (during?, until_even(cluster, Vec::new).await?);
    check_sticky(&before, &during, &after)
}

async fn until_even(
    cluster: &mut Cluster,
    others: impl Fn() -> Vec<BTreeSet<u32>>,
) -> Result<Split> {
    let mut split = Err(anyhow!("the workers did not answer"));
    let waited = eventually("the shards are even", async || {
        split = even_split(cluster, &others()).await;
        split.is_ok()
    });
    let waited = waited.await;
    split.with_context(|| format!("{waited:?}"))
}
