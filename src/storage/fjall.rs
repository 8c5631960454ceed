//! fjall as an engine. A checkpoint writes its sorted entries straight into a table file of the LSM
//! tree. That bypasses fjall's journal and memtable, whose work ours have already done.
//!
//! fjall compacts only as tables arrive, and learns that a value is dead only when a compaction
//! meets its successor. So checkpoints estimate the garbage that they make, and the whole tree is
//! compacted when that is worth it. Such a compaction copies the tables, but not the *blob files*,
//! which hold the long values.
//!
//! Chunks go to files of ours. fjall would cache each that is read, and so push out all else.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use fjall::compaction::Leveled;
use fjall::config::PinningPolicy;
use fjall::{
    AbstractTree, Database, Keyspace, KeyspaceCreateOptions, KvSeparationOptions, PersistMode,
    SeqNo, Slice,
};
use parking_lot::Mutex;

use super::direction::Direction;
use super::disk::{KeyRange, Visitor};
use super::engine::{Engine, KeyVisitor, Progress, Urgency};
use super::files::sync_path;
use super::format::is_chunk_key;
use super::free_space::watermark;
use super::memtable::Entries;
use super::value_files::ValueFiles;

/// Longer values go to files of their own, which compaction need not copy.
const INLINE_BYTES: u32 = 16 << 10;
const FIRST_LEVEL_TABLES: u8 = 8;
/// Every read looks into each table of the first level, so writes wait when compaction is this far
/// behind.
const MAX_UNCOMPACTED_TABLES: usize = 20;
/// fjall copies the live values out of a quarter of its partly dead blob files at a time, rounded
/// down. So three may stay as they are, and should be small.
const MAX_BLOB_FILE_BYTES: u64 = 8 << 20;
/// A compaction of the whole tree is worth it if it rewrites at most this many bytes for each one
/// that it frees, or this many entries for each tombstone.
const MAX_REWRITE_RATIO: u64 = 4;
const MIN_GARBAGE_BYTES: u64 = 1 << 20;
const MIN_TOMBSTONES: u64 = 256;
/// Where small values make up the tree, the garbage is estimated from one write in this many.
const SAMPLE_STRIDE: u64 = 64;

pub struct Fjall {
    records: Keyspace,
    database: Database,
    chunks: ValueFiles,
    table_file_bytes: u64,
    /// An estimate of the bytes that were overwritten or removed since the whole tree was last
    /// compacted. It is 0 only if nothing was written.
    garbage: AtomicU64,
    reclaiming: Mutex<Reclaiming>,
}

/// What one step of reclaiming leaves for the next.
#[derive(Default)]
struct Reclaiming {
    /// Whether the last compaction left dead values in blob files, which another may free.
    needs_blob_pass: bool,
    /// The latest version of the tree in which no replaced file was still on disk.
    released_version: Option<u64>,
}

#[derive(Default)]
struct TreeSize {
    table_bytes: u64,
    blob_bytes: u64,
    entries: u64,
    tombstones: u64,
}

impl TreeSize {
    /// The least garbage that is worth a compaction of the whole tree.
    fn worthwhile_bytes(&self, urgency: Urgency) -> u64 {
        match urgency {
            Urgency::Routine => MIN_GARBAGE_BYTES.max(self.table_bytes / MAX_REWRITE_RATIO),
            Urgency::DiskFull => 1,
        }
    }

