//! Figures for the `metrics` crate. Without the feature, nothing here does anything.

#![cfg_attr(not(feature = "metrics"), allow(unused_variables))]

use crate::record::RunOutcome;

pub(crate) fn last_success(job: &str, millis: i64) {
    #[cfg(feature = "metrics")]
    metrics::gauge!("zk_schedule_last_success_seconds", "job" => job.to_owned())
        .set(millis as f64 / 1000.0);
}

pub(crate) fn run_ended(job: &str, outcome: &RunOutcome) {
    #[cfg(feature = "metrics")]
    metrics::counter!("zk_schedule_runs_total", "job" => job.to_owned(), "outcome" => outcome.name()).increment(1);
}
