//! Runs a command for as long as a hold lasts, and no longer.
//!
//! The end of the lease is the command's time to stop in: it gets TERM when a tenth of the session
//! timeout is left, and KILL when a fortieth is, since even a killed process takes time to end.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, SystemTime};
use std::{fmt, io};

use anyhow::{Context, Result, anyhow};
use futures_util::future::OptionFuture;
use nix::sys::signal::Signal;
use nix::unistd::Pid;
use tokio::time::{Instant, sleep, sleep_until};
use zk_recipes::{FencingToken, Hold};

use crate::process::{Event, Scope, Supervised};
use crate::signals::{Signals, asks_to_stop, exit_code};
use crate::stderr::complain;

/// The time from TERM to KILL when a rival may be running already.
const GRACE_AFTER_LOSS: Duration = Duration::from_millis(250);
/// How long processes may outlast KILL before they are reported.
const KILL_TIMEOUT: Duration = Duration::from_secs(2);
/// How often processes that should end are looked at.
const POLL: Duration = Duration::from_millis(5);

/// How long the command of `elect` or `cron` has to end after a signal to stop.
pub const STOP_GRACE: Duration = Duration::from_secs(10);

/// What can be said once a job has ended with no [`Survivors`].
pub const STOPPED: &str = if cfg!(target_os = "linux") {
    "the command was stopped"
} else {
    "the command's process group was stopped"
};

pub struct Job<'a> {
    pub command: &'a [OsString],
    pub token: Option<FencingToken>,
    pub due: Option<SystemTime>,
    /// If set, a signal to stop ends the job for good, within this time.
    pub stop_grace: Option<Duration>,
}

pub enum Ending {
    Exited(u8),
    /// A signal to stop has ended a job that has a `stop_grace`.
    Cancelled,
    /// The hold was lost, and the command was stopped unless there are survivors.
    Lost(Option<Survivors>),
}

/// Processes that KILL has not ended.
pub struct Survivors(Vec<Pid>);

impl fmt::Display for Survivors {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MOST_NAMED: usize = 10;
        let named: Vec<_> = self.0.iter().take(MOST_NAMED).map(Pid::to_string).collect();
        match self.0.len() {
            0 => write!(f, "cannot stop all of the command"),
            1 => write!(f, "cannot stop process {} of the command", named[0]),
            2..=MOST_NAMED => {
                write!(f, "cannot stop processes {} of the command", named.join(", "))
            }
            all => write!(
                f,
                "cannot stop {all} processes of the command, such as {}",
                named.join(", ")
            ),
        }
    }
}

/// Why the command is to be stopped.
enum Cause {
    Exited(ExitStatus),
    NotStarted(io::Error),
    GraceOver,
    Lost,
    WatchdogDied,
}

impl Job<'_> {
    pub async fn run<K>(&self, hold: &Hold<K>, signals: &mut Signals) -> Result<Ending> {
        let margin = hold.session().timeout() / 10;
        while hold.lease_remaining() <= margin * 2 {
            tokio::select! {
                _ = hold.lost() => return Ok(Ending::Lost(None)),
                signal = signals.next() => match self.stop_grace {
                    None => return Ok(Ending::Exited(exit_code(signal))),
                    Some(_) if asks_to_stop(signal) => return Ok(Ending::Cancelled),
                    Some(_) => {}
                },
                () = sleep(margin / 4) => {}
            }
        }
        let variables = [
            ("ZK_FENCING_TOKEN", self.token.map(|token| token.to_string())),
            ("ZK_DUE", self.due.map(crate::schedules::shown)),
        ];
        let command = Supervised::start(self.command, &variables, || time_to_kill(hold, margin))
            .context("cannot start the watchdog")?;
        let mut run = Run { command, hold, margin, signals, was_asked_to_stop: false };
        let cause = run.wait(self.stop_grace).await;
        let is_cancelled = run.was_asked_to_stop && self.stop_grace.is_some();
        // Only a command that ends of its own accord can have meant to leave a daemon.
        let is_normal = matches!(cause, Cause::Exited(status) if status.code().is_some());
        let scope = if is_normal && !run.was_asked_to_stop { Scope::Group } else { Scope::All };
        let survivors = run.stop(scope, &cause).await;
        match (cause, survivors) {
            (Cause::Lost, survivors @ Some(_)) => Ok(Ending::Lost(survivors)),
            (_, Some(survivors)) => Err(anyhow!("{survivors}, which may overlap with a rival")),
            (Cause::WatchdogDied, None) => Err(anyhow!("the watchdog has died; {STOPPED}")),
            (Cause::NotStarted(error), None) => {
                complain(format_args!("cannot run {}: {error}", self.command[0].display()));
                let code = if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 };
                Ok(Ending::Exited(code))
            }
            (Cause::Exited(status), None) if !is_cancelled => Ok(Ending::Exited(code(status))),
            (Cause::Lost, None) if !is_cancelled => Ok(Ending::Lost(None)),
            (_, None) => Ok(Ending::Cancelled),
        }
    }
}

