//! Runs the manager on the control core: a few steps of each task in a pass.

use crate::http::Server;
use crate::machine::{Cores, Pulse};
use crate::mail::Office;
use crate::{Event, Layout, Platform};
use alloc::{boxed::Box, rc::Rc, string::String, vec::Vec};
use core::cell::{Cell, RefCell};
use core::pin::Pin;
use core::task::{Context, Poll, Waker};
use gimbal_auth::Random;
use gimbal_base::Instant;
use gimbal_config::Config;
use gimbal_drivers::dma::DmaBuf;
use gimbal_manage::{DriveFacts, Manager};
use gimbal_target::{Target, Ticket};

/// What the manager is made from. Unlike the manager, it can move to another core.
pub(crate) struct Blueprint {
    pub config: Config,
    pub drives: Vec<DriveFacts>,
    pub random: Option<Random>,
}

enum Client {
    /// Reading the labels before anyone is served, and then bringing them up to date.
    Boot,
    Admin(Ticket, Rc<Cell<u16>>),
    Scraper(crate::http::Exchange),
}

struct Task {
    client: Client,
    /// When it was first polled.
    began: Option<Instant>,
    work: Pin<Box<dyn Future<Output = Vec<u8>>>>,
}

/// The manager and its tasks.
pub(crate) struct Management<P: Platform> {
    manager: Rc<Manager<Cores<P>>>,
    pulse: Rc<Pulse>,
    started: Rc<Cell<bool>>,
    tasks: Vec<Task>,
}

impl<P: Platform + Clone + 'static> Management<P> {
    pub fn new(blueprint: Blueprint, office: &Office<P>, layout: Layout) -> Self {
        let pulse = Rc::new(Pulse { again: Cell::new(true), ..Pulse::default() });
        let cores = Cores {
            office: office.clone(),
            layout,
            drives: blueprint.drives.iter().map(|drive| drive.number).collect(),
            random: RefCell::new(blueprint.random),
            pulse: pulse.clone(),
            late: RefCell::default(),
        };
        let manager = Rc::new(Manager::new(&blueprint.config, blueprint.drives, cores));
        let started = Rc::new(Cell::new(false));
        let (starting, done, platform) =
            (manager.clone(), started.clone(), office.platform.clone());
        let work = Box::pin(async move {
            let say = |lines: Vec<String>| {
                lines.into_iter().for_each(|line| platform.report(&Event::Note(line)))
            };
            say(starting.start().await);
            done.set(true);
            say(starting.catch_up().await);
            Vec::new()
        });
        Self {
            manager,
            pulse,
            started,
            tasks: alloc::vec![Task { client: Client::Boot, began: None, work }],
        }
    }

    /// Whether a task wants the next pass.
    #[inline]
    pub fn is_busy(&self) -> bool {
        self.pulse.again.get()
    }

    /// Whether the labels have been read and every core has its first roster.
    pub fn has_started(&self) -> bool {
        self.started.get()
    }

    pub fn log(&self, event: &Event, now: Instant) {
        self.pulse.now.set(now);
        self.manager.log(event);
    }

    /// Starts tasks for new requests, polls them all, and hands out what they have finished.
    #[cold]
    pub fn step(&mut self, target: &mut Target<DmaBuf>, http: &mut Server, now: Instant) {
        self.pulse.now.set(now);
        self.pulse.again.set(false);
        while let Some((exchange, head)) = http.next_request() {
            let manager = self.manager.clone();
            let work = Box::pin(async move { manager.http(&head).await });
            self.tasks.push(Task { client: Client::Scraper(exchange), began: None, work });
        }
        while self.manager.has_room(self.tasks.len())
            && let Some((ticket, request)) = target.next_request()
        {
            let (manager, progress) = (self.manager.clone(), Rc::new(Cell::new(0)));
            let client = Client::Admin(ticket, progress.clone());
            self.tasks.push(Task {
                client,
                began: None,
                work: Box::pin(async move { manager.handle(&request, &progress).await }),
            });
        }
        let before = self.tasks.len();
        self.tasks.retain_mut(|Task { client, began, work }| {
            self.pulse.began.set(*began.get_or_insert(now));
            let outcome = work.as_mut().poll(&mut Context::from_waker(Waker::noop()));
            let pending = outcome.is_pending();
            match (client, outcome) {
                (Client::Admin(ticket, progress), Poll::Pending) => {
                    target.set_progress(*ticket, progress.get())
                }
                (Client::Admin(ticket, _), Poll::Ready(response)) => {
                    target.answer(*ticket, response)
                }
                (Client::Scraper(exchange), Poll::Ready(response)) => {
                    http.respond(*exchange, response)
                }
                _ => {}
            }
            pending
        });
        // Another task may have been waiting for the one that has ended, or for its place.
        if self.tasks.len() < before {
            self.pulse.again.set(true);
        }
    }
}
