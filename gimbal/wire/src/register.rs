//! Controller registers, which fabrics calls properties.

#![allow(missing_docs, reason = "the bit-field macro cannot document all that it generates")]

/// Offsets of the registers.
pub mod offset {
    /// Capabilities, 64 bits.
    pub const CAP: u32 = 0x00;
    /// Version.
    pub const VS: u32 = 0x08;
    /// Configuration.
    pub const CC: u32 = 0x14;
    /// Status.
    pub const CSTS: u32 = 0x1c;
    /// Admin queue sizes (PCIe only).
    pub const AQA: u32 = 0x24;
    /// Admin submission queue address, 64 bits (PCIe only).
    pub const ASQ: u32 = 0x28;
    /// Admin completion queue address, 64 bits (PCIe only).
    pub const ACQ: u32 = 0x30;
    /// The first doorbell (PCIe only).
    pub const DOORBELLS: u32 = 0x1000;
}

tock_registers::register_bitfields![u64,
    pub CAP [
        /// Largest queue, counted from zero.
        MQES OFFSET(0) NUMBITS(16) [],
        /// Queues must be contiguous.
        CQR OFFSET(16) NUMBITS(1) [],
        /// Longest wait for RDY, in units of 500 ms.
        TO OFFSET(24) NUMBITS(8) [],
        /// Doorbells are `4 << DSTRD` bytes apart.
        DSTRD OFFSET(32) NUMBITS(4) [],
        /// The NVM command set is supported.
        CSS_NVM OFFSET(37) NUMBITS(1) [],
        /// Other IO command sets can be selected.
        CSS_IO OFFSET(43) NUMBITS(1) [],
        /// The smallest page is `4096 << MPSMIN` bytes.
        MPSMIN OFFSET(48) NUMBITS(4) [],
        MPSMAX OFFSET(52) NUMBITS(4) [],
    ]
];

tock_registers::register_bitfields![u32,
    pub CC [
        EN OFFSET(0) NUMBITS(1) [],
        /// Command set; zero is NVM.
        CSS OFFSET(4) NUMBITS(3) [],
        /// Pages are `4096 << MPS` bytes.
        MPS OFFSET(7) NUMBITS(4) [],
        /// Arbitration; zero is round robin.
        AMS OFFSET(11) NUMBITS(3) [],
        /// Shutdown notification.
        SHN OFFSET(14) NUMBITS(2) [None = 0, Normal = 1, Abrupt = 2],
        /// Log2 of the size of an IO submission entry.
        IOSQES OFFSET(16) NUMBITS(4) [Standard = 6],
        /// Log2 of the size of an IO completion entry.
        IOCQES OFFSET(20) NUMBITS(4) [Standard = 4],
    ],
    pub CSTS [
        RDY OFFSET(0) NUMBITS(1) [],
        /// The controller has failed.
        CFS OFFSET(1) NUMBITS(1) [],
        /// Shutdown status.
        SHST OFFSET(2) NUMBITS(2) [Running = 0, Occurring = 1, Complete = 2],
    ]
];
