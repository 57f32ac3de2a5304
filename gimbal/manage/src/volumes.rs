//! Making, growing and deleting volumes.
//!
//! New space is reserved in memory, cleared, and only then written into the label, so no power cut
//! can expose what it held. Clearing may take minutes, and other changes go on meanwhile.

use alloc::{format, rc::Rc, string::String, vec::Vec};
use core::cell::{Cell, RefCell};
use core::{cmp::Reverse, iter};
use gimbal_config::Quoted;
use gimbal_label::{Layout, MAX_VOLUMES, Space, Store};
use gimbal_roster::{EXTENT_UNIT, Extent, Volume};

use crate::api::{self, Changed, Error};
use crate::listings::describe_volume;
use crate::state::{Drive, FROZEN, Holding, Label, State};
use crate::tasks::{Turn, join};
use crate::{Machine, Manager, names, refuse};

/// How many commands clear a drive's volumes at a time, though each volume has at least one. The
/// switch decides their share of the drive, and the label's writes queue behind them.
const CLEARING_DEPTH: usize = 8;
/// After this many commands in a row, a clear looks again at how many others share that depth.
const CLEARING_ROUND: usize = 64;
/// The most volumes that are cleared at once.
const MAX_CLEARS: usize = 256;

/// Space that is being cleared for a volume.
pub(crate) struct Reservation {
    /// The drive's number.
    pub drive: usize,
    volume: String,
    is_new: bool,
    bytes: u64,
    extents: Vec<Extent>,
}

/// Keeps a reservation in the manager's list until it is dropped.
struct Held<'a>(&'a RefCell<Vec<Rc<Reservation>>>, Rc<Reservation>);

impl Drop for Held<'_> {
    fn drop(&mut self) {
        self.0.borrow_mut().retain(|other| !Rc::ptr_eq(other, &self.1));
    }
}

impl<M: Machine> Manager<M> {
    pub(crate) async fn create_volume(
        &self,
        name: String,
        tenant: &str,
        bytes: u64,
        drive: Option<usize>,
        progress: &Cell<u16>,
    ) -> Result<Changed, Error> {
        names::check(&name)?;
        let (bytes, id) = (rounded(bytes)?, self.new_id()?);
        let (turn, state) = (self.turn().await, self.state());
        let owner = state.tenant_named(tenant)?.id;
        if state.drives.iter().flat_map(Drive::volumes).any(|volume| volume.name == name) {
            refuse!(Exists, "there is already a volume {}; see `volume list`", Quoted(&name));
        }
        self.check_idle(&name)?;
        let place = self.choose_drive(&state, drive)?;
        let held = self.reserve(&state.drives[place], &name, bytes, None)?;
        drop((turn, state));
        self.clear(place, &held.1, progress).await?;

        let turn = self.turn().await;
        if self.state().tenant(owner).is_none() {
            refuse!(NotFound, "tenant {} was removed while its volume was cleared", Quoted(tenant));
        }
        let (store, mut layout) = self.copy_layout(place).await?;
        let extents = held.1.extents.clone();
        let volume = Volume { id, name, nsid: 0, tenant: owner, bytes, extents };
        let volume = layout.insert(volume).clone();
        self.conclude(&turn, place, store, layout, &volume, "created").await
    }

    pub(crate) async fn grow_volume(
        &self,
        name: String,
        bytes: u64,
        drive: Option<usize>,
        progress: &Cell<u16>,
    ) -> Result<Changed, Error> {
        let bytes = rounded(bytes)?;
        let (turn, state) = (self.turn().await, self.state());
        let (place, volume) = self.find_volume(&state, &name, drive)?;
        let mut volume = volume.clone();
        let Some(more) = bytes.checked_sub(volume.bytes) else {
            refuse!(
                Invalid,
                "volume {} has {} MiB and cannot shrink; give its new size, not the difference",
                Quoted(&name),
                volume.bytes >> 20
            );
        };
        let end = volume.extents.last().map(|last| last.end());
        let held = self.reserve(&state.drives[place], &name, more, end)?;
        drop((turn, state));
        self.clear(place, &held.1, progress).await?;

        volume.bytes = bytes;
        for &extent in &held.1.extents {
            match volume.extents.last_mut() {
                Some(last) if last.end() == extent.start => last.len += extent.len,
                _ => volume.extents.push(extent),
            }
        }
        // The reservation has kept every other request away from this volume.
        self.replace(&self.turn().await, place, &volume, "grew").await
    }

    /// Only a volume that nobody can reach changes hands, so no host has a command for it.
    pub(crate) async fn assign_volume(
        &self,
        name: &str,
        tenant: &str,
        drive: Option<usize>,
    ) -> Result<Changed, Error> {
        let (turn, state) = (self.turn().await, self.state());
        let (place, volume) = self.find_volume(&state, name, drive)?;
        if let Some(owner) = state.tenant(volume.tenant) {
            refuse!(
                Refused,
                "volume {} belongs to tenant {}; only one whose tenant is gone can be assigned",
                Quoted(name),
                Quoted(&owner.name)
            );
        }
        let volume = Volume { tenant: state.tenant_named(tenant)?.id, ..volume.clone() };
        self.replace(&turn, place, &volume, "assigned").await
    }

