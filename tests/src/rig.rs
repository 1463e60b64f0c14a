use std::time::Duration;

use anyhow::{Result, ensure};
use zk_recipes::recipe::unless;
use zk_recipes::{Client, ConnectionState, ErrorKind, Updates};
use zk_recipes_testkit::{Proxy, TestServer, eventually, unique_path};

use crate::soon;

/// For tests that wait for a lease or session to run out.
pub const SHORT_SESSION: Duration = Duration::from_secs(4);

/// A path of one test's own on the shared server, and a client that no fault touches.
pub struct Rig {
    pub server: &'static TestServer,
    pub path: String,
    pub admin: Client,
}

impl Rig {
    pub async fn new() -> Result<Self> {
        let server = TestServer::shared().await?;
        Ok(Self {
            server,
            path: unique_path(),
            admin: Client::connect(server.connect_string()).await?,
        })
    }

    pub fn at(&self, name: &str) -> String {
        format!("{}/{name}", self.path)
    }

    pub async fn client(&self) -> Result<Client> {
        Ok(Client::connect(self.server.connect_string()).await?)
    }

    pub async fn proxied(&self) -> Result<(Client, Proxy)> {
        self.proxied_with(Duration::from_secs(10)).await
    }

    pub async fn proxied_with(&self, session_timeout: Duration) -> Result<(Client, Proxy)> {
        let proxy = self.server.proxy()?;
        Ok((connect_with(&proxy.connect_string(), session_timeout).await?, proxy))
    }

    pub async fn is_at_least(&self, version: (u32, u32)) -> Result<bool> {
        Ok(self.server.version().await? >= version)
    }

    pub async fn children(&self, path: &str) -> Vec<String> {
        let mut names =
            unless(ErrorKind::NoNode, self.admin.children(path).await).unwrap().unwrap_or_default();
        names.sort();
        names
    }

    pub async fn until_children(&self, path: &str, count: usize) -> Result<()> {
        Ok(eventually(&format!("{path} has {count} children"), async || {
            self.children(path).await.len() == count
        })
        .await?)
    }

    pub async fn until_watches(&self, count: usize) -> Result<()> {
        let is_reached =
            async || self.server.watched_paths(&self.path).await.unwrap().len() == count;
        Ok(eventually(&format!("{count} paths are watched"), is_reached).await?)
    }

    /// Waits until no node, not even a parent, and no watch is left. `client` must still be open, or
    /// the end of its session would hide a leak.
    pub async fn until_clean(&self, client: &Client) -> Result<()> {
        // Whatever was queued has reached the server after this.
        client.sync().await?;
        eventually("no node is left", async || {
            self.admin.exists(&self.path).await.unwrap().is_none()
        })
        .await?;
        // ZooKeeper 3.4 cannot remove a watch.
        if self.is_at_least((3, 5)).await? { self.until_watches(0).await } else { Ok(()) }
    }
}

/// Fails on a server that is too old for the test. So that `scripts/test-version` leaves the test out
/// there, end its name in `_needs_3_5` or `_needs_3_6`, unless it is in a `java` module.
pub async fn require_version(needed: (u32, u32)) -> Result<()> {
    let found = TestServer::shared().await?.version().await?;
    ensure!(found >= needed, "this test needs ZooKeeper {needed:?}, and the server is {found:?}");
    Ok(())
}

pub async fn connect_with(hosts: &str, session_timeout: Duration) -> Result<Client> {
    Ok(Client::builder().hosts(hosts).session_timeout(session_timeout).connect().await?)
}

/// Reads `states` up to the next `Reconnected` that follows `after`.
pub async fn reconnected(states: &mut Updates<ConnectionState>, after: ConnectionState) {
    for wanted in [after, ConnectionState::Reconnected] {
        while soon(states.next()).await.expect("the client should be open") != wanted {}
    }
}
