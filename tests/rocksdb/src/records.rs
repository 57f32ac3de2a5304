//! One tenant's records. Every read is checked: a value follows from its tenant, its record and
//! its version, and the version must be one that was current during the read.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rand::{RngCore, SeedableRng, rngs::SmallRng};

use crate::rocks::Database;

const VALUE_BYTES: usize = 1000;
/// RocksDB's defaults of 64 MiB for a memtable, a file and here the cache, and of 256 MiB for level
/// 1, are divided by 256, so that a slowed drive sees flushes and compactions within seconds.
const MEMTABLE_BYTES: usize = 256 << 10;
/// About how many writes fill a memtable.
pub const MEMTABLE_WRITES: u64 = (MEMTABLE_BYTES / VALUE_BYTES) as u64;
/// How many memtables compaction may fall behind: RocksDB begins it at 4 files in level 0, and
/// slows writers at 20.
pub const COMPACTION_SLACK: u64 = 16;

fn options(direct: bool) -> String {
    format!(
        "create_if_missing=true;info_log_level=WARN_LEVEL;compression=kNoCompression;\
         use_direct_reads={direct};use_direct_io_for_flush_and_compaction={direct};\
         write_buffer_size={MEMTABLE_BYTES};arena_block_size=8192;\
         target_file_size_base={MEMTABLE_BYTES};max_bytes_for_level_base={};\
         block_based_table_factory={{block_cache={MEMTABLE_BYTES};\
         filter_policy=bloomfilter:10:false}}",
        4 * MEMTABLE_BYTES
    )
}

/// As in YCSB, the order of keys has nothing to do with that of insertion.
fn key(record: u32) -> Vec<u8> {
    format!("user{:020}", u64::from(record).wrapping_mul(0x9e37_79b9_7f4a_7c15)).into()
}

fn value(tenant: u8, record: u32, version: u32) -> Vec<u8> {
    let seed = u64::from(tenant) << 56 ^ u64::from(version) << 32 ^ u64::from(record);
    let mut value = vec![0; VALUE_BYTES];
    SmallRng::seed_from_u64(seed).fill_bytes(&mut value);
    value
}

pub struct Records {
    database: Database,
    tenant: u8,
    count: AtomicU32,
    /// Held during a write, so that versions reach RocksDB in order. It has one writer at a time
    /// anyway.
    writing: Mutex<()>,
    /// The last version whose write has returned, where that is not 0.
    versions: Mutex<HashMap<u32, u32>>,
}

impl Records {
    /// Makes a database in a plain folder, in the shape that inserting its records leaves.
    pub fn load(folder: &Path, tenant: u8, count: u32) -> Result<()> {
        let records = Self::open(folder, tenant, 0, false)?;
        for _ in 0..count {
            records.insert()?;
            // The rate of a plain folder must not decide the shape.
            while records.is_busy()? {
                thread::sleep(Duration::from_millis(1));
            }
        }
        // Opening turns the log into a table, which a run then need not do.
        drop(records);
        Self::open(folder, tenant, count, false).map(drop)
    }

    /// Opens a database as it was loaded. With `direct`, tables bypass the page cache.
    pub fn open(folder: &Path, tenant: u8, count: u32, direct: bool) -> Result<Self> {
        Ok(Self {
            database: Database::open(folder, &options(direct))?,
            tenant,
            count: count.into(),
            writing: Mutex::default(),
            versions: Mutex::default(),
        })
    }

    fn is_busy(&self) -> Result<bool> {
        let work = [
            c"rocksdb.num-immutable-mem-table",
            c"rocksdb.compaction-pending",
            c"rocksdb.num-running-compactions",
        ];
        Ok(work.into_iter().map(|name| self.database.property(name)).sum::<Result<u64>>()? > 0)
    }

    pub fn count(&self) -> u32 {
        self.count.load(SeqCst)
    }

    fn version(&self, record: u32) -> u32 {
        self.versions.lock().unwrap().get(&record).copied().unwrap_or(0)
    }

    pub fn read(&self, record: u32) -> Result<()> {
        let oldest = self.version(record);
        let got = self.database.get(&key(record))?;
        let got = got.with_context(|| format!("record {record} is missing"))?;
        // One more may be in RocksDB already, its writer not having returned.
        let mut current = oldest..=self.version(record) + 1;
        ensure!(
            current.any(|version| got == value(self.tenant, record, version)),
            "record {record} has a stale or damaged value"
        );
        Ok(())
    }

    pub fn update(&self, record: u32) -> Result<()> {
        let _writing = self.writing.lock().unwrap();
        let version = self.version(record) + 1;
        self.database.put(&key(record), &value(self.tenant, record, version))?;
        self.versions.lock().unwrap().insert(record, version);
        Ok(())
    }

    pub fn insert(&self) -> Result<()> {
        let _writing = self.writing.lock().unwrap();
        let record = self.count();
        self.database.put(&key(record), &value(self.tenant, record, 0))?;
        self.count.store(record + 1, SeqCst);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_pass_only_with_the_current_value() {
        let folder = tempfile::tempdir().unwrap();
        Records::load(folder.path(), 1, 300).unwrap();
        let records = Records::open(folder.path(), 1, 300, false).unwrap();
        records.update(7).unwrap();
        records.insert().unwrap();
        (0..301).try_for_each(|record| records.read(record)).unwrap();
        assert!(records.read(301).unwrap_err().to_string().contains("missing"));
        for wrong in [value(1, 7, 0), value(2, 7, 1), value(1, 8, 1), value(1, 7, 1)[1..].into()] {
            records.database.put(&key(7), &wrong).unwrap();
            assert!(records.read(7).unwrap_err().to_string().contains("stale or damaged"));
        }
    }

    #[test]
    fn a_failure_of_rocksdb_is_reported() {
        let error = Records::open(Path::new("/dev/null/db"), 0, 0, false).err().unwrap();
        assert!(error.to_string().contains("Not a directory"), "{error}");
    }
}
