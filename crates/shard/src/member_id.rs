//! Keeps two members from sharing an id, without turning away one that has restarted.
//!
//! The node of a member that crashed stays until its session expires, and a restarted cluster revives dead
//! sessions for a while. No time limit tells those from a live rival, so the claimant asks: it writes a
//! question into the node. A running member answers, and any other node goes in the end.

use tracing::info;
use zk_recipes_core::recipe::{OwnedNode, Session, unless};
use zk_recipes_core::{Error, ErrorKind, Node, Result};

const QUESTION: &str = "who?";

/// Takes the id at `path` once its last holder has gone, and fails if that one is running.
pub(crate) async fn claim(session: &Session, path: &str) -> Result<OwnedNode> {
    if let Some(node) = session.try_claim(path, answer(session)).await? {
        return Ok(node);
    }
    info!(path, "waiting for an earlier member with this id to go");
    tokio::select! {
        biased;
        node = session.claim(path, answer(session)) => node,
        answer = ask(session, path) => {
            let cause = format!("a running member has this id, which is {}", answer?);
            Err(Error::new(ErrorKind::Conflict, "join as", path).because(cause))
        }
    }
}

/// Answers other claimants, and returns when the node has gone.
pub(crate) async fn defend(node: &OwnedNode) -> Result<()> {
    let (session, path) = (node.session(), node.path());
    while let Some((Node { value, stat }, changed)) = session.get_and_watch(path).await? {
        if stat.ephemeral_owner != i64::from(session.id()) {
            break;
        }
        if value == QUESTION {
            let set = session.client().set(path, answer(session)).if_version(stat.version).await;
            // Each of these fires the trigger too.
            let set = unless(ErrorKind::NoNode, unless(ErrorKind::BadVersion, set));
            unless(ErrorKind::OutcomeUnknown, set)?;
        }
        changed.await;
    }
    Ok(())
}

/// Asks each holder in turn, until one answers.
async fn ask(session: &Session, path: &str) -> Result<String> {
    loop {
        session.wait_for_node(path, |stat| stat).await?;
        let asked = session.client().set(path, QUESTION).idempotent().await;
        let Some(asked) = unless(ErrorKind::NoNode, asked)? else { continue };
        let is_news = |node: &Node| node.value != QUESTION || node.stat.czxid != asked.czxid;
        let news = session.wait_for_data(path, |node| Some(node).filter(is_news)).await;
        if let Some(node) = unless(ErrorKind::NoNode, news)?
            && node.stat.czxid == asked.czxid
        {
            return Ok(String::from_utf8_lossy(&node.value).into_owned());
        }
    }
}

fn answer(session: &Session) -> String {
    format!("held by {}", session.client().identity())
}
