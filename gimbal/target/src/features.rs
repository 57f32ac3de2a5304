//! Get Features and Set Features. What belongs to the drive is shared, so no host may change it.

use crate::controller::ControllerId;
use crate::{Buffer, Target};
use gimbal_wire::{Command, Status, feature, log};

const SAVE: u32 = 1 << 31;
const SELECT: u32 = 7 << 8;
/// An arbitration burst without limit.
const ANY_BURST: u32 = 7;
/// In a temperature threshold: which sensor, and whether it is the lower bound.
const THRESHOLD_SELECT: u32 = 0x3f << 16;
const UNDER_TEMPERATURE: u32 = 1 << 20;
/// The events that a host may ask for. The low byte is the SMART warnings, which every controller takes.
const EVENTS: u32 = 0xff | log::NAMESPACE_EVENTS | log::DISCOVERY_EVENTS;

impl<B: Buffer> Target<B> {
    pub(crate) fn get_feature(&self, id: ControllerId, command: &Command) -> Result<u64, Status> {
        let controller = &self.controllers[id];
        let value = match (command.cdw10 as u8, controller.tenant.and(self.export.as_ref())) {
            _ if command.cdw10 & SELECT != 0 => return Err(Status::INVALID_FIELD),
            (feature::ASYNC_EVENTS, _) => controller.events.mask,
            (feature::KEEP_ALIVE_TIMER, _) => controller.kato_ms,
            (feature::NUMBER_OF_QUEUES, Some(_)) => u32::from(controller.granted - 1) * 0x1_0001,
            (feature::ARBITRATION, Some(_)) => ANY_BURST,
            (
                feature::POWER_MANAGEMENT | feature::ERROR_RECOVERY | feature::WRITE_ATOMICITY,
                Some(_),
            ) => 0,
            (feature::VOLATILE_WRITE_CACHE, Some(export)) if export.volatile_cache => 1,
            (feature::TEMPERATURE_THRESHOLD, Some(export)) => {
                match command.cdw11 & THRESHOLD_SELECT {
                    0 => export.warning_kelvin.into(),
                    UNDER_TEMPERATURE => UNDER_TEMPERATURE,
                    _ => return Err(Status::INVALID_FIELD),
                }
            }
            _ => return Err(Status::INVALID_FIELD),
        };
        Ok(value.into())
    }

    pub(crate) fn set_feature(
        &mut self,
        id: ControllerId,
        command: &Command,
    ) -> Result<u64, Status> {
        let current = self.get_feature(id, command)?;
        let (controller, value) = (&mut self.controllers[id], command.cdw11);
        match command.cdw10 as u8 {
            _ if command.cdw10 & SAVE != 0 => return Err(Status::NOT_SAVEABLE),
            feature::ASYNC_EVENTS => {
                controller.events.mask = value & EVENTS;
                self.report_event(id);
            }
            feature::KEEP_ALIVE_TIMER => controller.kato_ms = value,
            feature::NUMBER_OF_QUEUES
                if value as u16 == u16::MAX || (value >> 16) as u16 == u16::MAX =>
            {
                return Err(Status::INVALID_FIELD);
            }
            feature::NUMBER_OF_QUEUES if !controller.io_queues.is_empty() => {
                return Err(Status::SEQUENCE_ERROR);
            }
            feature::NUMBER_OF_QUEUES => return Ok(current),
            _ if u64::from(value) != current => return Err(Status::NOT_CHANGEABLE),
            _ => {}
        }
        Ok(0)
    }
}
