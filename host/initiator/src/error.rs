//! What can go wrong.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use gimbal_wire::Status;
use gimbal_wire::tcp::Violation;

/// Why an operation failed. [`Error::Refused`] and [`Error::Request`] leave a controller usable.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The network or the operating system failed.
    #[error("{0}")]
    Io(Arc<io::Error>),
    /// The target closed a connection.
    #[error("the target closed the connection")]
    Closed,
    /// The target did not answer within [`Options::timeout`](crate::Options::timeout).
    #[error("the target did not answer within {0:?}")]
    Timeout(Duration),
    /// The target sent a PDU that NVMe/TCP forbids.
    #[error("the peer does not follow NVMe/TCP: {0}")]
    Protocol(#[from] Violation),
    /// The target ended a connection with this fatal error status.
    #[error("the target ended the connection with fatal error {0}")]
    Terminated(u16),
    /// The target's answer is nonsense, or asks for what this host cannot do.
    #[error("the target {0}")]
    Unusable(&'static str),
    /// The target asks for authentication, and [`Options::keys`](crate::Options::keys) is empty.
    #[error("the target requires a secret, and none was given")]
    NoSecret,
    /// One side did not prove its secret.
    #[error("authentication failed: {0}")]
    Authentication(gimbal_auth::Failure),
    /// A command ended with an error status.
    #[error("{command} failed: {status}")]
    Refused {
        /// The command's name.
        command: &'static str,
        /// How it ended.
        status: Status,
    },
    /// A write's [`only_while`](crate::Request::only_while) ceased to hold before its data had left.
    #[error("a write was withdrawn after it had been announced")]
    Withheld,
    /// The caller asked for the impossible. Nothing was sent.
    #[error("{0}")]
    Request(&'static str),
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Io(Arc::new(error))
    }
}
