//! An election for one fixed node, with a record of whether the last active stepped down.
//!
//! Every active has the same node path, so that node cannot fence an old active's transactions. Each takeover
//! therefore raises the version of an epoch node, and an active's transactions require its own version.

use std::ops::Deref;

use zk_recipes_core::recipe::{IfTaken, OwnedNode, Session, run_again, unless};
use zk_recipes_core::{Client, Error, ErrorKind, Guard, Hold, Result, Transaction};

use crate::candidate::Candidate;

const OPERATION: &str = "stand by for";

/// The election of HDFS NameNodes and Kafka controllers: whoever creates one node is active, and
/// learns whether its predecessor stepped down cleanly.
///
/// ```
/// use zk_recipes_leader::ActiveStandby;
///
/// # async fn power_off(_: &str) {} async fn serve() {}
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_recipes_testkit::TestServer::start().await?;
/// # let client = zk_recipes_core::Client::connect(server.connect_string()).await?;
/// let pair = ActiveStandby::new(&client, "/namenode/active", "nn-1");
///
/// let takeover = pair.stand_by().await?;
/// if let Some(predecessor) = takeover.unclean_predecessor() {
///     power_off(predecessor).await;
/// }
/// let active = takeover.activate().await?;
/// active.while_held(serve()).await?;
/// active.step_down().await?;
/// # Ok(()) }
/// ```
///
/// It rides out disconnects, tells of a loss in time and is cancel-safe, as
/// [every election](crate#what-every-election-promises) is. It is not fair, and every standby wakes at
/// a failover, so it suits a handful of them.
///
/// # On the server
///
/// `<path>` is ephemeral and holds the active's id. Two persistent nodes stay beside it:
/// `<path>-breadcrumb` holds the id of an active that has not stepped down, or nothing, and the version
/// of `<path>-epoch` rises with each takeover and fences transactions.
#[derive(Clone, Debug)]
#[must_use = "it does nothing until it stands by"]
#[doc(alias = "ActiveStandbyElector")]
pub struct ActiveStandby(Candidate);

/// An [`ActiveStandby`] that has won, and may have to fence its predecessor before it serves. It has
/// all the methods of its [`Hold`].
///
/// If it is dropped or lost, the next winner is told of the same predecessor.
#[derive(Debug)]
#[must_use = "dropping it lets another take over"]
pub struct Takeover {
    active: Active,
    id: String,
    predecessor: String,
}

/// The active of an [`ActiveStandby`]. It has all the methods of its [`Hold`].
///
/// Dropping it hands over too, but counts as unclean.
#[derive(Debug)]
#[must_use = "dropping it lets another take over"]
pub struct Active {
    guard: Guard,
    breadcrumb: String,
}

impl ActiveStandby {
    /// The election at `path`, in which others know this candidate as `id`.
    pub fn new(client: &Client, path: impl AsRef<str>, id: impl Into<String>) -> Self {
        Self(Candidate::new(client, path.as_ref().to_owned(), id.into(), "active_standby"))
    }

    /// Ends each term at the first disconnect, and not only when its lease does.
    pub fn end_on_disconnect(self) -> Self {
        Self(self.0.end_on_disconnect())
    }

    /// Waits until this candidate has won.
    ///
    /// # Errors
    ///
    /// `InvalidInput` for a bad path or an empty id, and `Conflict` if the node at the path is not
    /// ephemeral.
    pub async fn stand_by(&self) -> Result<Takeover> {
        let Candidate { client, path, id, .. } = &self.0;
        if id.is_empty() {
            return Err(
                Error::new(ErrorKind::InvalidInput, OPERATION, path).because("the id is empty")
            );
        }
        let attempt = |session, if_taken| {
            let pair = self.clone();
            async move {
                // An attempt reads before each write, so the next one can follow a write of unknown outcome.
                unless(ErrorKind::OutcomeUnknown, pair.take_over(session, if_taken).await)?
                    .ok_or_else(|| pair.lost())
            }
        };
        client.contend(OPERATION, path, attempt).await
    }

