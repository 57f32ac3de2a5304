use crate::fake::fabric::*;
use crate::fake::message;
use gimbal_drivers::mmio::Registers;
use gimbal_drivers::pci::{self, Address, Cause, Hierarchy};

const VENDOR: u16 = 0x1234;

fn endpoint(id: u16) -> Node {
    Node::new(VENDOR, id, 0x01_08_02).bar(0, 16 << 10, WIDE)
}

fn port(device: u8, node: Node) -> Node {
    Node::bridge(ROOT_PORT, vec![node]).at(device, 0)
}

/// The endpoints in order, having checked that each BAR reaches its own function.
fn endpoints(fabric: &Fabric, found: &Hierarchy<Block>) -> Vec<(u16, String)> {
    for (mark, function) in (1..).zip(&found.functions) {
        for bar in function.bars.iter().flatten() {
            bar.write32(0, mark);
            assert_eq!(bar.read32(4092), mark);
        }
    }
    let ours = (1..).zip(&found.functions).filter(|(_, function)| function.vendor == VENDOR);
    ours.map(|(mark, function)| {
        assert_eq!(function.bars[0].as_ref().unwrap().read32(0), mark);
        assert!(!fabric.look(function.address, Node::may_dma));
        (function.device, function.address.to_string())
    })
    .collect()
}

fn causes(found: &Hierarchy<Block>) -> Vec<Cause> {
    found.problems.iter().map(|problem| problem.cause).collect()
}

#[test]
fn nested_switches_are_walked_depth_first() {
    let inner = Node::switch(vec![endpoint(2), endpoint(3).bar(4, 8 << 20, WIDE | PREFETCHABLE)]);
    let mut fabric = Fabric::new(vec![
        Node::new(0x1b36, 8, 0x06_00_00),
        port(1, Node::switch(vec![endpoint(1), inner, endpoint(4)])).bar(0, 4096, 0),
        Node::bridge(ROOT_PORT, vec![]).at(2, 0),
        endpoint(5).at(3, 0).bar(2, 32, IO).with(|node| node.config[3] = 1 << 23),
        endpoint(6).at(3, 5).bar(3, 2 << 20, 0),
        port(31, endpoint(7)),
    ]);
    let found = fabric.enumerate();
    assert_eq!(causes(&found), []);
    let places = ["03:00.0", "06:00.0", "07:00.0", "08:00.0", "00:03.0", "00:03.5", "0a:00.0"];
    assert_eq!(endpoints(&fabric, &found), Vec::from_iter((1..).zip(places.map(String::from))));
    assert_eq!(Address { bus: 7, device: 3, function: 5 }.requester_id(), 0x071d);
}

#[test]
fn a_prefetchable_bar_goes_high_only_if_every_bridge_reaches_there() {
    let card = |id| endpoint(id).bar(4, 1 << 20, WIDE | PREFETCHABLE);
    let narrow = port(1, Node::switch(vec![card(2)]))
        .with(|node| (node.config[9], node.writable[10], node.writable[11]) = (0, 0, 0));
    let mut fabric = Fabric::new(vec![port(0, card(1)), narrow]);
    let found = fabric.enumerate();
    assert_eq!(endpoints(&fabric, &found).len(), 2);
    let cards = found.functions.iter().filter(|function| function.vendor == VENDOR);
    let tops = cards.map(|card| fabric.look(card.address, |node| node.bar_address(4) >> 32));
    assert_eq!(Vec::from_iter(tops), [4, 0]);
}

#[test]
fn a_function_that_cannot_be_set_up_does_not_stop_the_rest() {
    // Its first BAR takes the whole window, which must be given back when the second fails.
    let greedy = endpoint(1).bar(2, 256 << 20, 0);
    let mut fabric = Fabric::new(vec![
        port(0, greedy),
        port(1, endpoint(2).bar(2, 1 << 63, WIDE | PREFETCHABLE)),
        port(2, endpoint(3).bar(5, 4096, WIDE)),
        port(3, Node::new(1, 0xffff, 0)),
        port(4, endpoint(4).with(|node| node.config[3] = 2 << 16)),
        port(5, endpoint(5)),
    ]);
    let found = fabric.enumerate();
    let no_room = |bar, size| Cause::NoRoom { bar, size };
    assert_eq!(
        causes(&found),
        [
            no_room(0, 16 << 10),
            no_room(2, 1 << 63),
            Cause::BadBar(5),
            Cause::NotReady,
            Cause::UnknownHeader(2)
        ]
    );
    assert_eq!(endpoints(&fabric, &found), [(5, "06:00.0".into())]);
    assert_eq!(fabric.look(found.problems[0].address, |node| node.config[1] & 7), 0);
}

