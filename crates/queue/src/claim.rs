//! Claims an item: creates `<lock path>/<item's name>` as Curator does, which keeps other consumers out.
//!
//! The next holder's claim has the same path, so a claim alone cannot fence an ack. The transaction that
//! creates it therefore writes the item again, unchanged, and the new version is this holder's alone.
//!
//! That needs the item to be read first. A consumer in a tight loop hides both steps: each ack travels
//! with the claim of the next item and the read of the one after.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join;
use tokio::sync::oneshot;
use zk_recipes_core::recipe::{self, HoldOptions, OwnedNode, Session, unless};
use zk_recipes_core::{ErrorKind, Guard, Node, Result, Transaction, path};

use crate::backlog::ItemState;
use crate::engine::{Claim, Engine, Pick};
use crate::folder::ensure;
use crate::frame::{Contents, Note, unframe};
use crate::layout::{Key, Layout};
use crate::listing::{Found, Search};
use crate::lock;

/// A take that follows an ack within this time is part of a loop.
const LONGEST_GAP_IN_LOOP: Duration = Duration::from_millis(5);
/// How long an item that was read or claimed ahead waits for its taker.
const PREFETCH_LASTS: Duration = Duration::from_millis(20);

impl Engine {
    /// The next item. Only a search that may not wait gives `None`.
    pub(crate) async fn next(self: &Arc<Self>, may_wait: bool) -> Result<Option<Claim>> {
        self.checked.clone()?;
        let acked_at = lock(&self.prefetch).acked_at.take();
        lock(&self.prefetch).is_looping =
            acked_at.is_some_and(|at| self.now() - at < LONGEST_GAP_IN_LOOP);
        if let Some(mut claim) = self.claimed_ahead().await.filter(|claim| claim.guard.is_held()) {
            // A clone may have claimed it, and it is the taker's settings that count.
            claim.pick.engine = Arc::clone(self);
            return Ok(Some(Claim { since: self.now(), ..claim }));
        }
        let search = |session, if_taken| {
            let engine = Arc::clone(self);
            async move { engine.search(&session, if_taken == recipe::IfTaken::Wait).await }
        };
        let (client, path) = (&self.client, &self.settings.path);
        if may_wait {
            client.contend("take", path, search).await.map(Some)
        } else {
            client.try_contend("take", path, search).await
        }
    }

    pub(crate) async fn claimed_ahead(&self) -> Option<Claim> {
        let (ask, (reply, claim)) = (lock(&self.prefetch).claim.take()?, oneshot::channel());
        ask.send(reply).ok()?;
        claim.await.ok()
    }

    pub(crate) fn note_ack(&self) {
        lock(&self.prefetch).acked_at = Some(self.now());
    }

    /// Starts to claim the next item, if the consumer that is about to ack is likely to ask for it.
    pub(crate) fn claim_ahead(self: &Arc<Self>, session: &Session) {
        // In the other kinds, the next item may yet be overtaken or removed.
        let keeps_order = matches!(self.settings.layout, Layout::Fifo | Layout::Simple);
        let is_next_known = {
            let backlog = lock(&self.backlog);
            backlog.out == 1 && backlog.first().is_some()
        };
        let mut prefetch = lock(&self.prefetch);
        if !(keeps_order && is_next_known && prefetch.is_looping) {
            return;
        }
        let (engine, session, (ask, asked)) =
            (Arc::clone(self), session.clone(), oneshot::channel());
        prefetch.claim = Some(ask);
        drop(prefetch);
        recipe::spawn(&self.client, async move {
            // After an error, the taker searches for itself.
            if let Ok(Some(claim)) = engine.search(&session, false).await
                && let Some(Ok(reply)) =
                    recipe::timeout(&engine.client, PREFETCH_LASTS, asked).await
            {
                let _ = reply.send(claim);
            }
        });
    }

    async fn search(self: &Arc<Self>, session: &Session, may_wait: bool) -> Result<Option<Claim>> {
        let search = Search { may_wait, checks_before: lock(&self.backlog).checks };
        loop {
            let mut listings = self.listings.lock().await;
            let mut changed = pin!(self.changed.notified());
            changed.as_mut().enable();
            let found = listings.find(self, session, search).await?;
            drop(listings);
            match found {
                Found::Item(key) => {
                    let engine = Arc::clone(self);
                    let pick = Pick {
                        engine,
                        key,
                        state: ItemState::Free,
                        claimed_on: None,
                        is_on_3_4: false,
                    };
                    if let Some(claim) = self.try_claim(session, pick).await? {
                        return Ok(Some(claim));
                    }
                }
                Found::Unsure => {}
                Found::Nothing(_) if !may_wait => return Ok(None),
                Found::Nothing(wakeups) => tokio::select! {
                    biased;
                    () = wakeups.wait(self) => {}
                    () = changed => {}
                },
            }
        }
    }

