//! The image as an EFI application: a loader for itself.
//!
//! Firmware puts an application on any page, but the early map needs a 2 MiB boundary and defmt a
//! 64 KiB one. So the stub copies the image, writes what firmware knows into the device tree, ends
//! boot services, and enters the copy by the arm64 boot protocol. Until boot services end, an error
//! goes to firmware's console and control returns to whatever started the image.

#![allow(unsafe_code)]

mod files;
mod firmware;

use crate::arch::{clean, entry};
use crate::{framing, heap};
use alloc::{string::String, vec::Vec};
use core::convert::Infallible;
use core::fmt::{Display, Write};
use core::{ffi::c_void, slice};
use gimbal_board::{Handover, MemoryRun, PAGE, Tree};
use uefi::boot::{self, AllocateType, MemoryType};
use uefi::mem::memory_map::MemoryMap;
use uefi::{Handle, Status};

/// The alignment of the image, and the most that a device tree may hold.
const BLOCK: usize = 2 << 20;
/// What the tree must leave free for the memory map: 4,096 entries.
const MAP_ROOM: usize = 128 << 10;
const HEAP: usize = 8 << 20;

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("firmware offers no device tree (QEMU needs -M virt,acpi=off)")]
    NoTree,
    #[error("the device tree is too large")]
    TreeSize,
    #[error(transparent)]
    Board(#[from] gimbal_board::Error),
    #[error("cannot read {0}: {1}")]
    Unreadable(&'static str, Status),
    #[error("{0} is too long to be a configuration")]
    TooLong(&'static str),
}

/// Where `entry.s` leaves firmware's call, with the image relocated in place.
///
/// # Safety
///
/// The arguments are those of an EFI application's entry point.
pub unsafe extern "efiapi" fn main(image: Handle, system: *const c_void) -> Status {
    // SAFETY: the caller says so.
    unsafe {
        boot::set_image_handle(image);
        uefi::table::set_system_table(system.cast());
    }
    let image_size = (entry::image().end - entry::image().start) as usize;
    let size = BLOCK + image_size + BLOCK + HEAP;
    let pages = size / PAGE as usize;
    let Ok(start) = boot::allocate_pages(AllocateType::AnyPages, MemoryType::LOADER_DATA, pages)
    else {
        // Not by `say`, which needs the heap.
        let text = uefi::cstr16!("gimbal: firmware has too little free memory\r\n");
        let _ = uefi::system::with_stdout(|out| out.output_string(text));
        return Status::OUT_OF_RESOURCES;
    };
    // SAFETY: firmware has just given us these pages.
    let memory = unsafe { slice::from_raw_parts_mut(start.as_ptr(), size) };
    let memory = &mut memory[start.align_offset(BLOCK)..];
    let (copy, rest) = memory.split_at_mut(image_size);
    let (tree, rest) = rest.split_at_mut(BLOCK);

    // SAFETY: nothing has changed a variable with an initial value, or does during the copy.
    let file = unsafe { entry::file() };
    copy[..file.len()].copy_from_slice(file);
    heap::grow(rest);

    let Err(error) = load(copy, tree);
    say(error);
    // SAFETY: the pages are ours, and firmware unloads the image without running any more of it.
    let _ = unsafe { boot::free_pages(start, pages) };
    Status::LOAD_ERROR
}

fn load(copy: &[u8], room: &mut [u8]) -> Result<Infallible, Error> {
    let blob = firmware::device_tree()?;
    let tree = Tree::parse(&blob)?;
    let config = files::configuration()?;
    let mut handover = Handover {
        command_line: firmware::command_line(),
        initrd: config.as_ref().map(|text| {
            let start = text.as_ptr().expose_provenance() as u64;
            start..start + text.len() as u64
        }),
        entropy: firmware::entropy(),
        // Stands in for the real map, as the tree need not list any memory.
        memory: Vec::from([MemoryRun { kind: 7, start: 0, pages: 1, attributes: 8 }]),
        boot_count: firmware::boot_count(),
    };

    // A rehearsal, while an error can still be shown and the shell returned to.
    let trial = tree.amended(&handover);
    if trial.len() > room.len() - MAP_ROOM {
        return Err(Error::TreeSize);
    }
    let trial = Tree::parse(&trial)?;
    trial.board()?;
    if trial.console().is_none() {
        say("no console has a driver, so nothing more will be printed");
    }
    say("leaving UEFI");

    // SAFETY: every protocol is closed, and the heap is not firmware's.
    let map = unsafe { boot::exit_boot_services(None) };
    let runs = map.entries().take(MAP_ROOM / size_of::<[u64; 4]>()).map(|it| MemoryRun {
        kind: it.ty.0,
        start: it.phys_start,
        pages: it.page_count,
        attributes: it.att.bits(),
    });
    handover.memory = runs.collect();
    let blob = tree.amended(&handover);
    room[..blob.len()].copy_from_slice(&blob);

    // Both are read with the MMU off, which bypasses the caches.
    clean(copy);
    clean(room);
    // SAFETY: boot services have ended, and the copy and the tree are as the boot protocol asks.
    unsafe { entry::enter(copy, room) }
}

/// Prints a line on firmware's console.
fn say(text: impl Display) {
    let mut line = Vec::new();
    framing::line(text, |byte| line.push(byte));
    // Firmware's console is given a carriage return with every line feed.
    let line = String::from_utf8_lossy(&line);
    let _ = uefi::system::with_stdout(|out| writeln!(out, "{}", line.trim_end()));
}
