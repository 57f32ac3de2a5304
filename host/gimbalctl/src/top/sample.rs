//! Rates and percentiles between two readings of the target's counters.

use gimbal_cli::text::{or_dash, table};
use gimbal_manage::api::{Congestion, Counters, DriveStats, Stats, Tally, TenantStats};
use serde::Serialize;

use crate::output::word;

const HEADER: [&str; 9] =
    ["TENANT", "IOPS", "R MB/s", "W MB/s", "P50", "P99", "QUEUED", "DRIVE", "CREDIT"];
/// A stranger goes by its NQN, which would push the figures off the screen.
const NAME_CHARS: usize = 14;

#[derive(Serialize)]
pub struct Sample {
    drives: Vec<Drive>,
}

#[derive(Serialize)]
struct Drive {
    drive: usize,
    serial: String,
    seconds: f64,
    connections: u32,
    congestion: Congestion,
    write_cost: f64,
    queued: u32,
    in_flight: u32,
    #[serde(flatten)]
    rates: Rates,
    /// Those that are connected or have done IO, by name.
    tenants: Vec<Tenant>,
}

#[derive(Serialize)]
struct Tenant {
    tenant: String,
    controllers: u32,
    queued: u32,
    in_flight: u32,
    credit: u16,
    #[serde(flatten)]
    rates: Rates,
}

/// The times are absent if no command completed.
#[derive(Serialize)]
struct Rates {
    iops: f64,
    read_bytes_per_sec: f64,
    write_bytes_per_sec: f64,
    errors: u64,
    p50_us: Option<f64>,
    p99_us: Option<f64>,
    mean_queued_us: Option<f64>,
    mean_in_drive_us: Option<f64>,
}

impl Sample {
    pub fn between(earlier: &Stats, later: &Stats) -> Self {
        let drive = |now: &DriveStats| {
            let before = earlier.drives.iter().find(|before| before.drive == now.drive)?;
            let seconds = now.nanos.saturating_sub(before.nanos).max(1) as f64 / 1e9;
            let mut tenants: Vec<_> = (later.tenants.iter())
                .filter(|tenant| tenant.drive == now.drive)
                .map(|tenant| Tenant::since(earlier, tenant, seconds))
                .filter(|tenant| tenant.controllers > 0 || tenant.rates.iops > 0.0)
                .collect();
            tenants.sort_by(|a, b| a.tenant.cmp(&b.tenant));
            Some(Drive {
                drive: now.drive,
                serial: now.serial.clone(),
                seconds,
                connections: now.connections,
                congestion: now.congestion,
                write_cost: f64::from(now.write_cost_milli) / 1e3,
                queued: now.queued,
                in_flight: now.in_flight,
                rates: Rates::between(&before.counters, &now.counters, seconds),
                tenants,
            })
        };
        Self { drives: later.drives.iter().filter_map(drive).collect() }
    }

    /// The header, a title and rows for each drive, and a blank line. Only a title starts with `drive`.
    pub fn lines(&self) -> Vec<String> {
        let groups: Vec<_> = self.drives.iter().map(Drive::rows).collect();
        // Wide enough for most figures, so that the columns stay put from one sample to the next.
        let ruler = HEADER.map(|_| "-".repeat(6));
        let table = table(HEADER, 1, groups.iter().flatten().cloned().chain([ruler]));
        let mut rows = table.lines().map(String::from);
        let mut lines: Vec<_> = rows.next().into_iter().collect();
        for (drive, group) in self.drives.iter().zip(&groups) {
            lines.push(drive.title());
            lines.extend(rows.by_ref().take(group.len()));
        }
        lines.push(String::new());
        lines
    }
}

impl Drive {
    fn title(&self) -> String {
        let Self { drive, write_cost, queued, in_flight, .. } = self;
        let state = word(self.congestion).replace('_', "-");
        let title = format!(
            "drive {drive}: {state}, write cost {write_cost:.1}, {queued} queued, {in_flight} in drive"
        );
        match self.rates.errors {
            0 => title,
            errors => format!("{title}, {errors} FAILED"),
        }
    }

    fn rows(&self) -> Vec<[String; 9]> {
        let tenants = self.tenants.iter().map(|tenant| {
            let credit = Some(tenant.credit).filter(|&credit| credit > 0);
            tenant.rates.row(&shortened(&tenant.tenant), credit)
        });
        let adds_something =
            self.tenants.len() != 1 || self.tenants[0].rates.iops != self.rates.iops;
        let all = (adds_something && self.rates.iops > 0.0).then(|| self.rates.row("(all)", None));
        tenants.chain(all).collect()
    }
}

/// Three digits at most, so that a row fits 80 columns.
fn time(micros: f64) -> String {
    match micros {
        ..999.5 => format!("{micros:.0}us"),
        ..99_950.0 => format!("{:.1}ms", micros / 1e3),
        ..999_500.0 => format!("{:.0}ms", micros / 1e3),
        _ => format!("{:.1}s", micros / 1e6),
    }
}