    async fn try_claim(&self, session: &Session, mut pick: Pick) -> Result<Option<Claim>> {
        match self.read_and_claim(session, &mut pick).await {
            Ok(Ok((guard, contents))) => {
                lock(&self.backlog).losses = 0;
                Ok(Some(Claim { guard, pick, contents, since: self.now() }))
            }
            Ok(Err(state)) => {
                (pick.state, pick.claimed_on) = (state, None);
                Ok(None)
            }
            Err(error) => {
                if matches!(error.kind(), ErrorKind::TooLarge | ErrorKind::NotAuthorized) {
                    pick.pass_over();
                    pick.claimed_on = None;
                }
                Err(error)
            }
        }
    }

    async fn read_and_claim(
        &self,
        session: &Session,
        pick: &mut Pick,
    ) -> Result<Result<(Guard, Contents), ItemState>> {
        let item = self.settings.item(&pick.key.name);
        let Some(contents) = self.read(session, &pick.key).await? else {
            return Ok(Err(ItemState::Missing));
        };
        if let Some(note) = contents.own_note().filter(|note| note.retry_at > self.wall_millis()) {
            return Ok(Err(ItemState::FreeAt(note.retry_at)));
        }
        pick.claimed_on = Some(session.clone());
        let claiming = self.claim_and_write(session, pick, &item, &contents.node);
        let node = match join(claiming, self.read_ahead(session)).await.0 {
            Ok(Some(node)) => node,
            Ok(None) => return Ok(Err(ItemState::Contested)),
            Err(error) => {
                return Ok(Err(match error.kind() {
                    ErrorKind::NoNode if error.path() == item => ItemState::Missing,
                    ErrorKind::NoNode => ensure(session.client(), &self.settings.lock_path)
                        .await
                        .map(|_| ItemState::Free)?,
                    // Whoever had it since it was read has let go, so it only needs reading again.
                    ErrorKind::BadVersion | ErrorKind::OutcomeUnknown => ItemState::Free,
                    ErrorKind::Conflict => ItemState::Contested,
                    _ => return Err(error),
                }));
            }
        };
        let version = contents.node.stat.version.wrapping_add(1);
        let options = HoldOptions::new("queue").fenced_by(item, version);
        Ok(Ok((Guard::confirm([node], options).await?, contents)))
    }

    async fn claim_and_write(
        &self,
        session: &Session,
        pick: &mut Pick,
        item: &str,
        read: &Node,
    ) -> Result<Option<OwnedNode>> {
        let claim = &self.settings.claim(&pick.key.name);
        let (identity, version) = (self.client.identity(), read.stat.version);
        let write = Transaction::new().set_if_version(item, &read.value, version);
        let together = session.try_claim_with(claim, identity, write).await;
        if let Some(node) = unless(ErrorKind::Unsupported, together)? {
            return Ok(node);
        }
        pick.is_on_3_4 = true;
        let Some(node) = session.try_claim(claim, identity).await? else { return Ok(None) };
        session.client().set(item, &read.value).if_version(version).await?;
        Ok(Some(node))
    }

    async fn read(&self, session: &Session, key: &Key) -> Result<Option<Contents>> {
        let (client, now) = (session.client(), self.now());
        let prefetch = lock(&self.prefetch).read.take();
        let node = match prefetch.filter(|(of, _, at)| of == key && now - *at < PREFETCH_LASTS) {
            Some((_, node, _)) => Some(node),
            None => unless(ErrorKind::NoNode, client.get(&self.settings.item(&key.name)).await)?,
        };
        let Some(node) = node else { return Ok(None) };
        let mut contents = self.unpack(node);
        // An item that was never claimed has never failed.
        if self.settings.layout == Layout::Simple && contents.node.stat.version != 0 {
            let note = client.get(&path::join(&self.settings.notes(), &key.name)).await;
            let note = unless(ErrorKind::NoNode, note)?.and_then(|note| Note::parse(&note.value));
            contents.note = note.filter(|note| note.czxid == contents.node.stat.czxid);
        }
        Ok(Some(contents))
    }

    pub(crate) fn unpack(&self, node: Node) -> Contents {
        let is_raw = self.settings.layout == Layout::Simple;
        let framed = if is_raw { None } else { unframe(&node.value) };
        let is_well_framed = is_raw || framed.is_some();
        let (values, note) = framed.unwrap_or_else(|| (vec![node.value.clone()], None));
        Contents { node, values, is_well_framed, note }
    }

    async fn read_ahead(&self, session: &Session) {
        let next = {
            let backlog = lock(&self.backlog);
            // With more takers at work, another would have picked it before the reply came.
            backlog.first().filter(|_| backlog.out <= 2).cloned()
        };
        let is_looping = lock(&self.prefetch).is_looping;
        if let Some(key) = next.filter(|_| is_looping)
            && let Ok(node) = session.client().get(&self.settings.item(&key.name)).await
        {
            lock(&self.prefetch).read = Some((key, node, self.now()));
        }
    }
}
