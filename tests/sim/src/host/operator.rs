//! The operator, who keeps one volume for each tenant of a labelled drive, and now and then
//! replaces it. A request may be lost at any point, so each step follows from the list of volumes.

use super::Host;
use super::controller::{Controller, Terms};
use super::queue::{Data, Lost};
use crate::model::{AreaId, Standing, VOLUME_BYTES};
use crate::scenario::{Fault, HostSpec, OPERATOR};
use crate::{Seen, stage::Stage};
use gimbal_base::{Instant, Span};
use gimbal_manage::api::{self, ErrorKind, Request, Response};
use gimbal_wire::{Command, Nqn, tcp::DISCOVERY_PORT};
use std::rc::Rc;

/// One tenant's volume.
#[derive(Debug)]
struct Lease {
    tenant: usize,
    generation: u32,
    /// Empty until the volume has its whole size.
    areas: Vec<AreaId>,
    is_doomed: bool,
}

impl Lease {
    fn name(&self) -> String {
        format!("t{}-{}", self.tenant, self.generation)
    }
}

pub(crate) struct Operator {
    stage: Rc<Stage>,
    terms: Terms,
    leases: Vec<Lease>,
}

impl Operator {
    pub fn new(stage: &Rc<Stage>) -> Self {
        let scenario = &stage.scenario;
        let spec = HostSpec { queues: 0, kato_ms: 5000, ..HostSpec::draw(&stage.dice, 0, 0) };
        let host = OPERATOR.parse().expect("the name is valid");
        let has_volume = |&tenant: &usize| scenario.drives[scenario.tenants[tenant].drive].labelled;
        let lease = |tenant| Lease { tenant, generation: 0, areas: Vec::new(), is_doomed: false };
        Self {
            stage: stage.clone(),
            terms: Terms { port: DISCOVERY_PORT, subsystem: Nqn::discovery(), host, spec },
            leases: (0..scenario.tenants.len()).filter(has_volume).map(lease).collect(),
        }
    }

    async fn connect(&self, host: &Rc<Host>) -> Result<Controller, Lost> {
        let mut controller = Controller::connect(host, &self.terms).await?;
        controller.authenticate(0).await?;
        Ok(controller)
    }

    async fn insist(&self, host: &Rc<Host>) -> Controller {
        loop {
            match self.connect(host).await {
                Ok(controller) => return controller,
                Err(_) => host.sleep(Span::from_millis(500)).await,
            }
        }
    }

    async fn ask(&self, controller: &mut Controller, request: Request) -> Result<Response, Lost> {
        let message = serde_json::to_vec(&request).expect("a request is plain data");
        controller.call(0, Command::new(api::ASK, 0), Data::Out(message)).await?;
        let (mut bytes, mut pause) = (Vec::new(), Span::from_micros(500));
        loop {
            let fetch = Command { cdw12: bytes.len() as u32, ..Command::new(api::FETCH, 0) };
            let reply = controller.call(0, fetch, Data::In(2048)).await?;
            if reply.result as u32 == api::PENDING {
                controller.idle(pause).await?;
                pause = (pause + pause).min(Span::from_secs(1));
                continue;
            }
            bytes.extend(reply.data);
            if let Some(whole) = bytes.get(..reply.result as usize) {
                trace!(self.stage, "operator: {request:?}: {}", String::from_utf8_lossy(whole));
                return Ok(serde_json::from_slice(whole).expect("the response is sound"));
            }
        }
    }

    /// Labels the drives and makes the first volumes, before any fault.
    pub async fn prepare(&mut self, host: &Rc<Host>) {
        const CALM: &str = "nothing goes wrong before the faults";
        // The target answers nobody until it has read the labels.
        host.sleep(Span::from_millis(100)).await;
        let controller = &mut self.insist(host).await;
        for drive in
            (0..self.stage.records.len()).filter(|&at| self.stage.scenario.drives[at].labelled)
        {
            let request = Request::DriveInit { drive, force: false, discard_unusable_label: false };
            let response = self.ask(controller, request).await.expect(CALM);
            assert!(matches!(response, Response::Changed(_)), "{response:?}");
        }
        while self.advance(controller).await.expect(CALM) {}
    }

