//! Reading the first keys of a range, across all of a namespace's shards.
//!
//! A scan first finds the addresses of those keys' heads, and then reads only their records.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;
use std::time::Duration;

use tokio::sync::Semaphore;

use super::collections::Collections;
use super::index::Indexer;
use super::read_range::PageBuilder;
use super::record_store::RecordStore;
use super::state::IndexState;
use super::visit::{address_of, visit_range};
use crate::cluster::View;
use crate::config::Shard;
use crate::env::Mark;
use crate::protocol::NamespaceId;
use crate::storage::format::{self, RecordSet};
use crate::storage::{DiskError, StagingArea, Store};
use crate::transport::{Fence, PeerError, RangePage, ReadMode};
use crate::version::{Address, AddressRange};

const CONCURRENT_SCANS: usize = 2;
const MAX_TURN_WAIT: Duration = Duration::from_secs(5);
/// How many shards and records a scan reads before it lets other requests run.
const READS_BETWEEN_YIELDS: usize = 64;

/// The first addresses of a range. One more than the range's limit shows that there is more.
type Heads = BTreeMap<Address, Shard>;

/// Makes scans take turns, so that many of them do not crowd out other requests.
pub(super) struct Scanner {
    turns: Semaphore,
}

impl Scanner {
    pub fn new() -> Self {
        Self {
            turns: Semaphore::new(CONCURRENT_SCANS),
        }
    }

    pub async fn scan(
        &self,
        records: &RecordStore,
        view: &View,
        fence: Fence,
        namespace: NamespaceId,
        mut range: AddressRange,
        mode: ReadMode,
    ) -> Result<RangePage, PeerError> {
        let turn = tokio::time::timeout(MAX_TURN_WAIT, self.turns.acquire());
        let _turn = turn.await.map_err(|_| DiskError::Busy)?;

        let before = records.state().check_fence(fence)?;
        let mut page = PageBuilder::new(mode, records.env().wall());
        let own_shards: BTreeSet<Shard> = view
            .shards()
            .filter(|(shard, replicas)| shard.namespace == namespace && replicas.contains(view.me))
            .map(|(shard, _)| shard)
            .collect();
        range.limit = range.limit.max(1);

        let mut heads = if before.indexes.get(&namespace) == Some(&IndexState::Complete) {
            records.env().mark(Mark::ScannedByIndex);
            heads_by_index(records.store(), view, before.record_set, namespace, &range)?
        } else {
            Indexer::new(records).begin(namespace);
            heads_by_shard(records.store(), before.record_set, &own_shards, &range).await?
        };

        let pop_next = if range.reverse {
            Heads::pop_last
        } else {
            Heads::pop_first
        };
        let mut pacer = Pacer::default();
        while let Some((address, shard)) = pop_next(&mut heads) {
            if page.advance_to(address.clone(), range.limit).is_break() {
                break;
            }
            // The index also lists what this node holds for others.
            if own_shards.contains(&shard) {
                let head = records.read(fence, shard, &address)?.record;
                // Release 1 would list a witness as a key.
                if !view.level.is_first() {
                    let witnesses = Collections::new(records).witnesses(shard, &address, &head)?;
                    for (address, element) in witnesses {
                        page.add_point(address, element);
                    }
                }
                page.add(head);
            }
            pacer.count(1).await;
        }

        let after = records.state().check_fence(fence)?;
        let lost_data_meanwhile = before.losses != after.losses;
        let mut page = page.finish();
        page.rebuilding = own_shards
            .into_iter()
            .filter(|shard| {
                lost_data_meanwhile
                    || before.rebuild.contains(shard)
                    || after.rebuild.contains(shard)
            })
            .map(|shard| shard.partition)
            .collect();
        Ok(page)
    }
}

fn heads_by_index(
    store: &Store,
    view: &View,
    record_set: RecordSet,
    namespace: NamespaceId,
    range: &AddressRange,
) -> Result<Heads, DiskError> {
    let mut heads = Heads::new();
    let index = format::index_of(namespace);
    visit_range(
        store,
        record_set,
        index,
        StagingArea::all(),
        range,
        |key, _| {
            let address = address_of(key);
            let shard = view.shard_of(namespace, &address.key());
            heads.insert(address, shard);
            if heads.len() > range.limit {
                return ControlFlow::Break(());
            }
            ControlFlow::Continue(())
        },
    )?;
    Ok(heads)
}

/// Without an index, each shard is searched in turn. Once there are enough heads, the range ends at
/// the last of them, so ever less of each further shard is read.
async fn heads_by_shard(
    store: &Store,
    record_set: RecordSet,
    shards: &BTreeSet<Shard>,
    range: &AddressRange,
) -> Result<Heads, DiskError> {
    let wanted = range.limit.saturating_add(1);
    let pop_farthest = if range.reverse {
        Heads::pop_first
    } else {
        Heads::pop_last
    };
    let mut heads = Heads::new();
    let mut narrowed = range.clone();
    let mut pacer = Pacer::default();

    for &shard in shards {
        let mut found = 0;
        let areas = [StagingArea::of(shard.partition)];
        visit_range(store, record_set, shard, areas, &narrowed, |key, _| {
            let address = address_of(key);
            found += 1;
            heads.insert(address.clone(), shard);
            if heads.len() > wanted
                && let Some((farthest, _)) = pop_farthest(&mut heads)
                && farthest == address
            {
                // The rest of this shard lies farther still.
                return ControlFlow::Break(());
            }
            ControlFlow::Continue(())
        })?;

        if heads.len() == wanted
            && let Some((lowest, _)) = heads.first_key_value()
            && let Some((highest, _)) = heads.last_key_value()
        {
            if range.reverse {
                narrowed.start = lowest.clone();
            } else {
                narrowed.end = highest.clone();
            }
        }
        // Stepping over a key costs less than the seek that finds the shard.
        pacer.count(1 + found / 4).await;
    }
    Ok(heads)
}

/// Yields to other tasks now and then.
#[derive(Default)]
struct Pacer {
    reads: usize,
}

impl Pacer {
    async fn count(&mut self, reads: usize) {
        self.reads += reads;
        if self.reads >= READS_BETWEEN_YIELDS {
            self.reads = 0;
            tokio::task::yield_now().await;
        }
    }
}
