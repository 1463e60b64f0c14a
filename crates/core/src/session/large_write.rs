//! Sends a large write on a session of its own.
//!
//! While a request is being uploaded, the server hears nothing else from its connection and says
//! nothing on it. On a slow link that would look like a dead server, and would hold up the heartbeats
//! that every lock of the client rests on. So until a connection's link has shown itself to be fast
//! enough, each large write gets a short-lived session that can afford to be silent for longer.
//!
//! ZooKeeper orders only the requests of one session, so two syncs on the main one stand in for that. The
//! write leaves after the first, and so follows what was queued before it. Its caller is answered after the
//! second, and so reads what it wrote. If the reply is lost, no reconnect of the main session stops the
//! write, so that session is marked as one that may have late writes.

use std::sync::atomic::Ordering::SeqCst;

use super::connection::Job;
use super::{Answer, Connection, Fault, Priority, handshake};
use crate::transport::{Request, Response, Write};

/// Smaller writes always use the session's own connection.
const LARGE: usize = 64 << 10;

/// Whether `request` should not go on `connection` itself. An ephemeral node has to.
pub(super) fn is_large(connection: &Connection, request: &Request) -> bool {
    let is_ephemeral =
        |write: &Write| matches!(write, Write::Create { mode, .. } if mode.is_ephemeral());
    !request.writes().is_empty()
        && request.size() > LARGE.max(connection.largest_quick_write.load(SeqCst))
        && !request.writes().iter().any(is_ephemeral)
}

/// Carries out `job`, after all that was queued on `connection` before it.
pub(super) async fn run(connection: Connection, job: Job) {
    if let Err(fault) = connection.sync(Priority::Normal).await {
        return job.fail(if matches!(fault, Fault::Interrupted) { Fault::Unsent } else { fault });
    }
    // One at a time, since the first may show that the others need no session.
    let _turn = connection.large_write_turn.lock().await;
    if !connection.is_up() || job.is_abandoned() {
        return job.fail(Fault::Unsent);
    }
    if !is_large(&connection, &job.request) {
        return connection.enqueue(job);
    }
    // The server may allow this client no more connections.
    let Ok(mut session) = handshake::greet_aside(&connection).await else {
        return connection.enqueue(job);
    };
    let (runtime, size) = (&connection.session.runtime, job.request.size());
    let sent = runtime.now();
    let answer = session.ask(job.request).await.map_or(Err(Fault::Interrupted), |reply| Ok(reply?));
    if answer.is_ok() {
        let share = (connection.session.timeout / 20).div_duration_f64(runtime.now() - sent);
        connection.largest_quick_write.store((size as f64 * share) as usize, SeqCst);
    }
    let _ = job.reply.send(settle(&connection, answer).await);
    let _ = session.ask(Request::CloseSession).await;
}

/// Makes the answer mean to the caller what one from `connection` would.
async fn settle(connection: &Connection, answer: Answer<Response>) -> Answer<Response> {
    if matches!(answer, Err(Fault::Interrupted)) {
        connection.session.may_have_late_writes.store(true, SeqCst);
    } else if connection.sync(Priority::Normal).await.is_err() {
        // The caller's next read has to see the write, and on a new connection it will.
        connection.hang_up();
    }
    answer
}
