//! The writes whose data has been asked for. Each gets one R2T, for all of its data.

use core::mem::offset_of;
use gimbal_target::{RequestId, Wanted};
use gimbal_wire::tcp::{Fatal, Transfer, Violation};

#[derive(Clone, Copy, Debug)]
struct Open {
    id: RequestId,
    cid: u16,
    intact: bool,
    received: u32,
    len: u32,
}

/// An R2T's tag is its place in the table.
#[derive(Debug)]
pub(crate) struct Transfers {
    table: [Open; u32::BITS as usize],
    in_use: u32,
}

impl Default for Transfers {
    fn default() -> Self {
        let unused = Open { id: RequestId(0), cid: 0, intact: true, received: 0, len: 0 };
        Self { table: [unused; _], in_use: 0 }
    }
}

impl Transfers {
    #[inline]
    pub fn has_room(&self) -> bool {
        self.in_use != u32::MAX
    }

    /// Returns the tag. There must be room.
    #[inline]
    pub fn open(&mut self, Wanted { id, cid, len }: Wanted) -> u16 {
        let tag = self.in_use.trailing_ones();
        self.table[tag as usize] = Open { id, cid, intact: true, received: 0, len };
        self.in_use |= 1 << tag;
        tag as u16
    }

    /// Checks that a data PDU with `len` bytes is the next part of a transfer, and says whose.
    #[inline]
    pub fn accept(&mut self, pdu: &Transfer, len: u32) -> Result<RequestId, Violation> {
        let open =
            self.table.get_mut(usize::from(pdu.tag)).filter(|_| self.in_use >> pdu.tag & 1 != 0);
        let open = open.ok_or(Violation::field(offset_of!(Transfer, tag)))?;
        if pdu.cid != open.cid {
            return Err(Violation::field(offset_of!(Transfer, cid)));
        }
        if pdu.len != len || len == 0 {
            return Err(Violation::field(offset_of!(Transfer, len)));
        }
        if pdu.offset != open.received || len > open.len - open.received {
            return Err(Fatal::OutOfRange.into());
        }
        open.received += len;
        Ok(open.id)
    }

    /// An accepted PDU has ended. If it was the last, returns whether all of them were intact.
    #[inline]
    pub fn pdu_ended(&mut self, tag: u16, intact: bool) -> Option<bool> {
        let open = &mut self.table[usize::from(tag)];
        open.intact &= intact;
        (open.received == open.len).then(|| {
            self.in_use &= !(1 << tag);
            open.intact
        })
    }
}
