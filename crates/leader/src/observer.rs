//! Reads an election without standing in it. The candidates are a mutex's contenders. Nothing can join
//! ahead of one, so a leader that is still there still leads, and a change needs a read of one node only.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::stream;
use zk_recipes_core::internal::lock;
use zk_recipes_core::recipe::unless;
use zk_recipes_core::{Client, ErrorKind, Node, Result, Updates, Watch, WatchEvent, path};
use zk_recipes_lock::{Contender, Mutex};

/// Shows who leads a [`LeaderLatch`](crate::LeaderLatch) or [`LeaderSelector`](crate::LeaderSelector),
/// in Rust or Java, without standing for election.
///
/// ```
/// use zk_recipes_leader::{LeaderLatch, LeaderObserver};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_recipes_testkit::TestServer::start().await?;
/// # let client = zk_recipes_core::Client::connect(server.connect_string()).await?;
/// let candidacy = LeaderLatch::new(&client, "/scheduler", "web-1").join()?;
/// candidacy.leadership().await?;
///
/// let observer = LeaderObserver::new(&client, "/scheduler");
/// assert_eq!(observer.leader().await?.unwrap().identity, "web-1");
/// # Ok(()) }
/// ```
///
/// What it shows is for routing and display: a leader that is cut off loses its term some seconds before
/// its node goes. Its calls are cancel-safe, and only a transfer writes to the server.
#[derive(Clone, Debug)]
#[doc(alias = "getLeader", alias = "getParticipants")]
pub struct LeaderObserver {
    client: Client,
    line: Mutex,
    /// The node of the leader that was last seen.
    last_leader: Arc<std::sync::Mutex<Option<Contender>>>,
}

/// The candidates of an election at one time.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Election {
    /// The leader, and then those who would follow it. Each one's `identity` is its id.
    pub participants: Vec<Contender>,
    /// False while ZooKeeper is out of reach, when the participants are the last known.
    pub is_live: bool,
}

impl Election {
    /// The first participant.
    pub fn leader(&self) -> Option<&Contender> {
        self.participants.first()
    }
}

impl LeaderObserver {
    /// Observes the election at `path`.
    pub fn new(client: &Client, path: impl AsRef<str>) -> Self {
        Self { client: client.clone(), line: Mutex::new(client, path), last_leader: Arc::default() }
    }

    /// The leader, if there is any candidate. It reads the leader's node and no other candidate's.
    pub async fn leader(&self) -> Result<Option<Contender>> {
        let last_leader = || lock(&self.last_leader);
        let last = last_leader().clone();
        if let Some(last) = last
            && let Some(node) = unless(ErrorKind::NoNode, self.client.get(&last.node).await)?
            && node.stat.czxid == last.stat.czxid
        {
            return Ok(
                Contender::line_up(Vec::from_iter(Contender::from_node(last.node, &node))).pop()
            );
        }
        let leader = self.line.holder().await?;
        last_leader().clone_from(&leader);
        Ok(leader)
    }

    /// The leader, and then those who would follow it.
    pub async fn participants(&self) -> Result<Vec<Contender>> {
        self.line.contenders().await
    }

    /// Like [`Candidacy::transfer_to`](crate::Candidacy::transfer_to), from outside. The leader's term ends as if it were lost:
    /// the successor waits until its [`Term`](crate::Term) values are dropped, for up to a session timeout. A leader that is
    /// Curator's, or a selector, does not agree, which gives `Timeout`.
    pub async fn transfer_to(&self, id: &str) -> Result<()> {
        crate::transfer::ask(&self.client, self.line.path(), id, None).await
    }

    /// The election now, and after each change, through disconnects and expiry. A slow reader sees
    /// changes merged. The stream ends when the client closes.
    ///
    /// # Errors
    ///
    /// `InvalidInput` for a bad path. An item is an error if the election may not be read.
    pub fn changes(&self) -> Result<Updates<Result<Election>>> {
        let watch = self.client.watch_children(self.line.path())?;
        let (path, candidates) = (self.line.path().to_owned(), BTreeMap::new());
        let changes = Changes { path, watch, candidates, due: Due::Nothing, reported: None };
        Ok(Updates::new(stream::unfold(changes, async |mut changes| {
            Some((changes.next().await?, changes))
        })))
    }
}

/// The state behind [`LeaderObserver::changes`].
struct Changes {
    path: String,
    watch: Watch,
    /// By the paths of their nodes.
    candidates: BTreeMap<String, Contender>,
    due: Due,
    reported: Option<Election>,
}

/// What has to be read.
enum Due {
    /// The watch is not live, so reading would be in vain.
    Nothing,
    Everything,
    Nodes(BTreeSet<String>),
}

impl Changes {
    async fn next(&mut self) -> Option<Result<Election>> {
        loop {
            let first = self.watch.next().await?;
            for event in std::iter::once(first).chain(std::iter::from_fn(|| self.watch.try_next()))
            {
                match (event, &mut self.due) {
                    (WatchEvent::Live, _) => self.due = Due::Everything,
                    (WatchEvent::Stale, _) => self.due = Due::Nothing,
                    (
                        WatchEvent::Created(node)
                        | WatchEvent::Changed(node)
                        | WatchEvent::Deleted(node),
                        Due::Nodes(nodes),
                    ) if node != self.path => drop(nodes.insert(node)),
                    _ => {}
                }
            }
            let election = match self.read().await {
                Ok(true) => {
                    let participants =
                        Contender::line_up(self.candidates.values().cloned().collect());
                    Election { participants, is_live: true }
                }
                Err(error) if error.kind() == ErrorKind::Closed => return None,
                Err(error) if error.kind() != ErrorKind::Unavailable => {
                    self.due = Due::Everything;
                    return Some(Err(error));
                }
                _ => Election { is_live: false, ..self.reported.clone().unwrap_or_default() },
            };
            if self.reported.as_ref() != Some(&election) {
                return Some(Ok(self.reported.insert(election).clone()));
            }
        }
    }

    /// Reads what is due, and says whether the candidates are up to date.
    async fn read(&mut self) -> Result<bool> {
        let (reader, mut failure) = (self.watch.reader(), None);
        let nodes = match std::mem::replace(&mut self.due, Due::Nothing) {
            Due::Nothing => return Ok(false),
            Due::Nodes(nodes) => nodes.into_iter().collect(),
            Due::Everything => {
                let mut listing = Ok(Vec::new());
                reader.children_many(vec![self.path.clone()], |_, names| listing = names).await?;
                self.candidates.clear();
                let names = unless(ErrorKind::NoNode, listing)?.unwrap_or_default();
                names.iter().map(|name| path::join(&self.path, name)).collect()
            }
        };
        let note = |node: String, read: Result<Node>| {
            self.candidates.remove(&node);
            match unless(ErrorKind::NoNode, read) {
                Ok(found) => {
                    let candidate =
                        found.and_then(|found| Contender::from_node(node.clone(), &found));
                    self.candidates.extend(candidate.map(|candidate| (node, candidate)));
                }
                // Other data may be kept under the path, and only a numbered node can be a candidate.
                Err(error) if node.ends_with(|last: char| last.is_ascii_digit()) => {
                    failure = Some(error)
                }
                Err(_) => {}
            }
        };
        reader.get_many(nodes, note).await?;
        self.due = Due::Nodes(BTreeSet::new());
        failure.map_or(Ok(true), Err)
    }
}
