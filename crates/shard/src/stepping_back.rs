//! Decides when a member asks to be given no shards: while its client cannot prove a lease, and for a growing
//! time after all of its work has kept failing.

use std::convert::Infallible;

use futures_util::future::join;
use tokio::sync::watch;
use zk_recipes_core::recipe::{StepBack, timeout};

use crate::Shards;
use crate::census::Census;
use crate::offer::Offer;

/// Keeps `offer` up to date, for as long as the member runs.
pub(crate) async fn decide(
    shards: &Shards,
    census: &Census,
    offer: &watch::Sender<Offer>,
) -> Infallible {
    let (client, reasons) = (&shards.client, watch::Sender::new(0_u8));
    let step = |change: fn(u8) -> u8| {
        reasons.send_modify(|count| *count = change(*count));
        let steps_back = *reasons.borrow() > 0;
        offer.send_if_modified(|offer| {
            std::mem::replace(&mut offer.steps_back, steps_back) != steps_back
        });
    };
    let (back, forward) = (|| step(|count| count + 1), || step(|count| count - 1));
    let for_its_lease = async {
        loop {
            client.unfit().await;
            back();
            client.fit().await;
            forward();
        }
    };
    let for_its_work = async {
        let text = format!(
            "shards {:?}: stepping back for other members, as all of its work keeps failing",
            shards.layout.root
        );
        let mut pauses = StepBack::new(client, text);
        loop {
            tokio::select! {
                biased;
                () = census.until_all_failing() => {}
                () = census.until_any_works(), if pauses.has_begun() => {
                    pauses.reset();
                    continue;
                }
            }
            back();
            // With nobody to yield to, it keeps its shards meanwhile, and they may come to work.
            while let Some(wasted) = census.all_failing() {
                timeout(client, pauses.after(wasted), census.until_any_works()).await;
            }
            forward();
        }
    };
    let (never, _): (Infallible, Infallible) = join(for_its_lease, for_its_work).await;
    never
}
