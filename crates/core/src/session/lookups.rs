//! Looks host names up in the background, so that nobody has to wait for a lookup that hangs.
//!
//! The system's lookups cannot be cancelled, and each takes a thread. So all who ask for one host share
//! the lookups that are under way, and there are only ever a few of those.

use std::collections::HashMap;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::oneshot;

use crate::transport::{Endpoint, Host, Instant, Runtime};
use crate::types::lock;

/// One lookup that never ends must not make its host unusable, so each connection timeout may add another.
const MOST_FOR_A_HOST: usize = 3;

pub(super) type Found = Result<Vec<Endpoint>, String>;

/// A client's unfinished lookups, by host.
#[derive(Clone, Default)]
pub(crate) struct Lookups(Arc<Mutex<HashMap<String, UnderWay>>>);

#[derive(Default)]
struct UnderWay {
    count: usize,
    next_allowed_at: Instant,
    askers: Vec<oneshot::Sender<Found>>,
}

/// The next answer for a host.
pub(super) struct Lookup {
    pub(super) host: Host,
    pub(super) asked_at: Instant,
    answer: oneshot::Receiver<Found>,
}

impl Lookups {
    /// Joins the lookups of `host` that are under way, and adds one if the latest is older than `timeout`.
    pub(super) fn look_up(&self, runtime: &Runtime, host: &Host, timeout: Duration) -> Lookup {
        let (asker, answer) = oneshot::channel();
        let (lookups, asked_at) = (self.clone(), runtime.now());
        if lookups.join(host, asker, asked_at, asked_at + timeout) {
            let (transport, host) = (Arc::clone(&runtime.transport), host.clone());
            let mut work =
                Box::pin(async move { lookups.finish(&host, transport.resolve(&host).await) });
            // An address needs no lookup, and so no task.
            if (&mut work).now_or_never().is_none() {
                runtime.spawn(work);
            }
        }
        Lookup { host: host.clone(), asked_at, answer }
    }

    /// Says whether the caller has to start a lookup.
    fn join(
        &self,
        host: &Host,
        asker: oneshot::Sender<Found>,
        now: Instant,
        next: Instant,
    ) -> bool {
        let mut hosts = lock(&self.0);
        let under_way = hosts.entry(host.to_string()).or_default();
        under_way.askers.retain(|asker| !asker.is_closed());
        under_way.askers.push(asker);
        let starts = now >= under_way.next_allowed_at && under_way.count < MOST_FOR_A_HOST;
        if starts {
            (under_way.count, under_way.next_allowed_at) = (under_way.count + 1, next);
        }
        starts
    }

    fn finish(&self, host: &Host, found: Found) {
        let (mut hosts, key) = (lock(&self.0), host.to_string());
        let Some(UnderWay { count, askers, .. }) = hosts.remove(&key) else { return };
        if count > 1 {
            hosts.insert(key, UnderWay { count: count - 1, ..UnderWay::default() });
        }
        drop(hosts);
        askers.into_iter().for_each(|asker| drop(asker.send(found.clone())));
    }
}

impl Future for Lookup {
    type Output = Found;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Found> {
        self.answer.poll_unpin(cx).map(|found| found.unwrap_or_else(|_| Ok(Vec::new())))
    }
}
