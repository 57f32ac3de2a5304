//! Reading the discovery log.

use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use gimbal_wire::fabrics::{DiscoveryEntry, DiscoveryHeader};
use gimbal_wire::{Command, Nqn, log, text};
use zerocopy::{FromBytes, IntoBytes};

use crate::{Controller, Error, Options};

const MAX_ENTRIES: u64 = 4096;
const MAX_ATTEMPTS: usize = 10;

/// One way to reach a subsystem.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Subsystem {
    /// Its name.
    pub nqn: Nqn,
    /// Where the target says that it listens. Behind NAT that may be wrong.
    pub address: SocketAddr,
}

/// The subsystems with namespaces that a discovery controller offers this host over TCP.
/// Referrals are not followed.
pub fn discover(address: SocketAddr, options: &Options) -> Result<Vec<Subsystem>, Error> {
    let options = Options { queues: 0, ..options.clone() };
    let mut controller = Controller::connect(address, &Nqn::discovery(), &options)?;
    for _ in 0..MAX_ATTEMPTS {
        let header: DiscoveryHeader = record(&mut controller, 0)?;
        if header.numrec > MAX_ENTRIES || header.recfmt != 0 {
            return Err(Error::Unusable("has a discovery log of impossible size or format"));
        }
        let entries: Result<Vec<DiscoveryEntry>, _> =
            (1..=header.numrec).map(|index| record(&mut controller, index)).collect();
        // A log that shrank may have refused a read, so that counts only if it did not change.
        if record::<DiscoveryHeader>(&mut controller, 0)?.genctr == header.genctr {
            let usable = |entry: &&DiscoveryEntry| {
                entry.trtype == DiscoveryEntry::TCP
                    && entry.subtype == DiscoveryEntry::NVM_SUBSYSTEM
            };
            let found = entries?
                .iter()
                .filter(usable)
                .map(|e| subsystem(e, address))
                .collect::<Option<_>>();
            return found
                .ok_or(Error::Unusable("has a discovery entry with a bad name or address"));
        }
    }
    Err(Error::Unusable("keeps changing its discovery log"))
}

/// The header and the entries have the same size.
fn record<T: FromBytes + IntoBytes>(controller: &mut Controller, index: u64) -> Result<T, Error> {
    let len = size_of::<T>() as u32;
    let command = Command::get_log(log::DISCOVERY, 0, index * u64::from(len), len);
    controller.fetch("Get Log Page", command)
}

fn subsystem(entry: &DiscoveryEntry, asked: SocketAddr) -> Option<Subsystem> {
    let ip: IpAddr = parse(&entry.traddr)?;
    // A target that listens on every address may list none in particular.
    let ip = if ip.is_unspecified() { asked.ip() } else { ip };
    let nqn = Nqn::from_field(&entry.subnqn).ok()?;
    Some(Subsystem { nqn, address: SocketAddr::new(ip, parse(&entry.trsvcid)?) })
}

fn parse<T: FromStr>(field: &[u8]) -> Option<T> {
    str::from_utf8(text::trimmed(field)).ok()?.parse().ok()
}
