//! Pushes IOs through the switch so that their instructions can be counted:
//!
//! ```text
//! cargo build --profile image -p gimbal-switch --example cost
//! valgrind --tool=callgrind --callgrind-out-file=/dev/null target/image/examples/cost 256 4
//! ```
//!
//! The arguments are the number of tenants and each one's queue depth. The total, divided by the
//! million IOs, is the cost of one, this file's loop included.

use std::collections::VecDeque;

use gimbal_base::{Instant, Span};
use gimbal_switch::{Io, IoId, Kind, Limits, Priority, Settings, Switch, TenantId};

const IOS: u32 = 1_000_000;
/// The drive does 400,000 IOs a second, and is polled for this many at a time.
const BATCH: u32 = 8;
const PASS: Span = Span::from_micros(20);
const LATENCY: Span = Span::from_micros(80);

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let numbers: Result<Vec<u16>, _> = std::env::args().skip(1).map(|word| word.parse()).collect();
    let [tenants @ 1..=4096, depth @ 1..=4096] = numbers?[..] else {
        return Err("usage: cost TENANTS DEPTH, each from 1 to 4096".into());
    };
    let ios = u32::from(tenants) * u32::from(depth);
    let limits = Limits { tenants, ios, drive_depth: 1023 };
    let mut now = Instant::ZERO;
    let mut switch = Box::new(Switch::new(&Settings::default(), limits, now));
    let read = |id: u32| {
        let tenant = TenantId((id / u32::from(depth)) as u16);
        // Hidden from the optimiser, as a real command's fields are.
        std::hint::black_box(Io {
            tenant,
            kind: Kind::Read,
            bytes: 4096,
            priority: Priority::Normal,
        })
    };
    (0..ios).for_each(|id| switch.enqueue(IoId(id), read(id), now));
    let mut drive = VecDeque::with_capacity(limits.drive_depth.into());
    let mut done = 0;
    while done < IOS {
        while let Some(id) = switch.dispatch(now) {
            drive.push_back((now + LATENCY, id));
        }
        now += PASS;
        for _ in 0..BATCH {
            let Some((_, id)) = drive.pop_front_if(|(ends, _)| *ends <= now) else { break };
            std::hint::black_box(switch.complete(id, true, now));
            switch.enqueue_since(id, read(id.0), std::hint::black_box(now), now);
            done += 1;
        }
    }
    println!("{done} IOs");
    Ok(())
}
