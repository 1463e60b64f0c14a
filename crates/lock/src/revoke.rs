//! Asking a holder to let go, as Curator's `Revoker` does: the asker writes a fixed text to the holder's node,
//! and a holder that is willing to be asked watches its node for that text.

use futures_util::FutureExt;
use futures_util::future::select_all;
use zk_recipes_core::recipe::{Session, unless};
use zk_recipes_core::{Client, ErrorKind, Hold, Node, Result, path};

use crate::{contender, order};

/// What Curator's `Revoker` writes to a holder's node.
const REQUEST: &[u8] = b"__REVOKE__";

/// Lets a holder hear that another process wants the lock, from [`Mutex::revoke`](crate::Mutex::revoke),
/// [`RwLock::revoke`](crate::RwLock::revoke) or Curator's `Revoker`. Whether and when it releases is up
/// to the holder.
///
/// ```
/// use zk_recipes_lock::{Mutex, Revocable};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_recipes_testkit::TestServer::start().await?;
/// # let client = zk_recipes_core::Client::connect(server.connect_string()).await?;
/// let mutex = Mutex::new(&client, "/compaction");
/// let guard = mutex.lock().await?;
///
/// mutex.revoke().await?; // usually in another process
///
/// guard.revocation().await?;
/// guard.release().await?;
/// # Ok(()) }
/// ```
#[doc(alias = "RevocationListener", alias = "makeRevocable")]
pub trait Revocable {
    /// Waits until someone has asked, even before this call. It is cancel-safe.
    ///
    /// # Errors
    ///
    /// `HoldLost` if the hold ends first.
    fn revocation(&self) -> impl Future<Output = Result<()>> + Send;
}

impl<K> Revocable for Hold<K> {
    async fn revocation(&self) -> Result<()> {
        let is_asked = |node: Node| (node.value == REQUEST).then_some(());
        let requests: Vec<_> =
            self.nodes().map(|node| self.session().wait_for_data(node, is_asked).boxed()).collect();
        match self.while_held(select_all(requests)).await?.0 {
            // The hold notices the same loss in a moment, and its error gives the reason.
            Err(error) if matches!(error.kind(), ErrorKind::NoNode | ErrorKind::SessionLost) => {
                self.while_held(std::future::pending()).await
            }
            asked => asked,
        }
    }
}

/// Replaces the data of one of the session's nodes, unless that would wipe out a request to let go. The data
/// is only for display, so a failure is ignored.
pub(crate) async fn set_unless_asked(session: Session, node: String, data: String) {
    let (client, mut version) = (session.client(), 0);
    while let Err(error) = client.set(&node, &data).if_version(version).idempotent().await
        && error.kind() == ErrorKind::BadVersion
        && let Ok(found) = client.get(&node).await
        && found.value != REQUEST
    {
        version = found.stat.version;
    }
}

/// Writes only to the nodes of locks. A Java latch candidate watches the node ahead of it just once, so
/// after a write there it would miss the deletion, and nobody would lead. Other clients' elections keep
/// data of their own in their nodes.
pub(crate) async fn ask_holders(client: &Client, lock: &str) -> Result<bool> {
    let mut has_asked = false;
    for holder in contender::list(client, lock).await? {
        if holder.is_holder && order::is_lock(path::split(&holder.node).1) {
            // A repeat is harmless: it writes the same text, and no later holder has this node's name.
            let asked = client.set(&holder.node, REQUEST).idempotent().await;
            has_asked |= unless(ErrorKind::NoNode, asked)?.is_some();
        }
    }
    Ok(has_asked)
}
