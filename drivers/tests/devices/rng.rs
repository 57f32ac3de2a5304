use crate::fake::fabric::{Fabric, Node};
use crate::fake::virtio::{Card, EVENT_IDX, VERSION_1, node};
use crate::fake::{clock, memory};
use gimbal_drivers::clock::Clock;
use gimbal_drivers::virtio::{self, Error};
use std::cell::{Cell, RefCell};
use std::rc::Rc;

/// Reads from a device that gives the bytes 1, 2, 3 and so on. For each buffer, `answer` is told
/// its size, and returns the id and length to report, if any.
fn read(features: u64, answer: fn(u32) -> Option<(u32, u32)>) -> Result<[u8; 32], Error> {
    // The card's first queue stands in for the only one of an entropy device.
    let card = Rc::new(RefCell::new(Card::new(VERSION_1 | features, 1, 8)));
    let node = node(0).with(|node| node.config[0] = 0x1044_1af4).backed_by(card.clone());
    let (mut fabric, function) = Fabric::plug(node);
    assert!(virtio::is_rng(&function) && !virtio::is_net(&function));

    let (time, given, heard) = (clock(), Cell::new(0), Cell::new(0));
    let device_and_clock = || {
        let mut card = card.borrow_mut();
        if heard.replace(card.queues[0].notifications) != card.queues[0].notifications {
            let (_, chain) = card.take(0).unwrap();
            let [(address, room, true)] = chain[..] else { panic!("not one writable buffer") };
            assert!(card.take(0).is_none());
            if let Some((id, len)) = answer(room as u32) {
                for at in 0..len.min(room as u32) {
                    given.set(given.get() + 1_u8);
                    memory::store(address + u64::from(at), &given.get());
                }
                card.give_back(0, id, len);
            }
        }
        time.now()
    };
    let arena = &mut memory::arena(1 << 16);
    let seed = virtio::read_seed(&mut fabric, &function, arena, &device_and_clock);
    assert!(!fabric.look(function.address, Node::may_dma));
    seed
}

#[test]
fn a_seed_arrives_whole_or_in_pieces() {
    let expected = Ok(std::array::from_fn(|at| at as u8 + 1));
    for features in [0, EVENT_IDX] {
        assert_eq!(read(features, |room| Some((0, room))), expected);
        assert_eq!(read(features, |room| Some((0, room.min(3)))), expected);
    }
}

#[test]
fn a_dry_or_lying_device_gives_no_seed() {
    let timeout = Err(Error::Timeout("making random bytes"));
    assert_eq!(read(0, |_| None), timeout);
    assert_eq!(read(0, |room| Some((0, room / 2))), timeout);
    assert_eq!(read(0, |room| Some((0, room + 1))), Err(Error::BadQueue(0)));
    assert_eq!(read(0, |room| Some((1, room))), Err(Error::BadQueue(0)));
}
