//! Collects a client's options, and checks them before it connects.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;

use super::config::{AclProvider, Config, relative};
use super::{Client, ClientOptions};
use crate::session::{Lookups, Members, Settings};
#[cfg(feature = "tls")]
use crate::transport::Tls;
use crate::transport::{Runtime, Tcp, Transport};
use crate::types::{
    Acl, AuthId, CodecError, Credentials, Error, ErrorKind, Permission, Result, RetryPolicy,
    Source, hosts, path,
};

pub(super) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
pub(super) const DEFAULT_REQUEST_SIZE: usize = 0xf_ffff;
const SHORTEST_SESSION: Duration = Duration::from_millis(100);
const LONGEST_SESSION: Duration = Duration::from_secs(24 * 60 * 60);

/// Options for a [`Client`]. With the `serde` feature it can be deserialized, as [`ClientOptions`] are.
///
/// ```
/// use std::time::Duration;
/// use zk_recipes_core::{Client, Credentials};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_recipes_testkit::TestServer::start().await?;
/// # let hosts = server.connect_string();
/// let client = Client::builder()
///     .hosts(hosts)
///     .namespace("billing")
///     .session_timeout(Duration::from_secs(20))
///     .credentials(Credentials::digest("billing", "s3cret"))
///     .connect()
///     .await?;
/// # assert!(client.exists("/").await?.is_some()); Ok(()) }
/// ```
#[derive(Clone)]
#[must_use]
#[cfg_attr(feature = "serde", derive(serde::Deserialize), serde(try_from = "ClientOptions"))]
#[doc(alias = "CuratorFrameworkFactory")]
pub struct ClientBuilder {
    hosts: String,
    namespace: String,
    creates_namespace: bool,
    follows_ensemble: bool,
    compresses: bool,
    session_timeout: Duration,
    connection_timeout: Duration,
    retry_policy: RetryPolicy,
    credentials: Vec<Source<Credentials>>,
    #[cfg(feature = "tls")]
    tls: Option<Source<Tls>>,
    acl: Option<AclProvider>,
    max_request_size: usize,
    identity: Option<String>,
    transport: Option<Arc<dyn Transport>>,
}

impl Default for ClientBuilder {
    fn default() -> Self {
        Self {
            hosts: String::new(),
            namespace: String::new(),
            creates_namespace: true,
            follows_ensemble: false,
            compresses: false,
            session_timeout: DEFAULT_TIMEOUT,
            connection_timeout: DEFAULT_TIMEOUT,
            retry_policy: RetryPolicy::default(),
            credentials: Vec::new(),
            #[cfg(feature = "tls")]
            tls: None,
            acl: None,
            max_request_size: DEFAULT_REQUEST_SIZE,
            identity: None,
            transport: None,
        }
    }
}

impl ClientBuilder {
    /// The options that `zkr` would take from the environment: see [`ClientOptions::from_env`].
    ///
    /// ```no_run
    /// # #[tokio::main] async fn main() -> Result<(), zk_recipes_core::Error> {
    /// let client = zk_recipes_core::ClientBuilder::from_env()?.connect().await?;
    /// # Ok(()) }
    /// ```
    pub fn from_env() -> Result<Self> {
        ClientOptions::from_env()?.try_into()
    }

    /// The servers, as `zk1:2181,zk2:2181`, with a chroot such as `/shop` at the end if wanted.
    ///
    /// The port defaults to 2181. Spaces, stray commas and a trailing slash do no harm. Names are
    /// looked up again for every connection.
    pub fn hosts(mut self, connect_string: impl AsRef<str>) -> Self {
        self.hosts = connect_string.as_ref().to_owned();
        self
    }

    /// Puts every path below this one, which itself lies below any chroot. Both are created when
    /// missing, as persistent nodes.
    pub fn namespace(mut self, namespace: impl Into<String>) -> Self {
        self.namespace = namespace.into();
        self
    }

    /// Never creates the chroot or namespace. If it is missing, as when it is misspelt,
    /// [`connect`](Self::connect) fails with [`NoNode`](ErrorKind::NoNode).
    pub fn require_namespace(mut self) -> Self {
        self.creates_namespace = false;
        self
    }

    /// Also uses the servers that the ensemble lists as its members, and follows each `reconfig`. The
    /// [`hosts`](Self::hosts) are never dropped. It has no effect before ZooKeeper 3.5.
    ///
    /// Leave it off if clients cannot reach the members by their own names, as each try at one costs
    /// time after a disconnect. With TLS, a member that lists no secure port gets that of the first host.
    #[doc(alias = "EnsembleTracker", alias = "ensembleTracker")]
    pub fn follow_ensemble(mut self) -> Self {
        self.follows_ensemble = true;
        self
    }

