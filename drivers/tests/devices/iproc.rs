use crate::fake::fabric::{Block, EXPRESS, Node, ROOT_PORT, WIDE};
use crate::fake::iproc::{MILLISECOND, NEVER, Port};
use crate::fake::{bnxt, memory, packet};
use gimbal_drivers::bnxt::{Net, Options, is_net};
use gimbal_drivers::clock::Clock;
use gimbal_drivers::iproc::{Bridge, Error, Mapping, Maps, power, survey};
use gimbal_drivers::mmio::Registers;
use gimbal_drivers::nic::NicQueue;
use gimbal_drivers::pci::{self, Address, Cause, ConfigSpace, Hierarchy};

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;
const TRANSLATER: u64 = 0x63c3_0040;
/// Port 1's window in the vendor's device tree.
const WINDOW: Mapping = Mapping { bus: GIB, cpu: 0x4_f000_0000, size: 256 * MIB };
const MAPS: Maps = Maps { outbound: &[WINDOW], inbound: &[], msi: Some(TRANSLATER) };

fn at(bus: u8, function: u8) -> Address {
    Address { bus, device: 0, function }
}

fn drive(id: u16) -> Node {
    Node::new(0x144d, id, 0x01_08_02).bar(0, 16 << 10, WIDE)
}

fn paxb(node: Node) -> Port {
    Port::paxb(Node::bridge(ROOT_PORT, vec![node]))
}

fn start(port: &Port, maps: &Maps) -> Result<Bridge<Block, impl Clock + use<>>, Error> {
    Bridge::paxb(port.registers(), port.clock(), maps)
}

fn enumerate(port: &Port, bridge: &mut impl ConfigSpace) -> Hierarchy<Block> {
    pci::enumerate(bridge, 0..=255, &[port.window(WINDOW.cpu, WINDOW.bus, WINDOW.size)])
}

fn drives(found: &Hierarchy<Block>) -> Vec<u16> {
    found
        .functions
        .iter()
        .filter(|found| found.vendor == 0x144d)
        .map(|found| found.device)
        .collect()
}

fn payload(port: &Port, address: Address) -> u32 {
    port.model().fabric.look(address, |node| 128 << (node.config[EXPRESS + 2] >> 5 & 7))
}

#[test]
fn only_the_ports_that_have_lanes_count_as_powered() {
    let ports = |pipemux, straps| -> Vec<u64> {
        (0..8).filter(|n| power::paxb(0x4800_0000 + n * 0x4000, pipemux, straps).is_ok()).collect()
    };
    assert_eq!(ports(0xf0, !0), []);
    assert_eq!(ports(4, !0), [0, 1, 6, 7]);
    assert_eq!(ports(0xf, 3 << 19 | 1 << 23 | 1 << 18), [0, 7]);
    assert_eq!(power::paxb(0x4800_4000, 3, 0), Err(Error::Unpowered));
    assert_eq!(power::paxb(0x4800_0000, 0xf, 14 << 19), Err(Error::UnknownLanes(14)));
    assert_eq!(power::paxb(0x4802_0000, 5, 0), Err(Error::UnknownPort(0x4802_0000)));
    assert_eq!([0x1f, 0x7].map(power::paxc), [Ok(()), Err(Error::Unpowered)]);
}

#[test]
fn drives_behind_a_switch_are_reached_through_the_windows() {
    let small = drive(3).with(|node| node.config[EXPRESS + 1] = 1);
    let port = paxb(Node::switch(vec![drive(1), drive(2), small]));
    let found = enumerate(&port, &mut start(&port, &MAPS).unwrap());
    assert_eq!((drives(&found), found.problems.len()), (vec![1, 2, 3], 0));
    let bars = || {
        found.functions.iter().filter_map(|function| Some((function, function.bars[0].as_ref()?)))
    };
    bars().for_each(|(function, bar)| bar.write32(0, function.device.into()));
    assert!(bars().all(|(function, bar)| bar.read32(0) == function.device.into()));
    assert!(found.functions.iter().all(|function| payload(&port, function.address) == 256));

    let model = port.model();
    assert_eq!(model.registers[&0xf40] & 1, 1);
    for ram in [2 * GIB, 4 * GIB - 1, 0x8_8000_0000, 0xf_ffff_ffff, 0x90_0000_1234, 0xff_ffff_ffff]
    {
        assert_eq!(model.inbound(ram), Some((ram, true)));
    }
    assert_eq!(model.inbound(TRANSLATER), Some((TRANSLATER, false)));
    assert_eq!([0, 0x6890_0000, 4 * GIB].map(|bus| model.inbound(bus)), [None; 3]);
    assert_eq!(
        [0x4_7000_0000, WINDOW.cpu - 1, 0x5_0000_0000].map(|cpu| model.outbound(cpu)),
        [None; 3]
    );
}

