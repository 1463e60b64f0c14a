//! The double barrier, and how members enter a round together.
//!
//! An entrant creates its node and reads how many children the barrier has. The one that completes the
//! count creates `ready`, which all the others watch.

use std::future::{pending, ready};
use std::time::Duration;

use futures_util::future::try_join3;
use zk_recipes_core::recipe::{Session, sleep, unless, unless_unreachable, within};
use zk_recipes_core::{Client, Error, ErrorKind, Result, Stat, path};

use crate::Entered;
use crate::member::Member;
use crate::round::{READY, Round};

/// Lets a number of processes start a piece of work together, and end it together.
///
/// ```
/// use zk_recipes_barrier::DoubleBarrier;
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_recipes_testkit::TestServer::start().await?;
/// # let client = zk_recipes_core::Client::connect(server.connect_string()).await?;
/// let step = DoubleBarrier::new(&client, "/step", 2);
/// let worker = async || {
///     let entered = step.enter().await?; // waits for the other
///     println!("working");
///     entered.leave().await // waits for the other to finish
/// };
///
/// tokio::try_join!(worker(), worker())?; // usually in different processes
/// # Ok(()) }
/// ```
///
/// Members wait on through disconnects, and an entrant whose session expires enters again. A member that
/// dies counts as having left. It is cancel-safe: a dropped entrant stops counting, and leaves nothing
/// behind. An extra member that enters while a round is under way joins that round, and is waited for
/// until that round is over.
///
/// # On the server
///
/// Each member is an ephemeral node `<path>/<uuid>`, and `<path>/ready` is there during a round, as
/// with Curator's `DistributedDoubleBarrier`. Rust members can use a path again at once; with Java
/// members, give each round its own. A round of Rust members costs each a few small requests.
#[derive(Clone, Debug)]
#[doc(alias = "DistributedDoubleBarrier")]
pub struct DoubleBarrier {
    round: Round,
    members: usize,
    identity: String,
}

/// A member that is inside a [`DoubleBarrier`] or waits to enter, as a server showed it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entrant {
    /// The path of its node.
    pub node: String,
    /// What it says of itself: the node's data as text.
    pub identity: String,
    /// The node's metadata: `ephemeral_owner` is its session, and `ctime` when it came.
    pub stat: Stat,
}

/// What an entrant does if other members are missing.
#[derive(Clone, Copy, PartialEq)]
enum WhenTooFew {
    Wait,
    GiveUp,
}

impl DoubleBarrier {
    /// The barrier at `path`, for this many `members`, on which all of them must agree.
    pub fn new(client: &Client, path: impl AsRef<str>, members: usize) -> Self {
        let round = Round { client: client.clone(), path: path.as_ref().to_owned() };
        Self { round, members, identity: client.identity().to_owned() }
    }

    /// What others see in [`contenders`](Self::contenders), in place of the client's identity.
    #[must_use]
    pub fn with_identity(self, identity: impl Into<String>) -> Self {
        Self { identity: identity.into(), ..self }
    }

    /// Enters, runs `work`, and leaves together with the others.
    ///
    /// # Errors
    ///
    /// Those of [`enter`](Self::enter) and [`Entered::leave`].
    pub async fn run<F: Future>(&self, work: impl FnOnce() -> F) -> Result<F::Output> {
        let entered = self.enter().await?;
        let output = work().await;
        entered.leave().await.map(|()| output)
    }

    /// The members that are inside or wait to enter, in the order in which they came.
    pub async fn contenders(&self) -> Result<Vec<Entrant>> {
        let Round { client, path } = &self.round;
        let mut entrants = Vec::new();
        for (name, node) in client.get_children(path, |name| name != READY).await? {
            let (node, found) = (self.round.node(&name), node?);
            let identity = String::from_utf8_lossy(&found.value).into_owned();
            entrants.push(Entrant { node, identity, stat: found.stat });
        }
        entrants.sort_by_key(|entrant| entrant.stat.czxid);
        Ok(entrants)
    }

    /// Waits until enough members have entered.
    ///
    /// # Errors
    ///
    /// `InvalidInput` for a bad path, or a barrier for no members.
    pub async fn enter(&self) -> Result<Entered> {
        self.enter_or(WhenTooFew::Wait).await
    }

