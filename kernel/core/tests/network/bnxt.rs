//! The bnxt driver on its register-level model, as the world's card.

use crate::devices::Card;
use crate::fake::bnxt::{self as model, clock, node};
use crate::fake::fabric::{Block, Fabric};
use crate::fake::message;
use gimbal_base::Instant;
use gimbal_drivers::bnxt::{Net, NetQueue, Options};
use gimbal_drivers::{dma::Arena, nic::NicInfo, steering::Route};
use gimbal_kernel::{Layout, drive_port};
use std::{cell::RefCell, rc::Rc};

pub struct Bnxt {
    pub model: Rc<RefCell<model::Card>>,
    pub mtu: u16,
    pub drives: usize,
}

impl Card for Bnxt {
    type Queue = NetQueue<Block>;

    fn start(&mut self, layout: Layout, arena: &mut Arena) -> (NicInfo, Vec<Self::Queue>) {
        let route = |port| Route { port, queue: layout.core_of_port(port).unwrap() as u16 };
        let options = Options {
            pairs: layout.cores() as u16,
            interrupts: &Vec::from_iter((0..layout.cores() as u32).map(message)),
            routes: &Vec::from_iter((0..self.drives).map(drive_port).map(route)),
            mtu: Some(self.mtu),
            ..Options::default()
        };
        let (mut fabric, function) = Fabric::plug(node(&self.model, 8));
        let net = Net::start(&mut fabric, &function, &options, arena, &clock(&self.model)).unwrap();
        (net.info, net.queues)
    }

    fn deliver(&mut self, frame: &[u8], _: Instant) -> bool {
        self.model.borrow_mut().deliver(frame)
    }

    fn collect(&mut self) -> Option<Vec<u8>> {
        self.model.borrow_mut().collect()
    }

    fn take_interrupt(&mut self, queue: usize) -> bool {
        self.model.borrow_mut().interrupts(queue as u16) != 0
    }
}
