//! The `scheduler` key and the `[paper]` table.

use gimbal_base::Span;
use gimbal_switch::{PaperConstants, Scheduler, Settings};

use crate::error::Fault;
use crate::units;
use crate::value::{Table, Value};

/// Each is the name of a field of [`PaperConstants`], with its unit added if it is a time.
const PAPER_KEYS: &[&str] = &[
    "min_threshold_us",
    "max_threshold_us",
    "latency_shift",
    "threshold_shift",
    "beta",
    "worst_write_cost",
    "write_cost_period_ms",
    "slot_bytes",
    "slots",
    "bucket_bytes",
    "min_bytes_per_sec",
    "start_bytes_per_sec",
    "max_bytes_per_sec",
];

pub fn read(root: Table<'_>) -> Result<Settings, Fault> {
    const SCHEDULERS: &[(&str, Scheduler)] =
        &[("adaptive", Scheduler::Adaptive), ("paper", Scheduler::Paper), ("off", Scheduler::Off)];
    let mut settings = Settings::default();
    root.set("scheduler", &mut settings.scheduler, |value| value.choice(SCHEDULERS))?;
    root.set("paper", &mut settings.paper, paper)?;
    Ok(settings)
}

/// The switch owns the ranges. A number too large for its field saturates, and fails there.
fn paper(value: Value<'_>) -> Result<PaperConstants, Fault> {
    let table = value.table("[paper]", PAPER_KEYS)?;
    let micros = |value: Value<'_>| value.integer().map(Span::from_micros);
    let millis = |value: Value<'_>| value.integer().map(Span::from_millis);
    let shift = |value: Value<'_>| Ok(value.integer()?.try_into().unwrap_or(u8::MAX));
    let number = |value: Value<'_>| Ok(value.integer()?.try_into().unwrap_or(u16::MAX));
    let size = |value: Value<'_>| Ok(value.quantity(units::size)?.try_into().unwrap_or(u32::MAX));
    let rate = |value: Value<'_>| value.quantity(units::bandwidth);

    let mut paper = PaperConstants::default();
    table.set("min_threshold_us", &mut paper.min_threshold, micros)?;
    table.set("max_threshold_us", &mut paper.max_threshold, micros)?;
    table.set("latency_shift", &mut paper.latency_shift, shift)?;
    table.set("threshold_shift", &mut paper.threshold_shift, shift)?;
    table.set("beta", &mut paper.beta, number)?;
    table.set("worst_write_cost", &mut paper.worst_write_cost, number)?;
    table.set("write_cost_period_ms", &mut paper.write_cost_period, millis)?;
    table.set("slot_bytes", &mut paper.slot_bytes, size)?;
    table.set("slots", &mut paper.slots, number)?;
    table.set("bucket_bytes", &mut paper.bucket_bytes, size)?;
    table.set("min_bytes_per_sec", &mut paper.min_bytes_per_sec, rate)?;
    table.set("start_bytes_per_sec", &mut paper.start_bytes_per_sec, rate)?;
    table.set("max_bytes_per_sec", &mut paper.max_bytes_per_sec, rate)?;

    let Err(bad) = paper.check() else { return Ok(paper) };
    let names_field = |key: &&str| matches!(key.strip_prefix(bad.field), Some("" | "_us" | "_ms"));
    let key = PAPER_KEYS.iter().copied().find(names_field).unwrap_or(bad.field);
    Err(match table.get(key) {
        Some(value) => value.fault(format_args!("must be {}", bad.expected)),
        None => table.fault(format_args!("set `{key}` too: it must be {}", bad.expected)),
    })
}
