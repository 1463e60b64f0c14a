//! The requests that an idle connection sends, to keep its lease and to notice a server that has lost
//! its leader. Such a server goes on answering reads and pings, but cannot answer a sync.
//!
//! Nothing here extends the [lease](super::lease). These are ordinary requests, whose replies count as any
//! others do. So a heartbeat that is late, lost or left out can end a hold early, but never prolong one.

use std::convert::Infallible;
use std::pin::pin;

use futures_util::future::join;

use super::lease::Schedule;
use super::{Connection, Priority, Standing, Status};
use crate::transport::{Instant, Request};

/// Keeps the lease's proof going. It writes only while somebody uses the lease, or the client has to show that
/// it can keep one. Otherwise its syncs keep the proof one write short of complete, so that a lock's own
/// create completes it.
pub(super) async fn keep_lease(status: &Status, connection: &Connection) -> Infallible {
    let (session, runtime) = (&connection.session, &connection.session.runtime);
    let mut schedule = Schedule::new(session.timeout, connection.hops, runtime.now());
    let (mut last_success, mut was_in_vain) = (runtime.now(), false);
    // A failure ends the connection, and with it this future, or is made up for by the next heartbeat.
    loop {
        renew_on_demand(connection, schedule.due()).await;
        let started = runtime.now();
        // There are two, as a follower can lose its note of one.
        let syncs =
            join(connection.sync(Priority::Heartbeat), connection.sync(Priority::Heartbeat)).await;
        let synced = runtime.now();
        if syncs.0.is_ok() || syncs.1.is_ok() {
            last_success = synced;
            if synced - started > session.timeout / 2 {
                status.note_stall(session);
            }
        } else if synced - last_success > session.timeout {
            // A server that throttles everything still keeps the session, and so its nodes in others' way.
            connection.hang_up();
        }
        let is_wanted = !session.lease_users.is_empty() || status.lacks(Standing::Fit).is_some();
        if is_wanted {
            let _ = connection.empty_write(Priority::Heartbeat).await;
        } else if connection.hops > 1 {
            let _ = connection.sync(Priority::Heartbeat).await;
        }
        schedule.record(started, synced, runtime.now());
        status.note_heartbeat(session);

        // If the link is plainly too slow, nobody need wait until it has won a place to find that out.
        let slowness =
            connection.slowness().filter(|_| is_wanted && session.fresh_lease().is_none());
        if std::mem::replace(&mut was_in_vain, slowness.is_some())
            && let Some(slowness) = slowness
        {
            status.step_aside(session, &slowness);
        }
    }
}

/// Until `due`, sends a write whenever a grant finds the lease stale.
async fn renew_on_demand(connection: &Connection, due: Instant) {
    let session = &connection.session;
    let mut due = pin!(session.runtime.sleep(due - session.runtime.now()));
    loop {
        tokio::select! {
            biased;
            () = &mut due => return,
            () = session.lease_wanted.notified() => if session.fresh_lease().is_none() {
                let _ = connection.empty_write(Priority::Heartbeat).await;
            },
        }
    }
}

/// For a session that holds nothing. An unanswered sync ends the connection by its silence, and an
/// answered one shows that no event is still on its way.
pub(super) async fn check_leader(connection: &Connection) -> Infallible {
    loop {
        connection.session.runtime.sleep(connection.session.timeout / 4).await;
        // It does not wait, so that the server goes on hearing from us while it sends a long reply.
        drop(connection.send(Priority::Heartbeat, Request::Sync));
    }
}
