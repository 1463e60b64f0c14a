//! Tells everyone where a supervisor stands: callers that wait for a connection, readers of
//! [`ConnectionState`], health probes, the log and the metrics.

use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::sync::{Notify, broadcast};
use tracing::{debug, error, info, warn};

use super::fitness::{Fitness, Standing};
use super::problems::Problems;
use super::{Connection, SessionState, Settings};
use crate::telemetry;
use crate::transport::Instant;
use crate::types::{ConnectionState, Error, ErrorKind, Health, LossReason, Result, Updates};

/// Transitions kept for a reader that falls behind.
const UNREAD_TRANSITIONS: usize = 1024;

/// What a client uses a session for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Role {
    Main,
    /// Carries watch streams and bulk reads, so that they cannot delay a heartbeat.
    Watches,
}

pub(crate) struct Status {
    pub(super) settings: Arc<Settings>,
    pub(super) role: Role,
    pub(crate) problems: Problems,
    current: RwLock<Current>,
    /// Unlike a `watch` channel, this wakes its waiters in order, so a simulation replays.
    pub(super) changed: Notify,
    transitions: broadcast::Sender<ConnectionState>,
}

pub(super) struct Current {
    /// `None` until the first connection.
    state: Option<ConnectionState>,
    since: Instant,
    /// When the last connection ended, or the search for the first began. `None` while one is up.
    cut_off_at: Option<Instant>,
    /// The newest connection, which may be down.
    connection: Option<Connection>,
    /// Why there is no connection.
    problem: Option<String>,
    /// Whether this outage's cause is in the log.
    has_logged_problem: bool,
    pub(super) fitness: Fitness,
    /// Why it last stepped aside.
    pub(super) unfitness: String,
    /// What calls fail with once there will be no more connections.
    pub(super) end: Option<Error>,
}

impl Status {
    pub(super) fn new(settings: &Arc<Settings>, role: Role) -> Self {
        let since = settings.runtime.now();
        let current = Current {
            state: None,
            since,
            cut_off_at: Some(since),
            connection: None,
            problem: None,
            has_logged_problem: false,
            fitness: Fitness::default(),
            unfitness: String::new(),
            end: None,
        };
        Self {
            settings: Arc::clone(settings),
            role,
            problems: Problems::default(),
            current: RwLock::new(current),
            changed: Notify::new(),
            transitions: broadcast::Sender::new(UNREAD_TRANSITIONS),
        }
    }

    /// A connection that is up, on `session` if one is given. `None` means that one may yet come.
    pub(crate) fn connection_now(
        &self,
        session: Option<&SessionState>,
    ) -> Option<Result<Connection>> {
        let current = self.current();
        if let Some(error) = &current.end {
            return Some(Err(error.clone()));
        }
        if session.is_some_and(|session| session.end.get().is_some()) {
            return Some(Err(Error::new(ErrorKind::SessionLost, "", "")));
        }
        current.connection.as_ref().filter(|connection| connection.is_up()).cloned().map(Ok)
    }

    /// Waits for [`connection_now`](Self::connection_now) to have an answer.
    pub(crate) async fn connection(&self, session: Option<&SessionState>) -> Result<Connection> {
        self.until(|| self.connection_now(session)).await
    }

    /// Waits for the final end, and gives the error that calls get from then on.
    pub(crate) async fn closed(&self) -> Error {
        self.until(|| self.current().end.clone()).await
    }

