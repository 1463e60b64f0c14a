//! Writes messages and logs to standard error without ever waiting for it.
//!
//! A full pipe or a paused terminal blocks whoever writes to it. If that were the client, its lease
//! would run out. So one thread does all the writing, and what does not fit in its queue is dropped
//! and counted.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::Duration;

use nix::sys::signal::{SigSet, Signal};

use crate::output::line;

const QUEUE_LENGTH: usize = 256;

static QUEUE: OnceLock<SyncSender<Vec<u8>>> = OnceLock::new();
static DROPPED: AtomicUsize = AtomicUsize::new(0);

/// The thread that writes.
pub struct Writer {
    done: Receiver<()>,
}

impl Writer {
    /// Starts the thread, and sends the library's warnings to it.
    pub fn start() -> Self {
        let (queue, messages) = mpsc::sync_channel::<Vec<u8>>(QUEUE_LENGTH);
        let (running, done) = mpsc::channel();
        std::thread::spawn(move || {
            let _running = running;
            // Otherwise a terminal in `tostop` mode stops all of `zkr` while the command has it.
            let _ = SigSet::from(Signal::SIGTTOU).thread_block();
            // An empty message asks the thread to end.
            for message in messages.iter().take_while(|message| !message.is_empty()) {
                let _ = io::stderr().write_all(&message);
                if let dropped @ 1.. = DROPPED.swap(0, Ordering::Relaxed) {
                    complain_and_wait(format_args!("{dropped} messages were dropped"));
                }
            }
        });
        let _ = QUEUE.set(queue);
        let logger = tracing_subscriber::fmt().with_writer(|| Queued);
        let logger = logger.with_max_level(tracing::Level::WARN).with_target(false);
        logger.log_internal_errors(false).init();
        Self { done }
    }

    /// Waits up to `limit` for the queue to be written.
    pub fn finish(self, limit: Duration) {
        // The queue may be full, so even the request to end is made from another thread.
        std::thread::spawn(|| QUEUE.get().map(|queue| queue.send(Vec::new())));
        let _ = self.done.recv_timeout(limit);
    }
}

struct Queued;

impl Write for Queued {
    fn write(&mut self, message: &[u8]) -> io::Result<usize> {
        if !message.is_empty() && QUEUE.get().is_none_or(|it| it.try_send(message.into()).is_err())
        {
            DROPPED.fetch_add(1, Ordering::Relaxed);
        }
        Ok(message.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Queues a message.
pub fn complain(message: impl Display) {
    let _ = Queued.write_all(format(message).as_bytes());
}

/// Writes a message however long that takes, for commands that hold nothing and may have many.
pub fn complain_and_wait(message: impl Display) {
    let _ = io::stderr().write_all(format(message).as_bytes());
}

fn format(message: impl Display) -> String {
    format!("zkr: {}\n", line(message.to_string()))
}
