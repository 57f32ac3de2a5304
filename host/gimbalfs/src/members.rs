//! The `format` and `replace` commands, which take namespaces for the store.

use std::sync::Arc;

use anyhow::{Result, ensure};
use clap::Args;
use gimbal_blobstore::{Drive, FormatOptions, Owner, Store};
use gimbal_cli::Refusal;
use gimbal_cli::text::{size, table};
use rustix::process::{getegid, geteuid};

use crate::pool::{Access, Opening};
use crate::print;
use crate::report::Report;

#[derive(Args)]
pub struct Consent {
    /// Go ahead. Without this, only list what would be taken
    #[arg(long)]
    yes: bool,
    /// Also take namespaces that hold data, AND DESTROY IT, or that put both copies on one drive
    #[arg(long)]
    force: bool,
}

impl Consent {
    fn check(&self, drives: &[Arc<dyn Drive>]) -> Result<()> {
        let rows = drives.iter().map(|drive| drive.info()).map(|it| [it.name, size(it.bytes)]);
        print(&table(["NAMESPACE", "SIZE"], 1, rows));
        ensure!(self.yes, Refusal::Usage("to give this to the file system, pass --yes".into()));
        Ok(())
    }
}

pub fn format(access: &Access, consent: &Consent) -> Result<()> {
    let pool = access.connect(true, None)?;
    pool.require_all()?;
    let drives = pool.drives();
    consent.check(&drives)?;
    let owner = Owner { mode: 0o755, uid: geteuid().as_raw(), gid: getegid().as_raw() };
    Store::format(drives, &FormatOptions { force: consent.force, owner, ..Default::default() })?;
    print("formatted\n");
    Ok(())
}

#[derive(Args)]
pub struct Replace {
    /// The new one, as `status` names it
    #[arg(value_name = "ADDRESS:PORT/ID")]
    namespace: String,
    /// The lost one, as `status` numbers it. Needed if several absent ones could be meant
    #[arg(long, value_name = "N")]
    member: Option<usize>,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    opening: Opening,
}

impl Replace {
    pub fn run(&self, access: &Access) -> Result<()> {
        let pool = access.connect(true, None)?;
        let place = |name: &str| name.split(' ').next().map(String::from);
        let mut drives = pool.drives();
        drives.retain(|drive| place(&drive.info().name) == place(&self.namespace));
        let unknown = || format!("{:?} is not offered; `status` lists what is", self.namespace);
        ensure!(drives.len() == 1, Refusal::Usage(unknown()));
        self.consent.check(&drives)?;

        let store = pool.open(self.opening.options())?;
        let member = store.replace(drives.remove(0), self.member, self.consent.force)?;
        print(&format!("replaced member {member}\n"));
        Report::Scrub.show_and_close(&store)
    }
}
