//! What the command lines of `gimbalctl` and `gimbalfs` share: how a target, a host and its secret
//! are named, exit codes, and text that is safe to print.

#![forbid(unsafe_code)]

mod endpoint;
pub mod exit;
mod host;
pub mod secret;
pub mod text;

use std::env;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::Parser;
pub use endpoint::Endpoint;
pub use exit::Refusal;
pub use host::{Host, made_up_host, offers_nothing};

/// The process's arguments. A request for help ends it, and a secret among them is never repeated.
pub fn arguments<T: Parser>() -> Result<T> {
    let problem = match T::try_parse() {
        _ if env::args_os().any(|arg| arg.to_string_lossy().contains("DHHC-1:")) => {
            "a secret is never an argument, where other users can see it; put it in the \
             variable GIMBAL_SECRET, or name a file with --secret-file"
                .into()
        }
        Ok(arguments) => return Ok(arguments),
        Err(help) if !help.use_stderr() => help.exit(),
        Err(error) => match error.to_string().trim_end().strip_prefix("error: ") {
            Some(problem) => problem.into(),
            None => format!("a command is missing\n\n{}", error.to_string().trim_end()),
        },
    };
    bail!(Refusal::Usage(problem))
}

/// Seconds, or a time with its unit.
pub fn time(text: &str) -> Result<Duration> {
    match text.parse() {
        Ok(seconds) => Ok(Duration::try_from_secs_f64(seconds)?),
        Err(_) => Ok(humantime::parse_duration(text)?),
    }
}

/// A [`time`] above zero.
pub fn timeout(text: &str) -> Result<Duration> {
    let timeout = time(text)?;
    anyhow::ensure!(!timeout.is_zero(), "it must be above zero");
    Ok(timeout)
}
