//! Reading a label, and replacing it atomically.
//!
//! An update writes the same bytes to both copies, one after the other with flushes between, and
//! the copy that says what the label is goes last. So a power cut spoils at most the copy that
//! nothing depends on, and after a finished update there is no older state to fall back to.

use alloc::{vec, vec::Vec};
use gimbal_roster::label_guard::{MAGIC, OFFSETS};
use gimbal_wire::Status;
use gimbal_wire::{Crc32c, PortableCrc};

use crate::header::{HEADER_BYTES, Header};
use crate::{DATA_START, Layout, Register, VERSION, body};

const BLOCK: usize = 4096;
/// The mark is a third magic that no update rewrites. It keeps a drive from looking unlabelled,
/// and being exported whole, when both copies are wiped.
const MARK: usize = 2;
/// The most bytes of a copy, with its header.
const COPY_BYTES: usize = (OFFSETS[MARK] - OFFSETS[1]) as usize;

const _: () = assert!(COPY_BYTES as u64 <= OFFSETS[1] - OFFSETS[0]);

/// A drive's first namespace. Offsets and lengths are multiples of 4 KiB.
#[expect(async_fn_in_trait, reason = "one core polls these futures")]
pub trait Disk {
    /// Its size.
    fn bytes(&self) -> u64;
    /// The longest read or write: a multiple of 4 KiB.
    fn max_transfer(&self) -> u32;
    /// Reads exactly `len` bytes.
    async fn read(&self, offset: u64, len: u32) -> Result<Vec<u8>, Status>;
    /// Writes, perhaps only to a volatile cache.
    async fn write(&self, offset: u64, data: Vec<u8>) -> Result<(), Status>;
    /// Makes finished writes durable.
    async fn flush(&self) -> Result<(), Status>;
    /// Lets other work run.
    async fn pause(&self);
}

/// What a drive holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Found {
    /// No trace of a label.
    Unlabelled,
    /// A label.
    Label {
        /// The drive's volumes.
        layout: Layout,
        /// The tenants that it knows.
        register: Register,
        /// Whether one copy is damaged or behind, until the next update.
        degraded: bool,
    },
    /// A label, or perhaps one, that cannot be used.
    Unusable(Unusable),
}

/// Why a label cannot be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unusable {
    /// No copy can be trusted.
    #[error("its label is damaged")]
    Damaged,
    /// A later release wrote it.
    #[error("its label has version {0}, and this release knows only version {VERSION}")]
    Newer(u32),
    /// Its checksums are right, but its contents break the format's rules.
    #[error("its label contradicts itself, or needs a larger drive")]
    Unsound,
    /// The drive failed a read.
    #[error("its label could not be read: {0}")]
    Unreadable(Status),
}

/// Why an update failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CommitError {
    /// Nothing was written.
    #[error("the label is full")]
    Full,
    /// The drive holds the old label or the new one. Only [`Store::open`] can tell which.
    #[error("its label could not be written: {0}")]
    Drive(#[from] Status),
}

/// How to make the next update of one drive's label.
#[derive(Clone, Copy, Debug)]
pub struct Store {
    generation: u64,
    /// The copy that says what the label is.
    decisive: usize,
    labelled: bool,
    marked: bool,
    unfinished: bool,
}

/// What stands at one of the [`OFFSETS`].
#[derive(Default)]
struct Place {
    magic: bool,
    header: Option<Header>,
    body: Option<Vec<u8>>,
    failure: Option<Status>,
}

impl Store {
    /// Reads a drive's label, and writes nothing. An unlabelled drive takes three reads.
    pub async fn open(disk: &impl Disk) -> (Self, Found) {
        let mut places = <[Place; 3]>::default();
        for (place, offset) in places.iter_mut().zip(OFFSETS) {
            place.failure = place.read(disk, offset).await.err();
        }
        let failure = places.iter().find_map(|place| place.failure);
        let mut store = Self {
            generation: 0,
            decisive: 0,
            labelled: failure.is_some() || places.iter().any(|place| place.magic),
            marked: places[MARK].magic,
            unfinished: false,
        };
        let found = match store.choose([&places[0], &places[1]], disk.bytes()) {
            _ if !store.labelled => Found::Unlabelled,
            Ok(found) => found,
            Err(Unusable::Damaged) => {
                Found::Unusable(failure.map_or(Unusable::Damaged, Unusable::Unreadable))
            }
            Err(other) => Found::Unusable(other),
        };
        (store, found)
    }

    fn choose(&mut self, copies: [&Place; 2], drive_bytes: u64) -> Result<Found, Unusable> {
        let generation = |at: usize| copies[at].header.map_or(0, |header| header.generation);
        self.generation = generation(0).max(generation(1));
        for (at, copy) in copies.iter().enumerate() {
            if let Some(header) = copy.header.filter(|header| header.version > VERSION) {
                self.decisive = at;
                return Err(Unusable::Newer(header.version));
            }
        }
        let intact = |at: usize| Some((generation(at), at, copies[at].body.as_ref()?));
        let (newest, at, bytes) = intact(0).max(intact(1)).ok_or(Unusable::Damaged)?;
        // An update that was cut short is one ahead. More means that the drive has lost writes to
        // the intact copy, whose volumes may lie where other tenants have written since.
        if self.generation - newest > 1 {
            self.decisive = 1 - at;
            return Err(Unusable::Damaged);
        }
        self.decisive = at;
        let (layout, register) = body::decode(bytes)
            .filter(|(layout, _)| layout.is_sound(drive_bytes))
            .ok_or(Unusable::Unsound)?;
        // Counting on from the intact copy keeps repeated cuts from widening the gap.
        self.generation = newest;
        let degraded = copies[0].body != copies[1].body;
        self.unfinished = degraded && copies[1 - at].body.is_some();
        Ok(Found::Label { layout, register, degraded })
    }

