//! The whole command, in small.

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

fn run(folder: &Path, options: &str) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_gimbal-rocksdb"));
    command.arg("--out").arg(folder).args(options.split_whitespace()).output().unwrap()
}

#[test]
fn rocksdb_runs_on_the_image_and_is_replayed() {
    let folder = tempfile::tempdir().unwrap();
    let plan = "--mix f --case paper,no-balancer --length 12";
    let setup = "--tenants 2 --drives 2 --threads 4 --records 2000 --slowdown 10";
    let output = run(folder.path(), &format!("{plan} {setup}"));
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));

    let tables = String::from_utf8(output.stdout).unwrap();
    let runs = tables.lines().map(|line| Vec::from_iter(line.split('|').map(str::trim)));
    let runs = Vec::from_iter(runs.filter(|cells| cells.len() > 10 && cells[1] == "F"));
    assert_eq!(Vec::from_iter(runs.iter().map(|cells| cells[2])), ["Gimbal paper", "No balancer"]);
    // Operations a second, replayed ones, and the drives' IOPS.
    for figure in [runs[0][4], runs[0][5], runs[0][9], runs[1][4], runs[1][9]] {
        assert!(figure.parse::<u32>().unwrap() > 0, "{tables}");
    }
    let plot = fs::read_to_string(folder.path().join("rocksdb-simulated.svg")).unwrap();
    assert!(plot.contains("FlashFQ"));
    assert_eq!(run(folder.path(), &format!("{plan} --recorded")).stdout, tables.as_bytes());
}

#[test]
fn a_missing_recording_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let output = run(folder.path(), "--recorded --mix c --case off");
    assert!(!output.status.success());
    assert!(String::from_utf8_lossy(&output.stderr).contains("C-Off.json"));
}
