//! One try at one server: opens or resumes a session, and finds out what the server can do.
//!
//! That a server accepts a client proves little. It may be cut off from its quorum, or behind on writes,
//! and a request of the last connection may still be on its way to the leader. So nobody gets a connection
//! until a write that changes nothing has been answered on it. Only a quorum can answer that, and the server
//! applies writes in order, so it is then up to date. The leader has by then moved the session to this server,
//! and refuses what comes through any other. An earlier request has thus been applied or never will be, and
//! a read tells which.
//!
//! Observers are the exception, as the leader takes a follower and those behind it for one server. If the
//! ensemble has any, or its list of members cannot be read, the session is marked as one that
//! [may have late writes](SessionState::may_have_late_writes), and its lease is proved over two hops.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::connection_task::{self, Opened};
use super::lease::{Handshake, Proof, first_lease};
use super::{Connection, Fault, Priority, SessionState, Settings};
use crate::transport::{
    ConnectError, ConnectOptions, Endpoint, ErrorCode, Incoming, Instant, RawConnection, Read,
    Refusal, Request, Response, ServerVersion, SessionGrant,
};

/// However long the session, a server that is silent for this long is left.
const LONGEST_SILENCE: Duration = Duration::from_secs(10);
/// Lists the ensemble's members. Servers before 3.5 lack it.
const CONFIG: &str = "/zookeeper/config";

/// ClickHouse Keeper has this node, and so has a ZooKeeper that a Keeper's tree was copied to.
const KEEPER: &str = "/keeper/api_version";

/// A connection on which only the handshake has happened.
pub(super) struct Greeted {
    raw: Box<dyn RawConnection>,
    grant: SessionGrant,
    sent: Instant,
}

/// Opens a connection on `session`, or on a new one. For a new one, `SessionExpired` means that the
/// server would not resume the session that it had just opened.
pub(super) async fn open(
    settings: &Arc<Settings>,
    endpoint: &Endpoint,
    session: Option<&Arc<SessionState>>,
) -> Result<Connection, ConnectError> {
    let known = session.and_then(|session| session.old_version.get().copied());
    let mut version = known.unwrap_or(ServerVersion::V3_6);
    let mut greeted = greet(settings, endpoint, session.map(|it| &it.grant), version).await?;
    let is_new = session.is_none();
    let new_session = || Arc::new(SessionState::new(settings, greeted.grant.clone()));
    let session = session.cloned().unwrap_or_else(new_session);
    let lease =
        if is_new { first_lease(session.timeout, greeted.sent) } else { session.lease_end() };
    let again = |version| greet(settings, endpoint, Some(&session.grant), version);
    if is_new && session.timeout != settings.session_timeout {
        // How soon silence counts as a disconnect must follow the timeout that the server chose.
        greeted = again(version).await?;
    }
    let config = match known {
        None => Request::MultiRead(Read::Data, vec![CONFIG.to_owned(), KEEPER.to_owned()]),
        // The servers may have been upgraded since, and given observers.
        Some(_) => Request::Get(CONFIG.to_owned(), None),
    };
    let (mut hops, answer) = (1, greeted.ask(config).await?);
    if is_new && answer.as_ref().is_ok_and(may_be_keeper) {
        // No lock is safe on a server that cannot resume a session, so it has to show that it can.
        greeted = again(version).await?;
    }
    match answer {
        // Servers before 3.6 reject a multi-read and then close the connection.
        Err(Refusal { code: ErrorCode::UNIMPLEMENTED, .. }) => {
            greeted = again(ServerVersion::V3_4).await?;
            let found = match greeted.ask(Request::Exists(CONFIG.to_owned(), None)).await? {
                Ok(Response::Stat(None)) => ServerVersion::V3_4,
                Ok(_) => ServerVersion::V3_5,
                Err(_) => return Err(ConnectError::Failed),
            };
            version = *session.old_version.get_or_init(|| found);
        }
        Ok(config) if has_no_observers(&config) => {}
        Err(Refusal { code: ErrorCode::NO_NODE, .. }) => {}
        // From 3.6 an observer may report through a follower, and a client cannot tell if its own does.
        Ok(_) | Err(Refusal { code: ErrorCode::NO_AUTH, .. }) => {
            session.may_have_late_writes.store(true, SeqCst);
            hops = 2;
        }
        Err(refusal) => return Err(failure(refusal.into())),
    }
    // This server counts by the timeout that it has just granted, and a later leader by the first.
    let timeout = greeted.grant.timeout.min(session.timeout);
    let handshake = Handshake { sent: greeted.sent, answered: settings.runtime.now(), lease };
    let proof = Proof::new(timeout, hops, handshake);
    let endpoint = endpoint.clone();
    let connection = connection_task::start(Opened {
        raw: greeted.raw,
        session,
        endpoint,
        version,
        hops,
        proof,
    });
    // A server that is cut off from its quorum still accepts clients, but cannot answer this.
    connection.empty_write(Priority::Heartbeat).await.map_err(failure)?;
    Ok(connection)
}

