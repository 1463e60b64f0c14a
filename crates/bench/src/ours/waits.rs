//! The workloads that time single waits. Each gives its median in milliseconds.

use std::collections::VecDeque;
use std::time::Instant;

use anyhow::Result;
use futures_util::future::try_join_all;
use tokio::task::JoinSet;
use zk_recipes::Client;
use zk_recipes::barrier::DoubleBarrier;
use zk_recipes::discovery::ServiceRegistry;
use zk_recipes::leader::LeaderLatch;
use zk_recipes::lock::Mutex;

use super::{instance, millis_since, sleep_millis};
use crate::report::percentile;

/// Each round has a path of its own, which Curator needs.
pub async fn barriers(clients: &[Client], path: &str, rounds: usize) -> Result<f64> {
    let mut samples = Vec::new();
    for round in 0..rounds {
        let (start, mut members) = (Instant::now(), JoinSet::new());
        for client in clients {
            let barrier = DoubleBarrier::new(client, format!("{path}/{round}"), clients.len());
            members.spawn(async move { barrier.enter().await?.leave().await });
        }
        members.join_all().await.into_iter().collect::<Result<(), _>>()?;
        samples.push(millis_since(start));
    }
    Ok(percentile(&samples, 50))
}

pub async fn registrations(
    client: &Client,
    path: &str,
    tasks: usize,
    rounds: usize,
) -> Result<f64> {
    let mut samples = Vec::new();
    for _ in 0..rounds {
        let (start, mut registering) = (Instant::now(), JoinSet::new());
        for _ in 0..tasks {
            let registry = ServiceRegistry::new(client, path);
            registering.spawn(async move { registry.register(instance()).await });
        }
        let registered = registering.join_all().await;
        samples.push(millis_since(start));
        try_join_all(registered.into_iter().map(async |it| it?.unregister().await)).await?;
    }
    Ok(percentile(&samples, 50))
}

pub async fn first_locks(clients: &[Client], path: &str, idle_millis: usize) -> Result<f64> {
    sleep_millis(idle_millis).await;
    let mut samples = Vec::new();
    for client in clients {
        let start = Instant::now();
        let guard = Mutex::new(client, path).lock().await?;
        samples.push(millis_since(start));
        guard.release().await?;
    }
    Ok(percentile(&samples, 50))
}

pub async fn resignations(clients: &[Client], path: &str, wait_millis: usize) -> Result<f64> {
    let mut candidates = VecDeque::new();
    for client in clients {
        candidates.push_back(LeaderLatch::new(client, path, "").join()?);
        while client.children(path).await?.len() < candidates.len() {
            sleep_millis(1).await;
        }
    }
    sleep_millis(wait_millis).await;
    let mut samples = Vec::new();
    while let (Some(leader), Some(next)) = (candidates.pop_front(), candidates.front()) {
        sleep_millis(5).await;
        let start = Instant::now();
        let elected = async { next.leadership().await.map(|_| millis_since(start)) };
        samples.push(tokio::try_join!(leader.resign(), elected)?.1);
    }
    Ok(percentile(&samples, 50))
}
