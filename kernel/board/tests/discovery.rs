//! Discovery on a tree with the features that QEMU's lacks, and on damaged copies of it.

use dtoolkit::memreserve::MemoryReservation;
use dtoolkit::model::{DeviceTree, DeviceTreeNode, DeviceTreeProperty};
use gimbal_board::*;
use rand::{Rng, SeedableRng, rngs::SmallRng};
use std::ops::Range;

/// A machine with banks above 4 GiB, sparse CPU ids, and devices behind two translating buses.
struct Source(DeviceTree);

impl Source {
    fn new() -> Self {
        let mut it = Self(DeviceTree::new());
        it.0.memory_reservations.push(MemoryReservation::new(0x8f00_0000, 0x10_0800));
        it.at("/").bus(2, 2).text("model", "Test board");
        it.at("/aliases").text("serial1", "/soc/apb/uart@1000");
        it.at("/chosen")
            .text("stdout-path", "serial1:115200n8")
            .text("bootargs", "quiet")
            .cells("rng-seed", &[0x0102_0304])
            .cells("kaslr-seed", &[0, 5])
            .cells("linux,initrd-start", &[0x9000_0010])
            .cells("linux,initrd-end", &[0, 0x9000_0020]);
        it.at("/psci").text("compatible", "arm,psci-0.2").text("method", "smc");
        it.at("/memory@80000000")
            .text("device_type", "memory")
            .cells("reg", &[8, 0x8000_0000, 1, 0, 0, 0x8000_0000, 0, 0x8000_0000, 9, 0, 0, 0]);
        it.at("/secram")
            .text("device_type", "memory")
            .text("status", "disabled")
            .cells("reg", &[1]);
        it.at("/reserved-memory").bus(2, 2).cells("ranges", &[]);
        it.at("/reserved-memory/smmu").cells("reg", &[8, 0x8000_0000, 0, 0x40_0000]);
        it.at("/reserved-memory/pool").cells("size", &[0, 0x1000]);
        it.at("/a-node-whose-name-is-longer-than-allowed@0")
            .cells("#pinctrl-single,gpio-range-cells", &[3]);
        it.at("/cpus").bus(2, 0);
        it.at("/cpus/cpu-map");
        for id in [0, 1, 0x100, 0x101] {
            it.at(&format!("/cpus/cpu@{id:x}")).text("device_type", "cpu").cells("reg", &[0, id]);
        }
        it.at("/timer")
            .text("compatible", "arm,armv8-timer")
            .cells("interrupts", &[1, 13, 4, 1, 14, 4, 1, 11, 4, 1, 10, 4]);
        it.at("/soc").bus(1, 1).cells("ranges", &[0, 0, 0x6000_0000, 0x1000_0000]);
        it.at("/soc/apb").bus(1, 1).cells("ranges", &[0x8000, 0, 0x1000, 0, 0x8a0_0000, 0x8000]);
        it.at("/soc/apb/uart@1000")
            .text("compatible", "vendor,uart\0arm,pl011")
            .cells("reg", &[0x1000, 0x1000]);
        it.at("/soc/gic")
            .bus(1, 1)
            .text("compatible", "arm,gic-v3")
            .cells("ranges", &[])
            .cells("reg", &[0x3c0_0000, 0x1_0000, 0x3e0_0000, 0x10_0000, 0x100_0000, 0x2000]);
        it.at("/soc/gic/its")
            .text("compatible", "arm,gic-v3-its")
            .cells("phandle", &[7])
            .cells("reg", &[0x3c2_0000, 0x2_0000]);
        it.at("/pcie@0")
            .bus(3, 2)
            .text("compatible", "pci-host-ecam-generic")
            .cells("reg", &[0x40, 0, 0, 0x40_0000])
            .cells("bus-range", &[2, 255])
            .cells("ranges", &[0x4300_0000, 0, 0x2000_0000, 4, 0, 0, 0x8000_0000])
            .cells("msi-map", &[0, 9, 0, 0x200, 0x200, 7, 0x1_0000, 0x100])
            .cells("msi-map-mask", &[0xfff8]);
        it.at("/pcie@1").text("compatible", "pci-host-ecam-generic").text("status", "disabled");
        it
    }

    /// The node at `path`, made if need be.
    fn at(&mut self, path: &str) -> Node<'_> {
        let mut node = &mut self.0.root;
        for name in path.split('/').filter(|name| !name.is_empty()) {
            if node.child_mut(name).is_none() {
                node.add_child(DeviceTreeNode::new_unchecked(name));
            }
            node = node.child_mut(name).unwrap();
        }
        Node(node)
    }

    fn board(&self) -> Result<Board, Error> {
        Tree::parse(&self.0.to_dtb())?.board()
    }
}

struct Node<'a>(&'a mut DeviceTreeNode);

impl Node<'_> {
    fn bytes(self, name: &str, value: &[u8]) -> Self {
        self.0.add_property(DeviceTreeProperty::new_unchecked(name, value));
        self
    }

    fn text(self, name: &str, value: &str) -> Self {
        self.bytes(name, format!("{value}\0").as_bytes())
    }

    fn cells(self, name: &str, cells: &[u32]) -> Self {
        self.bytes(name, &cells.iter().flat_map(|cell| cell.to_be_bytes()).collect::<Vec<_>>())
    }

    fn bus(self, address: u32, size: u32) -> Self {
        self.cells("#address-cells", &[address]).cells("#size-cells", &[size])
    }
}

