//! Every disk against an ordered map, and the data directory's refusals.

mod reads;
mod space;

use std::collections::BTreeMap;
use std::fs;
use std::ops::{Bound, ControlFlow, RangeBounds};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use bytes::Bytes;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tempfile::tempdir;

use super::{DataDir, Direction, Disk, EngineKind, KeyRange, MemoryDisk, Write};
use crate::config::Level;

const ENGINES: [EngineKind; 2] = [EngineKind::Sled, EngineKind::Fjall];
const CACHE: u64 = 1 << 20;
const EVERYTHING: KeyRange = (Bound::Unbounded, Bound::Unbounded);

type Model = BTreeMap<Bytes, Bytes>;

/// Checkpoints come every few commits.
fn open(path: &Path, engine: EngineKind) -> DataDir {
    DataDir::open_with(path, Some(engine), CACHE, 64 << 10).unwrap()
}

fn put(key: impl Into<Bytes>, value: impl Into<Bytes>) -> Write {
    (key.into(), Some(value.into()))
}

fn scan(
    disk: &dyn Disk,
    range: KeyRange,
    direction: Direction,
    limit: usize,
) -> Vec<(Bytes, Bytes)> {
    let mut visited = Vec::new();
    let mut visit = |key: &[u8], value: &[u8]| {
        visited.push((Bytes::copy_from_slice(key), Bytes::copy_from_slice(value)));
        if visited.len() == limit {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    };
    disk.scan(range, direction, &mut visit).unwrap();
    visited
}

/// From a few hundred keys, many of which start with another, and some of which are very long.
fn any_key(rng: &mut StdRng) -> Bytes {
    let padding = [0, 0, 0, 0, 0, 15, 15, 17_000][rng.random_range(0..8)];
    let mut key = vec![0; padding];
    if padding == 0 && rng.random_ratio(1, 4) {
        // As that of a chunk.
        key.extend(b"d\0\0\0\0\0\0\0\0\x0b");
    }
    key.extend((0..rng.random_range(1..=4)).map(|_| [0, 1, 255][rng.random_range(0..3)]));
    key.into()
}

fn any_write(rng: &mut StdRng) -> Write {
    let length = match rng.random_range(0..20) {
        0..5 => return (any_key(rng), None),
        5 => 0,
        6 => (16 << 10) + rng.random_range(0..3) - 1,
        7 => rng.random_range(0..100_000),
        _ => rng.random_range(1..300),
    };
    let mut value = vec![0; length];
    rng.fill(&mut value[..]);
    put(any_key(rng), value)
}

fn any_bound(rng: &mut StdRng) -> Bound<Bytes> {
    match rng.random_range(0..10) {
        0 => Bound::Unbounded,
        1 => Bound::Included(Bytes::new()),
        2..6 => Bound::Included(any_key(rng)),
        _ => Bound::Excluded(any_key(rng)),
    }
}

async fn check_against_model(disk: &dyn Disk, model: &mut Model, seed: u64) {
    let rng = &mut StdRng::seed_from_u64(seed);
    for step in 0..60 {
        let key = any_key(rng);
        assert!(
            disk.get(&key).unwrap().as_ref() == model.get(&key),
            "get at seed {seed}, step {step}"
        );

        let start = any_bound(rng);
        let end = any_bound(rng);
        let limit = rng.random_range(1..40);
        let range = (
            start.as_ref().map(|key| &key[..]),
            end.as_ref().map(|key| &key[..]),
        );
        let direction = if rng.random() {
            Direction::Forward
        } else {
            Direction::Reverse
        };
        let mut inside = model
            .clone()
            .into_iter()
            .filter(|(key, _)| RangeBounds::<[u8]>::contains(&range, &key[..]));
        let expected: Vec<_> = std::iter::from_fn(|| direction.next(&mut inside))
            .take(limit)
            .collect();
        assert!(
            scan(disk, range, direction, limit) == expected,
            "scan at seed {seed}, step {step}"
        );

        let batch: Vec<_> = (0..rng.random_range(0..12))
            .map(|_| any_write(rng))
            .collect();
        disk.commit(batch.clone().into()).await.unwrap();
        for (key, value) in batch {
            match value {
                Some(value) => model.insert(key, value),
                None => model.remove(&key),
            };
        }
    }
    let all = scan(disk, EVERYTHING, Direction::Forward, usize::MAX);
    assert!(
        all.into_iter().eq(model.clone()),
        "full scan at seed {seed}"
    );
    assert!(
        model
            .iter()
            .all(|(key, value)| disk.get(key).unwrap().as_ref() == Some(value)),
        "seed {seed}"
    );
}

#[tokio::test]
async fn every_disk_acts_as_an_ordered_map_across_restarts() {
    check_against_model(&MemoryDisk::default(), &mut Model::new(), 0).await;
    for engine in ENGINES {
        let temp = tempdir().unwrap();
        let mut model = Model::new();
        for seed in 0..6 {
            let dir = open(temp.path(), engine);
            check_against_model(&*dir.disk(), &mut model, seed).await;
        }
    }
}

#[tokio::test]
async fn reads_never_go_back_while_checkpoints_run() {
    for engine in ENGINES {
        let temp = tempdir().unwrap();
        let dir = open(temp.path(), engine);
        let disk = dir.disk();
        let committed = &AtomicU64::new(0);
        let writes = 200u64;
        let sequence_of = |value: &[u8]| u64::from_be_bytes(*value.first_chunk().unwrap());
        // Each value moves between the tree and a file of its own.
        let write = |sequence: u64| {
            put(
                vec![1 + sequence as u8 % 8],
                sequence
                    .to_be_bytes()
                    .repeat(1 + sequence as usize % 3 * 2000),
            )
        };
        disk.commit((0..8).map(write).collect()).await.unwrap();
        std::thread::scope(|scope| {
            let writer = scope.spawn(|| {
                let runtime = tokio::runtime::Builder::new_current_thread()
                    .build()
                    .unwrap();
                for sequence in 8..writes {
                    runtime
                        .block_on(disk.commit([write(sequence)].into()))
                        .unwrap();
                    committed.store(sequence, SeqCst);
                }
            });
            while !writer.is_finished() {
                let oldest = committed.load(SeqCst).saturating_sub(7);
                let all = scan(&*disk, EVERYTHING, Direction::Forward, usize::MAX);
                assert_eq!(all.len(), 8);
                for (key, value) in all {
                    assert!(sequence_of(&value) >= oldest);
                    assert!(sequence_of(&disk.get(&key).unwrap().unwrap()) >= oldest);
                }
            }
        });
    }
}

#[tokio::test]
async fn refuses_keys_that_an_engine_cannot_hold_and_commits_after_closing() {
    let temp = tempdir().unwrap();
    let dir = open(temp.path(), EngineKind::Fjall);
    let disk = dir.disk();
    for key in [vec![], vec![1; 1 << 16]] {
        assert!(
            disk.commit([put("good", "1"), put(key.clone(), "2")].into())
                .await
                .is_err()
        );
        assert_eq!((disk.get(b"good"), disk.get(&key)), (Ok(None), Ok(None)));
    }
    dir.close();
    assert!(
        disk.commit([put("late", "3")].into())
            .await
            .unwrap_err()
            .to_string()
            .contains("closed")
    );
}

/// Commits three batches to a new directory, then changes a byte of the one that holds `victim`.
async fn damage_log(temp: &Path, victim: &str) {
    let dir = DataDir::open(temp, None, CACHE).unwrap();
    for name in ["first", "second", "third"] {
        dir.disk()
            .commit([put(format!("{name} a"), "1"), put(format!("{name} b"), "2")].into())
            .await
            .unwrap();
    }
    dir.close();
    let path = temp.join("store/log.1");
    let at = fs::read(&path)
        .unwrap()
        .windows(victim.len())
        .position(|bytes| bytes == victim.as_bytes());
    fs::File::options()
        .write(true)
        .open(path)
        .unwrap()
        .write_all_at(b"?", at.unwrap() as u64)
        .unwrap();
}

#[tokio::test]
async fn a_torn_last_batch_is_dropped_whole() {
    let temp = tempdir().unwrap();
    damage_log(temp.path(), "third b").await;
    let dir = DataDir::open(&temp, None, CACHE).unwrap();
    dir.disk().commit([put("then", "3")].into()).await.unwrap();
    dir.close();
    let dir = DataDir::open(&temp, None, CACHE).unwrap();
    let keys: Vec<_> = scan(&*dir.disk(), EVERYTHING, Direction::Forward, 9)
        .into_iter()
        .map(|e| e.0)
        .collect();
    assert_eq!(keys, ["first a", "first b", "second a", "second b", "then"]);
}

#[tokio::test]
async fn damage_before_the_last_batch_is_reported() {
    let temp = tempdir().unwrap();
    damage_log(temp.path(), "second b").await;
    assert_refused(temp.path(), None, "log.1 is damaged");
}

#[tokio::test]
async fn a_damaged_filter_hides_nothing() {
    let temp = tempdir().unwrap();
    let dir = open(temp.path(), EngineKind::Sled);
    for key in 1..=5u8 {
        dir.disk()
            .commit([put(vec![key], vec![key; 100_000])].into())
            .await
            .unwrap();
    }
    dir.close();
    fs::write(temp.path().join("store/filter"), [0; 4096]).unwrap();
    assert!(
        open(temp.path(), EngineKind::Sled)
            .disk()
            .get(&[1])
            .unwrap()
            .is_some()
    );
}

/// Every file under `path`, with its length and time of change.
fn listing(path: &Path) -> Vec<(PathBuf, u64, std::time::SystemTime)> {
    let Ok(metadata) = fs::metadata(path) else {
        return Vec::new();
    };
    let mut all = vec![(path.into(), metadata.len(), metadata.modified().unwrap())];
    all.extend(
        fs::read_dir(path)
            .into_iter()
            .flatten()
            .flat_map(|entry| listing(&entry.unwrap().path())),
    );
    all.sort();
    all
}

#[track_caller]
fn assert_refused(path: &Path, engine: Option<EngineKind>, cause: &str) {
    let before = listing(path);
    let error = DataDir::open(path, engine, CACHE)
        .err()
        .expect("a refusal")
        .to_string();
    assert!(
        error.contains(cause) && error.contains(path.to_str().unwrap()),
        "{error}"
    );
    assert_eq!(listing(path), before);
}

#[tokio::test]
async fn a_raised_format_is_kept_and_never_falls() {
    let temp = tempfile::tempdir().unwrap();
    let directory = open(temp.path(), EngineKind::Fjall);
    assert_eq!(directory.disk().format(), Level::FIRST);
    directory.disk().raise_format(Level::HIGHEST).await.unwrap();
    directory.disk().raise_format(Level::FIRST).await.unwrap();
    directory.close();

    let text = std::fs::read_to_string(temp.path().join("store/format.toml")).unwrap();
    assert_eq!(text, "format = 2\nengine = \"fjall\"\n");
    assert_eq!(
        open(temp.path(), EngineKind::Fjall).disk().format(),
        Level::HIGHEST
    );
}

#[test]
fn a_directory_keeps_its_engine() {
    let temp = tempdir().unwrap();
    assert_eq!(
        DataDir::open(temp.path().join("a/b"), None, CACHE)
            .unwrap()
            .engine(),
        EngineKind::Sled
    );
    let path = temp.path().join("c");
    open(&path, EngineKind::Fjall).close();
    assert_refused(&path, Some(EngineKind::Sled), "engine fjall, not sled");
    assert_eq!(
        DataDir::open(&path, None, CACHE).unwrap().engine(),
        EngineKind::Fjall
    );
}

#[test]
fn a_directory_has_one_user_at_a_time() {
    let temp = tempdir().unwrap();
    let first = open(temp.path(), EngineKind::Sled);
    let error = DataDir::open(&temp, None, CACHE).err().unwrap();
    assert!(error.to_string().contains("in use"), "{error}");
    first.close();
    open(temp.path(), EngineKind::Sled);
}

#[test]
fn the_format_file_is_checked() {
    let temp = tempdir().unwrap();
    open(temp.path(), EngineKind::Fjall).close();
    let format_file = temp.path().join("store/format.toml");
    for (text, cause) in [
        (
            &b"format = 3\nengine = \"future\""[..],
            "format 3, which is newer",
        ),
        (
            b"format = 1\nengine = \"other\"",
            "unknown engine \"other\"",
        ),
        (b"format = 1\nengine = \"sled\"", "store/sled is missing"),
        (b"", "damaged store/format.toml"),
        (b"\xff\x00", "damaged store/format.toml"),
    ] {
        fs::write(&format_file, text).unwrap();
        assert_refused(temp.path(), None, cause);
    }
    fs::remove_file(&format_file).unwrap();
    assert_refused(temp.path(), None, "format.toml: it is missing");
    fs::write(
        &format_file,
        "\u{feff}format = 1 \r\nengine = \"fjall\"\r\n\r\n",
    )
    .unwrap();
    open(temp.path(), EngineKind::Fjall);
}

#[test]
fn only_an_empty_directory_is_taken() {
    let temp = tempdir().unwrap();
    let foreign_file = temp.path().join("thesis.txt");
    for name in ["secret", "ca.pem", ".keep", "thesis.txt"] {
        fs::write(temp.path().join(name), "text").unwrap();
    }
    fs::create_dir(temp.path().join("lost+found")).unwrap();
    assert_refused(temp.path(), None, "\"thesis.txt\", which is not ringkv's");
    assert_refused(&foreign_file, None, "is not a directory");
    assert_refused(&foreign_file.join("below"), None, "is not writable");
    fs::remove_file(foreign_file).unwrap();
    open(temp.path(), EngineKind::Sled);
}

#[test]
fn a_crash_during_creation_is_forgotten() {
    let temp = tempdir().unwrap();
    fs::create_dir_all(temp.path().join(".store.new/sled")).unwrap();
    fs::write(temp.path().join(".store.new/log.0"), "torn").unwrap();
    open(temp.path(), EngineKind::Fjall);
    assert!(!temp.path().join(".store.new").exists());
}
