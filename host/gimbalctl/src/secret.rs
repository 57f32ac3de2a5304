//! Making secrets.

use anyhow::Result;
use gimbal_initiator::Secret;
use serde_json::json;

use crate::output::Output;

/// The `secret` command.
pub fn generate() -> Result<Output> {
    let mut random = [0; 32];
    getrandom::fill(&mut random)?;
    let secret = Secret::generate(random).expose();
    Ok(Output::success(format!("{secret}\n"), json!({ "secret": secret })))
}
