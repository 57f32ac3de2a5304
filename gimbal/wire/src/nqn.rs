//! NVMe Qualified Names.

use crate::text;
use core::{fmt, str::FromStr};

/// The name of a host or a subsystem. It holds no control character or space, so it is safe to print.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Nqn(heapless::String<{ Nqn::MAX_LEN }, u8>);

/// Why a text is not an NQN.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NqnError {
    /// The prefix is missing.
    #[error("an NQN starts with \"nqn.\", as in nqn.2027-01.example:db1")]
    Prefix,
    /// There are too many bytes.
    #[error("an NQN has at most 223 bytes")]
    Length,
    /// A character is not allowed.
    #[error("an NQN is UTF-8 text without spaces or control characters")]
    Character,
}

impl Nqn {
    /// The longest name in bytes.
    pub const MAX_LEN: usize = 223;
    /// The name that every discovery subsystem answers to.
    pub const DISCOVERY: &'static str = "nqn.2014-08.org.nvmexpress.discovery";

    /// The name [`Self::DISCOVERY`].
    pub fn discovery() -> Self {
        Self(Self::DISCOVERY.try_into().unwrap_or_default())
    }

    /// Reads a zero-terminated field.
    pub fn from_field(field: &[u8; 256]) -> Result<Self, NqnError> {
        str::from_utf8(text::trimmed(field)).map_err(|_| NqnError::Character)?.parse()
    }

    /// The name as a zero-terminated field.
    pub fn to_field(&self) -> [u8; 256] {
        text::padded(self.0.as_bytes(), 0)
    }

    /// The name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Nqn {
    type Err = NqnError;

    fn from_str(name: &str) -> Result<Self, NqnError> {
        if name.chars().any(|c| c.is_control() || c.is_whitespace()) {
            return Err(NqnError::Character);
        }
        if !name.starts_with("nqn.") {
            return Err(NqnError::Prefix);
        }
        name.try_into().map(Self).map_err(|_| NqnError::Length)
    }
}

impl fmt::Display for Nqn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl fmt::Debug for Nqn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self.as_str(), f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_survive_their_field() {
        let name = Nqn::discovery();
        assert_eq!(name.as_str(), Nqn::DISCOVERY);
        assert_eq!(Nqn::from_field(&name.to_field()), Ok(name));
    }

    #[test]
    fn bad_names_say_why() {
        assert_eq!("db1".parse::<Nqn>(), Err(NqnError::Prefix));
        assert_eq!("nqn.a\x1b[2J".parse::<Nqn>(), Err(NqnError::Character));
        assert_eq!(Nqn::from_field(&text::padded(b"nqn.\xff", 0)), Err(NqnError::Character));
        assert_eq!(Nqn::from_field(&text::padded(b"nqn.", b'x')), Err(NqnError::Length));
    }
}