#[test]
fn ranges_are_split_or_widened_to_fit_the_windows() {
    let prefetchable = Mapping { bus: 16 * GIB, cpu: 16 * GIB, size: 1792 * MIB };
    let tiny = Mapping { bus: GIB + MIB, cpu: 0x5000_0000 + MIB, size: MIB };
    for outbound in [&[prefetchable, WINDOW][..], &[tiny]] {
        let (port, inbound) = (paxb(drive(1)), [Mapping { bus: 2 * GIB, cpu: 2 * GIB, size: GIB }]);
        start(&port, &Maps { outbound, inbound: &inbound, msi: None }).unwrap();
        for Mapping { bus, cpu, size } in outbound {
            let mut offsets = (0..*size).step_by(64 << 20).chain([size - 1]);
            assert!(
                offsets.all(|offset| port.model().outbound(cpu + offset) == Some(bus + offset))
            );
        }
        let reached =
            [3 * GIB - 1, 3 * GIB, TRANSLATER].map(|bus| port.model().inbound(bus).is_some());
        assert_eq!(reached, [true, false, false]);
    }
}

#[test]
fn a_range_that_covers_the_interrupt_address_is_not_doubled() {
    for size in [32 << 10, 8 * MIB] {
        let (port, start_at) = (paxb(drive(1)), TRANSLATER & !(size - 1));
        start(&port, &Maps { inbound: &[Mapping { bus: start_at, cpu: start_at, size }], ..MAPS })
            .unwrap();
        assert_eq!(port.model().inbound(TRANSLATER).unwrap().0, TRANSLATER);
    }
}

#[test]
fn a_range_that_no_window_fits_is_named() {
    let mapping = |bus, cpu, size| Mapping { bus, cpu, size };
    let failure = |maps| start(&paxb(drive(1)), &maps).err();
    let outbound = [mapping(MIB, 0, GIB), mapping(0, 0, 4 * GIB), mapping(0, !0, 2)];
    for bad in outbound.chunks(1) {
        assert_eq!(failure(Maps { outbound: bad, ..MAPS }), Some(Error::Outbound(bad[0])));
    }
    let inbound = [
        mapping(0, 2 * GIB, GIB),
        mapping(GIB, GIB, 2 * GIB),
        mapping(0, 0, 3 * GIB),
        mapping(0, 0, 0),
    ];
    for bad in inbound.chunks(1) {
        assert_eq!(failure(Maps { inbound: bad, ..MAPS }), Some(Error::Inbound(bad[0])));
    }
}

#[test]
fn a_port_that_does_not_come_up_says_why() {
    let root = || Node::bridge(ROOT_PORT, vec![]);
    for (root, phy_after, data_link_after, lanes, error) in [
        (root(), NEVER, NEVER, 0, Error::NoLink),
        (root(), 0, NEVER, 4, Error::NoDataLink),
        (root(), 0, 900 * MILLISECOND, 0, Error::NoLanes),
        (drive(1), 0, 0, 8, Error::NotRootPort),
    ] {
        let port = Port::paxb(root);
        let mut model = port.model();
        (model.phy_after, model.data_link_after, model.lanes) = (phy_after, data_link_after, lanes);
        drop(model);
        assert_eq!(start(&port, &MAPS).err(), Some(error));
        // A link that comes up is followed by a second for those behind a switch.
        let limit = if data_link_after == NEVER { 1200 } else { 2200 };
        assert!(port.model().now < limit * MILLISECOND);
    }
}

