//! The controller's registers. Nothing here waits: each change of state is a request and a poll.

use super::{Error, PAGE};
use crate::mmio::Registers;
use crate::pci::Function;
use gimbal_base::Span;
use gimbal_wire::register::{CAP, CC, CSTS, offset};
use tock_registers::LocalRegisterCopy;

#[derive(Debug)]
pub(super) struct Controller<R> {
    registers: R,
    capabilities: LocalRegisterCopy<u64, CAP::Register>,
}

impl<R: Registers> Controller<R> {
    pub fn new(function: &Function<R>) -> Result<Self, Error> {
        let registers =
            function.registers(0, 0, offset::DOORBELLS as usize).ok_or(Error::NoRegisters)?;
        let capabilities = LocalRegisterCopy::new(registers.read_halves(offset::CAP as usize));
        if capabilities.get() == u64::MAX {
            Err(Error::Gone)
        } else if !capabilities.is_set(CAP::CSS_NVM) {
            Err(Error::Lacks("the NVM command set"))
        } else if capabilities.read(CAP::MPSMIN) != 0 {
            Err(Error::Lacks("4 KiB memory pages"))
        } else if capabilities.read(CAP::MQES) == 0 {
            Err(Error::Lacks("queues of two entries or more"))
        } else {
            Ok(Self { registers, capabilities })
        }
    }

    /// Whether the drive follows version 1.`minor` of the specification, or a later one.
    pub fn is_at_least(&self, minor: u32) -> bool {
        self.registers.read32(offset::VS as usize) >= 1 << 16 | minor << 8
    }

    /// The most entries in an IO queue.
    pub fn max_entries(&self) -> u32 {
        self.capabilities.read(CAP::MQES) as u32 + 1
    }

    /// How long enabling or disabling may take. One unit more than the drive says, as some say zero.
    pub fn patience(&self) -> Span {
        Span::from_millis(500 * (self.capabilities.read(CAP::TO) + 1))
    }

    /// A queue's submission and completion doorbells.
    pub fn doorbells(&self, function: &Function<R>, queue: u16) -> Result<[R; 2], Error> {
        let stride = 4 << self.capabilities.read(CAP::DSTRD);
        let doorbell = |which| {
            let at = offset::DOORBELLS as usize + (2 * usize::from(queue) + which) * stride;
            function.registers(0, at, 4).ok_or(Error::NoRegisters)
        };
        Ok([doorbell(0)?, doorbell(1)?])
    }

    /// Starts a reset, which deletes every queue.
    pub fn disable(&self) {
        self.registers.write32(offset::CC as usize, 0);
    }

    /// Whether the reset is over. A fatal state is no error here: the reset is its cure.
    pub fn is_disabled(&self) -> Result<bool, Error> {
        Ok(!self.status()?.is_set(CSTS::RDY))
    }

    /// Whether the reset of a running drive is over, so that it touches no buffer again. One in a
    /// fatal state may show no readiness even before its reset, which also clears that state.
    pub fn has_stopped(&self) -> Result<bool, Error> {
        let status = self.status()?;
        Ok(!status.is_set(CSTS::RDY) && !status.is_set(CSTS::CFS))
    }

    /// Starts the controller, with admin queues of `entries` at these addresses.
    pub fn enable(&self, entries: u16, [submissions, completions]: [u64; 2]) {
        let last = u32::from(entries - 1);
        self.registers.write32(offset::AQA as usize, last << 16 | last);
        self.registers.write_halves(offset::ASQ as usize, submissions);
        self.registers.write_halves(offset::ACQ as usize, completions);
        let settings = CC::IOSQES::Standard + CC::IOCQES::Standard + CC::MPS.val(PAGE.ilog2() - 12);
        self.registers.write32(offset::CC as usize, settings.value);
        self.registers.write32(offset::CC as usize, (settings + CC::EN::SET).value);
    }

    /// Whether the controller takes commands.
    pub fn is_ready(&self) -> Result<bool, Error> {
        let status = self.status()?;
        if status.is_set(CSTS::CFS) { Err(Error::Fatal) } else { Ok(status.is_set(CSTS::RDY)) }
    }

    fn status(&self) -> Result<LocalRegisterCopy<u32, CSTS::Register>, Error> {
        match self.registers.read32(offset::CSTS as usize) {
            u32::MAX => Err(Error::Gone),
            status => Ok(LocalRegisterCopy::new(status)),
        }
    }
}
