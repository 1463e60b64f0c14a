//! `zkr`'s handle on a running command: it feeds the watchdog, hears from it, and sends the signals.

use std::ffi::OsString;
use std::io;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, getpid};
use tokio::time::timeout;

use super::descendants::{ProcessGroup, children, is_zombie, signal_all, walk};
use super::protocol::{self, Channel, Deadline, Report, Start};
use super::{sys, watchdog};

/// Which of a command's processes are meant.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// Its process group, which a daemon has left.
    Group,
    /// The group, and on Linux every other descendant.
    All,
}

/// Something that has become of the command.
pub enum Event {
    Started,
    NotStarted(io::Error),
    Exited(ExitStatus),
    /// The deadline has passed, and the watchdog is killing the command.
    Expired,
    WatchdogDied,
}

/// A command under a watchdog. If this is dropped, the watchdog kills all that is left of it.
pub struct Supervised {
    watchdog: Child,
    channel: Channel,
    state: State,
    deadline: Deadline,
    group: ProcessGroup,
    /// Processes that were below `zkr` before the command, as after `helper & exec zkr`.
    bystanders: Vec<Pid>,
    has_lent_terminal: bool,
}

#[derive(PartialEq, Eq)]
enum State {
    /// The command's processes are below the watchdog.
    Watched,
    /// The watchdog has died, and they are below this process.
    Adopted,
    /// The watchdog has seen the last of them end.
    Finished,
}

impl Supervised {
    /// Has a new watchdog start the command, and let it run for the time that is `remaining`.
    pub fn start(
        command: &[OsString],
        variables: &[(&str, Option<String>)],
        remaining: impl FnOnce() -> Duration,
    ) -> io::Result<Self> {
        sys::become_subreaper()?;
        let mut bystanders = Vec::new();
        walk(children(getpid()), |pid| bystanders.push(pid));
        // This name works even after an upgrade has replaced the file.
        let mut program = Command::new(if cfg!(target_os = "linux") {
            "/proc/self/exe".into()
        } else {
            std::env::current_exe()?
        });
        program.arg0(watchdog::NAME).process_group(0);
        for (name, value) in variables {
            program.env_remove(name).envs(value.iter().map(|value| (name, value)));
        }
        let (ours, theirs) = UnixStream::pair()?;
        let watchdog = sys::spawn_with_socket(program, theirs)?;
        let (deadline, takes_terminal) = (Deadline::after(remaining), sys::has_terminal());
        protocol::write(&ours, &Start { command: command.to_vec(), takes_terminal, deadline })?;
        Ok(Self {
            watchdog,
            channel: Channel::new(ours)?,
            state: State::Watched,
            deadline,
            group: ProcessGroup::default(),
            bystanders,
            has_lent_terminal: takes_terminal,
        })
    }

    /// Lets the command run for the time that is `remaining`, unless that is none.
    pub fn extend(&mut self, remaining: impl FnOnce() -> Duration) {
        let deadline = Deadline::after(remaining);
        if !deadline.remaining().is_zero() {
            self.set_deadline(deadline);
        }
    }

    /// Has the watchdog kill everything within `limit`, or sooner if it was going to.
    pub fn shorten(&mut self, limit: Duration) {
        self.set_deadline(self.deadline.min(Deadline::after(|| limit)));
    }

    /// The time until the watchdog kills everything.
    pub fn remaining(&self) -> Duration {
        self.deadline.remaining()
    }

    fn set_deadline(&mut self, deadline: Deadline) {
        self.wake_watchdog();
        // A watchdog that misses this keeps its old deadline, and `next_event` tells if it has died.
        if self.channel.send(&deadline).is_ok() {
            self.deadline = deadline;
        }
    }

    /// A watchdog that someone has stopped can neither reap nor kill.
    fn wake_watchdog(&self) {
        if self.state == State::Watched {
            let _ = kill(sys::pid_of(&self.watchdog), Signal::SIGCONT);
        }
    }

    /// Waits for the next event, or gives `None` once the watchdog has gone. It is safe to cancel.
    pub async fn next_event(&mut self) -> Option<Event> {
        if self.state != State::Watched {
            return None;
        }
        Some(match self.channel.receive().await {
            Some(Report::Started { group }) => {
                self.group = ProcessGroup::new(Pid::from_raw(group));
                Event::Started
            }
            Some(Report::NotStarted { errno }) => {
                Event::NotStarted(io::Error::from_raw_os_error(errno))
            }
            Some(Report::Exited { status }) => Event::Exited(ExitStatus::from_raw(status)),
            Some(Report::Expired) => Event::Expired,
            Some(Report::Finished) => {
                self.end_watchdog(State::Finished);
                self.group = ProcessGroup::default();
                return None;
            }
            None => {
                self.end_watchdog(State::Adopted);
                Event::WatchdogDied
            }
        })
    }

    /// When this returns, the watchdog's children have moved to this process.
    fn end_watchdog(&mut self, state: State) {
        let _ = self.watchdog.kill();
        let _ = self.watchdog.wait();
        self.state = state;
    }

    /// Sends a signal, and wakes any process that is stopped so that it can act on it.
    pub fn signal(&mut self, scope: Scope, signal: Signal) {
        let wake = (signal != Signal::SIGKILL).then_some(Signal::SIGCONT);
        for signal in [signal].into_iter().chain(wake) {
            let roots = if scope == Scope::All { self.roots() } else { Vec::new() };
            signal_all(&mut self.group, roots, signal);
        }
    }

    /// Waits a moment at most, and says whether every process in `scope` has ended.
    pub async fn has_ended(&mut self, scope: Scope, moment: Duration) -> bool {
        self.wake_watchdog();
        let _ = timeout(moment, async {
            while self.next_event().await.is_some() {}
            if self.state == State::Adopted {
                std::future::pending::<()>().await;
            }
        })
        .await;
        if self.state == State::Adopted {
            for pid in self.roots() {
                let _ = sys::reap(Some(pid));
            }
        }
        match (scope, &self.state) {
            (_, State::Finished) => true,
            (Scope::Group, _) => {
                // A zombie stays in its group for as long as a daemon fails to reap it.
                let members = self.processes(scope);
                self.group.is_empty() || !members.is_empty() && members.into_iter().all(is_zombie)
            }
            (Scope::All, State::Watched) => false,
            (Scope::All, State::Adopted) => self.roots().is_empty() && self.group.is_empty(),
        }
    }

    /// The processes in `scope` that are known to run on.
    pub fn survivors(&self, scope: Scope) -> Vec<Pid> {
        self.processes(scope).into_iter().filter(|pid| !is_zombie(*pid)).collect()
    }

    /// Ends the watchdog, so that any daemon runs on.
    pub fn detach(mut self) {
        self.end_watchdog(State::Finished);
    }

    fn processes(&self, scope: Scope) -> Vec<Pid> {
        let mut found = Vec::new();
        walk(self.roots(), |pid| {
            found.extend((scope == Scope::All || self.group.contains(pid)).then_some(pid))
        });
        found
    }

    /// The processes that all others of the command descend from.
    fn roots(&self) -> Vec<Pid> {
        match self.state {
            State::Watched => children(sys::pid_of(&self.watchdog)),
            State::Adopted => children(getpid())
                .into_iter()
                .filter(|pid| !self.bystanders.contains(pid))
                .collect(),
            State::Finished => Vec::new(),
        }
    }
}

impl Drop for Supervised {
    fn drop(&mut self) {
        self.wake_watchdog();
        if self.has_lent_terminal {
            let _ = sys::take_terminal();
        }
    }
}
