//! A host's controller: bringing it up, keeping it alive, and giving up on it as Linux would.

use super::Host;
use super::queue::{Data, Lost, Queue, Reply, TIMEOUT};
use crate::Seen;
use crate::scenario::{self, HostSpec};
use crate::stage::Stage;
use crate::target::Drive;
use gimbal_auth::{Initiator, Random, State, command as auth};
use gimbal_base::{Instant, Span};
use gimbal_kernel::drive_port;
use gimbal_wire::fabrics::{self, ANY_CONTROLLER, Connect, ConnectData, Property};
use gimbal_wire::register::{CC, CSTS, offset};
use gimbal_wire::{Command, Nqn, admin, feature};
use std::{collections::VecDeque, rc::Rc};
use zerocopy::IntoBytes;

const HANDSHAKE_TIMEOUT: Span = Span::from_secs(10);

/// What a host connects to, and how.
#[derive(Clone, Debug)]
pub(crate) struct Terms {
    pub port: u16,
    pub subsystem: Nqn,
    pub host: Nqn,
    pub spec: HostSpec,
}

impl Terms {
    pub fn new(stage: &Stage, spec: HostSpec) -> Self {
        let drive = stage.scenario.tenants[spec.tenant].drive;
        let subsystem = Drive::export(drive, &stage.scenario.drives[drive]).nqn;
        Self { port: drive_port(drive), subsystem, host: spec.nqn(), spec }
    }
}

/// Dropping it lets go of its sockets.
pub(crate) struct Controller {
    host: Rc<Host>,
    terms: Terms,
    /// By queue id.
    pub(super) queues: Vec<Queue>,
    /// The timeouts of IO commands run only from this time.
    pub(super) patient_until: Instant,
    /// Replies that have not been taken, each with its queue's id.
    replies: VecDeque<(usize, Reply)>,
    cntlid: u16,
    /// The Keep Alive that is outstanding, and when it times out or the next is due.
    keep_alive: (Option<u16>, Instant),
}

impl Controller {
    /// Makes a controller, and enables it.
    pub async fn connect(host: &Rc<Host>, terms: &Terms) -> Result<Self, Lost> {
        let mut controller = Self {
            host: host.clone(),
            terms: terms.clone(),
            queues: Vec::new(),
            patient_until: Instant::ZERO,
            replies: VecDeque::new(),
            cntlid: ANY_CONTROLLER,
            keep_alive: (None, Instant::NEVER),
        };
        controller.add_queue().await?;
        if terms.spec.kato_ms != 0 {
            controller.keep_alive.1 = host.stage.now() + controller.keep_alive_interval();
        }
        controller.enable().await?;
        host.first_port.set(controller.queues[0].socket.borrow().ends.host_port);
        host.stage.count_if(terms.spec.digests != 0, Seen::Digests);
        Ok(controller)
    }

    fn keep_alive_interval(&self) -> Span {
        Span::from_millis(u64::from(self.terms.spec.kato_ms) / 2)
    }

    async fn add_queue(&mut self) -> Result<(), Lost> {
        let (Terms { port, spec, .. }, qid) = (self.terms.clone(), self.queues.len());
        let mut queue = Queue::open(&self.host, port, qid as u16, spec.digests, spec.window);
        queue.initialize();
        self.queues.push(queue);
        let since = self.host.stage.now();
        if !self.until(since + HANDSHAKE_TIMEOUT, |this| this.queues[qid].is_initialized).await? {
            return Err(Lost::TimedOut(since));
        }
        let mut data = ConnectData::default();
        (data.hostid, data.cntlid) = ((spec.name as u128).to_le_bytes(), self.cntlid);
        (data.subnqn, data.hostnqn) = (self.terms.subsystem.to_field(), self.terms.host.to_field());
        let sqsize = if qid == 0 { 31 } else { 255 };
        let connect = Connect { format: 0, qid: qid as u16, sqsize, kato_ms: spec.kato_ms };
        let reply = self.call(qid, connect.command(), Data::Out(data.as_bytes().to_vec())).await?;
        self.cntlid = reply.result as u16;
        if reply.result & auth::CONNECT_ATR != 0 {
            self.authenticate(qid).await?;
        }
        if qid != 0 {
            self.queues[qid].in_capsule = spec.in_capsule as usize;
        }
        Ok(())
    }

    pub(super) async fn authenticate(&mut self, qid: usize) -> Result<(), Lost> {
        let random =
            &mut Random::new(&[&self.host.stage.dice.bytes::<32>()]).expect("that is enough");
        let Terms { host, subsystem, .. } = self.terms.clone();
        let (mut initiator, first) = Initiator::start(scenario::keys(), host, subsystem, random);
        let mut next = Some(first);
        while let Some(message) = next {
            self.call(qid, auth::new(auth::SEND, message.len() as u32), Data::Out(message)).await?;
            let reply = self.call(qid, auth::new(auth::RECEIVE, 512), Data::In(512)).await?;
            next = initiator.receive(&reply.data, random);
        }
        assert_eq!(initiator.state(), State::Authenticated);
        self.host.stage.count(Seen::Authenticated);
        Ok(())
    }

