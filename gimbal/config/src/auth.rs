//! Secrets, and the `[auth]` table.

use gimbal_auth::{Group, Hash, Keys, Preference, Secret};

use crate::error::{Fault, Quoted};
use crate::value::{Table, Value};

pub(crate) fn preference(value: Value<'_>) -> Result<Preference, Fault> {
    let table = value.table("[auth]", &["hash", "group"])?;
    let (hashes, groups) = (Hash::ALL.map(|h| (h.name(), h)), Group::ALL.map(|g| (g.name(), g)));
    let mut preference = Preference::default();
    table.set("hash", &mut preference.hash, |value| value.choice(&hashes))?;
    table.set("group", &mut preference.group, |value| value.choice(&groups))?;
    Ok(preference)
}

/// The table's `secret`, which it must have, and its `controller_secret`.
pub(crate) fn keys(table: Table<'_>) -> Result<Keys, Fault> {
    let host = secret(table.require("secret")?)?;
    let controller = table.get("controller_secret").map(|value| match secret(value)? {
        same if same == host => Err(value.fault("must differ from `secret`")),
        secret => Ok(secret),
    });
    Ok(Keys { controller: controller.transpose()?, host })
}

/// A secret that is given is always enforced, even under `allow_any_host`.
pub(crate) fn tenant_keys(
    table: Table<'_>,
    name: &str,
    allow_any_host: bool,
) -> Result<Option<Keys>, Fault> {
    let given = table.get("secret").or(table.get("controller_secret"));
    match (given, table.get("no_auth").map(Value::boolean).transpose()?) {
        (Some(secret), Some(true)) => {
            Err(secret.fault("contradicts `no_auth = true`; remove one of the two"))
        }
        (Some(_), _) => keys(table).map(Some),
        (None, Some(true)) => Ok(None),
        (None, None) if allow_any_host => Ok(None),
        (None, _) => Err(table.fault(format_args!(
            "tenant {} is known only by its NQNs, which anyone can claim; give it a `secret` from \
             `nvme gen-dhchap-key`, or set `no_auth = true` in it to accept that",
            Quoted(name)
        ))),
    }
}

fn secret(value: Value<'_>) -> Result<Secret, Fault> {
    value.text()?.trim().parse().map_err(|cause| value.fault(format_args!("is not valid: {cause}")))
}
