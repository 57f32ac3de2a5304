//! The `top` command.

mod sample;
mod screen;

use std::io::{self, IsTerminal};
use std::time::Duration;

use anyhow::{Result, bail};
use clap::{Args, value_parser};
use gimbal_manage::api::{Request, Response, Stats};

use crate::Global;
use crate::client::{Client, NOT_UNDERSTOOD};
use crate::output::{Output, stream};
use sample::Sample;

#[derive(Args)]
pub struct Top {
    /// The time that each sample covers
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = gimbal_cli::timeout)]
    interval: Duration,
    /// Print this many samples, and end [default: until stopped]
    #[arg(long, short = 'n', value_name = "N", value_parser = value_parser!(u32).range(1..))]
    count: Option<u32>,
}

impl Top {
    pub fn run(&self, global: &Global) -> Result<Output> {
        let mut client = global.client()?;
        let mut sampler = Sampler { latest: read(&mut client)?, client, interval: self.interval };
        let at_terminal = io::stdin().is_terminal() && io::stdout().is_terminal();
        if at_terminal && !global.json && self.count.is_none() {
            screen::show(sampler, &global.target.resolve()?.to_string())?;
            return Ok(Output::streamed());
        }
        for _ in 0..self.count.map_or(u64::MAX, u64::from) {
            let sample = sampler.next()?;
            if stream(global, &format!("{}\n", sample.lines().join("\n")), &sample)?.is_break() {
                break;
            }
        }
        Ok(Output::streamed())
    }
}

struct Sampler {
    client: Client,
    interval: Duration,
    latest: Stats,
}

impl Sampler {
    fn next(&mut self) -> Result<Sample> {
        self.client.wait(self.interval)?;
        let earlier = std::mem::replace(&mut self.latest, read(&mut self.client)?);
        Ok(Sample::between(&earlier, &self.latest))
    }
}

fn read(client: &mut Client) -> Result<Stats> {
    let Response::Stats(stats) = client.ask(&Request::Stats)? else { bail!(NOT_UNDERSTOOD) };
    Ok(stats)
}
