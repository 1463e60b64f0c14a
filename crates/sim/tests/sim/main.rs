//! The simulator's own behaviour, seen through the real client.

mod ensemble;
mod links;
mod processes;
mod replay;
mod sessions;

use std::time::Duration;

use tokio::time::sleep;
use zk_recipes_core::{Client, RetryPolicy};
use zk_recipes_sim::{Process, Server, Simulation};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const MOMENT: Duration = Duration::from_millis(10);

const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// A client that uses one server only, and tries each call once.
async fn pinned(process: &Process, server: &Server) -> Result<Client> {
    let builder = process.builder().hosts(server.host());
    Ok(builder.retry_policy(RetryPolicy::exponential(MOMENT, MOMENT, 0)).connect().await?)
}

fn leader(sim: &Simulation) -> Server {
    sim.leader().expect("there should be a leader")
}

/// Waits for `condition`, and says how long that took in virtual time.
async fn until(sim: &Simulation, mut condition: impl FnMut() -> bool) -> Duration {
    let start = sim.now();
    while !condition() {
        assert!(sim.now() - start < seconds(120), "it should have happened by now");
        sleep(MOMENT).await;
    }
    sim.now() - start
}

#[tokio::test]
async fn running_time_is_refused_with_the_remedy() {
    let error = Simulation::start().unwrap_err();
    assert!(format!("{error:?}").contains("start_paused = true"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn bad_options_are_named() {
    for (builder, word) in [
        (Simulation::builder().servers(0), "servers"),
        (Simulation::builder().tick(Duration::ZERO), "tick"),
        (Simulation::builder().sync_limit(0), "sync limit"),
        (Simulation::builder().election_time(Duration::MAX), "election"),
        (Simulation::builder().container_check_interval(Duration::ZERO), "container"),
    ] {
        assert!(builder.start().unwrap_err().to_string().contains(word), "{word}");
    }
}
