//! Recognises what other systems keep on a drive, by the magic numbers that libblkid goes by.

use alloc::vec::Vec;
use gimbal_label::Disk;
use gimbal_roster::label_guard::DISGUISE;
use gimbal_wire::Status;

const KIB: u64 = 1024;
const BLOCK: u64 = 4 * KIB;

/// What a drive holds, and the magic that shows it.
type Signature = (&'static str, &'static [u8]);

const MINIX: &str = "a Minix file system";
const GPT: Signature = ("a GPT partition table", b"EFI PART");
const RAID: Signature = ("a Linux RAID member", b"\xfc\x4e\x2b\xa9");
const ZFS: Signature = ("a ZFS pool", b"\x0c\xb1\xba\0\0\0\0\0");

/// Each with the offsets at which it may stand. Short magics come last.
const SIGNATURES: &[(Signature, &[u64])] = &[
    (GPT, &[512, BLOCK]),
    (RAID, &[0, BLOCK]),
    (("a host's own Gimbal label", &DISGUISE), &[0]),
    (("part of a gimbalfs file system", b"GimbalFS"), &[0, 5 * BLOCK]),
    (("an XFS file system", b"XFSB"), &[0]),
    (("an NTFS file system", b"NTFS    "), &[3]),
    (("an exFAT file system", b"EXFAT   "), &[3]),
    (("a ReFS file system", b"ReFS\0"), &[3]),
    (("an APFS container", b"NXSB"), &[32]),
    (("a SquashFS file system", b"hsqs"), &[0]),
    (("a cramfs file system", b"\x45\x3d\xcd\x28"), &[0]),
    (("a LUKS volume", b"LUKS\xba\xbe"), &[0]),
    (("a Ceph BlueStore", b"bluestore block device"), &[0]),
    (("an SPDK blobstore", b"SPDKBLOB"), &[0]),
    (("a VDO volume", b"dmvdo001"), &[0]),
    (("an Oracle ASM disk", b"ORCLDISK"), &[32]),
    (("an LVM physical volume", b"LVM2 001"), &[0x18, 0x218, 0x418, 0x618]),
    (("an F2FS file system", b"\x10\x20\xf5\xf2"), &[KIB]),
    (("an EROFS file system", b"\xe2\xe1\xf5\xe0"), &[KIB]),
    (("an OCFS2 file system", b"OCFSV2"), &[KIB, 2 * KIB, 4 * KIB, 8 * KIB]),
    (("swap space", b"SWAPSPACE2"), &[0xff6, 0x1ff6, 0x3ff6, 0x7ff6, 0xfff6]),
    (("bcache or bcachefs", b"\xc6\x85\x73\xf6"), &[BLOCK + 24]),
    (("an ISO 9660 file system", b"CD001"), &[32 * KIB + 1]),
    (("a UDF file system", b"BEA01"), &[32 * KIB + 1]),
    (("a JFS file system", b"JFS1"), &[32 * KIB]),
    (("a Btrfs file system", b"_BHRfS_M"), &[64 * KIB + 0x40]),
    (("a GFS2 file system", b"\x01\x16\x19\x70"), &[64 * KIB]),
    (("a ReiserFS file system", b"ReIsEr"), &[64 * KIB, 64 * KIB + 0x34]),
    (("a VMFS volume", b"\x0d\xd0\x01\xc0"), &[1024 * KIB]),
    (("a BFS file system", b"\xce\xfa\xad\x1b"), &[0]),
    (("an ext2, ext3 or ext4 file system", b"\x53\xef"), &[KIB + 0x38]),
    (("an HFS+ file system", b"H+"), &[KIB]),
    (("a NILFS2 file system", b"\x34\x34"), &[KIB + 6]),
    ((MINIX, b"\x7f\x13"), &[KIB + 16]),
    ((MINIX, b"\x8f\x13"), &[KIB + 16]),
    ((MINIX, b"\x68\x24"), &[KIB + 16]),
    ((MINIX, b"\x78\x24"), &[KIB + 16]),
    ((MINIX, b"\x5a\x4d"), &[KIB + 24]),
    (("a partition table or a FAT file system", b"\x55\xaa"), &[510]),
];

/// Says what the drive holds, if it is known.
pub(crate) async fn find(disk: &impl Disk) -> Result<Option<&'static str>, Status> {
    let end = disk.bytes();
    let from_end = [
        // The backup table, for either size of block; then superblocks 1.0 and 0.90.
        (GPT, end.saturating_sub(512)),
        (GPT, end.saturating_sub(BLOCK)),
        (RAID, (end - end % BLOCK).saturating_sub(2 * BLOCK)),
        (RAID, (end - end % (64 * KIB)).saturating_sub(64 * KIB)),
    ];
    let uberblocks = (128..256).map(|kib| (ZFS, kib * KIB));
    let fixed = SIGNATURES.iter().flat_map(|&(what, at)| at.iter().map(move |&at| (what, at)));

    let (mut block, mut block_start) = (Vec::new(), None);
    for ((what, magic), at) in fixed.chain(uberblocks).chain(from_end) {
        let start = at - at % BLOCK;
        if end - start.min(end) < BLOCK {
            continue;
        }
        if block_start.replace(start) != Some(start) {
            block = disk.read(start, BLOCK as u32).await?;
        }
        if block.get((at % BLOCK) as usize..).is_some_and(|bytes| bytes.starts_with(magic)) {
            return Ok(Some(what));
        }
    }
    Ok(None)
}
