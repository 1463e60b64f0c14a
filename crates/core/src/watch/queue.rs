//! A watch's unread events, of which there are never too many.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::task::{Context, Poll, Waker};

use crate::transport::Instant;
use crate::types::{WatchEvent, lock};

const CAPACITY: usize = 65_536;

/// The memory that an emptied queue may keep, in events.
const KEPT_CAPACITY: usize = 64;

#[derive(Debug, Default)]
pub(super) struct Queue(Mutex<State>);

#[derive(Debug, Default)]
struct State {
    events: VecDeque<WatchEvent>,
    reader: Option<Waker>,
    is_closed: bool,
    /// Changes from this time on may have been heard of and not queued. One-shot watches read first.
    held_back_since: Option<Instant>,
}

impl Queue {
    pub(super) fn push(&self, mut event: WatchEvent) {
        self.change(|state| {
            if state.events.len() >= CAPACITY {
                state.events.clear();
                if event != WatchEvent::Stale {
                    event = WatchEvent::Live;
                }
            }
            state.events.push_back(event);
        });
    }

    pub(super) fn hold_back(&self, since: Option<Instant>) {
        lock(&self.0).held_back_since = since;
    }

    /// Up to when it has had every event, if the connection has had all up to `synced_at`.
    pub(super) fn complete_until(&self, synced_at: Instant) -> Instant {
        lock(&self.0).held_back_since.map_or(synced_at, |since| since.min(synced_at))
    }

    pub(super) fn close(&self) {
        self.change(|state| state.is_closed = true);
    }

    pub(super) fn pop(&self) -> Option<WatchEvent> {
        lock(&self.0).pop()
    }

    pub(super) fn poll_pop(&self, cx: &Context<'_>) -> Poll<Option<WatchEvent>> {
        let mut state = lock(&self.0);
        match state.pop() {
            None if !state.is_closed => {
                state.reader = Some(cx.waker().clone());
                Poll::Pending
            }
            event => Poll::Ready(event),
        }
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        let mut state = lock(&self.0);
        change(&mut state);
        let reader = state.reader.take();
        drop(state);
        reader.into_iter().for_each(Waker::wake);
    }
}

impl State {
    fn pop(&mut self) -> Option<WatchEvent> {
        let event = self.events.pop_front();
        if event.is_none() {
            self.events.shrink_to(KEPT_CAPACITY);
        }
        event
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn too_many_unread_events_become_one_hint_to_read_everything() {
        let queue = Queue::default();
        (0..CAPACITY + 2).for_each(|n| queue.push(WatchEvent::Changed(format!("/{n}"))));
        let events: Vec<_> = std::iter::from_fn(|| queue.pop()).collect();
        assert_eq!(events, [WatchEvent::Live, WatchEvent::Changed(format!("/{}", CAPACITY + 1))]);
    }
}
