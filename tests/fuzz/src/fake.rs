//! What the network tests' world takes from the drivers' fakes.

pub mod memory {
    #![expect(unsafe_code, reason = "a machine's memory is static, and each input boots one")]

    use gimbal_drivers::dma::Arena;
    use std::{cell::OnceCell, ptr::NonNull};

    thread_local! {
        static BANK: OnceCell<NonNull<[u8]>> = const { OnceCell::new() };
    }

    /// The same memory each time, where the tests' own arena is leaked.
    pub(crate) fn arena(len: usize) -> Arena {
        let mut bank = BANK.with(|bank| *bank.get_or_init(|| vec![0xa5; len].leak().into()));
        let mut arena = Arena::default();
        // SAFETY: only a `World` calls this, once. `frames::run` alone makes one, and drops it, with
        // all that points into the bank, before it returns.
        arena.add(unsafe { bank.as_mut() });
        arena
    }
}
