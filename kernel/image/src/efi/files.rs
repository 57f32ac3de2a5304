//! Finds the configuration: the initrd if firmware offers one, or else a file beside the image.
//!
//! One that is there but cannot be read is an error. Going on would put the built-in one in force.

use super::{Error, firmware::open, say};
use alloc::{vec, vec::Vec};
use gimbal_config::MAX_FILE_BYTES;
use uefi::proto::device_path::{DevicePath, DevicePathNodeEnum};
use uefi::proto::media::file::{File, FileAttribute, FileMode};
use uefi::proto::media::fs::SimpleFileSystem;
use uefi::proto::{loaded_image::LoadedImage, unsafe_protocol};
use uefi::{CStr16, Status, StatusExt, boot, guid};
use uefi_raw::protocol::media::LoadFile2Protocol;

const FILE: &str = "gimbal.toml";

/// Fills the buffer and returns the length, or `None` if there is no such source.
type Source = fn(&mut [u8]) -> uefi::Result<Option<usize>>;

/// The text of the configuration, if firmware has one.
pub fn configuration() -> Result<Option<Vec<u8>>, Error> {
    let mut text = vec![0; MAX_FILE_BYTES + 1];
    for (name, read) in [("the initrd", initrd as Source), (FILE, beside_image)] {
        match read(&mut text).map_err(|error| error.status()) {
            Ok(None) => {}
            Ok(Some(len @ ..=MAX_FILE_BYTES)) => {
                say(format_args!("the configuration is {name}"));
                text.truncate(len);
                return Ok(Some(text));
            }
            Ok(Some(_)) | Err(Status::BUFFER_TOO_SMALL) => return Err(Error::TooLong(name)),
            Err(status) => return Err(Error::Unreadable(name, status)),
        }
    }
    Ok(None)
}

/// The library's own wrapper allocates as much as firmware asks for.
#[repr(transparent)]
#[unsafe_protocol(LoadFile2Protocol::GUID)]
struct LoadFile2(LoadFile2Protocol);

/// By Linux's convention, an initrd is a LoadFile2 protocol at one fixed device path.
fn initrd(buffer: &mut [u8]) -> uefi::Result<Option<usize>> {
    const VENDOR_MEDIA: [u8; 4] = [4, 3, 20, 0];
    const END: [u8; 4] = [0x7f, 0xff, 4, 0];
    let vendor = guid!("5568e427-68fc-4f3d-ac74-ca555231cc68").to_bytes();
    let bytes = [&VENDOR_MEDIA[..], &vendor, &END].concat();
    let mut path = <&DevicePath>::try_from(&bytes[..]).expect("the path is well formed");
    let Ok(handle) = boot::locate_device_path::<LoadFile2>(&mut path) else { return Ok(None) };
    let protocol = &mut open::<LoadFile2>(handle)?.0;
    let (path, mut len) = (path.as_ffi_ptr().cast(), buffer.len());
    // SAFETY: the path is whole, and the buffer has `len` bytes.
    let status = unsafe {
        (protocol.load_file)(protocol, path, false.into(), &mut len, buffer.as_mut_ptr().cast())
    };
    if status == Status::NOT_FOUND { Ok(None) } else { status.to_result_with_val(|| Some(len)) }
}

fn beside_image(buffer: &mut [u8]) -> uefi::Result<Option<usize>> {
    let image = open::<LoadedImage>(boot::image_handle())?;
    // An image that came from memory or the network has no folder.
    let volume = image.device().and_then(|device| open::<SimpleFileSystem>(device).ok());
    let Some((mut volume, own)) = volume.zip(image.file_path()) else { return Ok(None) };
    let path = sibling(own);
    let path = CStr16::from_u16_with_nul(&path).map_err(|_| Status::INVALID_PARAMETER)?;
    match volume.open_volume()?.open(path, FileMode::Read, FileAttribute::empty()) {
        Err(error) if error.status() == Status::NOT_FOUND => Ok(None),
        file => file?.into_regular_file().ok_or(Status::UNSUPPORTED)?.read(buffer).map(Some),
    }
}

/// The path of [`FILE`] in the folder of `own`, which firmware may have cut into several nodes.
fn sibling(own: &DevicePath) -> Vec<u16> {
    const SEPARATOR: u16 = b'\\' as u16;
    let mut path = Vec::new();
    for node in own.node_iter() {
        if let Ok(DevicePathNodeEnum::MediaFilePath(part)) = node.as_enum() {
            path.push(SEPARATOR);
            path.extend(part.path_name().iter().take_while(|&unit| unit != 0));
        }
    }
    path.dedup_by(|next, kept| *next == SEPARATOR && *kept == SEPARATOR);
    path.truncate(path.iter().rposition(|&unit| unit == SEPARATOR).map_or(0, |at| at + 1));
    path.extend(FILE.encode_utf16().chain([0]));
    path
}
