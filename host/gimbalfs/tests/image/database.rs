//! Debian's RocksDB tools. `db_bench` writes the same keys and values on every run, so a database on
//! the local disk says what one on the mount must hold.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use gimbal_qemu::die_with_parent;
use rustix::process::Signal;

use crate::rig::Process;

/// The most keys that a test writes.
pub const KEYS: usize = 10_000;
/// Small tables, so that there are flushes and compactions from the start.
const SHAPE: &str = "--value_size=400 --compression_type=none --write_buffer_size=131072 \
                     --target_file_size_base=262144 --max_bytes_for_level_base=1048576 --seed=1";

static EXPECTED: LazyLock<Vec<String>> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    let local = Database::at(folder.path(), "expected");
    local
        .bench(&format!("--benchmarks=fillseq --num={KEYS} --write_buffer_size=67108864"))
        .succeed();
    local.scan()
});

pub struct Database(PathBuf);

impl Database {
    pub fn at(dir: &Path, name: &str) -> Self {
        Self(dir.join(name))
    }

    pub fn bench(&self, words: &str) -> Process {
        let mut command = Command::new("db_bench");
        command.arg("--db").arg(&self.0).args(format!("{SHAPE} {words}").split_whitespace());
        Process::start("db_bench", command)
    }

    /// Writes so many keys, and then rewrites all of its tables.
    #[track_caller]
    pub fn fill(&self, keys: usize, options: &str) {
        self.bench(&format!("--benchmarks=fillseq,compact --num={keys} {options}")).succeed();
    }

    /// Starts to write keys, each synced, and returns once some hundreds are.
    pub fn fill_synced(&self, keys: usize) -> Writer {
        let words = format!("--benchmarks=fillseq --num={keys} --sync --stats_interval=1");
        let mut process = self.bench(&words);
        process.output.until(&format!("(1,{}) ops", Writer::HEAD_START));
        Writer(process)
    }

    /// How many keys it has. They must be the first so many, with the right values.
    #[track_caller]
    pub fn verified_keys(&self) -> usize {
        let found = self.scan();
        assert!(EXPECTED.len() == KEYS && EXPECTED.starts_with(&found), "wrong keys or values");
        found.len()
    }

    #[track_caller]
    fn scan(&self) -> Vec<String> {
        let mut ldb = Command::new("ldb");
        ldb.arg(format!("--db={}", self.0.display())).args(["scan", "--hex"]);
        let output = die_with_parent(&mut ldb).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().lines().map(String::from).collect()
    }
}

/// A `db_bench` that reports each synced write.
pub struct Writer(pub Process);

impl Writer {
    /// Enough to have filled the first table.
    const HEAD_START: usize = 400;

    /// Kills it, and returns how many writes it was told are safe. It also reports the one that
    /// failed, if any did, so its last report is left out.
    pub fn acknowledged(self) -> usize {
        let (_, text) = self.0.signal(Signal::KILL).wait();
        let count = |line: &str| line.split_once("(1,")?.1.split_once(") ops")?.0.parse().ok();
        text.lines().rev().find_map(count).unwrap_or(Self::HEAD_START) - 1
    }
}
