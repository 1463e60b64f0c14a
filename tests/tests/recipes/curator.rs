//! What the `java` modules share. Some tests start two Java processes, since two members are too few to
//! show a fault in the order of waiting.

use zk_recipes_testkit::eventually;
use zk_recipes_tests::{Peer, Result, Rig};

pub const BRIEFLY: u32 = 200;
pub const PATIENTLY: u32 = 60_000;

pub async fn with_curator() -> Result<(Rig, Peer)> {
    let rig = Rig::new().await?;
    // Not a container: Curator fails if one is removed while it creates the parents below it.
    rig.admin.create(&rig.path, "").await?;
    let java = Peer::curator(&rig.server.connect_string()).await?;
    Ok((rig, java))
}

pub async fn with_two_curators() -> Result<(Rig, [Peer; 2])> {
    let rig = Rig::new().await?;
    // Not a container: Curator fails if one is removed while it creates the parents below it.
    rig.admin.create(&rig.path, "").await?;
    let hosts = rig.server.connect_string();
    let peers = tokio::try_join!(Peer::curator(&hosts), Peer::curator(&hosts))?;
    Ok((rig, peers.into()))
}

/// Polls `waiter`, which must not finish, until `path` has this many children.
pub async fn queue(rig: &Rig, waiter: impl Future, path: &str, children: usize) -> Result<()> {
    tokio::select! {
        _ = waiter => panic!("it did not wait at {path}"),
        queued = rig.until_children(path, children) => queued,
    }
}

pub async fn until_answer(java: &mut Peer, question: String, answer: &str) -> Result<()> {
    let has_answered = async || java.ask(&question).await.unwrap() == answer;
    Ok(eventually(&format!("{question} gives {answer}"), has_answered).await?)
}
