//! Space comes back unasked, while small commits trickle in.

use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use futures_util::future::join_all;

use super::*;

const MIB: u64 = 1 << 20;
const POLL: Duration = Duration::from_millis(100);
const MAX_POLLS: u32 = 600;

fn open(path: &Path, engine: EngineKind) -> DataDir {
    DataDir::open(path, Some(engine), CACHE).unwrap()
}

fn key(number: u64) -> Bytes {
    format!("key {number:08}").into()
}

fn incompressible(bytes: u64) -> Bytes {
    let hashes = (0..bytes / 8).map(|number| xxhash_rust::xxh3::xxh3_64(&number.to_le_bytes()));
    Vec::from_iter(hashes.map(u64::to_le_bytes))
        .into_flattened()
        .into()
}

/// Writes or removes the keys, `per_batch` in each commit.
async fn write(
    dir: &DataDir,
    numbers: impl Iterator<Item = u64>,
    value: Option<&Bytes>,
    per_batch: usize,
) {
    let writes = Vec::from_iter(numbers.map(|number| (key(number), value.cloned())));
    for batch in writes.chunks(per_batch) {
        dir.disk().commit(batch.into()).await.unwrap();
    }
}

/// The bytes of the blocks under `path`, apart from the files of fixed size.
fn held(path: &Path) -> u64 {
    let Ok(metadata) = fs::metadata(path) else {
        return 0;
    };
    if path.ends_with("reserve") || path.ends_with("filter") {
        return 0;
    }
    let entries = fs::read_dir(path).into_iter().flatten().flatten();
    metadata.blocks() * 512 + entries.map(|entry| held(&entry.path())).sum::<u64>()
}

async fn await_at_most(dir: &DataDir, path: &str, bytes: u64) {
    let path = dir.path().join(path);
    for poll in 0..MAX_POLLS {
        if held(&path) <= bytes {
            return;
        }
        let trickle = put("metadata", poll.to_string());
        dir.disk().commit([trickle].into()).await.unwrap();
        tokio::time::sleep(POLL).await;
    }
    panic!("{} holds {}, not {bytes}", dir.engine(), held(&path));
}

#[tokio::test]
async fn deleted_long_values_give_their_space_back() {
    let value = &incompressible(10 * MIB);
    join_all(ENGINES.map(async |engine| {
        let temp = tempdir().unwrap();
        let dir = open(temp.path(), engine);
        for _ in 0..2 {
            write(&dir, 0..6, Some(value), 1).await;
        }
        // A replica deletes by writing a small record.
        write(&dir, 0..6, Some(&"tombstone".into()), 1).await;
        // sled keeps a segment of 4 MiB.
        await_at_most(&dir, "store", 6 * MIB).await;
    }))
    .await;
}

#[tokio::test]
async fn overwritten_long_values_shrink_to_their_live_size_after_a_restart() {
    let old = &incompressible(MIB);
    let new = &old.slice(1..);
    join_all(ENGINES.map(async |engine| {
        let temp = tempdir().unwrap();
        let dir = open(temp.path(), engine);
        for value in [old, old, old, old, new] {
            write(&dir, 0..20, Some(value), 1).await;
        }
        dir.close();

        let dir = open(temp.path(), engine);
        await_at_most(&dir, "store", 30 * MIB).await;
        dir.close();

        let disk = open(temp.path(), engine);
        for number in 0..20 {
            assert!(disk.disk().get(&key(number)).unwrap().as_ref() == Some(new));
        }
    }))
    .await;
}

#[tokio::test]
async fn a_few_removals_free_what_an_earlier_checkpoint_stored() {
    let value = &incompressible(2 * MIB);
    join_all(ENGINES.map(async |engine| {
        let temp = tempdir().unwrap();
        let dir = open(temp.path(), engine);
        // One batch fills the log, so the next one holds nothing but the removals.
        write(&dir, 0..20, Some(value), 20).await;
        write(&dir, 1..20, None, 1).await;
        // The survivor may keep the rest of its file.
        await_at_most(&dir, "store", 12 * MIB).await;
        assert!(dir.disk().get(&key(0)).unwrap().as_ref() == Some(value));
    }))
    .await;
}

#[tokio::test]
async fn fjall_moves_live_values_out_of_mostly_dead_files() {
    let temp = tempdir().unwrap();
    let dir = open(temp.path(), EngineKind::Fjall);
    let bytes = incompressible(MIB / 4);
    let value = |number: u64| bytes.slice(number as usize..);
    for number in 0..320 {
        write(&dir, [number].into_iter(), Some(&value(number)), 1).await;
    }
    write(&dir, (0..320).filter(|number| number % 8 != 0), None, 40).await;

    // 10 MiB are live, and three files of 8 MiB may stay.
    await_at_most(&dir, "store", 35 * MIB).await;
    dir.close();
    let dir = open(temp.path(), EngineKind::Fjall);
    for number in 0..320 {
        let expected = (number % 8 == 0).then(|| value(number));
        assert!(dir.disk().get(&key(number)).unwrap() == expected);
    }
}

#[tokio::test]
async fn removals_leave_the_tables_of_fjall_and_then_it_rests() {
    let temp = tempdir().unwrap();
    let dir = DataDir::open_with(temp.path(), Some(EngineKind::Fjall), CACHE, 4 * MIB).unwrap();
    write(&dir, 0..53_000, Some(&"value".into()), 1000).await;
    // The last few thousand stay in the log.
    write(&dir, 1..53_000, None, 1000).await;
    await_at_most(&dir, "store/fjall/keyspaces/1/tables", 16 << 10).await;
    let keys = (Bound::Unbounded, Bound::Excluded(&b"metadata"[..]));
    let left = scan(&*dir.disk(), keys, Direction::Forward, usize::MAX);
    assert_eq!(left, [(key(0), "value".into())]);

    tokio::time::sleep(Duration::from_secs(3)).await;
    let before = listing(&temp.path().join("store/fjall"));
    write(&dir, 0..1, None, 1).await;
    tokio::time::sleep(Duration::from_secs(3)).await;
    assert_eq!(listing(&temp.path().join("store/fjall")), before);
}
