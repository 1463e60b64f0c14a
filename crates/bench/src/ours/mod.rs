//! This library's side of each workload, with default settings.

pub mod cycles;
pub mod queues;
pub mod trees;
pub mod waits;

use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::join_all;
use zk_recipes::Client;
use zk_recipes::discovery::ServiceInstance;

pub const SERVICE: &str = "api";

pub fn instance() -> ServiceInstance {
    ServiceInstance::new(SERVICE, "10.0.0.5", 8080)
}

pub fn millis_since(start: Instant) -> f64 {
    start.elapsed().as_secs_f64() * 1000.0
}

pub async fn sleep_millis(millis: usize) {
    tokio::time::sleep(Duration::from_millis(millis as u64)).await;
}

pub async fn connect(hosts: &str, count: usize) -> Result<Vec<Client>> {
    let mut clients = Vec::new();
    while clients.len() < count {
        clients.push(Client::connect(hosts).await?);
    }
    Ok(clients)
}

pub async fn close(clients: &[Client]) {
    for some in clients.chunks(20) {
        join_all(some.iter().map(Client::close)).await;
    }
}
