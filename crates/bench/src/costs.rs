//! What locks, queues and leases cost the server, by its own counters.

use std::time::Instant;

use anyhow::Result;
use zk_recipes::lock::Mutex;

use crate::bed::Bed;
use crate::ours::{self, cycles, queues, sleep_millis};
use crate::report::{Table, count, figure};
use crate::workloads::{Cycle, Sizes};

pub async fn requests(bed: &Bed, table: &mut Table) -> Result<()> {
    table.header("Sessions on one lock | Requests per cycle | Of which writes");
    for sessions in [1, 8, 64] {
        let (path, clients) = (bed.new_node().await?, ours::connect(&bed.hosts(), sessions).await?);
        let sizes = Sizes { sessions, tasks: 1, size: 0, millis: bed.scale.sized(1500) };
        let before = totals(bed).await?;
        let (_, cycles) = cycles::rate(Cycle::Mutex, &clients, &path, sizes).await?;
        let after = totals(bed).await?;
        let [writes, requests] = [0, 1].map(|at| figure((after[at] - before[at]) / cycles as f64));
        table.row(format!("{sessions} | {requests} | {writes}"));
        ours::close(&clients).await;
    }
    Ok(())
}

/// What an item costs a lone consumer on the delayed link.
pub async fn backlog(bed: &Bed, table: &mut Table) -> Result<()> {
    table.header("Backlog | Time per item | Requests per item");
    for backlog in bed.scale.sizes(&[500, 40_000]) {
        let (root, hosts) = (bed.new_node().await?, bed.delayed.connect_string());
        let (path, clients) = (format!("{root}/jobs"), ours::connect(&hosts, 1).await?);
        queues::fill(&bed.admin, &path, backlog).await?;
        let before = bed.requests().await?;
        let (rate, items) = queues::drain(&clients, &path, 1, backlog, 2000).await?;
        let requests = figure((bed.requests().await? - before) as f64 / items as f64);
        table.row(format!("{} | {} ms | {requests}", count(backlog), figure(1000.0 / rate)));
        ours::close(&clients).await;
        bed.admin.delete(&root).recursive().await?;
    }
    Ok(())
}

pub async fn leases(bed: &Bed, table: &mut Table) -> Result<()> {
    table.header(
        "Clients | Locks each | Writes a second | Requests a second | Server CPU | Holds lost",
    );
    let rows = [(1, 1000), (1000, 1), (3000, 1)];
    for (clients, locks_each) in rows.into_iter().filter(|row| bed.scale.allows(row.0)) {
        let path = bed.new_node().await?;
        let clients = ours::connect(&bed.hosts(), bed.scale.sized(clients)).await?;
        let mut guards = Vec::new();
        for client in clients.iter().cycle().take(clients.len() * bed.scale.sized(locks_each)) {
            guards.push(Mutex::new(client, format!("{path}/{}", guards.len())).lock().await?);
        }
        // Until the containers of the row before have been removed, and the heartbeats have begun.
        sleep_millis(bed.scale.sized(2000)).await;
        let (before, start) = (totals(bed).await?, Instant::now());
        sleep_millis(bed.scale.sized(10_000)).await;
        let (after, seconds) = (totals(bed).await?, start.elapsed().as_secs_f64());
        let [writes, requests, cpu] = [0, 1, 2].map(|at| (after[at] - before[at]) / seconds);
        let lost = guards.iter().filter(|guard| !guard.is_held()).count();
        let (size, load) = (
            format!("{} | {}", count(clients.len()), count(locks_each)),
            format!("{} | {} | {:.0}% of a core", figure(writes), figure(requests), cpu * 100.0),
        );
        table.row(format!("{size} | {load} | {lost}"));
        ours::close(&clients).await;
        bed.admin.delete(&path).recursive().await?;
    }
    Ok(())
}

/// The server's writes, requests and seconds of CPU so far.
async fn totals(bed: &Bed) -> Result<[f64; 3]> {
    Ok([bed.server().zxid().await? as f64, bed.requests().await? as f64, bed.cpu_seconds()?])
}
