//! One instance's wait for its job's next run.

use std::future::pending;
use std::time::Duration;

use futures_util::FutureExt;
use zk_recipes_core::recipe::{Problem, Session, Trigger, report, unless};
use zk_recipes_core::{Bytes, Client, ErrorKind, Node, Result, path};

use crate::clock::{Clock, millis};
use crate::plan::{Missed, Next, Plan, Start};
use crate::record::{Definition, Entry, History, RUNNING, RUNS, RunOutcome, shorten};
use crate::rule::{Rule, Written};
use crate::telemetry;
use crate::tick::Due;
use crate::turns::Turns;

/// After a failure it lets others go first for this many runs.
const RUNS_YIELDED: i32 = 32;

/// In milliseconds. A record that is this far ahead of the servers' clock was stamped by one that was wrong.
const FAR_AHEAD: i64 = 60_000;

/// A job as this process has been told to run it.
#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) written: Written,
    pub(crate) rule: Rule,
    pub(crate) missed: Missed,
    pub(crate) max_tries: u32,
}

pub(crate) struct Instance<'a> {
    client: &'a Client,
    job: &'a str,
    settings: &'a Settings,
    clock: Clock,
    turns: Turns,
    /// With its version, and the watch that says when it is out of date.
    definition: Option<(Definition, i32, Trigger)>,
    /// It has no ticks up to this time. `None` until it has made sure of the job's nodes.
    since: Option<i64>,
    /// The version of the history at its last look.
    seen: i32,
    /// The version at which it last set out to begin a run.
    tried: Option<i32>,
    /// The version whose run it has last seen end.
    ended: Option<i32>,
    failures: Option<Failures>,
    /// While the job's record lies in the future.
    ahead: Option<Problem>,
}

/// Failures in a row.
struct Failures {
    /// The history's version at the last. Each run raises that twice.
    at: i32,
    problem: Option<Problem>,
}

impl<'a> Instance<'a> {
    pub(crate) fn new(client: &'a Client, job: &'a str, settings: &'a Settings) -> Self {
        let (clock, turns) = (Clock::new(client, job), Turns::new(client));
        Self {
            client,
            job,
            settings,
            clock,
            turns,
            definition: None,
            since: None,
            seen: 0,
            tried: None,
            ended: None,
            failures: None,
            ahead: None,
        }
    }

    /// Waits until the servers' clock says that a run is due, none is under way, and `session` has a lease to begin it with.
    pub(crate) async fn until_due(&mut self, session: &Session) -> Result<Due> {
        let (client, claim) = (session.client(), &path::join(self.job, RUNNING));
        loop {
            let (is_yielding, began) = (self.is_yielding(), self.clock.estimate());
            let turn = self.turns.take(session, is_yielding, self.spacing() / 2).await;
            let (definition, version) = self.definition(session).await?;
            let Some(Node { value: history, stat }) = self.history(session).await? else {
                continue;
            };
            // Whether it is to be tried again, which holds later ticks back, shows only once its claim has gone.
            if history.is_running()
                && self.settings.max_tries > 1
                && self.ended != Some(stat.version)
            {
                drop((turn, history));
                until_gone(session, claim).await?;
                self.ended = Some(stat.version);
                continue;
            }
            telemetry::last_success(self.job, history.succeeded.unwrap_or(definition.since));
            let (Settings { written, rule, missed, max_tries }, grace) =
                (self.settings, millis(session.timeout()));
            let (missed, max_tries, since) = (*missed, *max_tries, self.since.unwrap_or(i64::MAX));
            let plan = Plan {
                rule,
                missed,
                max_tries,
                definition: &definition,
                history: &history,
                written: stat.mtime,
                since,
                grace,
            };
            self.seen = stat.version;
            let Definition { since, resumed, requested, .. } = definition;
            self.note_latest(history.through.max(since).max(resumed).max(requested));
            let mut next = plan.next(self.clock.estimate());
            if let Next::Begin(_) = next {
                // A pause that began before the run was due has not let the others go first.
                if is_yielding && !matches!(plan.next(began), Next::Begin(_)) {
                    continue;
                }
                if (history.is_running() || self.tried == Some(stat.version))
                    && client.exists(claim).await?.is_some_and(|it| it.ephemeral_owner != 0)
                {
                    drop(turn);
                    until_gone(session, claim).await?;
                    self.tried = None;
                    continue;
                }
                next = plan.next(self.clock.stamped(client, |time| plan.next(time) == next).await?);
            }
            let time = match next {
                Next::Begin(start) => {
                    let lease = session.prove_lease().await?;
                    let history =
                        History { rule: Some(written.clone()), ..self.with_run(history, start) };
                    self.tried = Some(stat.version);
                    return Ok(Due {
                        job: self.job.to_owned(),
                        history,
                        versions: (version, stat.version),
                        lease,
                        turn,
                    });
                }
                Next::LookAt(time) => Some(time),
                Next::Wait => None,
            };
            drop((turn, history));
            let Some((.., changed)) = &mut self.definition else { continue };
            tokio::select! {
                biased;
                _ = changed => {}
                () = async { if let Some(time) = time { self.clock.sleep_until(time).await } else { pending().await } } => {}
            }
        }
    }

