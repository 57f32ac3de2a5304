//! Get Log Page.

use crate::controller::ControllerId;
use crate::{Buffer, Export, SMALL_BUFFER, Target, admin::Outcome, queue::ADMIN_DEPTH};
use gimbal_wire::fabrics::{ANY_CONTROLLER, DiscoveryEntry, DiscoveryHeader};
use gimbal_wire::identify::IdentifyController;
use gimbal_wire::{ALL_NAMESPACES, Command, Nqn, Status, admin, io, log};
use zerocopy::IntoBytes;

/// The part of a log that a command asked for. The log is written to it piece by piece.
struct Window<'a> {
    out: &'a mut [u8],
    offset: u64,
}

impl Window<'_> {
    /// Copies what falls inside the window of the `bytes` at offset `at` of the log.
    fn put(&mut self, at: usize, bytes: &[u8]) {
        let skipped = self.offset.saturating_sub(at as u64);
        let start = (at as u64).saturating_sub(self.offset);
        if let (Some(from), Some(to)) =
            (bytes.get(skipped as usize..), self.out.get_mut(start as usize..))
        {
            let len = from.len().min(to.len());
            to[..len].copy_from_slice(&from[..len]);
        }
    }
}

/// The bytes that a command asks for. Anyone may ask, so they are bounded by what a page can hold.
pub(crate) fn length(command: &Command) -> Result<u32, Status> {
    let most = match command.cdw10 as u8 {
        log::DISCOVERY => 64 * size_of::<DiscoveryEntry>() as u32,
        log::ERRORS | log::SMART | log::FIRMWARE_SLOTS | log::CHANGED_NAMESPACES | log::EFFECTS => {
            SMALL_BUFFER
        }
        _ => return Err(Status::INVALID_LOG_PAGE),
    };
    u32::try_from(command.log_range().1)
        .ok()
        .filter(|&len| len <= most)
        .ok_or(Status::INVALID_FIELD)
}

impl<B: Buffer> Target<B> {
    /// Fills `out`, which is zeroed. What lies past the end of a log stays zero.
    pub(crate) fn log_page(
        &mut self,
        id: ControllerId,
        command: &Command,
        out: &mut [u8],
    ) -> Result<Outcome, Status> {
        let controller = &self.controllers[id];
        let (page, (offset, _)) = (command.cdw10 as u8, command.log_range());
        let mut window = Window { out, offset };
        let len = match (page, controller.tenant.and(self.export.as_ref())) {
            (log::DISCOVERY, None) => self.discovery_log(&controller.host, &mut window),
            // One entry, unused: no status that we send has its "more" bit set.
            (log::ERRORS, Some(_)) => 64,
            (log::SMART, Some(_)) if command.nsid != 0 && command.nsid != ALL_NAMESPACES => {
                return Err(Status::INVALID_FIELD);
            }
            (log::SMART, Some(_)) => log::SMART_LEN as usize,
            (log::FIRMWARE_SLOTS, Some(_)) => {
                window.put(0, &[1]);
                window.put(8, &crate::identify::firmware());
                512
            }
            (log::CHANGED_NAMESPACES, Some(_)) => {
                window.put(0, controller.events.changed.as_bytes());
                4096
            }
            (log::EFFECTS, Some(export)) => effects_log(export, &mut window),
            _ => return Err(Status::INVALID_LOG_PAGE),
        };
        if offset % 4 != 0 || offset > len as u64 {
            return Err(Status::INVALID_FIELD);
        }
        if matches!(page, log::DISCOVERY | log::CHANGED_NAMESPACES)
            && command.cdw10 & log::RETAIN_EVENT == 0
        {
            self.controllers[id].events.clear();
        }
        Ok(if page == log::SMART { Outcome::Smart(offset as u16) } else { Outcome::Done(0) })
    }

    fn discovery_log(&self, host: &Nqn, window: &mut Window<'_>) -> usize {
        let offered = self.directory.offered(&self.roster, host);
        let mut header = DiscoveryHeader::default();
        (header.genctr, header.numrec) = (self.generation, offered.clone().count() as u64);
        window.put(0, header.as_bytes());
        offered.fold(size_of::<DiscoveryHeader>(), |at, listing| {
            let mut entry = listing.route;
            entry.subtype = DiscoveryEntry::NVM_SUBSYSTEM;
            (entry.cntlid, entry.asqsz) = (ANY_CONTROLLER, ADMIN_DEPTH);
            (entry.subnqn, entry.traddr) = (listing.nqn.to_field(), self.address);
            window.put(at, entry.as_bytes());
            at + size_of::<DiscoveryEntry>()
        })
    }
}

fn effects_log(export: &Export, window: &mut Window<'_>) -> usize {
    use admin::{
        ABORT, ASYNC_EVENT, GET_FEATURES, GET_LOG_PAGE, IDENTIFY, KEEP_ALIVE, SET_FEATURES,
    };
    const READS: u32 = log::EFFECT_SUPPORTED;
    const WRITES: u32 = log::EFFECT_SUPPORTED | log::EFFECT_WRITES;
    for opcode in
        [GET_LOG_PAGE, IDENTIFY, ABORT, SET_FEATURES, GET_FEATURES, ASYNC_EVENT, KEEP_ALIVE]
    {
        window.put(4 * usize::from(opcode), READS.as_bytes());
    }
    let optional = |bit| if export.oncs & bit != 0 { WRITES } else { 0 };
    for (opcode, effects) in [
        (io::FLUSH, READS),
        (io::READ, READS),
        (io::WRITE, WRITES),
        (io::WRITE_ZEROES, optional(IdentifyController::ONCS_WRITE_ZEROES)),
        (io::DSM, optional(IdentifyController::ONCS_DSM)),
    ] {
        window.put(1024 + 4 * usize::from(opcode), effects.as_bytes());
    }
    4096
}
