//! The line inside one process. However many of a session's tasks want a lock, only the first 16 have an attempt
//! on the server. So the server's line stays short, and another process never waits behind more than those.
//!
//! A caller that is alone runs its attempt itself. As soon as there is a second, a task takes charge of all who
//! come later: it owns their attempts, and sends each caller its outcome. If a caller gives up, its attempt goes on
//! for the first caller that has none. Otherwise callers with a short timeout would each get to the front with too
//! little time left to make a node, and none would ever be granted.
//!
//! Nothing here decides who holds. Only an attempt can win, and its nodes go to one caller, or to several readers.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};

use futures_util::future::{AbortHandle, Abortable, abortable, join_all};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::{mpsc, oneshot};
use zk_recipes_core::internal::{Local, lock, strand};
use zk_recipes_core::recipe::{OwnedNode, Session, spawn};
use zk_recipes_core::{Error, ErrorKind, Result};

use crate::acquire::Mode;
use crate::order::Kind;
use crate::revoke;

/// How many callers may have an attempt at once. It is enough to have the next node ready at each
/// release, while the creates of later ones are on their way.
pub(crate) const WINDOW: usize = 16;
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

    /// Whether nodes that were made for `other` would do for it, once they hold its data. Those of another view never do.
    fn can_take_over(&self, other: &Self) -> bool;

    fn attempt(self, session: Session, turn: Turn) -> impl Future<Output = Result<Won>> + Send;
}

/// What an attempt is told of its caller.
#[derive(Clone, Copy)]
pub(crate) struct Turn {
    pub(crate) mode: Mode,
    pub(crate) ticket: u64,
    /// Callers up to this ticket had asked before the attempt began.
    pub(crate) asked_before: u64,
}

impl Turn {
    /// Whether the caller found nobody there.
    pub(crate) fn is_first(self) -> bool {
        self.ticket == FIRST
    }
}

enum Message<R> {
    Asks(u64, Caller<R>),
    Leaves(u64),
}

struct Caller<R> {
    request: R,
    /// As its own view has it.
    session: Session,
    outcome: oneshot::Sender<Result<Won>>,
}

/// How callers find a line. It lasts as long as one of them has a ticket.
struct Entrance<R> {
    /// The line's task, once a second caller has come. It ends when this is dropped.
    task: Option<mpsc::UnboundedSender<Message<R>>>,
    last_ticket: u64,
}

/// The lines at one path. There is seldom more than one.
type Entrances<R> = Mutex<Vec<(Kind, Mode, Weak<Mutex<Entrance<R>>>)>>;

/// A caller's place in line, which it leaves when this is dropped.
struct Ticket<R> {
    number: u64,
    entrance: Arc<Mutex<Entrance<R>>>,
}

impl<R> Drop for Ticket<R> {
    fn drop(&mut self) {
        if let Some(task) = &lock(&self.entrance).task {
            let _ = task.send(Message::Leaves(self.number));
        }
    }
}

/// Gives the outcome of an attempt for `request`, when its turn has come.
pub(crate) async fn in_turn<R: Request>(session: &Session, request: &R, mode: Mode) -> Result<Won> {
    let entrances: Local<Entrances<R>> = session.local_at(request.line().0);
    let (_ticket, outcome) = enter(&entrances, session, request, mode);
    let closed = |_| Err(Error::new(ErrorKind::Closed, "lock", ""));
    match outcome {
        Some(outcome) => outcome.await.unwrap_or_else(closed),
        // On the heap, so that a task that only waits takes little memory.
        None => {
            let turn = Turn { mode, ticket: FIRST, asked_before: FIRST };
            Box::pin(request.clone().attempt(session.clone(), turn)).await
        }
    }
}

