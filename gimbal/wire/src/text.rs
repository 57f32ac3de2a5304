//! Fixed-width text fields.

/// A field that holds `text`, cut to fit, and then `fill`: spaces in ASCII fields, zeros in NQNs.
pub fn padded<const N: usize>(text: &[u8], fill: u8) -> [u8; N] {
    core::array::from_fn(|at| text.get(at).copied().unwrap_or(fill))
}

/// The text of a field: what precedes any zero byte, without spaces around it.
pub fn trimmed(field: &[u8]) -> &[u8] {
    field.split(|&byte| byte == 0).next().unwrap_or_default().trim_ascii()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn padding_comes_off_again() {
        assert_eq!(&padded::<4>(b"ab", b' '), b"ab  ");
        assert_eq!(&padded::<2>(b"abc", 0), b"ab");
        assert_eq!(trimmed(b" ab \0junk"), b"ab");
    }
}
