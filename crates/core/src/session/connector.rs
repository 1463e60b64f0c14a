//! Chooses the server to try next, and goes round them all until one works.
//!
//! Host names are looked up again in each round, and every address of a name is tried. There is a
//! growing pause between rounds, but none between servers. A name whose lookup is slow loses its turn,
//! and gets one as soon as the answer comes.

use std::collections::{BTreeMap, VecDeque};
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};

use super::handshake::{self, silence_limit};
use super::lookups::{Found, Lookup};
use super::{Connection, Priority, SessionState, Settings};
use crate::transport::{Backoff, ConnectError, Diagnosis, Endpoint, Host, Request};
use crate::types::{Error, ErrorKind, Result};

/// How many new sessions in a row may fail to resume before the servers are taken to be unable to.
const FAILURES_TO_RESUME: usize = 3;
/// However short the session, a diagnosis needs time to see whether the server hangs up.
const LEAST_TIME_TO_DIAGNOSE: Duration = Duration::from_millis(500);
/// The longest that other hosts wait for the lookup of one.
const LONGEST_WAIT_FOR_LOOKUP: Duration = Duration::from_millis(250);
const REFUSED: &str = "refused the credentials, or requires some";
const UNANSWERED_LOOKUP: &str = "no answer to the lookup of its name";

pub(super) struct Connector {
    settings: Arc<Settings>,
    /// In the order of their turns.
    hosts: VecDeque<Host>,
    /// The endpoints of the current host that have not had their turn.
    endpoints: VecDeque<Endpoint>,
    /// The lookups that did not answer within their host's turn.
    slow_lookups: Vec<Lookup>,
    /// The hosts left before the next pause.
    left_in_round: usize,
    pauses: Backoff,
    /// The endpoint of the last connection, which is the least likely to work when that has ended.
    last_used: Option<Endpoint>,
}

/// What one endpoint did when it was tried.
struct Failure {
    host: Host,
    endpoint: String,
    diagnosis: Diagnosis,
}

/// A new session that is closed again unless it is taken, because another server was quicker.
pub(super) struct NewSession(pub(super) Option<Connection>);

impl Drop for NewSession {
    fn drop(&mut self) {
        self.0
            .iter()
            .for_each(|unwanted| drop(unwanted.send(Priority::Cleanup, Request::CloseSession)));
    }
}

impl Connector {
    pub(super) fn new(settings: &Arc<Settings>) -> Self {
        let mut hosts = settings.hosts.clone();
        settings.runtime.rng().shuffle(&mut hosts);
        Self {
            left_in_round: hosts.len(),
            hosts: hosts.into(),
            endpoints: VecDeque::new(),
            slow_lookups: Vec::new(),
            pauses: pauses(settings, settings.session_timeout),
            last_used: None,
            settings: Arc::clone(settings),
        }
    }

    /// Forgets earlier failures, so that the next round starts with no pause.
    pub(super) fn reset(&mut self, session_timeout: Duration) {
        self.pauses = pauses(&self.settings, session_timeout);
        self.start_round();
        self.endpoints.clear();
    }

    fn start_round(&mut self) {
        let mut current = self.settings.all_hosts();
        self.hosts.retain(|host| current.contains(host));
        current.retain(|host| !self.hosts.contains(host));
        if !current.is_empty() {
            self.settings.runtime.rng().shuffle(&mut current);
            self.hosts.extend(current);
        }
        self.left_in_round = self.hosts.len();
    }

    /// Opens a client's first session within its connection timeout, or says what each server did.
    pub(super) async fn first_session(&mut self) -> Result<Connection> {
        let settings = Arc::clone(&self.settings);
        let mut failures = BTreeMap::<String, Failure>::new();
        let objects = |host: &Host, failures: &BTreeMap<_, Failure>| {
            failures.values().any(|failure| failure.host == *host && failure.diagnosis.is_objection)
        };
        let trying = self.open_session(|failure| {
            failures.insert(failure.endpoint.clone(), failure);
            !settings.hosts.iter().all(|host| objects(host, &failures))
        });
        let kind = match settings.runtime.timeout(settings.connection_timeout, trying).await {
            Some(Ok(Some(connection))) => return Ok(connection),
            Some(Err(error)) => return Err(error),
            Some(Ok(None)) => ErrorKind::AuthFailed,
            None => ErrorKind::Unavailable,
        };
        let is_silent = |host: &&Host| failures.values().all(|failure| failure.host != **host);
        let silent = settings.hosts.iter().filter(is_silent).map(|host| {
            let cause = self.slow_lookup(host).map_or("no answer", |_| UNANSWERED_LOOKUP);
            format!("{host}: {cause}")
        });
        let causes: Vec<_> = failures.values().map(Failure::to_string).chain(silent).collect();
        Err(Error::new(kind, "connect", "").because(causes.join("; ")))
    }

