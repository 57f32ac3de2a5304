//! Splits the serial console into plain lines and defmt log records, both safe to print.
//!
//! A record travels as `ESC _ g <base64 of its frame> ESC \`, which a terminal does not show, and
//! may come in the middle of a line.

use std::io::{self, BufRead, Bytes};
use std::net::Ipv4Addr;
use std::path::Path;
use std::{fmt, fs, mem};

use anyhow::{Context, Result};
use base64ct::{Base64, Encoding};
use defmt_decoder::Table;

const RECORD_START: &[u8] = b"\x1b_g";
const RECORD_END: &[u8] = b"\x1b\\";
/// Longer lines are cut in pieces.
const MAX_LINE_BYTES: usize = 16 * 1024;

/// A line of the console, with its control characters escaped.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Line {
    /// Plain text.
    Text(String),
    /// A decoded log record.
    Log(String),
}

impl Line {
    /// The target's address, if this line says that it serves.
    pub fn ready_address(&self) -> Option<Ipv4Addr> {
        let Self::Text(text) = self else { return None };
        text.strip_prefix("gimbal: ready on ")?.split([',', '/', ':', ' ']).next()?.parse().ok()
    }
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Text(text) | Self::Log(text)) = self;
        f.write_str(text)
    }
}

/// The format strings of one build of the image. The default has none and decodes no record.
#[derive(Debug, Default)]
pub struct Symbols(Option<Table>);

impl Symbols {
    /// Reads the `gimbal.elf` that lies beside `image`.
    pub fn beside(image: &Path) -> Result<Self> {
        let path = image.with_file_name("gimbal.elf");
        let read = || Table::parse(&fs::read(&path)?);
        read().map(Self).with_context(|| format!("cannot read log formats from {path:?}"))
    }

    fn decode(&self, base64: &[u8]) -> Option<String> {
        let mut decoder = self.0.as_ref()?.new_stream_decoder();
        decoder.received(&Base64::decode_vec(str::from_utf8(base64).ok()?).ok()?);
        Some(decoder.decode().ok()?.display(false).to_string())
    }
}

/// The lines of a serial console, up to the end of its stream.
#[derive(Debug)]
pub struct Console<R> {
    bytes: Bytes<R>,
    symbols: Symbols,
    pending: Vec<u8>,
}

impl<R: BufRead> Console<R> {
    /// Reads from a machine's output, a serial port or a capture.
    pub fn new(reader: R, symbols: Symbols) -> Self {
        Self { bytes: reader.bytes(), symbols, pending: Vec::new() }
    }

    /// Takes the record that ends the pending bytes, if one does.
    fn take_record(&mut self) -> Option<Line> {
        let body = self.pending.strip_suffix(RECORD_END)?;
        let start = body.windows(RECORD_START.len()).rposition(|bytes| bytes == RECORD_START)?;
        let record = self.symbols.decode(&body[start + RECORD_START.len()..]);
        self.pending.truncate(start);
        let unknown = "(a log record that is damaged, or from another build than gimbal.elf)";
        Some(Line::Log(escape(record.as_deref().unwrap_or(unknown))))
    }

    fn take_text(&mut self) -> Line {
        let bytes = mem::take(&mut self.pending);
        Line::Text(escape(String::from_utf8_lossy(&bytes).trim_end_matches(['\r', '\n'])))
    }
}

impl<R: BufRead> Iterator for Console<R> {
    type Item = io::Result<Line>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            match self.bytes.next() {
                Some(Ok(byte)) => self.pending.push(byte),
                Some(Err(error)) => return Some(Err(error)),
                None => return (!self.pending.is_empty()).then(|| Ok(self.take_text())),
            }
            if let Some(record) = self.take_record() {
                return Some(Ok(record));
            }
            if self.pending.ends_with(b"\n") || self.pending.len() == MAX_LINE_BYTES {
                return Some(Ok(self.take_text()));
            }
        }
    }
}

/// Log records quote hosts' names, so they must not be able to drive the terminal or forge a line.
fn escape(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '\t' | '"' | '\'' | '\\' => safe.push(c),
            _ => safe.extend(c.escape_debug()),
        }
    }
    safe
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(bytes: &[u8]) -> Vec<Line> {
        Console::new(bytes, Symbols::default()).map(Result::unwrap).collect()
    }

    fn text(text: &str) -> Line {
        Line::Text(text.into())
    }

    #[test]
    fn a_record_is_lifted_out_of_a_line() {
        let lines = lines(b"gimbal: rea\x1b_gAQIA\x1b\\dy on 10.0.2.15, x\r\nunfinished");
        assert!(matches!(lines[0], Line::Log(_)));
        assert_eq!(lines[1..], [text("gimbal: ready on 10.0.2.15, x"), text("unfinished")]);
        assert_eq!(lines[1].ready_address(), Some(Ipv4Addr::new(10, 0, 2, 15)));
    }

    #[test]
    fn control_characters_are_escaped() {
        let bytes = ["a\x1b[2J\rb\u{9b}\u{202e} \"é\"".as_bytes(), b"\xff\r\n"].concat();
        assert_eq!(lines(&bytes), [text("a\\u{1b}[2J\\rb\\u{9b}\\u{202e} \"é\"\u{fffd}")]);
    }

    #[test]
    fn a_record_that_was_cut_short_hides_nothing() {
        let lines = lines(b"\x1b_gAQ\r\ngimbal: panic\r\n");
        assert_eq!(lines, [text("\\u{1b}_gAQ"), text("gimbal: panic")]);
    }

    #[test]
    fn an_endless_line_is_cut() {
        let lengths: Vec<_> =
            lines(&[b'x'; MAX_LINE_BYTES + 1]).iter().map(|line| line.to_string().len()).collect();
        assert_eq!(lengths, [MAX_LINE_BYTES, 1]);
    }
}
