//! PARDA (Gulati, Ahmad and Waldspurger, FAST 2009): the target does nothing, and each host sizes
//! its own window from the latency averaged over all hosts. The window reaches the host as a
//! credit here, which these hosts always obey.

use std::collections::VecDeque;

use gimbal_base::{Instant, Span};
use gimbal_switch::{Credit, Io, IoId};

use crate::contender::Knobs;
use crate::scenario::Scenario;
use crate::sim::Arbiter;

/// The weight of the past in the smoothed latency, as published.
const ALPHA: f64 = 0.002;
/// The weight of the new window against the old, as published.
const GAMMA: f64 = 0.8;
const WINDOWS: (f64, f64) = (1.0, 256.0);

struct Host {
    beta: f64,
    window: f64,
}

/// The PARDA controllers of all hosts.
pub struct Parda {
    hosts: Vec<Host>,
    target: f64,
    period: Span,
    next_update: Instant,
    smoothed: f64,
    /// The sum of this period's latencies, and their number.
    period_total: (f64, f64),
    /// Each IO's host and time of arrival.
    ios: Vec<(usize, Instant)>,
    queue: VecDeque<IoId>,
}

impl Parda {
    /// A host's beta is in proportion to its weight.
    pub fn new(scenario: &Scenario, knobs: &Knobs) -> Self {
        let beta = knobs.get("beta_percent") as f64 / 100.0;
        let host = |weight| Host { beta: beta * f64::from(weight), window: WINDOWS.0 };
        Self {
            hosts: scenario.tenants().map(|group| host(group.policy.weight.get())).collect(),
            target: knobs.micros("target_us").nanos() as f64,
            period: knobs.micros("period_us"),
            next_update: Instant::ZERO,
            smoothed: 0.0,
            period_total: (0.0, 0.0),
            ios: vec![(0, Instant::ZERO); scenario.limits().ios as usize],
            queue: VecDeque::new(),
        }
    }

    fn update(&mut self) {
        let (sum, count) = std::mem::take(&mut self.period_total);
        self.smoothed = (1.0 - ALPHA) * sum / count + ALPHA * self.smoothed;
        for Host { beta, window } in &mut self.hosts {
            let wanted = *window * self.target / self.smoothed + *beta;
            *window = ((1.0 - GAMMA) * *window + GAMMA * wanted).clamp(WINDOWS.0, WINDOWS.1);
        }
    }
}

impl Arbiter for Parda {
    fn enqueue(&mut self, id: IoId, io: Io, now: Instant) {
        self.ios[id.0 as usize] = (io.tenant.0.into(), now);
        self.queue.push_back(id);
    }

    fn dispatch(&mut self, _: Instant) -> Option<IoId> {
        self.queue.pop_front()
    }

    fn complete(&mut self, id: IoId, now: Instant) -> Credit {
        let (host, arrived) = self.ios[id.0 as usize];
        self.period_total.0 += (now - arrived).nanos() as f64;
        self.period_total.1 += 1.0;
        if now >= self.next_update {
            self.next_update = now + self.period;
            self.update();
        }
        Credit(self.hosts[host].window.round() as u16)
    }

    fn wake_at(&self) -> Instant {
        Instant::NEVER
    }
}
