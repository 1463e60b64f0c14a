//! The watchdog process. It starts the command, reaps it and its orphans, and kills them all if `zkr`
//! dies or lets the deadline pass. It never prints, since a write to standard error can block.

use std::io;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use nix::unistd::{Pid, getpid};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::sleep;

use super::descendants::{ProcessGroup, children, signal_all};
use super::protocol::{Channel, Report, Start};
use super::sys;

/// The name under which `zkr` acts as the watchdog.
pub const NAME: &str = "lease-watchdog";

/// Timers stand still while the machine is suspended, so the clock is read this often.
const LONGEST_SLEEP: Duration = Duration::from_millis(100);

pub fn run() -> io::Result<()> {
    // A signal that is meant for `zkr` or the command must not end the watchdog.
    let mut blocked = SigSet::all();
    blocked.remove(Signal::SIGCHLD);
    let mask = blocked.thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    // Under its own name, `killall zkr` spares it.
    #[cfg(target_os = "linux")]
    let _ = nix::sys::prctl::set_name(c"lease-watchdog");
    sys::become_subreaper()?;
    let socket = sys::inherited_socket()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async { supervise(Channel::new(socket)?, mask).await })
}

async fn supervise(mut channel: Channel, mask: SigSet) -> io::Result<()> {
    let mut exits = signal(SignalKind::child())?;
    let Some(Start { command, takes_terminal, mut deadline }) = channel.receive().await else {
        return Ok(());
    };
    if deadline.remaining().is_zero() {
        channel.send(&Report::Expired)?;
        return channel.send(&Report::Finished);
    }
    let leader = match sys::spawn_command(&command, takes_terminal, mask) {
        Ok(leader) => leader,
        Err(error) => {
            let errno = error.raw_os_error().unwrap_or(Errno::EINVAL as i32);
            channel.send(&Report::NotStarted { errno })?;
            return channel.send(&Report::Finished);
        }
    };
    // From here on a failure to report is ignored, because the command must still be killed.
    let _ = channel.send(&Report::Started { group: leader.as_raw() });
    let mut watchdog = Watchdog { channel, leader: Some(leader), group: ProcessGroup::new(leader) };
    while !deadline.remaining().is_zero() {
        tokio::select! {
            biased;
            message = watchdog.channel.receive() => match message {
                Some(new) => deadline = new,
                None => break,
            },
            _ = exits.recv() => {}
            () = sleep(deadline.remaining().min(LONGEST_SLEEP)) => {}
        }
        if watchdog.reap() {
            return watchdog.channel.send(&Report::Finished);
        }
    }
    let _ = watchdog.channel.send(&Report::Expired);
    let mut pause = Duration::from_millis(1);
    while !watchdog.reap() {
        signal_all(&mut watchdog.group, children(getpid()), Signal::SIGKILL);
        tokio::select! {
            _ = exits.recv() => {}
            () = sleep(pause) => pause = (pause * 2).min(LONGEST_SLEEP),
        }
    }
    watchdog.channel.send(&Report::Finished)
}

struct Watchdog {
    channel: Channel,
    /// The command's own process, until it is reaped.
    leader: Option<Pid>,
    group: ProcessGroup,
}

impl Watchdog {
    /// Reaps the children that have ended, and says whether nothing of the command is left.
    fn reap(&mut self) -> bool {
        loop {
            match sys::reap(None) {
                Ok(Some((pid, status))) => {
                    if self.leader.take_if(|leader| *leader == pid).is_some() {
                        let _ = self.channel.send(&Report::Exited { status });
                    }
                }
                Err(Errno::ECHILD) => return self.group.is_empty(),
                Ok(None) | Err(_) => return false,
            }
        }
    }
}
