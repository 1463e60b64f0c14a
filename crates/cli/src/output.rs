//! Prints results for people or as JSON. Anyone may have written what is stored, so control characters
//! in it are escaped before they can reach a terminal.

use std::io::{self, Write};
use std::os::fd::AsFd;

use base64::prelude::{BASE64_STANDARD, Engine};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use serde_json::Value;
use tokio::sync::oneshot;
use zk_recipes::Error;

#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

impl Output {
    /// Prints one result at once: as a line of JSON, or as `lines`, which must be escaped already.
    pub fn show(self, json: Value, lines: impl IntoIterator<Item = String>) -> io::Result<()> {
        let mut stdout = io::BufWriter::new(io::stdout().lock());
        if self.json {
            writeln!(stdout, "{}", json_line(&json))?;
        } else {
            lines.into_iter().try_for_each(|line| writeln!(stdout, "{line}"))?;
        }
        stdout.flush()
    }
}

pub fn json_line(json: &Value) -> String {
    escape_json(json.to_string())
}

/// JSON itself lets some control characters through, so this escapes those too.
pub fn escape_json(text: String) -> String {
    if !text.contains(is_unsafe) {
        return text;
    }
    let safe = |c: char| if is_unsafe(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() };
    text.chars().map(safe).collect()
}

/// Runs `work` until nobody reads standard output. A write would tell, but may never come.
pub async fn while_read(work: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    let (notify, closed) = oneshot::channel();
    std::thread::spawn(move || {
        let stdout = io::stdout();
        // With no events asked for, only an error or a hangup ends the wait.
        let mut fds = [PollFd::new(stdout.as_fd(), PollFlags::empty())];
        while poll(&mut fds, PollTimeout::NONE) == Err(Errno::EINTR) {}
        if fds[0].revents().is_some_and(|it| it.intersects(PollFlags::POLLERR | PollFlags::POLLHUP))
        {
            let _ = notify.send(());
        }
    });
    tokio::select! {
        outcome = work => outcome,
        Ok(()) = closed => Ok(()),
    }
}

/// Lines up cells, which must be escaped already, in columns.
pub fn table<const N: usize>(rows: Vec<[String; N]>) -> impl Iterator<Item = String> {
    let widest = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    // The last column is not padded.
    let widths: [usize; N] =
        std::array::from_fn(|column| widest(column).filter(|_| column + 1 < N).unwrap_or(0));
    rows.into_iter().map(move |row| {
        let cells: Vec<_> =
            row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        cells.join("  ")
    })
}

/// Adds `data` to a JSON object, or `data_base64` if it is not text.
pub fn with_data(mut object: Value, data: &[u8]) -> Value {
    match str::from_utf8(data) {
        Ok(text) => object["data"] = text.into(),
        Err(_) => object["data_base64"] = BASE64_STANDARD.encode(data).into(),
    }
    object
}

/// Escapes bytes so that they stay on one line.
pub fn line(bytes: impl AsRef<[u8]>) -> String {
    escape(bytes.as_ref(), &[])
}

/// Escapes bytes but for their line breaks and tabs.
pub fn text(bytes: &[u8]) -> String {
    escape(bytes, &['\n', '\t'])
}

fn escape(bytes: &[u8], kept: &[char]) -> String {
    let mut escaped = String::new();
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            if is_unsafe(c) && !kept.contains(&c) {
                escaped.extend(c.escape_default())
            } else {
                escaped.push(c)
            }
        }
        escaped.push_str(&chunk.invalid().escape_ascii().to_string());
    }
    escaped
}

/// Control characters, and those that break lines or reorder the text around them.
fn is_unsafe(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Adds a node's path, and its data or error, to a JSON object.
pub fn describe(mut object: Value, path: &str, data: Result<&[u8], &Error>) -> Value {
    object["path"] = path.into();
    match data {
        Err(error) => object["error"] = error.to_string().into(),
        Ok(data) => object = with_data(object, data),
    }
    object
}

/// What follows a node's name on its line, with at most `most` bytes of data.
pub fn summary(data: Result<&[u8], &Error>, most: usize) -> String {
    match data {
        Err(error) => format!(" ({})", error.kind()),
        Ok([]) => String::new(),
        Ok(data) if data.len() > most => {
            format!(" = {}... ({} bytes)", line(&data[..most]), data.len())
        }
        Ok(data) => format!(" = {}", line(data)),
    }
}