    /// Whether an update stopped between the copies. Until the next one, damage to the newer copy
    /// would bring back the older, and lose a volume that hosts have written to since.
    pub fn is_unfinished(&self) -> bool {
        self.unfinished
    }

    /// Replaces whatever the drive holds with this label, durably, and returns the store for the
    /// next update. The drive must be larger than [`DATA_START`].
    pub async fn commit(
        mut self,
        disk: &impl Disk,
        layout: &Layout,
        register: &Register,
    ) -> Result<Self, CommitError> {
        if !register.fits() {
            return Err(CommitError::Full);
        }
        self.generation = self.generation.saturating_add(1);
        let copy = build(disk, layout, register, self.generation).await?;
        if !self.labelled {
            claim(disk).await?;
        }
        if !self.marked {
            let mut mark = MAGIC.to_vec();
            mark.resize(BLOCK, 0);
            disk.write(OFFSETS[MARK], mark).await?;
        }
        // After a restart that left the drive powered, the decisive copy may be only in its cache.
        disk.flush().await?;
        for at in [1 - self.decisive, self.decisive] {
            write_durably(disk, OFFSETS[at], &copy).await?;
        }
        Ok(Self { labelled: true, marked: true, unfinished: false, ..self })
    }
}

impl Place {
    async fn read(&mut self, disk: &impl Disk, offset: u64) -> Result<(), Status> {
        let within = |len: usize| offset + len as u64 <= disk.bytes();
        if !within(BLOCK) {
            return Ok(());
        }
        let mut bytes = disk.read(offset, BLOCK as u32).await?;
        self.magic = bytes.starts_with(&MAGIC);
        self.header = Header::parse(&bytes).filter(|_| offset != OFFSETS[MARK]);
        let Some(header) = self.header.filter(|header| header.version == VERSION) else {
            return Ok(());
        };
        let end = HEADER_BYTES + header.body_bytes as usize;
        let padded = end.next_multiple_of(BLOCK);
        if padded > COPY_BYTES || !within(padded) {
            return Ok(());
        }
        for at in (BLOCK..padded).step_by(disk.max_transfer() as usize) {
            let len = disk.max_transfer().min((padded - at) as u32);
            bytes.extend(disk.read(offset + at as u64, len).await?);
        }
        let body = bytes.get(HEADER_BYTES..end).ok_or(Status::INTERNAL)?;
        let mut crc = PortableCrc::START;
        for piece in body.chunks(BLOCK) {
            crc = PortableCrc::update(crc, piece);
            disk.pause().await;
        }
        self.body = (!crc == header.body_crc).then(|| body.to_vec());
        Ok(())
    }
}

/// The bytes of a copy, in whole blocks.
async fn build(
    disk: &impl Disk,
    layout: &Layout,
    register: &Register,
    generation: u64,
) -> Result<Vec<u8>, CommitError> {
    let (mut copy, mut crc) = (vec![0; HEADER_BYTES], PortableCrc::START);
    for piece in body::encode(layout, register) {
        if copy.len() + piece.len() > COPY_BYTES {
            return Err(CommitError::Full);
        }
        crc = PortableCrc::update(crc, &piece);
        copy.extend(piece);
        disk.pause().await;
    }
    let body_bytes = (copy.len() - HEADER_BYTES) as u32;
    let header = Header { version: VERSION, body_bytes, generation, body_crc: !crc };
    copy[..HEADER_BYTES].copy_from_slice(&header.to_bytes());
    copy.resize(copy.len().next_multiple_of(BLOCK), 0);
    Ok(copy)
}

/// Gives an unlabelled drive an empty first copy. The magic goes last, so that the drive never
/// looks damaged; and the copy is empty because, until then, hosts may yet be given the drive whole.
async fn claim(disk: &impl Disk) -> Result<(), CommitError> {
    // Other systems must not recognise what the drive held before.
    for offset in (0..DATA_START).step_by(disk.max_transfer() as usize) {
        let len = u64::from(disk.max_transfer()).min(DATA_START - offset);
        disk.write(offset, vec![0; len as usize]).await?;
    }
    let copy = build(disk, &Layout::default(), &Register::default(), 0).await?;
    let mut unsigned = copy.clone();
    unsigned[..MAGIC.len()].fill(0);
    write_durably(disk, OFFSETS[0], &unsigned).await?;
    Ok(write_durably(disk, OFFSETS[0], &copy).await?)
}

async fn write_durably(disk: &impl Disk, mut offset: u64, bytes: &[u8]) -> Result<(), Status> {
    for piece in bytes.chunks(disk.max_transfer() as usize) {
        disk.write(offset, piece.to_vec()).await?;
        offset += piece.len() as u64;
    }
    disk.flush().await
}
