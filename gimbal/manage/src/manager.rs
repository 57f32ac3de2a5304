//! The manager: its start, its requests, and the two steps that every change ends with, which are
//! writing labels and publishing a roster.

use alloc::{format, rc::Rc, string::String, string::ToString, vec::Vec};
use core::cell::{Cell, RefCell};
use core::fmt::Display;
use gimbal_config::{Config, Quoted};
use gimbal_label::{CommitError, Found, Layout, Register, Store, Unusable};
use uuid::{Builder, Uuid};

use crate::api::{self, Changed, Error, ErrorKind, Request, Response};
use crate::listings::json;
use crate::machine::Attached;
use crate::state::{Drive, Holding, Label, State, file_tenant_id};
use crate::tasks::{Queue, Turn, join};
use crate::volumes::Reservation;
use crate::{DriveFacts, Machine, log::Log, refuse};

/// Requests that are worked on at once, besides those that clear a volume.
const MAX_REQUESTS: usize = 16;

/// Manages one target.
pub struct Manager<M> {
    pub(crate) machine: M,
    pub(crate) config: Config,
    pub(crate) log: RefCell<Log>,
    /// The space that is being cleared.
    pub(crate) reservations: RefCell<Vec<Rc<Reservation>>>,
    /// The ids of the boot file's tenants, which take a hash each.
    file_ids: Vec<Uuid>,
    state: RefCell<Rc<State>>,
    queue: Queue,
    /// Lets one request at a time hold the counters of every drive, which may take megabytes.
    pub(crate) readers: Queue,
}

impl<M: Machine> Manager<M> {
    /// A manager that has yet to [`start`](Self::start).
    pub fn new(config: &Config, mut drives: Vec<DriveFacts>, machine: M) -> Self {
        drives.sort_by_key(|facts| facts.number);
        let unread = |facts| Drive {
            facts: Rc::new(facts),
            holding: Holding::Withheld("its label has not been read yet".into()),
        };
        let state = State { drives: drives.into_iter().map(unread).collect(), ..State::default() };
        Self {
            machine,
            config: config.clone(),
            log: RefCell::default(),
            reservations: RefCell::default(),
            file_ids: config.tenants.iter().map(|tenant| file_tenant_id(&tenant.name)).collect(),
            state: RefCell::new(Rc::new(state)),
            queue: Queue::default(),
            readers: Queue::default(),
        }
    }

    /// Reads every label and publishes the first roster. It writes nothing. Returns lines for the
    /// console, which are in the log already.
    pub async fn start(&self) -> Vec<String> {
        let turn = self.turn().await;
        let mut drives = self.state().drives.clone();
        let opening = drives.iter().map(async |drive| Store::open(&self.attach(drive)).await);
        let opened = join(opening).await;
        // Without a configuration nobody is admitted and nothing is written, whatever labels say.
        let configured = self.config != Config::default();
        let mut merged = Register::default();
        for (_, found) in &opened {
            if let Found::Label { register, .. } = found
                && configured
            {
                merged.merge(register);
            }
        }
        let mut lines = Vec::new();
        for (drive, (store, found)) in drives.iter_mut().zip(opened) {
            drive.holding = match found {
                Found::Unlabelled => Holding::Unlabelled,
                Found::Unusable(cause) => Holding::Withheld(advice(cause)),
                Found::Label { .. } if !configured => Holding::Withheld(
                    "withheld, because there is no configuration; its label is left alone".into(),
                ),
                Found::Label { layout, register, degraded } => {
                    let (number, volumes) = (drive.facts.number, layout.volumes.len());
                    let plural = if volumes == 1 { "" } else { "s" };
                    lines
                        .push(format!("drive {number} is labelled, with {volumes} volume{plural}"));
                    let stale = store.is_unfinished() || register.admits_more_than(&merged);
                    Holding::Labelled(Label {
                        degraded,
                        stale,
                        ..Label::new(store, Rc::new(layout))
                    })
                }
            };
        }
        lines.extend_from_slice(&self.publish(&turn, drives, Rc::new(merged)).await.warnings);
        lines.iter().for_each(|line| self.log(line));
        lines
    }

    /// Updates the labels that still admit a tenant, host or secret that was revoked while their
    /// drive was away, or just before a power cut. The roster already obeys the revocation; this
    /// keeps it so if the other drives are lost. It also finishes updates that were cut short. Call
    /// it after [`start`](Self::start). Returns lines for the console, which are in the log already.
    pub async fn catch_up(&self) -> Vec<String> {
        let (turn, state) = (self.turn().await, self.state());
        let (mut drives, mut lines) = (state.drives.clone(), Vec::new());
        for drive in &mut drives {
            if let Some(label) = drive.label().filter(|label| label.stale).cloned() {
                let number = drive.facts.number;
                lines.push(match self.write(&turn, drive, label, &state.register).await {
                    Ok(()) => format!("drive {number}: its label is up to date again"),
                    Err(cause) => drive.freeze(cause),
                });
            }
        }
        if !lines.is_empty() {
            self.publish(&turn, drives, state.register.clone()).await;
        }
        lines.iter().for_each(|line| self.log(line));
        lines
    }

    /// Answers a JSON [`Request`] with a JSON [`Response`], and keeps `progress` in thousandths.
    /// Several may run at once. Changes take turns, but nothing waits while a volume is cleared.
    pub async fn handle(&self, request: &[u8], progress: &Cell<u16>) -> Vec<u8> {
        progress.set(0);
        let response = self.answer(request, progress).await;
        progress.set(api::PROGRESS_DONE);
        response.unwrap_or_else(|error| json(&Response::Error(error)))
    }

