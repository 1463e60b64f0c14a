//! A node that is made again whenever it goes. This is the owner's handle: it publishes the desired
//! state, and reads what the [`NodeTask`] has made of it on the server.

use std::time::Duration;

use tokio::sync::watch;
use tokio::task::JoinHandle;
use zk_recipes_core::recipe::{encode, spawn, until_acknowledged, until_removed};
use zk_recipes_core::{Client, Encode, Error, ErrorKind, Result};

use crate::node_task::{Actual, Desired, Kind, NodeTask};

/// The TTL is renewed at half its length, which must leave time for a request.
const SHORTEST_TTL: Duration = Duration::from_millis(100);

/// Keeps a node on the server until this value is dropped, and creates it again after an expiry or a
/// deletion. The name is Curator's: the node itself is ephemeral, or has a TTL.
///
/// ```
/// use zk_recipes_discovery::PersistentNode;
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_recipes_testkit::TestServer::start().await?;
/// # let client = zk_recipes_core::Client::connect(server.connect_string()).await?;
/// let node = PersistentNode::ephemeral(&client, "/brokers/ids/1", "starting")?;
/// node.ready().await?;
///
/// node.set("serving").await?;
/// assert_eq!(client.get("/brokers/ids/1").await?.value, "serving");
/// node.remove().await?;
/// # Ok(()) }
/// ```
///
/// A disconnect leaves the node alone. While another session has an ephemeral node at the path, such
/// as this program's last run, it waits for that to go. An ephemeral node that this client made with a
/// plain `create` is taken over. Its calls are cancel-safe. It is no lock: it has no lease.
///
/// # On the server
///
/// The node, under container parents unless the client is a view [with persistent ones](Client::with_persistent_parents). A TTL node has a child `touch`, as with Curator's
/// `PersistentTtlNode`.
#[derive(Debug)]
#[must_use = "dropping it stops keeping the node"]
#[doc(alias = "PersistentEphemeralNode", alias = "PersistentTtlNode")]
pub struct PersistentNode {
    client: Client,
    path: String,
    desired: watch::Sender<Desired>,
    actual: watch::Receiver<Actual>,
    task: JoinHandle<Result<()>>,
}

impl PersistentNode {
    /// Starts to keep an ephemeral node, which goes when this value is dropped or the process dies.
    ///
    /// # Errors
    ///
    /// `InvalidInput`, `BadData` or `TooLarge`.
    pub fn ephemeral(client: &Client, path: impl AsRef<str>, value: impl Encode) -> Result<Self> {
        Self::start(client, path.as_ref().to_owned(), value, Kind::Ephemeral)
    }

    /// Starts to keep an ephemeral node at `prefix` and a number, as HiveServer2 and serversets register
    /// with `/hiveserver2/serverUri=host:10000;sequence=` or `/service/member_`. Each time that it is
    /// made again it gets a new number, which [`actual_path`](Self::actual_path) shows.
    ///
    /// In an ensemble with observers, a create that is held up between servers past a reconnect can
    /// leave a second node until the session ends.
    ///
    /// # Errors
    ///
    /// `InvalidInput`, also for a `prefix` that ends in `/`, `BadData` or `TooLarge`.
    pub fn sequential(
        client: &Client,
        prefix: impl AsRef<str>,
        value: impl Encode,
    ) -> Result<Self> {
        Self::start(client, prefix.as_ref().to_owned(), value, Kind::Sequential)
    }

    /// Starts to keep a node that outlasts sessions and restarts, and goes about `ttl` after this value
    /// is dropped or the process dies. It has no owner, so it takes over any node there but an
    /// ephemeral one.
    ///
    /// It needs ZooKeeper 3.5.3 with `extendedTypesEnabled`, or [`ready`](Self::ready) fails. Servers
    /// look for expired nodes once a minute by default.
    ///
    /// # Errors
    ///
    /// `InvalidInput`, also for a `ttl` under 100 ms, `BadData` or `TooLarge`.
    pub fn with_ttl(
        client: &Client,
        path: impl AsRef<str>,
        value: impl Encode,
        ttl: Duration,
    ) -> Result<Self> {
        if ttl < SHORTEST_TTL {
            return Err(Error::new(ErrorKind::InvalidInput, "keep", path.as_ref())
                .because("the TTL is under 100 ms"));
        }
        Self::start(client, path.as_ref().to_owned(), value, Kind::Ttl(ttl))
    }

