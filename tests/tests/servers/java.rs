//! An ensemble whose members change while it runs.

use std::net::TcpListener;
use std::time::Duration;

use zk_recipes::lock::Mutex;
use zk_recipes::{Client, ConnectionState};
use zk_recipes_testkit::{TestServer, eventually};
use zk_recipes_tests::{Peer, Result, require_version, soon};

/// The address and ports by which each of four servers is known to the others.
fn peer_addresses() -> Result<Vec<String>> {
    // No other test uses this address, so the ports stay free.
    let listeners =
        (0..8).map(|_| TcpListener::bind("127.0.0.4:0")).collect::<Result<Vec<_>, _>>()?;
    let address = |pair: &[TcpListener]| {
        Ok(format!("{}:{}", pair[0].local_addr()?, pair[1].local_addr()?.port()))
    };
    listeners.chunks(2).map(address).collect()
}

#[tokio::test]
async fn a_client_that_follows_the_ensemble_outlives_all_its_hosts() -> Result<()> {
    require_version((3, 5)).await?;
    let peers = peer_addresses()?;
    let start = |id: usize| {
        let options = TestServer::builder()
            .id(id)
            .setting("reconfigEnabled", true)
            .setting("standaloneEnabled", false)
            .setting("skipACL", "yes");
        let known = [1, 2, id].into_iter();
        known
            .fold(options, |options, id| options.setting(format!("server.{id}"), &peers[id - 1]))
            .start()
    };
    let (one, two) = tokio::try_join!(start(1), start(2))?;
    let hosts = format!("{},{}", one.connect_string(), two.connect_string());
    let builder = Client::builder().hosts(&hosts).session_timeout(Duration::from_secs(40));
    let (following, fixed) =
        tokio::try_join!(builder.clone().follow_ensemble().connect(), builder.connect())?;
    let guard = Mutex::new(&following, "/lock").lock().await?;

    let (three, four) = tokio::try_join!(start(3), start(4))?;
    let servers = [&one, &two, &three, &four];
    let reconfig = |ids: &[usize]| {
        let line =
            |id: &usize| format!("server.{id}={};{}", peers[id - 1], servers[id - 1].address());
        format!("reconfig / {}", ids.iter().map(line).collect::<Vec<_>>().join(" "))
    };
    let mut operator = Peer::curator(&three.connect_string()).await?;
    operator.ask(reconfig(&[1, 2, 3, 4])).await?;
    let knows = |server: &TestServer| format!("{following:?}").contains(&server.connect_string());
    eventually("it has heard of the new servers", async || knows(&three) && knows(&four)).await?;
    operator.ask(reconfig(&[3, 4])).await?;
    one.stop();
    two.stop();

    soon(guard.session().client().create("/after", "").idempotent()).await?;
    assert!(guard.is_held());
    assert!(knows(&one) && knows(&two), "the hosts that were given are never dropped");
    eventually("the other client is stranded", async || {
        fixed.state() == ConnectionState::Suspended
    })
    .await?;
    Ok(())
}