    /// Waits up to `limit` to enter. With zero, it enters only if it is the last that the round needs, or
    /// the round is under way.
    ///
    /// # Errors
    ///
    /// `Timeout` if members are missing, and `Unavailable` if ZooKeeper does not answer.
    pub async fn enter_timeout(&self, limit: Duration) -> Result<Entered> {
        let Round { client, path } = &self.round;
        if limit.is_zero() {
            return unless_unreachable(client, "enter", path, self.enter_or(WhenTooFew::GiveUp))
                .await;
        }
        within(client, limit, "enter", path, self.enter()).await
    }

    async fn enter_or(&self, too_few: WhenTooFew) -> Result<Entered> {
        let round = &self.round;
        path::validate(&round.path)?;
        if self.members == 0 {
            return Err(Error::new(ErrorKind::InvalidInput, "enter", &round.path)
                .because("it is for no members"));
        }
        let mut member = Member::new(round).await;
        loop {
            round.clear_if_finished().await?;
            let session = round
                .client
                .on_live_session("enter", &round.path, |session| ready(Ok(session)))
                .await?;
            let entered = self.enter_on(&session, &mut member, too_few).await;
            match unless(ErrorKind::SessionLost, entered)?.flatten() {
                Some(began) => {
                    member.enter();
                    return Ok(Entered { member, began });
                }
                None => member.remove().await?,
            }
        }
    }

    /// Gives the czxid of `ready`, or `None` if someone deleted the member's node first.
    async fn enter_on(
        &self,
        session: &Session,
        member: &mut Member,
        too_few: WhenTooFew,
    ) -> Result<Option<i64>> {
        let (client, flag) = (session.client(), self.round.node(READY));
        let node = member.join(session, &self.identity).await?;
        let parent = client.exists(&self.round.path);
        let found = try_join3(node.is_present(), session.exists_and_watch(&flag), parent).await?;
        let (true, (flag_stat, flag_changed), Some(parent)) = found else { return Ok(None) };
        if let Some(flag) = flag_stat {
            return Ok(Some(flag.czxid));
        }
        if too_few == WhenTooFew::GiveUp {
            return self.start_now(session).await.map(Some);
        }
        let count = usize::try_from(parent.num_children).unwrap_or(0);
        let is_newest = parent.pzxid == node.czxid();
        let start = async {
            // Only the last two entrants list the members. The last but one is there in case the last
            // dies before it has created `ready`.
            if is_newest && count + 1 >= self.members {
                self.start_when_full(session).await?;
            } else if count >= self.members {
                // A newer entrant should start the round. This one steps in if that does not happen.
                sleep(client, session.timeout() / 4).await;
                self.start_when_full(session).await?;
            }
            pending().await
        };
        let started = async {
            flag_changed.await;
            session.wait_for_node(&flag, |stat| stat).await
        };
        tokio::select! {
            biased;
            deleted = node.deleted() => deleted.map(|()| None),
            started = started => started.map(|it| Some(it.czxid)),
            failed = start => failed,
        }
    }

    /// Starts the round and gives the czxid of `ready`, or fails with `Timeout` if that would take waiting.
    async fn start_now(&self, session: &Session) -> Result<i64> {
        loop {
            let names = session.client().children(&self.round.path).await?;
            if let Some(began) = self.round.created(READY).await? {
                return Ok(began);
            }
            let names = Vec::from_iter(names.into_iter().filter(|name| name != READY));
            if names.len() < self.members {
                let cause = format!("{} of {} members are there", names.len(), self.members);
                return Err(
                    Error::new(ErrorKind::Timeout, "enter", &self.round.path).because(cause)
                );
            }
            self.round.announce(session, &names).await?;
        }
    }

    /// Follows the members until the round has started. If more than one is missing it returns too, as
    /// a later entrant then takes this job.
    async fn start_when_full(&self, session: &Session) -> Result<()> {
        let when_full = |names: &[String]| {
            if names.iter().any(|name| name == READY) || names.len() + 1 < self.members {
                return Some(None);
            }
            (names.len() >= self.members).then(|| Some(names.to_vec()))
        };
        loop {
            let members = session.wait_for_children(&self.round.path, when_full).await;
            let Some(members) = unless(ErrorKind::NoNode, members)?.flatten() else {
                return Ok(());
            };
            self.round.announce(session, &members).await?;
        }
    }
}
