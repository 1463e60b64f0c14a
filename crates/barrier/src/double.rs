//! The double barrier: how members enter a round together, and leave it together.
//!
//! An entrant creates its node and reads how many children the barrier has. The one that completes the
//! count creates `ready`, which all the others watch. Members leave in Curator's order: the one with the
//! lowest name keeps its node until all the others have gone, and they wait for that node. A Java member
//! relies on this order, and leaves early if it is broken.

use std::collections::BTreeSet;
use std::future::{pending, ready};
use std::time::Duration;

use futures_util::future::try_join3;
use zk_recipes_core::recipe::{Fired, Session, Trigger, promptly, sleep, unless, within};
use zk_recipes_core::{Client, Error, ErrorKind, Result, Transaction, path};

use crate::member::Member;
use crate::round::{READY, Ready, Round};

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
/// Members wait on through disconnects, and an entrant whose session expires enters again. A member
/// that dies counts as having left. It is cancel-safe: a dropped entrant stops counting, and leaves
/// nothing behind. An entrant beyond the number joins a round that is under way, and is waited for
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
}

/// A member inside a [`DoubleBarrier`]. Dropping it leaves without waiting for the others.
#[derive(Debug)]
#[must_use = "dropping it leaves the barrier"]
pub struct Entered {
    member: Member,
    /// The czxid of the `ready` node that let it in.
    began: i64,
}

/// What an entrant does if other members are missing.
#[derive(Clone, Copy, PartialEq)]
enum WhenTooFew {
    Wait,
    GiveUp,
}

/// The members that are still to be waited for, or `None` if the round's `ready` is known to have gone.
type Remaining = Option<BTreeSet<String>>;

impl DoubleBarrier {
    /// The barrier at `path`, for this many `members`, on which all of them must agree.
    pub fn new(client: &Client, path: impl Into<String>, members: usize) -> Self {
        Self { round: Round { client: client.clone(), path: path.into() }, members }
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
            return promptly(client, "enter", path, self.enter_or(WhenTooFew::GiveUp)).await;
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
            let session = round.client.on_live_session(|session| ready(Ok(session))).await?;
            let entered = self.enter_on(&session, &mut member, too_few).await;
            match unless(ErrorKind::SessionLost, entered)?.flatten() {
                Some(began) => return Ok(Entered { member, began }),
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
        let node = member.join(session).await?;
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

impl Entered {
    /// Waits until all members of this round have left or died.
    ///
    /// # Errors
    ///
    /// `HoldLost` if its node had gone, with its session or by hand, so that the others took it for dead.
    pub async fn leave(mut self) -> Result<()> {
        let round = &self.member.round.clone();
        // No later round can have begun while this member's node is there, so it is checked second.
        let flag = round.ready().await?;
        if !self.member.is_present().await? {
            return Err(self.node_gone());
        }
        // A latecomer whose round has ended has been counted for the next one.
        self.began = flag.as_ref().map_or(self.began, |flag| flag.czxid);
        let remaining = if let Some(Ready { lowest: Some(lowest), .. }) = flag
            && lowest < self.member.name
            && let Some((czxid, changed)) = round.watch(&lowest).await?
            && czxid < self.began
        {
            self.leave_before(&lowest, changed).await?
        } else {
            self.leave_in_order().await?
        };
        let Some(mut remaining) = remaining else { return Ok(()) };
        while let Some(lowest) = remaining.pop_first() {
            round.until_left(&lowest, self.began).await?;
            // Names that are new may belong to the next round.
            remaining = &remaining & &round.members().await?;
        }
        round.clear_if_empty().await
    }

    /// Waits up to `limit` for the others. With zero, it succeeds only if their nodes have gone already.
    ///
    /// # Errors
    ///
    /// `Timeout` if others are still there, and `Unavailable` if ZooKeeper does not answer. It has left
    /// either way.
    pub async fn leave_timeout(self, limit: Duration) -> Result<()> {
        let Round { client, path } = self.member.round.clone();
        if limit.is_zero() {
            return promptly(&client, "leave", &path, self.leave_if_last()).await;
        }
        within(&client, limit, "leave", &path, self.leave()).await
    }

    async fn leave_if_last(mut self) -> Result<()> {
        if !self.others().await?.is_empty() {
            let error = Error::new(ErrorKind::Timeout, "leave", &self.member.round.path);
            return Err(error.because("other members are still there"));
        }
        self.end_round().await?;
        self.member.round.clear_if_empty().await
    }

    async fn others(&self) -> Result<BTreeSet<String>> {
        let mut members = self.member.round.members().await?;
        if members.remove(&self.member.name) { Ok(members) } else { Err(self.node_gone()) }
    }

    /// Removes this member's node and waits for the `lowest` member, with no listing if all goes well.
    /// If that one went early, it gives the members that are still to be waited for.
    async fn leave_before(&mut self, lowest: &str, changed: Trigger) -> Result<Remaining> {
        self.member.remove().await?;
        let round = &self.member.round;
        if changed.await != Fired::Deleted {
            round.until_left(lowest, self.began).await?;
        }
        if round.is_under_way(self.began).await? {
            let members = round.members().await?;
            // The listing is of this round only if the round outlasted it.
            if round.is_under_way(self.began).await? {
                return Ok(Some(members));
            }
        }
        Ok(None)
    }

    /// Keeps this member's node for as long as it is the lowest of several, and then removes it. Gives
    /// the members that are still to be waited for.
    async fn leave_in_order(&mut self) -> Result<Remaining> {
        loop {
            let others = self.others().await?;
            match others.first() {
                Some(next) if self.member.name < *next => {
                    let round = &self.member.round.clone();
                    round.until_all_left(others, self.began).await?;
                    // It has seen the others leave, so the loss of its own node no longer matters.
                    if !self.member.is_present().await? || !round.is_under_way(self.began).await? {
                        self.member.remove().await?;
                        return Ok(Some(BTreeSet::new()));
                    }
                }
                Some(_) => return self.member.remove().await.map(|()| Some(others)),
                None => return self.end_round().await,
            }
        }
    }

    /// Deletes `ready` and the last member's node together, which tells those who watch that node that
    /// it did not just die.
    async fn end_round(&mut self) -> Result<Remaining> {
        let Member { round, name, .. } = &self.member;
        let both = Transaction::new().delete(&round.node(READY)).delete(&round.node(name));
        let commit = |session: Session| {
            let both = both.clone();
            async move { session.client().commit(both).await }
        };
        // If this is not applied, the two are deleted one by one, which only costs the others a listing.
        let committed = round.client.on_live_session(commit).await;
        let applied = unless(ErrorKind::OutcomeUnknown, unless(ErrorKind::NoNode, committed))?;
        self.member.remove().await?;
        Ok(applied.flatten().is_none().then(BTreeSet::new))
    }

    fn node_gone(&self) -> Error {
        Error::new(ErrorKind::HoldLost, "leave", &self.member.round.path)
            .because("the member's node has gone")
    }
}
