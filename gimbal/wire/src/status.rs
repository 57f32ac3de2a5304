//! How a command ended.

use core::fmt;

/// The 15-bit status field: code in bits 7:0, type in 10:8, "do not retry" in 14.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Status(u16);

const DO_NOT_RETRY: u16 = 1 << 14;
const PATH_RELATED: u16 = 3 << 8;

macro_rules! statuses {
    ($($name:ident = $bits:expr, $text:literal;)*) => {
        impl Status {
            $(#[doc = concat!("The status \"", $text, "\".")] pub const $name: Self = Self($bits);)*

            fn text(self) -> Option<&'static str> {
                [$((Self::$name, $text)),*].into_iter().find(|(known, _)| known.code() == self.code()).map(|(_, text)| text)
            }
        }
    };
}

statuses! {
    SUCCESS = 0, "success";
    INVALID_OPCODE = 0x001 | DO_NOT_RETRY, "invalid opcode";
    INVALID_FIELD = 0x002 | DO_NOT_RETRY, "invalid field in command";
    INTERNAL = 0x006, "internal error";
    ABORTED = 0x007, "aborted on request";
    ABORTED_QUEUE_DELETED = 0x008, "aborted because the queue was deleted";
    INVALID_NAMESPACE = 0x00b | DO_NOT_RETRY, "invalid namespace or format";
    SEQUENCE_ERROR = 0x00c | DO_NOT_RETRY, "command sequence error";
    SGL_LENGTH = 0x00f | DO_NOT_RETRY, "data length invalid";
    SGL_TYPE = 0x011 | DO_NOT_RETRY, "data descriptor type invalid";
    SGL_OFFSET = 0x016 | DO_NOT_RETRY, "data offset invalid";
    WRITE_PROTECTED = 0x020 | DO_NOT_RETRY, "namespace is write protected";
    TRANSIENT_TRANSPORT = 0x022, "transient transport error";
    LBA_OUT_OF_RANGE = 0x080 | DO_NOT_RETRY, "block address out of range";
    ASYNC_LIMIT = 0x105 | DO_NOT_RETRY, "too many asynchronous event requests";
    INVALID_LOG_PAGE = 0x109 | DO_NOT_RETRY, "invalid log page";
    NOT_SAVEABLE = 0x10d | DO_NOT_RETRY, "feature cannot be saved";
    NOT_CHANGEABLE = 0x10e | DO_NOT_RETRY, "feature cannot be changed";
    CONNECT_FORMAT = 0x180 | DO_NOT_RETRY, "incompatible connect format";
    CONNECT_BUSY = 0x181, "no controller is available";
    CONNECT_PARAMETERS = 0x182 | DO_NOT_RETRY, "invalid connect parameters";
    CONNECT_HOST = 0x184 | DO_NOT_RETRY, "this host is not admitted";
    AUTHENTICATION_REQUIRED = 0x191 | DO_NOT_RETRY, "authentication required";
    WRITE_FAULT = 0x280, "write fault";
    UNRECOVERED_READ = 0x281, "unrecovered read error";
    ACCESS_DENIED = 0x286 | DO_NOT_RETRY, "access denied";
}

impl Status {
    /// An internal error that retrying will not cure.
    pub const DRIVE_FAILED: Self = Self(Self::INTERNAL.0 | DO_NOT_RETRY);

    /// The status with these 15 bits.
    #[inline]
    pub const fn from_bits(bits: u16) -> Self {
        Self(bits & 0x7fff)
    }

    /// The status as [`crate::Completion::status_phase`] holds it, with a phase of zero.
    #[inline]
    pub const fn to_field(self) -> u16 {
        self.0 << 1
    }

    /// Type and code, without the retry advice.
    #[inline]
    pub const fn code(self) -> u16 {
        self.0 & 0x7ff
    }

    /// Whether the command succeeded.
    #[inline]
    pub const fn is_ok(self) -> bool {
        self.code() == 0
    }

    /// Whether sending the command again might help.
    pub const fn may_retry(self) -> bool {
        self.0 & DO_NOT_RETRY == 0
    }

    /// The status without the bits that point at the controller's own retry delays and error log.
    /// An error of the drive's own path, such as its ANA state, becomes an internal error: a host
    /// would take it for ours, and wait for another path.
    #[inline]
    pub const fn forwarded(self) -> Self {
        let code = if self.0 & 0x700 == PATH_RELATED { Self::INTERNAL.0 } else { self.code() };
        Self(code | self.0 & DO_NOT_RETRY)
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({:#x})", self.text().unwrap_or("error"), self.code())
    }
}

impl fmt::Debug for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl core::error::Error for Status {}
