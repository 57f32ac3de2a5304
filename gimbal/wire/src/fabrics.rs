//! The fabrics commands, and the discovery log.

use crate::Command;

/// The opcode of every fabrics command, on any queue.
pub const OPCODE: u8 = 0x7f;
/// Command type: write a property.
pub const PROPERTY_SET: u8 = 0x00;
/// Command type: create a queue.
pub const CONNECT: u8 = 0x01;
/// Command type: read a property.
pub const PROPERTY_GET: u8 = 0x04;

/// The controller id with which an admin queue asks for a new controller.
pub const ANY_CONTROLLER: u16 = 0xffff;
/// The highest id that a controller may have.
pub const MAX_CONTROLLER: u16 = 0xffef;
/// In-capsule bytes that admin and fabrics commands may always carry over TCP.
pub const ADMIN_CAPSULE_DATA: u32 = 8192;

/// The fields of a Connect command.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Connect {
    /// Record format. Only zero is defined.
    pub format: u16,
    /// The queue to create; zero is the admin queue.
    pub qid: u16,
    /// Entries in the queue, counted from zero.
    pub sqsize: u16,
    /// Keep-alive timeout in milliseconds, on the admin queue. Zero is none.
    pub kato_ms: u32,
}

impl Connect {
    /// Byte offset of `qid` in the command, for error reports.
    pub const QID_AT: u16 = 42;
    /// Byte offset of `sqsize` in the command, for error reports.
    pub const SQSIZE_AT: u16 = 44;

    /// Reads the fields of a Connect command.
    pub fn parse(command: &Command) -> Self {
        Self {
            format: command.cdw10 as u16,
            qid: (command.cdw10 >> 16) as u16,
            sqsize: command.cdw11 as u16,
            kato_ms: command.cdw12,
        }
    }

    /// The command, which carries a [`ConnectData`].
    pub fn command(&self) -> Command {
        Command {
            cdw10: u32::from(self.format) | u32::from(self.qid) << 16,
            cdw11: self.sqsize.into(),
            cdw12: self.kato_ms,
            ..Command::new(OPCODE, CONNECT.into())
        }
    }
}

/// The fields of Property Get and Property Set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Property {
    /// One of [`crate::register::offset`].
    pub offset: u32,
    /// Eight bytes and not four.
    pub wide: bool,
    /// What to set.
    pub value: u64,
}

impl Property {
    /// Reads the fields of either command.
    pub fn parse(command: &Command) -> Self {
        Self {
            offset: command.cdw11,
            wide: command.cdw10 & 7 != 0,
            value: u64::from(command.cdw12) | u64::from(command.cdw13) << 32,
        }
    }

    /// The command of type [`PROPERTY_GET`] or [`PROPERTY_SET`].
    pub fn command(&self, kind: u8) -> Command {
        Command {
            cdw10: self.wide.into(),
            cdw11: self.offset,
            cdw12: self.value as u32,
            cdw13: (self.value >> 32) as u32,
            ..Command::new(OPCODE, kind.into())
        }
    }
}

layout! {
    /// The data of a Connect command.
    pub struct ConnectData: 1024 {
        /// The host's own identifier.
        pub hostid: [u8; 16],
        /// The controller to join, or [`ANY_CONTROLLER`].
        pub cntlid: u16 [@ 16],
        _reserved18: [u8; 238],
        /// The subsystem to connect to.
        pub subnqn: [u8; 256] [@ 256],
        /// The host's name.
        pub hostnqn: [u8; 256] [@ 512],
        _reserved768: [u8; 256],
    }

    /// The start of the discovery log.
    pub struct DiscoveryHeader: 1024 {
        /// Changes whenever the log does.
        pub genctr: u64,
        /// How many entries follow.
        pub numrec: u64,
        /// Record format, zero.
        pub recfmt: u16,
        _reserved18: [u8; 1006],
    }

    /// One way to reach one subsystem.
    pub struct DiscoveryEntry: 1024 {
        /// Transport.
        pub trtype: u8,
        /// Address family.
        pub adrfam: u8,
        /// The kind of subsystem.
        pub subtype: u8,
        /// Transport requirements.
        pub treq: u8,
        /// The subsystem's port.
        pub portid: u16,
        /// The controller to ask for.
        pub cntlid: u16,
        /// The largest admin queue.
        pub asqsz: u16 [@ 8],
        /// Entry flags.
        pub eflags: u16,
        _reserved12: [u8; 20],
        /// The TCP port, as text.
        pub trsvcid: [u8; 32] [@ 32],
        _reserved64: [u8; 192],
        /// The subsystem's name.
        pub subnqn: [u8; 256] [@ 256],
        /// The address, as text.
        pub traddr: [u8; 256] [@ 512],
        /// Transport-specific. For TCP, zeros mean no TLS.
        pub tsas: [u8; 256] [@ 768],
    }
}

impl DiscoveryEntry {
    /// `trtype` of NVMe/TCP.
    pub const TCP: u8 = 3;
    /// `adrfam` of IPv4.
    pub const IPV4: u8 = 1;
    /// `subtype` of a subsystem that has namespaces.
    pub const NVM_SUBSYSTEM: u8 = 2;
}
