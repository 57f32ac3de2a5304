//! Board discovery on Stingray device trees. No emulator has the chip, so this is as near as it gets.

use std::fs;
use std::path::Path;

use gimbal_board::*;
use xtask::boards::{compile_tree, stingray_sources};

const UART_0: u64 = 0x68a0_0000;
const UART_1: u64 = 0x68a1_0000;

/// Checks what every Stingray has.
fn stingray(blob: &[u8]) -> Board {
    let tree = Tree::parse(blob).unwrap();
    let console = tree.console().unwrap();
    assert_eq!((console.kind, console.registers.start), (UartKind::DesignWare, UART_1));
    assert_eq!(tree.psci(), Some(Conduit::Smc));

    let board = tree.board().unwrap();
    assert_eq!(board.family, Family::Stingray);
    assert_eq!(board.cpus, [0, 1, 0x100, 0x101, 0x200, 0x201, 0x300, 0x301]);
    assert_eq!((board.timers.physical_interrupt, board.timers.virtual_interrupt), (30, 27));
    assert_eq!(board.unused, []);
    let Gic { distributor, redistributors, its } = &board.gic;
    let gic = [distributor, &redistributors[0], its.as_ref().unwrap()].map(|it| it.start);
    assert_eq!(gic, [0x63c0_0000, 0x63e0_0000, 0x63c2_0000]);
    assert_eq!(board.rng200.as_ref().unwrap().start, 0x68b2_0000);
    let watchdog = Watchdog { registers: 0x689c_0000..0x689c_1000, hertz: Some(12_500_000) };
    assert_eq!(board.watchdog, Some(watchdog));

    // No tree mentions firmware's parts of RAM.
    let free = [0x8000_0000..0x8ad7_0000, 0x8f22_1000..0x1_0000_0000, 0x8_8040_0000..0xa_0000_0000];
    assert_eq!(board.free_memory(0..0), free);

    let nic = board.bridges.iter().find(|bridge| bridge.kind == BridgeKind::IprocPaxc).unwrap();
    assert_eq!((nic.registers.start, nic.buses.clone()), (0x6040_0000, 0..=1));
    assert_eq!((nic.windows[0].cpu, nic.windows[0].bus), (0x1000_0000, 0x1000_0000));
    assert_eq!(nic.msi_source(0x101), Some(MsiSource(0x2080)));
    board
}

#[test]
fn every_mainline_board_is_understood() {
    let files = fs::read_dir(stingray_sources().unwrap()).unwrap().map(|it| it.unwrap().path());
    let sources = files.filter(|path| path.extension().is_some_and(|it| it == "dts"));
    let models: Vec<_> = sources.map(|it| stingray(&compile_tree(&it).unwrap()).model).collect();
    assert!(models.len() >= 3 && models.iter().any(|it| it.contains("PS225")), "{models:?}");
}

#[test]
fn the_ps225s_loader_corrects_its_trees_console_and_memory() {
    let blob = compile_tree(&stingray_sources().unwrap().join("bcm958802a802x.dts")).unwrap();
    let run = |start, pages| MemoryRun { kind: 7, start, pages, attributes: 0xf };
    let blob = Tree::parse(&blob).unwrap().amended(&Handover {
        command_line: r"FS2:\Image.1 earlycon=uart8250_log,mmio32,0x68A00000 rootwait".into(),
        memory: vec![run(0x8000_0000, 0xd000), run(0x90_0000_0000, 0x40_0000)],
        ..Handover::default()
    });
    let tree = Tree::parse(&blob).unwrap();
    assert_eq!(tree.console().unwrap().registers.start, UART_0);
    let free = [0x8000_0000..0x8ad7_0000, 0x90_0000_0000..0x94_0000_0000];
    assert_eq!(tree.board().unwrap().free_memory(0..0), free);
}

#[test]
fn a_ps1100r_has_eight_ports_whose_bus_addresses_are_not_the_cpus() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/boot/ps1100r.dts");
    let mut ports = stingray(&compile_tree(&source).unwrap()).bridges;
    ports.retain(|bridge| bridge.kind == BridgeKind::IprocPaxb);
    assert_eq!(ports.len(), 8);
    for (n, port) in (0..).zip(ports) {
        assert_eq!(port.registers.start, 0x4800_0000 + n * 0x4000);
        let drives = Window {
            kind: WindowKind::Memory32,
            prefetchable: false,
            bus: 0x4000_0000,
            cpu: 0x4_7000_0000 + n * 0x8000_0000,
            size: 256 << 20,
        };
        assert!(port.windows[0].prefetchable && port.windows[1] == drives);
        let inbound: Vec<_> = port.inbound.iter().map(|it| (it.cpu, it.size >> 30)).collect();
        assert_eq!(inbound, [(0x8000_0000, 2), (0x8_0000_0000, 32), (0x80_0000_0000, 512)]);
        assert_eq!(port.msi_source(0x300), Some(MsiSource(n as u32 * 0x400 + 0x300)));
        assert_eq!(port.msi_source(0x400), None);
    }
}
