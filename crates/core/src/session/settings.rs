//! What every session of one client is opened with.

use std::sync::Mutex;
use std::time::Duration;

use futures_util::future::try_join_all;

use super::lookups::{Lookup, Lookups};
use crate::transport::{Host, Runtime};
use crate::types::{Credentials, Source, lock};

/// The options of a client that concern its connections.
pub(crate) struct Settings {
    pub(crate) hosts: Vec<Host>,
    /// The ensemble's own list of its servers, if the client follows that.
    pub(crate) members: Option<Members>,
    pub(crate) lookups: Lookups,
    pub(crate) compresses: bool,
    pub(crate) session_timeout: Duration,
    pub(crate) connection_timeout: Duration,
    pub(crate) credentials: Vec<Source<Credentials>>,
    pub(crate) max_request_size: usize,
    pub(crate) runtime: Runtime,
}

impl Settings {
    /// The hosts that were given, and then any others that the ensemble has named.
    pub(crate) fn all_hosts(&self) -> Vec<Host> {
        let members = self.members.iter().flat_map(Members::hosts);
        self.hosts
            .iter()
            .cloned()
            .chain(members.filter(|host| !self.hosts.contains(host)))
            .collect()
    }

    /// The identities to prove on the next connection, or why there are none.
    pub(super) async fn current_credentials(&self) -> Result<Vec<Credentials>, String> {
        let asking = try_join_all(self.credentials.iter().map(Source::get));
        let answer = self.runtime.timeout(self.connection_timeout, asking).await;
        let all = answer.unwrap_or_else(|| Err("has not answered".to_owned()));
        let all = all.map_err(|cause| format!("the provider of credentials {cause}"))?;
        all.iter().try_for_each(Credentials::check).map(|()| all)
    }

    /// Whether credentials that are refused now may be others next time.
    pub(super) fn has_provider(&self) -> bool {
        self.credentials.iter().any(|source| source.fixed().is_none())
    }

    pub(super) fn look_up(&self, host: &Host) -> Lookup {
        self.lookups.look_up(&self.runtime, host, self.connection_timeout)
    }

    pub(crate) fn host_list(&self) -> String {
        self.all_hosts().iter().map(Host::to_string).collect::<Vec<_>>().join(", ")
    }
}

/// The servers that the ensemble last named.
pub(crate) struct Members {
    pub(super) hosts: Mutex<Vec<Host>>,
    pub(super) uses_tls: bool,
}

impl Members {
    pub(crate) fn new(uses_tls: bool) -> Self {
        Self { hosts: Mutex::default(), uses_tls }
    }

    fn hosts(&self) -> Vec<Host> {
        lock(&self.hosts).clone()
    }
}
