//! The line inside one process. Tasks of a session that want the same lock queue here, and only the first
//! few have a place on the server. So the server's line, and the cost of joining it, do not grow with the
//! number of tasks, and another process never waits behind more than those few.
//!
//! A task with a place runs one attempt. If it gives up, the next task carries that same attempt on.
//! Otherwise, tasks with a short timeout would each reach the front of this line with too little time left
//! to create a node, and none would ever be granted.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use futures_util::future::BoxFuture;
use tokio::sync::oneshot;
use zk_recipes_core::Result;
use zk_recipes_core::internal::lock;
use zk_recipes_core::recipe::{Local, OwnedNode, Session};

use crate::acquire::Mode;

/// How many tasks may wait on the server at once. It is enough to have the next node ready at each
/// release, while the creates of later ones are on their way.
const WINDOW: usize = 16;

/// The nodes that have won, or `None` if the attempt would have had to wait.
pub(crate) type Won = Option<Vec<OwnedNode>>;

/// What a task wants.
pub(crate) struct Request {
    pub(crate) session: Session,
    pub(crate) path: Arc<str>,
    pub(crate) marker: &'static str,
    pub(crate) mode: Mode,
    /// Equal for two tasks if the nodes that are made for one would do for the other.
    pub(crate) terms: Arc<str>,
    /// Whether tasks can hold by one node together, as readers can.
    pub(crate) is_shared: bool,
}

#[derive(Default)]
struct Queue {
    places_taken: usize,
    next_ticket: u64,
    waiting: BTreeMap<u64, Waiter>,
}

struct Waiter {
    terms: Arc<str>,
    turn: oneshot::Sender<Turn>,
}

enum Turn {
    Place(Place),
    /// Another task's attempt has answered this one too.
    Answered(Won),
}

/// The right to wait on the server. Dropping it passes it to the next task.
struct Place {
    queue: Local<Mutex<Queue>>,
    unfinished: Option<Attempt>,
}

struct Attempt {
    future: BoxFuture<'static, Result<Won>>,
    terms: Arc<str>,
    mode: Mode,
    /// The tasks with lower tickets had asked before it began, so its outcome is not stale for them.
    first_later_ticket: u64,
}

/// A task's entry in the queue. Dropping it leaves the queue.
struct Ticket {
    queue: Local<Mutex<Queue>>,
    number: u64,
    turn: oneshot::Receiver<Turn>,
}

/// Waits for a place, and then runs `attempt`, or one that an earlier task has begun.
pub(crate) async fn in_turn(
    request: Request,
    attempt: impl FnOnce(Session) -> BoxFuture<'static, Result<Won>>,
) -> Result<Won> {
    let Request { session, path, marker, mode, ref terms, is_shared } = request;
    let queue = session.local(&format!("{mode:?} {marker} {path}"));
    let mut place = loop {
        match enter(&queue, terms) {
            Ok(place) => break place,
            Err(mut ticket) => match (&mut ticket.turn).await {
                Ok(Turn::Place(place)) => break place,
                Ok(Turn::Answered(won)) => return Ok(won),
                Err(_) => {}
            },
        }
    };
    let Attempt { future, first_later_ticket, .. } = place.unfinished.get_or_insert_with(|| {
        let first_later_ticket = lock(&queue).next_ticket;
        Attempt { future: attempt(session), terms: Arc::clone(terms), mode, first_later_ticket }
    });
    let (outcome, first_later_ticket) = (future.await, *first_later_ticket);
    place.unfinished = None;
    let won = outcome?;
    if won.is_none() || is_shared {
        for waiter in take_earlier(&queue, first_later_ticket, terms) {
            let shares =
                won.as_ref().and_then(|nodes| nodes.iter().map(OwnedNode::share).collect());
            let _ = waiter.turn.send(Turn::Answered(shares));
        }
    }
    Ok(won)
}

fn enter(shared: &Local<Mutex<Queue>>, terms: &Arc<str>) -> Result<Place, Ticket> {
    let mut queue = lock(shared);
    if queue.places_taken < WINDOW {
        queue.places_taken += 1;
        return Ok(Place { queue: shared.clone(), unfinished: None });
    }
    let ((sender, turn), number) = (oneshot::channel(), queue.next_ticket);
    queue.next_ticket += 1;
    queue.waiting.insert(number, Waiter { terms: Arc::clone(terms), turn: sender });
    Err(Ticket { queue: shared.clone(), number, turn })
}

/// Takes waiters off the front for as long as they have these `terms` and a ticket below `limit`.
fn take_earlier(queue: &Mutex<Queue>, limit: u64, terms: &Arc<str>) -> Vec<Waiter> {
    let mut queue = lock(queue);
    let next = || {
        let first = queue.waiting.first_entry()?;
        (*first.key() < limit && first.get().terms == *terms).then(|| first.remove())
    };
    std::iter::from_fn(next).collect()
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut queue = lock(&self.queue);
        let Some((_, next)) = queue.waiting.pop_first() else {
            queue.places_taken -= 1;
            return;
        };
        drop(queue);
        // A try may have looked before the next task asked, and an attempt that has panicked cannot go on.
        let unfinished = self.unfinished.take().filter(|attempt| {
            attempt.mode == Mode::Wait && attempt.terms == next.terms && !std::thread::panicking()
        });
        // If that task has just left, the new place is dropped here, and so goes to the one after it.
        let _ = next.turn.send(Turn::Place(Place { queue: self.queue.clone(), unfinished }));
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        lock(&self.queue).waiting.remove(&self.number);
    }
}
