//! Faults, and how the user's text appears in them.

use alloc::string::{String, ToString};
use core::fmt::{self, Display, Write};

/// Why a file was refused. It is one line of text, safe to print on a terminal.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct Error {
    /// The line of the fault, counted from 1.
    pub line: usize,
    /// What is wrong there.
    pub cause: String,
}

/// A fault at a byte offset of the file.
pub(crate) struct Fault {
    offset: usize,
    cause: String,
}

impl Fault {
    pub fn new(offset: usize, cause: impl Display) -> Self {
        Self { offset, cause: cause.to_string() }
    }

    pub fn locate(self, file: &[u8]) -> Error {
        let breaks = file.iter().take(self.offset).filter(|&&byte| byte == b'\n').count();
        Error { line: breaks + 1, cause: self.cause }
    }
}

/// Displays a user's text inside a message: in quotes, escaped and cut short. Text that looks like
/// a secret is withheld, since one can be pasted into the wrong place.
#[derive(Clone, Copy, Debug)]
pub struct Quoted<'a>(pub &'a str);

impl Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 80;
        if self.0.as_bytes().windows(5).any(|word| word.eq_ignore_ascii_case(b"DHHC-")) {
            return f.write_str("(a secret, not shown)");
        }
        let mut chars = self.0.chars();
        f.write_char('"')?;
        chars.by_ref().take(SHOWN).try_for_each(|c| c.escape_debug().fmt(f))?;
        f.write_str(if chars.next().is_some() { "\"..." } else { "\"" })
    }
}
