//! Begins and ends a hold in one transaction with the caller's own writes. That saves a round trip
//! each time, and no crash can fall between the two.

use super::cleanup::{Cleanup, Target};
use super::node::yield_to;
use super::{Guard, OwnedNode, Session};
use crate::client::{NewNode, Parents, Transaction};
use crate::session::{Answer, Connection, Fault, Priority, committed};
use crate::transport::{Request, ServerVersion, Write};
use crate::types::{
    CreateMode, Encode, ErrorKind, LossReason, Outcome, Result, Stat, codec, lock, path,
};

/// What a try at a claim has found at its path.
enum Found {
    /// The node that this call made, by its czxid.
    Ours(i64),
    Other(Stat),
    Nothing,
}

impl Session {
    /// Like [`try_claim`](Self::try_claim), and commits `transaction` together with the claim. The
    /// parent must exist, and the server must be ZooKeeper 3.5 or later.
    ///
    /// # Errors
    ///
    /// The refusal of one of the transaction's steps. If someone deletes the claim while its reply is
    /// lost, the transaction is sent again, so give it a version to check.
    pub async fn try_claim_with(
        &self,
        path: &str,
        value: impl Encode,
        transaction: Transaction,
    ) -> Result<Option<OwnedNode>> {
        let config = self.client().config();
        let data = codec::encode(path, value)?;
        let NewNode { path: full, data, mode, acl, .. } =
            NewNode::new(config, path, data, CreateMode::Ephemeral, Parents::Required)?;
        let create = Write::Create { path: full.clone(), data, mode, acl };
        let prepared = transaction.prepare(config, vec![create])?;
        self.flush_deletes(path::split(path).0).await;
        let Some(_claim) = self.state().claims.enter_if_vacant(&full) else { return Ok(None) };
        let mut cleanup = Cleanup::new(self, Target::Contested { path: full.clone(), _claim });
        let (mut attempts, mut may_be_made) = (self.attempts("create", path), false);
        loop {
            let connection = attempts.connection().await?;
            match send(&connection, &prepared.writes, &full, &mut cleanup, may_be_made).await {
                Ok(Found::Ours(czxid)) => {
                    return Ok(Some(OwnedNode::new(cleanup, self, path, czxid)));
                }
                Ok(Found::Other(occupant)) => {
                    cleanup.target = None;
                    return yield_to(occupant, path);
                }
                Ok(Found::Nothing) => {}
                Err(Fault::Refused(error)) => {
                    cleanup.target.take_if(|_| !may_be_made);
                    return match error.failed_step() {
                        Some(1..) => prepared.report(config, Err(error)).map(|_| None),
                        _ => Err(error.during("create", path)),
                    };
                }
                Err(fault) => {
                    may_be_made |= cleanup.is_in_doubt;
                    if std::mem::take(&mut cleanup.is_in_doubt) {
                        cleanup.target.iter().for_each(|lost| lost.sweep_for_late_create(self));
                    }
                    attempts.absorb(fault).await?;
                }
            }
        }
    }
}

/// Sends `writes`, the first of which creates the claim at `path`. If it fails after the claim may have
/// been made, it marks `cleanup` as in doubt.
async fn send(
    connection: &Connection,
    writes: &[Write],
    path: &str,
    cleanup: &mut Cleanup,
    may_be_made: bool,
) -> Answer<Found> {
    connection.check_steps(writes)?;
    let request = connection.send_withdrawable(Request::Multi(writes.to_vec()));
    let answer = committed(cleanup.creating.insert(request).await);
    cleanup.creating = None;
    let is_made = answer.is_ok();
    match answer {
        // A create in a transaction gives no stat, but all of its steps have one zxid.
        Ok(outcomes) => {
            for outcome in outcomes {
                if let Outcome::Set(stat) = outcome {
                    return Ok(Found::Ours(stat.mzxid));
                }
            }
        }
        Err(Fault::Refused(error))
            if error.kind() == ErrorKind::NodeExists && error.failed_step() == Some(0) => {}
        Err(fault) => {
            cleanup.is_in_doubt = matches!(fault, Fault::Interrupted);
            return Err(fault);
        }
    }
    Ok(match connection.exists(path).await.inspect_err(|_| cleanup.is_in_doubt = is_made)? {
        Some(stat)
            if (is_made || may_be_made) && stat.ephemeral_owner == connection.session.id.0 =>
        {
            Found::Ours(stat.czxid)
        }
        Some(stat) => Found::Other(stat),
        None => Found::Nothing,
    })
}

impl<K> Guard<K> {
    /// Like [`Hold::commit`](crate::Hold::commit), and releases in the same transaction. The hold ends
    /// when this is first polled, and the guard is released even if the transaction is refused.
    ///
    /// # Errors
    ///
    /// As for [`Hold::commit`](crate::Hold::commit).
    pub async fn commit_and_release(self, transaction: Transaction) -> Result<Vec<Outcome>> {
        let (state, session) = (&self.state, self.session());
        if lock(&state.cleanups).iter().any(Cleanup::is_shared) {
            // Its node stays for the others that hold by it.
            return self.commit(transaction).await;
        }
        let config = session.client().config();
        let deletes = self.nodes().fold(transaction, |steps, node| steps.delete(node));
        let prepared = deletes.prepare(config, self.fences())?;
        // A rival may be granted as soon as the request has left.
        let reason = state.remaining().err().unwrap_or_else(|| state.end(LossReason::Released));
        if reason != LossReason::Released {
            return Err(self.error("commit", reason));
        }
        let mut cleanups = std::mem::take(&mut *lock(&state.cleanups));
        // This transaction may be under way when the nodes are given up.
        cleanups.iter().for_each(Cleanup::forbid_early_handover);
        let claimed = cleanups.iter().find_map(|cleanup| match &cleanup.target {
            Some(Target::Contested { path, .. }) => Some(path.clone()),
            _ => None,
        });
        // It can be applied only once, unless a successor's node on the same path would pass the checks.
        let may_repeat = state.options.fence.is_some()
            || cleanups.iter().all(|cleanup| matches!(cleanup.target, Some(Target::Unique(_))));
        let mut attempts = session.attempts("commit", state.path());
        loop {
            let connection = match attempts.connection().await {
                Err(error) if error.kind() == ErrorKind::SessionLost => {
                    return Err(self.error("commit", LossReason::SessionExpired));
                }
                connection => connection?,
            };
            let answer = match &claimed {
                Some(path) => {
                    connection.commit_while_alive(Priority::Normal, &prepared.writes, path).await
                }
                None => connection.commit(&prepared.writes).await,
            };
            match answer {
                Ok(mut outcomes) => {
                    // On 3.4 they have the parents to remove.
                    if connection.version != ServerVersion::V3_4 {
                        cleanups.iter_mut().for_each(|cleanup| cleanup.target = None);
                    }
                    outcomes.truncate(outcomes.len().saturating_sub(cleanups.len()));
                    return prepared.report(config, Ok(outcomes));
                }
                Err(Fault::Refused(error))
                    if error.failed_step().is_some_and(|step| step < prepared.fences) =>
                {
                    let lost = self.error("commit", LossReason::from_refusal(&error));
                    return Err(attempts.fail(lost));
                }
                Err(fault) => {
                    if let Err(error) = attempts.absorb_write(fault, may_repeat).await {
                        return prepared.report(config, Err(error));
                    }
                }
            }
        }
    }
}
