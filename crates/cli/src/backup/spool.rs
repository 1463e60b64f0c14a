//! A temporary file for what would not fit in memory. It has no name, so it goes however `zkr` ends.

use std::fs::File;
use std::io::{BufReader, BufWriter, Read, Seek, Write};

use anyhow::{Context, Result};

const FAILURE: &str = "cannot use a temporary file; TMPDIR says where it goes";

/// Where a piece lies in a spool.
#[derive(Clone, Copy)]
pub struct Span {
    start: u64,
    pub len: usize,
}

pub struct Spool {
    file: BufWriter<File>,
    len: u64,
}

/// A spool that is complete. Pieces are quickest to read in the order of writing.
pub struct Spooled {
    file: BufReader<File>,
    at: u64,
}

impl Spool {
    pub fn new() -> Result<Self> {
        Ok(Self { file: BufWriter::new(tempfile::tempfile().context(FAILURE)?), len: 0 })
    }

    pub fn push(&mut self, piece: &[u8]) -> Result<Span> {
        self.file.write_all(piece).context(FAILURE)?;
        let span = Span { start: self.len, len: piece.len() };
        self.len += piece.len() as u64;
        Ok(span)
    }

    pub fn finish(self) -> Result<Spooled> {
        let mut file = self.file.into_inner().context(FAILURE)?;
        file.rewind().context(FAILURE)?;
        Ok(Spooled { file: BufReader::new(file), at: 0 })
    }
}

impl Spooled {
    pub fn get(&mut self, Span { start, len }: Span) -> Result<Vec<u8>> {
        let mut piece = vec![0; len];
        self.file.seek_relative(start.wrapping_sub(self.at).cast_signed()).context(FAILURE)?;
        self.file.read_exact(&mut piece).context(FAILURE)?;
        self.at = start + len as u64;
        Ok(piece)
    }

    /// All of it from the start, for a spool from which nothing has been read.
    pub fn into_reader(self) -> BufReader<File> {
        self.file
    }
}
