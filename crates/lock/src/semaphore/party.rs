//! Lets a crowd of one session's callers pass a semaphore's gate on one node.
//!
//! One by one, each would spend round trips in the gate while the rest waited. A party's members create their permits'
//! nodes together, and then take over from each other with no request. All of them had asked before the party's node was
//! made, so none passes another process that asked earlier. Each wants one permit, so their nodes cannot interleave.

use std::sync::{Arc, Mutex};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared, WeakShared};
use zk_recipes_core::internal::{Local, lock};
use zk_recipes_core::recipe::{OwnedNode, Session};
use zk_recipes_core::{Client, Result};

use crate::blockers::Blockers;
use crate::line::Line;
use crate::local_line::{Turn, WINDOW};

/// Ends with the party's node at the front of the gate.
type Entering = BoxFuture<'static, Result<Arc<OwnedNode>>>;

/// Lets members in as they came. Otherwise the first to be polled would be, which may be the last.
type Order = Arc<tokio::sync::Mutex<()>>;

/// The session's newest party at one gate.
struct Party {
    entering: WeakShared<Entering>,
    /// Callers up to this ticket had asked before it began.
    last_ticket: u64,
    members: usize,
    /// The view that its node belongs to.
    client: Client,
    order: Order,
}

/// A caller's part in a party. The party's node goes when the last is dropped.
pub(super) struct Member {
    entering: Shared<Entering>,
    order: Order,
    _newest: Local<Mutex<Option<Party>>>,
}

impl Party {
    fn admit(self, turn: Turn) -> Option<(Self, Shared<Entering>)> {
        let has_room = turn.ticket <= self.last_ticket && self.members < WINDOW;
        let entering = self.entering.upgrade().filter(|_| has_room)?;
        Some((Self { members: self.members + 1, ..self }, entering))
    }
}

impl Member {
    /// Joins the newest party, or begins one if more callers wait behind this one than the `limit` has room for. Fewer
    /// may find their permits free, and so need not wait for the gate at all.
    ///
    /// A caller with no `limit` here cannot be a member. One that goes alone closes the newest party, or later callers
    /// would pass it.
    pub(super) fn new(
        session: &Session,
        gate: &Line,
        turn: Turn,
        limit: Option<usize>,
    ) -> Option<Self> {
        let _newest: Local<Mutex<Option<Party>>> = session.local_at(&gate.path);
        let mut newest = lock(&_newest);
        // Tickets start again with a first caller, so those of an older party say nothing about it.
        let (open, limit) = (newest.take(), limit.filter(|_| !turn.is_first())?);
        let (party, entering) = match open
            .filter(|party| party.client == gate.client)
            .and_then(|party| party.admit(turn))
        {
            Some(joined) => joined,
            None if turn.asked_before - turn.ticket < limit as u64 => return None,
            None => {
                let entering = enter(session.clone(), gate.clone()).boxed().shared();
                let (last_ticket, order) = (turn.asked_before, Order::default());
                (
                    Party {
                        entering: entering.downgrade()?,
                        last_ticket,
                        members: 1,
                        client: gate.client.clone(),
                        order,
                    },
                    entering,
                )
            }
        };
        let order = Arc::clone(&party.order);
        *newest = Some(party);
        drop(newest);
        Some(Self { entering, order, _newest })
    }

    pub(super) async fn until_inside(&self) -> Result<()> {
        let _turn = self.order.lock().await;
        self.entering.clone().await.map(drop)
    }
}

async fn enter(session: Session, gate: Line) -> Result<Arc<OwnedNode>> {
    let mut joined = gate.join(&session).await?;
    gate.wait_until(&mut joined, Blockers::is_granted).await?;
    Ok(Arc::new(joined.node))
}
