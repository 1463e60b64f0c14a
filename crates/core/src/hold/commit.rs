//! Fenced commits: transactions that the servers apply only while a hold's nodes exist.
//!
//! Each starts with a check of every node. A successor is granted only once those nodes have gone, and the leader
//! puts all writes in one order, so a transaction that passes comes before any of the successor's. A node with
//! a fixed name cannot be told from its successor's, so its hold also checks a version that each successor raises.
//!
//! The one successor that does not wait for the servers is [a task of the same session](super::sibling). So the
//! hold counts its commits that have had no answer, and is not handed over early while there are any.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::cleanup::Cleanup;
use super::{Guard, Hold};
use crate::client::{Prepared, Transaction};
use crate::session::{Fault, Priority};
use crate::transport::{ServerVersion, Write};
use crate::types::{LossReason, Outcome, Result, lock};

impl<K> Hold<K> {
    /// Commits a transaction that the servers apply only while this hold's nodes exist.
    ///
    /// # Errors
    ///
    /// [`HoldLost`](crate::ErrorKind::HoldLost) if it was not applied for that reason, and those of
    /// [`Client::commit`](crate::Client::commit).
    pub async fn commit(&self, transaction: Transaction) -> Result<Vec<Outcome>> {
        let may_repeat = transaction.idempotent;
        self.send(&self.fence(transaction)?, may_repeat, None).await
    }

    /// Makes the session's other tasks wait until the servers have removed its nodes.
    #[doc(hidden)]
    pub fn forbid_early_handover(&self) {
        self.state.forbid_early_handover();
    }

    /// Puts the checks that only this holder passes before `transaction`.
    fn fence(&self, transaction: Transaction) -> Result<Prepared> {
        let config = self.session().client().config();
        let check = |path: &str, version| Write::Check { path: config.absolute(path), version };
        let fences = &self.state.options.fences;
        let unversioned = self.nodes().filter(|node| fences.iter().all(|(path, _)| path != node));
        let versions = fences.iter().map(|(path, it)| check(path, Some(*it)));
        transaction
            .prepare(config, unversioned.map(|node| check(node, None)).chain(versions).collect())
    }

    /// `released` has the nodes that the transaction deletes. The hold has then ended, and it is sent regardless.
    async fn send(
        &self,
        prepared: &Prepared,
        may_repeat: bool,
        mut released: Option<&mut [Cleanup]>,
    ) -> Result<Vec<Outcome>> {
        let (state, client) = (&self.state, self.session().client());
        let mut attempts = self.session().attempts("commit", state.path());
        loop {
            let connection = match released {
                None => self.while_held(attempts.connection()).await.and_then(|found| found),
                Some(_) => attempts.connection().await,
            };
            let Ok(connection) = connection else {
                let ended = self.session().state().end.get().filter(|_| released.is_some());
                let reason = match ended {
                    Some(reason) => *reason,
                    None => self.lost().await,
                };
                return Err(attempts.fail(self.error("commit", reason)));
            };
            // It is counted first, so that a release either sees it, or has ended the hold before this check.
            state.open_commits.fetch_add(1, SeqCst);
            let answer = match released
                .as_deref()
                .map(|nodes| nodes.iter().find_map(Cleanup::fixed_path))
            {
                None if !self.is_held() => Err(Fault::Unsent),
                Some(Some(fixed)) => {
                    connection.commit_while_alive(Priority::Normal, &prepared.writes, fixed).await
                }
                _ => connection.commit(&prepared.writes).await,
            };
            if !matches!(answer, Err(Fault::Interrupted)) {
                state.open_commits.fetch_sub(1, SeqCst);
            }
            let error = match answer {
                Ok(outcomes) => {
                    // On 3.4 they have the parents to remove.
                    let gone =
                        released.take().filter(|_| connection.version != ServerVersion::V3_4);
                    gone.into_iter().flatten().for_each(Cleanup::disarm);
                    return prepared.report(client.config(), Ok(outcomes));
                }
                Err(Fault::Refused(error))
                    if error.failed_step().is_some_and(|it| it < prepared.fences) =>
                {
                    let reason = LossReason::from_refusal(&error);
                    let reason = if released.is_some() { reason } else { state.end(reason) };
                    return Err(attempts.fail(self.error("commit", reason)));
                }
                Err(fault) => match attempts.absorb_write(fault, may_repeat).await {
                    Ok(()) => continue,
                    Err(error) => error,
                },
            };
            return client.naming_version(prepared.report(client.config(), Err(error))).await;
        }
    }
}

impl<K> Guard<K> {
    /// Like [`Hold::commit`], and releases in the same transaction. That saves a round trip, and no crash can fall
    /// between the two. The hold ends when this is first polled, and the guard is released even if the transaction
    /// is refused. A reader that shares its node with other tasks commits first, and then releases.
    ///
    /// # Errors
    ///
    /// As for [`Hold::commit`].
    pub async fn commit_and_release(self, transaction: Transaction) -> Result<Vec<Outcome>> {
        let state = &self.state;
        let is_shared =
            |node: &Cleanup| node.ownership().is_some_and(|it| Arc::strong_count(it) > 1);
        if lock(&state.cleanups).iter().any(is_shared) {
            // Its node stays for the others that hold by it.
            return self.commit(transaction).await;
        }
        let prepared =
            self.fence(self.nodes().fold(transaction, |steps, node| steps.delete(node)))?;
        // A rival may be granted as soon as the request has left.
        let reason = state.remaining().err().unwrap_or_else(|| state.end(LossReason::Released));
        if reason != LossReason::Released {
            return Err(self.error("commit", reason));
        }
        self.forbid_early_handover();
        let mut nodes = std::mem::take(&mut *lock(&state.cleanups));
        // It can be applied only once, unless a successor's node on the same path would pass the checks.
        let may_repeat =
            !state.options.fences.is_empty() || nodes.iter().all(|it| it.fixed_path().is_none());
        let mut outcomes = self.send(&prepared, may_repeat, Some(&mut nodes)).await?;
        outcomes.truncate(outcomes.len().saturating_sub(nodes.len()));
        Ok(outcomes)
    }
}
