//! NVMe/TCP protocol data units.
//!
//! A PDU is a header, an optional header digest, padding, data and an optional data digest.
//! [`Framing`] builds and checks the eight bytes that say where each part lies.

use crate::{Command, Completion};

/// The port of the discovery service.
pub const DISCOVERY_PORT: u16 = 8009;
/// The port of the first drive.
pub const FIRST_IO_PORT: u16 = 4420;
/// The length of a digest.
pub const DIGEST_LEN: usize = 4;
/// The longest header, with its digest.
pub const MAX_HEADER: usize = 128;
/// The most bytes of the offending header that a termination request carries.
pub const MAX_TERMINATE_DATA: usize = 128;

/// PDU types.
pub mod kind {
    /// [`super::Initialize`], from the host.
    pub const IC_REQ: u8 = 0;
    /// [`super::Initialize`], from the controller.
    pub const IC_RESP: u8 = 1;
    /// [`super::Terminate`], from the host.
    pub const H2C_TERM: u8 = 2;
    /// [`super::Terminate`], from the controller.
    pub const C2H_TERM: u8 = 3;
    /// [`super::CommandCapsule`].
    pub const COMMAND: u8 = 4;
    /// [`super::ResponseCapsule`].
    pub const RESPONSE: u8 = 5;
    /// [`super::Transfer`], with write data.
    pub const H2C_DATA: u8 = 6;
    /// [`super::Transfer`], with read data.
    pub const C2H_DATA: u8 = 7;
    /// [`super::Transfer`], asking for write data.
    pub const R2T: u8 = 9;
}

/// PDU flags.
pub mod flag {
    /// A digest follows the header. The same bit asks for it in [`super::Initialize::digests`].
    pub const HEADER_DIGEST: u8 = 1;
    /// A digest follows the data. The same bit asks for it in [`super::Initialize::digests`].
    pub const DATA_DIGEST: u8 = 2;
    /// The last data PDU of a transfer.
    pub const LAST: u8 = 4;
    /// The read succeeded, and no response follows.
    pub const SUCCESS: u8 = 8;
}

layout! {
    /// The start of every PDU.
    pub struct Header: 8 {
        /// One of [`kind`].
        pub kind: u8,
        /// Some of [`flag`].
        pub flags: u8,
        /// Length of the whole header, without its digest.
        pub hlen: u8,
        /// Offset of the data.
        pub pdo: u8,
        /// Length of the whole PDU.
        pub plen: u32,
    }

    /// The first PDU in each direction.
    pub struct Initialize: 128 {
        /// Common header.
        pub header: Header,
        /// Format version, zero.
        pub version: u16 [@ 8],
        /// The sender wants data at a multiple of `4 * (alignment + 1)`. At most 31.
        pub alignment: u8 [@ 10],
        /// The digests asked for, or granted.
        pub digests: u8 [@ 11],
        /// From the host, R2Ts at once per command, less one. From the controller, MAXH2CDATA.
        pub limit: u32 [@ 12],
        _reserved16: [u8; 112],
    }

    /// Reports a fatal error. The offending header follows as data.
    pub struct Terminate: 24 {
        /// Common header.
        pub header: Header,
        /// One of [`Fatal`].
        pub status: u16,
        /// For a bad field, its offset in the header. For a bad digest, its value.
        pub information: [u8; 4] [@ 10],
        _reserved14: [u8; 10],
    }

    /// A command, perhaps followed by its data.
    pub struct CommandCapsule: 72 {
        /// Common header.
        pub header: Header,
        /// The command.
        pub command: Command,
    }

    /// A completion.
    pub struct ResponseCapsule: 24 {
        /// Common header.
        pub header: Header,
        /// The completion.
        pub completion: Completion,
    }

    /// The header of a data PDU or an R2T.
    pub struct Transfer: 24 {
        /// Common header.
        pub header: Header,
        /// The command that the data belongs to.
        pub cid: u16 [@ 8],
        /// The controller's tag for an R2T, echoed with its data.
        pub tag: u16 [@ 10],
        /// Where the data lies in the command's buffer.
        pub offset: u32 [@ 12],
        /// Bytes of data.
        pub len: u32 [@ 16],
        /// Zero.
        pub reserved: u32,
    }
}

