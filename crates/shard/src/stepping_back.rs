//! Decides which shards a member leaves to others: all while its client cannot prove a lease, and for a
//! growing time each one whose work keeps failing.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::time::Duration;

use futures_util::future::OptionFuture;
use tokio::sync::{mpsc, watch};
use zk_recipes_core::Client;
use zk_recipes_core::recipe::{Instant, Standing, StepBack, now, sleep, standing_after};

use crate::Shards;
use crate::offer::Offer;

/// A shard's failures are forgotten if no more come for this long after its pause.
const MEMORY: Duration = StepBack::LONGEST_FAILURE.saturating_mul(3);

/// What a slot has found out about its work.
pub(crate) enum Verdict {
    Works,
    /// It has failed again and again, for this long.
    Fails(Duration),
}

pub(crate) async fn while_unfit(client: &Client, offer: &watch::Sender<Offer>) -> Infallible {
    let mut standing = Standing::Fit;
    loop {
        standing = standing_after(client, standing).await;
        offer.send_modify(|offer| offer.standing = standing);
    }
}

pub(crate) async fn after_failures(
    shards: &Shards,
    offer: &watch::Sender<Offer>,
    mut verdicts: mpsc::UnboundedReceiver<(u32, Verdict)>,
) -> Infallible {
    let (client, mut failing) = (
        &shards.client,
        Failing { shards, offer, pauses: BTreeMap::new(), timers: BTreeSet::new() },
    );
    loop {
        let next = failing.timers.first().copied();
        let timer = next.map(|(due, index)| async move {
            sleep(client, due - now(client)).await;
            index
        });
        tokio::select! {
            biased;
            Some((index, verdict)) = verdicts.recv() => failing.judge(index, verdict),
            Some(index) = OptionFuture::from(timer) => failing.ring(index),
            else => return std::future::pending().await,
        }
    }
}

/// The shards that have been failing on this member. Each is declined until its timer rings, and is forgotten
/// when it rings again.
struct Failing<'a> {
    shards: &'a Shards,
    offer: &'a watch::Sender<Offer>,
    /// With when each one's timer rings.
    pauses: BTreeMap<u32, (StepBack, Instant)>,
    timers: BTreeSet<(Instant, u32)>,
}

impl Failing<'_> {
    fn judge(&mut self, index: u32, verdict: Verdict) {
        match verdict {
            Verdict::Works => {
                self.take(index);
                self.offer.send_if_modified(|offer| offer.declined.remove(&index));
            }
            // With nobody to yield to, the member goes on trying a shard that it has declined.
            Verdict::Fails(wasted)
                if self.offer.send_if_modified(|it| it.declined.insert(index)) =>
            {
                let Shards { client, layout, .. } = self.shards;
                let text = || {
                    format!(
                        "shards {:?}: leaving shards to other members, as their work keeps failing here",
                        layout.root
                    )
                };
                let mut pauses = self.take(index).unwrap_or_else(|| StepBack::new(client, text()));
                let pause = pauses.after(wasted);
                self.put(index, pauses, pause);
            }
            Verdict::Fails(_) => {}
        }
    }

    fn ring(&mut self, index: u32) {
        if let Some(pauses) = self.take(index)
            && self.offer.send_if_modified(|offer| offer.declined.remove(&index))
        {
            self.put(index, pauses, MEMORY);
        }
    }

    fn take(&mut self, index: u32) -> Option<StepBack> {
        let (pauses, due) = self.pauses.remove(&index)?;
        self.timers.remove(&(due, index));
        Some(pauses)
    }

    fn put(&mut self, index: u32, pauses: StepBack, wait: Duration) {
        let due = now(&self.shards.client) + wait;
        self.timers.insert((due, index));
        self.pauses.insert(index, (pauses, due));
    }
}
