//! The watch on a session's own node, by which its owner learns that somebody has deleted it.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use sync_wrapper::SyncFuture;

use super::Session;
use crate::session::{Fired, Trigger};
use crate::transport::Instant;
use crate::types::Result;

/// A node that is given up sooner than this never pays for a watch. It allows for a few writes to a disk.
const UNWATCHED: Duration = Duration::from_millis(10);

/// Its calls may be dropped at any point: the state is kept here.
pub(super) struct OwnWatch {
    pub(super) session: Session,
    pub(super) path: String,
    pub(super) czxid: i64,
    since: Instant,
    state: State,
}

enum State {
    /// Nobody has asked yet, so there is no watch.
    Idle,
    Arming(SyncFuture<BoxFuture<'static, Result<Option<Trigger>>>>),
    Armed(Trigger),
    Gone,
}

impl OwnWatch {
    pub(super) fn new(session: &Session, path: &str, czxid: i64) -> Self {
        let since = session.client().runtime().now();
        Self { session: session.clone(), path: path.to_owned(), czxid, since, state: State::Idle }
    }

    pub(super) fn is_idle(&self) -> bool {
        matches!(self.state, State::Idle)
    }

    /// Whether it is set and has not fired, so that the node was there at the session's latest reply.
    pub(super) fn is_armed(&mut self) -> bool {
        let State::Armed(trigger) = &mut self.state else { return false };
        trigger.now_or_never().map(|fired| self.react(fired)).is_none()
    }

    /// Whether the node exists, as of the session's latest reply. Once watched, that costs no request.
    pub(super) async fn is_alive(&mut self) -> Result<bool> {
        loop {
            match &mut self.state {
                State::Idle => self.react(Fired::LookAgain),
                State::Arming(request) => {
                    let answer = request.await;
                    self.state = State::Idle;
                    self.state = answer?.map_or(State::Gone, State::Armed);
                }
                State::Armed(trigger) => match trigger.now_or_never() {
                    Some(fired) => self.react(fired),
                    None => return Ok(true),
                },
                State::Gone => return Ok(false),
            }
        }
    }

    pub(super) async fn gone(&mut self) -> Result<()> {
        while self.is_alive().await? {
            if let State::Armed(trigger) = &mut self.state {
                let fired = trigger.await;
                self.react(fired);
            }
        }
        Ok(())
    }

    /// Like [`gone`](Self::gone), and sets no watch while the node is new.
    pub(super) async fn gone_unless_brief(&mut self) -> Result<()> {
        let runtime = self.session.client().runtime();
        let left = self.since + UNWATCHED - runtime.now();
        if self.is_idle() && !left.is_zero() {
            runtime.sleep(left).await;
        }
        self.gone().await
    }

    /// Lets the node's deletion use up the watch, which saves the request that would remove it.
    pub(super) async fn let_fire(self) {
        if let State::Armed(trigger) = self.state {
            trigger.await;
        }
    }

    fn react(&mut self, fired: Fired) {
        if fired == Fired::Deleted {
            self.state = State::Gone;
            return;
        }
        let (session, path, czxid) = (self.session.clone(), self.path.clone(), self.czxid);
        self.state = State::Arming(SyncFuture::new(Box::pin(async move {
            let found = session.get_and_watch(&path).await?;
            Ok(found.filter(|(node, _)| node.stat.czxid == czxid).map(|(_, trigger)| trigger))
        })));
    }
}
