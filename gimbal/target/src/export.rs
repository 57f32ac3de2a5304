//! What hosts are told of a drive.
//!
//! Names derive from the drive's model and serial number alone, so they survive restarts and
//! follow the drive to another slot or box. Changing how they derive would make every host see
//! different disks.

use crate::{buffers::LARGE_BUFFER, spaces::RAW_NSID};
use alloc::{format, string::String, vec::Vec};
use gimbal_wire::identify::{IdentifyController, IdentifyNamespace, NvmLimits};
use gimbal_wire::{Nqn, text};
use uuid::{Uuid, uuid};

/// The UUID namespace of all of our names.
const ROOT: Uuid = uuid!("6d1b0f0e-52c7-4f6b-9a53-0b8e6c1d7a24");

/// The most that the drive is given in one command that moves no data, so that no tenant keeps it
/// for long: log2 of the pages zeroed, and blocks deallocated.
const MAX_ZEROES: u8 = 8;
const MAX_DEALLOCATE: u32 = 1 << 21;

/// The lower of our limit and the drive's, which is zero if it has none.
fn within<T: Ord + Default>(drives: T, ours: T) -> T {
    if drives == T::default() { ours } else { drives.min(ours) }
}

/// A drive, as a subsystem.
#[derive(Clone, Debug)]
pub struct Export {
    /// The subsystem's name.
    pub nqn: Nqn,
    /// The drive's serial number, made safe to print.
    pub serial: String,
    /// The drive's model, made safe to print.
    pub model: String,
    id: Uuid,
    /// In rising order of id.
    pub(crate) namespaces: Vec<Namespace>,
    /// The most bytes that one command moves.
    pub max_transfer: u32,
    pub(crate) volatile_cache: bool,
    /// The optional commands that both we and the drive have.
    pub(crate) oncs: u16,
    pub(crate) warning_kelvin: u16,
    pub(crate) critical_kelvin: u16,
    /// Log2 of the pages that one Write Zeroes may cover.
    pub(crate) zeroes_limit: u8,
    pub(crate) deallocate_ranges: u8,
    pub(crate) deallocate_blocks: u32,
}

/// One of a drive's namespaces, under the drive's own id.
#[derive(Clone, Debug)]
pub struct Namespace {
    /// The namespace id.
    pub nsid: u32,
    /// Size in blocks.
    pub blocks: u64,
    /// Log2 of the block size.
    pub block_shift: u8,
    pub(crate) id: Uuid,
    pub(crate) dlfeat: u8,
    pub(crate) write_protected: bool,
    pub(crate) preferred: Option<[u16; 5]>,
}

/// Why a namespace cannot be exported.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unusable {
    /// It is not active.
    #[error("it is empty")]
    Empty,
    /// Hosts could not use it.
    #[error("its blocks are not 512 to 4096 bytes")]
    BlockSize,
    /// Its size in bytes does not fit 64 bits.
    #[error("its size is impossible")]
    Size,
    /// We do not carry metadata.
    #[error("it is formatted with metadata")]
    Metadata,
}

impl Export {
    /// Describes a drive that moves up to `max_transfer` bytes a command, as yet with no namespace.
    pub fn new(drive: &IdentifyController, limits: &NvmLimits, max_transfer: u32) -> Self {
        let (model, serial) = (text::trimmed(&drive.mn), text::trimmed(&drive.sn));
        let id = Uuid::new_v5(&Uuid::new_v5(&ROOT, model), serial);
        let nqn = format!("nqn.2014-08.org.nvmexpress:uuid:{id}").parse();
        Self {
            nqn: nqn.expect("a UUID makes a valid name"),
            serial: format!("{}", serial.escape_ascii()),
            model: format!("{}", model.escape_ascii()),
            id,
            namespaces: Vec::new(),
            max_transfer: max_transfer.min(LARGE_BUFFER),
            volatile_cache: drive.has_volatile_cache(),
            oncs: drive.oncs
                & (IdentifyController::ONCS_DSM | IdentifyController::ONCS_WRITE_ZEROES),
            warning_kelvin: drive.wctemp,
            critical_kelvin: drive.cctemp,
            zeroes_limit: within(limits.wzsl, MAX_ZEROES),
            deallocate_ranges: within(limits.dmrl, u8::MAX),
            deallocate_blocks: within(limits.dmsl, within(limits.dmrsl, MAX_DEALLOCATE).into())
                as u32,
        }
    }

    /// Exports one of the drive's namespaces.
    pub fn add(&mut self, nsid: u32, namespace: &IdentifyNamespace) -> Result<(), Unusable> {
        let format = namespace.format();
        if namespace.ncap == 0 || namespace.nsze == 0 || nsid == 0 || nsid >= RAW_NSID {
            return Err(Unusable::Empty);
        }
        if !(9..=12).contains(&format.lbads) {
            return Err(Unusable::BlockSize);
        }
        if namespace.nsze.leading_zeros() < format.lbads.into() {
            return Err(Unusable::Size);
        }
        if format.ms != 0 {
            return Err(Unusable::Metadata);
        }
        if let Err(at) = self.namespaces.binary_search_by_key(&nsid, |other| other.nsid) {
            let namespace = Namespace {
                nsid,
                blocks: namespace.nsze,
                block_shift: format.lbads,
                id: Uuid::new_v5(&self.id, &nsid.to_le_bytes()),
                // The bit left out is about protection information.
                dlfeat: namespace.dlfeat & 0x0f,
                write_protected: namespace.nsattr & 1 != 0,
                preferred: (namespace.nsfeat & 0x10 != 0).then_some(namespace.preferred),
            };
            self.namespaces.insert(at, namespace);
        }
        Ok(())
    }

    /// The most bytes that an [`Order::Zero`](crate::Order::Zero) may cover.
    pub fn max_zero(&self) -> u32 {
        if self.can_zero() { 4096 << self.zeroes_limit } else { self.max_transfer }
    }

    pub(crate) fn can_zero(&self) -> bool {
        self.oncs & IdentifyController::ONCS_WRITE_ZEROES != 0
    }

    /// The exported namespaces.
    pub fn namespaces(&self) -> &[Namespace] {
        &self.namespaces
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_namespaces_of_plain_blocks_are_exported() {
        let mut export = Export::new(&IdentifyController::default(), &NvmLimits::default(), 8192);
        for (blocks, lbads, ms, expected) in [
            (0, 9, 0, Err(Unusable::Empty)),
            (8, 8, 0, Err(Unusable::BlockSize)),
            (8, 200, 0, Err(Unusable::BlockSize)),
            (u64::MAX, 9, 0, Err(Unusable::Size)),
            (8, 9, 8, Err(Unusable::Metadata)),
            (8, 12, 0, Ok(())),
        ] {
            let mut namespace = IdentifyNamespace::default();
            (namespace.nsze, namespace.ncap) = (blocks, blocks);
            (namespace.lbaf[0].lbads, namespace.lbaf[0].ms) = (lbads, ms);
            assert_eq!(export.add(1, &namespace), expected);
        }
        assert_eq!(export.namespaces().len(), 1);
    }
}
