//! The boot file. It is refused with one printable line, or a manager starts on it.

use crate::manager::{self, Image, Rig};
use gimbal_config::Config;

/// Runs one input.
pub fn run(input: &[u8]) {
    match Config::parse(input) {
        Ok(config) => {
            let rig = Rig::boot_on(&config, &[Image::new(4)], |_, _| {});
            assert!(rig.console.iter().all(|line| !line.contains(char::is_control)));
            assert_eq!(rig.roster().tenants().len(), config.tenants.len());
            let limits = gimbal_switch::Limits { tenants: 1, ios: 1, drive_depth: 1 };
            gimbal_switch::Switch::new(&config.switch, limits, gimbal_base::Instant::ZERO);
        }
        Err(error) => {
            manager::check_printable(&error.cause);
            assert!((1..=input.split(|&byte| byte == b'\n').count()).contains(&error.line));
        }
    }
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let sample = include_str!("../../../gimbal/config/tests/sample.toml");
    let manual = include_str!("../../../docs/configuration.md");
    // The manual has a section for each table, and a row for each key.
    let settings = manual.split("\n## `").skip(1).flat_map(|section| {
        let table = section.split('`').next().unwrap();
        let keys = section.lines().filter_map(|row| row.strip_prefix("| `")?.split('`').next());
        keys.map(move |key| format!("{table}\n{key} = 16\n"))
    });
    let parts = sample.split("\n\n").chain([sample]).map(String::from);
    parts.chain(settings).map(String::into_bytes).collect()
}