const IMAGE: Range<u64> = 0x8020_0000..0x8100_0000;

#[test]
fn describes_the_machine_in_cpu_addresses() {
    let blob = Source::new().0.to_dtb();
    let tree = Tree::parse(&blob).unwrap();
    assert_eq!(
        tree.console(),
        Some(Console { kind: UartKind::Pl011, registers: 0x68a0_1000..0x68a0_2000 })
    );
    assert_eq!(tree.psci(), Some(Conduit::Smc));
    let window = Window {
        kind: WindowKind::Memory64,
        prefetchable: true,
        bus: 0x2000_0000,
        cpu: 0x4_0000_0000,
        size: 0x8000_0000,
    };
    let expected = Board {
        model: "Test board".into(),
        family: Family::Other,
        memory: vec![0x8_8000_0000..0x9_8000_0000, 0x8000_0000..0x1_0000_0000],
        reserved: vec![0x8_8000_0000..0x8_8040_0000, 0x8f00_0000..0x8f10_0800],
        cpus: vec![0, 1, 0x100, 0x101],
        gic: Gic {
            distributor: 0x63c0_0000..0x63c1_0000,
            redistributors: std::iter::once(0x63e0_0000..0x63f0_0000).collect(),
            its: Some(0x63c2_0000..0x63c4_0000),
        },
        timers: Timers { physical_interrupt: 30, virtual_interrupt: 27 },
        initrd: Some(0x9000_0010..0x9000_0020),
        entropy: vec![1, 2, 3, 4, 0, 0, 0, 0, 0, 0, 0, 5],
        command_line: "quiet".into(),
        bridges: vec![Bridge {
            kind: BridgeKind::Ecam,
            registers: 0x40_0000_0000..0x40_0040_0000,
            // The ECAM has room for four.
            buses: 2..=5,
            windows: vec![window],
            inbound: vec![],
            msi_map: vec![MsiRange { requester: 0x200, devices: 0x1_0000..0x1_0100 }],
            msi_mask: 0xfff8,
        }],
        unused: vec![],
        rng200: None,
        watchdog: None,
        uefi_memory: vec![],
        boot_count: None,
    };
    assert_eq!(tree.board(), Ok(expected));
}

#[test]
fn a_bridge_knows_its_requesters_and_addresses() {
    let bridge = &Source::new().board().unwrap().bridges[0];
    assert_eq!(bridge.msi_source(0x20b), Some(MsiSource(0x1_0008)));
    assert_eq!([0x1ff, 0x300].map(|requester| bridge.msi_source(requester)), [None, None]);
    assert!(bridge.decodes(&bridge.registers) && bridge.decodes(&(0x4_7fff_f000..0x4_8000_0000)));
    assert!(!bridge.decodes(&(0x4_7fff_f000..0x4_8000_0001)));
}

#[test]
fn free_memory_is_whole_pages_that_nobody_else_has() {
    let mut board = Source::new().board().unwrap();
    board.memory.extend([0xf000_0000..0x1_1000_0000, 0..0x3000]);
    let expected = [
        0x1000..0x3000,
        0x8000_0000..0x8020_0000,
        0x8100_0000..0x8f00_0000,
        0x8f10_1000..0x9000_0000,
        0x9000_1000..0x1_1000_0000,
        0x8_8040_0000..0x9_8000_0000,
    ];
    assert_eq!(board.free_memory(IMAGE), expected);
    assert!(board.is_ram(&(0xe000_0000..0x1_1000_0000)) && !board.is_ram(&(0x2000..0x3001)));
}

#[test]
fn what_uefi_knows_replaces_what_the_tree_says() {
    const WRITE_BACK: u64 = 0xf;
    let runs = [
        (7, 0x8000_0000, WRITE_BACK),
        (4, 0x8010_0000, WRITE_BACK),
        (6, 0x8020_0000, WRITE_BACK),
        (9, 0x8030_0000, WRITE_BACK),
        (7, 0x8040_0000, 1),
        (7, 0x8050_0000, WRITE_BACK | 1 << 18),
        (4, 0x8060_0000, WRITE_BACK | 1 << 63),
        (2, 0x90_0000_0000, WRITE_BACK),
        (7, u64::MAX - 0xfff, WRITE_BACK),
    ];
    let run = |(kind, start, attributes)| MemoryRun { kind, start, pages: 256, attributes };
    let mut handover = Handover { memory: runs.map(run).into(), ..Handover::default() };
    let blob = Source::new().0.to_dtb();
    let amended = |it: &_| Tree::parse(&Tree::parse(&blob).unwrap().amended(it)).unwrap().board();

    let board = amended(&handover).unwrap();
    assert_eq!(
        board.free_memory(IMAGE),
        [0x8000_0000..0x8020_0000, 0x90_0000_0000..0x90_0010_0000]
    );
    assert_eq!((board.initrd, &*board.command_line), (None, "quiet"));
    assert_eq!(board.uefi_memory, handover.memory);

    handover.command_line = "Image.2 verbose".into();
    handover.initrd = Some(0x8000_0000..0x8000_0007);
    handover.entropy = vec![9];
    handover.boot_count = Some(BootCount { count: 2, limit: 5 });
    let board = amended(&handover).unwrap();
    assert_eq!((board.initrd, board.command_line), (handover.initrd, handover.command_line));
    assert_eq!(
        (&board.entropy[..5], board.boot_count),
        (&[1, 2, 3, 4, 9][..], handover.boot_count)
    );
}

