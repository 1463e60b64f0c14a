//! Catches the signals that `lock`, `elect` and `cron` pass on to their command, so that none of them ends
//! `zkr` while the command still runs.

use std::io;

use futures_util::FutureExt;
use futures_util::stream::{self, BoxStream, SelectAll, StreamExt};
use nix::sys::signal::Signal::{self, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use tokio::signal::unix::{SignalKind, signal};

pub struct Signals(SelectAll<BoxStream<'static, Signal>>);

impl Signals {
    pub fn listen() -> io::Result<Self> {
        let mut all = SelectAll::new();
        // Under `nohup`, the command must go on ignoring hangups too.
        let hangup = (!crate::process::ignore(SIGHUP)?).then_some(SIGHUP);
        for kind in [SIGINT, SIGTERM, SIGQUIT, SIGUSR1, SIGUSR2].into_iter().chain(hangup) {
            let mut arrivals = signal(SignalKind::from_raw(kind as i32))?;
            all.push(stream::poll_fn(move |cx| arrivals.poll_recv(cx)).map(move |()| kind).boxed());
        }
        Ok(Self(all))
    }

    pub async fn next(&mut self) -> Signal {
        self.0.next().await.unwrap_or(SIGTERM)
    }

    /// The signals that have arrived already.
    pub fn pending(&mut self) -> impl Iterator<Item = Signal> {
        std::iter::from_fn(|| self.next().now_or_never())
    }
}

pub fn asks_to_stop(signal: Signal) -> bool {
    matches!(signal, SIGTERM | SIGINT | SIGQUIT)
}

/// What a shell reports for a process that this signal ended.
pub fn exit_code(signal: Signal) -> u8 {
    128 + signal as u8
}
