//! When a session ends, and when it does not.

use tokio::time::sleep;
use zk_recipes_core::{Client, CreateMode};
use zk_recipes_lock::Mutex;
use zk_recipes_sim::{Simulation, Version};

use crate::{MOMENT, Result, leader, pinned, seconds, until};

async fn mark(client: &Client) -> zk_recipes_core::Result<String> {
    client.create("/mark", "").mode(CreateMode::Ephemeral).await
}

#[tokio::test(start_paused = true)]
async fn an_idle_client_keeps_its_session_on_every_server_and_version() -> Result {
    for version in [Version::V3_4, Version::V3_8, Version::V3_9] {
        let sim = Simulation::builder().version(version).start()?;
        for server in sim.servers() {
            let process = sim.process("idle");
            let builder = process.builder().hosts(server.host());
            let client = builder.session_timeout(seconds(1)).connect().await?;
            assert_eq!(client.session().await?.timeout(), seconds(4), "two ticks are the least");
            let before = (process.sessions(), process.traffic().connections);
            sleep(seconds(60)).await;
            assert_eq!((process.sessions(), process.traffic().connections), before);
        }
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn silent_sessions_expire_together_on_tick_boundaries() -> Result {
    let sim = Simulation::start()?;
    let mut ends = Vec::new();
    for _ in 0..5 {
        let process = sim.process("silent");
        let client = pinned(&process, &leader(&sim)).await?;
        sleep(MOMENT * 70).await;
        mark(&client).await?;
        process.link().silence();
        let waited = until(&sim, || sim.tree().get("/mark").is_none()).await;
        assert!((seconds(10) - MOMENT..=seconds(12) + MOMENT).contains(&waited), "{waited:?}");
        ends.push(sim.now());
    }
    for end in &ends {
        let phase = (*end - ends[0] + MOMENT).as_millis() % 2000;
        assert!(phase <= 2 * MOMENT.as_millis(), "{ends:?}");
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_lock_has_one_holder_though_its_follower_reports_nothing() -> Result {
    for seed in 0..10 {
        let sim = Simulation::builder().seed(seed).start()?;
        let (follower, first) = (sim.followers().remove(0), sim.process("first"));
        let client = first.builder().hosts(follower.host()).session_timeout(seconds(4));
        let held = Mutex::new(&client.connect().await?, "/lock").lock().await?;
        let rival = Mutex::new(&pinned(&sim.process("rival"), &leader(&sim)).await?, "/lock");
        sleep(MOMENT * 73 * seed as u32).await;

        sim.link(&follower, &leader(&sim)).stall();
        let _taken = rival.lock().await?;
        assert!(follower.is_serving() && !held.is_held(), "seed {seed}");
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_full_restart_gives_a_dead_session_a_whole_timeout() -> Result {
    let (sim, pause) = (Simulation::start()?, seconds(60));
    let process = sim.process("dead");
    let client = process.connect().await?;
    mark(&client).await?;
    process.kill();
    sim.servers().iter().for_each(|server| server.crash());
    sleep(pause).await;

    sim.servers().iter().for_each(|server| server.restart());
    until(&sim, || sim.leader().is_some()).await;
    assert!(until(&sim, || sim.tree().get("/mark").is_none()).await >= seconds(10) - MOMENT);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_forced_expiry_waits_for_a_leader_and_the_client_moves_on() -> Result {
    let sim = Simulation::start()?;
    let process = sim.process("doomed");
    let client = process.connect().await?;
    let session = client.session().await?;
    mark(&client).await?;

    leader(&sim).crash();
    process.expire_sessions();
    assert!(until(&sim, || sim.tree().get("/mark").is_none()).await < seconds(1));
    session.ended().await;
    assert_ne!(client.session().await?.id(), session.id());
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn too_many_ephemeral_bytes_bring_down_a_new_ensemble_for_good() -> Result {
    for (version, fails) in [(Version::V3_4, false), (Version::V3_8, true)] {
        let sim = Simulation::builder().version(version).max_request_size(1000).start()?;
        let process = sim.process("greedy");
        let client = process.connect().await?;
        for _ in 0..4 {
            let path = format!("/{}", "x".repeat(500));
            client.create(&path, "").mode(CreateMode::EphemeralSequential).await?;
        }
        process.expire_sessions();
        sleep(MOMENT).await;
        sim.servers().iter().for_each(|server| server.restart());
        sleep(seconds(1)).await;
        assert_eq!((sim.failure().is_some(), sim.leader().is_none()), (fails, fails));
    }
    Ok(())
}
