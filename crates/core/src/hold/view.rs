//! The view of a hold that work relies on: whether it still stands, and its token.

use std::fmt;
use std::future::poll_fn;
use std::marker::PhantomData;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use super::Session;
use super::state::SharedState;
use crate::types::{Error, ErrorKind, LossReason, Result, path};

/// Marks a [`Hold`] that nobody shares. It has a fencing token.
#[derive(Debug)]
pub enum Exclusive {}

/// Marks a [`Hold`] that others may have at the same time, such as a read lock or a permit.
#[derive(Debug)]
pub enum Shared {}

/// Marks a [`Hold`] on several exclusive locks, each with its own fencing token.
#[derive(Debug)]
pub enum Multiple {}

/// A number that is higher for each later holder of the same lock or leadership.
///
/// Send it with each write to another system, and have that system refuse any token below the highest
/// that it has seen. Tokens start again if the cluster's data is wiped.
///
/// As text, and with the `serde` feature, it is a plain decimal number.
///
/// ```
/// use zk_recipes_core::FencingToken;
///
/// let highest_seen: FencingToken = "4294967301\n".parse()?;
/// assert!(FencingToken::from(4294967300) < highest_seen);
/// # Ok::<_, zk_recipes_core::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(transparent))]
pub struct FencingToken(i64);

impl FencingToken {
    /// The number, which is the zxid that created the holder's node.
    pub fn get(self) -> i64 {
        self.0
    }
}

impl From<i64> for FencingToken {
    fn from(number: i64) -> Self {
        Self(number)
    }
}

/// Reads what `Display` writes, and ignores white space around it.
impl std::str::FromStr for FencingToken {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        text.trim().parse().map(Self).map_err(|_| {
            Error::new(ErrorKind::InvalidInput, "parse a fencing token", "")
                .because(format!("{text:?} is not a decimal number of 64 bits"))
        })
    }
}

impl fmt::Display for FencingToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Whether a [`Hold`] is still held, and whether it is connected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HoldState {
    /// Held, and connected.
    Held,
    /// Disconnected, but still held: the lease has time left.
    Suspended,
    /// No longer held. This is final.
    Lost(LossReason),
}

/// A view of a lock, permit or leadership, to clone into the tasks that rely on it. Only its
/// [`Guard`](crate::Guard) releases it.
///
/// A hold rests on a lease: the time for which its session is proved to live, which the client extends
/// in the background. So it rides out a short disconnect, and ends before ZooKeeper can expire the
/// session and grant a rival.
pub struct Hold<K = Exclusive> {
    pub(super) state: Arc<SharedState>,
    pub(super) kind: PhantomData<fn() -> K>,
}

impl Hold<Exclusive> {
    /// The token that lets other systems refuse this holder once there is a later one.
    pub fn fencing_token(&self) -> FencingToken {
        FencingToken(self.state.nodes.first().map_or(0, |(_, czxid)| *czxid))
    }
}

impl Hold<Multiple> {
    /// The fencing token of the lock at `path`, if that is one of them.
    pub fn fencing_token(&self, path: impl AsRef<str>) -> Option<FencingToken> {
        let path = path.as_ref();
        let (_, czxid) = self.state.nodes.iter().find(|(node, _)| path::split(node).0 == path)?;
        Some(FencingToken(*czxid))
    }
}

impl<K> Hold<K> {
    /// Whether it is still held. This reads the clock and sends nothing, so it is cheap, and right
    /// even straight after the process was frozen.
    pub fn is_held(&self) -> bool {
        self.state.remaining().is_ok()
    }

    /// Like [`is_held`](Self::is_held), in more detail.
    pub fn state(&self) -> HoldState {
        match self.state.remaining() {
            Err(reason) => HoldState::Lost(reason),
            Ok(_) if self.session().connection_now().is_some() => HoldState::Held,
            Ok(_) => HoldState::Suspended,
        }
    }

    /// How long it stays held if the servers are never heard from again. Zero once it is lost.
    pub fn lease_remaining(&self) -> Duration {
        self.state.remaining().unwrap_or_default()
    }

    /// Waits until it is no longer held.
    pub async fn lost(&self) -> LossReason {
        self.state.ending(Duration::ZERO).await.unwrap_or(LossReason::LeaseLapsed)
    }

    /// Like [`lost`](Self::lost), but returns early if only `margin` of the lease is left, for work
    /// that needs time to stop. On a healthy connection at least a fifth of the session timeout is left.
    pub async fn ending(&self, margin: Duration) {
        self.state.ending(margin).await;
    }

    /// Runs the future `work`, and drops it if the hold is lost. The lease is checked before each poll.
    /// Threads and tasks that it started go on: give them a clone of the hold.
    ///
    /// # Errors
    ///
    /// [`HoldLost`](ErrorKind::HoldLost), with the reason.
    pub async fn while_held<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        let (mut lost, mut work) = (pin!(self.lost()), pin!(work));
        let outcome = poll_fn(|cx| {
            if let Poll::Ready(reason) = lost.as_mut().poll(cx) {
                return Poll::Ready(Err(reason));
            }
            self.state.remaining()?;
            work.as_mut().poll(cx).map(Ok)
        });
        outcome.await.map_err(|reason| self.error("hold", reason))
    }

    /// The session that owns its nodes.
    pub fn session(&self) -> &Session {
        &self.state.session
    }

    /// The paths of its nodes.
    pub fn nodes(&self) -> impl Iterator<Item = &str> {
        self.state.nodes.iter().map(|(path, _)| path.as_str())
    }

    pub(super) fn error(&self, operation: &'static str, reason: LossReason) -> Error {
        Error::new(ErrorKind::HoldLost, operation, self.state.path()).caused_by(reason)
    }
}

impl<K> Clone for Hold<K> {
    fn clone(&self) -> Self {
        Self { state: Arc::clone(&self.state), kind: PhantomData }
    }
}

impl<K> fmt::Debug for Hold<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hold")
            .field("node", &self.state.path())
            .field("state", &self.state())
            .finish()
    }
}
