//! How the members of a double barrier leave a round together.
//!
//! They leave in Curator's order: the one with the lowest name keeps its node until all the others have
//! gone, and they wait for that node. A Java member relies on this order, and leaves early if it is broken.

use std::collections::BTreeSet;
use std::time::Duration;

use zk_recipes_core::recipe::{Fired, Session, Trigger, unless, unless_unreachable, within};
use zk_recipes_core::{Error, ErrorKind, Result, Transaction};

use crate::member::Member;
use crate::round::{READY, Ready, Round};

/// A member inside a [`DoubleBarrier`](crate::DoubleBarrier). Dropping it leaves without waiting for the others.
#[derive(Debug)]
#[must_use = "dropping it leaves the barrier"]
pub struct Entered {
    pub(crate) member: Member,
    /// The czxid of the `ready` node that let it in.
    pub(crate) began: i64,
}

/// The members that are still to be waited for, or `None` if the round's `ready` is known to have gone.
type Remaining = Option<BTreeSet<String>>;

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
            return unless_unreachable(&client, "leave", &path, self.leave_if_last()).await;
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
        // Others may clear `ready` under a latecomer, and its delete could then hit the next round's.
        if !self.member.is_older_than(self.began) {
            return self.member.remove().await.map(|()| Some(BTreeSet::new()));
        }
        let Member { round, name, .. } = &self.member;
        let both = Transaction::new().delete(round.node(READY)).delete(round.node(name));
        let commit = |session: Session| {
            let both = both.clone();
            async move { session.client().commit(both).await }
        };
        // If this is not applied, the two are deleted one by one, which only costs the others a listing.
        let committed = round.client.on_live_session("leave", &round.path, commit).await;
        let applied = unless(ErrorKind::OutcomeUnknown, unless(ErrorKind::NoNode, committed))?;
        self.member.remove().await?;
        Ok(applied.flatten().is_none().then(BTreeSet::new))
    }

    fn node_gone(&self) -> Error {
        Error::new(ErrorKind::HoldLost, "leave", &self.member.round.path)
            .because("the member's node has gone")
    }
}
