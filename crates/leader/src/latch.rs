//! The latch: an election that a background task takes part in on the user's behalf. The task wins a term,
//! publishes it, waits for its loss and stands again, so a [`Candidacy`] can say at any time whether it
//! leads, without a request.

use futures_util::stream;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::error;
use zk_recipes_core::recipe::{spawn, until_removed};
use zk_recipes_core::{Client, Error, ErrorKind, Guard, Result, Updates, path};

use crate::Term;
use crate::candidate::Candidate;
use crate::request::Haste;
use crate::term::TermUsers;
use crate::transfer::{self, Requests};

/// An election in which the winner leads until it resigns or is lost.
///
/// ```
/// use zk_recipes_leader::{LeaderLatch, Leadership};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_recipes_testkit::TestServer::start().await?;
/// # let client = zk_recipes_core::Client::connect(server.connect_string()).await?;
/// let candidacy = LeaderLatch::new(&client, "/scheduler", "web-1").join()?;
///
/// let mut changes = candidacy.changes();
/// while let Some(change) = changes.next().await {
///     match change {
///         Leadership::Leading(term) => println!("leading, token {}", term.fencing_token()),
///         Leadership::Following => println!("following"),
///     }
/// #   if candidacy.is_leader() { break }
/// }
/// candidacy.resign().await?;
/// # Ok(()) }
/// ```
///
/// It rides out disconnects, tells of a loss in time and leaves nothing behind, as
/// [every election](crate#what-every-election-promises) does. After a loss it joins again by itself,
/// once the work of the lost leadership has ended: see [`Term`].
///
/// # On the server
///
/// Each candidate is an ephemeral node `<path>/_c_<uuid>-latch-<number>` that holds its id, as with
/// Curator's `LeaderLatch`. During a [transfer](Candidacy::transfer_to) there are also two nodes `<path>/zk-recipes-transfer*`, which Java lists
/// as its last participants.
#[derive(Clone, Debug)]
#[must_use = "it does nothing until it joins"]
pub struct LeaderLatch(Candidate);

/// A [`LeaderLatch`] that has joined. Dropping it resigns.
#[derive(Debug)]
#[must_use = "dropping it resigns"]
pub struct Candidacy {
    candidate: Candidate,
    status: watch::Receiver<Status>,
    resignation: DropGuard,
    task: JoinHandle<Result<()>>,
}

/// Whether a [`Candidacy`] leads.
#[derive(Clone, Debug)]
#[doc(alias = "LeaderLatchListener")]
pub enum Leadership {
    /// It leads.
    Leading(Term),
    /// It does not lead, or no longer does.
    Following,
}

/// The latest term, which may be lost by now, or the error that ended the candidacy.
type Status = Result<Option<TermUsers>>;

impl LeaderLatch {
    /// The election at `path`, in which others know this candidate as `id`.
    pub fn new(client: &Client, path: impl AsRef<str>, id: impl Into<String>) -> Self {
        Self(Candidate::new(client, path.as_ref().to_owned(), id.into(), "leader_latch"))
    }

    /// Ends each term at the first disconnect, and not only when its lease does.
    pub fn end_on_disconnect(self) -> Self {
        Self(self.0.end_on_disconnect())
    }

    /// Stands for election, in the background.
    ///
    /// # Errors
    ///
    /// `InvalidInput` for a bad path.
    #[doc(alias = "start")]
    pub fn join(self) -> Result<Candidacy> {
        path::validate(&self.0.path)?;
        let (publisher, status) = watch::channel(Ok(None));
        let resigned = CancellationToken::new();
        let resignation = resigned.clone().drop_guard();
        let candidate = self.0.clone();
        let task = spawn(&candidate.client, async move {
            let mut guard = None;
            if let Some(error) =
                resigned.run_until_cancelled(self.stand(&publisher, &mut guard)).await
            {
                if error.kind() != ErrorKind::Closed {
                    error!(path = self.0.path, "left the election: {error}");
                }
                drop(publisher.send_replace(Err(error)));
            }
            match guard.filter(|guard| guard.is_held()) {
                Some(guard) => guard.release().await,
                None => Ok(()),
            }
        });
        Ok(Candidacy { candidate, status, resignation, task })
    }

    async fn stand(&self, publisher: &watch::Sender<Status>, held: &mut Option<Guard>) -> Error {
        let mut requests = Requests::new(&self.0.client, &self.0.path);
        loop {
            let won = tokio::select! {
                biased;
                won = self.0.win("latch-") => won,
                () = requests.until_in_the_way(&self.0.id) => continue,
            };
            let (guard, users) = match won {
                Ok(won) => won,
                Err(error) => return error,
            };
            drop(publisher.send_replace(Ok(Some(users.clone()))));
            let guard = &*held.insert(guard);
            let haste = tokio::select! {
                biased;
                reason = guard.lost() => match self.0.may_stand_again(reason) {
                    Ok(()) => Haste::AfterItsWork,
                    Err(error) => return error,
                },
                haste = requests.until_accepted(guard) => haste,
            };
            guard.end_hold();
            held.take_if(|_| haste == Haste::AtOnce);
            users.until_unused(&self.0.path).await;
            *held = None;
        }
    }
}

