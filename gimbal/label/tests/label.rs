//! The format, and the allocator. Power cuts and hostile labels are among the manager's tests,
//! where they meet every kind of update.

use std::{cell::RefCell, rc::Rc};

use gimbal_auth::{Keys, Secret};
use gimbal_label::*;
use gimbal_roster::{Extent, MAX_NSID, Volume, label_guard::OFFSETS};
use gimbal_switch::{Class, Policy};
use gimbal_wire::{Crc32c, PortableCrc, Status};
use pollster::block_on;
use rand::{Rng, SeedableRng, rngs::SmallRng};
use uuid::Uuid;

const MIB: u64 = 1 << 20;

/// The label's part of a 1 TiB drive.
struct Memory(RefCell<Vec<u8>>);

impl Memory {
    fn blank() -> Self {
        Self(vec![0; DATA_START as usize].into())
    }

    fn found(&self) -> Found {
        block_on(Store::open(self)).1
    }

    fn commit(&self, layout: &Layout, register: &Register) -> Result<Store, CommitError> {
        block_on(async { Store::open(self).await.0.commit(self, layout, register).await })
    }
}

impl Disk for Memory {
    fn bytes(&self) -> u64 {
        1 << 40
    }

    fn max_transfer(&self) -> u32 {
        128 * 1024
    }

    async fn read(&self, offset: u64, len: u32) -> Result<Vec<u8>, Status> {
        Ok(self.0.borrow()[offset as usize..][..len as usize].to_vec())
    }

    async fn write(&self, offset: u64, data: Vec<u8>) -> Result<(), Status> {
        self.0.borrow_mut()[offset as usize..][..data.len()].copy_from_slice(&data);
        Ok(())
    }

    async fn flush(&self) -> Result<(), Status> {
        Ok(())
    }

    async fn pause(&self) {}
}

fn id(byte: u8) -> Uuid {
    uuid::Builder::from_random_bytes([byte; 16]).into_uuid()
}

fn volume(id: Uuid, name: &str, nsid: u32, mibs: &[(u64, u64)]) -> Volume {
    let extent = |&(start, len): &(u64, u64)| Extent { start: start * MIB, len: len * MIB };
    let (extents, bytes) =
        (mibs.iter().map(extent).collect(), mibs.iter().map(|e| e.1 * MIB).sum());
    Volume { id, name: name.into(), nsid, tenant: self::id(0x22), bytes, extents }
}

fn gold() -> Record {
    Record {
        name: "gold".into(),
        policy: Policy {
            weight: 3.try_into().unwrap(),
            class: Class::LatencySensitive,
            max_iops: 5000.try_into().ok(),
            max_bytes_per_sec: 200_000_000.try_into().ok(),
        },
        policy_revision: 2,
        keys: Some(Keys { host: Secret::generate([7; 32]), controller: None }),
        keys_revision: 1,
        hosts: vec![Grant { id: id(0x33), host: "nqn.2027-01.example:db1".parse().unwrap() }],
    }
}

/// The drive of `version-1.hex`, and the length of its copies.
fn sample() -> (Memory, usize) {
    let lines = include_str!("version-1.hex").lines().filter_map(|line| line.split('#').next());
    let byte = |digits| u8::from_str_radix(digits, 16).unwrap();
    let copy: Vec<_> = lines.flat_map(str::split_whitespace).map(byte).collect();
    let drive = Memory::blank();
    for (offset, bytes) in [(0, &copy[..]), (MIB, &copy), (2 * MIB - 4096, &copy[..16])] {
        block_on(drive.write(offset, bytes.to_vec())).unwrap();
    }
    (drive, copy.len())
}

#[test]
fn version_1_is_read_and_written_as_it_always_was() {
    let volumes = vec![volume(id(0x11), "db", 2, &[(66, 64), (2, 1)])];
    let layout = Layout { last_nsid: 3, volumes };
    let tenants = [(id(0x22), Rc::new(gold()))].into();
    let register = Register { tenants, removals: vec![Removal { order: 4, id: id(0x44) }] };
    let (sample, written) = (sample().0, Memory::blank());
    written.commit(&layout, &register).unwrap();
    assert!(written.0 == sample.0);
    assert_eq!(sample.found(), Found::Label { layout, register, degraded: false });
}

#[test]
fn damage_to_one_copy_changes_nothing_and_to_both_is_noticed() {
    let (drive, len) = sample();
    let Found::Label { layout, register, .. } = drive.found() else { panic!() };
    let degraded = Found::Label { layout, register, degraded: true };
    for at in 0..len {
        let flip = |copy: usize| drive.0.borrow_mut()[OFFSETS[copy] as usize + at] ^= 1 << (at % 8);
        flip(0);
        assert_eq!(drive.found(), degraded);
        flip(1);
        assert_eq!(drive.found(), Found::Unusable(Unusable::Damaged));
        flip(0);
        assert_eq!(drive.found(), degraded);
        flip(1);
    }
}

