use std::collections::BTreeMap;
use std::fmt::Display;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;

use rustix::process::Signal;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::OnceCell;

use crate::jvm::Jvm;
use crate::port::Port;
use crate::wait::{patiently, require_real_time, until};
use crate::{Error, Proxy, Result, expire, lock};

/// A path that no other test uses, for tests that share a server.
pub fn unique_path() -> String {
    format!("/test-{:016x}", fastrand::u64(..))
}

/// Options for a [`TestServer`] or the members of a [`TestEnsemble`](crate::TestEnsemble).
///
/// The defaults suit tests: a tick of 500 ms, sessions of 1 to 60 s, no `fsync`, TTL nodes enabled,
/// and empty containers removed within about 100 ms.
#[derive(Clone, Debug)]
#[must_use]
pub struct ServerBuilder {
    settings: BTreeMap<String, String>,
    jvm_flags: Vec<String>,
    secure: bool,
    id: Option<usize>,
}

impl Default for ServerBuilder {
    fn default() -> Self {
        let settings = [
            ("tickTime", "500"),
            ("initLimit", "20"),
            ("syncLimit", "20"),
            ("maxSessionTimeout", "60000"),
            ("maxClientCnxns", "0"),
            ("forceSync", "no"),
            ("preAllocSize", "1024"),
            ("extendedTypesEnabled", "true"),
            ("admin.enableServer", "false"),
            ("4lw.commands.whitelist", "*"),
            ("clientPortAddress", "127.0.0.1"),
        ];
        let jvm_flags = [
            "-XX:TieredStopAtLevel=1",
            "-XX:+UseSerialGC",
            "-XX:-UsePerfData",
            "-Dzookeeper.jmx.log4j.disable=true",
            "-Dznode.container.checkIntervalMs=100",
            "-Dznode.container.maxPerMinute=600000",
            "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
        ];
        Self {
            settings: settings.map(|(key, value)| (key.to_owned(), value.to_owned())).into(),
            jvm_flags: jvm_flags.map(str::to_owned).into(),
            secure: false,
            id: None,
        }
    }
}

impl ServerBuilder {
    /// Sets a line of `zoo.cfg`.
    pub fn setting(mut self, key: impl Into<String>, value: impl Display) -> Self {
        self.settings.insert(key.into(), value.to_string());
        self
    }

    /// Adds an argument for Java, such as `-Djute.maxbuffer=4000000`. A later one wins.
    pub fn jvm_flag(mut self, flag: impl Into<String>) -> Self {
        self.jvm_flags.push(flag.into());
        self
    }

    /// Opens a TLS port too, at [`TestServer::secure_address`]. Name the key and trust stores with
    /// [`setting`](Self::setting).
    pub fn secure_port(mut self) -> Self {
        self.secure = true;
        self.setting("serverCnxnFactory", "org.apache.zookeeper.server.NettyServerCnxnFactory")
    }

    /// Gives it a `myid`, for an ensemble whose `server.N` lines you [set](Self::setting) yourself.
    pub fn id(self, id: usize) -> Self {
        Self { id: Some(id), ..self }
    }

    /// Starts a server and waits until it serves.
    ///
    /// # Errors
    ///
    /// If ZooKeeper or Java is missing (with instructions), the server exits (with its log), or
    /// tokio's clock is paused.
    pub async fn start(self) -> Result<TestServer> {
        let server = self.prepare()?;
        server.restart().await?;
        Ok(server)
    }

    /// Writes the configuration without starting the server.
    pub(crate) fn prepare(mut self) -> Result<TestServer> {
        let folder = TempDir::with_prefix("zookeeper-")?;
        let data = folder.path().join("data");
        std::fs::create_dir(&data)?;
        if let Some(id) = self.id {
            std::fs::write(data.join("myid"), id.to_string())?;
        }
        let port = Port::reserve()?;
        let secure_port = self.secure.then(Port::reserve).transpose()?;
        self = self.setting("dataDir", data.display()).setting("clientPort", port.number());
        if let Some(port) = &secure_port {
            self = self
                .setting("secureClientPort", port.number())
                .setting("secureClientPortAddress", "127.0.0.1");
        }
        let lines: String =
            self.settings.iter().map(|(key, value)| format!("{key}={value}\n")).collect();
        std::fs::write(folder.path().join("zoo.cfg"), lines)?;
        Ok(TestServer {
            jvm: Mutex::new(None),
            jvm_flags: self.jvm_flags,
            port,
            secure_port,
            folder,
        })
    }
}

/// One real ZooKeeper server, with its data in a temporary folder. Dropping it kills it.
///
/// The [crate's front page](crate) has an example.
#[derive(Debug)]
pub struct TestServer {
    jvm: Mutex<Option<Jvm>>,
    jvm_flags: Vec<String>,
    port: Port,
    secure_port: Option<Port>,
    folder: TempDir,
}

impl TestServer {
    /// Starts a server with the default options. See [`ServerBuilder::start`].
    pub async fn start() -> Result<Self> {
        Self::builder().start().await
    }

    /// Options for a server.
    pub fn builder() -> ServerBuilder {
        ServerBuilder::default()
    }

