//! Results as text or JSON, and exit codes.

use std::fmt::{self, Display};
use std::io::{self, ErrorKind, Write};
use std::ops::ControlFlow;
use std::process::ExitCode;

use anyhow::{Context, Result};
use gimbal_initiator::Error;
use gimbal_manage::api;
use serde::Serialize;
use serde_json::{Value, json};

use crate::Global;

/// The exit code. The target's own refusals have those of [`api::ErrorKind::exit_code`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Exit(pub u8);

impl Exit {
    /// All went well.
    pub const SUCCESS: Self = Self(0);
    /// A file is bad, or an IO or a drive failed.
    pub const FAILED: Self = Self(api::ErrorKind::Failed.exit_code());
    /// The arguments are bad.
    pub const USAGE: Self = Self(api::ErrorKind::Invalid.exit_code());
    /// The target is unreachable, or offers this host nothing.
    pub const UNREACHABLE: Self = Self(3);
    /// The secret is missing or wrong, or this host may not manage the target.
    pub const DENIED: Self = Self(4);
    /// A signal cut a benchmark short.
    pub const INTERRUPTED: Self = Self(130);

    pub(crate) const HELP: &str = "\
Management needs the admin secret, in the variable GIMBAL_SECRET or in --secret-file.

Exit codes:
  0 success         4 secret or host refused      8 the boot file owns it
  1 failure         5 not found                   9 full
  2 bad arguments   6 exists already             10 busy, try again
  3 unreachable     7 refused, or not confirmed 130 interrupted";
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit.0)
    }
}

/// An error that is not the file's, the initiator's or the manager's, with its exit code.
#[derive(Debug)]
pub enum Refusal {
    /// The arguments make no sense.
    Usage(String),
    /// The target cannot be found, or offers nothing.
    Unreachable(String),
    /// There is no secret that the target takes.
    Denied(String),
}

impl Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Usage(message) | Self::Unreachable(message) | Self::Denied(message)) = self;
        f.write_str(message)
    }
}

impl std::error::Error for Refusal {}

/// The `kind` for `--json`, and the exit code.
fn classify(error: &anyhow::Error) -> (String, Exit) {
    if let Some(&api::Error { kind, .. }) = error.downcast_ref() {
        return (word(kind), Exit(kind.exit_code()));
    }
    let (kind, exit) = match (error.downcast_ref(), error.root_cause().downcast_ref()) {
        (Some(Refusal::Usage(_)), _) => ("invalid", Exit::USAGE),
        (Some(Refusal::Denied(_)), _) | (_, Some(Error::NoSecret | Error::Authentication(_))) => {
            ("denied", Exit::DENIED)
        }
        (Some(Refusal::Unreachable(_)), _) | (_, Some(_)) => ("unreachable", Exit::UNREACHABLE),
        (None, None) => ("failed", Exit::FAILED),
    };
    (kind.into(), exit)
}

/// What a command has to say, in both forms.
pub struct Output {
    /// For people.
    pub text: String,
    /// For `--json`.
    pub json: Value,
    /// The exit code.
    pub exit: Exit,
}

impl Output {
    pub(crate) fn success(text: String, json: Value) -> Self {
        Self { text, json, exit: Exit::SUCCESS }
    }

    /// For a command that has printed as it went.
    pub(crate) fn streamed() -> Self {
        Self::success(String::new(), Value::Null)
    }

    /// Reports `error` on standard error.
    pub(crate) fn failure(error: anyhow::Error) -> Self {
        let ((kind, exit), message) = (classify(&error), format!("{error:#}"));
        say(format_args!("error: {message}"));
        Self { text: String::new(), json: json!({ "error": message, "kind": kind }), exit }
    }

    pub(crate) fn print(self, json: bool) -> Exit {
        let text = match self.json {
            Value::Null => String::new(),
            _ if !json => printable(&self.text),
            // On one line, like the records of a stream that it may end.
            value if value.get("error").is_some() => format!("{value}\n"),
            value => format!("{value:#}\n"),
        };
        write(&text).map_or_else(|error| Self::failure(error).exit, |_| self.exit)
    }
}

/// Prints one of many records, in JSON on one line. Breaks if the reader has gone.
pub fn stream(global: &Global, text: &str, record: &impl Serialize) -> Result<ControlFlow<()>> {
    write(&if global.json { serde_json::to_string(record)? + "\n" } else { printable(text) })
}

fn write(text: &str) -> Result<ControlFlow<()>> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(ControlFlow::Break(())),
        outcome => outcome.map(ControlFlow::Continue).context("cannot write the result"),
    }
}

/// Writes a line to standard error. If that fails there is nowhere left to say so.
pub fn say(message: impl Display) {
    let _ = writeln!(io::stderr(), "{}", printable(&message.to_string()));
}

/// The text with nothing in it that a terminal would obey, but for line breaks.
pub fn printable(text: &str) -> String {
    // Escaping runs, not characters, lets a combining mark stay on its letter.
    let kept = ['\n', '"', '\'', '\\'];
    let escape = |run: &str| {
        let (body, end) = run.split_at(run.trim_end_matches(kept).len());
        format!("{}{end}", body.escape_debug())
    };
    text.split_inclusive(kept).map(escape).collect()
}

/// Rows in aligned columns: the first `left` to the left, and the others to the right.
pub fn table<const N: usize>(
    header: [&str; N],
    left: usize,
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let escaped = |row: [String; N]| row.map(|cell| printable(&cell).replace('\n', "\\n"));
    let rows: Vec<_> =
        [header.map(String::from)].into_iter().chain(rows.into_iter().map(escaped)).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
    });
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).enumerate().map(|(column, (cell, width))| {
            if column < left { format!("{cell:<width$}  ") } else { format!("{cell:>width$}  ") }
        });
        cells.collect::<String>().trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

/// The value, or a dash.
pub fn or_dash(value: Option<impl Display>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

/// A size in the largest binary unit that it fills, rounded down so that it never promises more.
pub fn size(bytes: u64) -> String {
    let power = bytes.max(1).ilog(1024);
    let hundredths = (u128::from(bytes) * 100) >> (10 * power);
    let unit = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][power as usize];
    format!("{} {unit}", hundredths as f64 / 100.0)
}

/// The name that a plain enum has in JSON.
pub fn word(value: impl Serialize) -> String {
    json!(value).as_str().unwrap_or_default().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_never_round_up() {
        let sizes = [0, 64 << 20, 3 << 29, (4 << 30) - 1, u64::MAX].map(size);
        assert_eq!(sizes, ["0 B", "64 MiB", "1.5 GiB", "3.99 GiB", "15.99 EiB"]);
    }

    #[test]
    fn text_stays_text() {
        let text = "\"e\u{301}\" it's a\\b\n";
        assert_eq!(printable(text), text);
        assert_eq!(printable("\x1b[2J\r\u{202e}"), r"\u{1b}[2J\r\u{202e}");
        assert_eq!(table(["A"], 1, [["x\ny".into()]]), "A\nx\\ny\n");
    }
}
