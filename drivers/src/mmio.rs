//! Device registers, and the barriers that order them against DMA memory.
//!
//! Each access is one plain load or store in assembly. Left to itself, the compiler may choose an
//! addressing mode that a hypervisor cannot emulate.

#![allow(unsafe_code)]

/// A block of little-endian registers. Tests implement it to play a device.
///
/// An access that is misaligned or outside the block is a bug in the driver, and panics. An offset
/// that comes from a device is checked by cutting a [`Self::window`] at it.
pub trait Registers: Sized {
    /// The `len` bytes at `offset`, if they lie inside this block.
    fn window(&self, offset: usize, len: usize) -> Option<Self>;
    /// Reads 8 bits.
    fn read8(&self, offset: usize) -> u8;
    /// Reads 16 bits.
    fn read16(&self, offset: usize) -> u16;
    /// Reads 32 bits.
    fn read32(&self, offset: usize) -> u32;
    /// Reads 64 bits in one access.
    fn read64(&self, offset: usize) -> u64;
    /// Writes 8 bits.
    fn write8(&self, offset: usize, value: u8);
    /// Writes 16 bits.
    fn write16(&self, offset: usize, value: u16);
    /// Writes 32 bits.
    fn write32(&self, offset: usize, value: u32);
    /// Writes 64 bits in one access.
    fn write64(&self, offset: usize, value: u64);

    /// Reads 64 bits as two halves, low first, which every PCI device accepts.
    fn read_halves(&self, offset: usize) -> u64 {
        u64::from(self.read32(offset)) | u64::from(self.read32(offset + 4)) << 32
    }

    /// Writes 64 bits as two halves, low first, which every PCI device accepts.
    fn write_halves(&self, offset: usize, value: u64) {
        self.write32(offset, value as u32);
        self.write32(offset + 4, (value >> 32) as u32);
    }
}

/// A range of device memory.
#[derive(Clone, Copy, Debug)]
pub struct Mmio {
    start: usize,
    len: usize,
}

impl Mmio {
    /// The `len` bytes at address `start`.
    ///
    /// # Safety
    ///
    /// The range stays mapped as device memory, and no Rust object lives in it. A device can write
    /// wherever its registers tell it to, so the caller hands the range only to its proper driver.
    pub const unsafe fn new(start: usize, len: usize) -> Self {
        Self { start, len }
    }

    #[inline]
    fn address<T>(&self, offset: usize) -> usize {
        let address = self.start.wrapping_add(offset);
        let inside = offset < self.len && self.len - offset >= size_of::<T>();
        assert!(inside && address.is_multiple_of(size_of::<T>()), "bad register offset");
        address
    }
}

macro_rules! access {
    ($int:ty, $read:ident, $load:literal, $write:ident, $store:literal) => {
        #[inline]
        fn $read(&self, offset: usize) -> $int {
            let address = self.address::<$int>(offset);
            let value: $int;
            // SAFETY: the address is aligned and inside the range promised to `new`.
            unsafe {
                core::cfg_select! {
                    target_arch = "aarch64" => {
                        core::arch::asm!($load, out(reg) value, in(reg) address, options(nostack, preserves_flags));
                    }
                    _ => {
                        value = core::ptr::with_exposed_provenance::<$int>(address).read_volatile();
                    }
                }
            }
            value
        }

        #[inline]
        fn $write(&self, offset: usize, value: $int) {
            let address = self.address::<$int>(offset);
            // SAFETY: the address is aligned and inside the range promised to `new`.
            unsafe {
                core::cfg_select! {
                    target_arch = "aarch64" => {
                        core::arch::asm!($store, in(reg) value, in(reg) address, options(nostack, preserves_flags));
                    }
                    _ => {
                        core::ptr::with_exposed_provenance_mut::<$int>(address).write_volatile(value);
                    }
                }
            }
        }
    };
}

impl Registers for Mmio {
    #[inline]
    fn window(&self, offset: usize, len: usize) -> Option<Self> {
        (offset.checked_add(len)? <= self.len).then(|| Self { start: self.start + offset, len })
    }

    access!(u8, read8, "ldrb {:w}, [{}]", write8, "strb {:w}, [{}]");
    access!(u16, read16, "ldrh {:w}, [{}]", write16, "strh {:w}, [{}]");
    access!(u32, read32, "ldr {:w}, [{}]", write32, "str {:w}, [{}]");
    access!(u64, read64, "ldr {:x}, [{}]", write64, "str {:x}, [{}]");
}

/// Ordering as a device sees it. Devices are in the outer shareable domain, which the atomic
/// fences do not cover. Each barrier also stops the compiler from moving memory accesses across it.
pub mod barrier {
    macro_rules! barrier {
        ($(#[$doc:meta])* $name:ident, $instruction:literal, $on_host:ident) => {
            $(#[$doc])*
            #[inline]
            pub fn $name() {
                core::cfg_select! {
                    target_arch = "aarch64" => {
                        // SAFETY: a barrier changes no state.
                        unsafe { core::arch::asm!($instruction, options(nostack, preserves_flags)) }
                    }
                    _ => {
                        core::sync::atomic::fence(core::sync::atomic::Ordering::$on_host);
                    }
                }
            }
        };
    }

    barrier! {
        /// Earlier stores come before later stores: between a descriptor and its doorbell.
        stores, "dmb oshst", Release
    }
    barrier! {
        /// Earlier loads come before later loads and stores: between a valid bit and its data.
        loads, "dmb oshld", Acquire
    }
    barrier! {
        /// Everything earlier comes before everything later, a store before a load included.
        full, "dmb osh", SeqCst
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn block() -> Mmio {
        let memory = alloc::vec![0u64; 2].leak();
        // SAFETY: the memory is leaked and reached in no other way.
        unsafe { Mmio::new(memory.as_mut_ptr().expose_provenance(), 16) }
    }

    #[test]
    fn windows_stay_inside() {
        let block = block();
        block.window(8, 8).unwrap().write_halves(0, 0x1122_3344_5566_7788);
        assert_eq!(block.read64(8), 0x1122_3344_5566_7788);
        assert_eq!((block.read8(15), block.read16(8)), (0x11, 0x7788));
        assert!(block.window(9, 8).is_none());
        assert!(block.window(usize::MAX, 2).is_none());
    }

    #[test]
    #[should_panic(expected = "bad register offset")]
    fn an_access_past_the_end_is_caught() {
        block().window(0, 6).unwrap().read32(4);
    }
}
