//! Metrics, in Prometheus's text format. `docs/metrics.md` lists them.

use alloc::{format, string::String, vec::Vec};
use core::fmt::{self, Display, Write};
use gimbal_roster::Histogram;

use crate::api::{Counters, Tally};
use crate::state::{Holding, State};
use crate::tasks::join;
use crate::{Machine, Manager, Pool};

/// Bounds a scrape, which anybody may ask for, and which stays in the heap until it has been sent.
const BYTES_PER_DRIVE: usize = 1 << 20;
/// More than any line takes, besides its labels.
const LINE_BYTES: usize = 100;
/// More than the heads of all families take.
const HEADS_BYTES: usize = 16 * 1024;

/// A family of metrics: its name, which ends in `_total` for a counter, and its help text.
type Family<'a> = (&'a str, &'a str);

/// How to read one value from a `T`.
type Column<'a, T> = (Family<'a>, fn(&T) -> Number);

/// What drives and tenants have in common.
struct Usage<'a> {
    labels: String,
    counters: &'a Counters,
    queued: u32,
    in_flight: u32,
}

const TALLIES: [Column<'_, Tally>; 4] = [
    (("commands_total", "Completed commands."), |tally| whole(tally.commands)),
    (("bytes_total", "Bytes that commands moved."), |tally| whole(tally.bytes)),
    (("queued_seconds_total", "Time that commands waited in the target."), |tally| {
        seconds(tally.queued_nanos)
    }),
    (("service_seconds_total", "Time that commands spent at the drive."), |tally| {
        seconds(tally.in_drive_nanos)
    }),
];

/// The fields of the SMART log page. Its counters have 128 bits, of which 64 are plenty.
const HEALTH: [Column<'_, [u8; SMART_BYTES]>; 8] = [
    (("critical_warning", "The critical warning bits; 0 is healthy."), |page| whole(page[0])),
    (("temperature_celsius", "The composite temperature."), |page| {
        Number(i128::from(u16::from_le_bytes([page[1], page[2]])) - 273, 0)
    }),
    (("spare_ratio", "The spare capacity that is left."), |page| Number(page[3].into(), 2)),
    (("wear_ratio", "The endurance that is used up; may pass 1."), |page| {
        Number(page[5].into(), 2)
    }),
    (("lifetime_written_bytes_total", "All that was ever written."), |page| {
        Number(counter(page, 48) * 512_000, 0)
    }),
    (("power_on_seconds_total", "Time with power."), |page| Number(counter(page, 128) * 3600, 0)),
    (("unsafe_shutdowns_total", "Losses of power without notice."), |page| {
        Number(counter(page, 144), 0)
    }),
    (("media_errors_total", "Unrecovered data errors."), |page| Number(counter(page, 160), 0)),
];
const SMART_BYTES: usize = gimbal_wire::log::SMART_LEN as usize;

fn counter(page: &[u8; SMART_BYTES], at: usize) -> i128 {
    page[at..].first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes).into())
}

