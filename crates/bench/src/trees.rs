//! How time and memory grow with the number of nodes.

use anyhow::Result;
use zk_recipes::Client;

use crate::bed::{Bed, leaf};
use crate::ours::trees::{delete, load, notifications};
use crate::process::Child;
use crate::report::{Table, count, figure, percentile};

pub async fn run(bed: &Bed, table: &mut Table) -> Result<()> {
    table.header("Nodes | Cache load | Peak resident memory | One update | Recursive delete");
    for leaves in bed.scale.sizes(&[10_000, 100_000, 1_000_000]) {
        let root = bed.plant(leaves).await?;
        let cache = Child::figures(&["as-cache", &bed.hosts(), &root]).await?;
        let ([load, update, memory], delete) =
            (cache.map(figure), figure(delete(&bed.admin, &root).await?));
        let nodes = count(leaves);
        table.row(format!("{nodes} | {load} ms | {memory} MB | {update} ms | {delete} ms"));
    }
    Ok(())
}

/// The time to load a cache, and from a write to its subscriber.
pub async fn cache(client: &Client, root: &str) -> Result<[f64; 2]> {
    let (load, cache) = load(client, root, 1).await?;
    Ok([load, percentile(&notifications(client, &cache, &leaf(root, 1), 1000).await?, 50)])
}