    /// Tombstones take little space, but scans step over them.
    fn has_many_tombstones(&self) -> bool {
        self.tombstones >= MIN_TOMBSTONES.max(self.entries / MAX_REWRITE_RATIO)
    }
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
        let long_values = KvSeparationOptions::default()
            .separation_threshold(INLINE_BYTES)
            .file_target_size(file_bytes.min(MAX_BLOB_FILE_BYTES));
        let options = || {
            KeyspaceCreateOptions::default()
                .compaction_strategy(Arc::new(levels))
                // A filter that is too large for a shard of the cache would be read anew for every
                // key.
                .filter_block_pinning_policy(PinningPolicy::all(true))
                .index_block_pinning_policy(PinningPolicy::all(true))
                .with_kv_separation(Some(long_values))
        };
        let chunks = ValueFiles::open(&path.join("chunks"))?;
        sync_path(path)?;
        let fjall = Self {
            records: database.keyspace("records", options).map_err(to_io)?,
            database,
            chunks,
            table_file_bytes: file_bytes,
            garbage: 0.into(),
            reclaiming: Mutex::default(),
        };
        // The estimate does not outlive a process, so any long value may be dead.
        fjall.garbage.store(fjall.size().blob_bytes + 1, Relaxed);
        Ok(fjall)
    }

    fn size(&self) -> TreeSize {
        let version = self.records.tree.current_version();
        let mut size = TreeSize {
            blob_bytes: version.blob_files.on_disk_size(),
            ..TreeSize::default()
        };
        for table in version.iter_tables() {
            size.table_bytes += table.metadata.file_size;
            size.entries += table.metadata.item_count;
            size.tombstones += table.metadata.tombstone_count;
        }
        size
    }

    /// The value that an entry stands for.
    fn value_of(&self, key: &[u8], entry: Slice) -> io::Result<Option<Bytes>> {
        if !entry.is_empty() || !is_chunk_key(key) {
            return Ok(Some(Bytes::from_owner(entry)));
        }
        let inline = |entry: Slice| (!entry.is_empty()).then(|| Bytes::from_owner(entry));
        let read_entry = || Ok(self.records.get(key).map_err(to_io)?.map(inline));
        self.chunks.read(key, read_entry)
    }

    /// Adds the entries to the tree's first level, as a new table.
    fn write_table(&self, entries: &mut Entries) -> fjall::Result<()> {
        while self.records.l0_table_count() > MAX_UNCOMPACTED_TABLES
            && self.database.active_compactions() > 0
        {
            std::thread::sleep(Duration::from_millis(10));
        }
        // A sample would miss the few writes that replace long values.
        let size = self.size();
        let stride = if size.blob_bytes >= size.worthwhile_bytes(Urgency::Routine) {
            1
        } else {
            SAMPLE_STRIDE
        };

        let mut garbage = 1;
        let mut files = self.chunks.writer();
        let mut dead_chunks = Vec::new();
        let mut ingestion = self.records.start_ingestion()?;
        for (position, (key, value)) in (1..).zip(entries) {
            // An old entry that cannot be read must not fail the write that replaces it.
            if position % stride == 0
                && let Ok(Some(length)) = self.records.size_of(key)
            {
                garbage += stride * (key.len() as u64 + u64::from(length));
            }
            let needs_file =
                value.is_some_and(|it| !(1..=INLINE_BYTES as usize).contains(&it.len()));
            if is_chunk_key(key) && !needs_file {
                dead_chunks.push(key.to_vec());
            }
            match value {
                Some(value) if needs_file && is_chunk_key(key) => {
                    files.write(key, value)?;
                    ingestion.write(key, [])?;
                }
                Some(value) => ingestion.write(key, value)?,
                None => ingestion.write_tombstone(key)?,
            }
        }
        // No entry may be on disk without its file.
        files.sync()?;
        ingestion.finish()?;
        dead_chunks.iter().try_for_each(|key| files.remove(key))?;
        files.sync()?;
        self.garbage.fetch_add(garbage, Relaxed);
        self.drop_unused_versions()
    }

    /// No scan reads what was replaced before this sequence number.
    fn unused_seqno(&self) -> SeqNo {
        let snapshots = &self.database.supervisor.snapshot_tracker;
        snapshots.get_seqno_safe_to_gc()
    }

    /// Left to itself, fjall keeps the files that a compaction replaced until the next one.
    fn drop_unused_versions(&self) -> fjall::Result<()> {
        let mut history = self.records.tree.get_version_history_lock();
        Ok(history.maintenance(self.records.path(), self.unused_seqno())?)
    }

    /// Deletes the files that compactions have replaced, unless a scan still reads them.
    fn release_files(&self, reclaiming: &mut Reclaiming) -> fjall::Result<()> {
        // fjall looks for finished scans after an ingestion, and always keeps the version before
        // the latest. After an empty ingestion, those two have the same files.
        self.records.start_ingestion()?.finish()?;
        self.drop_unused_versions()?;

        let tree = &self.records.tree;
        let version = tree.current_version().id();
        if tree.get_version_history_lock().free_list_len() <= 1 {
            reclaiming.released_version = Some(version);
        }
        Ok(())
    }

    fn reclaim_step(&self, room: u64, urgency: Urgency) -> fjall::Result<Progress> {
        let reclaiming = &mut *self.reclaiming.lock();
        let tree = &self.records.tree;
        let garbage = self.garbage.load(Relaxed);
        let size = self.size();
        let worthwhile = size.worthwhile_bytes(urgency);
        let has_new_garbage = garbage >= worthwhile || size.has_many_tombstones();
        let is_due = (has_new_garbage || reclaiming.needs_blob_pass) && size.table_bytes <= room;

        if is_due || reclaiming.released_version != Some(tree.current_version().id()) {
            self.release_files(reclaiming)?;
        }
        if !is_due {
            return Ok(Progress::Done);
        }
        // A compaction would keep whatever an older scan can still see.
        let unused_seqno = self.unused_seqno();
        if tree.get_highest_persisted_seqno() > Some(unused_seqno) {
            return Ok(Progress::Unfinished);
        }

        let dead_before = self.records.fragmented_blob_bytes();
        tree.major_compact(self.table_file_bytes, unused_seqno)?;
        self.garbage.fetch_sub(garbage, Relaxed);
        self.release_files(reclaiming)?;

        // One pass finds the dead values in blob files, and later ones drop or rewrite those files.
        // They go on for as long as each frees enough.
        let dead = self.records.fragmented_blob_bytes();
        let worthwhile = self.size().worthwhile_bytes(urgency);
        let has_paid = has_new_garbage || dead_before.saturating_sub(dead) >= worthwhile;
        reclaiming.needs_blob_pass = has_paid && dead >= worthwhile;
        Ok(if reclaiming.needs_blob_pass {
            Progress::Unfinished
        } else {
            Progress::Done
        })
    }
}

