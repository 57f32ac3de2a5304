//! Identify.

use crate::controller::{Controller, ControllerId, VERSION};
use crate::events::EVENT_REQUESTS;
use crate::spaces::Space;
use crate::{Buffer, Export, LARGE_BUFFER, QUEUE_DEPTH, SMALL_BUFFER, Target};
use gimbal_wire::identify::{
    DESCRIPTOR_NGUID, DESCRIPTOR_UUID, IdentifyController, IdentifyNamespace, LbaFormat, NvmLimits,
    cns,
};
use gimbal_wire::{Command, Completion, Nqn, Status, log, text};
use zerocopy::IntoBytes;

/// Our version, which hosts show as the firmware revision.
pub(crate) fn firmware() -> [u8; 8] {
    text::padded(env!("CARGO_PKG_VERSION").as_bytes(), b' ')
}

impl<B: Buffer> Target<B> {
    /// Fills `out`, which is zeroed and as long as an Identify structure.
    pub(crate) fn identify(
        &self,
        id: ControllerId,
        command: &Command,
        out: &mut [u8],
    ) -> Result<(), Status> {
        let controller = &self.controllers[id];
        let nsid = command.nsid;
        let viewer = self.viewer(self.queues[controller.admin].tenant);
        match (command.cdw10 as u8, controller.tenant.and(self.export.as_ref())) {
            (cns::CONTROLLER, export) => out.copy_from_slice(
                describe_controller(controller, export, self.spaces.highest).as_bytes(),
            ),
            (cns::NAMESPACE, Some(_)) => match self.spaces.find(viewer, nsid) {
                Some(namespace) => out.copy_from_slice(describe_namespace(namespace).as_bytes()),
                // An id in range that is not in use reads as zeros.
                None if (1..=self.spaces.highest).contains(&nsid) => {}
                None => return Err(Status::INVALID_NAMESPACE),
            },
            (cns::ACTIVE_NAMESPACES, Some(_)) if nsid >= u32::MAX - 1 => {
                return Err(Status::INVALID_NAMESPACE);
            }
            (cns::ACTIVE_NAMESPACES, Some(_)) => {
                let above = self.spaces.seen_by(viewer).filter(|space| space.nsid > nsid);
                for (entry, namespace) in out.chunks_exact_mut(4).zip(above) {
                    entry.copy_from_slice(&namespace.nsid.to_le_bytes());
                }
            }
            (cns::DESCRIPTORS, Some(_)) => {
                let id = self.spaces.find(viewer, nsid).ok_or(Status::INVALID_NAMESPACE)?.id;
                for (descriptor, kind) in
                    out.chunks_exact_mut(20).zip([DESCRIPTOR_UUID, DESCRIPTOR_NGUID])
                {
                    descriptor[..2].copy_from_slice(&[kind, 16]);
                    descriptor[4..].copy_from_slice(id.as_bytes());
                }
            }
            // The top byte of dword 11 names the command set, and zero is NVM.
            (cns::NVM_LIMITS, Some(export)) if command.cdw11 >> 24 == 0 => {
                let mut limits = NvmLimits::default();
                limits.wzsl = export.zeroes_limit;
                limits.dmrl = export.deallocate_ranges;
                limits.dmrsl = export.deallocate_blocks;
                limits.dmsl = export.deallocate_blocks.into();
                out.copy_from_slice(limits.as_bytes());
            }
            _ => return Err(Status::INVALID_FIELD),
        }
        Ok(())
    }
}

fn describe_controller(
    controller: &Controller,
    export: Option<&Export>,
    highest_nsid: u32,
) -> IdentifyController {
    let mut id = IdentifyController::default();
    id.sn = text::padded(export.map_or("discovery", |export| &export.serial).as_bytes(), b' ');
    id.mn = text::padded(b"Gimbal", b' ');
    id.fr = firmware();
    id.mdts =
        (export.map_or(LARGE_BUFFER, |export| export.max_transfer) / 4096).max(2).ilog2() as u8;
    id.cntlid = controller.cntlid;
    id.ver = VERSION;
    id.aerl = EVENT_REQUESTS as u8 - 1;
    // In units of 100 ms: the timer is checked once a second.
    id.kas = 10;
    id.maxcmd = QUEUE_DEPTH;
    // SGLs, the transport's own descriptor, and offsets into the capsule.
    id.sgls = 1 | 1 << 21 | 1 << 20;
    id.msdbd = 1;
    let Some(export) = export else {
        id.cntrltype = 2;
        id.oaes = log::DISCOVERY_EVENTS;
        // Log offsets.
        id.lpa = 1 << 2;
        id.subnqn = Nqn::discovery().to_field();
        return id;
    };
    id.cntrltype = 1;
    // Several controllers, for any host.
    id.cmic = 1 << 1;
    id.oaes = log::NAMESPACE_EVENTS;
    // 128-bit host ids.
    id.ctratt = 1;
    id.acl = 3;
    // One slot, read-only.
    id.frmw = 1 << 1 | 1;
    // Log offsets, and the effects log.
    id.lpa = 1 << 2 | 1 << 1;
    (id.wctemp, id.cctemp) = (export.warning_kelvin, export.critical_kelvin);
    (id.sqes, id.cqes) = (0x66, 0x44);
    id.nn = highest_nsid;
    id.oncs = export.oncs;
    // Flush takes "all namespaces".
    id.vwc = 3 << 1 | u8::from(export.volatile_cache);
    id.subnqn = export.nqn.to_field();
    id.ioccsz = (size_of::<Command>() as u32 + SMALL_BUFFER.min(export.max_transfer)) / 16;
    id.iorcsz = size_of::<Completion>() as u32 / 16;
    id
}

fn describe_namespace(space: &Space) -> IdentifyNamespace {
    let namespace = &space.base;
    let mut id = IdentifyNamespace::default();
    (id.nsze, id.ncap, id.nuse) = (space.blocks, space.blocks, space.blocks);
    if let Some(preferred) = namespace.preferred {
        (id.nsfeat, id.preferred) = (1 << 4, preferred);
    }
    // Shared between controllers.
    id.nmic = 1;
    id.dlfeat = namespace.dlfeat;
    id.nsattr = namespace.write_protected.into();
    id.nguid = space.id.into_bytes();
    id.lbaf[0] = LbaFormat { ms: 0, lbads: namespace.block_shift, rp: 0 };
    id
}
