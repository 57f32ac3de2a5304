//! A simulated machine, whose drives are full of old data and keep a journal of what they are told.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};
use std::{rc::Rc, sync::Arc};

use gimbal_base::Instant;
use gimbal_config::Config;
use gimbal_manage::api::{Changed, ErrorKind, Response};
use gimbal_manage::{DriveFacts, Machine, Manager, NoEntropy};
use gimbal_roster::{
    Counters, DriveStats, MAX_NSID, Roster, Tenant, TenantStats, Use, Volume, Who,
};
use gimbal_switch::{Credit, TenantSnapshot};
use gimbal_wire::{Crc32c, PortableCrc, Status};
use rand::{Rng, RngCore, SeedableRng, rngs::SmallRng};
use serde_json::{Value, json};

pub const MIB: u64 = 1 << 20;
pub const BLOCK: usize = 4096;
/// Where the label's copies start.
pub const COPIES: [u64; 2] = [0, MIB];

/// In place of a boot file's text.
pub const NO_CONFIGURATION: &str = "none";

pub type Block = Rc<[u8; BLOCK]>;

/// A drive's contents.
#[derive(Clone, PartialEq, Eq)]
pub struct Image {
    pub bytes: u64,
    pub blocks: BTreeMap<u64, Block>,
}

impl Image {
    pub fn new(mib: u64) -> Self {
        Self { bytes: mib * MIB, blocks: BTreeMap::new() }
    }

    pub fn block(&self, offset: u64) -> [u8; BLOCK] {
        self.blocks.get(&offset).map_or([0xa5; BLOCK], |block| **block)
    }

    pub fn edit(&mut self, offset: u64, change: impl FnOnce(&mut [u8; BLOCK])) {
        let mut block = self.block(offset);
        change(&mut block);
        self.blocks.insert(offset, Rc::new(block));
    }

    /// Changes a label of one block in both copies, and puts its checksums right.
    pub fn forge(&mut self, change: impl Fn(&mut [u8; BLOCK])) {
        for copy in COPIES {
            self.edit(copy, |block| {
                change(block);
                seal(block);
            });
        }
    }

    pub fn is_clear(&self, volume: &Volume) -> bool {
        let mut blocks = volume.extents.iter().flat_map(|e| (e.start..e.end()).step_by(BLOCK));
        blocks.all(|offset| self.block(offset) == [0; BLOCK])
    }
}

/// Puts the checksums of a label of one block right.
pub fn seal(block: &mut [u8; BLOCK]) {
    let len = u32::from_le_bytes(block[20..24].try_into().unwrap()) as usize;
    let crc = PortableCrc::digest(&block[64..BLOCK.min(64 + len)]);
    block[32..36].copy_from_slice(&crc);
    let crc = PortableCrc::digest(&block[..60]);
    block[60..64].copy_from_slice(&crc);
}

#[derive(Clone)]
pub enum Event {
    Write(usize, Vec<(u64, Block)>),
    Flush(usize),
    Publish(Arc<Roster>),
}

type Hook = Box<dyn Fn(&mut [Image])>;

#[derive(Default)]
pub struct World {
    pub images: RefCell<Vec<Image>>,
    pub journal: RefCell<Vec<Event>>,
    pub roster: RefCell<Arc<Roster>>,
    pub stats: RefCell<DriveStats>,
    pub reads: Cell<usize>,
    /// This drive fails its commands, once it has completed this many more.
    pub failing: Cell<Option<(usize, usize)>>,
    /// This drive fails its writes.
    pub read_only: Cell<Option<usize>>,
    pub stall_zeroing: Cell<bool>,
    /// How many commands to zero have been given.
    pub zeroings: Cell<usize>,
    pub stall_publishing: Cell<bool>,
    pub no_entropy: Cell<bool>,
    /// What hosts write just before a new roster takes effect.
    pub last_writes: RefCell<Option<Hook>>,
}

