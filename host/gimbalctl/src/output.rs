//! Results as text or JSON, and exit codes.

use std::io::{self, ErrorKind, Write};
use std::ops::ControlFlow;
use std::process::ExitCode;

use anyhow::{Context, Result};
use gimbal_cli::exit;
use gimbal_cli::text::{printable, say};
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
    pub const FAILED: Self = Self(exit::FAILED);
    /// The arguments are bad.
    pub const USAGE: Self = Self(exit::USAGE);
    /// The target is unreachable, or offers this host nothing.
    pub const UNREACHABLE: Self = Self(exit::UNREACHABLE);
    /// The secret is missing or wrong, or this host may not manage the target.
    pub const DENIED: Self = Self(exit::DENIED);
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

const _: () = assert!(
    api::ErrorKind::Failed.exit_code() == exit::FAILED
        && api::ErrorKind::Invalid.exit_code() == exit::USAGE
);

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit.0)
    }
}

/// The `kind` for `--json`, and the exit code.
fn classify(error: &anyhow::Error) -> (String, Exit) {
    if let Some(&api::Error { kind, .. }) = error.downcast_ref() {
        return (word(kind), Exit(kind.exit_code()));
    }
    let (kind, code) = exit::classify(error);
    (kind.into(), Exit(code))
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

/// The name that a plain enum has in JSON.
pub fn word(value: impl Serialize) -> String {
    json!(value).as_str().unwrap_or_default().into()
}
