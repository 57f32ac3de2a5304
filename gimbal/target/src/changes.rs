//! Taking up a new roster while hosts are connected.

use crate::controller::ControllerId;
use crate::queue::Role;
use crate::request::{Flow, Job, RequestId, Stage};
use crate::spaces::{Route, Spaces};
use crate::tenants::{SYSTEM, who};
use crate::{Buffer, Ending, QueueId, Target};
use alloc::{sync::Arc, vec::Vec};
use core::mem::{discriminant, replace};
use gimbal_roster::{Roster, Who};
use gimbal_switch::TenantId;
use gimbal_wire::Status;

impl<B: Buffer> Target<B> {
    /// Obeys `roster` from now on. Hosts that it does not admit are disconnected, the others are
    /// told what has changed for them, and commands for a namespace that is gone fail.
    pub fn set_roster(&mut self, roster: Arc<Roster>) {
        let old_roster = replace(&mut self.roster, roster);
        self.generation += 1;
        let drive = self.listing().map_or(usize::MAX, |listing| listing.drive);
        let used = self.roster.use_of(drive);
        let same_use = discriminant(old_roster.use_of(drive)) == discriminant(used);
        let spaces = self.export.as_ref().map(|export| Spaces::new(export, used));
        let old = replace(&mut self.spaces, spaces.unwrap_or_default());

        let changed = old.unlike(&self.spaces).chain(self.spaces.unlike(&old));
        let changed: Vec<_> = changed.cloned().collect();
        let controllers: Vec<ControllerId> = self.controllers.iter().map(|(id, _)| id).collect();
        for id in controllers {
            let controller = &self.controllers[id];
            let Some(tenant) = controller.tenant else {
                let offered = |roster| {
                    self.directory.offered(roster, &controller.host).map(|listing| listing.drive)
                };
                if !offered(&old_roster).eq(offered(&self.roster)) {
                    self.discovery_changed(id);
                }
                continue;
            };
            let terms = |roster| {
                let admission = self.listing()?.admit(roster, &controller.host)?;
                Some((
                    who(&controller.host, admission),
                    admission.0.and_then(|tenant| tenant.keys.as_ref()),
                ))
            };
            if !same_use || terms(&old_roster) != terms(&self.roster) {
                self.close(controller.admin, Ending::Revoked);
                continue;
            }
            let viewer = self.viewer(tenant);
            for space in changed.iter().filter(|space| space.is_for(viewer)) {
                self.namespace_changed(id, space.nsid);
            }
            self.report_event(id);
        }

        for (at, tenant) in self.tenants[..usize::from(SYSTEM.0)].iter().enumerate() {
            if let Some(Who::Tenant(id)) = tenant.who
                && let Some(tenant) = self.roster.tenants().iter().find(|tenant| tenant.id == id)
            {
                self.switch.set_policy(TenantId(at as u16), tenant.policy);
            }
        }
        // A volume that has grown keeps the blocks that it had, so its commands stand.
        let gone = changed
            .iter()
            .filter(|space| self.spaces.get(space.nsid).is_none_or(|now| now.id != space.id));
        let gone: Vec<u32> = gone.map(|space| space.nsid).collect();
        for queue in self.queues.in_use() {
            self.queues[queue].route = Route::default();
            if self.queues[queue].role == Role::Closed || !gone.is_empty() {
                self.revoke(queue, &gone);
            }
        }
    }

    /// Whether the drive has finished every command that the roster no longer allows.
    pub fn is_settled(&self) -> bool {
        self.revoked_in_drive == 0
    }

    /// Stops a queue's commands for the namespaces that are `gone`, and all those of a closed one.
    fn revoke(&mut self, queue: QueueId, gone: &[u32]) {
        let (role, is_io) = (self.queues[queue].role, self.queues[queue].qid != 0);
        let mut next = self.queues[queue].live.front();
        while let Some(index) = next {
            next = self.queues[queue].live.after(&mut self.requests.all, index);
            let request = &mut self.requests[RequestId(index)];
            let doomed = role == Role::Closed || is_io && gone.contains(&request.nsid);
            if !doomed
                || request.stage == Stage::Done
                || matches!(request.job, Job::Admin | Job::Smart { .. } | Job::Revoked)
            {
                continue;
            }
            request.job = Job::Revoked;
            match (request.stage, request.flow) {
                (Stage::InDrive, _) => self.revoked_in_drive += 1,
                // The transport has its id, and it fails when its data is in.
                (Stage::Receiving, _) | (Stage::NeedsBuffer, Flow::InCapsule) => {}
                _ => {
                    self.withdraw(RequestId(index));
                    self.finish(RequestId(index), Status::INVALID_NAMESPACE);
                }
            }
        }
    }
}
