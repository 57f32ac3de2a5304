//! The `logs` command.

use std::time::Duration;

use anyhow::{Result, bail};
use gimbal_manage::api::{LogLine, Logs, Request, Response};
use serde_json::json;

use crate::Global;
use crate::client::{Client, NOT_UNDERSTOOD};
use crate::output::{Output, stream};

const PERIOD: Duration = Duration::from_millis(250);

pub fn show(global: &Global) -> Result<Output> {
    let logs = fetch(&mut global.client()?, 0)?;
    Ok(Output::success(logs.lines.iter().map(text).collect(), json!(logs)))
}

pub fn follow(global: &Global) -> Result<Output> {
    let (mut client, mut next) = (global.client()?, 0);
    loop {
        for line in fetch(&mut client, next)?.lines {
            let gap = match line.sequence.saturating_sub(next) {
                0 => String::new(),
                count => format!("(lines no longer kept: {count})\n"),
            };
            if stream(global, &(gap + &text(&line)), &line)?.is_break() {
                return Ok(Output::streamed());
            }
            next = line.sequence.saturating_add(1);
        }
        client.wait(PERIOD)?;
    }
}

fn fetch(client: &mut Client, since: u64) -> Result<Logs> {
    let Response::Logs(logs) = client.ask(&Request::Logs { since })? else { bail!(NOT_UNDERSTOOD) };
    Ok(logs)
}

fn text(line: &LogLine) -> String {
    format!("[{:11.3}] {}\n", line.nanos as f64 / 1e9, line.text)
}
