//! The names that requests bring.

use gimbal_config::Quoted;
use gimbal_label::MAX_NAME_BYTES;
use gimbal_wire::Nqn;

use crate::{api::Error, refuse};

/// Checks the name of a new tenant or volume. Those that pass need no quotes in a shell, and cannot
/// be taken for an option or hold a secret.
pub(crate) fn check(name: &str) -> Result<(), Error> {
    if name.len() > MAX_NAME_BYTES
        || !name.starts_with(char::is_alphanumeric)
        || !name.chars().all(|c| c.is_alphanumeric() || matches!(c, '.' | '_' | '-'))
    {
        refuse!(
            Invalid,
            "{} cannot be a name; use up to {MAX_NAME_BYTES} bytes of letters, digits, '.', '_' \
             and '-', and start with a letter or digit",
            Quoted(name)
        );
    }
    Ok(())
}

pub(crate) fn host(text: &str) -> Result<Nqn, Error> {
    match text.trim().parse() {
        // Such a host would look, in a listing, like one that it is not.
        Ok(_) if text.trim().chars().any(|c| !c.is_ascii() && c.escape_debug().len() > 1) => {
            refuse!(Invalid, "host {} holds an invisible character; type it again", Quoted(text))
        }
        Ok(host) => Ok(host),
        Err(cause) => refuse!(Invalid, "{} is not a host's name: {cause}", Quoted(text)),
    }
}