/// The reasons for ending a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "each message says it")]
pub enum Fatal {
    #[error("invalid header field")]
    InvalidField = 1,
    #[error("PDU out of sequence")]
    Sequence = 2,
    #[error("wrong header digest")]
    HeaderDigest = 3,
    #[error("data out of range")]
    OutOfRange = 4,
    #[error("data limit exceeded")]
    LimitExceeded = 5,
    #[error("unsupported parameter")]
    Unsupported = 6,
}

/// A breach of the protocol, as a termination request reports it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{status} ({information:#x})")]
pub struct Violation {
    /// What kind of breach.
    pub status: Fatal,
    /// See [`Terminate::information`].
    pub information: u32,
}

impl Violation {
    /// The header field at `offset` is invalid.
    pub const fn field(offset: usize) -> Self {
        Self { status: Fatal::InvalidField, information: offset as u32 }
    }

    /// The header of a termination request of this `kind`, which `data_len` bytes follow.
    pub fn terminate(self, kind: u8, data_len: u32) -> Terminate {
        Terminate {
            header: Framing::default().header(kind, 0, data_len),
            status: self.status as u16,
            information: self.information.to_le_bytes(),
            ..Terminate::default()
        }
    }
}

impl From<Fatal> for Violation {
    fn from(status: Fatal) -> Self {
        Self { status, information: 0 }
    }
}

/// Where the parts of a checked PDU lie.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Extent {
    /// The header and its digest: at most [`MAX_HEADER`].
    pub header_len: u8,
    /// Bytes between those and the data.
    pub padding: u8,
    /// Bytes of data.
    pub data_len: u32,
    /// Whether the header ends in a digest.
    pub header_digest: bool,
    /// Whether a digest follows the data.
    pub data_digest: bool,
}

/// What the two ends agreed on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Framing {
    /// [`flag::HEADER_DIGEST`] and [`flag::DATA_DIGEST`].
    pub digests: u8,
    /// The peer's [`Initialize::alignment`], which applies to what we send. At most 31.
    pub alignment: u8,
}

/// The header length of a PDU type, and whether it may carry data.
#[inline]
const fn shape(kind: u8) -> Option<(u8, bool)> {
    Some(match kind {
        kind::IC_REQ | kind::IC_RESP => (128, false),
        kind::COMMAND => (72, true),
        kind::RESPONSE | kind::R2T => (24, false),
        kind::H2C_TERM | kind::C2H_TERM | kind::H2C_DATA | kind::C2H_DATA => (24, true),
        _ => return None,
    })
}

impl Framing {
    /// The digests that a PDU has. Those that open and end a connection have none.
    #[inline]
    fn digests_of(self, kind: u8, has_data: bool) -> u8 {
        match (kind, has_data) {
            (..=kind::C2H_TERM, _) => 0,
            (_, true) => self.digests & (flag::HEADER_DIGEST | flag::DATA_DIGEST),
            (_, false) => self.digests & flag::HEADER_DIGEST,
        }
    }

    /// The common header of a PDU of one of [`kind`]. Its flags say which digests to send.
    #[inline]
    pub fn header(self, kind: u8, flags: u8, data_len: u32) -> Header {
        let hlen = shape(kind).map_or(0, |(hlen, _)| hlen);
        let digests = self.digests_of(kind, data_len != 0);
        let header_len = u32::from(hlen + 4 * (digests & flag::HEADER_DIGEST));
        let pdo = match (kind, data_len, self.alignment & 31) {
            (..=kind::C2H_TERM, ..) | (_, 0, _) => 0,
            (.., 0) => header_len,
            (.., alignment) => header_len.next_multiple_of(4 * (u32::from(alignment) + 1)),
        };
        let trailer = 2 * u32::from(digests & flag::DATA_DIGEST);
        let plen = header_len.max(pdo) + data_len + trailer;
        Header { kind, flags: flags | digests, hlen, pdo: pdo as u8, plen }
    }

