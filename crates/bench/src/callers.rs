//! How time and memory grow with the number of tasks that call one client at the same moment.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use tokio::task::JoinSet;
use zk_recipes::Client;
use zk_recipes::counter::AtomicCounter;
use zk_recipes::leader::LeaderLatch;
use zk_recipes::lock::{Mutex, RwLock, Semaphore};

use crate::bed::Bed;
use crate::ours::millis_since;
use crate::process::Child;
use crate::report::{Table, count, figure};
use crate::workloads::Cycle;

const ROWS: [(&str, Cycle); 6] = [
    ("One mutex", Cycle::Mutex),
    ("One read-write lock, 90% reads", Cycle::ReadWriteLock),
    ("One semaphore of 4 permits", Cycle::Semaphore),
    ("One election", Cycle::Election),
    ("A mutex each, on their own keys", Cycle::NewKey),
    ("One counter", Cycle::Counter),
];
const LIMIT: Duration = Duration::from_secs(240);

pub async fn run(bed: &Bed, table: &mut Table) {
    let sizes = bed.scale.sizes(&[1000, 10_000, 100_000]);
    let columns = sizes.iter().map(|size| format!(" | {} callers", count(*size)));
    table.header(&format!("Recipe{}", String::from_iter(columns)));
    for (row, (name, _)) in ROWS.iter().enumerate().filter(|(_, row)| bed.scale.wants(row.0)) {
        let mut cells = (*name).to_owned();
        for callers in &sizes {
            match cell(bed, row, *callers).await {
                Ok(cell) => cells += &format!(" | {cell}"),
                Err(error) => {
                    table.fail(name, &error);
                    cells += " | failed";
                    break;
                }
            }
        }
        table.row(cells);
    }
}

async fn cell(bed: &Bed, row: usize, callers: usize) -> Result<String> {
    let (hosts, path) = (bed.hosts(), bed.new_node().await?);
    let args = ["as-callers", &hosts, &path, &row.to_string(), &callers.to_string()];
    let figures = tokio::time::timeout(LIMIT, Child::figures(&args)).await;
    let [millis, memory] = figures.context("it took too long")??.map(figure);
    bed.admin.delete(&path).recursive().await?;
    Ok(format!("{millis} ms, {memory} MB"))
}

/// The time until every caller has had one turn.
pub async fn call(client: &Client, path: &str, row: usize, callers: usize) -> Result<f64> {
    let (cycle, start, mut tasks) = (ROWS[row].1, Instant::now(), JoinSet::new());
    for caller in 0..callers {
        spawn(&mut tasks, cycle, client, path, caller)?;
    }
    while let Some(result) = tasks.join_next().await {
        result??;
    }
    Ok(millis_since(start))
}

/// Each kind of caller is a future of its own. One that could run any cycle would weigh as much as the
/// largest.
fn spawn(
    tasks: &mut JoinSet<zk_recipes::Result<()>>,
    cycle: Cycle,
    client: &Client,
    path: &str,
    caller: usize,
) -> Result<()> {
    match cycle {
        Cycle::Mutex | Cycle::NewKey => {
            let key = if cycle == Cycle::NewKey { format!("/{caller}") } else { String::new() };
            let mutex = Mutex::new(client, format!("{path}{key}"));
            tasks.spawn(async move { mutex.lock().await?.release().await })
        }
        Cycle::ReadWriteLock => {
            let lock = RwLock::new(client, path);
            match caller % 10 {
                0 => tasks.spawn(async move { lock.write().await?.release().await }),
                _ => tasks.spawn(async move { lock.read().await?.release().await }),
            }
        }
        Cycle::Semaphore => {
            let semaphore = Semaphore::new(client, path, 4);
            tasks.spawn(async move { semaphore.acquire(1).await?.release().await })
        }
        Cycle::Election => {
            let candidacy = LeaderLatch::new(client, path, "").join()?;
            tasks.spawn(async move {
                candidacy.leadership().await?;
                candidacy.resign().await
            })
        }
        Cycle::Counter => {
            let counter = AtomicCounter::<i64>::new(client, format!("{path}/count"));
            tasks.spawn(async move { counter.increment().await.map(drop) })
        }
        other => bail!("{other:?} has no row"),
    };
    Ok(())
}
