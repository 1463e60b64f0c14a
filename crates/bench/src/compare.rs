//! The workloads that both libraries run, in turns.

use std::time::Instant;

use anyhow::{Result, ensure};
use zk_recipes::Transaction;
use zk_recipes_testkit::Proxy;

use crate::bed::{Bed, DATA, leaf};
use crate::curator::Curator;
use crate::ours;
use crate::report::{Row, percentile};

const ROUNDS: usize = 5;
const CACHED: usize = 50_000;
const CHANGED_IN_OUTAGE: usize = 100;

#[derive(Clone, Copy)]
enum Workload {
    Locks { sessions: usize, tasks_each: usize, is_delayed: bool },
    Load,
    Delete,
    Reload,
    Notify,
    Resign { wait_millis: usize },
}

const fn locks(sessions: usize, is_delayed: bool) -> Workload {
    Workload::Locks { sessions, tasks_each: 1, is_delayed }
}

/// Each workload, the name of each of its figures, and the ratio to reach.
const WORKLOADS: [(Workload, &[&str], f64); 13] = [
    (locks(8, true), &["Hand-offs, 8 sessions, delayed"], 1.9),
    (locks(64, true), &["Hand-offs, 64 sessions, delayed"], 1.9),
    (locks(64, false), &["Hand-offs, 64 sessions, loopback"], 1.7),
    (locks(256, false), &["Hand-offs, 256 sessions, loopback"], 1.7),
    (locks(1, true), &["Uncontended lock, delayed"], 1.0),
    (locks(1, false), &["Uncontended lock, loopback"], 1.0),
    (
        Workload::Locks { sessions: 1, tasks_each: 1000, is_delayed: false },
        &["1,000 tasks on one lock"],
        2.0,
    ),
    (Workload::Load, &["Load a cache of 50,000 nodes"], 20.0),
    (Workload::Reload, &["That cache after a reconnect"], 10.0),
    (Workload::Delete, &["Delete 100,000 nodes"], 20.0),
    (
        Workload::Notify,
        &["Write to subscriber, median", "Write to subscriber, 99th percentile"],
        1.0,
    ),
    (Workload::Resign { wait_millis: 0 }, &["Resignation to next leader"], 1.0),
    (Workload::Resign { wait_millis: 3000 }, &["Resignation, after a long wait"], 1.0),
];

pub async fn run(bed: &Bed, filter: &str) -> Result<Vec<Row>> {
    let (mut curator, mut all) = (Curator::start("Bench.java")?, Vec::new());
    println!("{}", Row::HEADER);
    for (workload, names, target) in WORKLOADS {
        if !names[0].to_lowercase().contains(&filter.to_lowercase()) {
            continue;
        }
        let is_rate = matches!(workload, Workload::Locks { .. });
        let mut rows: Vec<_> = names.iter().map(|name| Row::new(name, is_rate, target)).collect();
        let path = match workload {
            Workload::Load | Workload::Reload => bed.plant(bed.sized(CACHED)).await?,
            _ => bed.new_node().await?,
        };
        // Round 0 warms both up, and the server too.
        for round in if bed.is_quick { 1..=1 } else { 0..=ROUNDS } {
            let (ours, theirs) = (
                our_turn(bed, workload, &path).await?,
                their_turn(bed, workload, &path, &mut curator).await?,
            );
            for (index, row) in rows.iter_mut().enumerate().filter(|_| round > 0) {
                row.add(ours[index], theirs[index]);
            }
        }
        bed.admin.delete(&path).recursive().await?;
        rows.iter().for_each(|row| println!("{row}"));
        all.extend(rows);
    }
    Ok(all)
}

impl Workload {
    fn hosts(self, bed: &Bed) -> String {
        match self {
            Self::Locks { is_delayed: true, .. } => bed.delayed.connect_string(),
            _ => bed.server.connect_string(),
        }
    }

    /// Its name in `Bench.java`, and the sizes that both sides use.
    fn plan(self, bed: &Bed) -> (&'static str, Vec<usize>) {
        let (name, sizes) = match self {
            Self::Locks { sessions, tasks_each, .. } => ("locks", vec![sessions, tasks_each, 3000]),
            Self::Load => ("load", vec![CACHED]),
            Self::Delete => ("delete", vec![100_000]),
            Self::Reload => ("reload", vec![CHANGED_IN_OUTAGE]),
            Self::Notify => ("notify", vec![10_000]),
            Self::Resign { wait_millis } => ("resign", vec![40, wait_millis]),
        };
        (name, sizes.into_iter().map(|size| bed.sized(size)).collect())
    }
}

async fn our_turn(bed: &Bed, workload: Workload, path: &str) -> Result<Vec<f64>> {
    let ((_, sizes), link) = (workload.plan(bed), bed.server.proxy()?);
    let clients = match workload {
        Workload::Locks { .. } | Workload::Resign { .. } => {
            ours::connect(&workload.hosts(bed), sizes[0]).await?
        }
        Workload::Reload => ours::connect(&link.connect_string(), 1).await?,
        _ => ours::connect(&workload.hosts(bed), 1).await?,
    };
    let figures = match workload {
        Workload::Locks { .. } => vec![ours::locks(&clients, path, sizes[1], sizes[2]).await?.0],
        Workload::Load => vec![ours::load(&clients[0], path, sizes[0]).await?.0],
        Workload::Delete => vec![ours::delete(&clients[0], &bed.plant(sizes[0]).await?).await?],
        Workload::Resign { .. } => vec![ours::resignations(&clients, path, sizes[1]).await?],
        Workload::Reload => {
            let (_, cache) = ours::load(&clients[0], path, 0).await?;
            let mut changes = cache.changes();
            ours::until_live(&mut changes).await?;
            outage(bed, &link, path).await?;
            let start = Instant::now();
            ensure!(ours::until_live(&mut changes).await? == sizes[0], "it missed changes");
            vec![ours::millis_since(start)]
        }
        Workload::Notify => {
            let (_, cache) = ours::load(&clients[0], path, 0).await?;
            let samples = ours::notifications(&bed.admin, &cache, path, sizes[0]).await?;
            vec![percentile(&samples, 50), percentile(&samples, 99)]
        }
    };
    ours::close(&clients).await;
    Ok(figures)
}

async fn their_turn(
    bed: &Bed,
    workload: Workload,
    path: &str,
    curator: &mut Curator,
) -> Result<Vec<f64>> {
    let ((name, sizes), hosts, link) =
        (workload.plan(bed), workload.hosts(bed), bed.server.proxy()?);
    match workload {
        Workload::Delete => curator.ask(name, &hosts, &bed.plant(sizes[0]).await?, &sizes).await?,
        Workload::Reload => {
            curator.ask(name, &link.connect_string(), path, &sizes).await?;
            curator.line().await?;
            outage(bed, &link, path).await?;
        }
        _ => curator.ask(name, &hosts, path, &sizes).await?,
    }
    curator.figures().await
}

/// Changes nodes all over the tree while `link` is cut.
async fn outage(bed: &Bed, link: &Proxy, root: &str) -> Result<()> {
    let (leaves, changes) = (bed.sized(CACHED), bed.sized(CHANGED_IN_OUTAGE));
    let writes = (0..leaves)
        .step_by(leaves / changes)
        .fold(Transaction::new(), |all, index| all.set(&leaf(root, index), DATA));
    link.cut();
    bed.admin.commit(writes).await?;
    link.heal();
    Ok(())
}
