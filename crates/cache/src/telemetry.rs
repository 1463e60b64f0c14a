//! Reports how many caches there are, their size and how long they are stale to the `metrics` crate.
//! Without that feature, nothing here does anything.

#![cfg_attr(not(feature = "metrics"), allow(dead_code, unused_variables))]

use zk_recipes_core::Client;
use zk_recipes_core::recipe::{Instant, now};

use crate::Status;

/// One cache's share of the gauges, which it takes back when dropped.
pub(crate) struct Meter {
    client: Client,
    kind: &'static str,
    status: Status,
    since: Instant,
    nodes: usize,
}

impl Meter {
    pub(crate) fn new(client: &Client, kind: &'static str) -> Self {
        let meter = Self {
            client: client.clone(),
            kind,
            status: Status::Loading,
            since: now(client),
            nodes: 0,
        };
        meter.count(1.0);
        meter
    }

    pub(crate) fn record(&mut self, status: Status, nodes: usize) {
        if (status, nodes) == (self.status, self.nodes) {
            return;
        }
        self.count(-1.0);
        if status != self.status {
            #[cfg(feature = "metrics")]
            if self.status == Status::Stale {
                metrics::histogram!("zk_cache_stale_seconds", "kind" => self.kind)
                    .record(now(&self.client) - self.since);
            }
            self.since = now(&self.client);
        }
        (self.status, self.nodes) = (status, nodes);
        self.count(1.0);
    }

    fn count(&self, sign: f64) {
        #[cfg(feature = "metrics")]
        {
            let status = match self.status {
                Status::Loading => "loading",
                Status::Live => "live",
                Status::Stale => "stale",
            };
            metrics::gauge!("zk_caches", "kind" => self.kind, "status" => status).increment(sign);
            metrics::gauge!("zk_cache_nodes", "kind" => self.kind)
                .increment(sign * self.nodes as f64);
        }
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.count(-1.0);
    }
}
