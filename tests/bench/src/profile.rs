//! Where the image's instructions go.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use clap::{Args, ValueEnum, value_parser};
use gimbal_e2e::Lan;

use crate::case::Case;
use crate::rig::{Clock, Rig, Setup, Software};
use crate::symbols::{Frame, Site, locate};
use crate::table::{self, whole};

#[derive(Args)]
pub struct Profile {
    /// MODE-SIZE[-QUEUESxDEPTH], such as read-4k, write-128k or mix70-4k-1x16
    case: Case,
    /// The tables to print
    #[arg(long, value_delimiter = ',', default_value = "crate,symbol,function")]
    by: Vec<View>,
    /// Leave out rows below this percentage of the whole
    #[arg(long, value_name = "PERCENT", default_value_t = 0.5)]
    above: f64,
    /// Tenants, each with the whole load
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u16).range(1..))]
    tenants: u16,
    /// Use header and data digests
    #[arg(long)]
    digests: bool,
    /// Open this many idle connections as well
    #[arg(long, value_name = "COUNT", default_value_t = 0)]
    idle: u32,
    #[command(flatten)]
    setup: Setup,
}

#[derive(Clone, Copy, ValueEnum)]
enum View {
    /// The crate of the innermost function
    Crate,
    /// Functions as they were linked, each with all that is inlined into it
    Symbol,
    /// The innermost function of the project or smoltcp, inlined or not
    Function,
    /// That function's source line
    Line,
    /// Symbols, and under each what is inlined into it
    Tree,
}

impl Frame {
    /// Whether it is worth a row. Small library functions are charged to their callers.
    fn is_ours(&self) -> bool {
        ["gimbal", "smoltcp"].iter().any(|name| self.function.starts_with(name))
    }
}

impl Site {
    fn path(&self) -> impl Iterator<Item = &Frame> {
        self.frames[..1].iter().chain(self.frames[1..].iter().filter(|frame| frame.is_ours()))
    }

    fn innermost(&self) -> &Frame {
        self.path().last().unwrap_or(&self.frames[0])
    }

    /// The crate that it is charged to. Shared types count for their user.
    pub fn owner(&self) -> &str {
        let crates = self.path().filter_map(|frame| frame.function.split("::").next());
        crates.filter(|&name| name != "gimbal_base").last().unwrap_or("gimbal_base")
    }

    fn key(&self, view: View) -> Vec<String> {
        let Frame { function, file, line } = self.innermost();
        match view {
            View::Crate => vec![self.owner().into()],
            View::Symbol => vec![self.frames[0].function.clone()],
            View::Function => vec![function.clone()],
            View::Line => {
                let file = file.rsplit('/').next().unwrap_or(file);
                vec![format!("{function} {file}:{line}")]
            }
            View::Tree => self.path().map(|frame| frame.function.clone()).collect(),
        }
    }
}

/// Instructions, with those of all children.
#[derive(Default)]
struct Node {
    runs: u64,
    calls: u64,
    children: BTreeMap<String, Node>,
}

impl Node {
    fn of(sites: &[Site], view: View) -> Self {
        let mut root = Self::default();
        for site in sites {
            root.runs += site.runs;
            let mut node = &mut root;
            for (depth, name) in site.key(view).into_iter().enumerate() {
                node = node.children.entry(name).or_default();
                node.runs += site.runs;
                if site.is_entry && depth == 0 && matches!(view, View::Symbol | View::Tree) {
                    node.calls += site.runs;
                }
            }
        }
        root
    }

    /// Each descendant that has at least `floor` runs, with its depth, the largest first.
    fn rows(&self, floor: f64) -> Vec<(usize, &str, &Self)> {
        let mut children: Vec<_> = self.children.iter().collect();
        children.sort_by_key(|(_, child)| Reverse(child.runs));
        let mut rows = Vec::new();
        for (name, child) in children.into_iter().filter(|(_, child)| child.runs as f64 >= floor) {
            rows.push((0, name.as_str(), child));
            let below = child.rows(floor).into_iter();
            rows.extend(below.map(|(depth, name, node)| (depth + 1, name, node)));
        }
        rows
    }
}

impl Profile {
    pub fn run(&self, lan: &Lan, time: Duration) -> Result<()> {
        let Self { tenants, digests, idle, .. } = *self;
        let case = Case { tenants, digests, idle, ..self.case };
        let (untraced, trace) = Rig::boot(lan, Software::Gimbal, self.setup, Clock::Instructions)?
            .under_load(case, |rig| Ok((rig.count(case, time)?, rig.trace(case, time)?)))?;
        let sites = locate(trace.runs)?;
        let ios = trace.counters.ios(case.size);
        let total = sites.iter().map(|site| site.runs).sum::<u64>() as f64;
        table::line(&format!(
            "{case}: {} instructions per IO while tracing {} IOs, and {} just before. \
             The trace holds {:.2}% of QEMU's own count.",
            whole(total / ios),
            whole(ios),
            whole(untraced),
            100.0 * total / trace.counters.instructions as f64,
        ));
        for &view in &self.by {
            let name = view.to_possible_value().expect("no view is hidden");
            let columns = ["Code", "Instructions per IO", "Share", "Calls per IO"];
            let width = if matches!(view, View::Symbol | View::Tree) { 4 } else { 3 };
            table::start(&format!("By {}", name.get_name()), &columns[..width]);
            for (depth, name, node) in Node::of(&sites, view).rows(total * self.above / 100.0) {
                let calls = (node.calls > 0).then(|| format!("{:.2}", node.calls as f64 / ios));
                let cells = [
                    format!("{}`{name}`", ". ".repeat(depth)),
                    whole(node.runs as f64 / ios),
                    format!("{:.1}%", 100.0 * node.runs as f64 / total),
                    calls.unwrap_or_default(),
                ];
                table::row(&cells[..width]);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn site(runs: u64, functions: &[&str]) -> Site {
        let frame = |&name: &&str| Frame { function: name.into(), file: String::new(), line: 0 };
        Site { runs, is_entry: false, frames: functions.iter().map(frame).collect() }
    }

    #[test]
    fn library_code_is_charged_to_its_caller() {
        let sites = [
            site(1, &["gimbal_kernel::pass"]),
            site(2, &["gimbal_kernel::pass", "core::map", "gimbal_switch::submit", "core::min"]),
            site(4, &["gimbal_kernel::pass", "gimbal_switch::submit", "gimbal_base::add"]),
            site(8, &["memcpy"]),
        ];
        let rows = |view, floor| -> Vec<_> {
            let show = |(depth, name, node): (_, _, &Node)| format!("{depth} {name} {}", node.runs);
            Node::of(&sites, view).rows(floor).into_iter().map(show).collect()
        };
        assert_eq!(
            rows(View::Crate, 0.0),
            ["0 memcpy 8", "0 gimbal_switch 6", "0 gimbal_kernel 1"]
        );
        let tree = ["0 memcpy 8", "0 gimbal_kernel::pass 7", "1 gimbal_switch::submit 6"];
        assert_eq!(rows(View::Tree, 5.0), tree);
    }
}
