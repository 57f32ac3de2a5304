//! What an emulated run leaves behind, and the figures in it.

use std::ops::Range;

use anyhow::{Context, Result, bail};
use gimbal_base::Span;
use gimbal_eval::replay::Score;
use gimbal_switch::{Kind, Priority};
use gimbal_wire::tcp::FIRST_IO_PORT;
use serde::{Deserialize, Serialize};

use crate::client::{Log, ThreadId};
use crate::mix::Action;
use crate::plan::Setup;

#[derive(Debug, Deserialize, Serialize)]
pub struct Recording {
    pub setup: Setup,
    /// The measured time, by [`now`](crate::client::now).
    pub window: Range<u64>,
    /// The share of all of this machine's CPU time that was used in it.
    pub cpu: f64,
    pub tenants: Vec<Tenant>,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct Tenant {
    pub log: Log,
    /// What `gimbalfs --trace` wrote.
    pub trace: String,
}

/// A line of a trace.
#[derive(Clone, Copy, Debug)]
pub struct Traced {
    pub wanted: u64,
    pub ended: u64,
    /// Whose request to the file system caused it.
    pub thread: ThreadId,
    pub drive: usize,
    pub kind: Kind,
    pub priority: Priority,
    pub offset: u64,
    pub bytes: u32,
}

impl Traced {
    fn parse(header: &str, line: &str) -> Result<Self> {
        let field = |name: &str| {
            let field = header.split(',').zip(line.split(',')).find(|field| field.0 == name);
            field.map(|field| field.1).with_context(|| format!("it has no {name}"))
        };
        let wanted: u64 = field("submitted_us")?.parse()?;
        let drive = field("port")?.parse::<u16>()?.checked_sub(FIRST_IO_PORT);
        Ok(Self {
            wanted,
            ended: wanted.saturating_add(field("latency_us")?.parse()?),
            thread: field("thread")?.parse()?,
            drive: drive.context("its port is no drive's")?.into(),
            kind: match field("op")? {
                "read" => Kind::Read,
                "write" => Kind::Write,
                "flush" => Kind::Flush,
                other => bail!("{other:?} is no operation"),
            },
            priority: match field("priority")? {
                "high" => Priority::High,
                "normal" => Priority::Normal,
                "low" => Priority::Low,
                other => bail!("{other:?} is no priority"),
            },
            offset: field("offset")?.parse()?,
            bytes: field("bytes")?.parse()?,
        })
    }
}

impl Tenant {
    /// Its IO, in the order in which it was wanted.
    pub fn ios(&self) -> Result<Vec<Traced>> {
        // The daemon was killed, perhaps within a line.
        let mut lines = self.trace.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
        let header = lines.next().context("the trace is empty")?;
        let parse =
            |line| Traced::parse(header, line).with_context(|| format!("in trace line {line:?}"));
        let mut ios = lines.map(parse).collect::<Result<Vec<_>>>()?;
        ios.sort_by_key(|io| io.wanted);
        Ok(ios)
    }
}

impl Recording {
    pub fn measured(&self) -> Span {
        Span::from_micros(self.window.end - self.window.start)
    }

    pub fn score(&self) -> Score {
        let mut score = Score::new(self.tenants.len(), self.measured());
        for (index, tenant) in self.tenants.iter().enumerate() {
            for done in
                tenant.log.operations.iter().filter(|done| self.window.contains(&done.ended))
            {
                let latency = Span::from_micros(done.ended.saturating_sub(done.began));
                score.record(index, done.action == Action::Read, latency);
            }
        }
        score
    }

    /// Everyone's IO that ended in the measured time.
    pub fn ios(&self) -> Result<Vec<Traced>> {
        let mut all = self.tenants.iter().map(Tenant::ios).collect::<Result<Vec<_>>>()?.concat();
        all.retain(|io| self.window.contains(&io.ended));
        Ok(all)
    }
}
