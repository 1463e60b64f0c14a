//! Checks the workers' shards once the faults are over: that they are even, and that no move is needless.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use anyhow::{Context, anyhow, ensure};
use serde::Deserialize;
use zk_recipes::Client;
use zk_recipes::shard::{Shard, Shards};
use zk_recipes_testkit::eventually;
use zk_recipes_tests::Result;
use zk_recipes_tests::history::SHARDS;

use crate::cluster::Cluster;

/// Each worker's shards, by its name.
type Split = BTreeMap<String, BTreeSet<u32>>;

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
    let shares = || split.values().chain(others);
    let mut owned: Vec<_> = shares().flatten().copied().collect();
    owned.sort_unstable();
    let least = SHARDS as usize / shares().count();
    ensure!(
        owned.into_iter().eq(0..SHARDS)
            && shares().all(|share| (least..=least + 1).contains(&share.len())),
        "the shards are not even: {split:?} and {others:?}"
    );
    Ok(split)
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
    for (name, kept) in &during {
        ensure!(
            kept.is_subset(&before[name]) && kept.is_subset(&after[name]),
            "a needless move: {before:?}, then {during:?}, then {after:?}"
        );
    }
    Ok(())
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