    /// Stores all data in gzip, that of locks and other recipes included, for paths that are shared with
    /// a Curator client that has `enableCompression()`. For single values, use [`Gzip`](crate::Gzip).
    ///
    /// Data that is not gzip is read as it is, and data that expands to over 16 MiB is `BadData`. The
    /// [size limit](Self::max_request_size) applies before compression.
    ///
    /// Such a client needs no `Gzip` codec. With one it reads any node, but what it writes is compressed
    /// twice, which only a client that is set up alike can read.
    #[cfg(feature = "gzip")]
    #[doc(alias = "enableCompression")]
    pub fn compress_everything(mut self) -> Self {
        self.compresses = true;
        self
    }

    /// How long the servers keep a silent client's nodes; 10 s by default.
    ///
    /// If a holder dies, the next in line waits about this long. A live holder keeps its lock through an
    /// outage of about half of it, less the time to connect again. Servers keep it within their own
    /// limits, and a warning says when they do.
    pub fn session_timeout(mut self, timeout: Duration) -> Self {
        self.session_timeout = timeout;
        self
    }

    /// How long [`connect`](Self::connect) waits for a connection; 10 s by default. Other calls wait too,
    /// until an outage has lasted this long. After that they fail at once, unless a
    /// [policy](Self::retry_policy) is set.
    pub fn connection_timeout(mut self, timeout: Duration) -> Self {
        self.connection_timeout = timeout;
        self
    }

    /// When to retry calls; three times by default.
    pub fn retry_policy(mut self, policy: RetryPolicy) -> Self {
        self.retry_policy = policy;
        self
    }

    /// Adds an identity. From then on, only this client's identities can use the nodes that it
    /// creates, unless [`acl`](Self::acl) says otherwise.
    pub fn credentials(mut self, credentials: Credentials) -> Self {
        self.credentials.push(Source::Fixed(credentials));
        self
    }