    /// Opens a new session however long that takes, and reports why tries fail.
    pub(super) async fn new_session(&mut self, report: impl Fn(String)) -> Result<Connection> {
        let go_on = |failure: Failure| {
            report(failure.to_string());
            true
        };
        self.open_session(go_on).await?.ok_or_else(|| Error::new(ErrorKind::Closed, "connect", ""))
    }

    /// Goes back to `session`, or gives `None` if it has expired or is out of reach for its timeout.
    pub(super) async fn resume(
        &mut self,
        session: &Arc<SessionState>,
    ) -> Result<Option<Connection>> {
        // One at a time, since each handshake takes the session away from any other connection.
        let trying = async {
            loop {
                let Ok(Some(endpoint)) = self.next_endpoint().await else { continue };
                match handshake::open(&self.settings, &endpoint, Some(session)).await {
                    Ok(connection) => return Ok(Some(self.using(connection))),
                    Err(ConnectError::SessionExpired) => return Ok(None),
                    Err(ConnectError::AuthFailed) if !self.settings.has_provider() => {
                        return Err(refused_credentials(&endpoint));
                    }
                    Err(_) => {}
                }
            }
        };
        session.runtime.timeout(session.timeout, trying).await.unwrap_or(Ok(None))
    }

    /// Gives `None` when `go_on` says no after a failure.
    ///
    /// A server that is slow may yet answer, and one that hangs must not use up the time of the others.
    /// So each try has a head start, after which the next begins beside it.
    async fn open_session(
        &mut self,
        mut go_on: impl FnMut(Failure) -> bool,
    ) -> Result<Option<Connection>> {
        let settings = Arc::clone(&self.settings);
        let shares = u32::try_from(self.hosts.len() + 1).unwrap_or(u32::MAX);
        let head_start = (settings.connection_timeout / shares)
            .clamp(Duration::from_millis(250), Duration::from_secs(2));
        let (mut tries, mut being_tried) = (FuturesUnordered::new(), Vec::new());
        let mut failures_to_resume = 0;
        loop {
            let mut limit = head_start;
            match self.next_endpoint().await {
                // The next host need not wait for the tries, unless one of them has ended.
                Ok(None) => limit = Duration::ZERO,
                Ok(Some(endpoint)) if being_tried.contains(&endpoint) => {}
                Ok(Some(endpoint)) => {
                    being_tried.push(endpoint.clone());
                    tries.push(
                        settings.runtime.spawn(try_new_session(Arc::clone(&settings), endpoint)),
                    );
                }
                Err(failure) => {
                    if !go_on(failure) {
                        return Ok(None);
                    }
                }
            }
            let Some(Some(Ok((endpoint, outcome)))) =
                settings.runtime.timeout(limit, tries.next()).await
            else {
                continue;
            };
            being_tried.retain(|other| *other != endpoint);
            let diagnosis = match outcome {
                Ok(mut session) => {
                    return Ok(session.0.take().map(|connection| self.using(connection)));
                }
                Err((ConnectError::AuthFailed, _)) if !settings.has_provider() => {
                    return Err(refused_credentials(&endpoint));
                }
                Err((error, diagnosis)) => {
                    let has_failed_to_resume = error == ConnectError::SessionExpired;
                    failures_to_resume =
                        if has_failed_to_resume { failures_to_resume + 1 } else { 0 };
                    diagnosis
                }
            };
            let failure =
                Failure { endpoint: endpoint.to_string(), host: endpoint.host, diagnosis };
            if failures_to_resume == FAILURES_TO_RESUME {
                return Err(Error::new(ErrorKind::Unsupported, "connect", "").because(failure));
            }
            if !go_on(failure) {
                return Ok(None);
            }
        }
    }

    /// Gives `None` if the lookup of the host whose turn it is has not answered yet.
    async fn next_endpoint(&mut self) -> Result<Option<Endpoint>, Failure> {
        if let Some(endpoint) = self.endpoints.pop_front() {
            return Ok(Some(endpoint));
        }
        let Some((host, found)) = self.next_host().await else { return Ok(None) };
        let failure = |cause: &str| Failure {
            endpoint: host.to_string(),
            host: host.clone(),
            diagnosis: cause.into(),
        };
        let mut endpoints = found.map_err(|cause| failure(&cause))?;
        // Shuffled so that a fleet spreads over the servers.
        self.settings.runtime.rng().shuffle(&mut endpoints);
        endpoints.sort_by_key(|it| (self.last_used.as_ref() == Some(it), it.address.is_some()));
        self.endpoints = endpoints.into();
        self.endpoints.pop_front().map(Some).ok_or_else(|| failure("the name has no address"))
    }

