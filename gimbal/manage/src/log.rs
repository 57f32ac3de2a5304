//! The latest lines of the log.

use alloc::{collections::VecDeque, string::String};
use core::fmt::{self, Display, Write};
use gimbal_base::Instant;

use crate::api::LogLine;

const MAX_LINES: usize = 512;
/// Longer lines are cut at about this length.
const LINE_BYTES: usize = 480;

#[derive(Default)]
pub(crate) struct Log {
    lines: VecDeque<LogLine>,
}

impl Log {
    /// The number of the next line.
    pub fn next(&self) -> u64 {
        self.lines.back().map_or(0, |line| line.sequence + 1)
    }

    pub fn push(&mut self, now: Instant, line: impl Display) {
        let mut text = Printable(String::new());
        if write!(text, "{line}").is_err() {
            text.0.push_str("...");
        }
        let line = LogLine { sequence: self.next(), nanos: now.nanos(), text: text.0 };
        if self.lines.len() == MAX_LINES {
            self.lines.pop_front();
        }
        self.lines.push_back(line);
    }

    /// How much of the heap it holds.
    pub fn bytes(&self) -> usize {
        let texts: usize = self.lines.iter().map(|line| line.text.capacity()).sum();
        texts + self.lines.capacity() * size_of::<LogLine>()
    }

    /// The oldest line whose number is at least `sequence`.
    pub fn from(&self, sequence: u64) -> Option<&LogLine> {
        self.lines.get(self.lines.partition_point(|line| line.sequence < sequence))
    }
}

struct Printable(String);

impl Write for Printable {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for c in text.chars() {
            match c {
                _ if self.0.len() >= LINE_BYTES => return Err(fmt::Error),
                ' '..='~' => self.0.push(c),
                _ => self.0.extend(c.escape_debug()),
            }
        }
        Ok(())
    }
}
