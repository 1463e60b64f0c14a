//! Servers with local sessions, whose leader accepts the writes of a session that has ended.

use std::time::Duration;

use zk_recipes::leader::ActiveStandby;
use zk_recipes::{Client, Transaction};
use zk_recipes_testkit::{Op, TestEnsemble, TestServer, eventually};
use zk_recipes_tests::{Result, connect_with, require_version, soon};

#[tokio::test]
async fn a_late_delete_of_a_closed_session_spares_the_successors_node_needs_3_5() -> Result<()> {
    require_version((3, 5)).await?;
    let options = TestServer::builder()
        .setting("localSessionsEnabled", true)
        .setting("localSessionsUpgradingEnabled", true)
        // The follower has to stay with its leader for as long as its link is held.
        .setting("syncLimit", 600);
    let ensemble = TestEnsemble::start_with(options).await?;
    let (leader, follower) = (ensemble.leader().await?, ensemble.follower().await?);
    let [on_leader, on_follower] = [leader, follower].map(|index| &ensemble.servers()[index]);
    let (proxy, witness) =
        (on_follower.proxy()?, Client::connect(on_follower.connect_string()).await?);
    let first = connect_with(&proxy.connect_string(), Duration::from_secs(20)).await?;
    let second = Client::connect(on_leader.connect_string()).await?;

    let active = ActiveStandby::new(&first, "/active", "first").stand_by().await?;
    // A heartbeat in the stalled link would hold up the read that comes before the delete.
    let writes = || proxy.requests(Op::Delete) + proxy.requests(Op::Transaction);
    let heartbeats = writes();
    eventually("it sends a heartbeat", async || writes() > heartbeats).await?;
    first.exists("/").await?;
    ensemble.hold(follower, leader);
    let before = writes();
    drop(active);
    eventually("its delete has left", async || writes() > before).await?;
    proxy.redirect(on_leader.address());
    proxy.reset();
    let successor = soon(ActiveStandby::new(&second, "/active", "second").stand_by()).await?;
    first.close().await;

    ensemble.heal();
    // This follows the delete through the link.
    soon(witness.sync()).await?;
    successor.commit(Transaction::new().check_exists("/active")).await?;
    assert!(successor.is_held());
    Ok(())
}
