//! Tells whether a transaction was applied after its reply was lost.
//!
//! An item cannot be looked for, as a consumer may have taken it already. So the transaction also writes
//! a receipt, an ephemeral node that nobody else touches and that serves one transaction at a time.

use std::sync::Mutex;

use zk_recipes_core::recipe::{OwnedNode, Scope, Session};
use zk_recipes_core::{Client, Error, ErrorKind, Result, Transaction, path};

use crate::capacity::PUTS_IN_FLIGHT;
use crate::folder::ensure;
use crate::lock;

const VOID: &[u8] = b"void";

/// The receipts that are not in use.
#[derive(Default)]
pub(crate) struct Receipts(Mutex<Vec<Receipt>>);

/// Dropping it removes its node, which is right whenever its version is in doubt.
pub(crate) struct Receipt {
    node: OwnedNode,
    version: i32,
}

impl Receipts {
    pub(crate) fn spare(&self, session: &Session) -> Option<Receipt> {
        let mut spare = lock(&self.0);
        std::iter::from_fn(|| spare.pop()).find(|it| it.node.session().id() == session.id())
    }

    pub(crate) async fn take(&self, session: &Session, lock_path: &str) -> Result<Receipt> {
        if let Some(receipt) = self.spare(session) {
            return Ok(receipt);
        }
        // Otherwise it would be made as a container.
        ensure(session.client(), lock_path).await?;
        let folder = path::join(lock_path, "receipts");
        Ok(Receipt { node: session.create_unique(&folder, "receipt", "").await?, version: 0 })
    }

    /// Whether `error` says that someone has deleted the receipt. If so the spare ones are dropped, as
    /// they have probably gone with it.
    pub(crate) fn has_lost(&self, receipt: &Receipt, error: &Error) -> bool {
        let has_gone = error.kind() == ErrorKind::NoNode && error.path() == receipt.node.path();
        if has_gone {
            lock(&self.0).clear();
        }
        has_gone
    }

    /// Keeps a receipt for the next transaction, if `outcome` leaves no doubt of its version.
    pub(crate) fn recycle<T>(&self, mut receipt: Receipt, outcome: &Result<T>) {
        match outcome {
            Ok(_) if receipt.version < i32::MAX - 1 => receipt.version += 1,
            Err(error) if error.kind() == ErrorKind::Unsupported => {}
            _ => return,
        }
        let mut spare = lock(&self.0);
        if spare.len() < PUTS_IN_FLIGHT as usize {
            spare.push(receipt);
        }
    }
}

impl Receipt {
    pub(crate) fn sign(&self, transaction: Transaction) -> Transaction {
        transaction.set_if_version(self.node.path(), "", self.version)
    }

    /// Whether the signed transaction was applied, or `None` if nobody can tell any more.
    ///
    /// A read would not do, as the transaction may still be on its way. Of it and a rival write of the
    /// same version, only one can ever be applied.
    pub(crate) async fn was_applied(self, client: &Client<impl Scope>) -> Option<bool> {
        let path = self.node.path();
        loop {
            match client.set(path, VOID).if_version(self.version).await.map_err(|e| e.kind()) {
                Ok(_) => return Some(false),
                Err(ErrorKind::BadVersion) => {
                    return Some(client.get(path).await.ok()?.value != VOID);
                }
                Err(ErrorKind::OutcomeUnknown) => {}
                Err(_) => return None,
            }
        }
    }
}
