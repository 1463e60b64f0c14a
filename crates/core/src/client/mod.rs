//! The [`Client`]: its options, and its calls that read and write nodes.
//!
//! A call checks its input, puts the namespace before its path, and then makes tries on whichever
//! connection is up. [`Attempts`] decides whether a failed try is followed by another.

mod acls;
mod attempts;
mod builder;
mod bulk;
mod bulk_reads;
mod combiner;
mod config;
mod create;
mod creation;
mod delete;
mod delete_tree;
mod namespace;
mod new_node;
mod options;
mod read;
mod scope;
mod set;
mod subtree;
mod swap;
mod transaction;
mod update;
mod view;
mod watch_session;

use std::borrow::Cow;
use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::{FutureExt, stream};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

pub(crate) use self::attempts::Attempts;
pub use self::builder::ClientBuilder;
pub(crate) use self::bulk::read_all;
pub(crate) use self::config::Config;
pub use self::create::{Create, Created};
pub(crate) use self::creation::{Creation, Made, Mark, find, find_own};
pub use self::delete::Delete;
pub(crate) use self::new_node::{NewNode, Parents, reap_stand_ins};
pub use self::options::ClientOptions;
pub use self::scope::{AnySession, OneSession, Scope};
pub use self::set::Set;
pub(crate) use self::subtree::Walk;
pub use self::subtree::{Subtree, SubtreeNode};
pub(crate) use self::transaction::Prepared;
pub use self::transaction::Transaction;
use self::view::View;
use self::watch_session::WatchSession;
use crate::session::{Local, Locals, Role, Status, Supervisor};
use crate::transport::Runtime;
use crate::types::{ConnectionState, Error, ErrorKind, Health, Result, Updates};

/// How long releases in the background may hold up what should come after them.
const TIME_TO_RELEASE: Duration = Duration::from_secs(1);

/// A handle on a ZooKeeper cluster that lasts for the life of the program.
///
/// It reconnects, and replaces an expired session, by itself. Clones are cheap and share one
/// session, on which the calls of any number of tasks are pipelined, and merged into few requests. The
/// [crate's front page](crate) has an example.
///
/// Reads are retried. A write is applied, refused, or reported as
/// [`OutcomeUnknown`](ErrorKind::OutcomeUnknown), and is never sent twice unless you say that it may
/// be. A plain write whose future is dropped may still be applied.
///
/// You need not name the type parameter. It is there for the [`OneSession`] client that a recipe's
/// [`Session`](crate::recipe::Session) has.
#[derive(Clone)]
#[doc(alias = "CuratorFramework", alias = "KazooClient", alias = "ZooKeeper")]
pub struct Client<S = AnySession> {
    shared: Arc<Shared>,
    pub(crate) scope: S,
}

/// What all clones of a client share, whatever their scope.
struct Shared {
    config: Config,
    sessions: Arc<Sessions>,
    view: Option<View>,
    combiners: combiner::Combiners,
    locals: Locals,
}

/// What a client shares with its views.
struct Sessions {
    main: Supervisor,
    watches: OnceLock<WatchSession>,
    locals: Locals,
    /// See [`Client::release_in_background`].
    releases: TaskTracker,
    closing: CancellationToken,
    _close_when_dropped: DropGuard,
}

impl Shared {
    fn new(config: Config, sessions: Arc<Sessions>, view: Option<View>) -> Self {
        Self { config, sessions, view, combiners: Default::default(), locals: Locals::default() }
    }

    fn into_client(self) -> Client {
        Client { shared: Arc::new(self), scope: AnySession }
    }

    fn health(&self) -> Health {
        let main = self.sessions.main.status.health();
        if self.view.as_ref().is_some_and(|view| view.closing.is_cancelled()) {
            return Health { state: ConnectionState::Closed, problem: None, ..main };
        }
        let watches = self.sessions.watches.get().map(|watches| watches.status().health());
        watches.filter(|watches| main.is_ready() && !watches.is_ready()).unwrap_or(main)
    }
}

impl Client {
    /// Connects with the default options to hosts such as `zk1:2181,zk2:2181/shop`.
    ///
    /// # Errors
    ///
    /// As for [`ClientBuilder::connect`].
    pub async fn connect(hosts: impl AsRef<str>) -> Result<Self> {
        Self::builder().hosts(hosts).connect().await
    }

    /// Options for a client.
    pub fn builder() -> ClientBuilder {
        ClientBuilder::default()
    }

    async fn open(config: Config) -> Result<Self> {
        let closing = CancellationToken::new();
        let main = Supervisor::connect(&config.settings, closing.clone()).await?;
        let client = Self::new(config, main, closing);
        let config = client.config();
        let ensure = |connection| namespace::ensure(config, connection);
        Attempts::new(&client, namespace::OPERATION, &config.namespace).read(ensure).await?;
        Ok(client)
    }

    fn start(config: Config) -> Self {
        let (closing, copy) = (CancellationToken::new(), config.clone());
        let prepare = Box::new(move |connection| {
            let config = copy.clone();
            async move { namespace::ensure(&config, connection).await }.boxed()
        });
        let main = Supervisor::start_main(&config.settings, prepare, closing.clone());
        Self::new(config, main, closing)
    }

    fn new(config: Config, main: Supervisor, closing: CancellationToken) -> Self {
        let _close_when_dropped = closing.clone().drop_guard();
        // Only a closed tracker can be waited for, and it still takes new tasks.
        let releases = TaskTracker::new();
        releases.close();
        let (watches, locals) = (OnceLock::new(), Locals::default());
        let sessions = Sessions { main, watches, locals, releases, closing, _close_when_dropped };
        Shared::new(config, Arc::new(sessions), None).into_client()
    }
}