    async fn replace(
        &self,
        turn: &Turn<'_>,
        place: usize,
        volume: &Volume,
        verb: &str,
    ) -> Result<Changed, Error> {
        let (store, mut layout) = self.copy_layout(place).await?;
        for old in layout.volumes.iter_mut().filter(|old| old.id == volume.id) {
            old.clone_from(volume);
        }
        self.conclude(turn, place, store, layout, volume, verb).await
    }

    /// The space is free only after the turn, by when no command for the volume is left in the drive.
    pub(crate) async fn delete_volume(
        &self,
        name: &str,
        drive: Option<usize>,
    ) -> Result<Changed, Error> {
        let (turn, state) = (self.turn().await, self.state());
        let (place, volume) = self.find_volume(&state, name, drive)?;
        let (store, mut layout) = self.copy_layout(place).await?;
        layout.volumes.retain(|other| other.id != volume.id);
        let changed = self.conclude(&turn, place, store, layout, volume, "deleted").await?;
        Ok(Changed { volume: None, ..changed })
    }

    /// The bytes of a drive that a new volume could have.
    pub(crate) fn free_bytes(&self, drive: &Drive) -> u64 {
        let reservations = self.reservations.borrow();
        let reserved = reservations.iter().filter(|held| held.drive == drive.facts.number);
        let used = drive.volumes().iter().map(|volume| volume.bytes);
        let capacity = drive.label().map_or(0, |_| Space::capacity(drive.facts.bytes));
        used.chain(reserved.map(|held| held.bytes)).fold(capacity, u64::saturating_sub)
    }

    fn choose_drive(&self, state: &State, number: Option<usize>) -> Result<usize, Error> {
        let has_room = |drive: &Drive| {
            let reservations = self.reservations.borrow();
            let coming = reservations.iter().filter(|r| r.is_new && r.drive == drive.facts.number);
            drive.volumes().len() + coming.count() < MAX_VOLUMES
        };
        let labelled = state.drives.iter().enumerate().filter(|(_, drive)| drive.label().is_some());
        let best = labelled.min_by_key(|(_, drive)| {
            Reverse((label_of(drive).is_ok(), has_room(drive), self.free_bytes(drive)))
        });
        let place = match (number, best) {
            (Some(number), _) => state.place_of(number)?,
            (None, Some((place, _))) => place,
            (None, None) => refuse!(Refused, "no drive can hold volumes; run `drive init` first"),
        };
        if !has_room(&state.drives[place]) {
            let number = state.drives[place].facts.number;
            refuse!(Full, "drive {number} already has {MAX_VOLUMES} volumes; delete one first");
        }
        Ok(place)
    }