fn failure(fault: Fault) -> ConnectError {
    if matches!(fault, Fault::Throttled) { ConnectError::Throttled } else { ConnectError::Failed }
}

/// Resumes `session` only to end it, which frees its nodes at once.
pub(super) async fn close(
    settings: &Settings,
    endpoint: &Endpoint,
    session: &SessionState,
) -> Result<(), ConnectError> {
    let mut greeted = greet(settings, endpoint, Some(&session.grant), ServerVersion::V3_6).await?;
    greeted.ask(Request::CloseSession).await?.map(drop).or(Err(ConnectError::Failed))
}

/// Opens a new session on the server of `connection`, which may be silent for that one's whole timeout.
pub(super) async fn greet_aside(connection: &Connection) -> Result<Greeted, ConnectError> {
    let (settings, timeout) = (&connection.session.settings, connection.session.timeout);
    let mut options = options(&connection.endpoint, connection.version, timeout * 2);
    loop {
        // The client library takes no limit over three fifths of the timeout that the server grants.
        options.silence_limit = options.session_timeout * 3 / 5;
        let mut greeted = connect(settings, options).await?;
        if greeted.grant.timeout >= options.session_timeout {
            return Ok(greeted);
        }
        options.session_timeout = greeted.grant.timeout;
        let _ = greeted.ask(Request::CloseSession).await;
    }
}

/// Short enough that a holder whose server falls silent reaches another within its lease.
pub(super) fn silence_limit(session_timeout: Duration) -> Duration {
    (session_timeout / 4).min(LONGEST_SILENCE)
}

async fn greet(
    settings: &Settings,
    endpoint: &Endpoint,
    session: Option<&SessionGrant>,
    version: ServerVersion,
) -> Result<Greeted, ConnectError> {
    let timeout = session.map_or(settings.session_timeout, |session| session.timeout);
    connect(settings, ConnectOptions { session, ..options(endpoint, version, timeout) }).await
}

fn options<'a>(
    endpoint: &'a Endpoint,
    version: ServerVersion,
    session_timeout: Duration,
) -> ConnectOptions<'a> {
    let silence_limit = silence_limit(session_timeout);
    ConnectOptions {
        endpoint,
        session: None,
        session_timeout,
        silence_limit,
        credentials: &[],
        version,
    }
}

async fn connect(
    settings: &Settings,
    options: ConnectOptions<'_>,
) -> Result<Greeted, ConnectError> {
    let credentials = &settings.current_credentials().await.or(Err(ConnectError::Failed))?;
    let sent = settings.runtime.now();
    let (grant, raw) =
        settings.runtime.transport.connect(ConnectOptions { credentials, ..options }).await?;
    // Some servers answer with a new session where they should say that the old one has expired.
    if options.session.is_some_and(|session| session.id != grant.id) {
        return Err(ConnectError::SessionExpired);
    }
    #[cfg(feature = "gzip")]
    let raw =
        if settings.compresses { Box::new(super::compression::Compressing(raw)) } else { raw };
    Ok(Greeted { raw, grant, sent })
}

impl Greeted {
    pub(super) async fn ask(
        &mut self,
        request: Request,
    ) -> Result<Result<Response, Refusal>, ConnectError> {
        self.raw.send(request);
        match poll_fn(|cx| self.raw.poll_next(cx)).await {
            Some(Incoming::Reply(reply)) => Ok(reply),
            _ => Err(ConnectError::Failed),
        }
    }
}

fn may_be_keeper(answer: &Response) -> bool {
    matches!(answer, Response::Reads(reads) if reads.get(1) != Some(&Err(ErrorCode::NO_NODE)))
}

/// False also if an ACL hides the list of members, since there may then be some.
fn has_no_observers(config: &Response) -> bool {
    match config {
        Response::Reads(reads) => matches!(&reads[..], [Ok(read), ..] if has_no_observers(read)),
        Response::Node(config) => !String::from_utf8_lossy(&config.value).contains(":observer"),
        _ => false,
    }
}
