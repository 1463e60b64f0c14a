//! Lets a crowd of one session's callers pass a semaphore's gate on one node.
//!
//! One by one, each would spend round trips in the gate while the rest waited. A party's members create their permits'
//! nodes together, and then take over from each other with no request. All of them had asked before the party's node was
//! made, so none passes another process that asked earlier. Each wants one permit, so their nodes cannot interleave.

use std::sync::{Arc, Mutex};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared, WeakShared};
use zk_recipes_core::Result;
use zk_recipes_core::internal::{Local, lock};
use zk_recipes_core::recipe::{OwnedNode, Session};

use crate::blockers::Blockers;
use crate::line::Line;
use crate::local_line::{Turn, WINDOW};

/// Ends with the party's node at the front of the gate.
type Entering = BoxFuture<'static, Result<Arc<OwnedNode>>>;

/// The session's newest party at one gate.
struct Party {
    entering: WeakShared<Entering>,
    /// Callers up to this ticket had asked before it began.
    last_ticket: u64,
    members: usize,
}

/// A caller's part in a party. The party's node goes when the last is dropped.
pub(super) struct Member {
    entering: Shared<Entering>,
    _newest: Local<Mutex<Option<Party>>>,
}

impl Party {
    fn admit(&mut self, turn: Turn) -> Option<Shared<Entering>> {
        self.members += 1;
        self.entering
            .upgrade()
            .filter(|_| turn.ticket <= self.last_ticket && self.members <= WINDOW)
    }
}

impl Member {
    /// Joins the newest party, or begins one if others wait behind the caller.
    pub(super) fn new(session: &Session, gate: &Line, turn: Turn) -> Option<Self> {
        let _newest: Local<Mutex<Option<Party>>> = session.local(&gate.path);
        let mut newest = lock(&_newest);
        let entering = match newest.as_mut().and_then(|party| party.admit(turn)) {
            Some(entering) => entering,
            None if turn.asked_before == turn.ticket => return None,
            None => {
                let entering = enter(session.clone(), gate.clone()).boxed().shared();
                let party =
                    |entering| Party { entering, last_ticket: turn.asked_before, members: 1 };
                *newest = entering.downgrade().map(party);
                entering
            }
        };
        drop(newest);
        Some(Self { entering, _newest })
    }

    pub(super) async fn until_inside(&self) -> Result<()> {
        self.entering.clone().await.map(drop)
    }
}

async fn enter(session: Session, gate: Line) -> Result<Arc<OwnedNode>> {
    let mut joined = gate.join(&session).await?;
    gate.wait_until(&mut joined, Blockers::is_granted).await?;
    Ok(Arc::new(joined.node))
}