impl<S: Scope> Client<S> {
    /// Ends every hold, watch and call of this client and its clones, and frees its ephemeral nodes
    /// at once. Later calls fail with [`Closed`](ErrorKind::Closed).
    ///
    /// In an outage it waits until the client has been cut off for its connection timeout or its session
    /// timeout, whichever is shorter. The nodes then go when the session expires, and a warning and
    /// [`health`](Self::health) say so. Dropping the last clone, and all that was made from it, closes in
    /// the background.
    ///
    /// A [view](Client::scoped) leaves its session open, and waits up to a second for its recipes' nodes to go. An ephemeral
    /// node from a plain [`create`](Self::create) stays with the session.
    pub async fn close(&self) {
        self.finish_releases().await;
        if let Some(view) = &self.shared.view {
            view.closing.cancel();
            self.runtime().timeout(TIME_TO_RELEASE, view.until_nodes_are_gone()).await;
            return;
        }
        let Sessions { main, watches, closing, .. } = &*self.shared.sessions;
        self.status().end(Error::new(ErrorKind::Closed, "", ""));
        closing.cancel();
        main.finished().await;
        if let Some(watches) = watches.get() {
            watches.supervisor.finished().await;
        }
    }

    /// The state of the connection now.
    pub fn state(&self) -> ConnectionState {
        if self.is_closed_view() { ConnectionState::Closed } else { self.status().health().state }
    }

    /// The current state, and then every transition up to `Closed`. A reader that falls more than
    /// 1,024 transitions behind loses the oldest.
    pub fn states(&self) -> Updates<ConnectionState> {
        let states = self.status().states();
        let Some(closing) = self.view_closing().cloned() else { return states };
        Updates::new(stream::unfold(Some((states, closing)), async |open| {
            let (mut states, closing) = open?;
            let next = closing.run_until_cancelled(states.next()).await;
            let state = next.unwrap_or(Some(ConnectionState::Closed))?;
            Some((state, (state != ConnectionState::Closed).then_some((states, closing))))
        }))
    }

    /// How its connections stand, for a health page. It sends nothing.
    pub fn health(&self) -> Health {
        self.shared.health()
    }

    /// What locks and elections tell others about this client.
    pub fn identity(&self) -> &str {
        &self.config().identity
    }

    /// The path on the server that this client knows as `/`: its chroot, its namespace and a view's path together.
    pub fn namespace(&self) -> &str {
        Some(self.config().namespace.as_str()).filter(|path| !path.is_empty()).unwrap_or("/")
    }

    pub(crate) fn config(&self) -> &Config {
        &self.shared.config
    }

    pub(crate) fn runtime(&self) -> &Runtime {
        self.config().runtime()
    }

    /// The `T` that all users of this client share under `key`, which is made if nobody has it now.
    #[doc(hidden)]
    pub fn local<T: Default + Send + Sync>(&self, key: &str) -> Local<T> {
        self.shared.locals.find_or_make(key)
    }

    /// Like [`local`](Self::local), and shared with all of its views.
    #[doc(hidden)]
    pub fn local_of_all_views<T: Default + Send + Sync>(&self, key: &str) -> Local<T> {
        self.shared.sessions.locals.find_or_make(key)
    }

    /// The server's name for `path`, which is the same through every view.
    #[doc(hidden)]
    pub fn absolute<'a>(&self, path: &'a str) -> Cow<'a, str> {
        if self.config().namespace.is_empty() {
            path.into()
        } else {
            self.config().absolute(path).into()
        }
    }

    /// Whether both are one client, or views of one.
    #[doc(hidden)]
    pub fn shares_sessions_with<T>(&self, other: &Client<T>) -> bool {
        Arc::ptr_eq(&self.shared.sessions, &other.shared.sessions)
    }

    /// Runs a release that takes more than the removal of a node, for something that has been dropped.
    #[doc(hidden)]
    pub fn release_in_background(&self, release: impl Future<Output = ()> + Send + 'static) {
        self.runtime().spawn(self.shared.sessions.releases.track_future(release));
    }

    /// Gives those releases a moment to finish, before the client closes or a successor is let in.
    #[doc(hidden)]
    pub async fn finish_releases(&self) {
        let releases = &self.shared.sessions.releases;
        if !releases.is_empty() && self.state().is_connected() {
            self.runtime().timeout(TIME_TO_RELEASE, releases.wait()).await;
        }
    }

    /// Where the main session stands.
    pub(crate) fn status(&self) -> &Arc<Status> {
        &self.shared.sessions.main.status
    }

    /// The session for watches, which the first call of this opens.
    pub(crate) fn watch_session(&self) -> &WatchSession {
        let (config, Sessions { watches, closing, .. }) = (self.config(), &*self.shared.sessions);
        let start = || Supervisor::start(&config.settings, Role::Watches, closing.clone());
        watches.get_or_init(|| WatchSession::new(start()))
    }

    pub(crate) fn with_scope<T>(&self, scope: T) -> Client<T> {
        Client { shared: Arc::clone(&self.shared), scope }
    }
}

/// Clones of one client are equal. A view is another client.
impl<S, T> PartialEq<Client<T>> for Client<S> {
    fn eq(&self, other: &Client<T>) -> bool {
        Arc::ptr_eq(&self.shared, &other.shared)
    }
}

impl<S> Eq for Client<S> {}

impl<S> fmt::Debug for Client<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client")
            .field("hosts", &self.shared.config.settings.host_list())
            .field("namespace", &self.shared.config.namespace)
            .field("state", &self.shared.health().state)
            .finish_non_exhaustive()
    }
}
