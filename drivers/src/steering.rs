//! Receive-side scaling in which the destination TCP port alone picks the queue.
//!
//! Bit `31 - j` of a Toeplitz hash is the parity of the input bits `i` for which key bit `i + j` is
//! set. A key of one bit therefore copies a run of the input into the hash, reversed. The input for
//! TCP over IPv4 ends with the destination port at bit 95, so key bit 120 puts the port's low seven
//! bits in the hash's low seven, and those index the table.

/// Entries in the indirection table.
pub const TABLE_LEN: usize = 128;

/// The hash key. Its bits are numbered from the top bit of its first byte.
pub const KEY: [u8; 40] = {
    let mut key = [0; 40];
    key[120 / 8] = 0x80;
    key
};

/// Where one port's frames should arrive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    /// The destination TCP port.
    pub port: u16,
    /// The queue, taken modulo the number that the card turns out to have.
    pub queue: u16,
}

/// The indirection table that goes with [`KEY`]. Ports that are equal modulo [`TABLE_LEN`] share an
/// entry, and the first route has it. Entries without a route name queue 0.
pub fn table(routes: &[Route], queues: u16) -> [u16; TABLE_LEN] {
    let mut table = [0; TABLE_LEN];
    for route in routes.iter().rev() {
        let entry = route.port.reverse_bits() >> (u16::BITS - TABLE_LEN.ilog2());
        table[usize::from(entry)] = route.queue % queues.max(1);
    }
    table
}