#[test]
fn bus_numbers_and_depth_are_bounded() {
    let mut fabric = Fabric::new((0..3).map(|at| port(at, endpoint(at.into()))).collect());
    let windows = [fabric.window(0, 16 << 20, false)];
    let found = pci::enumerate(&mut fabric, 0..=2, &windows);
    assert_eq!((endpoints(&fabric, &found).len(), causes(&found)), (2, vec![Cause::NoBus]));

    let chain = (0..20).fold(endpoint(1), |node, _| Node::switch(vec![node]));
    assert_eq!(causes(&Fabric::new(vec![port(0, chain)]).enumerate()), [Cause::TooDeep]);
}

#[test]
fn the_weakest_function_behind_a_root_port_sets_its_payload_size() {
    let weak = endpoint(2).with(|node| node.config[EXPRESS + 1] = 1);
    let mut fabric =
        Fabric::new(vec![port(0, Node::switch(vec![endpoint(1), weak])), port(1, endpoint(3))]);
    let controls = fabric.enumerate().functions.into_iter();
    let controls =
        controls.map(|function| fabric.look(function.address, |node| node.config[EXPRESS + 2]));
    // No Snoop is off, and the other bits are as they were.
    assert_eq!(Vec::from_iter(controls), [[0x2030; 6].as_slice(), &[0x2050; 2]].concat());
}

#[test]
fn a_capability_list_that_loops_ends() {
    let (_, function) =
        Fabric::plug(endpoint(1).msix(1).with(|node| node.config[EXPRESS] |= 0x50 << 8));
    assert_eq!(Vec::from_iter(function.capabilities.iter().map(|found| found.id)), [0x11, 0x10]);
}

#[test]
fn vectors_get_their_messages_and_the_rest_are_masked() {
    let node = endpoint(1).msix(2).with(|node| node.msix_table[7] = 0xab00);
    let (mut fabric, function) = Fabric::plug(node);
    assert_eq!(function.start(&mut fabric, &[message(9)]), 1);
    fabric.look(function.address, |node| {
        assert_eq!(node.msix_table, [0x0809_0040, 1, 9, 0, 0, 0, 0, 0xab01]);
        assert!(node.config[MSIX] >> 30 == 2 && node.may_dma());
    });
    assert_eq!(function.start(&mut fabric, &[message(9); 3]), 2);
}

#[test]
fn a_vector_table_outside_its_bar_is_not_used() {
    for place in [0x1000 | 2, 1, 7] {
        let (mut fabric, function) = Fabric::plug(endpoint(1).msix(4).with(|node| {
            node.config[MSIX] |= 1 << 31;
            node.config[MSIX + 1] = place;
        }));
        assert_eq!(function.start(&mut fabric, &[message(0)]), 0);
        assert_eq!(fabric.look(function.address, |node| node.config[MSIX] >> 31), 0);
    }
}

#[test]
fn ecam_counts_buses_from_its_first() {
    use pci::ConfigSpace;
    struct Echo;
    impl Device for Echo {
        fn read(&mut self, offset: usize, _: usize) -> u64 {
            offset as u64
        }
        fn write(&mut self, offset: usize, _: usize, value: u64, _: bool) {
            assert_eq!(offset as u64, value);
        }
    }
    let echo = std::rc::Rc::new(std::cell::RefCell::new(Echo));
    let (_, function) = Fabric::plug(Node::new(VENDOR, 0, 0).bar(0, 2 << 20, 0).backed_by(echo));
    let mut ecam = pci::Ecam::new(function.bars[0].clone().unwrap(), 4..=9);
    let at = |bus| Address { bus, device: 2, function: 3 };
    ecam.write(at(5), 0x10, 0x11_3010);
    assert_eq!([3, 4, 5, 6].map(|bus| ecam.read(at(bus), 0xffc)), [!0, 0x1_3ffc, 0x11_3ffc, !0]);
}
