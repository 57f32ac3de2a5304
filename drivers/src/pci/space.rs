//! Handing out bus addresses from the host bridge's windows.
//!
//! Addresses only go up, so whatever lies behind one bridge is contiguous and its window can be set
//! once the walk comes back.

use crate::mmio::Registers;

/// Bridge windows start and end on multiples of this.
const BRIDGE_GRAIN: u64 = 1 << 20;

/// A range of bus addresses that the host bridge forwards, already mapped for the CPU.
#[derive(Clone, Copy, Debug)]
pub struct Window<R> {
    /// The range as the CPU reaches it.
    pub registers: R,
    /// Its start as BARs name it.
    pub bus_address: u64,
    /// Its length in bytes.
    pub len: u64,
    /// Whether only prefetchable BARs may go here.
    pub prefetchable: bool,
}

/// What is left of one window.
pub(super) struct Space<'a, R> {
    window: Option<&'a Window<R>>,
    /// The lowest address not yet given out.
    pub next: u64,
    end: u64,
}

impl<'a, R: Registers> Space<'a, R> {
    /// The space that suits any BAR, and the one for 64-bit prefetchable BARs. A bridge forwards
    /// other BARs only below 4 GiB.
    pub fn pair(windows: &'a [Window<R>]) -> [Self; 2] {
        let is_low = |window: &Window<R>| {
            !window.prefetchable && window.bus_address.saturating_add(window.len) <= 1 << 32
        };
        [true, false].map(|low| {
            let window = windows.iter().filter(|w| is_low(w) == low).max_by_key(|w| w.len);
            let (start, len) = window.map_or((0, 0), |window| (window.bus_address, window.len));
            // A BAR of zero means "unassigned" to some devices.
            Self {
                window,
                next: start.max(1),
                end: start.saturating_add(len) & !(BRIDGE_GRAIN - 1),
            }
        })
    }

    /// A naturally aligned range of `size` bytes: its bus address, and the way to it.
    pub fn take(&mut self, size: u64) -> Option<(u64, R)> {
        let window = self.window?;
        let start = self.next.checked_next_multiple_of(size)?;
        let end = start.checked_add(size).filter(|&end| end <= self.end)?;
        let offset = usize::try_from(start - window.bus_address).ok()?;
        let registers = window.registers.window(offset, usize::try_from(size).ok()?)?;
        self.next = end;
        Some((start, registers))
    }

    /// Moves on to where a bridge's window may start or end.
    pub fn boundary(&mut self) -> u64 {
        self.next = self.next.checked_next_multiple_of(BRIDGE_GRAIN).unwrap_or(self.next);
        self.next
    }
}