    async fn next_host(&mut self) -> Option<(Host, Found)> {
        if let Some(answer) = first_answer(&mut self.slow_lookups).now_or_never() {
            return Some(answer);
        }
        if self.left_in_round == 0 {
            tokio::select! {
                biased;
                answer = first_answer(&mut self.slow_lookups) => return Some(answer),
                () = self.pauses.pause() => self.start_round(),
            }
        }
        self.left_in_round -= 1;
        self.hosts.rotate_left(1);
        let (host, settings) = (self.hosts[0].clone(), &self.settings);
        // This also replaces a lookup that has hung for too long.
        let mut lookup = settings.look_up(&host);
        if let Some(slow) = self.slow_lookup(&host) {
            let is_overdue = lookup.asked_at - slow.asked_at >= settings.connection_timeout;
            return is_overdue.then(|| (host, Err(UNANSWERED_LOOKUP.to_owned())));
        }
        let limit = (settings.session_timeout / 40).min(LONGEST_WAIT_FOR_LOOKUP);
        let found = settings.runtime.timeout(limit, &mut lookup).await;
        if found.is_none() {
            self.slow_lookups.push(lookup);
        }
        Some((host, found?))
    }

    fn slow_lookup(&self, host: &Host) -> Option<&Lookup> {
        self.slow_lookups.iter().find(|lookup| lookup.host == *host)
    }

    fn using(&mut self, connection: Connection) -> Connection {
        self.last_used = Some(connection.endpoint.clone());
        // By the next outage their answers would be out of date.
        self.slow_lookups.clear();
        connection
    }
}

/// Waits for one of `lookups` to answer, and takes it out. With none, it never ends.
async fn first_answer(lookups: &mut Vec<Lookup>) -> (Host, Found) {
    poll_fn(|cx| {
        for index in 0..lookups.len() {
            if let Poll::Ready(found) = lookups[index].poll_unpin(cx) {
                return Poll::Ready((lookups.remove(index).host, found));
            }
        }
        Poll::Pending
    })
    .await
}

/// Asks each server once, `first` first, to end `session`, and says whether one did. If none can, it
/// expires by itself.
pub(super) async fn close_session(
    settings: &Settings,
    first: &Endpoint,
    session: &SessionState,
) -> bool {
    let is_closed = async |endpoint: &Endpoint| {
        handshake::close(settings, endpoint, session).await != Err(ConnectError::Failed)
    };
    let trying = async {
        if is_closed(first).await {
            return true;
        }
        let mut lookups: Vec<_> =
            settings.all_hosts().iter().map(|host| settings.look_up(host)).collect();
        while !lookups.is_empty() {
            for endpoint in first_answer(&mut lookups).await.1.unwrap_or_default() {
                if endpoint != *first && is_closed(&endpoint).await {
                    return true;
                }
            }
        }
        false
    };
    settings.runtime.timeout(settings.connection_timeout, trying).await == Some(true)
}

async fn try_new_session(
    settings: Arc<Settings>,
    endpoint: Endpoint,
) -> (Endpoint, Result<NewSession, (ConnectError, Diagnosis)>) {
    let outcome = match handshake::open(&settings, &endpoint, None).await {
        Ok(connection) => Ok(NewSession(Some(connection))),
        Err(error @ ConnectError::AuthFailed) => {
            Err((error, Diagnosis { cause: REFUSED.to_owned(), is_objection: true }))
        }
        Err(ConnectError::Failed) => {
            if let Err(cause) = settings.current_credentials().await {
                return (endpoint, Err((ConnectError::Failed, cause.as_str().into())));
            }
            let limit = silence_limit(settings.session_timeout).max(LEAST_TIME_TO_DIAGNOSE);
            let runtime = &settings.runtime;
            let diagnosis = runtime.timeout(limit, runtime.transport.diagnose(&endpoint)).await;
            Err((ConnectError::Failed, diagnosis.unwrap_or_else(|| "no answer".into())))
        }
        Err(error @ ConnectError::Throttled) => {
            Err((error, "it is overloaded, and is throttling requests".into()))
        }
        Err(error) => {
            let cause = "it opens sessions but does not resume them. ClickHouse Keeper is such a server, \
                         and is not supported, because no lock is safe on it";
            Err((error, cause.into()))
        }
    };
    (endpoint, outcome)
}

/// The cap leaves room for several rounds within one lease.
fn pauses(settings: &Settings, session_timeout: Duration) -> Backoff {
    let cap = (session_timeout / 20).clamp(Duration::from_millis(50), Duration::from_secs(1));
    settings.runtime.backoff(Duration::from_millis(10), cap)
}

fn refused_credentials(endpoint: &Endpoint) -> Error {
    Error::new(ErrorKind::AuthFailed, "connect", "").because(format!("{endpoint} {REFUSED}"))
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}: {}", self.endpoint, self.diagnosis.cause)
    }
}
