//! The `bench` command.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::Args;
use gimbal_cli::text::{or_dash, say, table};
use gimbal_cli::{Refusal, secret};
use gimbal_initiator::Options;
use gimbal_load::{Figures, Latency, Plan, Report, TenantReport};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

use crate::Global;
use crate::output::{Exit, Output};
use crate::progress::Display;
use crate::workload::{Settings, Tenant};

const EXAMPLES: &str = "\
Examples:
  gimbalctl bench --size 128K --depth 8 --queues 2
  gimbalctl bench --tenant name=quiet,depth=1 --tenant name=noisy,queues=4,credits=ignore
  gimbalctl bench --tenant hostnqn=nqn.2027-01.example:db1,secret-file=db1.secret
  gimbalctl bench --drive 0 --rw 70% --allow-writes";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Bench {
    /// Add a tenant. Its keys are name, hostnqn, secret-file, secret-env (a variable's name) and
    /// the workload options, whose values are its defaults. Without hostnqn or --hostnqn, it is the host nqn.2027-01.gimbal:NAME
    #[arg(long = "tenant", value_name = "KEY=VALUE,...")]
    tenants: Vec<Tenant>,
    /// How long to measure
    #[arg(long, default_value = "10s", value_parser = gimbal_cli::time)]
    time: Duration,
    /// How long to run before measuring
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = gimbal_cli::time)]
    warm_up: Duration,
    /// Also hold this many connections open that carry no IO
    #[arg(long, value_name = "N", default_value_t = 0)]
    idle_connections: u32,
    /// Let workloads write. THIS DESTROYS THE DATA ON THEIR DRIVES
    #[arg(long)]
    allow_writes: bool,
    #[command(flatten)]
    settings: Settings,
}

impl Bench {
    pub fn run(&self, global: &Global) -> Result<Output> {
        let plan = self.plan(global)?;
        let bench = gimbal_load::Bench::connect(&plan).map_err(|error| match error {
            gimbal_load::Error::Target { .. } => anyhow::Error::new(error),
            _ => Refusal::Usage(error.to_string()).into(),
        })?;
        // Until here a signal ends the program, which has nothing to report. So does a second one.
        let stop = Arc::new(AtomicBool::new(false));
        for signal in [SIGINT, SIGTERM] {
            flag::register_conditional_default(signal, stop.clone())?;
            flag::register(signal, stop.clone())?;
        }
        let mut display = Display::new(&plan);
        let report = bench.run(&stop, |progress| display.show(progress));
        drop(display);

        remarks(&plan, &report);
        let exit = match (report.failed(), report.interrupted) {
            (true, _) => Exit::FAILED,
            (false, true) => Exit::INTERRUPTED,
            (false, false) => Exit::SUCCESS,
        };
        Ok(Output { text: results(&report), json: serde_json::to_value(&report)?, exit })
    }

    fn plan(&self, global: &Global) -> Result<Plan> {
        let mut tenants = self.tenants.clone();
        if tenants.is_empty() {
            let (name, hostnqn) = (Some("bench".into()), Some(global.host.name()?));
            tenants.push(Tenant { name, hostnqn, ..Tenant::default() });
        }
        let mut named: Vec<(String, Settings, _)> = Vec::new();
        for (number, Tenant { name, hostnqn, secret_file, secret_env, settings }) in
            (1..).zip(tenants)
        {
            let name = name.unwrap_or(format!("tenant{number}"));
            let settings = settings.or(&self.settings);
            if named.iter().any(|(earlier, ..)| *earlier == name) {
                bail!(Refusal::Usage(format!("two tenants are named {name}")));
            }
            if settings.writes() && !self.allow_writes {
                let refusal = gimbal_load::Error::WouldWrite(name);
                bail!(Refusal::Usage(format!("{refusal}; pass --allow-writes if you mean that")));
            }
            let host = hostnqn.or(global.host.hostnqn.clone());
            let host = host.map_or_else(|| gimbal_cli::made_up_host(&name), Ok)?;
            let keys = match (secret_file, secret_env) {
                (Some(path), _) => Some(secret::from_file(&path)?),
                (None, Some(variable)) => Some(secret::from_variable(&variable)?),
                (None, None) => global.host.keys()?,
            };
            named.push((name, settings, Options { keys, ..global.options(host) }));
        }
        let address = global.target.resolve()?;
        let workloads = named
            .into_iter()
            .map(|(name, settings, options)| settings.workload(&name, address, options));
        Ok(Plan {
            workloads: workloads.collect::<Result<_>>()?,
            warm_up: self.warm_up,
            duration: self.time,
            idle_connections: self.idle_connections,
            allow_writes: self.allow_writes,
        })
    }
}

/// Says on standard error what the figures do not show.
fn remarks(plan: &Plan, report: &Report) {
    for (workload, tenant) in plan.workloads.iter().zip(&report.tenants) {
        let TenantReport { name, queues, queue_depth, .. } = tenant;
        if *queues < workload.options.queues || *queue_depth < workload.depth {
            say(format_args!(
                "warning: {name}: the target granted only queues={queues}, depth={queue_depth}; \
                 the other IOs waited here"
            ));
        }
        if let Some(error) = &tenant.error {
            say(format_args!("error: {name}: {error}"));
        }
    }
    if let Some(error) = &report.idle_error {
        say(format_args!("error: an idle connection was lost: {error}"));
    }
    if report.interrupted {
        let seconds = report.tenants.iter().map(|tenant| tenant.seconds).fold(0.0, f64::max);
        say(format_args!("interrupted after measuring for {seconds:.1} s"));
    }
}

fn results(report: &Report) -> String {
    let header = ["TENANT", "IO", "IOPS", "MB/s", "MEAN", "P50", "P99", "P99.9", "MAX", "CREDIT"];
    table(header, 2, report.tenants.iter().flat_map(rows))
}

fn rows(tenant: &TenantReport) -> Vec<[String; 10]> {
    let TenantReport { read, write, total, .. } = tenant;
    let parts: &[(&str, &Figures)] = match (&read.latency_us, &write.latency_us) {
        (Some(_), Some(_)) => &[("read", read), ("write", write), ("all", total)],
        (Some(_), None) => &[("read", read)],
        (None, Some(_)) => &[("write", write)],
        (None, None) => &[("-", total)],
    };
    let row = |&(direction, figures): &(&str, &Figures)| {
        let latency =
            |pick: fn(&Latency) -> f64| or_dash(figures.latency_us.as_ref().map(pick).map(time));
        [
            tenant.name.clone(),
            direction.into(),
            format!("{:.0}", figures.iops),
            format!("{:.1}", figures.bytes_per_sec / 1e6),
            latency(|latency| latency.mean),
            latency(|latency| latency.p50),
            latency(|latency| latency.p99),
            latency(|latency| latency.p99_9),
            latency(|latency| latency.max),
            or_dash(tenant.credit),
        ]
    };
    parts.iter().map(row).collect()
}

fn time(micros: f64) -> String {
    match micros {
        ..1e3 => format!("{micros:.0} us"),
        ..1e6 => format!("{:.2} ms", micros / 1e3),
        _ => format!("{:.2} s", micros / 1e6),
    }
}