/// One run of a job's command.
struct Run<'a, K> {
    command: Supervised,
    hold: &'a Hold<K>,
    /// How much of the lease is left when the command gets TERM.
    margin: Duration,
    signals: &'a mut Signals,
    was_asked_to_stop: bool,
}

impl<K> Run<'_, K> {
    /// Passes signals on and feeds the watchdog, until the command has ended or must.
    async fn wait(&mut self, stop_grace: Option<Duration>) -> Cause {
        let (mut has_started, mut stop_by) = (false, None);
        loop {
            self.feed_watchdog();
            tokio::select! {
                biased;
                () = self.hold.ending(self.margin) => return Cause::Lost,
                signal = self.signals.next(), if has_started => {
                    self.command.signal(Scope::Group, signal);
                    if asks_to_stop(signal) && !self.was_asked_to_stop {
                        self.was_asked_to_stop = true;
                        stop_by = stop_grace.map(|grace| Instant::now() + grace);
                    }
                }
                event = self.command.next_event() => match event {
                    Some(Event::Started) => has_started = true,
                    Some(Event::NotStarted(error)) => return Cause::NotStarted(error),
                    Some(Event::Exited(status)) if self.hold.is_held() => return Cause::Exited(status),
                    Some(Event::Exited(_) | Event::Expired) => return Cause::Lost,
                    Some(Event::WatchdogDied) | None => return Cause::WatchdogDied,
                },
                Some(()) = OptionFuture::from(stop_by.map(sleep_until)) => return Cause::GraceOver,
                () = sleep(self.margin / 2) => {}
            }
        }
    }

    /// Sends TERM and then KILL, and waits until the processes in `scope` have ended.
    async fn stop(mut self, scope: Scope, cause: &Cause) -> Option<Survivors> {
        let grace = match cause {
            Cause::WatchdogDied => Duration::ZERO,
            _ if self.hold.is_held() => self.margin,
            _ => GRACE_AFTER_LOSS,
        };
        if scope == Scope::All {
            self.command.shorten(grace);
        }
        self.command.signal(scope, Signal::SIGTERM);
        let mut kill_at = Instant::now() + grace;
        let mut is_reported = false;
        loop {
            if !self.hold.is_held() {
                kill_at = kill_at.min(Instant::now() + GRACE_AFTER_LOSS);
            }
            if scope == Scope::Group {
                self.feed_watchdog();
            }
            if Instant::now() >= kill_at || self.command.remaining().is_zero() {
                self.command.signal(scope, Signal::SIGKILL);
            }
            let poll = if is_reported { self.margin / 4 } else { POLL };
            if self.command.has_ended(scope, poll).await {
                self.command.detach();
                return None;
            }
            if Instant::now() < kill_at + KILL_TIMEOUT {
                continue;
            }
            // While the hold lasts, keeping it is the one way left to keep rivals out.
            let survivors = Survivors(self.command.survivors(scope));
            if matches!(cause, Cause::Lost)
                || !self.hold.is_held()
                || self.signals.pending().any(asks_to_stop)
            {
                return Some(survivors);
            }
            if !std::mem::replace(&mut is_reported, true) {
                complain(format_args!("{survivors}; holding on until that ends, or until TERM"));
            }
        }
    }

    fn feed_watchdog(&mut self) {
        self.command.extend(|| time_to_kill(self.hold, self.margin));
    }
}

fn time_to_kill<K>(hold: &Hold<K>, margin: Duration) -> Duration {
    hold.lease_remaining().saturating_sub(margin / 4)
}

fn code(status: ExitStatus) -> u8 {
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    code.and_then(|code| u8::try_from(code).ok()).unwrap_or(1)
}
