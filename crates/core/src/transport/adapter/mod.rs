//! Makes a [`RawConnection`] out of the `zookeeper-client` crate, which no other module names.
//!
//! That library spawns a task that reconnects by itself, forgets persistent watches when it does, and
//! sends requests whose callers have gone. So the adapter catches the task, polls it as part of the
//! connection, and drops it at the first disconnect. This relies on the library's internals, which is
//! why its version is pinned.

mod connect;
#[cfg(unix)]
mod nagle;
mod translate;

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};

use futures_util::future::{AbortHandle, AbortRegistration, BoxFuture, MaybeDone, maybe_done};
use futures_util::stream::{Abortable, SelectAll};
use futures_util::task::AtomicWaker;
use futures_util::{FutureExt, StreamExt};
use zookeeper_client as zk;

pub(super) use self::connect::connect;
use self::translate::{Events, Reply};
use super::{Incoming, RawConnection, Request, Response, WatchId};

struct LibraryConnection {
    /// `None` once the session is being closed: the library does that when its last handle drops.
    client: Option<Arc<zk::Client>>,
    task: BoxFuture<'static, ()>,
    state: zk::StateWatcher,
    wakeup: Arc<Wakeup>,
    unanswered: VecDeque<Unanswered>,
    /// The library's watchers panic if they are polled after its task has gone, so they live beside it.
    watchers: SelectAll<Abortable<Events>>,
    removers: HashMap<WatchId, Remover>,
    arrived: VecDeque<Incoming>,
    has_ended: bool,
}

struct Unanswered {
    reply: MaybeDone<BoxFuture<'static, Reply>>,
    watch: Option<(WatchId, AbortRegistration)>,
}

struct Remover {
    handle: AbortHandle,
    fires_once: bool,
}

/// Knows whether the library's task has anything to do. Each needless poll would cost a system call.
#[derive(Default)]
struct Wakeup {
    is_due: AtomicBool,
    owner: AtomicWaker,
}

impl Wake for Wakeup {
    fn wake(self: Arc<Self>) {
        if !self.is_due.swap(true, SeqCst) {
            self.owner.wake();
        }
    }
}

impl LibraryConnection {
    fn new(client: zk::Client, task: BoxFuture<'static, ()>) -> Self {
        Self {
            state: client.state_watcher(),
            client: Some(Arc::new(client)),
            task,
            wakeup: Arc::new(Wakeup { is_due: true.into(), ..Wakeup::default() }),
            unanswered: VecDeque::new(),
            watchers: SelectAll::new(),
            removers: HashMap::new(),
            arrived: VecDeque::new(),
            has_ended: false,
        }
    }

    /// Lets the library read and write its socket, and collects what has come.
    fn run_library(&mut self) {
        let waker = Waker::from(Arc::clone(&self.wakeup));
        self.has_ended = self.task.poll_unpin(&mut Context::from_waker(&waker)).is_ready()
            || self.state.peek_state() != zk::SessionState::SyncConnected;
        self.collect_replies();
        self.collect_events();
        let is_closing = self.client.is_none() && self.unanswered.is_empty();
        if is_closing && self.state.peek_state() == zk::SessionState::Closed {
            self.arrived.push_back(Incoming::Reply(Ok(Response::Done)));
        }
    }

    fn collect_replies(&mut self) {
        while let Some(oldest) = self.unanswered.front_mut() {
            // Only the task that was just polled can answer, so no waker is needed.
            let _ = (&mut oldest.reply).now_or_never();
            let Some(reply) = std::pin::Pin::new(&mut oldest.reply).take_output() else { return };
            let watch = self.unanswered.pop_front().and_then(|answered| answered.watch);
            let (reply, events) = match reply {
                Ok((response, events)) => (Ok(response), events),
                Err(Some(refusal)) => (Err(refusal), None),
                Err(None) => return self.has_ended = true,
            };
            match (watch, events) {
                (Some((_, removal)), Some(events)) => {
                    self.watchers.push(Abortable::new(events, removal));
                }
                (Some((id, _)), None) => drop(self.removers.remove(&id)),
                (None, _) => {}
            }
            self.arrived.push_back(Incoming::Reply(reply));
        }
    }

    /// The library does not say how events and replies were interleaved, so all events go first.
    fn collect_events(&mut self) {
        let replies = self.arrived.len();
        while let Some(Some((id, kind, path))) = self.watchers.next().now_or_never() {
            if self.removers.get(&id).is_some_and(|remover| remover.fires_once) {
                self.removers.remove(&id);
            }
            self.arrived.push_back(Incoming::Event(id, kind, path));
        }
        self.arrived.rotate_left(replies);
    }
}

impl RawConnection for LibraryConnection {
    fn send(&mut self, request: Request) {
        self.wakeup.is_due.store(true, SeqCst);
        if matches!(request, Request::CloseSession) {
            self.client = None;
        }
        let Some(client) = &self.client else { return };
        let watch = request.watch().map(|id| {
            let (handle, removal) = AbortHandle::new_pair();
            let fires_once = !matches!(request, Request::AddWatch { .. });
            self.removers.insert(id, Remover { handle, fires_once });
            (id, removal)
        });
        let mut reply = maybe_done(translate::send(Arc::clone(client), request));
        // The first poll puts the request in the library's queue.
        let _ = (&mut reply).now_or_never();
        self.unanswered.push_back(Unanswered { reply, watch });
    }

    fn remove_watch(&mut self, watch: WatchId) {
        if let Some(remover) = self.removers.remove(&watch) {
            // The library asks the server to remove a watch when its watcher is dropped.
            remover.handle.abort();
            self.wakeup.is_due.store(true, SeqCst);
        }
    }

    fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<Incoming>> {
        if self.arrived.is_empty() && !self.has_ended {
            self.wakeup.owner.register(cx.waker());
            if self.wakeup.is_due.swap(false, SeqCst) {
                self.run_library();
            }
        }
        match self.arrived.pop_front() {
            None if !self.has_ended => Poll::Pending,
            next => Poll::Ready(next),
        }
    }
}