    /// One server for the whole test process, started on first use. Keep tests apart with
    /// [`unique_path`], give each its own [`proxy`](Self::proxy), and do not stop it.
    pub async fn shared() -> Result<&'static Self> {
        static SHARED: OnceCell<TestServer> = OnceCell::const_new();
        require_real_time()?;
        SHARED.get_or_try_init(Self::start).await
    }

    /// The address for clients.
    pub fn address(&self) -> SocketAddr {
        self.port.address
    }

    /// The address for TLS clients, if [`ServerBuilder::secure_port`] asked for one.
    pub fn secure_address(&self) -> Option<SocketAddr> {
        self.secure_port.as_ref().map(|port| port.address)
    }

    /// The hosts to give a client.
    pub fn connect_string(&self) -> String {
        self.address().to_string()
    }

    /// The server's `dataDir`, which holds its snapshots and transaction logs.
    pub fn data_dir(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    /// The id of its process, unless it is stopped.
    pub fn process_id(&self) -> Option<u32> {
        lock(&self.jvm).as_ref().map(Jvm::process_id)
    }

    /// A new fault proxy in front of this server.
    pub fn proxy(&self) -> Result<Proxy> {
        Proxy::start(self.address())
    }

    /// Kills the server. Its data and its port stay for [`restart`](Self::restart).
    pub fn stop(&self) {
        lock(&self.jvm).take();
    }

    /// Kills the server if it runs, starts it on the same data and waits until it serves.
    pub async fn restart(&self) -> Result<()> {
        self.launch()?;
        self.wait_until_serving().await
    }

    /// Stops the process where it stands, as a long pause of the machine would.
    pub fn freeze(&self) -> Result<()> {
        self.signal(Signal::STOP)
    }

    /// Lets a frozen server go on.
    pub fn thaw(&self) -> Result<()> {
        self.signal(Signal::CONT)
    }

    /// Ends a session now, and returns once the server calls it expired.
    ///
    /// Like deleting its nodes by hand, this skips the timeout that leases rely on. To test that a
    /// holder stops before its rival starts, use [`Proxy::silence`]. It does not work on a server
    /// that requires authentication.
    pub async fn expire_session(&self, id: impl Into<i64>) -> Result<()> {
        expire::expire(self.address(), id.into()).await
    }

    /// The answer to a four-letter command such as `mntr`.
    pub async fn command(&self, word: &str) -> Result<String> {
        require_real_time()?;
        let asking = async {
            let mut stream = TcpStream::connect(self.address()).await?;
            stream.write_all(word.as_bytes()).await?;
            let mut answer = String::new();
            stream.read_to_string(&mut answer).await?;
            Ok(answer)
        };
        tokio::time::timeout(Duration::from_secs(5), asking)
            .await
            .map_err(|_| Error(format!("{} did not answer `{word}`", self.address())))?
    }

    /// One of the server's own counters from `mntr`, such as `zk_watch_count`.
    pub async fn counter(&self, name: &str) -> Result<u64> {
        let value = self.field("mntr", &format!("{name}\t")).await?;
        value.parse().map_err(|_| Error(format!("{name} is {value}, not a count")))
    }

    /// The id of the last transaction. Every write raises it by one, refused or not.
    pub async fn zxid(&self) -> Result<u64> {
        let value = self.field("srvr", "Zxid: 0x").await?;
        u64::from_str_radix(&value, 16).map_err(|_| Error(format!("{value} is not a zxid")))
    }

    /// The server's major and minor version.
    pub async fn version(&self) -> Result<(u32, u32)> {
        let text = self.field("srvr", "Zookeeper version: ").await?;
        let mut numbers = text.split('.').map(|number| number.parse().ok());
        let mut next = || numbers.next().flatten();
        next().zip(next()).ok_or_else(|| Error(format!("{text} is not a version")))
    }

    /// The paths at or below `root` that have a data watch or a persistent watch.
    pub async fn watched_paths(&self, root: &str) -> Result<Vec<String>> {
        let answer = self.command("wchp").await?;
        let lines: Vec<_> = answer.lines().collect();
        let has_watcher = |pair: &&[&str]| pair[0].starts_with(root) && pair[1].starts_with('\t');
        Ok(lines.windows(2).filter(has_watcher).map(|pair| pair[0].to_owned()).collect())
    }

    pub(crate) fn launch(&self) -> Result<()> {
        require_real_time()?;
        self.stop();
        *lock(&self.jvm) = Some(Jvm::spawn(self.folder.path(), &self.jvm_flags)?);
        Ok(())
    }

    pub(crate) async fn wait_until_serving(&self) -> Result<()> {
        let has_exited = || lock(&self.jvm).as_mut().is_none_or(Jvm::has_exited);
        let serving = async {
            // A server that is still starting may leave a question hanging.
            let ask = || tokio::time::timeout(Duration::from_millis(500), self.mode());
            while !matches!(ask().await, Ok(Some(_))) {
                if has_exited() {
                    return Err(Error("the server exited".into()));
                }
                tokio::time::sleep(Duration::from_millis(25)).await;
            }
            Ok(())
        };
        patiently("the server serves", serving).await.and_then(|served| served).map_err(
            |error| {
                let log =
                    std::fs::read_to_string(self.folder.path().join("log")).unwrap_or_default();
                Error(format!("{error}. Its log:\n{log}"))
            },
        )?;
        // The TLS port opens a moment after the plain one.
        let Some(address) = self.secure_address() else { return Ok(()) };
        until("the TLS port opens", || async { TcpStream::connect(address).await.is_ok() }).await
    }

    /// `leader`, `follower`, `observer` or `standalone`, while the server serves.
    pub(crate) async fn mode(&self) -> Option<String> {
        self.field("srvr", "Mode: ").await.ok()
    }

    async fn field(&self, word: &str, label: &str) -> Result<String> {
        let answer = self.command(word).await?;
        let value = answer.lines().find_map(|line| line.strip_prefix(label));
        value
            .map(str::to_owned)
            .ok_or_else(|| Error(format!("`{word}` has no {label:?} in: {answer}")))
    }

    fn signal(&self, signal: Signal) -> Result<()> {
        lock(&self.jvm)
            .as_ref()
            .ok_or_else(|| Error("the server is stopped".into()))?
            .signal(signal)
    }
}