#[test]
fn earlycon_names_the_console_only_if_it_can_be_a_16550() {
    let console = |word: &str| {
        let mut source = Source::new();
        source.at("/chosen").text("bootargs", &format!("Image earlycon={word} quiet"));
        Tree::parse(&source.0.to_dtb()).unwrap().console().unwrap()
    };
    let named = Console { kind: UartKind::DesignWare, registers: 0x68a0_0000..0x68a0_0100 };
    assert_eq!(console("uart8250,mmio32,0x68A00000,115200n8"), named);
    for address in ["0x80000000", "0x68a00002", "0x0", "0xffffffffffffff00", "0xz", ""] {
        assert_eq!(console(&format!("uart8250,mmio32,{address}")).kind, UartKind::Pl011);
    }
    assert_eq!(console("uart8250,mmio,0x68a00000").kind, UartKind::Pl011);
}

#[test]
fn an_error_names_the_node_and_property() {
    let cases: [(&str, &str, &[u32]); 7] = [
        ("memory@80000000", "reg", &[0, 0x8000_0000, 0]),
        ("memory@80000000", "reg", &[0xffff, 0xffff_0000, 1, 0]),
        ("cpus/cpu@1", "reg", &[0, 0]),
        ("chosen", "linux,initrd-end", &[0]),
        ("timer", "interrupts", &[1, 13, 4, 1, 14, 4, 1, 16, 4]),
        ("soc/gic", "reg", &[0x3c0_0000, 0x1_0000]),
        ("soc/gic/its", "reg", &[0x1000_0000, 0x2_0000]),
    ];
    for (path, property, cells) in cases {
        let mut source = Source::new();
        source.at(path).cells(property, cells);
        let node = path.rsplit('/').next().unwrap().into();
        assert_eq!(source.board(), Err(Error::Property { node, property }));
    }
}

#[test]
fn a_malformed_bridge_costs_only_itself() {
    let sound = Source::new().board().unwrap().bridges;
    let cases: [(&str, &[u32]); 6] = [
        ("bus-range", &[3, 2]),
        ("ranges", &[0, 0, 0, 4, 0, 0, 0x1000]),
        ("ranges", &[0x200_0000, 0, 0, 0, 0x8000_0000, 0, 0x1000]),
        ("reg", &[0x50]),
        ("reg", &[0, 0x8000_0000, 0, 0x10_0000]),
        ("msi-map", &[0, 7]),
    ];
    for (property, cells) in cases {
        let mut source = Source::new();
        let bridge = source.at("/pcie@1").text("status", "okay").bus(3, 2);
        bridge.cells("reg", &[0x50, 0, 0, 0x10_0000]).cells(property, cells);
        let board = source.board().unwrap();
        assert_eq!(board.unused, [Error::Property { node: "pcie@1".into(), property }]);
        assert_eq!(board.bridges, sound);
    }
}

#[test]
fn a_missing_part_or_endless_nesting_is_an_error() {
    for path in ["memory@80000000", "cpus", "soc", "timer"] {
        let mut source = Source::new();
        source.at(path).text("status", "disabled");
        assert!(matches!(source.board(), Err(Error::Missing(_))), "{path}");
    }
    let mut source = Source::new();
    source.at(&"/a".repeat(40));
    assert_eq!(source.board(), Err(Error::TooDeep));
}

#[test]
fn damage_never_panics_or_frees_what_is_taken() {
    let intact = Source::new().0.to_dtb();
    let mut rng = SmallRng::seed_from_u64(1);
    let mut accepted = 0;
    for _ in 0..3_000 {
        let mut blob = intact.clone();
        for _ in 0..rng.random_range(1..3) {
            let word = [0, 1, 2, 3, 4, 9, u32::MAX, rng.random()][rng.random_range(0..8)];
            let at = rng.random_range(0..blob.len() / 4) * 4;
            blob[at..at + 4].copy_from_slice(&word.to_be_bytes());
        }
        let Ok(tree) = Tree::parse(&blob) else { continue };
        let _ = (tree.console(), tree.psci(), tree.to_string(), tree.amended(&Handover::default()));
        let Ok(board) = tree.board() else { continue };
        accepted += 1;
        for run in board.free_memory(IMAGE) {
            let mut taken = board.reserved.iter().chain(&board.initrd).chain([&IMAGE]);
            assert!(board.is_ram(&run) && !taken.any(|range| overlap(range, &run)));
        }
    }
    assert!((100..2_900).contains(&accepted), "{accepted}");
}