impl<M: Machine> Manager<M> {
    pub(crate) async fn write_metrics(&self, text: &mut String) {
        // Before the scrape takes any memory itself.
        let (heap, log) = (self.machine.heap_used(), self.log.borrow().bytes());
        let pools = self.machine.pools().await;
        // Before the turn, so that a slow drive holds up no other reader.
        let pages = join(self.state().drives.iter().map(async |drive| {
            let page = self.machine.smart(drive.facts.number).await.ok();
            (drive_labels(drive.facts.number), page.and_then(|page| page.first_chunk().copied()))
        }))
        .await;
        let (_turn, state) = (self.readers.wait(&self.machine).await, self.state());
        let stats = self.read_stats(&state).await;
        let limit = BYTES_PER_DRIVE * state.drives.len().max(2);
        let mut out =
            Exposition { text, machine: &self.machine, scope: "gimbal", limit, omitted: 0 };

        let (version, scheduler) = (env!("CARGO_PKG_VERSION"), self.scheduler());
        let build = format!("version=\"{version}\",scheduler=\"{scheduler}\"");
        out.family(("build_info", "The release and the scheduler."), [(build, whole(1_u8))]).await;
        let uptime = seconds(self.machine.now().nanos());
        out.family(("uptime_seconds", "Time since the start."), [("", uptime)]).await;
        let warnings = whole(state.warnings.len() as u64);
        out.family(("warnings", "Warnings that status shows."), [("", warnings)]).await;
        let heap = heap.map(|bytes| ("", whole(bytes as u64)));
        out.family(("heap_used_bytes", "The heap in use."), heap).await;
        let log = [("", whole(log as u64))];
        out.family(("log_bytes", "The part of the heap that the log holds."), log).await;
        let pools = pools.iter().map(|Pool { core, name, free }| {
            (format!("core=\"{core}\",pool=\"{name}\""), whole(*free as u64))
        });
        out.family(("pool_free", "What is left in a core's pool."), pools).await;
        let volumes = state.drives.iter().flat_map(|drive| {
            drive.volumes().iter().map(|volume| {
                let tenant = state.tenant(volume.tenant).map_or("", |tenant| &tenant.name);
                let labels = tenant_labels(drive.facts.number, tenant);
                (format!("{labels},volume={}", Text(&volume.name)), whole(volume.bytes))
            })
        });
        out.family(("volume_size_bytes", "The size of a volume."), volumes).await;

        out.scope = "gimbal_drive";
        self.write_drives(&mut out, &state, &pages).await;
        let drives = || stats.drives.iter().map(|drive| (drive_labels(drive.drive), drive));
        let connections = drives().map(|(labels, drive)| (labels, whole(drive.connections)));
        out.family(("connections", "Connections to its port."), connections).await;
        let congestion = drives().map(|(labels, drive)| (labels, whole(drive.congestion as u8)));
        let help = "0 under-used, 1 near capacity, 2 congested, 3 overloaded.";
        out.family(("congestion", help), congestion).await;
        let costs = drives().map(|(labels, d)| (labels, Number(d.write_cost_milli.into(), 3)));
        out.family(("write_cost_ratio", "Reads that a write of their size displaces."), costs)
            .await;
        let usage = drives().map(|(labels, drive)| Usage {
            labels,
            counters: &drive.counters,
            queued: drive.queued,
            in_flight: drive.in_flight,
        });
        out.usage(usage).await;

        out.scope = "gimbal_tenant";
        let weights = state.roster.tenants().iter().map(|tenant| {
            (format!("tenant={}", Text(&tenant.name)), whole(tenant.policy.weight.get()))
        });
        out.family(("weight", "Its share of a busy drive."), weights).await;
        let tenants = || stats.tenants.iter().map(|t| (tenant_labels(t.drive, &t.tenant), t));
        let controllers = tenants().map(|(labels, tenant)| (labels, whole(tenant.controllers)));
        out.family(("controllers", "Its hosts' controllers."), controllers).await;
        let credits = tenants().map(|(labels, tenant)| (labels, whole(tenant.credit)));
        out.family(("credit", "Commands that it should keep outstanding."), credits).await;
        let usage = tenants().map(|(labels, tenant)| Usage {
            labels,
            counters: &tenant.counters,
            queued: tenant.queued,
            in_flight: tenant.in_flight,
        });
        out.usage(usage).await;

        out.scope = "gimbal";
        let omitted = out.omitted;
        out.head(("omitted_series", "Series that this scrape had no room for."), "gauge");
        out.line(format_args!("gimbal_omitted_series {omitted}"));
    }

    /// What the labels and the drives themselves say.
    async fn write_drives(
        &self,
        out: &mut Exposition<'_, M>,
        state: &State,
        pages: &[(String, Option<[u8; SMART_BYTES]>)],
    ) {
        let drives = || state.drives.iter().map(|drive| (drive_labels(drive.facts.number), drive));
        let info = drives().map(|(labels, drive)| {
            let (serial, model) = (Text(&drive.facts.serial), Text(&drive.facts.model));
            (format!("{labels},serial={serial},model={model}"), whole(1_u8))
        });
        out.family(("info", "Which drive has this number."), info).await;
        let withheld = drives().map(|(l, d)| (l, whole(matches!(d.holding, Holding::Withheld(_)))));
        out.family(("withheld", "1 if no host may use it."), withheld).await;
        let sizes = drives().map(|(labels, drive)| (labels, whole(drive.facts.bytes)));
        out.family(("size_bytes", "The size of its first namespace."), sizes).await;
        let free = drives().map(|(labels, drive)| (labels, whole(self.free_bytes(drive))));
        out.family(("free_bytes", "Room for volumes."), free).await;

        let answered = pages.iter().map(|(labels, page)| (labels, whole(page.is_some())));
        out.family(("up", "1 if it answered for its health log."), answered).await;
        for (family, read) in HEALTH {
            let values =
                pages.iter().filter_map(|(labels, page)| Some((labels, read(page.as_ref()?))));
            // A drive without a sensor reports absolute zero.
            out.family(family, values.filter(|(_, value)| value.0 != -273)).await;
        }
    }
}

struct Exposition<'a, M> {
    text: &'a mut String,
    machine: &'a M,
    /// What the names of the next families start with.
    scope: &'static str,
    /// The most bytes of the text.
    limit: usize,
    omitted: u64,
}

