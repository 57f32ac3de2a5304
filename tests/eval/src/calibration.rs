//! The DCT983 model beside the figures that the Gimbal paper gives for the real drive.

use gimbal_flash::Condition::{Clean, Fragmented};
use gimbal_flash::Model;

use crate::cases::WORKLOADS;
use crate::lab::{DRIVES, Lab};
use crate::scenario::{Group, Workload};
use crate::table::{Table, latency};

/// A published figure and the model's.
pub struct Figure {
    /// What is measured, and in what unit.
    pub name: &'static str,
    /// The paper's.
    pub published: f64,
    /// The model's.
    pub simulated: f64,
}

impl Figure {
    /// The model's error, as a fraction of the published figure.
    pub fn error(&self) -> f64 {
        self.simulated / self.published - 1.0
    }
}

fn figure(name: &'static str, published: f64, simulated: f64) -> Figure {
    Figure { name, published, simulated }
}

/// The figures that the model was fitted to.
pub fn fitted() -> Vec<Figure> {
    let lab = Lab::new(Model::Dct983);
    let rate = |workload, condition| lab.standalone(workload, condition) / 1e6;
    // The paper does not give the depth. Two tenants keep 64 IOs in flight.
    let mixed = |write_percent| {
        let workload = Workload { write_percent, ..Workload::SMALL_READ };
        lab.unscheduled(Fragmented, [Group::new(2, workload)]).rate()
    };
    vec![
        figure("4 KiB read, MB/s", 1600.0, rate(Workload::SMALL_READ, Clean)),
        figure("128 KiB read, MB/s", 3200.0, rate(Workload::LARGE_READ, Clean)),
        figure("Unloaded 4 KiB read, us", 75.3, lab.unloaded_micros()),
        figure("Clean write, MB/s", 1065.0, rate(Workload::LARGE_WRITE, Clean)),
        figure("Fragmented write, MB/s", 180.0, rate(Workload::SMALL_WRITE, Fragmented)),
        figure("IOPS lost to 5% writes, %", 42.6, 100.0 * (1.0 - mixed(5) / mixed(0))),
    ]
}

/// The figures that played no part in fitting.
fn held_out() -> Vec<Figure> {
    let lab = Lab::new(Model::Dct983);
    let victim = Group::new(1, Workload::SMALL_READ);
    let beside = |condition, neighbour| {
        let outcome = lab.unscheduled(condition, [victim.clone(), neighbour]);
        [0, 1].map(|group| outcome.groups[group].rate() / 1e6)
    };
    let large = |depth| beside(Clean, Group::new(1, Workload::LARGE_READ).depth(depth));
    let (shallow, deep) = (large(1), large(8));
    let medium = beside(Clean, Group::new(1, Workload { bytes: 64 << 10, write_percent: 0 }));
    let written = beside(Fragmented, Group::new(1, Workload::SMALL_WRITE))[0];
    let with_reader = beside(Fragmented, victim.clone())[0];
    vec![
        figure("4 KiB reader beside 128 KiB at depth 1, MB/s", 377.0 / (1.0 - 0.584), shallow[0]),
        figure("That neighbour, MB/s", 377.0, shallow[1]),
        figure("4 KiB reader beside 128 KiB at depth 8, MB/s", 1275.0 / 3.1, deep[0]),
        figure("That neighbour, MB/s", 1275.0, deep[1]),
        figure("4 KiB reader beside 64 KiB at equal depth, MB/s", 91.0, medium[0]),
        figure("That neighbour, MB/s", 1473.0, medium[1]),
        figure(
            "Reader's loss if its neighbour writes, %",
            59.1,
            100.0 * (1.0 - written / with_reader),
        ),
    ]
}

/// Figures as a table.
pub fn table(figures: &[Figure]) -> Table {
    let mut table = Table::new(["Figure", "Paper", "Model", "Error"]);
    for figure @ Figure { name, published, simulated } in figures {
        let error = format!("{:+.0}%", figure.error() * 100.0);
        table.row([name.to_string(), format!("{published:.1}"), format!("{simulated:.1}"), error]);
    }
    table
}

/// The fitted figures, the held-out ones and every drive's standalone rates.
pub fn report() -> String {
    format!("Fitted\n\n{}\nHeld out\n\n{}\n{}", table(&fitted()), table(&held_out()), drives())
}

/// What each drive does unscheduled.
fn drives() -> Table {
    let names = WORKLOADS.map(|workload| workload.0);
    let mut table = Table::new(["Drive", "Unloaded read"].iter().chain(&names));
    for lab in DRIVES.map(Lab::new) {
        let rates =
            WORKLOADS.map(|(_, w, state)| format!("{:.0} MB/s", lab.standalone(w, state) / 1e6));
        table.row([lab.model.to_string(), latency(lab.unloaded_micros())].iter().chain(&rates));
    }
    table
}