/// NQNs differ at their ends.
fn shortened(name: &str) -> String {
    match name.chars().count().saturating_sub(NAME_CHARS) {
        0 => name.into(),
        excess => "..".chars().chain(name.chars().skip(excess + 2)).collect(),
    }
}

impl Tenant {
    fn since(earlier: &Stats, now: &TenantStats, seconds: f64) -> Self {
        let same = |before: &&TenantStats| before.drive == now.drive && before.tenant == now.tenant;
        let (before, none) = (earlier.tenants.iter().find(same), Counters::default());
        Self {
            tenant: now.tenant.clone(),
            controllers: now.controllers,
            queued: now.queued,
            in_flight: now.in_flight,
            credit: now.credit,
            rates: Rates::between(before.map_or(&none, |t| &t.counters), &now.counters, seconds),
        }
    }
}

impl Rates {
    fn between(before: &Counters, now: &Counters, seconds: f64) -> Self {
        let (read, write) = (now.read.since(&before.read), now.write.since(&before.write));
        let tallies = [&read, &write, &now.other.since(&before.other)];
        let sum = |pick: fn(&Tally) -> u64| tallies.iter().map(|t| pick(t) as f64).sum::<f64>();
        let commands = sum(|tally| tally.commands);
        let mean = |nanos: f64| (commands > 0.0).then(|| nanos / commands / 1e3);
        let quantile = |at| Tally::quantile(&tallies, at).map(|nanos| nanos as f64 / 1e3);
        Self {
            iops: commands / seconds,
            read_bytes_per_sec: read.bytes as f64 / seconds,
            write_bytes_per_sec: write.bytes as f64 / seconds,
            errors: now.errors.saturating_sub(before.errors),
            p50_us: quantile(500),
            p99_us: quantile(990),
            mean_queued_us: mean(sum(|tally| tally.queued_nanos)),
            mean_in_drive_us: mean(sum(|tally| tally.in_drive_nanos)),
        }
    }

    fn row(&self, name: &str, credit: Option<u16>) -> [String; 9] {
        [
            format!(" {name}"),
            format!("{:.0}", self.iops),
            format!("{:.1}", self.read_bytes_per_sec / 1e6),
            format!("{:.1}", self.write_bytes_per_sec / 1e6),
            or_dash(self.p50_us.map(time)),
            or_dash(self.p99_us.map(time)),
            or_dash(self.mean_queued_us.map(time)),
            or_dash(self.mean_in_drive_us.map(time)),
            or_dash(credit),
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One drive and one tenant, after `fast` reads of 1 ms and `slow` ones of 50 ms.
    fn stats(seconds: u64, name: &str, fast: u64, slow: u64) -> Stats {
        let commands = fast + slow;
        let read = Tally {
            commands,
            bytes: commands * 10_000,
            queued_nanos: commands * 200_000,
            in_drive_nanos: commands * 700_000,
            latency: vec![(1_000_000, fast), (50_000_000, slow)],
        };
        let counters = Counters { read, ..Counters::default() };
        let drive = DriveStats {
            drive: 3,
            serial: "S".into(),
            nanos: seconds * 1_000_000_000,
            connections: 2,
            congestion: Congestion::UnderUsed,
            write_cost_milli: 4500,
            queued: 5,
            in_flight: 6,
            counters: counters.clone(),
        };
        let (tenant, controllers, queued, in_flight) = (name.into(), 1, 5, 6);
        let tenant =
            TenantStats { drive: 3, tenant, controllers, queued, in_flight, credit: 9, counters };
        Stats { drives: vec![drive], tenants: vec![tenant] }
    }

    fn words(line: &str) -> String {
        line.split_whitespace().collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn figures_cover_only_the_interval() {
        let lines = Sample::between(&stats(10, "db", 0, 900), &stats(12, "db", 196, 904)).lines();
        assert_eq!(lines[1], "drive 3: under-used, write cost 4.5, 5 queued, 6 in drive");
        assert_eq!(words(&lines[2]), "db 100 1.0 0.0 1.0ms 50.0ms 200us 700us 9");
    }

    #[test]
    fn an_idle_tenant_has_no_times() {
        let lines = Sample::between(&stats(1, "db", 5, 5), &stats(2, "db", 5, 5)).lines();
        assert_eq!(words(&lines[2]), "db 0 0.0 0.0 - - - - 9");
    }

    #[test]
    fn a_newcomer_counts_from_zero_and_its_name_is_cut() {
        let name = "nqn.2014-08.org.nvmexpress:uuid:0123456789abcdef";
        let lines = Sample::between(&stats(1, "db", 5, 5), &stats(2, name, 30, 0)).lines();
        assert!(words(&lines[2]).starts_with("..456789abcdef 30 "), "{lines:?}");
        assert!(lines.iter().all(|line| line.len() <= 80), "{lines:?}");
    }
}