#[test]
fn every_limit_fits_at_once_and_more_is_refused_unwritten() {
    let (mut layout, mut register) = (Layout::default(), Register::default());
    let (each, secret) = ((MAX_EXTENTS / MAX_VOLUMES) as u64, Secret::generate([1; 32]));
    let grant = Grant { id: id(0), host: format!("nqn.{:0>219}", 0).parse().unwrap() };
    for number in 0..=255 {
        let name = format!("{number:0>MAX_NAME_BYTES$}");
        let mibs: Vec<_> = (0..each).map(|at| (2 + at * 256 + u64::from(number), 1)).collect();
        layout.insert(volume(id(number), &name, 0, &mibs));
        let keys = Some(Keys { host: secret.clone(), controller: Some(secret.clone()) });
        let record = Record { name, keys, hosts: vec![grant.clone(); 4], ..gold() };
        register.tenants.insert(id(number), Rc::new(record));
    }
    register.removals = vec![Removal { order: 0, id: Uuid::nil() }; MAX_REMOVALS];
    let drive = Memory::blank();
    drive.commit(&layout, &register).unwrap();
    let mut more = register.clone();
    more.removals.extend(register.removals.repeat(2));
    assert_eq!(drive.commit(&layout, &more).unwrap_err(), CommitError::Full);
    assert!(Space::around(layout.extents(), drive.bytes()).allocate(MIB, None).is_none());
    assert!(drive.found() == Found::Label { layout, register, degraded: false });
}

#[test]
fn only_the_oldest_removals_are_forgotten() {
    let removal = |order| Removal { order, id: Uuid::from_u128(order.into()) };
    let old = Register {
        removals: (0..MAX_REMOVALS as u64).map(removal).collect(),
        ..Register::default()
    };
    let mut new = old.clone();
    new.remove(id(1));
    new.merge(&old);
    assert_eq!((new.removals.len(), new.removals[0].order), (MAX_REMOVALS, 1));
    assert_eq!(new.removals[MAX_REMOVALS - 1].id, id(1));
}

#[test]
fn the_allocator_gives_any_free_space_once_and_in_few_pieces() {
    let (mut rng, mut layout) = (SmallRng::seed_from_u64(1), Layout::default());
    let mut free = [true; 200];
    free[..2].fill(false);
    let mibs = |extent: &Extent| (extent.start / MIB) as usize..(extent.end() / MIB) as usize;
    let mut nsids = Vec::new();
    for _ in 0..6000 {
        let want = rng.random_range(1..30);
        let space = Space::around(layout.extents(), 200 * MIB + 4096);
        let after = layout.extents().last().map(Extent::end).filter(|_| rng.random());
        let Some(extents) = space.allocate(want as u64 * MIB, after) else {
            assert!(free.iter().filter(|free| **free).count() < want);
            let gone = layout.volumes.remove(rng.random_range(0..layout.volumes.len()));
            gone.extents.iter().for_each(|extent| free[mibs(extent)].fill(true));
            continue;
        };
        match after.filter(|end| free.get((end / MIB) as usize) == Some(&true)) {
            Some(end) => assert_eq!(extents[0].start, end),
            None if free.windows(want).any(|run| !run.contains(&false)) => {
                assert_eq!(extents.len(), 1)
            }
            None => {}
        }
        for extent in &extents {
            assert!(!free[mibs(extent)].contains(&false) && extent.start % MIB == 0);
            free[mibs(extent)].fill(false);
        }
        assert_eq!(extents.iter().map(|extent| extent.len).sum::<u64>(), want as u64 * MIB);
        nsids.push(layout.insert(Volume { extents, ..volume(id(0), "v", 0, &[]) }).nsid);
        assert!(layout.volumes.is_sorted_by(|a, b| a.nsid < b.nsid));
    }
    assert!(
        nsids.len() > 2 * MAX_NSID as usize && nsids.iter().all(|id| (1..=MAX_NSID).contains(id))
    );
    assert!(
        nsids.iter().enumerate().all(|(at, id)| !nsids[at.saturating_sub(700)..at].contains(id))
    );
}

#[test]
fn more_tenants_or_grants_than_the_limits_are_neither_written_nor_read() {
    let record =
        |grants| Rc::new(Record { hosts: vec![gold().hosts[0].clone(); grants], ..gold() });
    let register = |tenants: usize, grants| Register {
        tenants: (0..tenants as u128).map(|at| (Uuid::from_u128(at), record(grants))).collect(),
        removals: Vec::new(),
    };
    let body = |register: &Register| {
        let drive = Memory::blank();
        drive.commit(&Layout::default(), register).unwrap();
        assert!(matches!(drive.found(), Found::Label { .. }));
        let bytes = drive.0.take();
        bytes[64..][..u32::from_le_bytes(bytes[20..24].try_into().unwrap()) as usize].to_vec()
    };
    for (mut full, extra) in [(register(MAX_RECORDS, 0), 0), (register(2, MAX_GRANTS / 2), 1)] {
        let extra = Register { tenants: [(id(9), record(extra))].into(), removals: Vec::new() };
        let both = [&body(&full)[..], &body(&extra)[4..]].concat();
        let drive = sample().0;
        let mut header = drive.0.borrow()[..60].to_vec();
        header[20..24].copy_from_slice(&(both.len() as u32).to_le_bytes());
        header[32..36].copy_from_slice(&PortableCrc::digest(&both));
        let copy = [&header[..], &PortableCrc::digest(&header), &both].concat();
        [0, MIB].into_iter().for_each(|at| block_on(drive.write(at, copy.clone())).unwrap());
        assert_eq!(drive.found(), Found::Unusable(Unusable::Unsound));

        full.merge(&extra);
        assert_eq!(drive.commit(&Layout::default(), &full).unwrap_err(), CommitError::Full);
    }
}

#[test]
fn a_tie_between_revisions_does_not_depend_on_the_slots() {
    let keys = Some(Keys { host: Secret::generate([8; 32]), controller: None });
    let [one, other] = [gold(), Record { policy: Policy::default(), keys, ..gold() }]
        .map(|record| Register { tenants: [(id(1), Rc::new(record))].into(), removals: vec![] });
    let (mut forwards, mut backwards) = (one.clone(), other.clone());
    forwards.merge(&other);
    backwards.merge(&one);
    assert_eq!(forwards, backwards);
}
