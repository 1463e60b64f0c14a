//! The task that keeps one session after another alive: it resumes the session when a connection ends,
//! opens a new one when that fails, and closes the last when the client closes.
//!
//! It marks a session as ended before it opens the next, and never resumes one that is so marked. So whoever
//! finds its session not ended and a connection up knows that the connection is that session's, and work that
//! began on one session cannot go on unawares on another.
//!
//! Giving a session up is always safe, since its nodes only stay until it expires. Closing it frees them at
//! once, and so lets rivals in. That is why a session that was given up is closed only when its last guard has
//! gone. No hold relies on this task to notice an outage: its lease runs out by the clock.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::future::{BoxFuture, join};
use tokio_util::sync::CancellationToken;
use tracing::warn;

use super::connector::{Connector, NewSession, close_session};
use super::orphan::LAST_CHANCE;
use super::{
    Answer, Connection, Fault, Priority, Role, SessionState, Settings, Standing, Status, ensemble,
    heartbeat,
};
use crate::transport::Request;
use crate::types::{ConnectionState, Error, ErrorKind, LossReason, Result};

/// What has to be done on the first connection before any call may use it.
type Prepare = Box<dyn Fn(Connection) -> BoxFuture<'static, Answer<()>> + Send + Sync>;

/// A handle on that task.
pub(crate) struct Supervisor {
    pub(crate) status: Arc<Status>,
    finished: CancellationToken,
}

struct SupervisorTask {
    status: Arc<Status>,
    connector: Connector,
    prepare: Option<Prepare>,
    finished: CancellationToken,
}

impl Supervisor {
    /// Opens the main session, and supervises it until `closing` is cancelled.
    pub(crate) async fn connect(
        settings: &Arc<Settings>,
        closing: CancellationToken,
    ) -> Result<Self> {
        let (status, mut connector) = (Status::new(settings, Role::Main), Connector::new(settings));
        status.set_connected(&connector.first_session().await?);
        Ok(Self::spawn(status, connector, None, closing))
    }

    /// Like [`connect`](Self::connect), in the background and without a time limit.
    pub(crate) fn start(settings: &Arc<Settings>, role: Role, closing: CancellationToken) -> Self {
        Self::spawn(Status::new(settings, role), Connector::new(settings), None, closing)
    }

    /// Like [`start`](Self::start), for the main session. A refusal of `prepare` is final.
    pub(crate) fn start_main(
        settings: &Arc<Settings>,
        prepare: Prepare,
        closing: CancellationToken,
    ) -> Self {
        Self::spawn(
            Status::new(settings, Role::Main),
            Connector::new(settings),
            Some(prepare),
            closing,
        )
    }

    fn spawn(
        status: Status,
        connector: Connector,
        prepare: Option<Prepare>,
        closing: CancellationToken,
    ) -> Self {
        let (status, finished) = (Arc::new(status), CancellationToken::new());
        let task = SupervisorTask {
            status: Arc::clone(&status),
            connector,
            prepare,
            finished: finished.clone(),
        };
        status.settings.runtime.spawn(task.run(closing));
        Self { status, finished }
    }

    /// Waits until the last session has been closed, or left to expire.
    pub(crate) async fn finished(&self) {
        self.finished.cancelled().await;
    }
}

impl SupervisorTask {
    async fn run(mut self, closing: CancellationToken) {
        let outcome = closing.run_until_cancelled(self.supervise()).await;
        self.status.end(match outcome {
            Some(Err(error)) => error,
            None => Error::new(ErrorKind::Closed, "", ""),
        });
        if self.status.role == Role::Main {
            // A client that is refused for good must not leave its caches looking live.
            closing.cancel();
        }
        let Some(connection) = self.status.last_connection() else { return };
        if !self.close(&connection).await && self.status.role == Role::Main {
            let problem =
                "no server confirmed the close, so the session's nodes stay until it expires";
            warn!(session = %connection.session.id, "{problem}");
            if self.status.closed().await.kind() == ErrorKind::Closed {
                self.status.set_problem(problem.to_owned());
            }
        }
        connection.hang_up();
        self.finished.cancel();
    }

