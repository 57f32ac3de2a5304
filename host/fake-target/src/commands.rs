//! What each command does.

use gimbal_auth::{Random, Responder};
use gimbal_wire::fabrics::{self, DiscoveryEntry, DiscoveryHeader, Property};
use gimbal_wire::identify::{DESCRIPTOR_UUID, IdentifyController, IdentifyNamespace, cns};
use gimbal_wire::register::offset;
use gimbal_wire::{Command, Status, admin, io, text};
use zerocopy::IntoBytes;

use crate::{BLOCK_BYTES, DISK_BYTES, Shared};

/// A command's result and the data for the host.
pub type Outcome = Result<(u64, Vec<u8>), Status>;

pub fn admin(shared: &Shared, command: &Command) -> Outcome {
    match command.opcode {
        fabrics::OPCODE => Ok((property(shared, command), Vec::new())),
        admin::IDENTIFY => Ok((0, identify(shared, command))),
        admin::GET_LOG_PAGE => {
            let (offset, len) = command.log_range();
            Ok((0, discovery_log(shared)[offset as usize..][..len as usize].to_vec()))
        }
        admin::SET_FEATURES => Ok((u64::from(shared.script.queues - 1) * 0x1_0001, Vec::new())),
        admin::KEEP_ALIVE => Ok((0, Vec::new())),
        _ => Err(Status::INVALID_OPCODE),
    }
}

pub fn io(shared: &Shared, command: &Command, data: &[u8]) -> Outcome {
    let credit = u64::from(shared.script.credit) << 32;
    if command.opcode == io::FLUSH {
        return Ok((credit, Vec::new()));
    }
    let start = command.lba() as usize * BLOCK_BYTES;
    let len = command.block_count() as usize * BLOCK_BYTES;
    assert!(len <= 4096 << shared.script.mdts && len == command.sgl().len as usize);
    let mut state = shared.state();
    let blocks = state.disk.get_mut(start..start + len).ok_or(Status::LBA_OUT_OF_RANGE)?;
    match command.opcode {
        io::READ => return Ok((credit, blocks.to_vec())),
        io::WRITE => blocks.copy_from_slice(data),
        _ => return Err(Status::INVALID_OPCODE),
    }
    Ok((credit, Vec::new()))
}

pub fn authenticate(responder: &mut Responder, command: &Command, data: &[u8]) -> Outcome {
    let len = gimbal_auth::command::length(command).unwrap();
    assert_eq!(len, command.sgl().len);
    if command.nsid == gimbal_auth::command::SEND.into() {
        responder.send(data, &mut Random::new(&[b"thirty-two bytes, fixed for tests"]).unwrap());
        return Ok((0, Vec::new()));
    }
    while !responder.is_ready() {
        responder.step();
    }
    let mut message = vec![0; len as usize];
    responder.receive(&mut message).map(|()| (0, message))
}

fn property(shared: &Shared, command: &Command) -> u64 {
    let (property, mut state) = (Property::parse(command), shared.state());
    match property.offset {
        offset::CAP => u64::from(shared.script.depth) | 1 << 37,
        offset::CC => u64::from(std::mem::replace(&mut state.configuration, property.value as u32)),
        // Ready unless shut down, and then shutdown is complete. Several hosts share this.
        offset::CSTS => u64::from(1 | (state.configuration >> 14 & 1) << 3),
        other => panic!("unexpected property {other:#x}"),
    }
}

fn identify(shared: &Shared, command: &Command) -> Vec<u8> {
    let namespaces = shared.state().namespaces.clone();
    match command.cdw10 as u8 {
        cns::CONTROLLER => {
            let mut controller = IdentifyController::default();
            controller.mdts = shared.script.mdts;
            controller.ioccsz = 4 + shared.script.capsule_bytes / 16;
            controller.as_bytes().to_vec()
        }
        cns::NAMESPACE => {
            let mut namespace = IdentifyNamespace::default();
            namespace.nsze = (DISK_BYTES / BLOCK_BYTES) as u64;
            namespace.ncap = namespace.nsze;
            namespace.lbaf[0].lbads = BLOCK_BYTES.ilog2() as u8;
            namespace.as_bytes().to_vec()
        }
        cns::ACTIVE_NAMESPACES => {
            let ids: Vec<u32> = (1..=namespaces.len() as u32).collect();
            text::padded::<4096>(ids.as_bytes(), 0).to_vec()
        }
        cns::DESCRIPTORS => {
            let uuid = namespaces.get(command.nsid as usize - 1).copied().unwrap_or_default();
            text::padded::<4096>(&[&[DESCRIPTOR_UUID, 16, 0, 0], &uuid[..]].concat(), 0).to_vec()
        }
        other => panic!("unexpected CNS {other:#x}"),
    }
}

fn discovery_log(shared: &Shared) -> Vec<u8> {
    let mut header = DiscoveryHeader::default();
    header.numrec = shared.script.subsystems;
    let mut log = header.as_bytes().to_vec();
    for index in 0..header.numrec {
        let mut entry = DiscoveryEntry::default();
        (entry.trtype, entry.subtype) = (DiscoveryEntry::TCP, DiscoveryEntry::NVM_SUBSYSTEM);
        entry.subnqn = crate::subsystem(index).to_field();
        entry.traddr = text::padded(shared.address.ip().to_string().as_bytes(), b' ');
        entry.trsvcid = text::padded(shared.address.port().to_string().as_bytes(), b' ');
        log.extend(entry.as_bytes());
    }
    log
}
