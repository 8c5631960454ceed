//! Reads of a store whose disk has nothing in memory, beside writes.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{BoxFuture, join};
use proptest::prelude::*;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::config::Level;
use crate::env::{Env, SystemHost};
use crate::protocol::Partition;
use crate::storage::{
    Areas, Direction, Disk, DiskError, KeyRange, MemoryDisk, Reader, ScanRange, StagingArea, Store,
    Visitor, Write,
};

const READ_TIME: Duration = Duration::from_millis(10);

/// A read's result is [`READ_TIME`] old when its reader gets it.
#[derive(Default)]
struct ColdDisk(MemoryDisk);

impl Disk for ColdDisk {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>, DiskError> {
        self.0.get(key)
    }

    fn scan(&self, keys: KeyRange, to: Direction, visit: &mut Visitor) -> Result<(), DiskError> {
        self.0.scan(keys, to, visit)
    }

    fn get_from_memory(&self, _: &[u8]) -> Result<Option<Option<Bytes>>, DiskError> {
        Ok(None)
    }

    fn is_in_memory(&self) -> bool {
        false
    }

    fn run_read(&self, read: Box<dyn FnOnce() + Send>) -> BoxFuture<'_, ()> {
        read();
        Box::pin(sleep(READ_TIME))
    }

    fn commit(&self, batch: Arc<[Write]>) -> BoxFuture<'static, Result<(), DiskError>> {
        self.0.commit(batch)
    }

    fn is_full(&self) -> bool {
        false
    }

    fn format(&self) -> Level {
        self.0.format()
    }

    fn raise_format(&self, format: Level) -> BoxFuture<'static, Result<(), DiskError>> {
        self.0.raise_format(format)
    }
}

/// A key, its value, and whether it is committed before the next.
type Step = (u8, Option<u8>, bool);

fn area_of(key: u8) -> StagingArea {
    StagingArea::of(Partition(key.into()))
}

fn start(disk: impl Disk) -> Arc<Store> {
    let env = Env::new(Arc::new(SystemHost::new(CancellationToken::new())));
    Store::start(&env, Arc::new(disk))
}

async fn play(store: &Store, steps: &[Step]) {
    for &(key, value, sync) in steps {
        let write = (vec![key].into(), value.map(|value| vec![value].into()));
        store.stage(area_of(key), [write]);
        if sync {
            store.sync(area_of(key)).await.unwrap();
        }
    }
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let step = (0..12u8, any::<Option<u8>>(), prop::bool::weighted(0.3));
    prop::collection::vec(step, 0..30)
}

proptest! {
    #[test]
    fn work_sees_the_writes_that_were_made_while_it_waited(
        before in steps(),
        meanwhile in steps(),
        (start_key, end_key, single_key) in (0..13u8, 0..13u8, 0..12u8),
        reverse: bool,
        (limit, expected) in (1..14usize, 1..6usize),
    ) {
        let range = ScanRange {
            areas: Areas::All,
            keys: vec![start_key].into()..vec![end_key].into(),
            direction: if reverse { Direction::Reverse } else { Direction::Forward },
            expected,
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        let (found, has_waited) = runtime.block_on(async {
            let store = start(ColdDisk::default());
            play(&store, &before).await;
            let began = Instant::now();
            let read = store.read(Reader::Peer, || {
                let mut visited = Vec::new();
                store.scan(&range, &mut |key, value| {
                    visited.push((key[0], value[0]));
                    if visited.len() == limit { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
                })?;
                let single = store.get(area_of(single_key), &[single_key])?;
                Ok::<_, DiskError>((visited, single.map(|value| value[0])))
            });
            let (found, ()) = join(read, play(&store, &meanwhile)).await;
            (found.unwrap(), !began.elapsed().is_zero())
        });

        let seen = before.iter().chain(meanwhile.iter().filter(|_| has_waited));
        let mut model = BTreeMap::new();
        model.extend(seen.map(|&(key, value, _)| (key, value)));
        let in_range = model.iter().filter(|(key, _)| (start_key..end_key).contains(key));
        let mut listed = Vec::from_iter(in_range.filter_map(|(key, value)| Some((*key, (*value)?))));
        if reverse {
            listed.reverse();
        }
        listed.truncate(limit);
        prop_assert_eq!(found, (listed, model.get(&single_key).copied().flatten()));
    }
}

#[tokio::test(start_paused = true)]
async fn a_read_gives_up_at_its_deadline_and_leaves_nothing_loaded() {
    let store = start(ColdDisk::default());
    play(&store, &[(1, Some(7), true)]).await;
    let get = || store.get(area_of(1), &[1]);

    let hasty = Reader::Client(Instant::now() + READ_TIME / 2);
    assert_eq!(store.read(hasty, get).await, Err(DiskError::Busy));
    assert_eq!(
        store.read(Reader::Peer, get).await,
        Ok(Some(vec![7].into()))
    );
    assert!(matches!(get(), Err(DiskError::NotLoaded(_))));
}