#[test]
fn retries_are_waited_out_once_and_told_from_data() {
    let lookalike = drive(4).with(|node| node.config[0x2c / 4] = 0xffff_0001);
    let port = paxb(Node::switch(vec![drive(1), drive(2), drive(3), lookalike]));
    port.model().slow = vec![(at(3, 0), 900 * MILLISECOND), (at(4, 0), NEVER), (at(5, 0), NEVER)];
    let mut bridge = start(&port, &MAPS).unwrap();
    let found = enumerate(&port, &mut bridge);
    assert_eq!(drives(&found), [1, 4]);
    let problems =
        Vec::from_iter(found.problems.iter().map(|problem| (problem.address, problem.cause)));
    assert_eq!(problems, [(at(4, 0), Cause::NotReady), (at(5, 0), Cause::NotReady)]);
    assert_eq!([6, 5].map(|bus| bridge.read(at(bus, 0), 0x2c)), [0xffff_0001, u32::MAX]);
    assert!(port.model().now < 5200 * MILLISECOND);
}

#[test]
fn a_link_lost_during_enumeration_is_not_touched_again() {
    let mut counts = Vec::new();
    for lifetime in (1..400).step_by(7) {
        let port = paxb(Node::switch(vec![drive(1), drive(2)]));
        port.model().lifetime = lifetime;
        counts.push(drives(&enumerate(&port, &mut start(&port, &MAPS).unwrap())).len());
    }
    counts.dedup();
    assert_eq!(counts, [0, 1, 2]);
}

#[test]
fn the_survey_of_a_paxb_only_reads() {
    let port = paxb(drive(1));
    let lines = Vec::from_iter(survey::paxb(&port.registers()).map(|reading| reading.to_string()));
    assert_eq!((port.model().writes, lines.len()), (0, 1 + 8 + 5 + 33));
    for line in
        ["link status at 0xf0c: 0x0", "OARR at 0xd20: 0x470000001", "IMAP at 0xea8: 0x740000ff0"]
    {
        assert!(lines.contains(&line.into()), "{line}");
    }
}

#[test]
fn the_on_chip_nic_works_beside_functions_that_must_not_be_written() {
    for (root, steers) in [(0xd750, true), (0xd804, false)] {
        let card = Default::default();
        let unconfigured =
            |function| Node::new(0x14e4, 0x168e, 0x02_00_00).bar(0, 4096, 0).at(0, function);
        let nic = bnxt::node(&card, 8).with(|node| node.config[3] = 1 << 23);
        let port = Port::paxc(root, vec![nic, unconfigured(1), unconfigured(7)]);
        assert_eq!(
            (survey::paxc(port.registers(), port.clock()).len(), port.model().writes),
            (1, 0)
        );

        let mut bridge = Bridge::paxc(port.registers(), port.clock(), Some(TRANSLATER)).unwrap();
        let found =
            pci::enumerate(&mut bridge, 0..=1, &[port.window(0x1000_0000, 0x1000_0000, 512 * MIB)]);
        let [_, function] = &found.functions[..] else { panic!("not a root port and one NIC") };
        assert!(is_net(function) && found.problems.is_empty());
        assert_eq!([at(0, 0), at(1, 0)].map(|address| payload(&port, address)), [512; 2]);
        bridge.write(at(1, 1), 0x10, !0);
        let steering =
            [0x050, 0x074, 0x07c, 0x080, 0x09c].map(|offset| port.model().registers[&offset]);
        assert_eq!(steering, if steers { [1, 0x3_1e18, 0x18f0_c010, 0, 1] } else { [0; 5] });
        let functions = survey::paxc(port.registers(), port.clock());
        assert_eq!(functions[3].to_string(), "01:00.7 14e4:168e (unconfigured, left alone)");

        let mut arena = memory::arena(1 << 20);
        let net =
            Net::start(&mut bridge, function, &Options::default(), &mut arena, &bnxt::clock(&card));
        let queue = &mut net.unwrap().queues[0];
        queue.post(arena.buffer(2048, 64).unwrap());
        queue.flush();
        assert!(card.borrow_mut().deliver(&packet::tcp_frame(bnxt::ADDRESS, 4420, b"data")));
        assert_eq!(queue.receive().unwrap().len, 70);
    }
}
