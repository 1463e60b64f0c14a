//! Finds the next item and claims it, for any number of takers that may give up at any point.
//!
//! A claim counts as a delivery from the moment it is made. So it is made in a task of its own, and one that
//! reaches no user is given back in a way that undoes the count.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{OptionFuture, join};
use scopeguard::{ScopeGuard, guard};
use zk_recipes_core::internal::lock;
use zk_recipes_core::recipe::{self, IfTaken, Session};
use zk_recipes_core::{Client, Error, ErrorKind, Result};

use crate::backlog::ItemState;
use crate::claim::Claim;
use crate::engine::{Engine, Pick, Shared};
use crate::listing::Search;

const HANG_BACK: Duration = Duration::from_millis(20);

/// A claim that costs its item nothing if it is dropped.
pub(crate) type Uncounted = ScopeGuard<Claim, fn(Claim)>;

fn uncounted(claim: Claim) -> Uncounted {
    guard(claim, |claim| give_back(&claim.pick.engine.client.clone(), async { Some(claim) }))
}

/// If that fails, the claim has been lost, and the item is free already.
fn give_back(client: &Client, claim: impl Future<Output = Option<Claim>> + Send + 'static) {
    client.release_in_background(async {
        _ = OptionFuture::from(claim.await.map(Claim::release)).await
    });
}

impl Engine {
    /// The next item. Only a search that may not wait gives `None`.
    pub(crate) async fn next(self: &Arc<Self>, may_wait: bool) -> Result<Option<Uncounted>> {
        self.checked.clone()?;
        let search =
            |session, if_taken| Arc::clone(self).search(session, if_taken == IfTaken::Wait);
        let (client, path) = (&self.client, &self.settings.path);
        let found = match may_wait {
            true => client.contend("take", path, search).await.map(Some),
            false => client.try_contend("take", path, search).await,
        };
        let advice = "there is no room for a claim; use `pop`, or a lock path outside the quota";
        found.map_err(|error| match error.kind() {
            ErrorKind::QuotaExceeded => error.because(advice),
            _ => error,
        })
    }

    async fn search(
        self: Arc<Self>,
        session: Session,
        may_wait: bool,
    ) -> Result<Option<Uncounted>> {
        let (Self { settings, shared, .. }, began) = (&*self, recipe::now(&self.client));
        let Shared { backlog, streaks, .. } = &**shared;
        let mut search = Search { session: &session, settings, backlog, streaks, began, may_wait };
        while let Some(pick) = self.pick(&search).await? {
            let task = recipe::spawn(&self.client, Claim::make(session.clone(), pick));
            let mut task =
                guard(task, |task| give_back(&self.client, async { task.await.ok()?.ok()? }));
            let made = (&mut *task).await;
            drop(ScopeGuard::into_inner(task));
            let closed = |_| Error::new(ErrorKind::Closed, "take", &settings.path);
            if let Some(claim) = made.map_err(closed)?? {
                return Ok(Some(uncounted(claim)));
            }
            // Whoever has had that item may have put a more urgent one.
            search.began = recipe::now(&self.client);
        }
        Ok(None)
    }

    async fn pick(self: &Arc<Self>, search: &Search<'_>) -> Result<Option<Pick>> {
        let Shared { waiting_takers, listings, changed, streaks, .. } = &*self.shared;
        let _first = if search.may_wait { Some(waiting_takers.lock().await) } else { None };
        let (key, stamp, has_note) = loop {
            // An item that is being given back may be the next in order.
            self.client.finish_releases().await;
            // A taker keeps the listings while it waits, and lets go when one that may not wait asks for them.
            let asking = async { (!search.may_wait).then(|| changed.notify_waiters()) };
            let mut is_changed = pin!(changed.notified());
            let (mut listings, _) = join(listings.lock(), asking).await;
            match listings.pick(search).await? {
                Some(picked) => break picked,
                None if !search.may_wait => return Ok(None),
                None => tokio::select! {
                    biased;
                    () = &mut is_changed => {}
                    () = listings.changed(search) => {}
                },
            }
            drop(listings);
            // A put wakes every idle consumer, so those that lost the last race let the winner go first.
            if lock(search.backlog).has_lost_last {
                recipe::backoff(&self.client, HANG_BACK, HANG_BACK).pause().await;
            }
        };
        let (engine, state) = (Arc::clone(self), ItemState::Free);
        let pick = Pick { engine, key, stamp, has_note, state, claimed_on: None };
        let pause = lock(streaks).pause(self.settings.longest_pause);
        if search.may_wait && !pause.is_zero() {
            recipe::sleep(&self.client, pause).await;
        }
        Ok(Some(pick))
    }
}
