//! The outgoing byte stream: PDUs with their digests and padding, gathered for one write.

use gimbal_wire::Crc32c;
use gimbal_wire::tcp::{Framing, Header, flag};
use zerocopy::{Immutable, IntoBytes};

/// CRC32C on the processor's instructions.
pub struct Crc;

impl Crc32c for Crc {
    fn update(state: u32, bytes: &[u8]) -> u32 {
        // The crate takes and returns finished digests.
        !crc32c::crc32c_append(!state, bytes)
    }
}

#[derive(Default)]
pub struct Outbox {
    pub framing: Framing,
    bytes: Vec<u8>,
    /// How many of `bytes` have left.
    cursor: usize,
    /// How many bytes have left since the connection opened.
    sent: u64,
}

impl Outbox {
    /// Appends the PDU that `build` makes around its common header, and then `data`.
    pub fn push<T: IntoBytes + Immutable>(
        &mut self,
        kind: u8,
        flags: u8,
        data: &[u8],
        build: impl FnOnce(Header) -> T,
    ) {
        let header = self.framing.header(kind, flags, data.len() as u32);
        let (start, pdu) = (self.bytes.len(), build(header));
        self.bytes.extend_from_slice(pdu.as_bytes());
        if header.flags & flag::HEADER_DIGEST != 0 {
            self.bytes.extend_from_slice(&Crc::digest(pdu.as_bytes()));
        }
        if !data.is_empty() {
            self.bytes.resize(start + usize::from(header.pdo), 0);
            self.bytes.extend_from_slice(data);
        }
        if header.flags & flag::DATA_DIGEST != 0 {
            self.bytes.extend_from_slice(&Crc::digest(data));
        }
    }

    pub fn pending(&self) -> &[u8] {
        &self.bytes[self.cursor..]
    }

    /// Where in the stream the next PDU will start.
    pub fn position(&self) -> u64 {
        self.sent + self.pending().len() as u64
    }

    pub fn sent(&self) -> u64 {
        self.sent
    }

    /// Records that the first `count` pending bytes have left.
    pub fn advance(&mut self, count: usize) {
        self.sent += count as u64;
        self.cursor += count;
        if self.cursor >= self.bytes.len() / 2 {
            self.bytes.drain(..self.cursor);
            self.cursor = 0;
        }
    }
}
