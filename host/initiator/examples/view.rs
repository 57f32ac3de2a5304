//! Reads from whichever volume has the most unused credit, and shows each one's figures.
//!
//! `cargo run -p gimbal-initiator --example view -- HOSTNQN ADDRESS:PORT...`

use std::error::Error;
use std::net::SocketAddr;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use gimbal_initiator::Options;
use gimbal_initiator::view::{Io, Priority, View};

const READS_AT_ONCE: usize = 32;

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let host = arguments.next().ok_or("give a host's NQN, and then the targets")?.parse()?;
    let targets: Vec<SocketAddr> = arguments.map(|text| text.parse()).collect::<Result<_, _>>()?;
    let view = View::open(&targets, &Options::for_view(host), |event| eprintln!("{event}"))?;
    let volumes = view.volumes();

    let (sender, finished) = mpsc::channel();
    (0..READS_AT_ONCE).try_for_each(|_| sender.send(Ok(vec![0; 4096])))?;
    for _ in 0..5 {
        let start = Instant::now();
        while start.elapsed() < Duration::from_secs(1) {
            let (buffer, sender) = (finished.recv()??, sender.clone());
            let idlest = volumes.iter().max_by_key(|volume| volume.load().headroom());
            let read = Io::read(0, buffer).priority(Priority::High);
            idlest.ok_or("no volume is offered")?.submit(read, move |end| _ = sender.send(end));
        }
        for volume in &volumes {
            let load = volume.load();
            println!(
                "{volume}: credit {}, {} outstanding, reads take {:.1?}",
                load.credit, load.outstanding, load.read_latency
            );
        }
    }
    Ok(())
}