    /// Whether another request may start while this many are `running`; if not, it waits with its
    /// sender. A clear may take minutes, so it does not count.
    pub fn has_room(&self, running: usize) -> bool {
        running < MAX_REQUESTS + self.reservations.borrow().len()
    }

    /// Adds a line to the log that operators can read. It must hold no secret.
    pub fn log(&self, line: impl Display) {
        self.log.borrow_mut().push(self.machine.now(), line);
    }

    async fn answer(&self, request: &[u8], progress: &Cell<u16>) -> Result<Vec<u8>, Error> {
        let changed = match parse(request)? {
            Request::Status => return Ok(self.status().await),
            Request::DriveList => return Ok(self.list_drives().await),
            Request::TenantList => return Ok(self.list_tenants().await),
            Request::VolumeList => return Ok(self.list_volumes().await),
            Request::Stats => return Ok(self.stats().await),
            Request::Logs { since } => return Ok(self.logs(since).await),
            Request::DriveInit { drive, force, discard_unusable_label } => {
                self.init_drive(drive, force, discard_unusable_label).await
            }
            Request::TenantAdd { name, hosts, no_auth, mutual, policy } => {
                self.add_tenant(name, &hosts, no_auth, mutual, policy).await
            }
            Request::TenantSet { name, policy } => self.set_policy(&name, policy).await,
            Request::TenantNewSecret { name, mutual } => self.new_secret(&name, mutual).await,
            Request::TenantAddHost { name, host } => self.add_host(&name, &host).await,
            Request::TenantRemoveHost { name, host } => self.remove_host(&name, &host).await,
            Request::TenantRemove { name } => self.remove_tenant(&name).await,
            Request::VolumeCreate { name, tenant, bytes, drive } => {
                self.create_volume(name, &tenant, bytes, drive, progress).await
            }
            Request::VolumeGrow { name, bytes, drive } => {
                self.grow_volume(name, bytes, drive, progress).await
            }
            Request::VolumeAssign { name, tenant, drive } => {
                self.assign_volume(&name, &tenant, drive).await
            }
            Request::VolumeDelete { name, drive } => self.delete_volume(&name, drive).await,
        };
        match &changed {
            Ok(Changed { message, warnings, .. }) => {
                warnings.iter().chain([message]).for_each(|line| self.log(line));
            }
            Err(error) if error.kind == ErrorKind::Failed => self.log(error),
            Err(_) => {}
        }
        Ok(json(&Response::Changed(changed?)))
    }

    pub(crate) fn state(&self) -> Rc<State> {
        self.state.borrow().clone()
    }

    pub(crate) async fn turn(&self) -> Turn<'_> {
        self.queue.wait(&self.machine).await
    }

    pub(crate) fn attach<'a>(&'a self, drive: &'a Drive) -> Attached<'a, M> {
        Attached { machine: &self.machine, facts: &drive.facts }
    }

    pub(crate) fn random<const N: usize>(&self) -> Result<[u8; N], Error> {
        let mut bytes = [0; N];
        self.machine.random(&mut bytes).map_err(|cause| Error::new(ErrorKind::Failed, cause))?;
        Ok(bytes)
    }

    pub(crate) fn new_id(&self) -> Result<Uuid, Error> {
        Ok(Builder::from_random_bytes(self.random()?).into_uuid())
    }

    /// Writes a label, and leaves it in `drive`. After a failure, the caller must withhold or
    /// freeze the drive.
    pub(crate) async fn write(
        &self,
        _: &Turn<'_>,
        drive: &mut Drive,
        Label { store, layout, frozen, .. }: Label,
        register: &Register,
    ) -> Result<(), CommitError> {
        frozen.map_or(Ok(()), Err)?;
        let store = store.commit(&self.attach(drive), &layout, register).await?;
        drive.holding = Holding::Labelled(Label::new(store, layout));
        Ok(())
    }

    /// Gives one drive a label, and puts the outcome into force.
    pub(crate) async fn relabel(
        &self,
        turn: &Turn<'_>,
        place: usize,
        store: Store,
        layout: Layout,
    ) -> Result<Rc<State>, Error> {
        let state = self.state();
        let mut drives = state.drives.clone();
        let label = Label::new(store, Rc::new(layout));
        let written = self.write(turn, &mut drives[place], label, &state.register).await;
        let written = written.map_err(|cause| drives[place].withhold(cause));
        let state = self.publish(turn, drives, state.register.clone()).await;
        written.map(|()| state)
    }

    /// Makes this the state, and returns once the data path obeys it.
    pub(crate) async fn publish(
        &self,
        _: &Turn<'_>,
        drives: Vec<Drive>,
        register: Rc<Register>,
    ) -> Rc<State> {
        let state = State::resolve(&self.config, drives, register, &self.file_ids, &self.machine);
        let state = Rc::new(state.await);
        self.machine.publish(state.roster.clone()).await;
        self.state.replace(state.clone());
        state
    }
}

/// Why a drive is withheld, and what to do about it.
fn advice(cause: Unusable) -> String {
    let remedy = match cause {
        Unusable::Newer(_) => "boot a later release",
        Unusable::Unreadable(_) => "check the drive, and restart",
        Unusable::Damaged | Unusable::Unsound => "restore it, or have `drive init` discard it",
    };
    format!("withheld, because {cause}; {remedy}")
}

fn parse(request: &[u8]) -> Result<Request, Error> {
    if request.len() > api::MAX_BYTES as usize {
        refuse!(Invalid, "a request has at most {} bytes", api::MAX_BYTES);
    }
    let end = request.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
    serde_json::from_slice(&request[..end]).or_else(|cause| {
        refuse!(
            Invalid,
            "the request is not one that this release knows: {}",
            Quoted(&cause.to_string())
        )
    })
}
