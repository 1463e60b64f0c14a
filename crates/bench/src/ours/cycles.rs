//! The workloads in which every task repeats one cycle, such as a lock and its release.

use std::hint::black_box;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use tokio::task::JoinSet;
use zk_recipes::counter::{AtomicCounter, SharedValue};
use zk_recipes::discovery::{GroupMember, ServiceRegistry};
use zk_recipes::leader::LeaderLatch;
use zk_recipes::lock::{MultiLock, Mutex, RwLock, Semaphore};
use zk_recipes::queue::Queue;
use zk_recipes::{Client, ErrorKind};

use super::{SERVICE, instance, millis_since, sleep_millis};
use crate::bed::DATA;
use crate::workloads::{Cycle, NODES, Sizes};

/// One task's cycle, once for each of `laps`.
async fn repeat(
    cycle: Cycle,
    client: &Client,
    path: &str,
    size: usize,
    laps: impl Iterator<Item = usize>,
) -> Result<()> {
    let (mut shared, mut queue, data) = (None, None, vec![0; size]);
    let node = |lap| format!("{path}/{}", lap % NODES);
    for lap in laps {
        match cycle {
            Cycle::Mutex => Mutex::new(client, path).lock().await?.release().await?,
            Cycle::NewKey => {
                Mutex::new(client, format!("{path}/{lap}")).lock().await?.release().await?;
            }
            Cycle::Semaphore => {
                Semaphore::new(client, path, size).acquire(1).await?.release().await?;
            }
            Cycle::ReadWriteLock if lap % 10 != 0 => {
                RwLock::new(client, path).read().await?.release().await?;
            }
            Cycle::ReadWriteLock | Cycle::WriteLock => {
                RwLock::new(client, path).write().await?.release().await?;
            }
            Cycle::MultiLock => {
                let paths = (0..size).map(|index| format!("{path}/{index}"));
                MultiLock::new(client, paths).lock().await?.release().await?;
            }
            Cycle::Election => {
                LeaderLatch::new(client, path, "").join()?.leadership().await?;
            }
            Cycle::Counter => {
                AtomicCounter::<i64>::new(client, format!("{path}/count")).increment().await?;
            }
            Cycle::Mix if lap % 20 == 0 => {
                let refused = client.set(node(lap), &data).if_version(i32::MAX).await;
                ensure!(refused.is_err_and(|error| error.kind() == ErrorKind::BadVersion));
            }
            Cycle::Set | Cycle::Mix if cycle == Cycle::Set || lap % 20 < 4 => {
                _ = client.set(node(lap), &data).await?
            }
            Cycle::Get | Cycle::Set | Cycle::Mix => drop(client.get(node(lap)).await?),
            Cycle::SharedSet | Cycle::SharedTrySet => {
                let shared = match &mut shared {
                    Some(shared) => shared,
                    none => none.insert(SharedValue::<Vec<u8>>::open(client, path, DATA).await?),
                };
                match cycle {
                    Cycle::SharedSet => shared.set(vec![0; size]).await?,
                    _ => ensure!(shared.try_set(&shared.get()?, vec![0; size]).await?),
                }
            }
            Cycle::Register => {
                let (registry, mut registered) = (ServiceRegistry::new(client, path), Vec::new());
                for _ in 0..size {
                    registered.push(registry.register(instance()).await?);
                }
                for registration in registered {
                    registration.unregister().await?;
                }
            }
            Cycle::PutOne => {
                queue.get_or_insert_with(|| Queue::<Vec<u8>>::new(client, path)).put(DATA).await?;
            }
            Cycle::Instances => {
                let listing = ServiceRegistry::new(client, path).instances(SERVICE).await?;
                ensure!(listing.instances.len() == size);
            }
            Cycle::Group => {
                let id = format!("new-{lap}");
                let member = GroupMember::join(client, path, &id, DATA.to_vec()).await?;
                ensure!(member.members().snapshot().len() > size);
                member.leave().await?;
            }
        }
    }
    Ok(())
}

#[derive(Default)]
struct Progress {
    /// A task begins a lap as it ends the one before, so in a steady state this counts both.
    begun: AtomicUsize,
    is_over: AtomicBool,
}

/// Cycles a second once every task could have had one, and the cycles in all.
pub async fn rate(
    cycle: Cycle,
    clients: &[Client],
    path: &str,
    sizes: Sizes,
) -> Result<(f64, usize)> {
    let (progress, mut tasks) = (Arc::new(Progress::default()), JoinSet::new());
    for client in clients.iter().cycle().take(clients.len() * sizes.tasks) {
        let (client, path, progress) = (client.clone(), path.to_owned(), Arc::clone(&progress));
        let laps = std::iter::from_fn(move || {
            (!progress.is_over.load(Relaxed)).then(|| progress.begun.fetch_add(1, Relaxed))
        });
        tasks.spawn(async move { repeat(cycle, &client, &path, sizes.size, laps).await });
    }
    let warm = 2 * tasks.len();
    // The clock starts and stops as a lap ends, so that slow cycles are not rounded.
    let mut reach = async |laps: usize| {
        while progress.begun.load(Relaxed) < laps {
            tasks.try_join_next().transpose()?.transpose()?;
            sleep_millis(1).await;
        }
        anyhow::Ok(progress.begun.load(Relaxed))
    };
    let (before, start) = (reach(warm).await?, Instant::now());
    sleep_millis(sizes.millis).await;
    let after = reach(progress.begun.load(Relaxed) + 1).await?;
    let rate = (after - before) as f64 / start.elapsed().as_secs_f64();
    progress.is_over.store(true, Relaxed);
    tasks.join_all().await.into_iter().collect::<Result<()>>()?;
    Ok((rate, progress.begun.load(Relaxed)))
}

/// Picks a second, on one thread.
pub async fn picks(client: &Client, path: &str, millis: usize) -> Result<f64> {
    let provider = ServiceRegistry::new(client, path).provider(SERVICE).await?;
    let (mut picks, start) = (0, Instant::now());
    while millis_since(start) < millis as f64 {
        for _ in 0..1000 {
            black_box(provider.pick().context("no instance")?);
        }
        picks += 1000;
    }
    Ok(f64::from(picks) / start.elapsed().as_secs_f64())
}
