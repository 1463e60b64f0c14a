//! Reads what a command is given to store.

use std::io::{self, IsTerminal, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::stderr::complain_and_wait;

/// Opens a file, or standard input for `-`.
pub fn open(file: &Path) -> Result<Box<dyn Read>> {
    if file.as_os_str() != "-" {
        return Ok(Box::new(std::fs::File::open(file).with_context(|| cannot_read(file))?));
    } else if io::stdin().is_terminal() {
        complain_and_wait("reading standard input until Ctrl-D; --file names a file instead");
    }
    Ok(Box::new(io::stdin()))
}

/// Reading stops just past `most` bytes.
pub fn read(file: &Path, most: usize) -> Result<Vec<u8>> {
    let (mut source, mut bytes) = (open(file)?.take((most as u64).saturating_add(1)), Vec::new());
    source.read_to_end(&mut bytes).with_context(|| cannot_read(file))?;
    ensure!(
        bytes.len() <= most,
        "the data is over the limit of {most} bytes; see --max-request-size"
    );
    Ok(bytes)
}

fn cannot_read(file: &Path) -> String {
    format!("cannot read {}", file.display())
}
