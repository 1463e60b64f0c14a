//! Elections, and what servers do while they disagree.

use tokio::time::{sleep, timeout};
use zk_recipes_sim::{Simulation, Tree};

use crate::{MOMENT, Result, leader, pinned, seconds, until};

#[tokio::test(start_paused = true)]
async fn an_election_takes_time_and_closes_every_connection() -> Result {
    let sim = Simulation::builder().election_time(seconds(1)).start()?;
    let process = sim.process("client");
    let client = pinned(&process, &sim.followers()[0]).await?;
    let (old, session) = (leader(&sim), client.session().await?.id());

    old.crash();
    sleep(MOMENT).await;
    assert!(!client.state().is_connected());
    let waited = until(&sim, || sim.leader().is_some()).await;
    assert!((seconds(1) - MOMENT..=seconds(2) + MOMENT).contains(&waited), "{waited:?}");
    client.create("/later", "").await?;
    assert_eq!(client.session().await?.id(), session);

    old.restart();
    until(&sim, || old.tree().get("/later").is_some()).await;
    assert!(sim.followers().contains(&old));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_isolated_follower_serves_old_data_until_the_sync_limit() -> Result {
    let sim = Simulation::start()?;
    let follower = sim.followers().remove(0);
    let reader = pinned(&sim.process("reader"), &follower).await?;
    let writer = pinned(&sim.process("writer"), &leader(&sim)).await?;

    follower.peer_link().silence();
    writer.create("/new", "").await?;
    assert_eq!(reader.exists("/new").await?, None);
    assert!(timeout(seconds(1), reader.sync()).await.is_err());
    let waited = seconds(1) + until(&sim, || !follower.is_serving()).await;
    assert!((seconds(9)..=seconds(10) + MOMENT).contains(&waited), "{waited:?}");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_deposed_leader_answers_reads_but_no_write_not_even_a_refused_one() -> Result {
    let sim = Simulation::start()?;
    let old = leader(&sim);
    let client = pinned(&sim.process("misled"), &old).await?;

    assert_eq!(sim.depose_leader(), Some(old.clone()));
    until(&sim, || sim.leader().is_some_and(|new| new != old)).await;
    pinned(&sim.process("writer"), &leader(&sim)).await?.create("/new", "").await?;
    assert_eq!(client.exists("/new").await?, None);
    assert!(timeout(seconds(1), client.set("/absent", "")).await.is_err());
    assert!(until(&sim, || !old.is_serving()).await > seconds(8));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_uncommitted_write_survives_only_if_the_next_leader_has_logged_it() -> Result {
    for is_logged in [true, false] {
        let sim = Simulation::start()?;
        let (old, process) = (leader(&sim), sim.process("writer"));
        let client = pinned(&process, &old).await?;
        let link = old.peer_link();
        if is_logged {
            link.reversed().stall()
        } else {
            link.stall()
        }
        assert!(timeout(MOMENT, client.create("/unsure", "")).await.is_err());
        assert_eq!(sim.tree().get("/unsure"), None);
        process.kill();

        old.crash();
        link.reset();
        until(&sim, || sim.leader().is_some()).await;
        sim.heal();
        old.restart();
        until(&sim, || sim.followers().len() == 2).await;
        for server in sim.servers() {
            assert_eq!(server.tree().get("/unsure").is_some(), is_logged);
        }
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_frozen_leader_is_replaced_and_follows_once_thawed() -> Result {
    let sim = Simulation::start()?;
    let old = leader(&sim);
    old.freeze();
    assert!(until(&sim, || sim.leader().is_some_and(|new| new != old)).await >= seconds(10));
    old.thaw();
    until(&sim, || sim.followers().contains(&old)).await;
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn no_acknowledged_write_is_lost_and_the_servers_agree_after_any_faults() -> Result {
    let names = |tree: Tree| tree.children("/");
    for seed in 0..24 {
        let count = [1, 3, 5][seed as usize % 3];
        let sim = Simulation::builder().seed(seed).servers(count).sync_limit(2).start()?;
        let (process, servers) = (sim.process("writer"), sim.servers());
        let client = process.connect().await?;
        let (written, mut acknowledged) = tokio::sync::mpsc::unbounded_channel();
        process.spawn(async move {
            for number in 0.. {
                if let Ok(path) = client.create(format!("/{number}"), "").await {
                    written.send(path).unwrap();
                }
                sleep(MOMENT * 20).await;
            }
        });
        let mut rng = fastrand::Rng::with_seed(seed);
        for _ in 0..60 {
            let [one, other] = [(); 2].map(|()| &servers[rng.usize(..count)]);
            match rng.u8(..10) {
                0 => one.crash(),
                1 | 2 => one.restart(),
                3 => one.freeze(),
                4 => servers.iter().for_each(|server| server.thaw()),
                5 => sim.link(one, other).stall(),
                6 => sim.link(one, other).delay(MOMENT * 50),
                7 => drop(sim.depose_leader()),
                _ => sim.heal(),
            }
            sleep(MOMENT * rng.u32(..200)).await;
        }
        process.kill();
        sim.heal();
        for server in &servers {
            server.thaw();
            if !server.is_serving() {
                server.restart();
            }
        }
        sleep(seconds(30)).await;

        assert_eq!(sim.followers().len(), count - 1, "seed {seed}");
        assert!(
            servers.iter().all(|server| names(server.tree()) == names(sim.tree())),
            "seed {seed}"
        );
        assert!(!acknowledged.is_empty());
        while let Ok(path) = acknowledged.try_recv() {
            assert!(sim.tree().get(&path).is_some(), "{path} is lost with seed {seed}");
        }
    }
    Ok(())
}
