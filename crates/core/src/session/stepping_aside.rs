//! Takes a client out of all lines when it cannot keep a lease, and lets it back in. [`fitness`](super::fitness)
//! has the reason and the rules. This feeds it the connection's symptoms, and wakes those who wait on it.

use std::sync::atomic::Ordering::Relaxed;

use tracing::{info, warn};

use super::{SessionState, Standing, Status};
use crate::types::{Error, ErrorKind};

impl Status {
    /// What is slowing the client's calls, if anything is.
    pub(crate) fn hindrance(&self) -> Option<String> {
        let connection = self.last_connection()?;
        connection.throttling().or_else(|| connection.slowness())
    }

    pub(crate) fn standing(&self) -> Standing {
        self.current().fitness.standing()
    }

    /// If the client's standing is lower than `needed`, the error that says why. A closed client has other errors.
    pub(crate) fn lacks(&self, needed: Standing) -> Option<Error> {
        let current = self.current();
        let error = || Error::new(ErrorKind::Unavailable, "", "").because(&current.unfitness);
        (current.fitness.standing() < needed && current.end.is_none()).then(error)
    }

    pub(crate) async fn falls_below(&self, needed: Standing) -> Error {
        self.until(|| self.lacks(needed)).await
    }

    pub(crate) async fn reaches(&self, needed: Standing) {
        self.until(|| self.lacks(needed).is_none().then_some(())).await;
    }

    /// Takes the client out of all lines, and gives the error that says so. `symptom` stands for the cause if
    /// the connection shows none.
    pub(crate) fn step_aside(&self, session: &SessionState, symptom: &str) -> Error {
        let cause = self.hindrance().unwrap_or_else(|| symptom.to_owned());
        let mut current = self.current_mut();
        if current.fitness.standing() == Standing::Fit {
            current.unfitness = format!(
                "stepping aside from locks, elections and shards until it can keep a lease: {cause}"
            );
            warn!(session = %session.id, "{}", current.unfitness);
        }
        current.fitness.fail(session.runtime.now(), session.timeout);
        let error = Error::new(ErrorKind::Unavailable, "", "").because(&current.unfitness);
        drop(current);
        self.changed.notify_waiters();
        error
    }

    /// Takes note that a request has gone unanswered for long.
    pub(super) fn note_stall(&self, session: &SessionState) {
        if session.has_contended.load(Relaxed)
            && self.current_mut().fitness.note_stall(session.runtime.now(), session.timeout)
        {
            self.step_aside(session, "its requests keep stalling, as on a narrow link");
        }
    }

    /// Lets a client that has stepped aside come back, once its lease has been fresh for long enough.
    pub(super) fn note_heartbeat(&self, session: &SessionState) {
        let fresh = session.fresh_lease().map(|epoch| (session.id, epoch));
        let mut current = self.current_mut();
        let before = current.fitness.standing();
        current.fitness.observe(session.runtime.now(), fresh);
        let after = current.fitness.standing();
        drop(current);
        if after != before {
            if after == Standing::Fit {
                info!(session = %session.id, "it can keep a lease again");
            }
            self.changed.notify_waiters();
        }
    }
}
