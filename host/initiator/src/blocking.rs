//! Commands that wait for their own reply. Submitted requests go on meanwhile.

use gimbal_wire::Command;
use gimbal_wire::identify::{self, IdentifyNamespace, cns};
use zerocopy::{FromBytes, IntoBytes};

use crate::{Controller, Error, Namespace, Reply, Request};

/// The most namespaces that a scan follows, so that a target cannot keep it going.
const MAX_NAMESPACES: usize = 16 * 1024;

impl Controller {
    /// Reads `len` bytes from byte `offset`.
    pub fn read(
        &mut self,
        namespace: &Namespace,
        offset: u64,
        len: usize,
    ) -> Result<Vec<u8>, Error> {
        Ok(self.call(Request::read(namespace, offset, vec![0; len])?)?.check("Read")?.data)
    }

    /// Writes `data` at byte `offset`.
    pub fn write(&mut self, namespace: &Namespace, offset: u64, data: &[u8]) -> Result<(), Error> {
        self.call(Request::write(namespace, offset, data.to_vec())?)?.check("Write").map(drop)
    }

    /// Makes durable the writes that have been answered.
    pub fn flush(&mut self, namespace: &Namespace) -> Result<(), Error> {
        self.call(Request::flush(namespace))?.check("Flush").map(drop)
    }

    /// Runs any IO command, as [`Request::raw`] describes. An error status is left in the reply.
    pub fn io_command(&mut self, command: Command, data: Vec<u8>) -> Result<Reply, Error> {
        self.call(Request::raw(command, data)?)
    }

    /// Like [`Self::io_command`], on the admin queue.
    pub fn admin_command(&mut self, command: Command, data: Vec<u8>) -> Result<Reply, Error> {
        self.call_on(0, Request::raw(command, data)?)
    }

    /// The active namespaces, without those whose blocks carry metadata.
    pub fn namespaces(&mut self) -> Result<Vec<Namespace>, Error> {
        let mut namespaces = Vec::new();
        for id in self.active_ids()? {
            let identity: IdentifyNamespace = self.identify(cns::NAMESPACE, id)?;
            let format = identity.format();
            if identity.ncap == 0 || format.ms != 0 {
                continue;
            }
            let block_bytes = (9..=20).contains(&format.lbads).then(|| 1_u32 << format.lbads);
            let namespace = block_bytes.and_then(|block_bytes| {
                Some(Namespace {
                    id,
                    block_bytes,
                    bytes: identity.nsze.checked_mul(block_bytes.into())?,
                })
            });
            namespaces
                .push(namespace.ok_or(Error::Unusable("has a namespace of impossible size"))?);
        }
        Ok(namespaces)
    }

    /// What identifies a namespace everywhere and for good: its UUID, NGUID or EUI-64, if it has any.
    pub fn identifier(&mut self, namespace: &Namespace) -> Result<Option<[u8; 16]>, Error> {
        let list: [u8; identify::LEN] = match self.identify(cns::DESCRIPTORS, namespace.id) {
            // Controllers older than NVMe 1.3 have no such list.
            Err(Error::Refused { .. }) => [0; identify::LEN],
            list => list?,
        };
        let mut rest = &list[..];
        while let [kind @ 1..=u8::MAX, len, _, _, after @ ..] = rest
            && let Some((value, next)) = after.split_at_checked((*len).into())
        {
            if let (identify::DESCRIPTOR_UUID, Ok(uuid)) = (*kind, <[u8; 16]>::try_from(value))
                && uuid != [0; 16]
            {
                return Ok(Some(uuid));
            }
            rest = next;
        }
        let identity: IdentifyNamespace = self.identify(cns::NAMESPACE, namespace.id)?;
        let eui64 = zerocopy::transmute!([identity.eui64, [0; 8]]);
        Ok([identity.nguid, eui64].into_iter().find(|id| *id != [0; 16]))
    }

    fn active_ids(&mut self) -> Result<Vec<u32>, Error> {
        let mut ids: Vec<u32> = Vec::new();
        while ids.len() < MAX_NAMESPACES {
            let after = ids.last().copied().unwrap_or(0);
            let page: [u32; identify::LEN / 4] = self.identify(cns::ACTIVE_NAMESPACES, after)?;
            ids.extend(page.into_iter().take_while(|&id| id != 0));
            if page.contains(&0) {
                return Ok(ids);
            }
        }
        Err(Error::Unusable("lists too many namespaces"))
    }

    pub(crate) fn identify<T: FromBytes + IntoBytes>(
        &mut self,
        cns: u8,
        nsid: u32,
    ) -> Result<T, Error> {
        self.fetch("Identify", Command::identify(cns, nsid))
    }

    /// Runs an admin command that returns one `T`.
    pub(crate) fn fetch<T: FromBytes + IntoBytes>(
        &mut self,
        name: &'static str,
        command: Command,
    ) -> Result<T, Error> {
        let reply = self.admin_command(command, vec![0; size_of::<T>()])?.check(name)?;
        let mut value = T::new_zeroed();
        value.as_mut_bytes().copy_from_slice(&reply.data);
        Ok(value)
    }
}
