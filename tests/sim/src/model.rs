//! What each sector may hold, given what its host has been told.
//!
//! Every host has an area of its own, and never has a change and another command out for one sector
//! at once. A written sector is one stamp over and over, which names its area, its place and its
//! write. So wrong data says whose it is, and a drive can check a write as it lands.

use crate::scenario::Scenario;
use std::ops::Range;

pub(crate) const SECTOR: usize = 512;
pub(crate) const AREA_SECTORS: usize = 768;
pub(crate) const VOLUME_BYTES: u64 = 2 << 20;

/// Where the areas of a volume start. The first spans the seam between the volume's two extents.
const VOLUME_AREAS: [u64; 2] = [2048 - AREA_SECTORS as u64 / 2, 0];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct AreaId(u16);

/// Counts an area's changes. Zero is the state of a new area, which reads as zeros.
type Serial = u16;

/// The word that fills a written sector.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stamp {
    /// Tells this run's data from what another left in memory.
    salt: u16,
    area: AreaId,
    sector: u16,
    serial: Serial,
}

impl Stamp {
    fn word(self) -> u64 {
        zerocopy::transmute!([self.salt, self.area.0, self.sector, self.serial])
    }

    fn of(word: u64) -> Self {
        let [salt, area, sector, serial]: [u16; 4] = zerocopy::transmute!(word);
        Self { salt, area: AreaId(area), sector, serial }
    }
}

/// The word that a sector repeats, if it does.
pub(crate) fn word_of(sector: &[u8]) -> Option<u64> {
    let word = u64::from_le_bytes(*sector.first_chunk()?);
    (sector[8..] == sector[..SECTOR - 8]).then_some(word)
}

pub(crate) fn fill(sector: &mut [u8], word: u64) {
    sector.as_chunks_mut().0.fill(word.to_le_bytes());
}

#[derive(Clone, Debug, Default)]
struct History {
    /// The changes that were sent, and whether each writes zeros.
    changes: Vec<(Serial, bool)>,
    /// Nothing older may be read now.
    current: Serial,
    /// Nothing older may be read, whatever is lost.
    durable: Serial,
}

