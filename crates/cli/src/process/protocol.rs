//! What `zkr` and its watchdog tell each other over a socket, as one JSON value a line.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::time::{ClockId, clock_gettime};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, BufReader, Lines};

/// The first message to the watchdog. Each later one is a new [`Deadline`].
///
/// The command is not among the watchdog's arguments, where a search for the command's name would
/// find the watchdog too, and have it killed together with `zkr`.
#[derive(Serialize, Deserialize)]
pub struct Start {
    pub command: Vec<OsString>,
    pub takes_terminal: bool,
    pub deadline: Deadline,
}

/// A message from the watchdog.
#[derive(Serialize, Deserialize)]
pub enum Report {
    /// The command runs, as the leader of this process group.
    Started { group: i32 },
    /// The command could not be run, for the reason with this error number.
    NotStarted { errno: i32 },
    /// The command's own process has ended, with this wait status.
    Exited { status: i32 },
    /// The deadline has passed. This is sent before anything is killed.
    Expired,
    /// Nothing of the command is left, and the watchdog exits.
    Finished,
}

/// A time on a clock that both processes share, and that runs on during a suspend.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Deadline(Duration);

impl Deadline {
    /// The clock is read before `remaining`, so that a freeze in between can only shorten the time.
    pub fn after(remaining: impl FnOnce() -> Duration) -> Self {
        Self(now().map_or(Duration::ZERO, |now| now.saturating_add(remaining())))
    }

    pub fn remaining(self) -> Duration {
        now().map_or(Duration::ZERO, |now| self.0.saturating_sub(now))
    }
}

fn now() -> nix::Result<Duration> {
    #[cfg(target_os = "linux")]
    let clock = ClockId::CLOCK_BOOTTIME;
    #[cfg(not(target_os = "linux"))]
    let clock = ClockId::CLOCK_MONOTONIC;
    clock_gettime(clock).map(Duration::from)
}

/// One end of the socket. Sending never waits, so that a frozen peer cannot hold up this process.
pub struct Channel {
    writer: UnixStream,
    lines: Lines<BufReader<tokio::net::UnixStream>>,
}

impl Channel {
    pub fn new(socket: UnixStream) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        let reader = tokio::net::UnixStream::from_std(socket.try_clone()?)?;
        Ok(Self { writer: socket, lines: BufReader::new(reader).lines() })
    }

    pub fn send(&self, message: &impl Serialize) -> io::Result<()> {
        write(&self.writer, message)
    }

    /// The next message, or `None` once the peer has gone. Cancelling this loses nothing.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> Option<T> {
        serde_json::from_str(&self.lines.next_line().await.ok()??).ok()
    }
}

pub fn write(mut socket: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    socket.write_all((serde_json::to_string(message)? + "\n").as_bytes())
}
