//! What a card's firmware says of itself, for the diagnostic boot. Nothing here changes a setting.

use super::Error;
use super::channel::Channel;
use super::commands::{self, FUNC_QCAPS, FUNC_QCFG, FUNC_RESOURCE_QCAPS, PORT_PHY_QCFG, VER_GET};
use crate::clock::Clock;
use crate::dma::Arena;
use crate::mmio::Registers;
use crate::pci::{ConfigSpace, Function};
use alloc::vec::Vec;
use core::fmt;

/// Firmware's answer to one query.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Answer {
    /// The command's name.
    pub command: &'static str,
    /// The answer, from the start of its header.
    pub bytes: Result<Vec<u8>, Error>,
}

impl fmt::Display for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bytes = match &self.bytes {
            Ok(bytes) => bytes,
            Err(error) => return error.fmt(f),
        };
        write!(f, "{}:", self.command)?;
        bytes.iter().enumerate().try_for_each(|(at, byte)| {
            write!(f, "{}{byte:02x}", if at % 8 == 0 { " " } else { "" })
        })
    }
}

/// Queries the card at `function`, and leaves it without DMA.
pub fn survey<R: Registers>(
    config: &mut impl ConfigSpace,
    function: &Function<R>,
    arena: &mut Arena,
    clock: &impl Clock,
) -> Result<Vec<Answer>, Error> {
    let mut channel = Channel::new(function, arena, clock)?;
    function.start(config, &[]);
    let (mut answers, mut port) = (Vec::new(), 0);
    for command in [VER_GET, FUNC_QCAPS, FUNC_QCFG, FUNC_RESOURCE_QCAPS, PORT_PHY_QCFG] {
        let reply = channel.ask(match command {
            VER_GET => commands::version_request(),
            PORT_PHY_QCFG => commands::link_request(port),
            _ => commands::about_us(command),
        });
        match (command, &reply) {
            (VER_GET, Ok(version)) => channel.adopt(version),
            (FUNC_QCAPS, Ok(capabilities)) => port = commands::port_of(capabilities),
            _ => {}
        }
        // Firmware that is still busy with one command must not be given another.
        let is_stuck = matches!(reply, Err(Error::Timeout(_)));
        answers.push(Answer { command: command.name, bytes: reply.map(|reply| reply.0) });
        if is_stuck {
            break;
        }
    }
    function.stop(config);
    Ok(answers)
}