pub struct Simulated {
    world: Rc<World>,
    max_transfer: u32,
    rng: RefCell<SmallRng>,
    zeros: Block,
}

impl Simulated {
    async fn command(&self, drive: usize, offset: u64, len: usize) -> Result<(), Status> {
        assert!(offset.is_multiple_of(BLOCK as u64) && len.is_multiple_of(BLOCK));
        assert!(len <= self.max_transfer as usize);
        assert!(offset + len as u64 <= self.world.images.borrow()[drive].bytes);
        self.pause().await;
        match self.world.failing.get().filter(|failing| failing.0 == drive) {
            Some((_, 0)) => return Err(Status::INTERNAL),
            Some((_, left)) => self.world.failing.set(Some((drive, left - 1))),
            None => {}
        }
        Ok(())
    }

    fn store(&self, drive: usize, offset: u64, blocks: impl Iterator<Item = Block>) {
        let blocks: Vec<_> = (offset..).step_by(BLOCK).zip(blocks).collect();
        self.world.images.borrow_mut()[drive].blocks.extend(blocks.clone());
        self.world.journal.borrow_mut().push(Event::Write(drive, blocks));
    }
}

impl Machine for Simulated {
    async fn read(&self, drive: usize, offset: u64, len: u32) -> Result<Vec<u8>, Status> {
        self.command(drive, offset, len as usize).await?;
        self.world.reads.update(|reads| reads + 1);
        let image = &self.world.images.borrow()[drive];
        let blocks = (offset..offset + u64::from(len)).step_by(BLOCK).map(|at| image.block(at));
        Ok(blocks.collect::<Vec<_>>().concat())
    }

    async fn write(&self, drive: usize, offset: u64, data: Vec<u8>) -> Result<(), Status> {
        self.command(drive, offset, data.len()).await?;
        if self.world.read_only.get() == Some(drive) {
            return Err(Status::ACCESS_DENIED);
        }
        assert_ne!(*self.world.roster.borrow().use_of(drive), Use::Whole);
        self.store(drive, offset, data.as_chunks().0.iter().copied().map(Rc::new));
        Ok(())
    }

    async fn zero(&self, drive: usize, offset: u64, len: u32) -> Result<(), Status> {
        self.world.zeroings.update(|count| count + 1);
        while self.world.stall_zeroing.get() {
            self.pause().await;
        }
        self.command(drive, offset, len as usize).await?;
        if let Use::Volumes(volumes) = self.world.roster.borrow().use_of(drive) {
            let mut served = volumes.iter().flat_map(|volume| &volume.extents);
            assert!(served.all(|extent| !(extent.start..extent.end()).contains(&offset)));
        }
        self.store(drive, offset, std::iter::repeat_n(self.zeros.clone(), len as usize / BLOCK));
        Ok(())
    }

    async fn flush(&self, drive: usize) -> Result<(), Status> {
        self.command(drive, 0, 0).await?;
        self.world.journal.borrow_mut().push(Event::Flush(drive));
        Ok(())
    }

    async fn smart(&self, drive: usize) -> Result<Vec<u8>, Status> {
        self.command(drive, 0, 0).await?;
        let mut page = vec![0; 512];
        page[..6].copy_from_slice(&[4, 0x43, 0x01, 97, 10, 103]);
        (page[48], page[128], page[144], page[160]) = (2, 3, 5, 7);
        Ok(page)
    }

    async fn stats(&self, _: usize) -> DriveStats {
        self.world.stats.borrow().clone()
    }

    async fn publish(&self, roster: Arc<Roster>) {
        while self.world.stall_publishing.get() {
            self.pause().await;
        }
        if let Some(hook) = self.world.last_writes.take() {
            hook(&mut self.world.images.borrow_mut());
        }
        self.world.journal.borrow_mut().push(Event::Publish(roster.clone()));
        self.world.roster.replace(roster);
    }

