//! The IO of one connection to a drive.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use gimbal_wire::io;
use slab::Slab;

use super::link::{Job, Link};
use super::{IoError, Shared};
use crate::{Controller, Error, Reply, Request};

/// The longest sleep. Callers and the target wake it sooner.
const NAP: Duration = Duration::from_millis(250);

/// While it lives the link takes IO. Dropping it fails all that has no answer.
pub(super) struct Session<'a> {
    shared: &'a Shared,
    link: &'a Link,
    /// Indexed by tag.
    pending: Slab<Job>,
    arrivals: Vec<(Request, Job)>,
    replies: Vec<Reply>,
    /// A drive that has lost its cache fails every flush until the host connects again.
    pub has_failed_flush: bool,
}

impl<'a> Session<'a> {
    pub fn open(
        shared: &'a Shared,
        link: &'a Link,
        controller: &Controller,
    ) -> Result<Self, Error> {
        link.open(controller)?;
        shared.change(|state| state.sessions += 1);
        let (pending, arrivals, replies) = Default::default();
        Ok(Self { shared, link, pending, arrivals, replies, has_failed_flush: false })
    }

    /// Moves IO on. Returns false once the view has closed or a flush has failed, and nothing is left.
    pub fn turn(&mut self, controller: &mut Controller) -> Result<bool, Error> {
        let is_open = self.link.collect(&mut self.arrivals);
        for (request, job) in self.arrivals.drain(..) {
            controller.submit(request.tag(self.pending.insert(job) as u64));
        }
        if !is_open && self.pending.is_empty() {
            return Ok(false);
        }
        controller.poll(NAP, &mut self.replies)?;
        let gauges = &self.link.gauges;
        gauges.credit.store(controller.credit().unwrap_or(0), SeqCst);
        for reply in self.replies.drain(..) {
            let job = self.pending.remove(reply.tag as usize);
            let outcome = match reply.status() {
                _ if reply.withheld => Err(IoError::Withheld),
                status if !status.is_ok() => Err(IoError::Failed(status)),
                _ => {
                    gauges.record(job.opcode, reply.latency);
                    Ok(reply.data)
                }
            };
            if job.opcode == io::FLUSH && matches!(outcome, Err(IoError::Failed(_))) {
                self.has_failed_flush = true;
                self.link.shut();
            }
            self.link.finish(job, outcome);
        }
        // An IO may wait long in a busy target, but a keep-alive never does.
        let limit = self.shared.options.keep_alive;
        if controller.silence() > limit { Err(Error::Timeout(limit)) } else { Ok(true) }
    }

    /// Whether the target may hold a command of ours that changes data.
    pub fn may_be_writing(&self) -> bool {
        self.pending.iter().any(|(_, job)| matches!(job.opcode, io::WRITE | io::DSM))
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        self.link.shut();
        self.link.collect(&mut self.arrivals);
        for job in self.pending.drain().chain(self.arrivals.drain(..).map(|(_, job)| job)) {
            self.link.finish(job, Err(IoError::Down));
        }
        self.shared.change(|state| state.sessions -= 1);
    }
}
