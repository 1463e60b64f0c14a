//! What the latch, the selector and the active-standby pair have in common: one candidate's settings, how
//! it wins a term, and which losses end its candidacy.

use tracing::info;
use zk_recipes_core::recipe::HoldOptions;
use zk_recipes_core::{Client, Error, ErrorKind, Guard, Hold, LossReason, Result};
use zk_recipes_lock::Mutex;

use crate::term::TermUsers;

/// One candidate's id, the path of its election, and how its holds behave.
#[derive(Clone, Debug)]
pub(crate) struct Candidate {
    pub(crate) client: Client,
    pub(crate) path: String,
    pub(crate) id: String,
    pub(crate) options: HoldOptions,
}

impl Candidate {
    pub(crate) fn new(client: &Client, path: String, id: String, recipe: &'static str) -> Self {
        Self { client: client.clone(), path, id, options: HoldOptions::new(recipe) }
    }

    pub(crate) fn end_on_disconnect(self) -> Self {
        Self { options: self.options.end_on_disconnect(), ..self }
    }

    /// Waits in the line of nodes that are named by `marker`.
    pub(crate) async fn win(&self, marker: &'static str) -> Result<(Guard, TermUsers)> {
        let mutex = Mutex::new(&self.client, &self.path).with_identity(&self.id);
        let guard = mutex.for_recipe(marker, self.options.clone()).lock().await?;
        self.log_elected(&guard);
        let users = TermUsers::new(guard.hold());
        Ok((guard, users))
    }

    /// Fails if the next term would be lost for the same `reason`, so that standing again is futile.
    pub(crate) fn may_stand_again(&self, reason: LossReason) -> Result<()> {
        let kind = match reason {
            LossReason::Closed => ErrorKind::Closed,
            LossReason::NodeUnreadable => ErrorKind::NotAuthorized,
            _ => return Ok(()),
        };
        Err(Error::new(kind, "lead", &self.path).caused_by(reason))
    }

    pub(crate) fn log_elected(&self, hold: &Hold) {
        info!(path = self.path, id = self.id, session = %hold.session().id(), token = %hold.fencing_token(), "elected");
    }
}