    /// Like [`credentials`](Self::credentials), and asks `provide` for them before each connection.
    ///
    /// ```
    /// use zk_recipes_core::{Client, Credentials};
    ///
    /// # async fn from_vault(_: &str) -> std::io::Result<String> { Ok("s3cret".into()) }
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let server = zk_recipes_testkit::TestServer::start().await?;
    /// # let hosts = server.connect_string();
    /// let password = || async { from_vault("zk").await.map(|it| Credentials::digest("billing", &it)) };
    /// let client = Client::builder().hosts(hosts).credentials_provider(password).connect().await?;
    /// # client.create("/private", "").await?; Ok(()) }
    /// ```
    ///
    /// If it fails, or the servers refuse what it gives, a client that has been made keeps trying, and its
    /// [health](Client::health) says why. Its time counts against a holder's lease, so let it answer from a cache.
    pub fn credentials_provider<F, E>(
        mut self,
        provide: impl Fn() -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Credentials, E>> + Send + 'static,
        E: Into<CodecError>,
    {
        self.credentials.push(Source::provider(provide));
        self
    }

    /// Connects over TLS. A client certificate counts as [`credentials`](Self::credentials).
    #[cfg(feature = "tls")]
    pub fn tls(mut self, tls: Tls) -> Self {
        self.tls = Some(Source::Fixed(tls));
        self
    }

    /// Like [`credentials_provider`](Self::credentials_provider), for TLS. It counts as credentials, so give an
    /// [`acl`](Self::acl) if it has no client certificate.
    #[cfg(feature = "tls")]
    pub fn tls_provider<F, E>(mut self, provide: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Tls, E>> + Send + 'static,
        E: Into<CodecError>,
    {
        self.tls = Some(Source::provider(provide));
        self
    }

    /// The ACL of every node that this client creates. By default a client with credentials allows
    /// only itself, and one without allows everyone.
    pub fn acl(self, acl: impl Into<Vec<Acl>>) -> Self {
        let acl = acl.into();
        self.acl_provider(move |_| acl.clone())
    }

    /// Chooses each new node's ACL by its path, for the nodes and parents that recipes create too.
    ///
    /// Paths are within the namespace, whose own nodes appear as `/`. A sequential node's path lacks
    /// its number.
    #[doc(alias = "ACLProvider")]
    pub fn acl_provider(
        mut self,
        provider: impl Fn(&str) -> Vec<Acl> + Send + Sync + 'static,
    ) -> Self {
        self.acl = Some(Arc::new(provider));
        self
    }

    /// The size of the largest request, in bytes. Set it to the servers' `jute.maxbuffer`, if that is
    /// not the usual 1,048,575.
    ///
    /// The paths of a session's ephemeral nodes may take one and a half times this in all, which by
    /// default is about 14,000 locks. With many more, the servers would crash when the session ends.
    pub fn max_request_size(mut self, bytes: usize) -> Self {
        self.max_request_size = bytes;
        self
    }

    /// What locks and elections tell others about this client; `host:pid` by default.
    pub fn identity(mut self, identity: impl Into<String>) -> Self {
        self.identity = Some(identity.into());
        self
    }

    /// Takes connections, time and randomness from `transport`, and not from the system. This is how
    /// `zk-recipes-sim` plugs in.
    pub fn transport(mut self, transport: Arc<dyn Transport>) -> Self {
        self.transport = Some(transport);
        self
    }

    /// Opens the first session. The client's tasks run on the tokio runtime that this is called on.
    ///
    /// # Errors
    ///
    /// - [`InvalidInput`](ErrorKind::InvalidInput) for a bad option.
    /// - [`Unavailable`](ErrorKind::Unavailable) after the connection timeout, with what each host did.
    /// - [`AuthFailed`](ErrorKind::AuthFailed) at once.
    /// - [`Unsupported`](ErrorKind::Unsupported) for a server that cannot resume a session.
    /// - Any refusal to create the namespace, or [`NoNode`](ErrorKind::NoNode) if it is
    ///   [required](Self::require_namespace) and missing.
    pub async fn connect(self) -> Result<Client> {
        Client::open(self.into_config()?).await
    }

    /// Checks the options and returns at once, so that a service can start while ZooKeeper is away. The
    /// client connects in the background, and the recipes made from it start to work once it has.
    ///
    /// Until then it is [`Suspended`](crate::ConnectionState::Suspended), and calls behave as in any
    /// outage. Refused credentials or a refused namespace close it for good: calls then give that error,
    /// and [`Client::health`] shows it.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](ErrorKind::InvalidInput) for a bad option, or outside a tokio runtime.
    pub fn connect_lazy(self) -> Result<Client> {
        self.into_config().map(Client::start)
    }

    fn into_config(self) -> Result<Config> {
        self.check()
            .map_err(|cause| Error::new(ErrorKind::InvalidInput, "connect", "").because(cause))
    }

    fn check(self) -> Result<Config, String> {
        let (hosts, mut namespace) = hosts::parse(&self.hosts)?;
        match self.namespace.trim().trim_matches('/') {
            "" => {}
            inner => namespace = format!("{namespace}/{inner}"),
        }
        if !namespace.is_empty() {
            path::validate(&namespace).map_err(|error| format!("cannot {error}"))?;
        }
        if !(SHORTEST_SESSION..=LONGEST_SESSION).contains(&self.session_timeout) {
            return Err(format!(
                "a session timeout of {:?} is not between 100 ms and a day",
                self.session_timeout
            ));
        }
        if self.connection_timeout.is_zero() {
            return Err("the connection timeout is zero".into());
        }
        self.credentials.iter().filter_map(Source::fixed).try_for_each(Credentials::check)?;
        let allowed = if self.has_identity() { AuthId::authed() } else { AuthId::anyone() };
        let default_identity =
            || format!("{}:{}", gethostname::gethostname().display(), std::process::id());
        let tokio = Handle::try_current().map_err(|error| error.to_string())?;
        #[cfg(feature = "tls")]
        let uses_tls = self.tls.is_some();
        #[cfg(not(feature = "tls"))]
        let uses_tls = false;
        let tcp = Tcp {
            tokio: tokio.clone(),
            clock_start: boot_time::Instant::now(),
            uses_kerberos: self
                .credentials
                .iter()
                .filter_map(Source::fixed)
                .any(Credentials::is_kerberos),
            addresses: Default::default(),
            #[cfg(feature = "tls")]
            tls: self.tls.map(|source| (source, self.connection_timeout)),
        };
        let settings = Settings {
            hosts,
            members: self.follows_ensemble.then(|| Members::new(uses_tls)),
            lookups: Lookups::default(),
            compresses: self.compresses,
            session_timeout: self.session_timeout,
            connection_timeout: self.connection_timeout,
            credentials: self.credentials,
            max_request_size: self.max_request_size,
            runtime: Runtime { transport: self.transport.unwrap_or_else(|| Arc::new(tcp)), tokio },
        };
        let root = namespace.clone();
        let acl: AclProvider = match self.acl {
            Some(provider) => Arc::new(move |node| provider(relative(&root, node))),
            None => Arc::new(move |_| vec![Acl::new(Permission::ALL, allowed.clone())]),
        };
        Ok(Config {
            settings: Arc::new(settings),
            namespace,
            creates_namespace: self.creates_namespace,
            retry_policy: self.retry_policy,
            has_container_parents: true,
            acl,
            identity: self.identity.unwrap_or_else(default_identity),
        })
    }

    fn has_identity(&self) -> bool {
        #[cfg(feature = "tls")]
        if self.tls.as_ref().is_some_and(|source| source.fixed().is_none_or(Tls::has_identity)) {
            return true;
        }
        !self.credentials.is_empty()
    }
}

impl fmt::Debug for ClientBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientBuilder")
            .field("hosts", &hosts::parse(&self.hosts))
            .field("namespace", &self.namespace)
            .field("session_timeout", &self.session_timeout)
            .field(
                "credentials",
                &Vec::from_iter(self.credentials.iter().filter_map(Source::fixed)),
            )
            .finish_non_exhaustive()
    }
}
