//! What can go wrong, as sentences for the user.

use crate::DriveError;

/// The result of a call to the store.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    #[error("no such file or directory")]
    NotFound,
    #[error("the name is taken")]
    Exists,
    #[error("not a directory")]
    NotDirectory,
    #[error("is a directory")]
    IsDirectory,
    #[error("the directory is not empty")]
    NotEmpty,
    #[error("the name is too long")]
    NameTooLong,
    #[error("{0}")]
    Invalid(&'static str),
    #[error("a file holds at most 256 TiB")]
    TooLarge,
    #[error("no space is left in the store")]
    NoSpace,
    #[error("no copy of the data is both reachable and intact")]
    Unreadable,
    #[error("too few of the store's drives accept writes")]
    Unwritable,
    #[error("the store is closed")]
    Closed,
    #[error("another mount has taken the store over, so this one has stopped")]
    Fenced,
    #[error("the store is in use by another mount")]
    InUse,
    #[error("a store keeps two copies, so it needs at least two namespaces, and {0} were offered")]
    TooFewDrives(usize),
    #[error("{0}")]
    Unsuitable(String),
    #[error("{0} holds data, which formatting would destroy; use --force to format it anyway")]
    HoldsData(String),
    #[error("no store was found on the namespaces that could be read; a new one needs `format`")]
    NotFormatted,
    #[error("{name} has store format {format}, which is newer than this program; upgrade it")]
    NewerFormat { name: String, format: u32 },
    #[error(
        "only {present} of the store's {total} drives are here, and {reason}. Bring the others \
         back or, if they are lost for good, use --accept-stale to go on from what these hold"
    )]
    NoQuorum { present: usize, total: usize, reason: &'static str },
    #[error("the store's metadata is damaged: {0}")]
    Damaged(String),
    #[error("{name}: {error}")]
    Drive { name: String, error: DriveError },
    #[error("{0}")]
    Local(String),
}

impl Error {
    /// The number that a file system call gives for it.
    pub fn errno(&self) -> i32 {
        match self {
            Self::NotFound => libc::ENOENT,
            Self::Exists => libc::EEXIST,
            Self::NotDirectory => libc::ENOTDIR,
            Self::IsDirectory => libc::EISDIR,
            Self::NotEmpty => libc::ENOTEMPTY,
            Self::NameTooLong => libc::ENAMETOOLONG,
            Self::Invalid(_) => libc::EINVAL,
            Self::TooLarge => libc::EFBIG,
            Self::NoSpace => libc::ENOSPC,
            Self::InUse => libc::EBUSY,
            _ => libc::EIO,
        }
    }
}
