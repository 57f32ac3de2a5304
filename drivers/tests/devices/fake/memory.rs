//! RAM as a device reaches it: by address, and only inside the test's arenas.

#![allow(unsafe_code)]

use gimbal_drivers::dma::Arena;
use std::cell::RefCell;
use std::ops::Range;
use zerocopy::{FromBytes, Immutable, IntoBytes};

thread_local! {
    static BANKS: RefCell<Vec<Range<usize>>> = const { RefCell::new(Vec::new()) };
}

/// An arena full of rubbish, as RAM is at boot.
pub fn arena(len: usize) -> Arena {
    let bank = vec![0xa5; len].leak();
    let start = bank.as_ptr().addr();
    BANKS.with_borrow_mut(|banks| banks.push(start..start + len));
    let mut arena = Arena::default();
    arena.add(bank);
    arena
}

fn pointer(address: u64, len: usize) -> *mut u8 {
    let start = address as usize;
    let holds = |bank: &Range<usize>| bank.start <= start && start + len <= bank.end;
    assert!(BANKS.with_borrow(|banks| banks.iter().any(holds)), "DMA to {address:#x}");
    std::ptr::with_exposed_provenance_mut(start)
}

pub fn bytes(address: u64, len: usize) -> Vec<u8> {
    // SAFETY: the range is in a leaked bank, and the driver is not using it during this call.
    unsafe { std::slice::from_raw_parts(pointer(address, len), len) }.to_vec()
}

pub fn load<T: FromBytes>(address: u64) -> T {
    T::read_from_bytes(&bytes(address, size_of::<T>())).unwrap()
}

pub fn store<T: IntoBytes + Immutable + ?Sized>(address: u64, value: &T) {
    let bytes = value.as_bytes();
    // SAFETY: as for `bytes`.
    unsafe { pointer(address, bytes.len()).copy_from(bytes.as_ptr(), bytes.len()) }
}
