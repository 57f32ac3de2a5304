//! The `[network]` and `[metrics]` tables.

use core::net::Ipv4Addr;
use core::ops::Range;

use gimbal_wire::tcp::{DISCOVERY_PORT, FIRST_IO_PORT};

use crate::error::{Fault, Quoted};
use crate::value::Value;

/// One for each drive that a target can have.
const DRIVE_PORTS: Range<u16> = FIRST_IO_PORT..FIRST_IO_PORT + 32;

/// The target's IPv4 interface.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Network {
    /// Where the target's own address comes from.
    pub address: Address,
    /// The default router. It is given only with a static address, and lies in its subnet.
    pub gateway: Option<Ipv4Addr>,
    /// The address to put in discovery entries, for a target behind NAT.
    pub advertise: Option<Ipv4Addr>,
    /// The largest IP packet, from 576 to 9600 bytes, if not the one that the card reports.
    pub mtu: Option<u16>,
}

/// The target's own address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Address {
    /// Ask a DHCP server for the address and the router.
    #[default]
    Dhcp,
    /// A fixed address.
    Static {
        /// A unicast host address.
        ip: Ipv4Addr,
        /// The length of the subnet's prefix, from 1 to 32.
        prefix: u8,
    },
}

pub(crate) fn read(value: Value<'_>) -> Result<Network, Fault> {
    let table = value.table("[network]", &["address", "gateway", "advertise", "mtu"])?;
    let address = table.get("address").map(address).transpose()?.unwrap_or_default();
    Ok(Network {
        address,
        gateway: table.get("gateway").map(|value| gateway(value, address)).transpose()?,
        // Loopback is allowed here: it is how a host reaches a target under QEMU.
        advertise: table.get("advertise").map(|v| unicast(v, v.text()?)).transpose()?,
        mtu: table.get("mtu").map(mtu).transpose()?,
    })
}

/// The `[metrics]` table.
pub(crate) fn metrics_port(value: Value<'_>) -> Result<u16, Fault> {
    let value = value.table("[metrics]", &["port"])?.require("port")?;
    let is_free = |port: &u16| ![0, DISCOVERY_PORT].contains(port) && !DRIVE_PORTS.contains(port);
    value.integer()?.try_into().ok().filter(is_free).ok_or_else(|| {
        value.fault(format_args!(
            "must be from 1 to {}, but not discovery's {DISCOVERY_PORT} or the drives' {} to {}",
            u16::MAX,
            DRIVE_PORTS.start,
            DRIVE_PORTS.end - 1
        ))
    })
}

fn mtu(value: Value<'_>) -> Result<u16, Fault> {
    match value.integer()? {
        bytes @ 576..=9600 => Ok(bytes as u16),
        _ => Err(value.fault("must be from 576 to 9600")),
    }
}

fn address(value: Value<'_>) -> Result<Address, Fault> {
    let text = value.text()?.trim();
    if text.eq_ignore_ascii_case("dhcp") {
        return Ok(Address::Dhcp);
    }
    let parts = text.split_once('/').and_then(|(ip, prefix)| Some((ip, prefix.parse().ok()?)));
    let Some((ip, prefix @ 1..=32)) = parts else {
        return Err(value.fault(format_args!(
            "is {}; use \"dhcp\", or an address with a prefix length from 1 to 32, such as \
             \"10.0.2.15/24\"",
            Quoted(text)
        )));
    };
    Ok(Address::Static { ip: host(value, ip, prefix)?, prefix })
}

fn gateway(value: Value<'_>, address: Address) -> Result<Ipv4Addr, Fault> {
    let Address::Static { ip, prefix } = address else {
        return Err(value.fault("needs a static `address`; with DHCP the server names the router"));
    };
    let gateway = host(value, value.text()?, prefix)?;
    if gateway == ip {
        return Err(value.fault("is the target's own address"));
    }
    if (gateway.to_bits() ^ ip.to_bits()) & mask(prefix) != 0 {
        return Err(value.fault(format_args!("is {gateway}, outside the subnet of {ip}/{prefix}")));
    }
    Ok(gateway)
}

/// An address that an interface can have in a subnet of this size.
fn host(value: Value<'_>, text: &str, prefix: u8) -> Result<Ipv4Addr, Fault> {
    let ip = unicast(value, text)?;
    if ip.is_loopback() {
        return Err(value.fault(format_args!("is {ip}, a loopback address")));
    }
    // A /31 has no network or broadcast address (RFC 3021).
    if prefix < 31 && [0, !mask(prefix)].contains(&(ip.to_bits() & !mask(prefix))) {
        return Err(value.fault(format_args!(
            "is {ip}, the network or broadcast address of its /{prefix} subnet"
        )));
    }
    Ok(ip)
}

fn unicast(value: Value<'_>, text: &str) -> Result<Ipv4Addr, Fault> {
    let ip: Ipv4Addr = text.trim().parse().map_err(|_| {
        value.fault(format_args!("has {}, not an IPv4 address such as 10.0.2.2", Quoted(text)))
    })?;
    match ip.octets()[0] {
        1..=223 => Ok(ip),
        _ => Err(value.fault(format_args!("is {ip}, not the address of a single host"))),
    }
}

fn mask(prefix: u8) -> u32 {
    u32::MAX << (32 - prefix)
}
