//! Ends a claim: removes the item, notes its failure, or moves it to the dead letters. Each is one
//! fenced transaction that also deletes the claim, so a crash never leaves half of it done.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use scopeguard::ScopeGuard;
use tracing::warn;
use zk_recipes_core::internal::{Receipt, ensure, lock};
use zk_recipes_core::recipe::{self, Session, unless};
use zk_recipes_core::{Bytes, CreateMode, Error, ErrorKind, LossReason, Result, Transaction};

use crate::backlog::ItemState;
use crate::claim::Claim;
use crate::frame::{Note, frame};
use crate::layout::{due_millis, since_1970};
use crate::take::Uncounted;

/// What became of an item that [failed](crate::Delivery::fail).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Failed {
    /// It stays in the queue.
    Retry {
        /// The pause until it is delivered again.
        after: Duration,
    },
    /// It has moved to [the dead letters](crate::Queue::dead_letters).
    DeadLetter,
}

/// Why a try has failed.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Fault {
    /// Its handler says so, and may itself be the cause.
    Handler,
    /// An earlier delivery got no answer.
    Unanswered,
    /// No further try would help.
    Final,
}

impl Claim {
    /// Removes the delivered value, together with the caller's transaction if there is one.
    pub(crate) async fn ack(self, steps: Option<Transaction>) -> Result<()> {
        let (engine, since, [item, ..]) =
            (Arc::clone(&self.pick.engine), self.since, self.pick.paths());
        let needs_receipt = steps.is_some() || self.contents.values.len() > 1;
        let receipt =
            OptionFuture::from(needs_receipt.then(|| self.receipt())).await.transpose()?;
        let removed = self.remove(steps.unwrap_or_default(), receipt).await;
        let (streaks, lock_path) = (&engine.shared.streaks, &engine.settings.lock_path);
        if removed.as_ref().is_err_and(|it| it.loss_reason() == Some(LossReason::NodeDeleted))
            && engine.client.exists(&item).await == Ok(None)
            && lock(streaks).note_vanished(since, recipe::now(&engine.client))
        {
            return Err(Error::new(ErrorKind::Conflict, "ack", item).because(format!(
                "items keep vanishing while they are held, so they may be handled twice. A Java consumer \
                 needs lockPath({lock_path:?}); beside one that cannot have it, use `at_most_once` or `pop`"
            )));
        }
        removed.inspect(|()| lock(streaks).note_ack())
    }

    /// Removes the value before anyone has seen it, and says whether it was this call that did.
    pub(crate) async fn pop(claim: Uncounted) -> Result<bool> {
        let popped = async {
            let receipt = claim.receipt().await?;
            ScopeGuard::into_inner(claim).remove(Transaction::new(), Some(receipt)).await
        };
        Ok(unless(ErrorKind::HoldLost, unless(ErrorKind::SessionLost, popped.await))?
            .flatten()
            .is_some())
    }

    /// Counts a failed try, after which the item waits or is a dead letter.
    pub(crate) async fn fail(mut self, reason: String, fault: Fault) -> Result<Failed> {
        let (engine, [item, _, note_path]) = (Arc::clone(&self.pick.engine), &self.pick.paths());
        let (settings, stat) = (&engine.settings, self.contents.node.stat);
        let count = self.contents.tries().saturating_add(1);
        let (pause, now) = (settings.pause(count), since_1970(recipe::wall_clock(&engine.client)));
        let note = Note {
            czxid: stat.czxid,
            count,
            retry_at: due_millis(now.saturating_add(pause)),
            reason,
        };
        // Also if the failure cannot be stored, this handle does not try again at once.
        self.pick.state = ItemState::FreeAt(note.retry_at);
        if fault == Fault::Handler {
            lock(&engine.shared.streaks).note_failure(&self.pick.key, recipe::now(&engine.client));
        }
        let receipt = Some(self.receipt().await?);
        if fault == Fault::Final || count >= settings.max_tries {
            let dead = settings.dead_letters();
            let letter = frame(self.contents.values.get(..1).unwrap_or_default(), Some(&note));
            let stem = dead.item(settings.layout.dead_stem(&self.pick.key.name));
            let letters = ensure(self.guard.session().client(), &dead.path);
            let length = self.guard.while_held(letters).await??.num_children;
            let has_room = usize::try_from(length).is_ok_and(|it| it < dead.capacity());
            if has_room && engine.check_size(&stem, letter.len()).is_ok() {
                let steps = self
                    .guard
                    .while_held(put_letter(self.guard.session(), &stem, letter))
                    .await??;
                self.remove(steps, receipt).await?;
                warn!(item, tries = count, reason = ?note.reason, "moved an item to the dead letters");
                return Ok(Failed::DeadLetter);
            }
            warn!(item, "a failed item stays, as the dead letters are full or it is too large");
        }
        let steps =
            Transaction::new().check_version(item, stat.version).set(note_path, note.to_bytes());
        self.finish(steps, ItemState::FreeAt(note.retry_at), receipt).await?;
        Ok(Failed::Retry { after: pause })
    }

    async fn receipt(&self) -> Result<Receipt> {
        let lock_path = &self.pick.engine.settings.lock_path;
        self.guard.while_held(Receipt::take(self.guard.session(), lock_path)).await?
    }

    async fn remove(self, steps: Transaction, receipt: Option<Receipt>) -> Result<()> {
        let [item, _, note] = &self.pick.paths();
        let steps = self.contents.remove_first(steps, item);
        match self.contents.values.len() {
            0 | 1 => self.finish(steps.delete(note), ItemState::Done, receipt).await,
            _ => self.finish(steps.set(note, Note::blank()), ItemState::Free, receipt).await,
        }
    }

    /// Commits `steps` and releases. Without a receipt, they must do no more than delete the item.
    async fn finish(
        self,
        steps: Transaction,
        state: ItemState,
        receipt: Option<Receipt>,
    ) -> Result<()> {
        let Self { guard, mut pick, .. } = self;
        let ([item, ..], client) = (&pick.paths(), &guard.session().client().clone());
        let outcome = match receipt {
            Some(receipt) => receipt.commit(client, steps, |it| guard.commit_and_release(it)).await,
            None => match guard.commit_and_release(steps).await {
                // Once the session has ended, it may be another consumer that removed the item.
                Err(it) if it.is_outcome_unknown() && client.exists(item).await == Ok(None) => {
                    Ok(true)
                }
                outcome => outcome.map(|_| true),
            },
        };
        let lost = Error::new(ErrorKind::HoldLost, "commit", item);
        match outcome.as_ref().map_err(|error| (error.kind(), error.path() == item)) {
            Ok(true) => pick.state = state,
            Ok(false) | Err((ErrorKind::BadVersion, true)) => return Err(lost),
            Err((ErrorKind::NoNode, true)) => return Err(lost.caused_by(LossReason::NodeDeleted)),
            Err(_) => return outcome.map(drop),
        }
        pick.claimed_on.take_if(|_| state == ItemState::Done);
        Ok(())
    }
}

/// The step that stores a dead letter. On ZooKeeper 3.4 there can be none, so this stores it.
async fn put_letter(session: &Session, stem: &str, letter: Bytes) -> Result<Transaction> {
    let mode = CreateMode::PersistentSequential;
    if session.can_create_in_transactions().await? {
        return Ok(Transaction::new().create_in_mode(stem, letter, mode));
    }
    // A letter that is stored twice is better than one that may be missing.
    let put = || session.client().create(stem, &letter).mode(mode);
    while unless(ErrorKind::OutcomeUnknown, put().await)?.is_none() {}
    Ok(Transaction::new())
}