    fn random(&self, bytes: &mut [u8]) -> Result<(), NoEntropy> {
        self.rng.borrow_mut().fill_bytes(bytes);
        if self.world.no_entropy.get() { Err(NoEntropy) } else { Ok(()) }
    }

    fn now(&self) -> Instant {
        Instant::from_nanos(90_500_000_000)
    }

    async fn pause(&self) {
        let mut paused = false;
        poll_fn(
            |_| if std::mem::replace(&mut paused, true) { Poll::Ready(()) } else { Poll::Pending },
        )
        .await;
    }
}

/// Polls a future up to this many times.
pub fn poll<T>(mut future: Pin<&mut impl Future<Output = T>>, times: usize) -> Option<T> {
    (0..times).find_map(|_| match future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(output) => Some(output),
        Poll::Pending => None,
    })
}

pub fn run<T>(future: impl Future<Output = T>) -> T {
    poll(pin!(future), 1_000_000).expect("it waits for ever")
}

thread_local! {
    /// Each boot draws different ids, and each test the same ones on every run.
    pub static SEEDS: RefCell<SmallRng> = RefCell::new(SmallRng::seed_from_u64(5));
}

/// A target that has started.
pub struct Rig {
    pub manager: Manager<Simulated>,
    pub world: Rc<World>,
    pub console: Vec<String>,
}

impl Rig {
    pub fn boot(config: &str, images: &[Image]) -> Self {
        Self::boot_with(config, images, |_, _| {})
    }

    pub fn boot_with(
        config: &str,
        images: &[Image],
        adjust: impl Fn(&World, &mut DriveFacts),
    ) -> Self {
        let config = match config {
            NO_CONFIGURATION => Config::default(),
            _ => Config::parse(format!("{config}\n[metrics]\nport = 9100").as_bytes()).unwrap(),
        };
        Self::boot_on(&config, images, adjust)
    }

    pub fn boot_on(
        config: &Config,
        images: &[Image],
        adjust: impl Fn(&World, &mut DriveFacts),
    ) -> Self {
        let world = Rc::new(World { images: images.to_vec().into(), ..World::default() });
        let describe = |(number, image): (usize, &Image)| {
            let mut facts = DriveFacts {
                number,
                port: 4420 + number as u16,
                serial: format!("S{number}"),
                model: r#"Model "X" \ 1"#.into(),
                nqn: format!("nqn.drive{number}").parse().unwrap(),
                bytes: image.bytes,
                block_size: 512,
                max_transfer: 128 * 1024,
                max_zero: 128 * 1024,
                namespaces: 1,
            };
            adjust(&world, &mut facts);
            facts
        };
        let drives: Vec<_> = images.iter().enumerate().map(describe).collect();
        let machine = Simulated {
            world: world.clone(),
            max_transfer: drives.first().map_or(0, |facts| facts.max_transfer),
            rng: SmallRng::seed_from_u64(SEEDS.with_borrow_mut(|seeds| seeds.random())).into(),
            zeros: Rc::new([0; BLOCK]),
        };
        let manager = Manager::new(config, drives, machine);
        let console = run(manager.start());
        assert!(matches!(world.journal.take()[..], [Event::Publish(_)]), "the start wrote");
        Self { manager, world, console }
    }

    /// Labelled drives of these sizes in MiB, and the tenants `a` and `b`.
    pub fn ready(sizes: &[u64]) -> Self {
        let rig = Self::boot("", &sizes.iter().copied().map(Image::new).collect::<Vec<_>>());
        (0..sizes.len()).for_each(|drive| drop(rig.change(init(drive, false))));
        rig.change(add("a"));
        rig.change(add("b"));
        rig
    }

    pub fn images(&self) -> Vec<Image> {
        self.world.images.borrow().clone()
    }

    pub fn roster(&self) -> Arc<Roster> {
        self.world.roster.borrow().clone()
    }

    pub fn tenant_of(&self, host: &str) -> Option<Tenant> {
        self.roster().tenant_of(&host.parse().unwrap()).cloned()
    }