impl<M: Machine> Exposition<'_, M> {
    /// Makes room for a series of this many lines, or counts it as left out.
    fn admit(&mut self, lines: usize, labels: &str) -> bool {
        let needed = self.text.len() + lines * (LINE_BYTES + labels.len()) + HEADS_BYTES;
        if needed > self.limit {
            self.omitted += 1;
            return false;
        }
        self.text.reserve_exact(needed.next_power_of_two().min(self.limit) - self.text.len());
        true
    }

    fn line(&mut self, line: fmt::Arguments<'_>) {
        writeln!(self.text, "{line}").expect("a string takes any text");
    }

    fn head(&mut self, (name, help): Family<'_>, kind: &str) {
        let scope = self.scope;
        self.line(format_args!("# HELP {scope}_{name} {help}\n# TYPE {scope}_{name} {kind}"));
    }

    async fn family(
        &mut self,
        family: Family<'_>,
        samples: impl IntoIterator<Item = (impl AsRef<str>, Number)>,
    ) {
        let (scope, name) = (self.scope, family.0);
        self.head(family, if name.ends_with("_total") { "counter" } else { "gauge" });
        for (labels, value) in samples {
            match labels.as_ref() {
                labels if !self.admit(1, labels) => {}
                "" => self.line(format_args!("{scope}_{name} {value}")),
                labels => self.line(format_args!("{scope}_{name}{{{labels}}} {value}")),
            }
            self.machine.pause().await;
        }
    }

    async fn usage(&mut self, users: impl Iterator<Item = Usage<'_>>) {
        let (mut all, mut tallies) = (Vec::new(), Vec::new());
        for user in users {
            let Counters { read, write, other, .. } = user.counters;
            for (op, tally) in [("read", read), ("write", write), ("other", other)] {
                tallies.push((format!("{},op=\"{op}\"", user.labels), tally));
            }
            all.push(user);
            self.machine.pause().await;
        }
        let queued = all.iter().map(|user| (&user.labels, whole(user.queued)));
        self.family(("queued_commands", "Commands waiting in the switch."), queued).await;
        let in_flight = all.iter().map(|user| (&user.labels, whole(user.in_flight)));
        self.family(("in_flight_commands", "Commands at the drive."), in_flight).await;
        let errors = all.iter().map(|user| (&user.labels, whole(user.counters.errors)));
        self.family(("errors_total", "Commands that failed."), errors).await;
        for (family, read) in TALLIES {
            self.family(family, tallies.iter().map(|(labels, tally)| (labels, read(tally)))).await;
        }
        self.head(("latency_seconds", "Time in the target and at the drive."), "histogram");
        for (labels, tally) in tallies.iter().filter(|(_, tally)| tally.commands > 0) {
            // A bucket for each power of two, the sum and the count.
            if self.admit(Histogram::BUCKETS / 4 + 2, labels) {
                self.histogram(labels, tally).await;
            }
            self.machine.pause().await;
        }
    }

    /// Has a bucket for each power of two: all four would make a scrape several times larger.
    async fn histogram(&mut self, labels: &str, tally: &Tally) {
        let name = format!("{}_latency_seconds", self.scope);
        let (mut buckets, mut count) = (tally.latency.iter().peekable(), 0_u64);
        for limit in (3..Histogram::BUCKETS - 1).step_by(4).map(|at| Histogram::limit(at).nanos()) {
            while let Some(bucket) = buckets.next_if(|bucket| bucket.0 <= limit) {
                count = count.wrapping_add(bucket.1);
            }
            self.line(format_args!("{name}_bucket{{{labels},le=\"{}\"}} {count}", seconds(limit)));
            self.machine.pause().await;
        }
        let (count, sum) = (tally.commands, tally.queued_nanos.wrapping_add(tally.in_drive_nanos));
        self.line(format_args!("{name}_bucket{{{labels},le=\"+Inf\"}} {count}"));
        self.line(format_args!("{name}_sum{{{labels}}} {}", seconds(sum)));
        self.line(format_args!("{name}_count{{{labels}}} {count}"));
    }
}

fn drive_labels(drive: usize) -> String {
    format!("drive=\"{drive}\"")
}

fn tenant_labels(drive: usize, tenant: &str) -> String {
    format!("drive=\"{drive}\",tenant={}", Text(tenant))
}

/// The value of a label, quoted.
struct Text<'a>(&'a str);

impl Display for Text<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_char('"')?;
        self.0.chars().try_for_each(|c| match c {
            '"' | '\\' => write!(f, "\\{c}"),
            _ if c.is_control() => f.write_char(char::REPLACEMENT_CHARACTER),
            _ => f.write_char(c),
        })?;
        f.write_char('"')
    }
}

/// A value, and how many of its digits are after the point. Only whole numbers may be negative.
#[derive(Clone, Copy)]
struct Number(i128, usize);

fn whole(value: impl Into<i128>) -> Number {
    Number(value.into(), 0)
}

fn seconds(nanos: u64) -> Number {
    Number(nanos.into(), 9)
}

impl Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let &Self(value, digits) = self;
        let (scaled, one) = (value as u64, 10_u64.pow(digits as u32));
        match digits {
            0 => value.fmt(f),
            _ => write!(f, "{}.{:0digits$}", scaled / one, scaled % one),
        }
    }
}