    /// Replaces a volume at some of the `beats`, if the scenario has that.
    pub async fn churn(&mut self, host: &Rc<Host>, beats: &[Instant]) {
        let stage = self.stage.clone();
        if self.leases.is_empty() || !stage.scenario.has(Fault::Deletion) {
            return;
        }
        for &beat in beats.iter().filter(|&&beat| stage.now() < beat && stage.dice.one_in(2)) {
            let Ok(mut controller) = self.connect(host).await else { continue };
            let chosen = stage.dice.within(0..self.leases.len());
            let lease = &mut self.leases[chosen];
            lease.is_doomed = !lease.areas.is_empty();
            stage.model.borrow_mut().set_standing(&lease.areas, Standing::Doomed);
            // Its requests take a while, and should end among the hosts' commands.
            _ = controller.idle(beat - (stage.now() + stage.dice.micros(1..5000))).await;
            while self.advance(&mut controller).await == Ok(true) {}
        }
    }

    /// Checks the list of volumes, and that no controller or command is left of the hosts.
    pub async fn audit(&mut self, host: &Rc<Host>) {
        const CALM: &str = "nothing goes wrong after the faults";
        let controller = &mut self.insist(host).await;
        self.list(controller).await.expect(CALM);
        let Response::Stats(stats) = self.ask(controller, Request::Stats).await.expect(CALM) else {
            panic!("there are no statistics");
        };
        for tenant in &stats.tenants {
            assert_eq!(
                [tenant.controllers, tenant.queued, tenant.in_flight],
                [0; 3],
                "{}",
                tenant.tenant
            );
        }
    }

    /// Each lease's volume, if it is listed. One in use must be, unless its drive is withheld.
    async fn list(&self, controller: &mut Controller) -> Result<Vec<Option<api::Volume>>, Lost> {
        let Response::Volumes(volumes) = self.ask(controller, Request::VolumeList).await? else {
            panic!("there is no list of volumes");
        };
        let find = |lease: &Lease| {
            let found = volumes.iter().find(|volume| volume.name == lease.name()).cloned();
            let is_due = !lease.areas.is_empty() && !lease.is_doomed && !self.is_troubled(lease);
            assert!(found.is_some() || !is_due, "volume {} has disappeared", lease.name());
            found
        };
        Ok(self.leases.iter().map(find).collect())
    }

    fn is_troubled(&self, lease: &Lease) -> bool {
        self.stage.records[self.stage.scenario.tenants[lease.tenant].drive].troubled.get()
    }

    /// Takes each volume one step on, in turn, so that their extents alternate. Returns whether
    /// any step was taken.
    async fn advance(&mut self, controller: &mut Controller) -> Result<bool, Lost> {
        let (stage, mut has_advanced) = (self.stage.clone(), false);
        for (at, listed) in self.list(controller).await?.into_iter().enumerate() {
            let lease = &mut self.leases[at];
            let (name, tenant) = (lease.name(), lease.tenant);
            let drive = Some(stage.scenario.tenants[tenant].drive);
            let request = match listed {
                _ if lease.is_doomed => Request::VolumeDelete { name, drive },
                _ if !lease.areas.is_empty() => continue,
                None => Request::VolumeCreate {
                    name,
                    tenant: format!("t{tenant}"),
                    bytes: 1 << 20,
                    drive,
                },
                Some(volume) if volume.bytes < VOLUME_BYTES => {
                    Request::VolumeGrow { name, bytes: VOLUME_BYTES, drive }
                }
                Some(volume) => {
                    lease.areas =
                        stage.model.borrow_mut().add_volume(&stage.scenario, tenant, volume.nsid);
                    stage.count(Seen::VolumeMade);
                    stage.count_if(volume.extents > 1, Seen::VolumeInPieces);
                    continue;
                }
            };
            // The power may be cut while the answer is on its way.
            let was_troubled = self.is_troubled(&self.leases[at]);
            let response = self.ask(controller, request).await?;
            let is_troubled = was_troubled || self.is_troubled(&self.leases[at]);
            let lease = &mut self.leases[at];
            match response {
                Response::Error(error) if error.kind == ErrorKind::NotFound && lease.is_doomed => {}
                Response::Error(_) if is_troubled => continue,
                // An earlier request, whose answer was lost, has done it or is doing it.
                Response::Error(error)
                    if matches!(error.kind, ErrorKind::Busy | ErrorKind::Exists) =>
                {
                    continue;
                }
                Response::Changed(_) => {}
                other => panic!("volume {}: {other:?}", lease.name()),
            }
            has_advanced = true;
            if stage.count_if(std::mem::take(&mut lease.is_doomed), Seen::VolumeDeleted) {
                stage
                    .model
                    .borrow_mut()
                    .set_standing(&std::mem::take(&mut lease.areas), Standing::Deleted);
                lease.generation += 1;
            }
        }
        Ok(has_advanced)
    }
}