    pub(crate) fn note_outcome(&mut self, outcome: &RunOutcome) {
        let text = || {
            format!(
                "job {:?}: letting other instances go first, as its runs keep failing",
                self.job
            )
        };
        // A run that was cut short says nothing against this instance's work.
        let earlier = self.failures.take();
        self.failures = matches!(outcome, RunOutcome::Failed(_)).then(|| Failures {
            at: self.seen,
            problem: earlier.is_some().then(|| report(self.client, &text())),
        });
    }

    fn note_latest(&mut self, stamp: i64) {
        let is_ahead = stamp > self.clock.estimate().saturating_add(FAR_AHEAD);
        let text = || {
            format!(
                "job {:?}: it waits for a time in the future that a wrong clock has recorded; delete its nodes to start it anew",
                self.job
            )
        };
        self.ahead =
            is_ahead.then(|| self.ahead.take().unwrap_or_else(|| report(self.client, &text())));
    }

    fn is_yielding(&mut self) -> bool {
        let Some(failures) = &mut self.failures else { return false };
        let is_yielding = (0..=RUNS_YIELDED * 2).contains(&self.seen.wrapping_sub(failures.at));
        failures.problem.take_if(|_| !is_yielding);
        is_yielding
    }

    /// The time between the next two ticks.
    fn spacing(&self) -> Duration {
        let rule = &self.settings.rule;
        let spacing =
            rule.after(self.clock.estimate()).and_then(|next| Some(rule.after(next)? - next));
        Duration::from_millis(spacing.unwrap_or(0).unsigned_abs())
    }

    fn with_run(&self, mut history: History, start: Start) -> History {
        let (due, tries) = match start {
            Start::Tick(due) => {
                history.through = due;
                (due, 1)
            }
            Start::Request(due) => {
                history.served = due;
                (due, 1)
            }
            Start::Retry { due, tries } => (due, tries),
        };
        let (by, started) = (shorten(self.client.identity()), self.clock.estimate());
        history.push(Entry { due, tries, by, started, ms: None, outcome: RunOutcome::Running });
        history
    }

    /// It is read only when it has changed, or after a reconnect. The clock is then read too, as the servers may have a new leader.
    async fn definition(&mut self, session: &Session) -> Result<(Definition, i32)> {
        loop {
            if let Some((definition, version, changed)) = &mut self.definition
                && changed.now_or_never().is_none()
            {
                return Ok((definition.clone(), *version));
            }
            self.definition = None;
            let found = match session.get_and_watch(self.job).await? {
                Some((node, changed)) => Definition::parse(self.job, node.value)?
                    .map(|it| (it, node.stat.version, changed)),
                None => None,
            };
            match (found, self.since) {
                (Some(found), Some(_)) => {
                    self.clock.now(session.client()).await?;
                    self.definition = Some(found);
                }
                (Some(found), None) if found.0.rule == self.settings.written => {
                    self.join(found.0.since, self.clock.now(session.client()).await?);
                    self.definition = Some(found);
                }
                _ => self.define(session).await?,
            }
        }
    }

    /// Makes the job, or gives it this instance's rule.
    async fn define(&mut self, session: &Session) -> Result<()> {
        let (client, own) = (session.client(), &self.settings.written);
        // This makes the clock's node, which an operator with other credentials would make private.
        let now = self.clock.read(client).await?;
        // The history comes first, so that every request to run is later than it.
        let history = loop {
            if let Some(history) = self.history(session).await? {
                break history.value;
            }
        };
        let (through, ran_last) = (history.through, history.rule.as_ref() == Some(own));
        let mut since = now;
        let change = |data: Option<Bytes>| {
            let old = Definition::parse(self.job, data.unwrap_or_default())?;
            let mut new = old.unwrap_or_else(|| Definition::new(own.clone(), now));
            // A tick that the old rule has missed is made good by the new one.
            let next = || new.rule.parse().ok()?.after(through.max(new.since).max(new.resumed));
            if new.rule != *own && !ran_last && next().is_none_or(|next| next > now) {
                new.since = now;
            }
            (new.rule, since) = (own.clone(), new.since);
            new.to_bytes(self.job)
        };
        client.update(self.job, change).await?;
        self.join(since, now);
        Ok(())
    }

    fn join(&mut self, since: i64, now: i64) {
        self.since =
            Some(if self.settings.missed == Missed::Skip { since.max(now) } else { since });
    }

    /// Gives `None` if it had to be made.
    async fn history(&self, session: &Session) -> Result<Option<Node<History>>> {
        let (client, runs) = (session.client(), &path::join(self.job, RUNS));
        let Some(Node { value, stat }) = unless(ErrorKind::NoNode, client.get(runs).await)? else {
            let made = client.create(runs, "").with_parents().idempotent().await;
            return unless(ErrorKind::NodeExists, made).map(|_| None);
        };
        Ok(Some(Node { value: History::parse(runs, value, stat.ctime)?, stat }))
    }
}

/// A node that is not ephemeral would never go, and the try to claim it says so.
async fn until_gone(session: &Session, claim: &str) -> Result<()> {
    session
        .wait_for_node(claim, |stat| stat.is_none_or(|it| it.ephemeral_owner == 0).then_some(()))
        .await
}
