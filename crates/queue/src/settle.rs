//! Ends a claim: removes the item, notes its failure, or moves it to the dead letters. Each is one
//! fenced transaction that also deletes the claim, so a crash never leaves half of it done.

use tracing::warn;
use zk_recipes_core::recipe::unless;
use zk_recipes_core::{CreateMode, Error, ErrorKind, Result, Transaction, path};

use crate::backlog::ItemState;
use crate::delivery::Failed;
use crate::engine::Claim;
use crate::folder::{ensure, length};
use crate::frame::{Note, frame};
use crate::layout::{Layout, due_millis};
use crate::lock;

impl Claim {
    /// Removes the delivered value, together with the caller's transaction if there is one.
    pub(crate) async fn ack(self, transaction: Option<Transaction>) -> Result<()> {
        let (engine, session) = (self.pick.engine.clone(), self.guard.session().clone());
        let (item, name) = (self.path(), self.pick.key.name.clone());
        let has_note = engine.settings.layout == Layout::Simple && self.contents.note.is_some();
        let (needs_receipt, steps) = (transaction.is_some(), transaction.unwrap_or_default());
        let outcome = match self.contents.values.get(1..).filter(|rest| !rest.is_empty()) {
            Some(rest) => {
                let steps = steps.set(&item, frame(rest, None));
                self.finish(steps, ItemState::Free, true).await
            }
            None => {
                engine.claim_ahead(&session);
                self.finish(steps.delete(&item), ItemState::Done, needs_receipt).await
            }
        };
        outcome?;
        if has_note {
            // The next listing removes it otherwise.
            let _ = engine.client.delete(path::join(&engine.settings.notes(), &name)).await;
        }
        engine.note_ack();
        Ok(())
    }

    /// Counts a failure. It is the last if `is_final`, or if the item has no tries left.
    pub(crate) async fn fail(mut self, reason: String, is_final: bool) -> Result<Failed> {
        let engine = self.pick.engine.clone();
        let (settings, item) = (&engine.settings, self.path());
        let count = self.contents.own_note().map_or(0, |note| note.count).saturating_add(1);
        let pause = settings.pause(count);
        let retry_at = due_millis(engine.wall_clock().saturating_add(pause));
        let note = Note { czxid: self.contents.node.stat.czxid, count, retry_at, reason };
        // If the failure cannot be stored, this handle at least does not try again at once.
        self.pick.state = ItemState::FreeAt(retry_at);
        if is_final || count >= settings.max_tries {
            let dead = settings.dead_letters();
            let letters = ensure(self.guard.session().client(), &dead.path);
            if length(self.guard.while_held(letters).await??) < dead.capacity() {
                let stem = dead.item(settings.layout.dead_stem(&self.pick.key.name));
                self.move_to_dead_letters(&stem, &note).await?;
                warn!(item, tries = count, reason = ?note.reason, "moved an item to the dead letters");
                return Ok(Failed::DeadLetter);
            }
            warn!(item, path = dead.path, "the dead-letter queue is full, so a failed item stays");
        }
        let data = if settings.layout == Layout::Simple {
            let path = path::join(&settings.notes(), &self.pick.key.name);
            let store = self.guard.session().client().create(&path, note.to_bytes());
            let store = store.or_set().idempotent().with_container_parents();
            self.guard.while_held(store.into_future()).await??;
            // Writing it again tells those who have read it already to read the note again.
            self.contents.node.value.clone()
        } else if self.contents.is_well_framed {
            frame(&self.contents.values, Some(&note))
        } else {
            // A frame would make it look sound.
            self.contents.node.value.clone()
        };
        self.finish(Transaction::new().set(&item, data), ItemState::FreeAt(retry_at), true).await?;
        Ok(Failed::Retry { after: pause })
    }

    pub(crate) async fn release(self) -> Result<()> {
        let Self { guard, mut pick, .. } = self;
        let released = guard.release().await;
        if let Some(session) = pick.claimed_on.take_if(|_| released.is_ok()) {
            pick.engine.wake_java_consumers(&session).await;
        }
        released
    }

    pub(crate) fn path(&self) -> String {
        self.pick.engine.settings.item(&self.pick.key.name)
    }

    async fn move_to_dead_letters(self, stem: &str, note: &Note) -> Result<()> {
        let letter = frame(self.contents.values.get(..1).unwrap_or_default(), Some(note));
        let mode = CreateMode::PersistentSequential;
        if !self.pick.is_on_3_4 {
            let put = Transaction::new().create_in_mode(stem, letter, mode);
            return self.ack(Some(put)).await;
        }
        // A letter that is stored twice is better than one that may be missing.
        let put = || self.guard.session().client().create(stem, &letter).mode(mode).into_future();
        while unless(ErrorKind::OutcomeUnknown, self.guard.while_held(put()).await?)?.is_none() {}
        self.ack(None).await
    }

    /// Commits `steps` and releases. Without a receipt, they must only delete the item.
    async fn finish(self, steps: Transaction, state: ItemState, needs_receipt: bool) -> Result<()> {
        let item = self.path();
        let Self { guard, mut pick, since, .. } = self;
        let (engine, session) = (pick.engine.clone(), guard.session().clone());
        lock(&engine.backlog).note_pace(engine.now() - since);
        let outcome = if needs_receipt {
            let receipt = engine.receipts.take(&session, &engine.settings.lock_path);
            let receipt = guard.while_held(receipt).await??;
            match guard.commit_and_release(receipt.sign(steps)).await {
                Err(unknown) if unknown.is_outcome_unknown() => {
                    match receipt.was_applied(session.client()).await {
                        Some(true) => Ok(()),
                        Some(false) => Err(Error::new(ErrorKind::HoldLost, "commit", item)),
                        None => Err(unknown),
                    }
                }
                Err(error) if engine.receipts.has_lost(&receipt, &error) => {
                    Err(Error::new(ErrorKind::HoldLost, "commit", item).caused_by(error))
                }
                outcome => {
                    engine.receipts.recycle(receipt, &outcome);
                    outcome.map(drop)
                }
            }
        } else {
            match guard.commit_and_release(steps).await {
                Err(unknown) if unknown.is_outcome_unknown() => {
                    // Once the session has ended, it may be another consumer that removed the item.
                    let is_gone = session.client().exists(&item).await == Ok(None);
                    if is_gone { Ok(()) } else { Err(unknown) }
                }
                outcome => outcome.map(drop),
            }
        };
        outcome?;
        pick.state = state;
        pick.claimed_on.take_if(|_| state == ItemState::Done);
        Ok(())
    }
}