impl Candidacy {
    /// Whether it leads now. Like [`Hold::is_held`](crate::Hold::is_held), this sends nothing.
    #[doc(alias = "hasLeadership")]
    pub fn is_leader(&self) -> bool {
        self.term().is_some()
    }

    /// The current term, if it leads.
    pub fn term(&self) -> Option<Term> {
        current(&self.status.borrow())?.ok()
    }

    /// Waits until it leads. It is cancel-safe.
    ///
    /// A task that has seen its [`Term`] lost may call this while it still has that value, as in
    /// `term = candidacy.leadership().await?`. The call says that its own work for that term has ended.
    ///
    /// # Errors
    ///
    /// Whatever ended the candidacy for good, such as `Closed` or `NotAuthorized`.
    #[doc(alias = "await")]
    pub async fn leadership(&self) -> Result<Term> {
        if let Ok(Some(users)) = &*self.status.borrow() {
            users.release_callers_terms();
        }
        next_term(&mut self.status.clone()).await
    }

    /// Whether it leads now, and then each change. The stream ends with the candidacy.
    pub fn changes(&self) -> Updates<Leadership> {
        let start = (self.status.clone(), None::<Option<crate::Hold>>);
        Updates::new(stream::unfold(start, async |(mut status, reported)| {
            let term = match reported {
                None => current(&status.borrow()).and_then(Result::ok),
                Some(None) => Some(next_term(&mut status).await.ok()?),
                Some(Some(hold)) => {
                    hold.lost().await;
                    None
                }
            };
            let reported = Some(term.as_deref().cloned());
            Some((term.map_or(Leadership::Following, Leadership::Leading), (status, reported)))
        }))
    }

    /// Makes the candidate with this `id` the next leader, for a planned switchover. This one's term ends at once, so finish its
    /// work first. The candidates that were between the two stand again at the back. So does this one, once its [`Term`]s are dropped.
    ///
    /// ```
    /// # use zk_recipes_leader::{LeaderLatch, LeaderObserver};
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let server = zk_recipes_testkit::TestServer::start().await?;
    /// # let client = zk_recipes_core::Client::connect(server.connect_string()).await?;
    /// let n1 = LeaderLatch::new(&client, "/primary", "n1").join()?;
    /// n1.leadership().await?;
    /// let [_n2, n3] = ["n2", "n3"].map(|id| LeaderLatch::new(&client, "/primary", id).join());
    /// # while LeaderObserver::new(&client, "/primary").participants().await?.len() < 3 {}
    ///
    /// n1.transfer_to("n3").await?;
    /// n3?.leadership().await?;
    /// # Ok(()) }
    /// ```
    ///
    /// The successor may be Curator's. If the future is dropped, the transfer may still happen.
    ///
    /// # Errors
    ///
    /// With these the leader goes on:
    /// - `InvalidInput` if no [participant](crate::LeaderObserver::participants) has that id.
    /// - `Timeout` if one in between has not made way within half a session timeout, as Java's never does. Those that have made way stay at the back.
    ///
    /// `HoldLost` if it does not lead. `Conflict` if another transfer is under way, or the successor leaves. `OutcomeUnknown` in an outage.
    pub async fn transfer_to(&self, id: &str) -> Result<()> {
        let Candidate { client, path, .. } = &self.candidate;
        let own = self.term().and_then(|term| term.nodes().next().map(str::to_owned));
        transfer::ask(client, path, id, Some(&own.unwrap_or_default())).await
    }

    /// Leaves the election. A leader's terms end at once, and the call waits until the next
    /// candidate is free to lead, so finish or cancel the work first.
    ///
    /// # Errors
    ///
    /// `OutcomeUnknown` if an outage [lasts too long](zk_recipes_core::recipe::until_acknowledged). It no longer
    /// leads, but the next candidate may have to wait for its session to expire.
    #[doc(alias = "close")]
    pub async fn resign(self) -> Result<()> {
        drop(self.resignation);
        let left = async {
            match self.task.await {
                Ok(Err(error)) if error.kind() != ErrorKind::HoldLost => Err(error),
                _ => Ok(()),
            }
        };
        until_removed(&self.candidate.client, "resign from", &self.candidate.path, left).await
    }
}

fn current(status: &Status) -> Option<Result<Term>> {
    match status {
        Ok(users) => users.as_ref()?.term_if_held().map(Ok),
        Err(error) => Some(Err(error.clone())),
    }
}

async fn next_term(status: &mut watch::Receiver<Status>) -> Result<Term> {
    loop {
        if let Some(found) = current(&status.borrow_and_update()) {
            return found;
        }
        status
            .changed()
            .await
            .map_err(|_| Error::new(ErrorKind::Closed, "wait for leadership", ""))?;
    }
}
