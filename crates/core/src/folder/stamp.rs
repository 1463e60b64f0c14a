//! Lets a transaction require that a folder has not been deleted and made again.
//!
//! Sequential names repeat in such a folder, as in a container that was empty. ZooKeeper can check only a node's
//! version, and a new child has the same as an old one. So the folder is *stamped*: its version is raised, and in
//! the same transaction that of an *epoch* node elsewhere. A new folder is either unstamped or has raised the epoch. So
//! while both versions stand, each name means the same child. The epoch's name has its parent's `czxid`, which keeps that
//! true if the parent is made again too. Only someone else who gives a new folder just as many writes can fool this.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::ensure;
use crate::client::{Client, Scope, Transaction};
use crate::hold::HoldOptions;
use crate::types::{ErrorKind, Result, path, unless};

/// A stamp raises the version to this, which a tool that sets up the folder is unlikely to reach.
const STAMPED: i32 = 7;

/// The versions of a folder and its epoch.
#[derive(Clone, Debug)]
pub struct Stamp {
    versions: Arc<[(String, i32); 2]>,
    is_outdated: Arc<AtomicBool>,
}

impl Stamp {
    /// Makes and stamps `folder` unless that has been done. All who stamp it must keep its epoch under one `parent`.
    pub async fn read(client: &Client<impl Scope>, folder: &str, parent: &str) -> Result<Self> {
        loop {
            let epoch =
                path::join(parent, &format!("epoch-{:x}", ensure(client, parent).await?.czxid));
            // In this order, a stamp between the two reads spoils the pair.
            let epoch_version = ensure(client, &epoch).await?.version;
            let version = ensure(client, folder).await?.version;
            if !(0..STAMPED).contains(&version) {
                let versions = Arc::new([(epoch, epoch_version), (folder.to_owned(), version)]);
                return Ok(Self { versions, is_outdated: Arc::default() });
            }
            let Some(node) = unless(ErrorKind::NoNode, client.get(folder).await)? else { continue };
            let raise = |steps: Transaction, from| steps.set_if_version(folder, &node.value, from);
            let stamp = (version..STAMPED).fold(Transaction::new().set(epoch, ""), raise);
            let stamped = unless(ErrorKind::NoNode, client.commit(stamp).await);
            unless(ErrorKind::OutcomeUnknown, unless(ErrorKind::BadVersion, stamped))?;
        }
    }

    /// A transaction that is refused unless the folder is still the one that was stamped.
    pub fn check(&self) -> Transaction {
        self.versions
            .iter()
            .fold(Transaction::new(), |steps, (path, it)| steps.check_version(path, *it))
    }

    /// Makes a hold's commits require the same.
    pub fn fence(&self, options: HoldOptions) -> HoldOptions {
        self.versions.iter().fold(options, |options, (path, it)| options.fenced_by(path, *it))
    }

    /// Tells its clones that a server may have refused it.
    pub fn outdate(&self) {
        self.is_outdated.store(true, Relaxed);
    }

    /// Whether nobody has called [`outdate`](Self::outdate).
    pub fn is_current(&self) -> bool {
        !self.is_outdated.load(Relaxed)
    }
}
