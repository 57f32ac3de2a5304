//! Submission and completion queue entries.

use crate::Status;

/// The namespace id that stands for all of them.
pub const ALL_NAMESPACES: u32 = u32::MAX;

/// Which command set an opcode belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QueueKind {
    /// Queue 0.
    Admin,
    /// Every other queue.
    Io,
}

/// Admin opcodes.
#[expect(missing_docs, reason = "the names are the commands' own")]
pub mod admin {
    pub const DELETE_IO_SQ: u8 = 0x00;
    pub const CREATE_IO_SQ: u8 = 0x01;
    pub const GET_LOG_PAGE: u8 = 0x02;
    pub const DELETE_IO_CQ: u8 = 0x04;
    pub const CREATE_IO_CQ: u8 = 0x05;
    pub const IDENTIFY: u8 = 0x06;
    pub const ABORT: u8 = 0x08;
    pub const SET_FEATURES: u8 = 0x09;
    pub const GET_FEATURES: u8 = 0x0a;
    pub const ASYNC_EVENT: u8 = 0x0c;
    pub const KEEP_ALIVE: u8 = 0x18;
}

/// Opcodes of the NVM command set, and their flags.
pub mod io {
    /// Commits the volatile write cache.
    pub const FLUSH: u8 = 0x00;
    /// Writes blocks.
    pub const WRITE: u8 = 0x01;
    /// Reads blocks.
    pub const READ: u8 = 0x02;
    /// Zeroes blocks, with no data transfer.
    pub const WRITE_ZEROES: u8 = 0x08;
    /// Dataset Management, which deallocates.
    pub const DSM: u8 = 0x09;

    /// Dword 12: give up early on errors.
    pub const LIMITED_RETRY: u32 = 1 << 31;
    /// Dword 12: force unit access.
    pub const FUA: u32 = 1 << 30;
    /// Dword 12 of Write Zeroes: the drive may deallocate the blocks.
    pub const DEALLOCATE_ZEROES: u32 = 1 << 25;
    /// Dword 11 of Dataset Management: deallocate the ranges.
    pub const DSM_DEALLOCATE: u32 = 1 << 2;
    /// The access frequency, in bits 3:0 of dword 13, that marks a speculative read.
    pub const READ_AHEAD: u32 = 7;
}

/// Feature identifiers.
#[expect(missing_docs, reason = "the names are the features' own")]
pub mod feature {
    pub const ARBITRATION: u8 = 0x01;
    pub const POWER_MANAGEMENT: u8 = 0x02;
    pub const TEMPERATURE_THRESHOLD: u8 = 0x04;
    pub const ERROR_RECOVERY: u8 = 0x05;
    pub const VOLATILE_WRITE_CACHE: u8 = 0x06;
    pub const NUMBER_OF_QUEUES: u8 = 0x07;
    pub const INTERRUPT_COALESCING: u8 = 0x08;
    pub const WRITE_ATOMICITY: u8 = 0x0a;
    pub const ASYNC_EVENTS: u8 = 0x0b;
    pub const KEEP_ALIVE_TIMER: u8 = 0x0f;
}

/// The access latency that a read or write asks for, in bits 5:4 of dword 13.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LatencyHint {
    /// Nothing is said.
    #[default]
    None = 0,
    /// A longer latency is acceptable.
    Idle = 1,
    /// Typical latency.
    Normal = 2,
    /// The smallest possible latency.
    Low = 3,
}

/// A data descriptor, as fabrics hosts put it in [`Command::dptr`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sgl {
    /// For in-capsule data, its offset in the capsule.
    pub address: u64,
    /// Bytes to move.
    pub len: u32,
    /// Descriptor type and subtype.
    pub kind: u8,
}

impl Sgl {
    /// The data follows the command in its capsule.
    pub const IN_CAPSULE: u8 = 0x01;
    /// The transport moves the data separately.
    pub const TRANSPORT: u8 = 0x5a;
}

layout! {
    /// A submission queue entry.
    #[expect(missing_docs, reason = "the dwords mean what the opcode says")]
    pub struct Command: 64 {
        pub opcode: u8,
        /// Fused operation in bits 1:0, PRP or SGL in bits 7:6.
        pub flags: u8,
        /// The host's id for the command, echoed whole.
        pub cid: u16,
        /// In a fabrics command, the low byte is the command type.
        pub nsid: u32,
        pub cdw2: u32,
        pub cdw3: u32,
        /// Metadata pointer.
        pub mptr: u64,
        /// Two PRP entries or one SGL descriptor.
        pub dptr: [u64; 2] [@ 24],
        pub cdw10: u32 [@ 40],
        pub cdw11: u32,
        pub cdw12: u32,
        pub cdw13: u32,
        pub cdw14: u32,
        pub cdw15: u32,
    }

    /// A completion queue entry.
    pub struct Completion: 16 {
        /// Dwords 0 and 1.
        pub result: u64,
        /// How far the submission queue has been consumed.
        pub sq_head: u16 [@ 8],
        /// The submission queue.
        pub sq_id: u16,
        /// The command's id.
        pub cid: u16,
        /// The status in bits 15:1, and on PCIe the phase in bit 0.
        pub status_phase: u16,
    }

    /// One range of a Dataset Management command.
    pub struct DsmRange: 16 {
        /// Context attributes.
        pub attributes: u32,
        /// Length in blocks, counted from one.
        pub blocks: u32,
        /// The first block.
        pub lba: u64,
    }
}

impl Command {
    /// The bits of `flags` that mark half of a fused pair.
    pub const FUSED: u8 = 0x03;
    /// The value of `flags` that says `dptr` is an SGL descriptor.
    pub const USES_SGL: u8 = 0x40;

