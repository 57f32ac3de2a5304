//! What firmware can tell the stub. Nothing here changes a variable or a file.

use super::{BLOCK, Error};
use alloc::{string::String, vec::Vec};
use core::slice;
use gimbal_board::BootCount;
use uefi::boot::{self, OpenProtocolAttributes, OpenProtocolParams, ScopedProtocol};
use uefi::proto::{ProtocolPointer, loaded_image::LoadedImage, rng::Rng};
use uefi::runtime::{self, VariableVendor};
use uefi::{Guid, Handle, cstr16, guid};

const DEVICE_TREE: Guid = guid!("b1b621d5-f19c-41a5-830b-d9152c69aae0");
/// The table in which boot loaders pass a seed to Linux: a 32-bit length, then the bytes.
const RANDOM_SEED: Guid = guid!("1ce1e5bc-7ceb-42f2-81e5-8aadf180f57b");
const BROADCOM: VariableVendor = VariableVendor(guid!("c075edd3-681a-4869-8a54-606751c46f4e"));

/// Opens a protocol without taking it from the drivers that use it, as the shell's disk is used.
pub fn open<P: ProtocolPointer + ?Sized>(handle: Handle) -> uefi::Result<ScopedProtocol<P>> {
    let params = OpenProtocolParams { handle, agent: boot::image_handle(), controller: None };
    // SAFETY: nothing uninstalls a protocol during the stub's short use of it.
    unsafe { boot::open_protocol(params, OpenProtocolAttributes::GetProtocol) }
}

fn table(guid: Guid) -> Option<*const u8> {
    uefi::system::with_config_table(|tables| {
        let found = tables.iter().find(|table| table.guid == guid && !table.address.is_null());
        Some(found?.address.cast())
    })
}

/// A copy of the device tree, which outlasts boot services.
pub fn device_tree() -> Result<Vec<u8>, Error> {
    let start = table(DEVICE_TREE).ok_or(Error::NoTree)?;
    // SAFETY: a tree opens with a magic number and its size.
    let size = u32::from_be_bytes(unsafe { start.add(4).cast::<[u8; 4]>().read() }) as usize;
    // SAFETY: the table is as long as it says.
    (size <= BLOCK)
        .then(|| unsafe { slice::from_raw_parts(start, size) }.into())
        .ok_or(Error::TreeSize)
}

/// The load options. A boot manager may pass binary data, which ends at its first non-text.
pub fn command_line() -> String {
    let Ok(image) = open::<LoadedImage>(boot::image_handle()) else { return String::new() };
    let units = image.load_options_as_bytes().unwrap_or_default().as_chunks().0;
    let units = units.iter().take(4096).map(|&unit| u16::from_le_bytes(unit));
    char::decode_utf16(units).map_while(Result::ok).take_while(|&it| it != '\0').collect()
}

/// Bytes from firmware's generator and from an earlier loader, as far as there are any.
pub fn entropy() -> Vec<u8> {
    let mut bytes = [0; 64];
    let generator = boot::get_handle_for_protocol::<Rng>().and_then(open::<Rng>);
    let drawn = generator.and_then(|mut it| it.get_rng(None, &mut bytes)).map(|()| &bytes[..]);
    // SAFETY: the table is as long as it says.
    let passed = table(RANDOM_SEED).map(|start| unsafe {
        let size = start.cast::<u32>().read_unaligned() as usize;
        slice::from_raw_parts(start.add(4), size.min(512))
    });
    [drawn.unwrap_or_default(), passed.unwrap_or_default()].concat()
}

/// The Stingray's boot counter. Which vendor owns the variables depends on the firmware's version.
pub fn boot_count() -> Option<BootCount> {
    [BROADCOM, VariableVendor::GLOBAL_VARIABLE].iter().find_map(|vendor| {
        let [count, limit] =
            [cstr16!("bcm_boot_count"), cstr16!("bcm_max_boot_count")].map(|name| {
                let mut bytes = [0; 8];
                runtime::get_variable(name, vendor, &mut bytes).ok()?;
                Some(u64::from_le_bytes(bytes) as u32)
            });
        count.or(limit).map(|_| BootCount { count: count.unwrap_or(0), limit: limit.unwrap_or(0) })
    })
}
