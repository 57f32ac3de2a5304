//! What Identify returns.

/// The length of every Identify structure.
pub const LEN: usize = 4096;

/// What an Identify command asks for.
pub mod cns {
    /// [`super::IdentifyNamespace`].
    pub const NAMESPACE: u8 = 0x00;
    /// [`super::IdentifyController`].
    pub const CONTROLLER: u8 = 0x01;
    /// Up to 1,024 active namespace ids above the given one.
    pub const ACTIVE_NAMESPACES: u8 = 0x02;
    /// A namespace's identifiers, each a type, a length, two reserved bytes and a value.
    pub const DESCRIPTORS: u8 = 0x03;
    /// [`super::NvmLimits`].
    pub const NVM_LIMITS: u8 = 0x06;
}

/// Descriptor type of a 16-byte NGUID.
pub const DESCRIPTOR_NGUID: u8 = 2;
/// Descriptor type of a 16-byte UUID.
pub const DESCRIPTOR_UUID: u8 = 3;

layout! {
    /// A controller's identity and abilities.
    pub struct IdentifyController: 4096 {
        /// PCI vendor.
        pub vid: u16,
        /// PCI subsystem vendor.
        pub ssvid: u16,
        /// Serial number.
        pub sn: [u8; 20] [@ 4],
        /// Model.
        pub mn: [u8; 40] [@ 24],
        /// Firmware revision.
        pub fr: [u8; 8] [@ 64],
        /// Recommended arbitration burst.
        pub rab: u8,
        /// The vendor's OUI.
        pub ieee: [u8; 3],
        /// Multi-path abilities. Bit 1: the subsystem may have several controllers.
        pub cmic: u8 [@ 76],
        /// The largest transfer is the smallest page size shifted left by this. Zero is no limit.
        pub mdts: u8 [@ 77],
        /// This controller's id.
        pub cntlid: u16 [@ 78],
        /// Specification version.
        pub ver: u32 [@ 80],
        _rtd3: [u32; 2],
        /// Optional asynchronous events.
        pub oaes: u32 [@ 92],
        /// Attributes. Bit 0: 128-bit host ids. Bit 6: any command counts as a keep-alive.
        pub ctratt: u32 [@ 96],
        _reserved100: [u8; 11],
        /// 1 for IO, 2 for discovery.
        pub cntrltype: u8 [@ 111],
        _reserved112: [u8; 144],
        /// Optional admin commands.
        pub oacs: u16 [@ 256],
        /// Aborts at once, counted from zero.
        pub acl: u8,
        /// Asynchronous event requests at once, counted from zero.
        pub aerl: u8,
        /// Firmware slots.
        pub frmw: u8,
        /// Log page attributes. Bit 1: effects log. Bit 2: offsets and long lengths.
        pub lpa: u8 [@ 261],
        /// Error log entries, counted from zero.
        pub elpe: u8,
        _power: [u8; 3],
        /// Warning temperature in kelvins.
        pub wctemp: u16 [@ 266],
        /// Critical temperature in kelvins.
        pub cctemp: u16,
        _reserved270: [u8; 50],
        /// Keep-alive granularity in units of 100 ms.
        pub kas: u16 [@ 320],
        _reserved322: [u8; 190],
        /// Submission entry sizes.
        pub sqes: u8 [@ 512],
        /// Completion entry sizes.
        pub cqes: u8,
        /// Commands at once on a queue.
        pub maxcmd: u16,
        /// The highest namespace id.
        pub nn: u32 [@ 516],
        /// Optional NVM commands.
        pub oncs: u16 [@ 520],
        /// Fused operations.
        pub fuses: u16,
        /// Format attributes.
        pub fna: u8,
        /// Bit 0: there is a volatile write cache. Bits 2:1: whether Flush takes all namespaces.
        pub vwc: u8 [@ 525],
        _atomic: [u8; 10],
        /// SGL support.
        pub sgls: u32 [@ 536],
        _reserved540: [u8; 228],
        /// The subsystem's name.
        pub subnqn: [u8; 256] [@ 768],
        _reserved1024: [u8; 768],
        /// Size of an IO command capsule, entry included, in units of 16 bytes.
        pub ioccsz: u32 [@ 1792],
        /// Size of an IO response capsule in units of 16 bytes.
        pub iorcsz: u32,
        /// Offset of in-capsule data.
        pub icdoff: u16 [@ 1800],
        /// Fabrics attributes.
        pub fcatt: u8,
        /// SGL descriptors in a capsule.
        pub msdbd: u8 [@ 1803],
        _reserved1804: [u8; 2292],
    }

    /// One way to format a namespace.
    pub struct LbaFormat: 4 {
        /// Metadata bytes with each block.
        pub ms: u16,
        /// Log2 of the block size.
        pub lbads: u8,
        /// Relative performance.
        pub rp: u8,
    }

    /// A namespace's size and format.
    pub struct IdentifyNamespace: 4096 {
        /// Size in blocks.
        pub nsze: u64,
        /// Capacity in blocks. Zero means that the namespace is not there.
        pub ncap: u64,
        /// Blocks in use.
        pub nuse: u64,
        /// Features. Bit 4: `preferred` is valid.
        pub nsfeat: u8 [@ 24],
        /// Formats, counted from zero.
        pub nlbaf: u8,
        /// Which format is in use.
        pub flbas: u8 [@ 26],
        /// Metadata abilities.
        pub mc: u8,
        /// Protection abilities.
        pub dpc: u8,
        /// Protection in use.
        pub dps: u8,
        /// Bit 0: several controllers may share the namespace.
        pub nmic: u8 [@ 30],
        _reserved31: [u8; 2],
        /// What deallocated blocks read as, and in bit 3 whether Write Zeroes can deallocate.
        pub dlfeat: u8 [@ 33],
        _reserved34: [u8; 30],
        /// NPWG, NPWA, NPDG, NPDA and NOWS: the sizes and alignments that the drive prefers.
        pub preferred: [u16; 5] [@ 64],
        _reserved74: [u8; 25],
        /// Bit 0: write protected.
        pub nsattr: u8 [@ 99],
        _reserved100: [u8; 4],
        /// Globally unique identifier.
        pub nguid: [u8; 16] [@ 104],
        /// Shorter unique identifier.
        pub eui64: [u8; 8] [@ 120],
        /// The formats.
        pub lbaf: [LbaFormat; 64] [@ 128],
        _vendor: [u8; 3712],
    }

    /// Limits of the NVM commands that move no data. Zero is no limit.
    pub struct NvmLimits: 4096 {
        /// Verify size, in the units of `mdts`.
        pub vsl: u8,
        /// Write Zeroes size, in the units of `mdts`.
        pub wzsl: u8,
        /// Write Uncorrectable size, in the units of `mdts`.
        pub wusl: u8,
        /// Ranges in a Dataset Management command.
        pub dmrl: u8,
        /// Blocks in one range.
        pub dmrsl: u32 [@ 4],
        /// Blocks in all ranges together.
        pub dmsl: u64 [@ 8],
        _reserved16: [u8; 4080],
    }
}

impl IdentifyController {
    /// In `oncs`: Dataset Management.
    pub const ONCS_DSM: u16 = 1 << 2;
    /// In `oncs`: Write Zeroes.
    pub const ONCS_WRITE_ZEROES: u16 = 1 << 3;
    /// In `oncs`: the Save and Select fields of the feature commands.
    pub const ONCS_FEATURE_SELECT: u16 = 1 << 4;

    /// Whether writes may sit in a cache that power loss empties.
    pub fn has_volatile_cache(&self) -> bool {
        self.vwc & 1 != 0
    }
}

impl IdentifyNamespace {
    /// The format in use. Its index is split over bits 3:0 and 6:5 of `flbas`.
    pub fn format(&self) -> LbaFormat {
        let high = if self.nlbaf >= 16 { self.flbas >> 1 & 0x30 } else { 0 };
        self.lbaf[usize::from(self.flbas & 0x0f | high)]
    }
}
