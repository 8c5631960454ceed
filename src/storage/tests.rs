//! Every disk against an ordered map, and the data directory's refusals.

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
    let mut seen = Vec::new();
    let mut visit = |key: &[u8], value: &[u8]| {
        seen.push((Bytes::copy_from_slice(key), Bytes::copy_from_slice(value)));
        if seen.len() == limit {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    };
    disk.scan(range, direction, &mut visit).unwrap();
    seen
}

/// From a few hundred keys, many of which start with another, and some of which are very long.
fn any_key(rng: &mut StdRng) -> Bytes {
    let padding = [0, 0, 0, 0, 0, 15, 15, 17_000][rng.random_range(0..8)];
    let mut key = vec![0; padding];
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

async fn conform(disk: &dyn Disk, model: &mut Model, seed: u64) {
    let rng = &mut StdRng::seed_from_u64(seed);
    for step in 0..60 {
        let key = any_key(rng);
        assert!(
            disk.get(&key).unwrap().as_ref() == model.get(&key),
            "get at seed {seed}, step {step}"
        );

        let (start, end, limit) = (any_bound(rng), any_bound(rng), rng.random_range(1..40));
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
    conform(&MemoryDisk::default(), &mut Model::new(), 0).await;
    for engine in ENGINES {
        let (replica, mut model) = (tempdir().unwrap(), Model::new());
        for seed in 0..6 {
            let dir = open(replica.path(), engine);
            conform(&*dir.disk(), &mut model, seed).await;
        }
    }
}

#[tokio::test]
async fn reads_never_go_back_while_checkpoints_run() {
    for engine in ENGINES {
        let replica = tempdir().unwrap();
        let dir = open(replica.path(), engine);
        let (disk, committed, rounds) = (dir.disk(), &AtomicU64::new(0), 200u64);
        let round_of = |value: &[u8]| u64::from_be_bytes(*value.first_chunk().unwrap());
        // Each value moves between the tree and a file of its own.
        let write = |round: u64| {
            put(
                vec![1 + round as u8 % 8],
                round.to_be_bytes().repeat(1 + round as usize % 3 * 2000),
            )
        };
        disk.commit((0..8).map(write).collect()).await.unwrap();
        std::thread::scope(|scope| {
            let writer = scope.spawn(|| {
                let runtime = tokio::runtime::Builder::new_current_thread()
                    .build()
                    .unwrap();
                for round in 8..rounds {
                    runtime
                        .block_on(disk.commit([write(round)].into()))
                        .unwrap();
                    committed.store(round, SeqCst);
                }
            });
            while !writer.is_finished() {
                let oldest = committed.load(SeqCst).saturating_sub(7);
                let all = scan(&*disk, EVERYTHING, Direction::Forward, usize::MAX);
                assert_eq!(all.len(), 8);
                for (key, value) in all {
                    assert!(round_of(&value) >= oldest);
                    assert!(round_of(&disk.get(&key).unwrap().unwrap()) >= oldest);
                }
            }
        });
    }
}

#[tokio::test]
async fn refuses_keys_that_an_engine_cannot_hold_and_commits_after_closing() {
    let replica = tempdir().unwrap();
    let dir = open(replica.path(), EngineKind::Fjall);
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
async fn damage_log(replica: &Path, victim: &str) {
    let dir = DataDir::open(replica, None, CACHE).unwrap();
    for name in ["first", "second", "third"] {
        dir.disk()
            .commit([put(format!("{name} a"), "1"), put(format!("{name} b"), "2")].into())
            .await
            .unwrap();
    }
    dir.close();
    let path = replica.join("store/log.1");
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
    let replica = tempdir().unwrap();
    damage_log(replica.path(), "third b").await;
    let dir = DataDir::open(&replica, None, CACHE).unwrap();
    dir.disk().commit([put("then", "3")].into()).await.unwrap();
    dir.close();
    let dir = DataDir::open(&replica, None, CACHE).unwrap();
    let keys: Vec<_> = scan(&*dir.disk(), EVERYTHING, Direction::Forward, 9)
        .into_iter()
        .map(|e| e.0)
        .collect();
    assert_eq!(keys, ["first a", "first b", "second a", "second b", "then"]);
}

#[tokio::test]
async fn damage_before_the_last_batch_is_reported() {
    let replica = tempdir().unwrap();
    damage_log(replica.path(), "second b").await;
    assert_refused(replica.path(), None, "log.1 is damaged");
}

#[tokio::test]
async fn a_damaged_filter_hides_nothing() {
    let replica = tempdir().unwrap();
    let dir = open(replica.path(), EngineKind::Sled);
    for key in 1..=5u8 {
        dir.disk()
            .commit([put(vec![key], vec![key; 100_000])].into())
            .await
            .unwrap();
    }
    dir.close();
    fs::write(replica.path().join("store/filter"), [0; 4096]).unwrap();
    assert!(
        open(replica.path(), EngineKind::Sled)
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

#[test]
fn a_directory_keeps_its_engine() {
    let replica = tempdir().unwrap();
    assert_eq!(
        DataDir::open(replica.path().join("a/b"), None, CACHE)
            .unwrap()
            .engine(),
        EngineKind::Sled
    );
    let path = replica.path().join("c");
    open(&path, EngineKind::Fjall).close();
    assert_refused(&path, Some(EngineKind::Sled), "engine fjall, not sled");
    assert_eq!(
        DataDir::open(&path, None, CACHE).unwrap().engine(),
        EngineKind::Fjall
    );
}

#[test]
fn a_directory_has_one_user_at_a_time() {
    let replica = tempdir().unwrap();
    let first = open(replica.path(), EngineKind::Sled);
    let error = DataDir::open(&replica, None, CACHE).err().unwrap();
    assert!(error.to_string().contains("in use"), "{error}");
    first.close();
    open(replica.path(), EngineKind::Sled);
}

#[test]
fn the_marker_is_checked() {
    let replica = tempdir().unwrap();
    open(replica.path(), EngineKind::Fjall).close();
    let marker = replica.path().join("store/format.toml");
    for (text, cause) in [
        (
            &b"format = 2\nengine = \"future\""[..],
            "format 2, which is newer",
        ),
        (
            b"format = 1\nengine = \"other\"",
            "unknown engine \"other\"",
        ),
        (b"format = 1\nengine = \"sled\"", "store/sled is missing"),
        (b"", "damaged store/format.toml"),
        (b"\xff\x00", "damaged store/format.toml"),
    ] {
        fs::write(&marker, text).unwrap();
        assert_refused(replica.path(), None, cause);
    }
    fs::remove_file(&marker).unwrap();
    assert_refused(replica.path(), None, "format.toml: it is missing");
    fs::write(&marker, "\u{feff}format = 1 \r\nengine = \"fjall\"\r\n\r\n").unwrap();
    open(replica.path(), EngineKind::Fjall);
}

#[test]
fn only_an_empty_directory_is_taken() {
    let replica = tempdir().unwrap();
    let stranger = replica.path().join("thesis.txt");
    for name in ["secret", "ca.pem", ".keep", "thesis.txt"] {
        fs::write(replica.path().join(name), "text").unwrap();
    }
    fs::create_dir(replica.path().join("lost+found")).unwrap();
    assert_refused(
        replica.path(),
        None,
        "\"thesis.txt\", which is not ringkv's",
    );
    assert_refused(&stranger, None, "is not a directory");
    assert_refused(&stranger.join("below"), None, "is not writable");
    fs::remove_file(stranger).unwrap();
    open(replica.path(), EngineKind::Sled);
}

#[test]
fn a_crash_during_creation_is_forgotten() {
    let replica = tempdir().unwrap();
    fs::create_dir_all(replica.path().join(".store.new/sled")).unwrap();
    fs::write(replica.path().join(".store.new/log.0"), "torn").unwrap();
    open(replica.path(), EngineKind::Fjall);
    assert!(!replica.path().join(".store.new").exists());
}
