//! Decides what an instance does next. It does no I/O and reads no clock.

use crate::record::{Definition, History, RunOutcome};
use crate::rule::Rule;

/// In milliseconds. The pause doubles with each try.
const FIRST_PAUSE: i64 = 1000;
const LONGEST_PAUSE: i64 = 60_000;

/// What becomes of ticks that fell due during downtime, or during the run before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[doc(alias = "misfire")]
#[non_exhaustive]
pub enum Missed {
    /// The latest runs once.
    #[default]
    RunLatest,
    /// None runs. A tick that cannot begin within a session timeout counts as missed too.
    Skip,
    /// The latest this many run, oldest first. It may be 1 to 1,000.
    CatchUp(usize),
}

/// One instance's view of its job.
pub(crate) struct Plan<'a> {
    pub(crate) rule: &'a Rule,
    pub(crate) missed: Missed,
    pub(crate) max_tries: u32,
    pub(crate) definition: &'a Definition,
    pub(crate) history: &'a History,
    /// When the history was last written.
    pub(crate) written: i64,
    /// This instance has no ticks up to this time.
    pub(crate) since: i64,
    /// How late a tick may be, if missed ones are skipped.
    pub(crate) grace: i64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Next {
    /// Once no run is under way.
    Begin(Start),
    LookAt(i64),
    /// Until the definition changes.
    Wait,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Start {
    Tick(i64),
    Request(i64),
    Retry { due: i64, tries: u32 },
}

impl Plan<'_> {
    pub(crate) fn next(&self, now: i64) -> Next {
        let Self { definition, history, .. } = *self;
        let when = |time, start| if time <= now { Next::Begin(start) } else { Next::LookAt(time) };
        if let Some((time, retry)) = self.retry() {
            return when(time, retry);
        } else if (history.served.saturating_add(1)..=now).contains(&definition.requested) {
            return Next::Begin(Start::Request(definition.requested));
        }
        let (floor, most) = match self.missed {
            Missed::RunLatest => (i64::MIN, 1),
            Missed::CatchUp(most) => (i64::MIN, most),
            Missed::Skip => (self.last_end().max(now.saturating_sub(self.grace)), 1),
        };
        let floor = floor.max(self.since).max(definition.resumed).max(history.through);
        let request = Some(definition.requested).filter(|it| *it > history.served);
        match self.rule.after(floor).filter(|_| !definition.paused) {
            Some(first) if first <= now => {
                let latest_first =
                    std::iter::successors(self.rule.until(now), |it| self.rule.until(it - 1));
                Next::Begin(Start::Tick(
                    latest_first.take(most).take_while(|it| *it > floor).last().unwrap_or(first),
                ))
            }
            first => first.into_iter().chain(request).min().map_or(Next::Wait, Next::LookAt),
        }
    }

    /// A run that still says that it is running counts as cut short, since nothing begins until its claim has gone.
    fn retry(&self) -> Option<(i64, Start)> {
        let last = self.history.runs.first().filter(|it| it.outcome != RunOutcome::Succeeded)?;
        let is_wanted = last.tries < self.max_tries
            && !self.definition.paused
            && self.written >= self.definition.resumed;
        let pause = (FIRST_PAUSE << last.tries.saturating_sub(1).min(16)).min(LONGEST_PAUSE);
        is_wanted.then(|| {
            (
                self.written.saturating_add(pause),
                Start::Retry { due: last.due, tries: last.tries + 1 },
            )
        })
    }

    fn last_end(&self) -> i64 {
        if self.history.runs.is_empty() { i64::MIN } else { self.written }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::Entry;
    use crate::rule::Written;

    /// For a job that is due each second, and whose tick at 2 s has ended at 2.5 s.
    fn next(
        missed: Missed,
        outcome: RunOutcome,
        now: i64,
        change: impl FnOnce(&mut Definition),
    ) -> Next {
        let mut definition = Definition::new(Written::Every { every_ms: 1000 }, 0);
        change(&mut definition);
        let last =
            Entry { due: 2000, tries: 1, by: String::new(), started: 2000, ms: None, outcome };
        let (history, rule) = (
            &History { through: 2000, runs: vec![last], ..History::default() },
            &Rule::Every(1000),
        );
        Plan {
            rule,
            missed,
            max_tries: 2,
            definition: &definition,
            history,
            written: 2500,
            since: 0,
            grace: 300,
        }
        .next(now)
    }

    #[test]
    fn missed_ticks_go_by_the_option() {
        let tick = |due| Next::Begin(Start::Tick(due));
        for (missed, now, expected) in [
            (Missed::RunLatest, 2999, Next::LookAt(3000)),
            (Missed::RunLatest, 3000, tick(3000)),
            (Missed::RunLatest, 9500, tick(9000)),
            (Missed::CatchUp(3), 9500, tick(7000)),
            (Missed::CatchUp(30), 9500, tick(3000)),
            (Missed::Skip, 9200, tick(9000)),
            (Missed::Skip, 9500, Next::LookAt(10_000)),
        ] {
            assert_eq!(
                next(missed, RunOutcome::Succeeded, now, |_| ()),
                expected,
                "{missed:?} at {now}"
            );
        }
    }

    #[test]
    fn a_retry_comes_first_and_a_pause_stops_all_but_a_request() {
        let (missed, retry) =
            (Missed::RunLatest, Next::Begin(Start::Retry { due: 2000, tries: 2 }));
        assert_eq!(next(missed, RunOutcome::CutShort, 3400, |_| ()), Next::LookAt(3500));
        assert_eq!(next(missed, RunOutcome::Running, 3500, |_| ()), retry);
        assert_eq!(next(missed, RunOutcome::CutShort, 9000, |it| it.paused = true), Next::Wait);
        assert_eq!(
            next(missed, RunOutcome::CutShort, 9500, |it| it.resumed = 9400),
            Next::LookAt(10_000)
        );
        let request = |it: &mut Definition| (it.paused, it.requested) = (true, 8000);
        assert_eq!(next(missed, RunOutcome::Succeeded, 7999, request), Next::LookAt(8000));
        assert_eq!(
            next(missed, RunOutcome::Succeeded, 9000, request),
            Next::Begin(Start::Request(8000))
        );
    }
}
