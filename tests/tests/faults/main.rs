//! Faults that need exact timing or never heal, each pinned down on the simulator. `scripts/simulate` meets
//! the same ones at random. T is the session timeout.

mod expiry;
mod late_requests;
mod sick_clients;
mod sick_work;

use std::time::Duration;

use zk_recipes::Client;
use zk_recipes_sim::{Process, Server, Simulation};
use zk_recipes_tests::Result;

const T: Duration = Duration::from_secs(10);
const MILLI: Duration = Duration::from_millis(1);

async fn connect(sim: &Simulation, name: &str) -> Result<(Process, Client)> {
    let process = sim.process(name);
    let client = process.connect().await?;
    Ok((process, client))
}

/// A client that knows all the servers, and is connected to `server` now.
async fn connect_to(sim: &Simulation, name: &str, server: &Server) -> Result<(Process, Client)> {
    let process = sim.process(name);
    process.link().cut();
    sim.link(&process, server).heal();
    let client = process.connect().await?;
    process.link().heal();
    Ok((process, client))
}

/// Waits in simulated time until `condition` holds, and fails the test if that takes longer than `limit`.
async fn within(limit: Duration, what: &str, mut condition: impl FnMut() -> bool) {
    let holds = async {
        while !condition() {
            tokio::time::sleep((limit / 2000).max(MILLI)).await;
        }
    };
    assert!(tokio::time::timeout(limit, holds).await.is_ok(), "not within {limit:?}: {what}");
}

fn problem(client: &Client) -> String {
    client.health().problem.unwrap_or_default()
}
