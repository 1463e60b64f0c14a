//! What the commands that go through a whole subtree share: reading on past nodes that may not be read,
//! progress on a terminal, and output that leaves as it is found.

use std::io::{self, BufWriter, IsTerminal, Stdout, Write};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::Value;
use zk_recipes::{Error, ErrorKind, Subtree, SubtreeNode, Updates};

use crate::output::{Output, json_line};
use crate::stderr::complain_and_wait;

const REDRAW_EVERY: Duration = Duration::from_millis(250);
const CLEAR_LINE: &str = "\r\x1b[K";

/// A count on standard error, if that is a terminal and the job is slow enough to need one.
pub struct Progress {
    doing: &'static str,
    total: Option<usize>,
    done: usize,
    /// `None` without a terminal.
    next_draw: Option<Instant>,
    is_shown: bool,
}

impl Progress {
    pub fn new(doing: &'static str, total: Option<usize>) -> Self {
        let next_draw = io::stderr().is_terminal().then(|| Instant::now() + REDRAW_EVERY);
        Self { doing, total, done: 0, next_draw, is_shown: false }
    }

    pub fn add(&mut self, nodes: usize) {
        self.done += nodes;
        if self.next_draw.is_some_and(|next| next <= Instant::now()) {
            let total = self.total.map(|total| format!(" of {total}")).unwrap_or_default();
            let text = format!("{CLEAR_LINE}{}: {}{total} nodes", self.doing, self.done);
            let _ = io::stderr().write_all(text.as_bytes());
            (self.next_draw, self.is_shown) = (Some(Instant::now() + REDRAW_EVERY), true);
        }
    }

    pub fn hide(&mut self) {
        if std::mem::take(&mut self.is_shown) {
            let _ = io::stderr().write_all(CLEAR_LINE.as_bytes());
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.hide();
    }
}

/// One pass over a subtree, and the rows that it prints.
pub struct Listing {
    nodes: Updates<zk_recipes::Result<SubtreeNode>>,
    progress: Progress,
    unreadable: usize,
    output: Output,
    stdout: BufWriter<Stdout>,
    is_terminal: bool,
    has_rows: bool,
}

impl Listing {
    pub fn new(subtree: Subtree, output: Output) -> Self {
        Self {
            nodes: subtree.nodes(),
            progress: Progress::new("reading", None),
            unreadable: 0,
            output,
            stdout: BufWriter::with_capacity(1 << 16, io::stdout()),
            is_terminal: io::stdout().is_terminal(),
            has_rows: false,
        }
    }

    /// The next node, or the refusal to read it.
    pub async fn next_or_refusal(&mut self) -> Result<Option<Result<SubtreeNode, Error>>> {
        self.progress.add(1);
        match self.nodes.next().await {
            Some(Err(error)) if error.kind() != ErrorKind::NotAuthorized => Err(error.into()),
            next => Ok(next),
        }
    }

    /// The next node that can be read. Others are named on standard error, and fail the command at its end.
    pub async fn next(&mut self) -> Result<Option<SubtreeNode>> {
        loop {
            match self.next_or_refusal().await?.transpose() {
                Ok(next) => return Ok(next),
                Err(error) => self.skip(error.path(), error.kind()),
            }
        }
    }

    pub fn skip(&mut self, path: &str, cause: impl std::fmt::Display) {
        self.unreadable += 1;
        self.progress.hide();
        complain_and_wait(format_args!("left out {path}: {cause}"));
    }

    /// Prints the next element of a JSON array, or a line, which must be escaped already.
    pub fn row(
        &mut self,
        json: impl FnOnce() -> Value,
        line: impl FnOnce() -> String,
    ) -> io::Result<()> {
        if !self.output.json {
            return self.line(&line());
        }
        let before = if std::mem::replace(&mut self.has_rows, true) { "," } else { "[" };
        // The array is one unfinished line, which progress would write over.
        if self.is_terminal {
            self.progress.hide();
            self.progress.next_draw = None;
        }
        write!(self.stdout, "{before}{}", json_line(&json()))
    }

    pub fn line(&mut self, line: &str) -> io::Result<()> {
        writeln!(self.stdout, "{line}")?;
        if self.is_terminal {
            self.progress.hide();
            self.stdout.flush()?;
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<()> {
        if self.output.json {
            self.line(if self.has_rows { "]" } else { "[]" })?;
        }
        self.stdout.flush()?;
        let count = self.unreadable;
        ensure!(count == 0, "{} could not be read; give credentials in ZK_AUTH", nodes(count));
        Ok(())
    }
}

/// "1 node" or "2 nodes".
pub fn nodes(count: usize) -> String {
    format!("{count} node{}", if count == 1 { "" } else { "s" })
}
