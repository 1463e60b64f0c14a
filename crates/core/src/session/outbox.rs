//! The requests that wait on one connection: in what order they get their turn, and when they wait for company.
//!
//! No timer holds any back. They wait only while callers that have just been answered are still coming back, and
//! while the server has plenty to do.

use std::collections::VecDeque;
use std::time::Duration;

use super::connection::Job;
use super::merging::{MOST_MERGED, requests_per};
use super::{Fault, Priority};

/// With this many requests in flight, or more on a slow link, further ones wait for company.
const BUSY: usize = 32;
/// How often in a row other tasks may run before waiting requests are sent.
const MOST_TURNS: u8 = 8;

/// Dropping it fails its jobs as unsent.
#[derive(Default)]
pub(super) struct Outbox {
    /// Jobs that a refused transaction has sent back.
    again: VecDeque<Job>,
    cleanups: VecDeque<Job>,
    normal: VecDeque<Job>,
    /// The length at which `normal` is next searched for abandoned jobs.
    purge_at: usize,
    /// How many callers were answered since the last round, and how many jobs waited at the last look.
    answered: usize,
    waited: usize,
    turns_given: u8,
}

impl Outbox {
    pub(super) fn len(&self) -> usize {
        self.again.len() + self.cleanups.len() + self.normal.len()
    }

    pub(super) fn push(&mut self, job: Job) {
        if job.priority == Priority::Cleanup {
            return self.cleanups.push_back(job);
        }
        self.normal.push_back(job);
        // Callers that time out and call again must not fill the queue while the server is slow.
        if self.normal.len() > self.purge_at {
            for job in std::mem::take(&mut self.normal) {
                if job.is_abandoned() {
                    job.fail(Fault::Unsent)
                } else {
                    self.normal.push_back(job)
                }
            }
            self.purge_at = 2 * self.normal.len() + 1024;
        }
    }

    /// Puts `jobs` ahead of all others.
    pub(super) fn push_again(&mut self, mut jobs: VecDeque<Job>) {
        jobs.append(&mut self.again);
        self.again = jobs;
    }

    pub(super) fn front(&self) -> Option<&Job> {
        self.again.front().or(self.cleanups.front()).or(self.normal.front())
    }

    pub(super) fn pop(&mut self) -> Option<Job> {
        let job = self.again.pop_front();
        let job = job.or_else(|| self.cleanups.pop_front()).or_else(|| self.normal.pop_front());
        (self.answered, self.waited) = (0, self.len());
        job
    }

    pub(super) fn note_answer(&mut self) {
        self.answered += 1;
    }

    /// Whether callers that were answered together are still coming back, so that the runtime should run them first.
    pub(super) fn is_gathering(&mut self) -> bool {
        let waiting = self.len();
        let has_grown = waiting > std::mem::replace(&mut self.waited, waiting);
        let is_gathering =
            has_grown && self.turns_given < MOST_TURNS && waiting < self.answered.min(MOST_MERGED);
        self.turns_given = if is_gathering { self.turns_given + 1 } else { 0 };
        is_gathering
    }

    /// Whether the server has so much to do that these few jobs lose nothing by waiting for more.
    pub(super) fn lacks_company(&self, in_flight: usize, round_trip: Duration) -> bool {
        self.len() < BUSY && in_flight >= BUSY.max(requests_per(round_trip))
    }
}

impl Drop for Outbox {
    fn drop(&mut self) {
        std::iter::from_fn(|| self.pop()).for_each(|job| job.fail(Fault::Unsent));
    }
}
