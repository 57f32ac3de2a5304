//! Results as text or JSON, and exit codes.

use std::fmt::{self, Display};
use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

use serde_json::{Value, json};

/// How the program ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// All went well.
    Success = 0,
    /// A file is bad, or an IO failed.
    Failed = 1,
    /// The arguments are bad.
    Usage = 2,
    /// The target is unreachable, or refuses.
    Unreachable = 3,
    /// A signal cut a benchmark short.
    Interrupted = 130,
}

impl Exit {
    pub(crate) const HELP: &str = "Exit codes: 0 success, 1 a bad file or a failed IO, 2 bad arguments, \
                            3 the target is unreachable or refuses, 130 interrupted";
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}

/// An error that is neither the file's nor the initiator's, with its exit code.
#[derive(Debug)]
pub enum Refusal {
    /// The arguments make no sense.
    Usage(String),
    /// The target cannot be found, or offers nothing.
    Unreachable(String),
}

impl Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Usage(message) | Self::Unreachable(message)) = self;
        f.write_str(message)
    }
}

impl std::error::Error for Refusal {}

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
        Self { text, json, exit: Exit::Success }
    }

    /// Reports `error` on standard error.
    pub(crate) fn failure(error: anyhow::Error) -> Self {
        let exit = match error.downcast_ref() {
            Some(Refusal::Usage(_)) => Exit::Usage,
            Some(Refusal::Unreachable(_)) => Exit::Unreachable,
            None if error.root_cause().is::<gimbal_initiator::Error>() => Exit::Unreachable,
            None => Exit::Failed,
        };
        let message = format!("{error:#}");
        say(format_args!("error: {message}"));
        Self { text: String::new(), json: json!({ "error": message }), exit }
    }

    pub(crate) fn print(self, json: bool) -> Exit {
        let text = if json { format!("{:#}\n", self.json) } else { printable(&self.text) };
        match io::stdout().write_all(text.as_bytes()) {
            Err(error) if error.kind() != ErrorKind::BrokenPipe => {
                say(format_args!("error: cannot write the result: {error}"));
                Exit::Failed
            }
            _ => self.exit,
        }
    }
}

/// Writes a line to standard error. If that fails there is nowhere left to say so.
pub fn say(message: impl Display) {
    let _ = writeln!(io::stderr(), "{}", printable(&message.to_string()));
}

/// The text with nothing in it that a terminal would obey, but for line breaks.
fn printable(text: &str) -> String {
    let escape = |c: char| match c {
        '\n' | '"' | '\'' | '\\' => c.to_string(),
        _ => c.escape_debug().to_string(),
    };
    text.chars().map(escape).collect()
}

/// Rows in aligned columns: the first `left` to the left, and the others to the right.
pub fn table<const N: usize>(
    header: [&str; N],
    left: usize,
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let rows: Vec<_> = [header.map(String::from)].into_iter().chain(rows).collect();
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
