//! Reads one JSON object after another from text as people save it, and shows the line of a mistake. It never holds more
//! than one object, and reads no further than it has to.

use std::fmt::Display;
use std::io::Read;

use anyhow::{Context, Error, Result, anyhow};
use encoding_rs::{Decoder, DecoderResult};
use serde::de::DeserializeOwned;

const CHUNK: usize = 1 << 16;
const CHARS_SHOWN: usize = 100;

pub struct Objects<R> {
    source: R,
    decoder: Decoder,
    /// What has been decoded. It starts with the last object that was given.
    text: String,
    /// Where that object starts and ends in the text, and the number of its first line.
    start: usize,
    end: usize,
    line: usize,
    longest: usize,
    rest: Rest,
}

/// What follows the text.
#[derive(Clone, Copy, PartialEq)]
enum Rest {
    Unread,
    Nothing,
    NotText,
}

impl<R: Read> Objects<R> {
    /// An object of over `longest` bytes is a mistake.
    pub fn new(source: R, longest: usize) -> Self {
        // This honours a byte order mark, including that of the UTF-16 which PowerShell writes.
        let (decoder, text) = (encoding_rs::UTF_8.new_decoder(), String::new());
        Self { source, decoder, text, start: 0, end: 0, line: 1, longest, rest: Rest::Unread }
    }

    pub fn next<T: DeserializeOwned>(&mut self) -> Result<Option<T>> {
        loop {
            let unread = self.text[self.end..].trim_start();
            let start = self.text.len() - unread.len();
            self.line += self.text[self.start..start].matches('\n').count();
            (self.start, self.end) = (start, start);
            if unread.starts_with('[') {
                let cause = "this is an array; give one object after another, as `zkr export` does";
                return Err(self.mistake(cause));
            }
            let mut objects = serde_json::Deserializer::from_str(unread).into_iter();
            match (objects.next(), self.rest) {
                (Some(Ok(object)), _) => {
                    self.end += objects.byte_offset();
                    return Ok(Some(object));
                }
                (Some(Err(error)), _) if !error.is_eof() => {
                    let text = error.to_string();
                    let cause = text.rsplit_once(" at line ").map_or(&*text, |(cause, _)| cause);
                    return Err(self.mistake_below(error.line().saturating_sub(1), cause));
                }
                (_, Rest::Unread) if unread.len() > self.longest => {
                    return Err(self.mistake("it is too large for a node; see --max-request-size"));
                }
                (_, Rest::Unread) => self.read_on()?,
                (None, Rest::Nothing) => return Ok(None),
                (_, Rest::Nothing) => {
                    let cause = "the input is cut short here; \
                                 to import the rest, remove this line and add --partial";
                    return Err(self.mistake(cause));
                }
                (_, Rest::NotText) => {
                    let encoding = self.decoder.encoding().name();
                    let cause = format!("it is not {encoding}; save the file as UTF-8");
                    return Err(self.mistake_below(unread.matches('\n').count(), cause));
                }
            }
        }
    }

    /// An error that shows the first line of the last object.
    pub fn mistake(&self, cause: impl Display) -> Error {
        self.mistake_below(0, cause)
    }

    fn mistake_below(&self, lines: usize, cause: impl Display) -> Error {
        let line = self.text[self.start..].lines().nth(lines).unwrap_or_default().trim();
        // A password may have been typed where its hash belongs.
        let shown = line.split_inclusive("digest:").next().unwrap_or_default();
        let shown = String::from_iter(shown.chars().take(CHARS_SHOWN));
        let more = if shown.len() < line.len() { "..." } else { "" };
        let cause = cause.to_string();
        let cause = String::from_iter(cause.chars().take(3 * CHARS_SHOWN));
        anyhow!("line {}: {cause}; the line is `{shown}{more}`", self.line + lines)
    }

    /// Reads to the end of a line, or until the text has doubled, so that a long object is not parsed again for each chunk.
    fn read_on(&mut self) -> Result<()> {
        self.text.drain(..self.start);
        (self.start, self.end) = (0, 0);
        let (enough, mut chunk) = (2 * self.text.len(), vec![0; CHUNK]);
        loop {
            let (size, from) =
                (self.source.read(&mut chunk).context("cannot read it")?, self.text.len());
            let room = self.decoder.max_utf8_buffer_length_without_replacement(size);
            self.text.reserve(room.unwrap_or_default());
            let (bytes, text) = (&chunk[..size], &mut self.text);
            self.rest =
                match self.decoder.decode_to_string_without_replacement(bytes, text, size == 0) {
                    (DecoderResult::InputEmpty, _) if size == 0 => Rest::Nothing,
                    (DecoderResult::InputEmpty, _) => Rest::Unread,
                    _ => Rest::NotText,
                };
            if self.rest != Rest::Unread || text.len() >= enough || text[from..].contains('\n') {
                return Ok(());
            }
        }
    }
}
