//! Sizes, rates and counts as people type them.
//!
//! `kB`, `MB`, `GB` and `TB` are powers of 1000, as on a drive's label. `KiB` to `TiB` are powers
//! of 1024, and so are the bare letters `K` to `T`, as in fio, dd and LVM. Case and spaces around
//! the unit do not matter, except in `Mb` and the like, which may mean bits and are refused.
//!
//! ```
//! use gimbal_config::units::{bandwidth, count, size};
//!
//! assert_eq!(size("64 mib"), Ok(64 << 20));
//! assert_eq!(size("1.5G"), Ok(3 << 29));
//! assert_eq!(bandwidth("200MB/s"), Ok(200_000_000));
//! assert_eq!(count("10k"), Ok(10_000));
//! ```

/// Why a quantity was refused. The caller says which text it was.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The text does not start with a number.
    #[error("expected a number with no sign, such as 64 or 1.5, and then its unit")]
    Number,
    /// A comma separates thousands in some countries and decimals in others.
    #[error("a comma is ambiguous; write decimals with a point, and thousands with nothing")]
    Comma,
    /// A fraction of a byte or of an operation, or a point that separates thousands.
    #[error("a point without a unit is ambiguous; write a whole number, or add the unit")]
    Fraction,
    /// The unit means, or may mean, bits.
    #[error("that unit may mean bits; give bytes, such as 200MB or 200MiB")]
    Bits,
    /// The unit of a size or bandwidth is unknown.
    #[error("unknown unit; use B, kB, MB, GB, TB, KiB, MiB, GiB or TiB")]
    SizeUnit,
    /// The unit of a count is unknown.
    #[error("unknown unit; use k for thousands or M for millions")]
    CountUnit,
    /// The result does not fit 64 bits.
    #[error("the number is too large")]
    Overflow,
}

/// A number of bytes, rounded down.
pub fn size(text: &str) -> Result<u64, Error> {
    parse(text, |unit| {
        if let [b'K' | b'M' | b'G' | b'T', b'b'] = unit.as_bytes() {
            return Err(Error::Bits);
        }
        let unit = unit.to_ascii_lowercase();
        let power = "kmgt".chars().position(|prefix| unit.starts_with(prefix));
        let (power, rest) = power.map_or((0, &unit[..]), |index| (index as u32 + 1, &unit[1..]));
        match rest {
            "b" | "byte" | "bytes" => Ok(1000_u64.pow(power)),
            "" => Ok(1024_u64.pow(power)),
            "i" | "ib" if power > 0 => Ok(1024_u64.pow(power)),
            "bps" | "bit" | "bits" | "ibit" => Err(Error::Bits),
            _ => Err(Error::SizeUnit),
        }
    })
}

/// Bytes a second: a [`size`], with or without `/s`.
pub fn bandwidth(text: &str) -> Result<u64, Error> {
    size(without_per_second(text))
}

/// A number of things, or of things a second. `k` is 1000 and `M` a million.
pub fn count(text: &str) -> Result<u64, Error> {
    parse(without_per_second(text), |unit| match unit {
        "" => Ok(1),
        "k" | "K" => Ok(1_000),
        "m" | "M" => Ok(1_000_000),
        _ => Err(Error::CountUnit),
    })
}

fn without_per_second(text: &str) -> &str {
    match text.rsplit_once('/') {
        Some((amount, per)) if ["s", "sec"].iter().any(|s| s.eq_ignore_ascii_case(per.trim())) => {
            amount
        }
        _ => text,
    }
}

fn parse(text: &str, scale_of: impl Fn(&str) -> Result<u64, Error>) -> Result<u64, Error> {
    if text.contains(',') {
        return Err(Error::Comma);
    }
    let text = text.trim();
    let unit = text.trim_start_matches(|c| matches!(c, '0'..='9' | '.' | '_'));
    let number = text[..text.len() - unit.len()].replace('_', "");
    let (whole, fraction) = number.split_once('.').unwrap_or((&number, ""));
    if fraction.contains('.') || whole.len() + fraction.len() == 0 {
        return Err(Error::Number);
    }
    let scale = scale_of(unit.trim_start())?;
    if scale == 1 && !fraction.is_empty() {
        return Err(Error::Fraction);
    }
    let scaled = || {
        let digits: u128 = [whole, fraction].concat().parse().ok()?;
        let divisor = 10_u128.checked_pow(fraction.len().try_into().ok()?)?;
        u64::try_from(digits.checked_mul(scale.into())? / divisor).ok()
    };
    scaled().ok_or(Error::Overflow)
}
