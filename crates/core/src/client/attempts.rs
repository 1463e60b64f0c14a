//! The one place that decides whether a call is tried again.
//!
//! A refusal is final. A request that never left, or that the server dropped unread, may be sent again.
//! One whose connection ended under it may be sent again only if it is a read, or if the caller has said
//! that repeating it does no harm. Otherwise its outcome is unknown.

use std::time::Duration;

use tracing::debug;

use super::{Client, Scope, Shared, View};
use crate::session::{Answer, Connection, Fault, SessionState};
use crate::telemetry;
use crate::transport::Instant;
use crate::types::{Delays, Error, ErrorKind, Result};

/// The pause of a call that never gives up, after a server has dropped it under load.
const PAUSE_WHEN_THROTTLED: Duration = Duration::from_millis(100);

/// Keeps a policy without pauses from spinning through an outage.
const SHORTEST_WAIT: Duration = Duration::from_millis(10);

/// The tries of one call.
pub(crate) struct Attempts<'a> {
    client: &'a Shared,
    /// The only session that the call may use, if there is one.
    session: Option<&'a SessionState>,
    view: Option<&'a View>,
    operation: &'static str,
    path: &'a str,
    /// When the call began, or `None` if it goes on for as long as its session or client does.
    began: Option<Instant>,
    /// Made at the first retry, which most calls never need.
    delays: Option<Delays>,
    /// Whether an earlier try may have been applied.
    pub(crate) in_doubt: bool,
}

impl<'a> Attempts<'a> {
    pub(crate) fn new(
        client: &'a Client<impl Scope>,
        operation: &'static str,
        path: &'a str,
    ) -> Self {
        let session = client.scope.only_session().map(|only| &*only.0);
        let began = session.is_none().then(|| client.runtime().now());
        Self {
            client: &client.shared,
            session,
            view: client.shared.view.as_ref(),
            operation,
            path,
            began,
            delays: None,
            in_doubt: false,
        }
    }

    pub(crate) fn endless(self) -> Self {
        Self { began: None, ..self }
    }

    /// For cleanup, which goes on after a view has closed.
    pub(crate) fn outlasting_view(self) -> Self {
        Self { view: None, ..self }
    }

    /// Waits for a connection to make the next try on.
    pub(crate) async fn connection(&mut self) -> Result<Connection> {
        let now = self.client.sessions.main.status.connection_now(self.session);
        let found = match now.filter(|_| self.view.is_none_or(View::is_ready)) {
            Some(found) => found,
            // On the heap, so that the future of every call stays small.
            None => Box::pin(self.wait_until_ready()).await?,
        };
        found.map_err(|error| self.fail(error))
    }

    async fn wait_until_ready(&mut self) -> Result<Result<Connection>> {
        let Some(view) = self.view else { return self.wait_for_connection().await };
        let waiting = async {
            loop {
                let found = self.wait_for_connection().await?;
                let Ok(connection) = &found else { return Ok(found) };
                match view.ensure_root(&self.client.config, connection).await {
                    Ok(()) => return Ok(found),
                    Err(fault) => self.absorb(fault).await?,
                }
            }
        };
        let found = view.closing.run_until_cancelled(waiting).await;
        found.unwrap_or_else(|| Ok(Err(Error::new(ErrorKind::Closed, "", ""))))
    }

    async fn wait_for_connection(&mut self) -> Result<Result<Connection>> {
        let (status, settings) = (&self.client.sessions.main.status, &self.client.config.settings);
        loop {
            let waiting = status.connection(self.session);
            if self.began.is_none() {
                return Ok(waiting.await);
            }
            if let Some(found) = settings.runtime.timeout(status.time_to_connect(), waiting).await {
                return Ok(found);
            }
            let delay =
                self.next_delay(Duration::ZERO, self.client.config.retry_policy.outlasts_outages)?;
            let waiting = status.connection(self.session);
            if let Some(found) = settings.runtime.timeout(delay.max(SHORTEST_WAIT), waiting).await {
                return Ok(found);
            }
        }
    }

    /// Deals with the fault of a request that is safe to repeat. `Ok` means try again.
    pub(crate) async fn absorb(&mut self, fault: Fault) -> Result<()> {
        match fault {
            Fault::Refused(error) => Err(self.fail(error)),
            Fault::Throttled => Box::pin(self.pause(PAUSE_WHEN_THROTTLED)).await,
            Fault::Unsent | Fault::Interrupted => Box::pin(self.pause(Duration::ZERO)).await,
        }
    }

    /// Deals with the fault of a write. `Ok` means try again.
    pub(crate) async fn absorb_write(&mut self, fault: Fault, may_repeat: bool) -> Result<()> {
        if matches!(fault, Fault::Interrupted) {
            self.in_doubt = true;
            if !may_repeat {
                return Err(self.unknown("the connection ended before the reply came"));
            }
        }
        self.absorb(fault).await
    }

    /// Makes a request that changes nothing, until it has an answer.
    pub(crate) async fn read<T, F>(&mut self, request: impl Fn(Connection) -> F) -> Result<T>
    where
        F: Future<Output = Answer<T>>,
    {
        loop {
            match request(self.connection().await?).await {
                Ok(found) => return Ok(found),
                Err(fault) => self.absorb(fault).await?,
            }
        }
    }

    /// Makes a write, and repeats it after a lost reply only if it `may_repeat`.
    pub(crate) async fn write<T, F>(
        &mut self,
        may_repeat: bool,
        request: impl Fn(Connection) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Answer<T>>,
    {
        loop {
            match request(self.connection().await?).await {
                Ok(done) => return Ok(done),
                Err(fault) => self.absorb_write(fault, may_repeat).await?,
            }
        }
    }

    /// The call's final error. A refusal says nothing about an earlier try that is in doubt.
    pub(crate) fn fail(&self, error: Error) -> Error {
        if self.in_doubt {
            return self
                .unknown(&format!("its reply was lost, and then: {}", error.problem()))
                .with_source(error);
        }
        error.during(self.operation, self.path)
    }

    pub(crate) fn unknown(&self, cause: &str) -> Error {
        Error::new(ErrorKind::OutcomeUnknown, self.operation, self.path).because(cause)
    }

    async fn pause(&mut self, if_endless: Duration) -> Result<()> {
        let (delay, Shared { config, sessions, .. }) =
            (self.next_delay(if_endless, true)?, self.client);
        // Closing the client cuts a long pause short.
        config
            .runtime()
            .timeout(delay, sessions.main.status.closed())
            .await
            .map_or(Ok(()), |end| Err(self.fail(end)))
    }

    /// The pause before the next try, or the call's final error.
    fn next_delay(&mut self, if_endless: Duration, may_retry: bool) -> Result<Duration> {
        let config = &self.client.config;
        let (policy, runtime) = (&config.retry_policy, config.runtime());
        let delay = match self.began {
            None => Some(if_endless),
            Some(began) if !may_retry || !policy.allows(runtime.now() - began) => None,
            Some(_) => self.delays.get_or_insert_with(|| policy.seeded(runtime.random())).next(),
        };
        let Some(delay) = delay else {
            let cause =
                format!("gave up on {} ({})", config.settings.host_list(), self.client.health());
            return Err(self.fail(Error::new(ErrorKind::Unavailable, "", "").because(cause)));
        };
        debug!(operation = self.operation, path = self.path, ?delay, "retrying");
        telemetry::retried(self.operation);
        Ok(delay)
    }
}