/// Takes a ticket, and says where the outcome will arrive unless the caller is the first.
fn enter<R: Request>(
    entrances: &Entrances<R>,
    session: &Session,
    request: &R,
    mode: Mode,
) -> (Ticket<R>, Option<oneshot::Receiver<Result<Won>>>) {
    let (mut entrances, kind) = (lock(entrances), request.line().1);
    entrances.retain(|(_, _, entrance)| entrance.strong_count() > 0);
    let mut same = entrances.iter().filter(|it| (it.0, it.1) == (kind, mode));
    let Some(entrance) = same.find_map(|(_, _, entrance)| entrance.upgrade()) else {
        let entrance = Arc::new(Mutex::new(Entrance { task: None, last_ticket: FIRST }));
        entrances.reserve_exact(1);
        entrances.push((kind, mode, Arc::downgrade(&entrance)));
        return (Ticket { number: FIRST, entrance }, None);
    };
    let (mut open, (outcome, receiver)) = (lock(&entrance), oneshot::channel());
    open.last_ticket += 1;
    let number = open.last_ticket;
    let task = open.task.get_or_insert_with(|| {
        let (task, messages) = mpsc::unbounded_channel();
        spawn(session.client(), serve(mode, messages));
        task
    });
    let _ = task.send(Message::Asks(
        number,
        Caller { request: request.clone(), session: session.clone(), outcome },
    ));
    drop(open);
    (Ticket { number, entrance }, Some(receiver))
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

/// What the task of a contended lock knows.
struct LocalLine<R> {
    mode: Mode,
    /// How many places it may fill, which leaves one for the first caller while that is there.
    window: usize,
    places: Vec<Place<R>>,
    /// The callers that have no place, by ticket.
    queue: BTreeMap<u64, Caller<R>>,
}

async fn serve<R: Request>(mode: Mode, mut messages: mpsc::UnboundedReceiver<Message<R>>) {
    let mut line =
        LocalLine { mode, window: WINDOW - 1, places: Vec::new(), queue: BTreeMap::new() };
    let mut attempts = FuturesUnordered::new();
    loop {
        // All the news comes first, so that no node is made for a caller that has left.
        (0..messages.len()).map_while(|_| messages.try_recv().ok()).for_each(|it| line.hear(it));
        attempts.extend(std::iter::from_fn(|| line.start_attempt()));
        tokio::select! {
            biased;
            Some(ended) = attempts.next() => if let Ok((origin, outcome)) = ended {
                let has_failed = outcome.is_err();
                line.finish(origin, outcome);
                // The cause may well make the other callers leave, once they have had their turn to run.
                if has_failed {
                    tokio::task::yield_now().await;
                }
            },
            message = messages.recv() => match message {
                Some(message) => line.hear(message),
                None => return,
            },
        }
    }
}

impl<R: Request> LocalLine<R> {
    fn hear(&mut self, message: Message<R>) {
        match message {
            Message::Asks(ticket, caller) => drop(self.queue.insert(ticket, caller)),
            Message::Leaves(FIRST) => self.window = WINDOW,
            Message::Leaves(ticket) => {
                self.queue.remove(&ticket);
                let at = self.places.iter().position(|place| place.ticket == ticket);
                if let Some(at) = at
                    && !self.pass_on(at)
                {
                    self.places.swap_remove(at).abort.abort();
                }
            }
        }
    }

    /// The attempt of the first caller in the queue, if there is a place for it.
    fn start_attempt(
        &mut self,
    ) -> Option<Abortable<impl Future<Output = (u64, Result<Won>)> + use<R>>> {
        let asked_before =
            *self.queue.last_key_value().filter(|_| self.places.len() < self.window)?.0;
        let (ticket, caller) = self.queue.pop_first()?;
        let turn = Turn { mode: self.mode, ticket, asked_before };
        let attempt = strand(ticket, caller.request.clone().attempt(caller.session.clone(), turn));
        let (attempt, abort) = abortable(attempt.map(move |outcome| (ticket, outcome)));
        self.places.push(Place {
            ticket,
            origin: (ticket, caller.request.clone()),
            caller,
            asked_before,
            abort,
        });
        Some(attempt)
    }

    /// Gives a place to the first caller in the queue, and says whether that could be done.
    fn pass_on(&mut self, at: usize) -> bool {
        // A try may have looked before that caller asked.
        let (place, next) =
            (&mut self.places[at], self.queue.first_entry().filter(|_| self.mode == Mode::Wait));
        let Some(next) = next.filter(|it| it.get().request.can_take_over(&place.origin.1)) else {
            return false;
        };
        (place.ticket, place.caller) = next.remove_entry();
        true
    }

    fn finish(&mut self, origin: u64, outcome: Result<Won>) {
        let Some(at) = self.places.iter().position(|place| place.origin.0 == origin) else {
            return;
        };
        while self.places[at].caller.outcome.is_closed() && self.pass_on(at) {}
        let Place { caller, origin: (_, made_for), asked_before, .. } = self.places.swap_remove(at);
        if let Ok(won) = &outcome {
            if let Some(nodes) = won
                && caller.request.data() != made_for.data()
            {
                relabel(nodes, caller.request.data());
            }
            self.answer_others(&caller.request, won, asked_before);
        }
        let _ = caller.outcome.send(outcome);
    }

    /// That the lock is taken is an answer for the next callers too, and a reader's node is one for other readers.
    fn answer_others(&mut self, request: &R, won: &Won, last_ticket: u64) {
        let shares = |other: &R| request.line().1 == Kind::Read && other.data() == request.data();
        let is_answered =
            |other: &R| other.can_take_over(request) && (won.is_none() || shares(other));
        while let Some(next) = self.queue.first_entry()
            && *next.key() <= last_ticket
            && is_answered(&next.get().request)
        {
            let shares =
                won.as_ref().and_then(|nodes| nodes.iter().map(OwnedNode::share).collect());
            let _ = next.remove().outcome.send(Ok(shares));
        }
    }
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
