//! The body of a version 1 label: a sequence of records, each led by a byte that gives its kind.

use alloc::{rc::Rc, string::String, vec::Vec};
use core::num::{NonZeroU16, NonZeroU32, NonZeroU64};
use gimbal_auth::{Keys, Secret};
use gimbal_roster::{Extent, Volume};
use gimbal_switch::{Class, Policy};
use uuid::Uuid;

use crate::{Grant, Layout, Record, Register, Removal};
use crate::{MAX_EXTENTS, MAX_GRANTS, MAX_NAME_BYTES, MAX_RECORDS, MAX_REMOVALS, MAX_VOLUMES};

const VOLUME: u8 = 1;
const TENANT: u8 = 2;
const REMOVAL: u8 = 3;

/// The body in small pieces, so that the caller can do other work between them.
pub(crate) fn encode(layout: &Layout, register: &Register) -> impl Iterator<Item = Vec<u8>> {
    let volumes = layout.volumes.iter().map(encode_volume);
    let tenants = register.tenants.iter().map(|(id, tenant)| encode_tenant(id, tenant));
    let removals = register.removals.chunks(32).map(|removals| {
        let mut out = Vec::new();
        for removal in removals {
            out.push(REMOVAL);
            out.extend(removal.id.as_bytes());
            out.extend(removal.order.to_le_bytes());
        }
        out
    });
    let start = layout.last_nsid.to_le_bytes().to_vec();
    [start].into_iter().chain(volumes).chain(tenants).chain(removals)
}

fn encode_volume(volume: &Volume) -> Vec<u8> {
    let mut out = Vec::from([VOLUME]);
    out.extend(volume.id.as_bytes());
    put_text(&mut out, &volume.name);
    out.extend(volume.nsid.to_le_bytes());
    out.extend(volume.tenant.as_bytes());
    out.extend((volume.extents.len() as u32).to_le_bytes());
    for extent in &volume.extents {
        out.extend(extent.start.to_le_bytes());
        out.extend(extent.len.to_le_bytes());
    }
    out
}

fn encode_tenant(id: &Uuid, tenant: &Record) -> Vec<u8> {
    let Record { name, policy, policy_revision, keys, keys_revision, hosts } = tenant;
    let mut out = Vec::from([TENANT]);
    out.extend(id.as_bytes());
    put_text(&mut out, name);
    out.extend(policy_revision.to_le_bytes());
    out.extend(policy.weight.get().to_le_bytes());
    out.push(match policy.class {
        Class::Ordinary => 0,
        Class::LatencySensitive => 1,
    });
    out.extend(policy.max_iops.map_or(0, NonZeroU32::get).to_le_bytes());
    out.extend(policy.max_bytes_per_sec.map_or(0, NonZeroU64::get).to_le_bytes());
    out.extend(keys_revision.to_le_bytes());
    let keys = keys.as_ref();
    for secret in [keys.map(|keys| &keys.host), keys.and_then(|keys| keys.controller.as_ref())] {
        put_text(&mut out, &secret.map(Secret::expose).unwrap_or_default());
    }
    out.extend((hosts.len() as u32).to_le_bytes());
    for grant in hosts {
        out.extend(grant.id.as_bytes());
        put_text(&mut out, grant.host.as_str());
    }
    out
}

/// Names, NQNs and secrets are all shorter than 256 bytes.
fn put_text(out: &mut Vec<u8>, text: &str) {
    out.push(text.len() as u8);
    out.extend(text.as_bytes());
}

/// `None` if the bytes are not a body. The layout has yet to be checked.
pub(crate) fn decode(bytes: &[u8]) -> Option<(Layout, Register)> {
    let mut input = Input(bytes);
    let mut layout = Layout { last_nsid: input.u32()?, volumes: Vec::new() };
    let mut register = Register::default();
    let mut spare_grants = MAX_GRANTS;
    while let Some([kind]) = input.take() {
        let id = input.id()?;
        match kind {
            VOLUME if layout.volumes.len() < MAX_VOLUMES => layout.volumes.push(input.volume(id)?),
            TENANT
                if register.tenants.len() < MAX_RECORDS && !register.tenants.contains_key(&id) =>
            {
                let tenant = input.tenant(spare_grants)?;
                spare_grants -= tenant.hosts.len();
                register.tenants.insert(id, Rc::new(tenant));
            }
            REMOVAL if register.removals.len() < MAX_REMOVALS => {
                register.removals.push(Removal { id, order: input.u64()? })
            }
            _ => return None,
        }
    }
    Some((layout, register))
}

struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }

    fn u32(&mut self) -> Option<u32> {
        self.take().map(u32::from_le_bytes)
    }

    fn u64(&mut self) -> Option<u64> {
        self.take().map(u64::from_le_bytes)
    }

    fn id(&mut self) -> Option<Uuid> {
        self.take().map(Uuid::from_bytes)
    }

    fn text(&mut self) -> Option<&'a str> {
        let [len] = self.take()?;
        str::from_utf8(self.0.split_off(..len.into())?).ok()
    }

    fn name(&mut self) -> Option<String> {
        let name = self.text()?;
        ((1..=MAX_NAME_BYTES).contains(&name.len()) && !name.contains(char::is_control))
            .then(|| name.into())
    }

    fn list<T>(&mut self, most: usize, item: impl Fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        (0..self.u32().filter(|&count| count as usize <= most)?).map(|_| item(self)).collect()
    }

    fn volume(&mut self, id: Uuid) -> Option<Volume> {
        let (name, nsid, tenant) = (self.name()?, self.u32()?, self.id()?);
        let extents = self
            .list(MAX_EXTENTS, |input| Some(Extent { start: input.u64()?, len: input.u64()? }))?;
        let bytes = extents.iter().try_fold(0_u64, |sum, extent| sum.checked_add(extent.len))?;
        Some(Volume { id, name, nsid, tenant, bytes, extents })
    }

    fn tenant(&mut self, most_grants: usize) -> Option<Record> {
        Some(Record {
            name: self.name()?,
            policy_revision: self.u64()?,
            policy: Policy {
                weight: NonZeroU16::new(u16::from_le_bytes(self.take()?))?,
                class: match self.take()? {
                    [0] => Class::Ordinary,
                    [1] => Class::LatencySensitive,
                    _ => return None,
                },
                max_iops: NonZeroU32::new(self.u32()?),
                max_bytes_per_sec: NonZeroU64::new(self.u64()?),
            },
            keys_revision: self.u64()?,
            keys: match (self.text()?, self.text()?) {
                ("", "") => None,
                (host, "") => Some(Keys { host: host.parse().ok()?, controller: None }),
                (host, ours) => {
                    Some(Keys { host: host.parse().ok()?, controller: Some(ours.parse().ok()?) })
                }
            },
            hosts: self.list(most_grants, |input| {
                Some(Grant { id: input.id()?, host: input.text()?.parse().ok()? })
            })?,
        })
    }
}
