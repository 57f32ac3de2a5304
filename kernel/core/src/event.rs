//! What the operator is told.

use alloc::string::String;
use core::{fmt, net::Ipv4Addr};
use gimbal_drivers::drive::Health;
use gimbal_target::Notice;
use gimbal_wire::tcp::{FIRST_IO_PORT, Violation};

/// Something rare that an operator would want to know. It displays as one line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// The box has this address, and serves this many drives on it.
    Online(Ipv4Addr, usize),
    /// The DHCP lease is gone.
    Offline,
    /// What the manager found at start-up.
    Note(String),
    /// The NIC's link is up, or down.
    Link(bool),
    /// The drive behind this TCP port has stopped or started working.
    Drive(u16, Health),
    /// The target on this TCP port has news.
    Target(u16, Notice),
    /// A host at this address broke the protocol, and lost its connection.
    Violation(Ipv4Addr, Violation),
    /// This TCP port has refused connections since the last such report, having no room.
    PortFull(u16),
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Online(address, 1) => write!(f, "ready on {address}, 1 drive"),
            Self::Online(address, drives) => write!(f, "ready on {address}, {drives} drives"),
            Self::Offline => write!(f, "the DHCP lease is lost; asking for another"),
            Self::Link(up) => write!(f, "the link is {}", if *up { "up" } else { "down" }),
            Self::Drive(port, health) => {
                write!(f, "drive {} ", port - FIRST_IO_PORT)?;
                match health {
                    Health::Resetting(cause) => write!(f, "is being reset: {cause}"),
                    Health::Recovered => write!(f, "works again"),
                    Health::Failed(cause) => {
                        write!(f, "has failed, and so will all of its IO: {cause}")
                    }
                }
            }
            Self::Note(line) => f.write_str(line),
            Self::Violation(host, violation) => write!(f, "{host}: protocol error: {violation}"),
            Self::PortFull(port) => write!(f, "port {port}: refusing connections, all are in use"),
            Self::Target(port, notice) => {
                write!(f, "port {port}: ")?;
                match notice {
                    Notice::Connected(host) => write!(f, "{host} connected"),
                    Notice::Left(host, why) => write!(f, "{host} left: {why}"),
                    Notice::Refused(host, status) => write!(f, "{host} refused: {status}"),
                    Notice::Unproven(host, why) => {
                        write!(f, "{host} failed to authenticate: {why}")
                    }
                    Notice::Dropped(why) => write!(f, "a queue was closed: {why}"),
                    Notice::CacheLost => f.write_str(
                        "the drive may have lost writes that were not flushed; their hosts' \
                         flushes fail until they connect again",
                    ),
                    Notice::NoEntropy => {
                        write!(f, "a host was refused: there is no entropy to authenticate it with")
                    }
                }
            }
        }
    }
}
