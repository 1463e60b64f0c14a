//! Faults between a client and its server.

use tokio::time::{sleep, timeout};
use zk_recipes_core::WatchEvent;
use zk_recipes_sim::{Op, Simulation};

use crate::{MOMENT, Result, leader, pinned, seconds, until};

#[tokio::test(start_paused = true)]
async fn a_stall_holds_one_direction_and_loses_nothing() -> Result {
    let sim = Simulation::start()?;
    let process = sim.process("client");
    let client = process.connect().await?;
    let (connections, link) = (process.traffic().connections, process.link());

    link.silence();
    let creating = process.spawn(client.create("/node", "").into_future());
    sleep(MOMENT).await;
    assert_eq!(sim.tree().get("/node"), None);
    link.release();
    sleep(MOMENT).await;
    assert!(sim.tree().get("/node").is_some() && !creating.is_finished());
    link.heal();
    creating.await?.unwrap()?;
    assert_eq!(process.traffic().connections, connections);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_cut_is_noticed_at_once_and_silence_only_later() -> Result {
    let sim = Simulation::start()?;
    let process = sim.process("client");
    let client = process.connect().await?;

    process.link().cut();
    assert!(until(&sim, || !client.state().is_connected()).await <= MOMENT);
    let refusal = process.builder().connection_timeout(seconds(1)).connect().await.unwrap_err();
    assert!(refusal.to_string().contains("the link is cut"), "{refusal}");
    sim.heal();
    until(&sim, || client.state().is_connected()).await;

    process.link().silence();
    assert!(until(&sim, || !client.state().is_connected()).await > seconds(1));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_slow_link_takes_its_time_and_a_long_reply_is_no_silence() -> Result {
    let sim = Simulation::start()?;
    let process = sim.process("client");
    let client = pinned(&process, &leader(&sim)).await?;
    client.create("/big", vec![0_u8; 50_000]).await?;
    let before = process.traffic();

    process.link().delay(MOMENT * 10);
    let start = sim.now();
    client.exists("/big").await?;
    assert!((MOMENT * 20..MOMENT * 21).contains(&(sim.now() - start)));

    process.link().limit_bandwidth(10_000);
    let start = sim.now();
    client.get("/big").await?;
    assert!((seconds(5)..seconds(6)).contains(&(sim.now() - start)));
    assert!(process.traffic().bytes_received > before.bytes_received + 50_000);
    assert_eq!(process.traffic().connections, before.connections);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_lost_reply_leaves_its_write_and_a_lost_request_does_not() -> Result {
    let sim = Simulation::start()?;
    let process = sim.process("client");
    let client = pinned(&process, &leader(&sim)).await?;

    process.lose_reply(Op::Create);
    client.exists("/").await?;
    assert!(client.create("/applied", "").await.unwrap_err().is_outcome_unknown());
    process.lose_request(Op::Create);
    assert!(client.create("/unseen", "").await.unwrap_err().is_outcome_unknown());
    client.create("/plain", "").await?;
    assert_eq!(sim.tree().paths().collect::<Vec<_>>(), ["/applied", "/plain"]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn watches_are_counted_and_end_with_their_connection() -> Result {
    let sim = Simulation::start()?;
    let process = sim.process("watcher");
    let client = process.connect().await?;
    let mut watch = client.watch_tree("/tree")?;
    assert_eq!(watch.next().await, Some(WatchEvent::Live));
    assert_eq!(process.watches(), ["/tree"]);
    assert!(sim.process("other").watches().is_empty());

    process.link().cut();
    until(&sim, || sim.watches().is_empty()).await;
    sim.heal();
    until(&sim, || sim.watches() == ["/tree"]).await;
    drop(watch);
    timeout(seconds(1), until(&sim, || sim.watches().is_empty())).await?;
    Ok(())
}
