//! Figures for the `metrics` crate. Without the feature, nothing here does anything.

#![cfg_attr(not(feature = "metrics"), allow(unused_variables))]

use std::time::Duration;

use crate::types::{ConnectionState, LossReason};

pub(crate) fn state_changed(
    connection: &'static str,
    old: Option<ConnectionState>,
    new: ConnectionState,
) {
    #[cfg(feature = "metrics")]
    {
        let connections = |state: ConnectionState| {
            let state = if state.is_connected() { ConnectionState::Connected } else { state };
            metrics::gauge!("zk_connections", "connection" => connection, "state" => state.to_string())
        };
        old.into_iter().for_each(|old| connections(old).decrement(1));
        if new != ConnectionState::Closed {
            connections(new).increment(1);
        }
        if new == ConnectionState::Lost {
            metrics::counter!("zk_sessions_expired_total", "connection" => connection).increment(1);
        }
    }
}

pub(crate) fn retried(operation: &'static str) {
    #[cfg(feature = "metrics")]
    metrics::counter!("zk_retries_total", "operation" => operation).increment(1);
}

pub(crate) fn hold_began(recipe: &'static str, waited: Duration) {
    #[cfg(feature = "metrics")]
    {
        metrics::gauge!("zk_holds", "recipe" => recipe).increment(1);
        metrics::histogram!("zk_wait_seconds", "recipe" => recipe).record(waited);
    }
}

pub(crate) fn hold_ended(recipe: &'static str, reason: LossReason, held: Duration) {
    #[cfg(feature = "metrics")]
    {
        metrics::gauge!("zk_holds", "recipe" => recipe).decrement(1);
        metrics::histogram!("zk_hold_seconds", "recipe" => recipe).record(held);
        if reason.is_fault() {
            metrics::counter!("zk_holds_lost_total", "recipe" => recipe, "reason" => format!("{reason:?}")).increment(1);
        }
    }
}
