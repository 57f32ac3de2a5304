//! Bringing a controller up and down, in the order that Linux does it.

use std::mem::offset_of;
use std::net::SocketAddr;
use std::thread;
use std::time::{Duration, Instant};

use gimbal_auth::command::CONNECT_ATR;
use gimbal_wire::fabrics::{self, Connect, ConnectData, Property};
use gimbal_wire::identify::{IdentifyController, cns};
use gimbal_wire::register::{CAP, CC, CSTS, offset};
use gimbal_wire::{Command, Nqn, Status, feature};
use tock_registers::LocalRegisterCopy;
use tock_registers::fields::FieldValue;
use zerocopy::IntoBytes;

use crate::queue::MAX_DEPTH;
use crate::{Controller, Error, Options, Request};

const ADMIN_DEPTH: u16 = 31;
/// Our own limit, for targets that announce none and yet refuse huge commands.
const MAX_TRANSFER_SHIFT: u64 = 20;
/// Dword 11 of Connect: do without submission queue flow control.
const NO_FLOW_CONTROL: u32 = 1 << 18;
/// Dword 0 of its completion: authenticate, and then go on to TLS (ASCR).
const SECURE_CHANNEL: u64 = 1 << 18;
/// Dword 0 of its refusal: the bad parameter is in the data, and is the controller's id.
const NO_SUCH_CONTROLLER: u32 = 1 << 16 | offset_of!(ConnectData, cntlid) as u32;

/// What the target granted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Limits {
    /// IO queues.
    pub queues: u16,
    /// Commands at once on each.
    pub depth: u16,
    /// The largest command. Larger reads and writes are split.
    pub transfer_bytes: u32,
    /// The largest write that travels with its command.
    pub capsule_bytes: u32,
}

impl Controller {
    /// Connects to a subsystem, enables it and opens its IO queues.
    pub fn connect(address: SocketAddr, subsystem: &Nqn, options: &Options) -> Result<Self, Error> {
        let mut controller = Self::new(subsystem, options)?;
        controller.open_connection(address)?;
        controller.id = controller.connect_queue(0, ADMIN_DEPTH)?;
        let capabilities = LocalRegisterCopy::new(controller.get_property(offset::CAP, true)?);
        controller.enable(capabilities)?;
        *controller.identity = controller.identify(cns::CONTROLLER, 0)?;
        if !options.keep_alive.is_zero() {
            controller.keep_alive_at = Instant::now().checked_add(options.keep_alive / 4);
        }

        let mut limits = limits(options, capabilities, &controller.identity);
        if options.queues > 0 {
            if controller.identity.icdoff != 0 {
                return Err(Error::Unusable("wants in-capsule data at an offset"));
            }
            limits.queues = controller.ask_for_queues(options.queues)?;
        }
        for _ in 0..limits.queues {
            controller.open_connection(address)?;
        }
        for qid in 1..=limits.queues {
            controller.connect_queue(qid, limits.depth)?;
        }
        controller.limits = limits;
        Ok(controller)
    }

    /// The controller's answer to Identify.
    pub fn identity(&self) -> &IdentifyController {
        &self.identity
    }

    /// What the target granted.
    pub fn limits(&self) -> Limits {
        self.limits
    }

    /// Shuts the controller down and closes its connections. Unanswered requests are dropped.
    pub fn disconnect(mut self) -> Result<(), Error> {
        self.keep_alive_at = None;
        // First, or the target's closing of them would look like a failure.
        self.close_io_queues();
        self.configure(CC::EN::SET + CC::SHN::Normal)?;
        self.await_status(CSTS::SHST::Complete)
    }

    /// Whether the target says that this host has no controller with this id. It is asked to add a
    /// queue that no controller can have, and its refusal names the parameter at fault.
    pub(crate) fn has_ended(
        id: u16,
        address: SocketAddr,
        subsystem: &Nqn,
        options: &Options,
    ) -> Result<bool, Error> {
        let mut probe = Self::new(subsystem, options)?;
        probe.id = id;
        probe.open_connection(address)?;
        let request = probe.connect_request(u16::MAX, 1)?;
        let reply = probe.call_on(0, request)?;
        Ok(reply.status().code() == Status::CONNECT_PARAMETERS.code()
            && reply.completion.result as u32 == NO_SUCH_CONTROLLER)
    }