    /// A command with nothing else set.
    #[inline]
    pub fn new(opcode: u8, nsid: u32) -> Self {
        Self { opcode, nsid, ..Self::default() }
    }

    /// Read, Write or Write Zeroes of 1 to 65,536 `blocks`.
    #[inline]
    pub fn blocks(opcode: u8, nsid: u32, lba: u64, blocks: u32) -> Self {
        let mut command = Self::new(opcode, nsid);
        command.set_blocks(lba, blocks);
        command
    }

    /// Sets the range of a Read, Write or Write Zeroes, and keeps its flags.
    #[inline]
    pub fn set_blocks(&mut self, lba: u64, blocks: u32) {
        (self.cdw10, self.cdw11) = (lba as u32, (lba >> 32) as u32);
        self.cdw12 = self.cdw12 & !0xffff | blocks.wrapping_sub(1) & 0xffff;
    }

    /// Identify, with one of the values in [`crate::identify::cns`].
    pub fn identify(cns: u8, nsid: u32) -> Self {
        Self { cdw10: cns.into(), ..Self::new(admin::IDENTIFY, nsid) }
    }

    /// Get Log Page of `len` bytes from `offset`, both multiples of four.
    pub fn get_log(page: u8, nsid: u32, offset: u64, len: u32) -> Self {
        let dwords = (len / 4).saturating_sub(1);
        Self {
            cdw10: u32::from(page) | dwords << 16,
            cdw11: dwords >> 16,
            cdw12: offset as u32,
            cdw13: (offset >> 32) as u32,
            ..Self::new(admin::GET_LOG_PAGE, nsid)
        }
    }

    /// Set Features.
    pub fn set_feature(feature: u8, value: u32) -> Self {
        Self { cdw10: feature.into(), cdw11: value, ..Self::new(admin::SET_FEATURES, 0) }
    }

    /// The first block of a Read, Write or Write Zeroes.
    #[inline]
    pub fn lba(&self) -> u64 {
        u64::from(self.cdw10) | u64::from(self.cdw11) << 32
    }

    /// How many blocks a Read, Write or Write Zeroes covers.
    #[inline]
    pub fn block_count(&self) -> u32 {
        (self.cdw12 & 0xffff) + 1
    }

    /// The offset and length in bytes that a Get Log Page asks for.
    pub fn log_range(&self) -> (u64, u64) {
        let dwords = u64::from(self.cdw10 >> 16) | u64::from(self.cdw11 & 0xffff) << 16;
        (u64::from(self.cdw12) | u64::from(self.cdw13) << 32, (dwords + 1) * 4)
    }

    /// The latency that a Read or Write asks for.
    #[inline]
    pub fn latency_hint(&self) -> LatencyHint {
        match self.cdw13 >> 4 & 3 {
            0 => LatencyHint::None,
            1 => LatencyHint::Idle,
            2 => LatencyHint::Normal,
            _ => LatencyHint::Low,
        }
    }

    /// Sets what [`Self::latency_hint`] reads.
    #[inline]
    pub fn set_latency_hint(&mut self, hint: LatencyHint) {
        self.cdw13 = self.cdw13 & !0x30 | (hint as u32) << 4;
    }

    /// Whether a Read is the host's read-ahead.
    #[inline]
    pub fn is_read_ahead(&self) -> bool {
        self.cdw13 & 0xf == io::READ_AHEAD
    }

    /// The data pointer, read as an SGL descriptor.
    #[inline]
    pub fn sgl(&self) -> Sgl {
        Sgl { address: self.dptr[0], len: self.dptr[1] as u32, kind: (self.dptr[1] >> 56) as u8 }
    }

    /// Describes `len` bytes of data with a descriptor of this `kind`.
    #[inline]
    pub fn set_sgl(&mut self, kind: u8, len: u32) {
        self.flags |= Self::USES_SGL;
        self.dptr = [0, u64::from(len) | u64::from(kind) << 56];
    }
}

impl Completion {
    /// How the command ended.
    #[inline]
    pub fn status(&self) -> Status {
        Status::from_bits(self.status_phase >> 1)
    }

    /// The credit that a Gimbal target puts on IO completions. Zero means that there is none.
    #[inline]
    pub fn credit(&self) -> u16 {
        (self.result >> 32) as u16
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use zerocopy::IntoBytes;

    #[test]
    fn a_read_has_its_fields_where_the_specification_puts_them() {
        let mut read = Command::blocks(io::READ, 7, 0x1_0000_0002, 65_536);
        read.set_sgl(Sgl::TRANSPORT, 0x2_0000);
        read.set_latency_hint(LatencyHint::Low);
        let bytes = read.as_bytes();
        assert_eq!(bytes[..8], [2, 0x40, 0, 0, 7, 0, 0, 0]);
        assert_eq!(bytes[32..40], [0, 0, 2, 0, 0, 0, 0, 0x5a]);
        assert_eq!(bytes[40..53], [2, 0, 0, 0, 1, 0, 0, 0, 0xff, 0xff, 0, 0, 0x30]);
        assert_eq!((read.lba(), read.block_count()), (0x1_0000_0002, 65_536));
        assert_eq!(read.latency_hint(), LatencyHint::Low);
    }

    #[test]
    fn a_log_length_spans_two_dwords() {
        let command = Command::get_log(0x70, 0, 1 << 33, 1 << 20);
        assert_eq!((command.cdw10, command.cdw11), (0xffff_0070, 3));
        assert_eq!(command.log_range(), (1 << 33, 1 << 20));
    }
}
