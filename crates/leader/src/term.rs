//! Terms of leadership, and the count of their users that keeps one candidate's terms from overlapping.
//!
//! Each [`Term`] value stands for work that may still be running, and a candidate stands again only when
//! none is left. There is one exception. In `term = candidacy.leadership().await?` the old value is
//! dropped only after the new term has begun, so waiting for it would never end. A task that saw its term
//! lost and asks for the next one has plainly stopped, and its value no longer counts.

use std::ops::Deref;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;
use std::{fmt, thread};

use tokio::task;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;
use tracing::warn;
use zk_recipes_core::internal::lock;
use zk_recipes_core::recipe::timeout;
use zk_recipes_core::{Hold, HoldState, LossReason, Outcome, Result, Transaction};

/// One period of leadership, from winning until it is given up or lost. It has all the methods of its
/// [`Hold`].
///
/// Give a clone to each task that works as leader. A candidate that stands again by itself first
/// waits until every `Term` has been dropped, so that its own terms never overlap.
///
/// The value that a [`Candidacy`](crate::Candidacy) gave you need not be dropped, if the task that saw
/// the loss through it calls [`leadership`](crate::Candidacy::leadership) again. Its clones still must be.
/// Only the methods of `Term` itself count as seeing the loss, and not those of a `&Hold` that was borrowed from it.
pub struct Term {
    users: TermUsers,
    user: Arc<Mutex<User>>,
    is_clone: bool,
}

/// What is known of one [`Term`] value.
#[derive(Debug)]
struct User {
    /// Holds the next term back.
    token: Option<TaskTrackerToken>,
    /// The last task that learned of the loss through this value.
    saw_loss: Option<Caller>,
}

/// A task, or the thread of a `block_on`, which has no task id.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Caller {
    Task(task::Id),
    Thread(thread::ThreadId),
}

impl Caller {
    fn current() -> Self {
        task::try_id().map_or_else(|| Self::Thread(thread::current().id()), Self::Task)
    }
}

impl Term {
    /// See [`Hold::is_held`].
    pub fn is_held(&self) -> bool {
        self.noting_loss(self.users.hold.is_held())
    }

    /// See [`Hold::state`].
    pub fn state(&self) -> HoldState {
        self.noting_loss(self.users.hold.state())
    }

    /// See [`Hold::lease_remaining`].
    pub fn lease_remaining(&self) -> Duration {
        self.noting_loss(self.users.hold.lease_remaining())
    }

    /// See [`Hold::lost`].
    pub async fn lost(&self) -> LossReason {
        self.noting_loss(self.users.hold.lost().await)
    }

    /// See [`Hold::while_held`].
    pub async fn while_held<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        self.users.hold.while_held(work).await.map_err(|error| self.noting_loss(error))
    }

    /// See [`Hold::commit`].
    pub async fn commit(&self, transaction: Transaction) -> Result<Vec<Outcome>> {
        self.users.hold.commit(transaction).await.map_err(|error| self.noting_loss(error))
    }

    /// Passes `answer` on. If the term is lost, it records that the calling task has asked about it since.
    fn noting_loss<T>(&self, answer: T) -> T {
        if !self.is_clone
            && !self.users.hold.is_held()
            && lock(&self.user).saw_loss.replace(Caller::current()).is_none()
        {
            lock(&self.users.saw_loss).push(Arc::downgrade(&self.user));
        }
        answer
    }
}

impl Clone for Term {
    fn clone(&self) -> Self {
        Self { is_clone: true, ..self.users.term() }
    }
}

impl Deref for Term {
    type Target = Hold;

    fn deref(&self) -> &Hold {
        &self.users.hold
    }
}

impl fmt::Debug for Term {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Term").field(&self.users.hold).finish()
    }
}

/// Hands out the [`Term`] values of one hold, and knows when none is in use any more.
#[derive(Clone, Debug)]
pub(crate) struct TermUsers {
    hold: Hold,
    in_use: TaskTracker,
    saw_loss: Arc<Mutex<Vec<Weak<Mutex<User>>>>>,
}

impl TermUsers {
    pub(crate) fn new(hold: Hold) -> Self {
        let in_use = TaskTracker::new();
        in_use.close();
        Self { hold, in_use, saw_loss: Arc::default() }
    }

    pub(crate) fn term(&self) -> Term {
        let user = User { token: Some(self.in_use.token()), saw_loss: None };
        Term { users: self.clone(), user: Arc::new(Mutex::new(user)), is_clone: false }
    }

    /// A term, unless it is lost. It is counted before it is checked, so that the candidate cannot
    /// stand again in between.
    pub(crate) fn term_if_held(&self) -> Option<Term> {
        Some(self.term()).filter(|_| self.hold.is_held())
    }

    /// Stops counting the values through which the calling task has seen the loss.
    pub(crate) fn release_callers_terms(&self) {
        for user in lock(&self.saw_loss).iter().filter_map(Weak::upgrade) {
            let mut user = lock(&user);
            if user.saw_loss == Some(Caller::current()) {
                user.token = None;
            }
        }
    }

    /// Waits until no value counts any more, and logs a warning if that takes long.
    pub(crate) async fn until_unused(&self, path: &str) {
        let session = self.hold.session();
        if timeout(session.client(), session.timeout(), self.in_use.wait()).await.is_none() {
            let terms = self.in_use.len();
            warn!(path, terms, "not standing again until every `Term` of the last term is dropped");
            self.in_use.wait().await;
        }
    }
}
