//! Keeps the users of a whole drive from labelling it.
//!
//! A label grants access, so a tenant who could write one would choose the next boot's tenants; a
//! broken one would take the drive away from everybody. A drive is labelled only if [`MAGIC`] stands
//! at one of [`OFFSETS`] of its first namespace. There, a tenant's magic is stored as [`DISGUISE`]
//! and changed back when read. Both constants are part of the format in `docs/label.md`.

/// What makes a drive labelled.
pub const MAGIC: [u8; 16] = *b"GIMBAL-LABEL\xc7\x1e\x9a\x5d";

/// What a tenant's [`MAGIC`] is stored as.
pub const DISGUISE: [u8; 16] = *b"\x3b\xe4\x86\x0f\xd2\x71\xac\x58\x97\x2d\xf0\x4e\xb9\x63\x15\xca";

/// Where the magic counts: at the label's two copies, and at its mark.
pub const OFFSETS: [u64; 3] = [0, 1 << 20, GUARDED_BYTES - 4096];

/// IO that starts at or above this offset needs no guard.
pub const GUARDED_BYTES: u64 = 2 << 20;

/// The data holds [`DISGUISE`] where it would be read back as something else.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the data holds a reserved value at the place of a label")]
pub struct Refused;

/// Prepares whole blocks that are to be written at byte `offset`. Refused data is left unchanged.
pub fn disguise(offset: u64, data: &mut [u8]) -> Result<(), Refused> {
    if OFFSETS.iter().any(|&at| field(at, offset, data).is_some_and(|field| *field == DISGUISE)) {
        return Err(Refused);
    }
    replace(offset, data, &MAGIC, &DISGUISE);
    Ok(())
}

/// Restores whole blocks that were read from byte `offset`.
pub fn reveal(offset: u64, data: &mut [u8]) {
    replace(offset, data, &DISGUISE, &MAGIC);
}

fn replace(offset: u64, data: &mut [u8], from: &[u8; 16], to: &[u8; 16]) {
    for at in OFFSETS {
        if let Some(field) = field(at, offset, data).filter(|field| *field == from) {
            *field = *to;
        }
    }
}

/// The bytes of `data` that lie at `at` on the drive. They never span two blocks.
fn field(at: u64, offset: u64, data: &mut [u8]) -> Option<&mut [u8; 16]> {
    data.get_mut(usize::try_from(at.checked_sub(offset)?).ok()?..)?.first_chunk_mut()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_magic_never_lands_and_always_reads_back() {
        let written = MAGIC.repeat(256);
        for (at, before) in OFFSETS.into_iter().flat_map(|at| [0, 512, 3584].map(|by| (at, by))) {
            let Some(offset) = at.checked_sub(before) else { continue };
            let mut data = written.clone();
            disguise(offset, &mut data).unwrap();
            let changed = data.chunks(16).enumerate().filter(|(_, field)| *field != MAGIC);
            assert!(changed.eq([(before as usize / 16, &DISGUISE[..])]));
            reveal(offset, &mut data);
            assert_eq!(data, written);
        }
    }

    #[test]
    fn the_disguise_is_refused_only_where_it_counts() {
        let mut data = DISGUISE.repeat(32);
        for at in OFFSETS {
            assert_eq!(disguise(at, &mut data), Err(Refused));
            assert_eq!(disguise(at + 512, &mut data), Ok(()));
        }
        assert_eq!(disguise(u64::MAX, &mut data), Ok(()));
        assert_eq!(data, DISGUISE.repeat(32));
    }
}
