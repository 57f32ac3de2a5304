//! CRC32C on the processor's own instructions.

core::arch::global_asm!(include_str!("crc.s"));

unsafe extern "C" {
    fn crc32c_update(state: u32, from: *const u8, len: usize) -> u32;
    fn crc32c_copy(state: u32, from: *const u8, len: usize, to: *mut u8) -> u32;
}

/// The digest as the image computes it.
#[derive(Clone, Copy, Debug)]
pub struct HardwareCrc;

impl gimbal_wire::Crc32c for HardwareCrc {
    #[inline]
    fn update(state: u32, bytes: &[u8]) -> u32 {
        // SAFETY: the routine reads exactly the slice.
        unsafe { crc32c_update(state, bytes.as_ptr(), bytes.len()) }
    }

    #[inline]
    fn copy(state: u32, to: &mut [u8], from: &[u8]) -> u32 {
        assert!(to.len() == from.len());
        // SAFETY: the routine reads exactly the one slice and writes exactly the other.
        unsafe { crc32c_copy(state, from.as_ptr(), from.len(), to.as_mut_ptr()) }
    }
}
