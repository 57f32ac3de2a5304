//! The exit codes that the programs have in common.

use std::fmt::{self, Display};

use gimbal_initiator::Error;

/// A file is bad, or an IO or a drive failed.
pub const FAILED: u8 = 1;
/// The arguments are bad.
pub const USAGE: u8 = 2;
/// The target is unreachable, or offers this host nothing.
pub const UNREACHABLE: u8 = 3;
/// The secret is missing or wrong, or this host may not do what it asked.
pub const DENIED: u8 = 4;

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

/// A word for the kind of an error, and its exit code.
pub fn classify(error: &anyhow::Error) -> (&'static str, u8) {
    match (error.downcast_ref(), error.root_cause().downcast_ref()) {
        (Some(Refusal::Usage(_)), _) => ("invalid", USAGE),
        (Some(Refusal::Denied(_)), _) | (_, Some(Error::NoSecret | Error::Authentication(_))) => {
            ("denied", DENIED)
        }
        (Some(Refusal::Unreachable(_)), _) | (_, Some(_)) => ("unreachable", UNREACHABLE),
        (None, None) => ("failed", FAILED),
    }
}
