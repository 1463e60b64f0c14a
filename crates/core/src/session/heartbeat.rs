//! The requests that an idle connection sends, to keep its lease and to notice a server that has lost
//! its leader. Such a server goes on answering reads and pings, but cannot answer a sync.

use std::convert::Infallible;
use std::pin::pin;

use futures_util::future::join;

use super::lease::Schedule;
use super::{Connection, Priority, Standing, Status};
use crate::transport::Request;

/// Keeps the lease's proof going. It writes only while somebody uses the lease, or the client has to show that
/// it can keep one. Otherwise its syncs keep the proof one write short of complete, so that a lock's own
/// create completes it.
pub(super) async fn keep_lease(status: &Status, connection: &Connection) -> Infallible {
    let (session, runtime) = (&connection.session, &connection.session.runtime);
    let mut schedule = Schedule::new(session.timeout, connection.hops, runtime.now());
    let mut last_success = runtime.now();
    // A failure ends the connection, and with it this future, or is made up for by the next heartbeat.
    loop {
        let mut due = pin!(runtime.sleep(schedule.due() - runtime.now()));
        loop {
            tokio::select! {
                biased;
                () = &mut due => break,
                () = session.lease_wanted.notified() => if session.fresh_lease().is_none() {
                    let _ = connection.empty_write(Priority::Heartbeat).await;
                },
            }
        }
        let started = runtime.now();
        // There are two, as a follower can lose its note of one.
        let syncs =
            join(connection.sync(Priority::Heartbeat), connection.sync(Priority::Heartbeat)).await;
        let synced = runtime.now();
        if syncs.0.is_ok() || syncs.1.is_ok() {
            last_success = synced;
        } else if synced - last_success > session.timeout {
            // A server that throttles everything still keeps the session, and so its nodes in others' way.
            connection.hang_up();
        }
        if !session.lease_users.is_empty() || status.lacks(Standing::Fit).is_some() {
            let _ = connection.empty_write(Priority::Heartbeat).await;
        } else if connection.hops > 1 {
            let _ = connection.sync(Priority::Heartbeat).await;
        }
        schedule.record(started, synced, runtime.now());
        status.note_heartbeat(session);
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
