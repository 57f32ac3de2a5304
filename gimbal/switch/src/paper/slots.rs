//! Virtual slots and credits (the paper's sections 3.5 and 3.6). A slot is a group of one tenant's
//! IOs. It closes when their cost-weighted sizes fill it, and is free once all of them are done.

use alloc::{boxed::Box, vec, vec::Vec};

use crate::{Limits, PaperConstants};

/// What a slot is taken to hold until the tenant has finished one.
const FIRST_IOS_PER_SLOT: u32 = 32;

#[derive(Clone, Copy, Debug, Default)]
struct Slot {
    weighted_bytes: u32,
    ios: u32,
    pending: u32,
}

/// One tenant's slots.
#[derive(Clone, Debug)]
pub struct Holding {
    open: Option<u32>,
    /// The open one included.
    held: u32,
    ios_in_last: u32,
}

impl Default for Holding {
    fn default() -> Self {
        Self { open: None, held: 0, ios_in_last: FIRST_IOS_PER_SLOT }
    }
}

/// Every tenant's slots.
#[derive(Debug)]
pub struct Slots {
    slots: Box<[Slot]>,
    free: Vec<u32>,
    slot_bytes: u32,
    budget: u32,
}

impl Slots {
    pub fn new(constants: &PaperConstants, limits: Limits) -> Self {
        // A slot in use is either some tenant's open one, or has an IO at the drive.
        let most = u32::from(limits.tenants) + u32::from(limits.drive_depth.max(1));
        Self {
            slots: vec![Slot::default(); most as usize].into(),
            free: (0..most).rev().collect(),
            slot_bytes: constants.slot_bytes,
            budget: constants.slots.into(),
        }
    }

    #[inline]
    fn allowance(&self, busy_tenants: u32) -> u32 {
        (self.budget / busy_tenants.max(1)).max(1)
    }

    #[inline]
    pub fn has_room(&self, holding: &Holding, busy_tenants: u32) -> bool {
        holding.open.is_some() || holding.held < self.allowance(busy_tenants)
    }

    /// Adds an IO to the tenant's open slot, and names that slot.
    #[inline]
    pub fn add(&mut self, holding: &mut Holding, weighted_bytes: u32) -> u32 {
        let index = holding.open.unwrap_or_else(|| {
            holding.held += 1;
            self.free.pop().expect("there is a slot for every tenant and every IO in flight")
        });
        let slot = &mut self.slots[index as usize];
        slot.weighted_bytes += weighted_bytes;
        slot.ios += 1;
        slot.pending += 1;
        holding.open = (slot.weighted_bytes < self.slot_bytes).then_some(index);
        index
    }

    #[inline]
    pub fn complete(&mut self, holding: &mut Holding, index: u32) {
        let slot = &mut self.slots[index as usize];
        slot.pending -= 1;
        if slot.pending == 0 && holding.open != Some(index) {
            holding.ios_in_last = slot.ios;
            holding.held -= 1;
            self.release(index);
        }
    }

    /// Takes back an idle tenant's open slot.
    pub fn forget(&mut self, holding: &mut Holding) {
        if let Some(index) = core::mem::take(holding).open {
            self.release(index);
        }
    }

    #[inline]
    fn release(&mut self, index: u32) {
        self.slots[index as usize] = Slot::default();
        self.free.push(index);
    }

    #[inline]
    pub fn credit(&self, holding: &Holding, busy_tenants: u32) -> u32 {
        self.allowance(busy_tenants) * holding.ios_in_last
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand::{Rng, SeedableRng, rngs::SmallRng};

    const LIMITS: Limits = Limits { tenants: 3, ios: 64, drive_depth: 64 };

    #[test]
    fn a_slot_is_free_only_when_all_of_it_is_done() {
        let mut slots = Slots::new(&PaperConstants::default(), LIMITS);
        let mut holding = Holding::default();
        // At cost 9, four 4 KiB writes fill a slot, and eight tenants have one each.
        for slot in [(); 4].map(|()| slots.add(&mut holding, 9 * 4096)) {
            assert!(!slots.has_room(&holding, 8) && slots.has_room(&holding, 4));
            slots.complete(&mut holding, slot);
        }
        assert!(slots.has_room(&holding, 100));
        assert_eq!([1, 3, 100].map(|busy| slots.credit(&holding, busy)), [32, 8, 4]);
    }

    #[test]
    fn slots_are_conserved() {
        let mut rng = SmallRng::seed_from_u64(1);
        let mut slots = Slots::new(&PaperConstants::default(), LIMITS);
        let mut holdings: [Holding; 3] = Default::default();
        let mut flying = Vec::new();
        for _ in 0..20_000 {
            let tenant = rng.random_range(0..3);
            if rng.random() && flying.len() < 64 && slots.has_room(&holdings[tenant], 3) {
                let slot = slots.add(&mut holdings[tenant], rng.random_range(4096..150_000));
                flying.push((tenant, slot));
            } else if !flying.is_empty() {
                let (tenant, slot) = flying.swap_remove(rng.random_range(0..flying.len()));
                slots.complete(&mut holdings[tenant], slot);
            } else {
                slots.forget(&mut holdings[tenant]);
            }
            assert!(holdings.iter().all(|holding| holding.held <= 2));
            let held: u32 = holdings.iter().map(|holding| holding.held).sum();
            assert_eq!(held as usize + slots.free.len(), slots.slots.len());
        }
    }
}
