//! fjall as an engine. A checkpoint writes its sorted entries straight into a table file of the LSM
//! tree. That bypasses fjall's journal and memtable, whose work ours have already done.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use fjall::compaction::Leveled;
use fjall::config::PinningPolicy;
use fjall::{
    AbstractTree, Database, Keyspace, KeyspaceCreateOptions, KvSeparationOptions, PersistMode,
};

use super::disk::{Direction, KeyRange, Visitor};
use super::engine::Engine;
use super::free_space::watermark;
use super::memtable::Entries;

/// Longer values go to files of their own, which compaction need not copy.
const INLINE_BYTES: u32 = 16 << 10;
const FIRST_LEVEL_TABLES: u8 = 8;
/// Every read looks into each table of the first level, so writes wait when compaction is this far
/// behind.
const MAX_UNCOMPACTED_TABLES: usize = 20;

pub struct Fjall {
    records: Keyspace,
    database: Database,
}

impl Fjall {
    pub fn open(path: &Path, cache_bytes: u64) -> io::Result<Self> {
        // With more workers, one of them passes compactions on in a busy loop while the others
        // work.
        let builder = Database::builder(path)
            .cache_size(cache_bytes)
            .worker_threads(1);
        let database = builder.open().map_err(to_io)?;
        // A compaction rewrites up to some 25 files before it deletes any, and must fit below the
        // watermark.
        let file_bytes = (watermark(path)? / 32).max(64 << 10);
        let levels = Leveled::default()
            .with_l0_threshold(FIRST_LEVEL_TABLES)
            .with_table_target_size(file_bytes);
        let large_values = KvSeparationOptions::default()
            .separation_threshold(INLINE_BYTES)
            .file_target_size(file_bytes);
        let options = || {
            KeyspaceCreateOptions::default()
                .compaction_strategy(Arc::new(levels))
                // A filter that is too large for a shard of the cache would be read anew for every
                // key.
                .filter_block_pinning_policy(PinningPolicy::all(true))
                .index_block_pinning_policy(PinningPolicy::all(true))
                .with_kv_separation(Some(large_values))
        };
        Ok(Self {
            records: database.keyspace("records", options).map_err(to_io)?,
            database,
        })
    }

    /// Adds the entries to the tree's first level, as a new table.
    fn write_table(&self, entries: &mut Entries) -> fjall::Result<()> {
        while self.records.l0_table_count() > MAX_UNCOMPACTED_TABLES
            && self.database.active_compactions() > 0
        {
            std::thread::sleep(Duration::from_millis(10));
        }
        let mut ingestion = self.records.start_ingestion()?;
        for (key, value) in entries {
            match value {
                Some(value) => ingestion.write(key, value)?,
                None => ingestion.write_tombstone(key)?,
            }
        }
        ingestion.finish()?;
        // Left to itself, fjall keeps the files that a compaction replaced until the next one.
        let unused_seqno = self
            .database
            .supervisor
            .snapshot_tracker
            .get_seqno_safe_to_gc();
        Ok(self
            .records
            .tree
            .get_version_history_lock()
            .maintenance(self.records.path(), unused_seqno)?)
    }

    /// fjall keeps old versions of the tree until the next write. This forces one, by rewriting a
    /// key with what it already holds.
    fn release_old_versions(&self) -> fjall::Result<()> {
        let value = self.records.get([0])?;
        self.write_table(&mut [(&[0][..], value.as_deref())].into_iter())
    }

    /// Compacts the whole tree, if a copy of its tables fits in `room`.
    fn compact(&self, room: u64) -> fjall::Result<()> {
        self.release_old_versions()?;
        let table_bytes: u64 = self
            .records
            .tree
            .current_version()
            .iter_tables()
            .map(|t| t.metadata.file_size)
            .sum();
        if table_bytes <= room {
            self.records.major_compact()?;
            self.release_old_versions()?;
        }
        Ok(())
    }
}

impl Engine for Fjall {
    fn get(&self, key: &[u8]) -> io::Result<Option<Bytes>> {
        Ok(self.records.get(key).map_err(to_io)?.map(Bytes::from_owner))
    }

    fn scan(&self, range: KeyRange, direction: Direction, visit: &mut Visitor) -> io::Result<()> {
        let mut entries = self.records.range::<&[u8], _>(range);
        while let Some(entry) = direction.next(&mut entries) {
            let (key, value) = entry.into_inner().map_err(to_io)?;
            if visit(&key, &value).is_break() {
                break;
            }
        }
        Ok(())
    }

    fn reclaim(&self, room: u64) -> io::Result<()> {
        // The first pass finds the files of large values that are dead, and the second drops them.
        self.compact(room).map_err(to_io)?;
        if self.records.fragmented_blob_bytes() > 0 {
            self.compact(room).map_err(to_io)
        } else {
            Ok(())
        }
    }

    fn has_failed(&self) -> bool {
        // No other call reports that a background compaction has failed.
        self.database.persist(PersistMode::Buffer).is_err()
    }

    fn ingest(&self, entries: &mut Entries) -> io::Result<()> {
        self.write_table(entries).map_err(to_io)
    }
}

fn to_io(error: fjall::Error) -> io::Error {
    match error {
        fjall::Error::Io(error) | fjall::Error::Storage(fjall::LsmError::Io(error)) => error,
        error => io::Error::other(error),
    }
}
