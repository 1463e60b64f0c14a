//! The line inside one process. However many of a session's tasks want a lock, only the first 16 have an attempt
//! on the server. So the server's line stays short, and another process never waits behind more than those.
//!
//! A caller that is alone runs its attempt itself. As soon as there is a second, a task takes charge of all who
//! come later: it owns their attempts, and sends each caller its outcome. If a caller gives up, its attempt goes on
//! for the first caller that has none. Otherwise callers with a short timeout would each get to the front with too
//! little time left to make a node, and none would ever be granted.
//!
//! Nothing here decides who holds. Only an attempt can win, and its nodes go to one caller, or to several readers.

use std::collections::{BTreeMap, HashMap};
use std::sync::Mutex;

use futures_util::future::{AbortHandle, abortable, join_all};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::{mpsc, oneshot};
use zk_recipes_core::internal::{Local, lock};
use zk_recipes_core::recipe::{OwnedNode, Session, spawn};
use zk_recipes_core::{Error, ErrorKind, Result};

use crate::acquire::Mode;
use crate::order::Kind;
use crate::revoke;

/// How many callers may have an attempt at once. It is enough to have the next node ready at each
/// release, while the creates of later ones are on their way.
const WINDOW: usize = 16;
/// The ticket of the caller that found nobody there.
const FIRST: u64 = 0;

/// The nodes that have won, or `None` if the attempt would have had to wait.
pub(crate) type Won = Option<Vec<OwnedNode>>;

/// What a caller wants, and how to get it.
pub(crate) trait Request: Clone + Send + Sync + 'static {
    /// Requests of one type stand in one line if these are equal.
    fn line(&self) -> (&str, Kind);

    /// What its nodes hold.
    fn data(&self) -> &str;

    /// Whether nodes that were made for `other` would do for it, once they hold its data.
    fn can_take_over(&self, other: &Self) -> bool;

    fn attempt(self, session: Session, mode: Mode) -> impl Future<Output = Result<Won>> + Send;
}

enum Message<R> {
    Asks(u64, Caller<R>),
    Leaves(u64),
}

struct Caller<R> {
    request: R,
    outcome: oneshot::Sender<Result<Won>>,
}

/// How callers find a line. Each has a sender, so the line and its task end with the last of them.
struct Entrance<R> {
    sender: mpsc::WeakUnboundedSender<Message<R>>,
    /// Until the task is started.
    receiver: Option<mpsc::UnboundedReceiver<Message<R>>>,
    last_ticket: u64,
}

type Entrances<R> = Mutex<HashMap<(Kind, Mode), Entrance<R>>>;

/// A caller's place in line, which it leaves when this is dropped.
struct Ticket<R> {
    number: u64,
    sender: mpsc::UnboundedSender<Message<R>>,
}

impl<R> Drop for Ticket<R> {
    fn drop(&mut self) {
        let _ = self.sender.send(Message::Leaves(self.number));
    }
}

/// Gives the outcome of an attempt for `request`, when its turn has come.
pub(crate) async fn in_turn<R: Request>(session: &Session, request: &R, mode: Mode) -> Result<Won> {
    let entrances: Local<Entrances<R>> = session.local(request.line().0);
    let (_ticket, outcome) = enter(&entrances, session, request, mode);
    let closed = |_| Err(Error::new(ErrorKind::Closed, "lock", ""));
    match outcome {
        Some(outcome) => outcome.await.unwrap_or_else(closed),
        // On the heap, so that a task that only waits takes little memory.
        None => Box::pin(request.clone().attempt(session.clone(), mode)).await,
    }
}

/// Takes a ticket, and says where the outcome will arrive unless the caller is the first.
fn enter<R: Request>(
    entrances: &Entrances<R>,
    session: &Session,
    request: &R,
    mode: Mode,
) -> (Ticket<R>, Option<oneshot::Receiver<Result<Won>>>) {
    let (mut entrances, key) = (lock(entrances), (request.line().1, mode));
    let open = entrances.get_mut(&key).and_then(|it| Some((it.sender.upgrade()?, it)));
    let Some((sender, entrance)) = open else {
        let (sender, receiver) = mpsc::unbounded_channel();
        let entrance =
            Entrance { sender: sender.downgrade(), receiver: Some(receiver), last_ticket: FIRST };
        entrances.insert(key, entrance);
        return (Ticket { number: FIRST, sender }, None);
    };
    if let Some(messages) = entrance.receiver.take() {
        spawn(session.client(), serve(session.clone(), mode, messages));
    }
    entrance.last_ticket += 1;
    let (number, (outcome, receiver)) = (entrance.last_ticket, oneshot::channel());
    let _ = sender.send(Message::Asks(number, Caller { request: request.clone(), outcome }));
    (Ticket { number, sender }, Some(receiver))
}

