//! Reads what a command is given to store.

use std::io::{self, IsTerminal, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::stderr::complain_and_wait;

/// Reads a file, or standard input for `-`.
pub fn read_file(file: &Path, most: u64) -> Result<Vec<u8>> {
    let name = || format!("cannot read {}", file.display());
    let source: Box<dyn Read> = if file.as_os_str() == "-" {
        if io::stdin().is_terminal() {
            complain_and_wait("reading standard input until Ctrl-D; --file names a file instead");
        }
        Box::new(io::stdin())
    } else {
        Box::new(std::fs::File::open(file).with_context(name)?)
    };
    let mut bytes = Vec::new();
    source.take(most.saturating_add(1)).read_to_end(&mut bytes).with_context(name)?;
    ensure!(bytes.len() as u64 <= most, "the data is over the limit of {most} bytes");
    Ok(bytes)
}