    fn connect_request(&self, qid: u16, depth: u16) -> Result<Request, Error> {
        let keep_alive = if qid == 0 { self.options.keep_alive } else { Duration::ZERO };
        let kato_ms = keep_alive.as_millis().try_into().unwrap_or(u32::MAX);
        // A queue holds one command fewer than it has entries, and `sqsize` counts from zero.
        let mut command = Connect { format: 0, qid, sqsize: depth, kato_ms }.command();
        if !self.options.flow_control {
            command.cdw11 |= NO_FLOW_CONTROL;
        }
        let mut data = ConnectData::default();
        (data.hostid, data.cntlid) = (host_id(&self.options.host), self.id);
        (data.subnqn, data.hostnqn) = (self.subsystem.to_field(), self.options.host.to_field());
        Request::raw(command, data.as_bytes().to_vec())
    }

    /// Returns the controller's id.
    fn connect_queue(&mut self, qid: u16, depth: u16) -> Result<u16, Error> {
        let request = self.connect_request(qid, depth)?;
        let result = self.call_on(qid.into(), request)?.check("Connect")?.completion.result;
        if result & SECURE_CHANNEL != 0 {
            return Err(Error::Unusable("requires TLS, which this host does not have"));
        }
        // An impostor would get round mutual authentication by not asking for any.
        let is_mutual = self.options.keys.as_ref().is_some_and(|keys| keys.controller.is_some());
        let must_prove = is_mutual && qid == 0 && self.subsystem != Nqn::discovery();
        if result & CONNECT_ATR != 0 {
            self.authenticate_queue(qid.into())?;
        } else if must_prove {
            return Err(Error::Unusable("does not authenticate, so it cannot prove its secret"));
        }
        Ok(result as u16)
    }

    fn enable(&mut self, capabilities: LocalRegisterCopy<u64, CAP::Register>) -> Result<(), Error> {
        if capabilities.read(CAP::MPSMIN) != 0 {
            return Err(Error::Unusable("does not support 4 KiB pages"));
        }
        self.configure(CC::EN::CLEAR)?;
        self.configure(CC::EN::SET)?;
        self.await_status(CSTS::RDY::SET)
    }

    fn configure(&mut self, state: FieldValue<u32, CC::Register>) -> Result<(), Error> {
        let value = (state + CC::IOSQES::Standard + CC::IOCQES::Standard).value.into();
        let command =
            Property { offset: offset::CC, wide: false, value }.command(fabrics::PROPERTY_SET);
        self.admin_command(command, Vec::new())?.check("Property Set").map(drop)
    }

    fn get_property(&mut self, offset: u32, wide: bool) -> Result<u64, Error> {
        let command = Property { offset, wide, value: 0 }.command(fabrics::PROPERTY_GET);
        Ok(self.admin_command(command, Vec::new())?.check("Property Get")?.completion.result)
    }

    fn await_status(&mut self, wanted: FieldValue<u32, CSTS::Register>) -> Result<(), Error> {
        let start = Instant::now();
        while start.elapsed() < self.options.timeout {
            let status = self.get_property(offset::CSTS, false)? as u32;
            if CSTS::CFS.is_set(status) {
                return Err(Error::Unusable("reports that the controller has failed"));
            }
            if wanted.matches_all(status) {
                return Ok(());
            }
            thread::sleep(Duration::from_millis(2));
        }
        Err(Error::Timeout(self.options.timeout))
    }

    fn ask_for_queues(&mut self, wanted: u16) -> Result<u16, Error> {
        // Submission and completion queues are counted apart, and from zero.
        let last = wanted - 1;
        let command = Command::set_feature(feature::NUMBER_OF_QUEUES, u32::from(last) * 0x1_0001);
        let granted =
            self.admin_command(command, Vec::new())?.check("Set Features")?.completion.result;
        Ok(last.min(granted as u16).min((granted >> 16) as u16) + 1)
    }
}

fn limits(
    options: &Options,
    capabilities: LocalRegisterCopy<u64, CAP::Register>,
    identity: &IdentifyController,
) -> Limits {
    let mut depth = options.depth.min(capabilities.read(CAP::MQES) as u16);
    if identity.maxcmd != 0 {
        depth = depth.min(identity.maxcmd);
    }
    let transfer_shift = match identity.mdts {
        0 => MAX_TRANSFER_SHIFT,
        pages => MAX_TRANSFER_SHIFT.min(12 + u64::from(pages)),
    };
    Limits {
        queues: 0,
        depth: depth.clamp(1, MAX_DEPTH),
        transfer_bytes: 1 << transfer_shift,
        capsule_bytes: identity
            .ioccsz
            .saturating_mul(16)
            .saturating_sub(size_of::<Command>() as u32),
    }
}

/// A host id that follows the name, so that every controller of one host has the same.
fn host_id(host: &Nqn) -> [u8; 16] {
    let word = |seed| crc32c::crc32c_append(seed, host.as_str().as_bytes());
    zerocopy::transmute!([1, 2, 3, 4].map(word))
}