    /// Asks `look` now, and after every change of state.
    pub(crate) async fn until<T>(&self, mut look: impl FnMut() -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            if let Some(found) = look() {
                return found;
            }
            changed.await;
        }
    }

    /// How long there has been no connection.
    pub(super) fn cut_off_for(&self) -> Duration {
        let at = self.current().cut_off_at;
        at.map(|at| self.settings.runtime.now() - at).unwrap_or_default()
    }

    /// What is left of the connection timeout. It is counted from the start of the outage, so that late
    /// calls need not sit it out again.
    pub(crate) fn time_to_connect(&self) -> Duration {
        self.settings.connection_timeout.saturating_sub(self.cut_off_for())
    }

    /// How much longer it is worth waiting for a server to confirm something. It is counted from the
    /// start of the outage, so that the steps of a shutdown share one wait.
    pub(crate) fn patience(&self) -> Duration {
        let granted = self.last_connection().map(|connection| connection.session.timeout);
        let session_timeout = granted.unwrap_or(self.settings.session_timeout);
        session_timeout.min(self.settings.connection_timeout).saturating_sub(self.cut_off_for())
    }

    /// Waits until an outage has used up all [`patience`](Self::patience).
    pub(crate) async fn out_of_reach(&self) {
        loop {
            self.until(|| self.current().cut_off_at).await;
            match self.patience() {
                Duration::ZERO => return,
                left => self.settings.runtime.sleep(left).await,
            }
        }
    }

    pub(crate) fn has_ever_connected(&self) -> bool {
        self.current().connection.is_some()
    }

    pub(crate) fn health(&self) -> Health {
        let current = self.current();
        let is_up = current.connection.as_ref().is_some_and(|connection| connection.is_up());
        let state = current.state.filter(|state| is_up || !state.is_connected());
        Health {
            state: state.unwrap_or(ConnectionState::Suspended),
            since: self.settings.runtime.now() - current.since,
            server: current.connection.as_ref().map(|it| it.endpoint.host.to_string()),
            problem: current
                .problem
                .clone()
                .or_else(|| {
                    (current.fitness.standing() < Standing::Fit).then(|| current.unfitness.clone())
                })
                .or_else(|| current.connection.as_ref()?.throttling())
                .or_else(|| self.problems.summary()),
        }
    }

    pub(crate) fn states(&self) -> Updates<ConnectionState> {
        let current = self.current();
        let is_open = current.state != Some(ConnectionState::Closed);
        let later =
            stream::unfold(is_open.then(|| self.transitions.subscribe()), async |transitions| {
                let mut transitions = transitions?;
                loop {
                    match transitions.recv().await {
                        Ok(ConnectionState::Closed) => {
                            return Some((ConnectionState::Closed, None));
                        }
                        Ok(state) => return Some((state, Some(transitions))),
                        Err(broadcast::error::RecvError::Lagged(_)) => {}
                        Err(broadcast::error::RecvError::Closed) => return None,
                    }
                }
            });
        let before_first = (self.role == Role::Main).then_some(ConnectionState::Suspended);
        Updates::new(stream::iter(current.state.or(before_first)).chain(later))
    }

    /// Ends every hold, and refuses every call with `error` from now on.
    pub(crate) fn end(&self, error: Error) {
        self.change(ConnectionState::Closed, |current| {
            if let Some(connection) = &current.connection {
                let _ = connection.session.end.set(LossReason::Closed);
            }
            current.problem = Some(error.problem());
            current.end = Some(error);
        });
    }

    /// The newest connection, up or not.
    pub(super) fn last_connection(&self) -> Option<Connection> {
        self.current().connection.clone()
    }

    pub(super) fn set_connected(&self, connection: &Connection) {
        let is_first = self.current().state.is_none();
        let state =
            if is_first { ConnectionState::Connected } else { ConnectionState::Reconnected };
        self.change(state, |current| {
            (current.cut_off_at, current.has_logged_problem) = (None, false);
            let previous = current.connection.replace(connection.clone());
            let (requested, negotiated) = (self.settings.session_timeout, connection.session.timeout);
            let is_new = previous.is_none_or(|previous| previous.session.timeout != negotiated);
            if self.role == Role::Main && negotiated != requested && is_new {
                warn!(session = %connection.session.id, ?requested, ?negotiated, "ZooKeeper chose another session timeout");
            }
        });
    }

    /// `state` is `Suspended` or `Lost`.
    pub(super) fn set_disconnected(&self, state: ConnectionState) {
        self.change(state, |current| {
            current.cut_off_at = current.cut_off_at.or(Some(current.since))
        });
    }

    /// Records why there is no connection, for [`health`](Self::health), and logs the first cause of an outage.
    pub(super) fn set_problem(&self, problem: String) {
        let mut current = self.current_mut();
        if current.end.is_none() && !std::mem::replace(&mut current.has_logged_problem, true) {
            match self.role {
                Role::Main => warn!("cannot reach ZooKeeper yet; still trying: {problem}"),
                Role::Watches => {
                    warn!("watches and caches have no connection yet; still trying: {problem}")
                }
            }
        }
        current.problem = Some(problem);
    }

    fn change(&self, state: ConnectionState, change: impl FnOnce(&mut Current)) {
        let mut current = self.current_mut();
        if current.end.is_some() {
            return;
        }
        (current.problem, current.since) = (None, self.settings.runtime.now());
        change(&mut current);
        let label = if self.role == Role::Main { "main" } else { "watches" };
        telemetry::state_changed(label, current.state.replace(state), state);
        let _ = self.transitions.send(state);
        self.log(&current, state);
        drop(current);
        self.changed.notify_waiters();
    }

    pub(super) fn current(&self) -> RwLockReadGuard<'_, Current> {
        self.current.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn current_mut(&self) -> RwLockWriteGuard<'_, Current> {
        self.current.write().unwrap_or_else(PoisonError::into_inner)
    }

    fn log(&self, current: &Current, state: ConnectionState) {
        let connection = current.connection.as_ref();
        let session = connection.map(|it| tracing::field::display(it.session.id));
        let host = connection.map(|it| tracing::field::display(&it.endpoint));
        let failure = current.end.as_ref().filter(|end| end.kind() != ErrorKind::Closed);
        match (self.role, state, failure) {
            (Role::Main, _, Some(end)) => error!(session, "giving up on ZooKeeper: {end}"),
            (Role::Watches, _, Some(end)) => {
                error!(session, "all watches and caches of this client have stopped: {end}");
            }
            (Role::Watches, ..) => {
                debug!(session, host, %state, "the connection for watches changed state");
            }
            (_, ConnectionState::Connected, _) => info!(session, host, "connected to ZooKeeper"),
            (_, ConnectionState::Reconnected, _) => {
                info!(session, host, "reconnected to ZooKeeper")
            }
            (_, ConnectionState::Suspended, _) => {
                warn!(session, host, "disconnected from ZooKeeper; reconnecting");
            }
            (_, ConnectionState::Lost, _) => {
                warn!(session, "the ZooKeeper session is lost; opening a new one");
            }
            (_, ConnectionState::Closed, _) => info!(session, "closed the ZooKeeper client"),
        }
    }
}