    /// Says whether a server has confirmed the end of the session.
    async fn close(&self, connection: &Connection) -> bool {
        // It waits its turn, so that the requests that were made before the close have their replies.
        if connection.send(Priority::Normal, Request::CloseSession).await.is_ok() {
            return true;
        }
        let (settings, patience) = (&self.status.settings, self.status.patience());
        let closing = close_session(settings, &connection.endpoint, &connection.session);
        !patience.is_zero() && settings.runtime.timeout(patience, closing).await == Some(true)
    }

    /// Returns only if the servers refuse the client for good.
    async fn supervise(&mut self) -> Result<Infallible> {
        let mut connection = match self.status.last_connection() {
            Some(connection) => connection,
            None => self.open_session().await?,
        };
        loop {
            let session = Arc::clone(&connection.session);
            let began = session.runtime.now();
            self.send_heartbeats(&connection).await;
            self.status.set_disconnected(ConnectionState::Suspended);
            if connection.is_stalled() {
                // It has stepped aside, but its deletes may not get through either. Only expiry then frees its places.
                if self.status.standing() == Standing::Unfit && session.has_contended.load(Relaxed)
                {
                    let _ = session.end.set(LossReason::SessionExpired);
                }
                self.status.note_stall(&session);
            }
            // A connection that keeps failing at once must not be opened again in a tight loop.
            if session.runtime.now() - began > session.timeout / 10 {
                self.connector.reset(session.timeout);
            }
            if session.end.get().is_none()
                && let Some(resumed) = self.connector.resume(&session).await?
            {
                self.status.set_connected(&resumed);
                connection = resumed;
                continue;
            }
            let _ = session.end.set(LossReason::SessionExpired);
            self.status.set_disconnected(ConnectionState::Lost);
            self.connector.reset(session.timeout);
            connection = self.open_session().await?;
            self.close_abandoned(session, &connection);
        }
    }

    async fn open_session(&mut self) -> Result<Connection> {
        loop {
            let connection =
                self.connector.new_session(|cause| self.status.set_problem(cause)).await?;
            if let Some(prepare) = &self.prepare {
                let mut unused = NewSession(Some(connection.clone()));
                match prepare(connection.clone()).await {
                    Ok(()) => unused.0 = None,
                    Err(Fault::Refused(error)) => return Err(error),
                    Err(_) => continue,
                }
            }
            self.prepare = None;
            self.status.set_connected(&connection);
            return Ok(connection);
        }
    }

    /// Returns when the connection has ended.
    async fn send_heartbeats(&self, connection: &Connection) {
        let heartbeats = async {
            match self.status.role {
                Role::Main => {
                    let members = ensemble::follow(&self.status.settings, connection);
                    join(heartbeat::keep_lease(&self.status, connection), members).await.0
                }
                Role::Watches => heartbeat::check_leader(connection).await,
            }
        };
        connection.ended.run_until_cancelled(heartbeats).await;
    }

    /// Servers that restart revive a session that we gave up, and its nodes would block others for a
    /// whole timeout. So it is closed as soon as its holds have ended.
    fn close_abandoned(&self, session: Arc<SessionState>, connection: &Connection) {
        let (settings, endpoint) = (Arc::clone(&self.status.settings), connection.endpoint.clone());
        connection.session.runtime.spawn(async move {
            if settings.runtime.timeout(session.timeout, session.lease_users.wait()).await.is_some()
            {
                close_session(&settings, &endpoint, &session).await;
            }
        });
    }
}

/// If a runtime shuts down and drops the task, holders and callers still learn of the end.
impl Drop for SupervisorTask {
    fn drop(&mut self) {
        self.status.end(Error::new(ErrorKind::Closed, "", "").because("its runtime has shut down"));
        let status = &self.status;
        let may_close = !self.finished.is_cancelled()
            && status.role == Role::Main
            && status.cut_off_for() < LAST_CHANCE
            && status.settings.runtime.transport.works_on_any_runtime();
        if let Some(connection) = status.last_connection().filter(|_| may_close) {
            connection.session.orphan(&connection.endpoint);
        }
        self.finished.cancel();
    }
}