    fn start(client: &Client, path: String, value: impl Encode, kind: Kind) -> Result<Self> {
        let data = encode(client, &path, value)?;
        let desired = watch::Sender::new(Desired { data, revision: 0, remove: false });
        let (publisher, actual) = watch::channel(Actual::default());
        let task = NodeTask {
            client: client.clone(),
            path: path.clone(),
            kind,
            desired: desired.subscribe(),
            actual: publisher,
        };
        Ok(Self { client: client.clone(), path, desired, actual, task: spawn(client, task.run()) })
    }

    /// The path or prefix that it was given.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// Where the node is while it [is present](Self::is_present), with its number if it has one.
    #[doc(alias = "getActualPath")]
    pub fn actual_path(&self) -> Option<String> {
        let path =
            || self.actual.borrow().numbered_path.clone().unwrap_or_else(|| self.path.clone());
        self.is_present().then(path)
    }

    /// Whether the node is there, as far as this client knows.
    pub fn is_present(&self) -> bool {
        // The channel closes when the task is dropped with its runtime, and nothing keeps the node then.
        self.actual.has_changed().is_ok() && self.actual.borrow().is_present
    }

    /// Waits until the node is there with the latest value, however long ZooKeeper is away.
    ///
    /// # Errors
    ///
    /// `Closed`, or the server's refusal, such as `NotAuthorized`. `Conflict` if a persistent node is in
    /// an ephemeral one's way, or another recipe of this client owns the path.
    ///
    /// After a refusal that an operator can mend, such as an ACL's, it goes on trying in the background,
    /// at least every 30 s. Each further call tries at once.
    #[doc(alias = "waitForInitialCreate")]
    pub async fn ready(&self) -> Result<()> {
        // An earlier refusal may no longer hold, and a new revision makes the task try again.
        if self.actual.borrow().is_refused(self.desired.borrow().revision) {
            self.desired.send_modify(|desired| desired.revision += 1);
        }
        let (wanted, mut actual) = (self.desired.borrow().revision, self.actual.clone());
        let answer = actual.wait_for(|actual| actual.outcome(wanted).is_some()).await;
        let outcome = answer.ok().and_then(|actual| actual.outcome(wanted));
        match outcome {
            Some(Err(refusal)) => Err(refusal),
            Some(Ok(())) if self.actual.has_changed().is_ok() => Ok(()),
            _ => Err(Error::new(ErrorKind::Closed, "keep", &self.path)),
        }
    }

    /// Changes the value, and waits until it is stored. Once polled, the change goes ahead even if the
    /// future is dropped.
    ///
    /// # Errors
    ///
    /// `BadData` or `TooLarge`, which keep the old value, and those of [`ready`](Self::ready).
    /// `OutcomeUnknown` if an outage [lasts too long](until_acknowledged); the value is stored when that ends.
    pub async fn set(&self, value: impl Encode) -> Result<()> {
        self.set_desired(value)?;
        self.stored().await
    }

    pub(crate) async fn stored(&self) -> Result<()> {
        until_acknowledged(&self.client, "update", &self.path, self.ready()).await
    }

    pub(crate) fn set_desired(&self, value: impl Encode) -> Result<()> {
        let data = encode(&self.client, &self.path, value)?;
        self.desired
            .send_modify(|desired| (desired.data, desired.revision) = (data, desired.revision + 1));
        Ok(())
    }

    /// Deletes the node, and waits for that.
    ///
    /// # Errors
    ///
    /// `NotAuthorized`, or `OutcomeUnknown` if an outage [lasts too long](until_acknowledged). For a TTL node also
    /// `Unavailable` or `Closed`. After any of them the node may stay until it or its session expires.
    #[doc(alias = "close")]
    pub async fn remove(self) -> Result<()> {
        self.desired.send_modify(|desired| desired.remove = true);
        let removal = async { self.task.await.unwrap_or(Ok(())) };
        until_removed(&self.client, "remove", &self.path, removal).await
    }
}
