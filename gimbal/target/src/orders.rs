//! The target's own IO, for labels, clearing and health. It takes the path of a host's IO, on a
//! queue that has no transport, so it is scheduled and charged like any tenant's.

use crate::buffers::Source;
use crate::request::{Flow, RequestId};
use crate::spaces::RAW_NSID;
use crate::target::Plan;
use crate::{Buffer, Export, Target};
use alloc::vec::Vec;

use gimbal_wire::{Command, Sgl, Status, io, log};

/// How many orders a target takes at once.
pub const MAX_ORDERS: usize = 16;

/// Something to do to the drive's first namespace. Offsets and lengths are bytes, in whole blocks.
#[derive(Debug)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Order {
    Read { offset: u64, len: u32 },
    Write { offset: u64, data: Vec<u8> },
    Zero { offset: u64, len: u32 },
    Flush,
    Smart,
}

/// The data of each write that has no buffer yet, by its tag. Zeros need none.
pub(crate) type Unwritten = heapless::LinearMap<u16, Vec<u8>, MAX_ORDERS>;

impl<B: Buffer> Target<B> {
    /// Starts an order. The caller keeps within [`MAX_ORDERS`], and gives each a `tag` of its own.
    pub fn order(&mut self, tag: u16, order: Order) {
        let first = self.export.as_ref().and_then(|export| export.namespaces().first());
        let shift = first.map_or(0, |namespace| namespace.block_shift);
        let can_zero = self.export.as_ref().is_some_and(Export::can_zero);
        let blocks = |opcode, offset: u64, len: u32| {
            Command::blocks(opcode, RAW_NSID, offset >> shift, len >> shift)
        };
        let (mut command, len) = match order {
            Order::Read { offset, len } => (blocks(io::READ, offset, len), len),
            Order::Zero { offset, len } if can_zero => (blocks(io::WRITE_ZEROES, offset, len), 0),
            Order::Zero { offset, len } => (blocks(io::WRITE, offset, len), len),
            Order::Write { offset, data } => {
                let len = data.len() as u32;
                self.unwritten.insert(tag, data).expect("orders are bounded");
                (blocks(io::WRITE, offset, len), len)
            }
            Order::Flush => (Command::new(io::FLUSH, RAW_NSID), 0),
            Order::Smart => (Command::default(), log::SMART_LEN),
        };
        command.cid = tag;
        command.set_sgl(Sgl::TRANSPORT, len);
        self.receive(self.queues.system(), &command, 0).expect("orders are bounded");
    }

    #[inline(never)]
    pub(crate) fn plan_order(&mut self, id: RequestId, command: &Command) -> Result<Plan, Status> {
        if command.nsid == RAW_NSID {
            return self.plan_io(id, command, 0);
        }
        let job = self.requests[id].ask_for_smart(0);
        Ok(Plan { job, flow: Flow::ToHost, len: log::SMART_LEN, source: Source::Small })
    }

    /// Whether [`Self::next_outcome`] has something to do.
    #[inline]
    pub fn orders_need_care(&self) -> bool {
        self.has_output(self.queues.system())
    }

    /// Moves orders along, and returns the tag of one that has ended, with the data that it read.
    pub fn next_outcome(&mut self) -> Option<(u16, Result<Vec<u8>, Status>)> {
        let queue = self.queues.system();
        while let Some(wanted) = self.next_wanted(queue) {
            let data = self.unwritten.remove(&wanted.cid);
            let buffer = &mut self.buffer(wanted.id)?[..wanted.len as usize];
            match data {
                Some(data) => buffer.copy_from_slice(&data),
                None => buffer.fill(0),
            }
            self.data_arrived(wanted.id, true);
        }
        let reply = self.reply(queue)?;
        let (tag, status) = (reply.completion.cid, reply.completion.status());
        let outcome = if status.is_ok() { Ok(reply.data.to_vec()) } else { Err(status) };
        self.unwritten.remove(&tag);
        self.retire(queue);
        Some((tag, outcome))
    }
}