    /// Sets CC, and polls CSTS until one of the bits of `mask` is set, or if not `set`, all are
    /// clear.
    async fn configure(&mut self, value: u32, mask: u32, set: bool) -> Result<u32, Lost> {
        let property = |offset, value: u32| Property { offset, wide: false, value: value.into() };
        self.call(0, property(offset::CC, value).command(fabrics::PROPERTY_SET), Data::None)
            .await?;
        let (since, mut pause) = (self.host.stage.now(), Span::from_micros(200));
        while self.host.stage.now() < since + TIMEOUT {
            let get = property(offset::CSTS, 0).command(fabrics::PROPERTY_GET);
            let status = self.call(0, get, Data::None).await?.result as u32;
            if (status & mask != 0) == set {
                return Ok(status);
            }
            self.idle(pause).await?;
            pause = (pause + pause).min(Span::from_millis(500));
        }
        Err(Lost::TimedOut(since))
    }

    async fn enable(&mut self) -> Result<(), Lost> {
        let value = (CC::EN::SET + CC::IOSQES::Standard + CC::IOCQES::Standard).value;
        self.configure(value, CSTS::RDY::SET.value, true).await?;
        if self.terms.spec.queues != 0 {
            let ask = Command::set_feature(feature::NUMBER_OF_QUEUES, 0x3f_003f);
            let granted = self.call(0, ask, Data::None).await?.result as u16 + 1;
            for _ in 0..granted.min(self.terms.spec.queues) {
                self.add_queue().await?;
            }
        }
        Ok(())
    }

    /// Resets the controller. The IO queues stay open and unread until the target has finished.
    pub(super) async fn reset(&mut self) -> Result<(), Lost> {
        let old = self.queues.split_off(1);
        self.replies.clear();
        self.configure(0, CSTS::RDY::SET.value, false).await?;
        drop(old);
        self.enable().await
    }

    /// Returns whether the shutdown completed, which vouches for every write like a flush.
    pub(super) async fn shut_down(mut self) -> Result<bool, Lost> {
        self.queues.truncate(1);
        let (value, done) = ((CC::EN::SET + CC::SHN::Normal).value, CSTS::SHST::Complete.value);
        match self.configure(value, done | CSTS::CFS::SET.value, true).await {
            Err(Lost::Refused(_)) => Ok(false),
            status => Ok(status? & done != 0),
        }
    }

    /// Runs a command, which has to succeed.
    pub(super) async fn call(
        &mut self,
        qid: usize,
        command: Command,
        data: Data,
    ) -> Result<Reply, Lost> {
        let cid = self.queues[qid].submit(command, data);
        let find = |this: &Self| {
            this.replies.iter().position(|(id, reply)| (*id, reply.cid) == (qid, cid))
        };
        self.until(Instant::NEVER, |this| find(this).is_some()).await?;
        let (_, reply) = find(self).and_then(|at| self.replies.remove(at)).expect("it has come");
        if reply.status.is_ok() { Ok(reply) } else { Err(Lost::Refused(reply.status)) }
    }

    /// The next reply, with its queue's id.
    pub(super) async fn next(&mut self) -> Result<(usize, Reply), Lost> {
        self.until(Instant::NEVER, |this| !this.replies.is_empty()).await?;
        Ok(self.replies.pop_front().expect("one has come"))
    }

    pub async fn idle(&mut self, span: Span) -> Result<(), Lost> {
        self.until(self.host.stage.now() + span, |_| false).await.map(drop)
    }

    /// Looks after the controller until `done`. Returns false if `deadline` comes first.
    pub(super) async fn until(
        &mut self,
        deadline: Instant,
        done: impl Fn(&Self) -> bool,
    ) -> Result<bool, Lost> {
        while !done(self) {
            let due = self.tend();
            if done(self) {
                break;
            }
            if self.host.stage.now() >= deadline {
                return due.map(|_| false);
            }
            self.host.nap(due?.min(deadline)).await;
        }
        Ok(true)
    }

    /// Gathers replies and runs the timers. Returns when the next of those is due.
    fn tend(&mut self) -> Result<Instant, Lost> {
        let (now, interval) = (self.host.stage.now(), self.keep_alive_interval());
        let mut due = Instant::NEVER;
        for (qid, queue) in self.queues.iter_mut().enumerate() {
            while let Some(reply) = queue.next()? {
                if (qid, Some(reply.cid)) == (0, self.keep_alive.0) {
                    assert!(reply.status.is_ok(), "Keep Alive failed: {}", reply.status);
                    self.keep_alive = (None, now + interval);
                } else {
                    self.replies.push_back((qid, reply));
                }
            }
            let earliest = if qid == 0 { Instant::ZERO } else { self.patient_until };
            match queue.waiting_since().map(|since| since.max(earliest)) {
                Some(since) if now >= since + TIMEOUT => return Err(Lost::TimedOut(since)),
                Some(since) => due = due.min(since + TIMEOUT),
                None => {}
            }
        }
        if now >= self.keep_alive.1 {
            if self.keep_alive.0.is_some() {
                return Err(Lost::TimedOut(self.queues[0].waiting_since().unwrap_or(now)));
            }
            let cid = self.queues[0].submit(Command::new(admin::KEEP_ALIVE, 0), Data::None);
            self.keep_alive = (Some(cid), now + interval + interval);
        }
        Ok(due.min(self.keep_alive.1))
    }
}