    /// The volume and its drive's place, unless another request is at work on it.
    fn find_volume<'a>(
        &self,
        state: &'a State,
        name: &str,
        number: Option<usize>,
    ) -> Result<(usize, &'a Volume), Error> {
        self.check_idle(name)?;
        let only = number.map(|number| state.place_of(number)).transpose()?;
        let drives = state.drives.iter().enumerate();
        let drives = drives.filter(|(place, _)| only.is_none_or(|only| only == *place));
        let mut found = drives.clone().filter_map(|(place, drive)| {
            Some((place, drive.volumes().iter().find(|v| v.name == name)?))
        });
        match (found.next(), found.next()) {
            (Some(one), None) => Ok(one),
            (None, _) => {
                // Whoever deletes a volume must not be told that it is gone if it may come back.
                for (_, drive) in drives {
                    if let Holding::Withheld(reason) = &drive.holding {
                        let (name, number) = (Quoted(name), drive.facts.number);
                        refuse!(Refused, "volume {name} may be on drive {number}: {reason}");
                    }
                }
                refuse!(NotFound, "there is no volume {}; see `volume list`", Quoted(name))
            }
            _ => refuse!(Invalid, "several drives have a volume {}; give --drive", Quoted(name)),
        }
    }

    fn check_idle(&self, name: &str) -> Result<(), Error> {
        if self.reservations.borrow().iter().any(|held| held.volume == name) {
            refuse!(Busy, "space is being cleared for volume {}; wait for that", Quoted(name));
        }
        Ok(())
    }

    /// Reserves space for a new volume, or for one whose last extent ends at `end`.
    fn reserve(
        &self,
        drive: &Drive,
        name: &str,
        bytes: u64,
        end: Option<u64>,
    ) -> Result<Held<'_>, Error> {
        let (layout, number) = (&label_of(drive)?.layout, drive.facts.number);
        let free = self.free_bytes(drive);
        if bytes > free {
            refuse!(
                Full,
                "drive {number} has {} MiB free, and this needs {} MiB; ask for less, or delete a \
                 volume",
                free >> 20,
                bytes >> 20
            );
        }
        let mut reservations = self.reservations.borrow_mut();
        if reservations.len() >= MAX_CLEARS {
            refuse!(Busy, "{MAX_CLEARS} volumes are being cleared; wait for one of them");
        }
        let reserved = reservations.iter().filter(|held| held.drive == number);
        let used = layout.extents().chain(reserved.flat_map(|held| held.extents.iter().copied()));
        let Some(extents) = Space::around(used, drive.facts.bytes).allocate(bytes, end) else {
            refuse!(Full, "the space of drive {number} is in too many pieces; delete a volume");
        };
        let (volume, is_new) = (name.into(), end.is_none());
        let reservation = Rc::new(Reservation { drive: number, volume, is_new, bytes, extents });
        reservations.push(reservation.clone());
        Ok(Held(&self.reservations, reservation))
    }

    /// Zeroes reserved space. The flush that starts every label update makes that durable.
    async fn clear(
        &self,
        place: usize,
        space: &Reservation,
        progress: &Cell<u16>,
    ) -> Result<(), Error> {
        let step = self.state().drives[place].facts.max_zero;
        let pieces = RefCell::new(space.extents.iter().flat_map(|extent| {
            let starts = (extent.start..extent.end()).step_by(step as usize);
            starts.map(move |start| (start, (extent.end() - start).min(step.into()) as u32))
        }));
        let (cleared, failure) = (Cell::new(0), Cell::new(None));
        let next = || pieces.borrow_mut().next().filter(|_| failure.get().is_none());
        let work = async |_| {
            for (offset, len) in iter::from_fn(&next).take(CLEARING_ROUND) {
                if let Err(status) = self.machine.zero(space.drive, offset, len).await {
                    failure.set(Some(status));
                }
                cleared.update(|bytes| bytes + u64::from(len));
                progress
                    .set((cleared.get() / space.bytes.div_ceil(api::PROGRESS_DONE.into())) as u16);
                self.machine.pause().await;
            }
        };
        while cleared.get() < space.bytes && failure.get().is_none() {
            let on_drive = |held: &&Rc<Reservation>| held.drive == space.drive;
            let clears = self.reservations.borrow().iter().filter(on_drive).count();
            join((0..(CLEARING_DEPTH / clears).max(1)).map(&work)).await;
        }
        match failure.get() {
            None => Ok(()),
            Some(status) => {
                refuse!(Failed, "drive {} could not clear the space: {status}", space.drive)
            }
        }
    }

    async fn copy_layout(&self, place: usize) -> Result<(Store, Layout), Error> {
        let state = self.state();
        let Label { store, layout, .. } = label_of(&state.drives[place])?;
        let mut volumes = Vec::with_capacity(layout.volumes.len() + 1);
        for volume in &layout.volumes {
            volumes.push(volume.clone());
            self.machine.pause().await;
        }
        Ok((*store, Layout { volumes, ..**layout }))
    }

    async fn conclude(
        &self,
        turn: &Turn<'_>,
        place: usize,
        store: Store,
        layout: Layout,
        volume: &Volume,
        verb: &str,
    ) -> Result<Changed, Error> {
        let state = self.relabel(turn, place, store, layout).await?;
        let volume = describe_volume(&state, &state.drives[place], volume);
        let api::Volume { name, bytes, drive, nsid, .. } = &volume;
        let (name, mib) = (Quoted(name), bytes >> 20);
        let message = format!("{verb} volume {name}: {mib} MiB, namespace {nsid} of drive {drive}");
        Ok(Changed { message, volume: Some(volume), ..Changed::default() })
    }
}

fn label_of(drive: &Drive) -> Result<&Label, Error> {
    let number = drive.facts.number;
    match &drive.holding {
        Holding::Labelled(Label { frozen: Some(_), .. }) => {
            refuse!(Refused, "drive {number}: {FROZEN}")
        }
        Holding::Labelled(label) => Ok(label),
        Holding::Unlabelled => {
            refuse!(Refused, "drive {number} has no label; run `drive init {number}` first")
        }
        Holding::Withheld(reason) => refuse!(Refused, "drive {number}: {reason}"),
    }
}

/// A size under the unit is more likely a forgotten unit than a wish for the smallest volume.
fn rounded(bytes: u64) -> Result<u64, Error> {
    match bytes.checked_next_multiple_of(EXTENT_UNIT) {
        _ if bytes < EXTENT_UNIT => {
            refuse!(Invalid, "{bytes} bytes is under the least of 1 MiB; give a unit, as in 64MiB")
        }
        Some(rounded) => Ok(rounded),
        None => refuse!(Full, "no drive holds {bytes} bytes"),
    }
}
