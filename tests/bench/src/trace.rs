//! How often each instruction ran, from QEMU's log of the blocks that it translates and runs.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use gimbal_e2e::PATIENCE;

use crate::case::Case;
use crate::measure::POLL;
use crate::monitor::{Counters, Monitor};
use crate::rig::Rig;

const INSTRUCTION_BYTES: u64 = 4;
const MAX_LOG_BYTES: u64 = 1 << 30;
/// As for a plain count, but fewer: tracing is slow.
const TURNOVERS: u64 = 12;

pub struct Trace {
    /// How often the instruction at each address of the ELF ran.
    pub runs: BTreeMap<u64, u64>,
    /// What QEMU itself counted meanwhile.
    pub counters: Counters,
}

impl Rig {
    /// Traces a load that is running. A machine can be traced once: QEMU lists a block's
    /// instructions only as it translates them, which `nochain` makes it do anew.
    pub fn trace(&mut self, case: Case, time: Duration) -> Result<Trace> {
        let base = image_address(&self.monitor.human("info roms")?)
            .context("QEMU does not say where it put the image")?;
        let path = self.scratch("trace");
        order(&mut self.monitor, &format!("logfile {:?}", path.display().to_string()))?;
        let first = self.monitor.sample(|monitor| order(monitor, "log in_asm,exec,nochain"))?;
        let start = Instant::now();
        let enough = first.bytes + TURNOVERS * self.bytes_in_flight(case);
        while (start.elapsed() < time || self.monitor.drive_bytes()? < enough)
            && start.elapsed() < PATIENCE
            && fs::metadata(&path)?.len() < MAX_LOG_BYTES
        {
            thread::sleep(POLL);
        }
        let counters = self.monitor.sample(|monitor| order(monitor, "log none"))?.since(first);
        ensure!(counters.bytes > 0, "no IO completed");
        let runs = parse(BufReader::new(File::open(path)?))?;
        let runs = runs.into_iter().map(|(address, runs)| (address.wrapping_sub(base), runs));
        Ok(Trace { runs: runs.collect(), counters })
    }
}

/// The human monitor prints only if a command like these fails.
fn order(monitor: &mut Monitor, command: &str) -> Result<()> {
    let complaint = monitor.human(command)?;
    ensure!(complaint.is_empty(), "QEMU refused `{command}`: {complaint:?}");
    Ok(())
}

/// Finds the kernel among what QEMU's loader put in memory. The image runs there, mapped one to one.
fn image_address(roms: &str) -> Option<u64> {
    let name = format!("name=\"{}\"", gimbal_e2e::image().display());
    hex(roms.lines().find(|line| line.ends_with(&name))?.strip_prefix("addr=")?)
}

/// The number with which `text` starts.
fn hex(text: &str) -> Option<u64> {
    u64::from_str_radix(text.split(|c: char| !c.is_ascii_hexdigit()).next()?, 16).ok()
}

#[derive(Default)]
struct Block {
    start: u64,
    end: u64,
    runs: i64,
}

/// Blocks are told apart by the address of their translation, as several can start at one
/// instruction: QEMU makes shorter ones for device accesses and for the end of a time slice.
#[derive(Default)]
struct Parser {
    blocks: Vec<Block>,
    by_translation: HashMap<u64, usize>,
    /// Blocks that were listed and have yet to run, by their start.
    listed: HashMap<u64, usize>,
    running: usize,
}

impl Parser {
    fn line(&mut self, line: &str) -> Option<()> {
        if let Some(rest) = line.strip_prefix("Trace ") {
            let (_, rest) = rest.split_once("0x")?;
            let (translation, start) = (hex(rest)?, hex(rest.split_once('/')?.1)?);
            if let Some(index) = self.listed.remove(&start) {
                self.by_translation.insert(translation, index);
            }
            self.running = match self.by_translation.get(&translation) {
                Some(&index) => index,
                // A short block that was asked for before the log began. Its flags give its length.
                None => {
                    let count = hex(rest.split('/').nth(3)?)
                        .map(|flags| flags & 0x1ff)
                        .filter(|&count| count != 0)?;
                    self.blocks.push(Block {
                        start,
                        end: start + count * INSTRUCTION_BYTES,
                        runs: 0,
                    });
                    self.blocks.len() - 1
                }
            };
            self.blocks[self.running].runs += 1;
        } else if line.starts_with("Stopped execution of TB chain") {
            self.blocks.get_mut(self.running)?.runs -= 1;
        } else if let Some(rest) =
            line.strip_prefix("cpu_io_recompile: rewound execution of TB to ")
        {
            // The block ran only up to a device access.
            let end = self.blocks.get(self.running)?.end;
            self.blocks.push(Block { start: hex(rest)?, end, runs: -1 });
        } else if line.starts_with("IN:") {
            self.blocks.push(Block::default());
        } else if let Some(rest) = line.strip_prefix("0x") {
            let (address, index) = (hex(rest)?, self.blocks.len().checked_sub(1)?);
            let block = &mut self.blocks[index];
            if block.end == 0 {
                block.start = address;
                self.listed.insert(address, index);
            }
            block.end = address + INSTRUCTION_BYTES;
        }
        Some(())
    }
}

fn parse(mut log: impl BufRead) -> Result<BTreeMap<u64, u64>> {
    let mut parser = Parser::default();
    let mut line = String::new();
    while log.read_line(&mut line)? > 0 {
        parser.line(&line).with_context(|| format!("cannot follow QEMU's log at {line:?}"))?;
        line.clear();
    }
    let mut runs = BTreeMap::<u64, i64>::new();
    for block in parser.blocks {
        for address in (block.start..block.end).step_by(INSTRUCTION_BYTES as usize) {
            *runs.entry(address).or_default() += block.runs;
        }
    }
    let ran = runs.into_iter().filter(|&(_, runs)| runs > 0);
    Ok(ran.map(|(address, runs)| (address, runs as u64)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    const RUN: &str = "Trace 0: 0x7f00a0 [00000000/0000000000001000/00000071/ff020200] \n";

    #[test]
    fn only_instructions_that_ran_are_counted() {
        let log = format!(
            "----------------\nIN: \n\
             0x00001000:  d503201f  nop\n\
             0x00001004:  b9000001  str      w1, [x0]\n\
             0x00001008:  17fffffe  b        #0x1000\n\n\
             {RUN}{RUN}\
             Stopped execution of TB chain before 0x7f00a0 [0000000000001000] \n\
             {RUN}\
             cpu_io_recompile: rewound execution of TB to 0000000000001004\n\
             ----------------\nIN: \n\
             0x00001000:  d503201f  nop\n\n\
             Trace 0: 0x7f00c0 [00000000/0000000000001000/00000071/ff020201] \n\
             {RUN}"
        );
        let runs = parse(log.as_bytes()).unwrap();
        assert_eq!(runs, [(0x1000, 4), (0x1004, 2), (0x1008, 2)].into());
    }

    #[test]
    fn a_block_that_was_never_listed_is_an_error() {
        assert!(parse(RUN.as_bytes()).is_err());
    }
}
