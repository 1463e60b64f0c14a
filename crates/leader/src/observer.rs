//! Reads an election without standing in it. The candidates are a mutex's contenders, so this lists them as
//! the mutex does, and lists them again whenever a watch on their path reports a change.

use futures_util::stream;
use zk_recipes_core::recipe::unless;
use zk_recipes_core::{Client, ErrorKind, Result, Updates, Watch, WatchEvent};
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
/// What it shows is for routing and display: a leader that is cut off steps down some seconds before
/// its node goes. Its calls are cancel-safe, and it stores nothing on the server.
#[derive(Clone, Debug)]
#[doc(alias = "getLeader", alias = "getParticipants")]
pub struct LeaderObserver {
    client: Client,
    line: Mutex,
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
    pub fn new(client: &Client, path: impl Into<String>) -> Self {
        Self { client: client.clone(), line: Mutex::new(client, path) }
    }

    /// The leader, if anyone stands. It reads the leader's node and no other candidate's.
    pub async fn leader(&self) -> Result<Option<Contender>> {
        self.line.holder().await
    }

    /// The leader, and then those who would follow it.
    pub async fn participants(&self) -> Result<Vec<Contender>> {
        self.line.contenders().await
    }

    /// The election now, and after each change, through disconnects and expiry. A slow reader sees
    /// changes merged. The stream ends when the client closes.
    ///
    /// # Errors
    ///
    /// `InvalidInput` for a bad path. An item is an error if the election may not be read.
    pub fn changes(&self) -> Result<Updates<Result<Election>>> {
        let watch = self.client.watch_children(self.line.path())?;
        let changes = Changes {
            observer: self.clone(),
            watch,
            reported: None,
            is_live: false,
            must_read: false,
        };
        Ok(Updates::new(stream::unfold(changes, async |mut changes| {
            Some((changes.next().await?, changes))
        })))
    }
}

/// The state of one [`LeaderObserver::changes`] stream.
struct Changes {
    observer: LeaderObserver,
    watch: Watch,
    reported: Option<Election>,
    is_live: bool,
    /// Whether to read again without waiting for an event.
    must_read: bool,
}

impl Changes {
    async fn next(&mut self) -> Option<Result<Election>> {
        loop {
            let first = if std::mem::take(&mut self.must_read) {
                None
            } else {
                Some(self.watch.next().await?)
            };
            for event in first.into_iter().chain(std::iter::from_fn(|| self.watch.try_next())) {
                self.is_live = event != WatchEvent::Stale;
            }
            let stale = Election { is_live: false, ..self.reported.clone().unwrap_or_default() };
            let election = match self.read().await {
                Ok(Some(participants)) => Election { participants, is_live: true },
                Ok(None) => stale,
                Err(error) if error.kind() == ErrorKind::Closed => return None,
                Err(error) => return Some(Err(error)),
            };
            if self.reported.as_ref() != Some(&election) {
                return Some(Ok(self.reported.insert(election).clone()));
            }
        }
    }

    /// `None` if ZooKeeper is out of reach. The watch learns that before the read gives up, so both are
    /// waited for.
    async fn read(&mut self) -> Result<Option<Vec<Contender>>> {
        let mut reading = std::pin::pin!(self.observer.participants());
        while self.is_live {
            tokio::select! {
                biased;
                read = &mut reading => {
                    let read = unless(ErrorKind::Unavailable, read)?;
                    self.must_read |= read.is_none();
                    return Ok(read);
                }
                event = self.watch.next() => {
                    self.is_live = event.is_some_and(|event| event != WatchEvent::Stale);
                    self.must_read = self.is_live;
                }
            }
        }
        Ok(None)
    }
}
