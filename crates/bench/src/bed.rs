//! The servers, the links to them, and the trees that workloads use.

use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::{StreamExt, TryStreamExt, stream};
use zk_recipes::{Client, Transaction};
use zk_recipes_testkit::{Proxy, ServerBuilder, TestEnsemble, TestServer, unique_path};

use crate::process::cpu_seconds;

pub const DATA: [u8; 100] = [b'x'; 100];
const LEAVES_PER_FOLDER: usize = 1000;

/// How much of the benchmark to run.
#[derive(Clone, clap::Args)]
pub struct Scale {
    /// Only the rows whose names contain this word, or any of several
    #[arg(long, value_name = "WORD")]
    only: Vec<String>,
    /// Leave out the sizes above this many callers, nodes, shards or clients
    #[arg(long, value_name = "SIZE")]
    up_to: Option<usize>,
    /// Tiny sizes, to check that it runs; the figures mean nothing
    #[arg(long = "quick")]
    pub is_quick: bool,
}

impl Scale {
    pub fn wants(&self, row: &str) -> bool {
        let row = row.to_lowercase();
        self.only.is_empty() || self.only.iter().any(|word| row.contains(&word.to_lowercase()))
    }

    pub fn allows(&self, size: usize) -> bool {
        self.up_to.is_none_or(|most| size <= most)
    }

    /// A count, or a hundredth of it for a quick run.
    pub fn sized(&self, full: usize) -> usize {
        if self.is_quick { (full / 100).max(2).min(full) } else { full }
    }

    /// Those of these rising sizes that are to be run.
    pub fn sizes(&self, full: &[usize]) -> Vec<usize> {
        let allowed = full.iter().filter(|size| self.allows(**size));
        let count = if self.is_quick { 1 } else { full.len() };
        allowed.take(count).map(|size| self.sized(*size)).collect()
    }
}

pub struct Bed {
    pub admin: Client,
    pub delayed: Proxy,
    pub scale: Scale,
    servers: Servers,
}

enum Servers {
    One(Box<TestServer>),
    Three { ensemble: Box<TestEnsemble>, follower: usize },
}

impl Servers {
    fn for_clients(&self) -> &TestServer {
        match self {
            Self::One(server) => server,
            Self::Three { ensemble, follower } => &ensemble.servers()[*follower],
        }
    }
}

/// Unlike a test's server, this one gets the whole JIT and a production tick.
fn options(scale: &Scale) -> ServerBuilder {
    if scale.is_quick {
        return TestServer::builder();
    }
    TestServer::builder()
        .jvm_flag("-XX:TieredStopAtLevel=4")
        .setting("tickTime", 2000)
        .setting("preAllocSize", 65_536)
        .setting("snapCount", 10_000_000)
}

impl Bed {
    pub async fn one_server(scale: Scale) -> Result<Self> {
        let server = options(&scale).jvm_flag("-Xms2g").jvm_flag("-Xmx4g").start().await?;
        Self::new(Servers::One(Box::new(server)), scale).await
    }

    /// Three servers that sync to disk. Clients use a follower, as most do.
    pub async fn cluster(scale: Scale) -> Result<Self> {
        let options = options(&scale).jvm_flag("-Xmx1g").setting("forceSync", "yes");
        let ensemble = Box::new(TestEnsemble::start_with(options).await?);
        Self::new(Servers::Three { follower: ensemble.follower().await?, ensemble }, scale).await
    }

    async fn new(servers: Servers, scale: Scale) -> Result<Self> {
        let delayed = servers.for_clients().proxy()?;
        delayed.delay(Duration::from_millis(1));
        let admin = Client::connect(servers.for_clients().connect_string()).await?;
        Ok(Self { admin, delayed, scale, servers })
    }

    pub fn server(&self) -> &TestServer {
        self.servers.for_clients()
    }

    /// The way to the server with no delay.
    pub fn hosts(&self) -> String {
        self.server().connect_string()
    }

    pub async fn new_node(&self) -> Result<String> {
        Ok(self.admin.create(unique_path(), DATA).await?)
    }

    /// A new tree with this many leaves.
    pub async fn plant(&self, leaves: usize) -> Result<String> {
        let root = self.new_node().await?;
        let mut folders = Vec::new();
        for first in (0..leaves).step_by(LEAVES_PER_FOLDER) {
            folders.push(self.plant_folder(&root, first..leaves.min(first + LEAVES_PER_FOLDER)));
        }
        stream::iter(folders).buffer_unordered(2).try_collect::<()>().await?;
        Ok(root)
    }

    async fn plant_folder(&self, root: &str, leaves: std::ops::Range<usize>) -> Result<()> {
        let folder =
            Transaction::new().create(format!("{root}/{}", leaves.start / LEAVES_PER_FOLDER), "");
        self.admin
            .commit(leaves.fold(folder, |all, index| all.create(leaf(root, index), DATA)))
            .await?;
        Ok(())
    }

    pub fn is_cluster(&self) -> bool {
        matches!(self.servers, Servers::Three { .. })
    }

    /// What all of its servers have used so far.
    pub fn cpu_seconds(&self) -> Result<f64> {
        let servers = match &self.servers {
            Servers::One(server) => std::slice::from_ref(&**server),
            Servers::Three { ensemble, .. } => ensemble.servers(),
        };
        servers.iter().map(|it| cpu_seconds(it.process_id().context("a server has stopped")?)).sum()
    }

    pub async fn requests(&self) -> Result<u64> {
        Ok(self.server().counter("zk_packets_received").await?)
    }
}

pub fn leaf(root: &str, index: usize) -> String {
    format!("{root}/{}/node-{index}", index / LEAVES_PER_FOLDER)
}
