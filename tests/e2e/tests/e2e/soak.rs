//! A few seconds of the soak program.

use std::process::Command;

use gimbal_e2e::image;
use gimbal_qemu::die_with_parent;

#[test]
fn churn_leaves_every_pool_and_the_heap_as_they_were() {
    let mut soak = Command::new(env!("CARGO_BIN_EXE_soak"));
    soak.args(["4s", "--duty=100", "--cores=2"]).env("GIMBAL_IMAGE", image());
    let output = die_with_parent(&mut soak).output().unwrap();
    let [results, errors] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    assert!(output.status.success() && results.contains("all 8 pools"), "{results}{errors}");
}
