//! Decides when a waiter has the lock. It does no I/O, so a test can try every order of events.
//!
//! # Why two rivals are never both granted
//!
//! The server numbers a lock's nodes in the order in which it creates them. Two contenders are *rivals* unless
//! both are readers. A waiter takes a listing of the line that shows its own node, and so every rival with a lower
//! number. (Number 0 needs none.) It is granted only when each of those has left. Of any two rivals the later one
//! therefore waits for the earlier one, and the earlier one has stopped holding before it leaves: its owner ends the
//! hold before it deletes the node, and the lease ends the hold before the server can expire the session. Readers
//! that share a node leave together, with the last of them.
//!
//! A rival of the same session is a *sibling*. It *hands over* when its hold has ended and all of its fenced writes
//! have been answered, and then counts as having left, although its node is still on its way out. Other sessions
//! still wait for both nodes. If a sibling other than a reader had been granted, it had waited for everybody ahead of
//! it, so its handover says that those have left too.
//!
//! So one listing would do, but for a *downgrade*: a writer creates a read node, with its own number spelt out in the
//! name, and then deletes its write node. That is the only way to join ahead of somebody, and does not concern readers.
//! Anybody else lists again after a writer has left, and that listing shows the read node, which was made first. It
//! can skip this only if it knows that there was no downgrade:
//!
//! - The writer's name has a UUID of version 8, which says that it writes to its node between those two steps. A watch
//!   that was set on version 0 of the node and reports its deletion shows that it did not. A reconnect ends that watch.
//! - The writer was a sibling and handed over, which it does not after a downgrade.
//!
//! # Why a release wakes few
//!
//! A waiter watches the nearest rival and one more. When the farther one leaves it lists again, and usually finds
//! that only the holder is left, whose release then grants the lock with no further read. These choices affect
//! only speed.

#[cfg(test)]
mod exploration;

/// How many readers a writer watches at once.
const MOST_WATCHED: usize = 16;

/// What a node's name says of its owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Role {
    Reader,
    /// It shares with nobody and cannot downgrade, as the owner of a mutex.
    Exclusive,
    /// A writer that writes to its node before a downgrade is complete.
    AnnouncingWriter,
    /// A writer that may downgrade without a sign, as Curator's does.
    SilentWriter,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Rival<Id> {
    pub(crate) id: Id,
    pub(crate) role: Role,
    pub(crate) is_sibling: bool,
}

/// How a waiter has learnt that a rival has left.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Departure {
    /// A sibling has handed over.
    HandedOver,
    /// A sibling other than a reader has handed over after it was granted, so all ahead of it have left too.
    HandedOverFromFront,
    /// Its node was watched from before any write to it until it was deleted.
    DeletedUnwritten,
    /// Its node has gone, and nothing more is known.
    Deleted,
}

pub(crate) enum Event<Id> {
    /// The rivals ahead, nearest last, from a listing that was sent after the last [`Next::List`].
    Listed(Vec<Rival<Id>>),
    Left(Id, Departure),
}

#[derive(Debug, PartialEq)]
pub(crate) enum Next<'a, Id> {
    List,
    /// Report when any of these has left.
    Watch(&'a [Rival<Id>]),
    Granted,
}

/// One contender's knowledge of its line. It remembers the nearest `KEPT` rivals of a long one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Waiter<Id, const KEPT: usize = 64> {
    is_reader: bool,
    state: State<Id>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum State<Id> {
    Listing,
    /// `ahead` is never empty. With `has_more`, others were listed ahead of those.
    Waiting {
        ahead: Vec<Rival<Id>>,
        has_more: bool,
    },
    Granted,
}

impl<Id: PartialEq, const KEPT: usize> Waiter<Id, KEPT> {
    pub(crate) fn new(role: Role) -> Self {
        Self { is_reader: role == Role::Reader, state: State::Listing }
    }

    pub(crate) fn step(&mut self, event: Event<Id>) -> Next<'_, Id> {
        self.state = match (std::mem::replace(&mut self.state, State::Listing), event) {
            (State::Listing, Event::Listed(mut rivals)) => {
                let ahead = rivals.split_off(rivals.len().saturating_sub(KEPT));
                State::behind(ahead, !rivals.is_empty())
            }
            (State::Waiting { ahead, has_more }, Event::Left(id, how)) => {
                match ahead.iter().position(|rival| rival.id == id) {
                    Some(at) => self.without(ahead, has_more, at, how),
                    None => State::Waiting { ahead, has_more },
                }
            }
            (state, _) => state,
        };
        self.next()
    }

    pub(crate) fn next(&self) -> Next<'_, Id> {
        match &self.state {
            State::Listing => Next::List,
            State::Waiting { ahead, .. } => Next::Watch(&ahead[first_watched(ahead)..]),
            State::Granted => Next::Granted,
        }
    }

    /// The rivals that may still be ahead, if all of them are known.
    pub(crate) fn ahead(&self) -> Option<&[Rival<Id>]> {
        match &self.state {
            State::Waiting { ahead, has_more: false } => Some(ahead),
            State::Granted => Some(&[]),
            _ => None,
        }
    }

    fn without(
        &self,
        mut ahead: Vec<Rival<Id>>,
        has_more: bool,
        at: usize,
        how: Departure,
    ) -> State<Id> {
        if how == Departure::HandedOverFromFront {
            return State::behind(ahead.split_off(at + 1), false);
        }
        // One listing tells of all these, where watches would find them gone one by one.
        let has_unwatched = ahead[..first_watched(&ahead)].iter().any(|rival| !rival.is_sibling);
        let may_have_downgraded = matches!(
            (ahead.remove(at).role, how),
            (Role::AnnouncingWriter | Role::SilentWriter, Departure::Deleted)
                | (Role::SilentWriter, Departure::DeletedUnwritten)
        );
        if has_more || has_unwatched || (may_have_downgraded && !self.is_reader) {
            return State::Listing;
        }
        State::behind(ahead, false)
    }
}

impl<Id> State<Id> {
    fn behind(ahead: Vec<Rival<Id>>, has_more: bool) -> Self {
        if ahead.is_empty() { Self::Granted } else { Self::Waiting { ahead, has_more } }
    }
}

fn first_watched<Id>(ahead: &[Rival<Id>]) -> usize {
    let watched = match ahead.iter().rev().take_while(|rival| rival.role == Role::Reader).count() {
        // A sibling says whether it has got to the front, so there is no need for one more.
        0 if ahead.last().is_some_and(|rival| rival.is_sibling) => 1,
        readers => (readers + 1).clamp(2, MOST_WATCHED),
    };
    ahead.len().saturating_sub(watched)
}