impl Engine for Fjall {
    fn get(&self, key: &[u8]) -> io::Result<Option<Bytes>> {
        let entry = self.records.get(key).map_err(to_io)?;
        entry.map_or(Ok(None), |entry| self.value_of(key, entry))
    }

    fn scan(&self, range: KeyRange, direction: Direction, visit: &mut Visitor) -> io::Result<()> {
        let mut entries = self.records.range::<&[u8], _>(range);
        while let Some(entry) = direction.next(&mut entries) {
            let (key, entry) = entry.into_inner().map_err(to_io)?;
            let flow = match entry.is_empty() {
                true => self.value_of(&key, entry)?.map(|value| visit(&key, &value)),
                false => Some(visit(&key, &entry)),
            };
            if flow.is_some_and(|flow| flow.is_break()) {
                break;
            }
        }
        Ok(())
    }

    fn reclaim(&self, room: u64, urgency: Urgency) -> io::Result<Progress> {
        self.reclaim_step(room, urgency).map_err(to_io)
    }

    fn has_failed(&self) -> bool {
        // No other call reports that a background compaction has failed.
        self.database.persist(PersistMode::Buffer).is_err()
    }

    fn length(&self, key: &[u8]) -> io::Result<u64> {
        match self.records.size_of(key).map_err(to_io)? {
            Some(0) if is_chunk_key(key) => self.chunks.length(key),
            length => Ok(length.map_or(0, u64::from)),
        }
    }

    fn scan_keys(&self, visit: &mut KeyVisitor) -> io::Result<()> {
        for entry in self.records.iter() {
            if visit(&entry.key().map_err(to_io)?).is_break() {
                break;
            }
        }
        Ok(())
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