impl History {
    fn allows(&self, wanted: impl Fn(Serial, bool) -> bool) -> bool {
        let mut all = self.changes.iter().rev().chain(&[(0, true)]);
        all.any(|&(serial, zeros)| serial >= self.current && wanted(serial, zeros))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Standing {
    Live,
    /// The operator has asked for its volume to be deleted.
    Doomed,
    Deleted,
}

#[derive(Debug)]
pub(crate) struct Area {
    pub drive: usize,
    pub nsid: u32,
    /// Its first sector in the namespace.
    pub start: u64,
    pub standing: Standing,
    sectors: Vec<History>,
    serial: Serial,
}

/// A write, or the like, that has been sent.
#[derive(Clone, Debug)]
pub(crate) struct Change {
    pub area: AreaId,
    pub sectors: Range<usize>,
    serial: Serial,
}

/// Counts the times that a drive has lost its cache.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Era(u32);

pub(crate) struct Model {
    salt: u16,
    areas: Vec<Area>,
    /// The area that each host has now.
    assigned: Vec<Option<AreaId>>,
    eras: Vec<Era>,
}

impl Model {
    /// Hosts of whole drives get their areas at once, side by side from the first sector.
    pub fn new(scenario: &Scenario, salt: u16) -> Self {
        let mut model = Self {
            salt,
            areas: Vec::new(),
            assigned: vec![None; scenario.hosts.len()],
            eras: vec![Era::default(); scenario.drives.len()],
        };
        for (host, spec) in scenario.hosts.iter().enumerate() {
            let drive = scenario.tenants[spec.tenant].drive;
            if !scenario.drives[drive].labelled {
                model.assign(host, drive, 1, (host * AREA_SECTORS) as u64);
            }
        }
        model
    }

    fn assign(&mut self, host: usize, drive: usize, nsid: u32, start: u64) -> AreaId {
        let (id, sectors) =
            (AreaId(self.areas.len() as u16), vec![History::default(); AREA_SECTORS]);
        self.areas.push(Area { drive, nsid, start, standing: Standing::Live, sectors, serial: 0 });
        *self.assigned[host].insert(id)
    }

    /// Gives a tenant's hosts areas in its new volume.
    pub fn add_volume(&mut self, scenario: &Scenario, tenant: usize, nsid: u32) -> Vec<AreaId> {
        let hosts = (0..scenario.hosts.len()).filter(|&host| scenario.hosts[host].tenant == tenant);
        let drive = scenario.tenants[tenant].drive;
        hosts.zip(VOLUME_AREAS).map(|(host, start)| self.assign(host, drive, nsid, start)).collect()
    }

    pub fn set_standing(&mut self, areas: &[AreaId], standing: Standing) {
        areas.iter().for_each(|id| self.areas[usize::from(id.0)].standing = standing);
    }

    pub fn area_of(&self, host: usize) -> Option<AreaId> {
        self.assigned[host]
    }

    pub fn area(&self, id: AreaId) -> &Area {
        &self.areas[usize::from(id.0)]
    }

    pub fn era(&self, drive: usize) -> Era {
        self.eras[drive]
    }

    fn histories(&mut self, change: &Change) -> &mut [History] {
        &mut self.areas[usize::from(change.area.0)].sectors[change.sectors.clone()]
    }

    /// Makes a change that must never take effect, unless it is then [sent](Self::send).
    pub fn draft(&mut self, area: AreaId, sectors: Range<usize>) -> Change {
        let serial = &mut self.areas[usize::from(area.0)].serial;
        *serial += 1;
        Change { area, sectors, serial: *serial }
    }

    pub fn send(&mut self, change: &Change, zeros: bool) {
        for history in self.histories(change) {
            history.changes.retain(|&(serial, _)| serial >= history.durable);
            history.changes.push((change.serial, zeros));
        }
    }

    pub fn data(&self, change: &Change) -> Vec<u8> {
        let mut data = vec![0; change.sectors.len() * SECTOR];
        for (sector, bytes) in change.sectors.clone().zip(data.chunks_exact_mut(SECTOR)) {
            let Change { area, serial, .. } = *change;
            fill(bytes, Stamp { salt: self.salt, area, sector: sector as u16, serial }.word());
        }
        data
    }

    /// A change that was sent in `era` has succeeded.
    pub fn acknowledge(&mut self, change: &Change, era: Era) {
        if era == self.era(self.area(change.area).drive) {
            self.histories(change)
                .iter_mut()
                .for_each(|it| it.current = it.current.max(change.serial));
        }
    }

    /// The target has said that a change is durable.
    pub fn vouch(&mut self, change: &Change) {
        for history in self.histories(change) {
            history.durable = history.durable.max(change.serial);
            history.current = history.current.max(change.serial);
        }
    }

    pub fn lose_cache(&mut self, drive: usize) {
        self.eras[drive].0 += 1;
        for area in self.areas.iter_mut().filter(|area| area.drive == drive) {
            area.sectors.iter_mut().for_each(|history| history.current = history.durable);
        }
    }

    /// Checks the data of a read that was sent in `era`. What has been read must stay.
    pub fn check_read(&mut self, id: AreaId, first: usize, data: &[u8], era: Era) {
        let area = &mut self.areas[usize::from(id.0)];
        for (sector, bytes) in (first..).zip(data.chunks_exact(SECTOR)) {
            let (history, word) = (&mut area.sectors[sector], word_of(bytes));
            let own = |serial| Stamp { salt: self.salt, area: id, sector: sector as u16, serial };
            let found = word.map(Stamp::of);
            assert!(
                history.allows(
                    |serial, zeros| word == Some(if zeros { 0 } else { own(serial).word() })
                ),
                "wrong data: sector {sector} of {id:?} reads as {found:?}, after {history:?}"
            );
            if let Some(stamp) = found.filter(|_| era == self.eras[area.drive]) {
                history.current = history.current.max(stamp.serial);
            }
        }
    }

    /// Checks a host's sector as a drive writes it. `place` is given if the drive is used whole.
    pub fn check_landing(&self, drive: usize, place: Option<u64>, word: u64) {
        let stamp = Stamp::of(word);
        let area = self.areas.get(usize::from(stamp.area.0)).filter(|_| stamp.salt == self.salt);
        let found =
            area.and_then(|area| Some((area, area.sectors.get(usize::from(stamp.sector))?)));
        let Some((area, history)) = found else { panic!("nobody wrote {stamp:?}") };
        let is_in_place = place.is_none_or(|place| place == area.start + u64::from(stamp.sector));
        assert!(area.drive == drive && is_in_place, "{stamp:?} landed in the wrong place");
        assert!(area.standing != Standing::Deleted, "{stamp:?} landed after its volume had gone");
        assert!(
            history.allows(|serial, _| serial == stamp.serial),
            "a stale or refused write landed: {stamp:?}, after {history:?}"
        );
    }
}