/// An attempt that is under way, and the caller that it is for now.
struct Place<R> {
    ticket: u64,
    caller: Caller<R>,
    /// The ticket and request that it began with.
    origin: (u64, R),
    /// Callers up to this ticket had asked before it began, so its outcome is not stale for them.
    asked_before: u64,
    abort: AbortHandle,
}

async fn serve<R: Request>(
    session: Session,
    mode: Mode,
    mut messages: mpsc::UnboundedReceiver<Message<R>>,
) {
    let (mut queue, mut places) = (BTreeMap::<u64, Caller<R>>::new(), Vec::<Place<R>>::new());
    let (mut attempts, mut window) = (FuturesUnordered::new(), WINDOW - 1);
    loop {
        let asked_before = queue.last_key_value().map_or(FIRST, |(ticket, _)| *ticket);
        while places.len() < window
            && let Some((ticket, caller)) = queue.pop_first()
        {
            let attempt = caller.request.clone().attempt(session.clone(), mode);
            let (attempt, abort) = abortable(attempt.map(move |outcome| (ticket, outcome)));
            attempts.push(attempt);
            places.push(Place {
                ticket,
                origin: (ticket, caller.request.clone()),
                caller,
                asked_before,
                abort,
            });
        }
        tokio::select! {
            biased;
            Some(ended) = attempts.next() => {
                if let Ok((origin, outcome)) = ended
                    && let Some(at) = places.iter().position(|place| place.origin.0 == origin)
                {
                    deliver(places.swap_remove(at), outcome, &mut queue, mode);
                }
            }
            message = messages.recv() => match message {
                None => return,
                Some(Message::Asks(ticket, caller)) => drop(queue.insert(ticket, caller)),
                Some(Message::Leaves(FIRST)) => window = WINDOW,
                Some(Message::Leaves(ticket)) => match places.iter().position(|it| it.ticket == ticket) {
                    Some(at) if !places[at].pass_on(&mut queue, mode) => places.swap_remove(at).abort.abort(),
                    _ => drop(queue.remove(&ticket)),
                },
            },
        }
    }
}

impl<R: Request> Place<R> {
    /// Gives it to the first caller in the `queue`, and says whether that could be done.
    fn pass_on(&mut self, queue: &mut BTreeMap<u64, Caller<R>>, mode: Mode) -> bool {
        // A try may have looked before that caller asked.
        let next = queue.first_entry().filter(|_| mode == Mode::Wait);
        let Some(next) = next.filter(|it| it.get().request.can_take_over(&self.origin.1)) else {
            return false;
        };
        (self.ticket, self.caller) = next.remove_entry();
        true
    }
}

fn deliver<R: Request>(
    mut place: Place<R>,
    outcome: Result<Won>,
    queue: &mut BTreeMap<u64, Caller<R>>,
    mode: Mode,
) {
    while place.caller.outcome.is_closed() && place.pass_on(queue, mode) {}
    let Place { caller, origin: (_, made_for), asked_before, .. } = place;
    let request = &caller.request;
    if let Ok(Some(nodes)) = &outcome
        && request.data() != made_for.data()
    {
        relabel(nodes, request.data());
    }
    // That the lock is taken is an answer for others too, and a reader's node is one for other readers.
    if let Ok(won) = &outcome
        && (won.is_none() || request.line().1 == Kind::Read)
    {
        while let Some(next) = queue.first_entry().filter(|next| {
            let other = &next.get().request;
            *next.key() <= asked_before
                && other.can_take_over(request)
                && (won.is_none() || other.data() == request.data())
        }) {
            let shares =
                won.as_ref().and_then(|nodes| nodes.iter().map(OwnedNode::share).collect());
            let _ = next.remove().outcome.send(Ok(shares));
        }
    }
    let _ = caller.outcome.send(outcome);
}

/// Writes `data` to nodes that were made for another caller. The grant does not wait for that, or its
/// caller might give up meanwhile as well.
fn relabel(nodes: &[OwnedNode], data: &str) {
    let Some(session) = nodes.first().map(OwnedNode::session) else { return };
    let write = |node: &OwnedNode| {
        revoke::set_unless_asked(session.clone(), node.path().to_owned(), data.to_owned())
    };
    let mut writes = Box::pin(join_all(nodes.iter().map(write)));
    // The first poll queues the writes, so the holder's own reads come after them.
    if (&mut writes).now_or_never().is_none() {
        spawn(session.client(), writes);
    }
}
