//! IO commands on a whole drive.

use crate::rig::{DRIVE_BYTES, Rig, deallocate, pattern, read, write};
use gimbal_roster::label_guard::{DISGUISE, MAGIC};
use gimbal_target::{Order, Survey};
use gimbal_wire::{ALL_NAMESPACES, Command, Status, io};

#[test]
fn bad_commands_get_their_status_and_never_reach_the_drive() {
    let mut rig = Rig::open();
    let (_, io) = rig.host("a");
    rig.read(io, 1, 4 << 20, 512).unwrap();
    rig.seen.clear();
    for (command, len, status) in [
        (read(2, 0, 512), 512, Status::INVALID_NAMESPACE),
        (read(0, 0, 512), 512, Status::INVALID_NAMESPACE),
        (read(u32::MAX - 1, 0, 512), 512, Status::INVALID_NAMESPACE),
        (read(1, DRIVE_BYTES - 512, 1024), 1024, Status::LBA_OUT_OF_RANGE),
        (Command::blocks(io::READ, 1, u64::MAX, 2), 1024, Status::LBA_OUT_OF_RANGE),
        (Command::blocks(io::WRITE_ZEROES, 1, u64::MAX, 2), 0, Status::LBA_OUT_OF_RANGE),
        (read(1, 4 << 20, 131_584), 131_584, Status::INVALID_FIELD),
        (read(1, 4 << 20, 1024), 512, Status::SGL_LENGTH),
        (Command { flags: 1, ..read(1, 0, 512) }, 512, Status::INVALID_FIELD),
        (Command::new(0x05, 1), 0, Status::INVALID_OPCODE),
    ] {
        assert_eq!(rig.fetch(io, command, len), Err(status), "{command:?}");
    }
    let (command, ranges) = deallocate(1, &[(0, 1), (u64::MAX, 2)]);
    assert_eq!(rig.run(io, command, &ranges, 0), Err(Status::LBA_OUT_OF_RANGE));
    assert_eq!(rig.seen, []);
}

#[test]
fn the_drive_gets_fua_and_nothing_that_was_not_checked() {
    let mut rig = Rig::open();
    let (_, io) = rig.host("a");
    let clean = Command { cdw12: io::FUA, ..write(1, 4 << 20, 512) };
    let dirty = Command {
        mptr: 0x1000,
        cdw12: io::FUA | 0x3cf0_0000,
        cdw13: 0xffff_ffff,
        cdw14: 1,
        ..clean
    };
    let (result, _) = rig.run(io, dirty, &[1; 512], 0).unwrap();
    assert_eq!(rig.seen, [clean]);
    assert_eq!(result as u32, 0, "only dword 1 carries the credit");
}

#[test]
fn flush_zeroes_and_deallocate_do_their_work() {
    let mut rig = Rig::open();
    let (_, io) = rig.host("a");
    rig.media.fill(1);
    rig.simple(io, Command::blocks(io::WRITE_ZEROES, 1, 2, 4096)).unwrap();
    let (command, ranges) = deallocate(1, &[(8000, 3), (9000, 0), (6000, 1)]);
    rig.run(io, command, &ranges, 0).unwrap();
    let zeroed =
        |lba: usize| (2..4098).contains(&lba) || (8000..8003).contains(&lba) || lba == 6000;
    assert!(
        rig.media.chunks(512).enumerate().all(|(lba, block)| block[0] == u8::from(!zeroed(lba)))
    );

    rig.seen.clear();
    for nsid in [1, ALL_NAMESPACES] {
        rig.simple(io, Command::new(io::FLUSH, nsid)).unwrap();
    }
    assert_eq!(rig.seen, [Command::new(io::FLUSH, 1); 2]);
}

#[test]
fn a_media_error_passes_through_without_data_and_is_counted() {
    let mut rig = Rig::open();
    let (_, io) = rig.host("a");
    rig.write(io, 1, 4 << 20, &[1; 1024]).unwrap();
    rig.verdict = Status::UNRECOVERED_READ;
    rig.start(io, read(1, 4 << 20, 512), &[], 512);
    let (completion, data) = rig.reply(io).unwrap();
    assert_eq!((completion.status(), data.len()), (Status::UNRECOVERED_READ, 0));

    let mut survey = Survey::default();
    while !rig.target.survey(&mut survey) {}
    let total = &survey.stats.total;
    assert_eq!((total.write.commands(), total.write.bytes, total.errors), (1, 1024, 1));
    assert_eq!(survey.stats.tenants[0].counters, *total);
}

#[test]
fn a_tenant_cannot_write_a_label_but_reads_back_what_it_wrote() {
    let mut rig = Rig::open();
    let (_, io) = rig.host("a");
    // Leaves the queue with a route that must not cover the guarded blocks.
    rig.read(io, 1, 4 << 20, 512).unwrap();
    let mut data = pattern(3, 16_384);
    data[512..528].copy_from_slice(&MAGIC);
    let offset = (1 << 20) - 512;
    rig.write(io, 1, offset, &data).unwrap();
    assert_eq!(rig.media[1 << 20..][..16], DISGUISE);
    assert_eq!(rig.read(io, 1, offset, data.len()).unwrap(), data);
    data[512..528].copy_from_slice(&DISGUISE);
    assert_eq!(rig.write(io, 1, offset, &data), Err(Status::ACCESS_DENIED));
}

#[test]
fn the_targets_own_orders_reach_the_drive_unguarded() {
    let mut rig = Rig::open();
    let mut obey = |order| {
        rig.target.order(7, order);
        let outcome = std::iter::repeat_with(|| (rig.settle(), rig.target.next_outcome()).1)
            .take(5)
            .flatten()
            .next();
        outcome.map(|(tag, outcome)| (tag, outcome.unwrap())).unwrap()
    };
    let label = MAGIC.repeat(512);
    assert_eq!(obey(Order::Write { offset: 0, data: label.clone() }), (7, vec![]));
    assert_eq!(obey(Order::Zero { offset: 4096, len: 4096 }), (7, vec![]));
    assert_eq!(obey(Order::Flush), (7, vec![]));
    assert_eq!(obey(Order::Read { offset: 0, len: 8192 }).1, [&label[..4096], &[0; 4096]].concat());
    assert_eq!(obey(Order::Smart).1, [crate::rig::SMART_BYTE; 512]);
    assert_eq!(rig.media[..16], MAGIC);
}
