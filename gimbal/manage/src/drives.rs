//! Labelling a drive.

use alloc::format;
use gimbal_config::Quoted;
use gimbal_label::{Found, Layout, Space, Store};

use crate::api::{Changed, Error};
use crate::state::{Drive, Holding};
use crate::{Machine, Manager, refuse, signatures};

impl<M: Machine> Manager<M> {
    pub(crate) async fn init_drive(
        &self,
        number: usize,
        force: bool,
        discard: bool,
    ) -> Result<Changed, Error> {
        let (turn, before) = (self.turn().await, self.state());
        let place = before.place_of(number)?;
        let drive = &before.drives[place];
        self.check_available(drive, force).await?;
        // Withholding a drive disconnects its hosts, so first see whether there is any point.
        self.inspect(drive, force, discard).await?;

        let mut drives = before.drives.clone();
        drives[place].holding = Holding::Withheld("it is being labelled".into());
        self.publish(&turn, drives, before.register.clone()).await;
        let store = match self.inspect(drive, force, discard).await {
            Ok(store) => store,
            Err(error) => {
                self.publish(&turn, before.drives.clone(), before.register.clone()).await;
                return Err(error);
            }
        };
        let last_nsid = drive.label().map_or(0, |label| label.layout.last_nsid);
        let layout = Layout { last_nsid, ..Layout::default() };
        let state = self.relabel(&turn, place, store, layout).await?;
        Ok(Changed {
            message: format!("labelled drive {number}"),
            drive: Some(self.describe_drive(&state.drives[place])),
            ..Changed::default()
        })
    }

    /// Checks what can be known without reading the drive.
    async fn check_available(&self, drive: &Drive, force: bool) -> Result<(), Error> {
        let (facts, number) = (&drive.facts, drive.facts.number);
        if let Some(tenant) = self.config.tenants.iter().find(|t| t.drives.contains(&facts.serial))
        {
            refuse!(
                BootFile,
                "the boot file grants drive {number} whole to tenant {}; remove {} from `drives` \
                 in its [[tenant]] table, and restart",
                Quoted(&tenant.name),
                Quoted(&facts.serial)
            );
        }
        if Space::capacity(facts.bytes) == 0 {
            refuse!(Full, "drive {number} is too small for a label and a volume");
        }
        if self.reservations.borrow().iter().any(|reserved| reserved.drive == number) {
            refuse!(Busy, "drive {number} is clearing space for a volume; wait for that to end");
        }
        if force {
            return Ok(());
        }
        if drive.label().is_some() {
            return Err(already_labelled(number, drive.volumes().len()));
        }
        if facts.namespaces > 1 {
            refuse!(
                Refused,
                "drive {number} has {} namespaces, and a label hides all but the first; to accept \
                 that, use --force",
                facts.namespaces
            );
        }
        if self.machine.stats(number).await.tenants.iter().any(|tenant| tenant.controllers > 0) {
            refuse!(Refused, "hosts are using drive {number}; disconnect them, or use --force");
        }
        Ok(())
    }

    /// Reads the drive, and says how to label it if what it holds may be lost.
    async fn inspect(&self, drive: &Drive, force: bool, discard: bool) -> Result<Store, Error> {
        let (disk, number) = (self.attach(drive), drive.facts.number);
        let (store, found) = Store::open(&disk).await;
        match found {
            Found::Unusable(cause) if !(force && discard) => refuse!(
                Refused,
                "drive {number} is left alone, because {cause}; to lose all that it holds, use \
                 --force with --discard-unusable-label"
            ),
            Found::Label { layout, .. } if !force => {
                Err(already_labelled(number, layout.volumes.len()))
            }
            Found::Unlabelled if !force => match signatures::find(&disk).await {
                Ok(None) => Ok(store),
                Ok(Some(what)) => {
                    refuse!(Refused, "drive {number} holds {what}; to lose it, use --force")
                }
                Err(status) => refuse!(Failed, "drive {number} could not be read: {status}"),
            },
            _ => Ok(store),
        }
    }
}

fn already_labelled(number: usize, volumes: usize) -> Error {
    Error::new(
        crate::api::ErrorKind::Refused,
        format_args!(
            "drive {number} already has a label; to lose its volumes ({volumes}), use --force"
        ),
    )
}