    pub fn volumes(&self, drive: usize) -> Vec<Volume> {
        match self.roster().use_of(drive) {
            Use::Volumes(volumes) => volumes.clone(),
            other => panic!("drive {drive} is {other:?}"),
        }
    }

    pub async fn send(&self, request: Value) -> Response {
        let response = self.manager.handle(request.to_string().as_bytes(), &Cell::new(0)).await;
        serde_json::from_slice(&response).unwrap()
    }

    pub fn ask(&self, request: Value) -> Response {
        run(self.send(request))
    }

    #[track_caller]
    pub fn change(&self, request: Value) -> Changed {
        match self.ask(request) {
            Response::Changed(changed) => changed,
            other => panic!("{other:?}"),
        }
    }

    /// Checks that a request fails with this kind and these words, and changes nothing.
    #[track_caller]
    pub fn refuses(&self, request: Value, kind: ErrorKind, words: &str) {
        let before = (self.images(), self.roster());
        match self.ask(request) {
            Response::Error(e) => assert!(e.kind == kind && e.message.contains(words), "{e:?}"),
            other => panic!("{other:?}"),
        }
        assert!(before == (self.images(), self.roster()), "a refusal changed something");
    }

    pub fn assert_volumes_are_apart(&self) {
        for (&drive, used) in &self.roster().drives {
            let Use::Volumes(volumes) = used else { continue };
            let mut extents: Vec<_> = volumes.iter().flat_map(|volume| &volume.extents).collect();
            extents.sort();
            let end = extents.iter().fold(2 * MIB, |end, extent| {
                assert!(extent.start >= end && extent.len > 0);
                assert!((extent.start | extent.len) % MIB == 0);
                extent.end()
            });
            assert!(end <= self.world.images.borrow()[drive].bytes);
            assert!(volumes.iter().all(|volume| (1..=MAX_NSID).contains(&volume.nsid)));
            assert!(volumes.is_sorted_by(|a, b| a.nsid < b.nsid));
        }
    }

    pub fn said(&self, words: &str) -> bool {
        self.console.iter().any(|line| line.contains(words))
    }
}

pub fn usage(who: Who, counters: Counters) -> TenantStats {
    let switch = TenantSnapshot { queued: 2, in_flight: 3, credit: Credit(16) };
    TenantStats { who, controllers: 1, counters, switch }
}

pub fn init(drive: usize, force: bool) -> Value {
    json!({"drive_init": {"drive": drive, "force": force}})
}

pub fn discard(drive: usize) -> Value {
    json!({"drive_init": {"drive": drive, "force": true, "discard_unusable_label": true}})
}

/// Adds a tenant whose host is `nqn.` and its name.
pub fn add(name: &str) -> Value {
    json!({"tenant_add": {"name": name, "hosts": [format!("nqn.{name}")]}})
}

pub fn named(request: &str, name: &str) -> Value {
    json!({request: {"name": name}})
}

pub fn host(request: &str, name: &str, host: &str) -> Value {
    json!({request: {"name": name, "host": host}})
}

pub fn weigh(name: &str, weight: u16) -> Value {
    json!({"tenant_set": {"name": name, "policy": {"weight": weight}}})
}

pub fn create(name: &str, tenant: &str, mib: u64) -> Value {
    json!({"volume_create": {"name": name, "tenant": tenant, "bytes": mib * MIB}})
}

pub fn grow(name: &str, mib: u64) -> Value {
    json!({"volume_grow": {"name": name, "bytes": mib * MIB}})
}

pub fn delete(name: &str) -> Value {
    named("volume_delete", name)
}

/// A tenant of the boot file, whose host is `nqn.` and its name.
pub fn file_tenant(name: &str) -> String {
    format!("[[tenant]]\nname = '{name}'\nhosts = ['nqn.{name}']\nno_auth = true\n")
}