    /// Checks a common header from the peer.
    #[inline]
    pub fn check(self, header: Header) -> Result<Extent, Violation> {
        use core::mem::offset_of;
        let bad = |offset| Err(Violation::field(offset));
        let Some((hlen, takes_data)) = shape(header.kind) else {
            return bad(offset_of!(Header, kind));
        };
        if header.hlen != hlen {
            return bad(offset_of!(Header, hlen));
        }
        let header_digest = self.digests_of(header.kind, false);
        if header.flags & flag::HEADER_DIGEST != header_digest {
            return bad(offset_of!(Header, flags));
        }
        let header_len = hlen + 4 * header_digest;
        let bare = Extent { header_len, header_digest: header_digest != 0, ..Extent::default() };
        if header.plen == u32::from(header_len) {
            return Ok(bare);
        }
        if !takes_data || header.plen < u32::from(header_len) {
            return bad(offset_of!(Header, plen));
        }
        let data_digest = self.digests_of(header.kind, true) & flag::DATA_DIGEST;
        if header.flags & flag::DATA_DIGEST != data_digest {
            return bad(offset_of!(Header, flags));
        }
        // A termination request leaves its offset reserved.
        let pdo = if header.kind <= kind::C2H_TERM { header_len } else { header.pdo };
        let Some(padding) = pdo.checked_sub(header_len) else {
            return bad(offset_of!(Header, pdo));
        };
        match header.plen.checked_sub(u32::from(pdo) + 2 * u32::from(data_digest)) {
            None | Some(0) => bad(offset_of!(Header, plen)),
            Some(data_len) => {
                Ok(Extent { padding, data_len, data_digest: data_digest != 0, ..bare })
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BOTH: Framing = Framing { digests: 3, alignment: 0 };

    #[test]
    fn digests_and_padding_count_towards_the_length() {
        let header = |flags, pdo, plen| Header { kind: kind::C2H_DATA, flags, hlen: 24, pdo, plen };
        assert_eq!(Framing::default().header(kind::C2H_DATA, flag::LAST, 512), header(4, 24, 536));
        assert_eq!(BOTH.header(kind::C2H_DATA, flag::LAST, 512), header(7, 28, 544));
        assert_eq!(
            Framing { alignment: 15, ..BOTH }.header(kind::C2H_DATA, 0, 512),
            header(3, 64, 580)
        );
        assert_eq!(
            BOTH.header(kind::RESPONSE, 0, 0),
            Header { kind: 5, flags: 1, hlen: 24, pdo: 0, plen: 28 }
        );
        assert_eq!(
            BOTH.header(kind::IC_RESP, 0, 0),
            Header { kind: 1, flags: 0, hlen: 128, pdo: 0, plen: 128 }
        );
    }

    #[test]
    fn what_is_built_is_accepted() {
        for (digests, alignment) in (0..4).flat_map(|d| (0..32).map(move |a| (d, a))) {
            let framing = Framing { digests, alignment };
            for (kind, len) in [
                (kind::COMMAND, 0),
                (kind::COMMAND, 8192),
                (kind::H2C_DATA, 4),
                (kind::H2C_TERM, 72),
            ] {
                assert_eq!(
                    framing.check(framing.header(kind, 0, len)).map(|e| e.data_len),
                    Ok(len)
                );
            }
        }
    }

    #[test]
    fn a_bad_header_names_its_field() {
        let good = BOTH.header(kind::COMMAND, 0, 512);
        for (header, offset) in [
            (Header { kind: 8, ..good }, 0),
            (Header { flags: 2, ..good }, 1),
            (Header { flags: 1, ..good }, 1),
            (Header { hlen: 24, ..good }, 2),
            (Header { pdo: 72, ..good }, 3),
            (Header { plen: 8, ..good }, 4),
            (Header { plen: 80, ..good }, 4),
        ] {
            assert_eq!(BOTH.check(header), Err(Violation::field(offset)), "{header:?}");
        }
    }
}
