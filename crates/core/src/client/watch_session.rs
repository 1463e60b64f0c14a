//! A client's second session, which carries its watches and bulk reads.
//!
//! Its server may be ahead of the main session's. A program that has seen an event must not then read
//! something older, so the next read on the main session is sent behind a sync.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use crate::session::{Answer, Connection, Priority, Status, Supervisor};

pub(crate) struct WatchSession {
    pub(super) supervisor: Supervisor,
    /// Counts the events and reads that this session has delivered to the program.
    delivered: AtomicU64,
    /// The count that the main session is known to have caught up with.
    synced: AtomicU64,
}

impl WatchSession {
    pub(super) fn new(supervisor: Supervisor) -> Self {
        Self { supervisor, delivered: 0.into(), synced: 0.into() }
    }

    pub(crate) fn status(&self) -> &Status {
        &self.supervisor.status
    }

    pub(crate) fn note_delivery(&self) {
        self.delivered.fetch_add(1, SeqCst);
    }

    /// Makes later reads on `main` see all that this session has delivered. It sends at its first poll.
    pub(super) async fn sync_main(&self, main: &Connection) -> Answer<()> {
        let delivered = self.delivered.load(SeqCst);
        if self.synced.load(SeqCst) < delivered {
            main.sync(Priority::Normal).await?;
            self.synced.fetch_max(delivered, SeqCst);
        }
        Ok(())
    }
}