    /// The id of the candidate that has won, if any has.
    pub async fn active_id(&self) -> Result<Option<String>> {
        Ok(unless(ErrorKind::NoNode, self.0.client.get_as(&self.0.path).await)?
            .map(|node| node.value))
    }

    async fn take_over(&self, session: Session, if_taken: IfTaken) -> Result<Option<Takeover>> {
        let (Candidate { path, id, options, .. }, client) = (&self.0, session.client());
        let (breadcrumb, epoch) = (format!("{path}-breadcrumb"), format!("{path}-epoch"));
        let node = match if_taken {
            IfTaken::Wait => Some(session.claim(path, id).await?),
            IfTaken::GiveUp => session.try_claim(path, id).await?,
        };
        let Some(mut node) = node else { return Ok(None) };
        for record in [&breadcrumb, &epoch] {
            if client.exists(record).await?.is_none() {
                unless(ErrorKind::NodeExists, client.create(record, "").await)?;
            }
        }
        let version = self.raise_epoch(&mut node, &epoch).await?;
        // The predecessor's transactions fail from here on, so its breadcrumb cannot change.
        let predecessor =
            String::from_utf8_lossy(&client.get(&breadcrumb).await?.value).into_owned();
        if !node.is_present().await? {
            return Err(self.lost());
        }
        let guard = Guard::confirm([node], options.clone().fenced_by(epoch, version)).await?;
        self.0.log_elected(&guard);
        Ok(Some(Takeover { active: Active { guard, breadcrumb }, id: id.clone(), predecessor }))
    }

    /// Gives the epoch's new version. The write requires a version that was read while this candidate
    /// had the node, so if it arrives late it cannot fence out a successor.
    async fn raise_epoch(&self, node: &mut OwnedNode, epoch: &str) -> Result<i32> {
        let client = node.session().client().clone();
        loop {
            let seen = client.get(epoch).await?.stat.version;
            if !node.is_present().await? {
                return Err(self.lost());
            }
            let raised = client.set(epoch, &self.0.id).if_version(seen).await;
            let raised = unless(ErrorKind::OutcomeUnknown, unless(ErrorKind::BadVersion, raised))?;
            if let Some(stat) = raised.flatten() {
                return Ok(stat.version);
            }
        }
    }

    fn lost(&self) -> Error {
        run_again(Error::new(ErrorKind::HoldLost, OPERATION, &self.0.path))
    }
}

impl Takeover {
    zk_recipes_core::forbid_clone!();

    /// The id of the last active, if it did not step down. It may be this candidate's own.
    pub fn unclean_predecessor(&self) -> Option<&str> {
        Some(self.predecessor.as_str()).filter(|id| !id.is_empty())
    }

    /// Records that any fencing is done, and that this candidate is now the one to fence.
    ///
    /// # Errors
    ///
    /// `HoldLost`, or `OutcomeUnknown` if it was lost before the reply came. Stand by again after either.
    pub async fn activate(self) -> Result<Active> {
        self.active.leave_breadcrumb(&self.id).await.map(|()| self.active)
    }
}

impl Active {
    zk_recipes_core::forbid_clone!();

    /// Records a clean end and hands over. Stop serving first.
    ///
    /// # Errors
    ///
    /// `HoldLost` or `OutcomeUnknown`, after which the next active may be told to fence this one.
    pub async fn step_down(self) -> Result<()> {
        self.leave_breadcrumb("").await?;
        self.guard.release().await
    }

    async fn leave_breadcrumb(&self, id: &str) -> Result<()> {
        // A repeat is harmless: it is fenced by the epoch, so no successor's write can lie between.
        self.commit(Transaction::new().set(&self.breadcrumb, id).idempotent()).await.map(drop)
    }
}

impl Deref for Takeover {
    type Target = Hold;

    fn deref(&self) -> &Hold {
        &self.active
    }
}

impl Deref for Active {
    type Target = Hold;

    fn deref(&self) -> &Hold {
        &self.guard
    }
}
