//! Reading the first keys of a window across all of a namespace's shards.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;
use std::time::Duration;

use super::browse::Load;
use super::{Index, Replica};
use crate::cluster::View;
use crate::env::Mark;
use crate::ring::{NamespaceId, Shard};
use crate::storage::DiskError;
use crate::storage::Lane;
use crate::storage::format::{self, Generation, SHARD_PREFIX};
use crate::transport::{Refusal, Sheet, Stamp};
use crate::version::{Address, Window};

const MAX_TURN_WAIT: Duration = Duration::from_secs(5);
/// How many shards and records a scan looks at before it lets other requests run.
const LOOKS_AT_ONCE: usize = 64;

/// The first addresses of a window. One more than the limit tells that there is more.
type Heads = BTreeMap<Address, Shard>;

impl Replica {
    /// It first finds the window's first addresses, and then reads only those records.
    pub(super) async fn scan(
        &self,
        view: &View,
        stamp: Stamp,
        namespace: NamespaceId,
        window: Window,
        outline: bool,
    ) -> Result<Sheet, Refusal> {
        let _turn = tokio::time::timeout(MAX_TURN_WAIT, self.scanning.acquire())
            .await
            .map_err(|_| DiskError::Busy)?;
        let (before, mut sheet) = (self.fence(stamp)?, self.blank_sheet());
        let own =
            view.shards().filter(|(shard, homes)| shard.namespace == namespace && homes.contains(view.me));
        let own: BTreeSet<Shard> = own.map(|(shard, _)| shard).collect();
        let window = Window { limit: window.limit.max(1), ..window };
        let heads = if before.indexes.get(&namespace) == Some(&Index::Complete) {
            self.env().mark(Mark::ScannedByIndex);
            self.heads_by_index(view, before.generation, namespace, &window)?
        } else {
            self.want_index(namespace);
            self.heads_by_shard(before.generation, &own, &window).await?
        };
        let (mut heads, mut load, mut last, mut looks) = (heads.into_iter(), Load::default(), None, 0);
        for count in 0.. {
            let Some((address, shard)) = (if window.reverse { heads.next_back() } else { heads.next() })
            else {
                break;
            };
            if count >= window.limit || load.is_full() {
                sheet.cut = last;
                break;
            }
            if own.contains(&shard) {
                load.add(&mut sheet, address.clone(), self.read(stamp, shard, &address)?.record, outline);
            }
            last = Some(address);
            pause_after(&mut looks, 1).await;
        }
        let after = self.fence(stamp)?;
        let is_short = |shard: &Shard| before.refill.contains(shard) || after.refill.contains(shard);
        let lost_more = before.losses != after.losses;
        sheet.refilling =
            own.into_iter().filter(|shard| lost_more || is_short(shard)).map(|s| s.partition).collect();
        Ok(sheet)
    }

    fn heads_by_index(
        &self,
        view: &View,
        generation: Generation,
        namespace: NamespaceId,
        window: &Window,
    ) -> Result<Heads, DiskError> {
        let mut heads = Heads::new();
        self.visit(generation, format::index_of(namespace), Lane::all(), window, |key, _| {
            let address = Address::from_bytes(&key[SHARD_PREFIX..]);
            let shard = view.shard_of(namespace, &address.key());
            heads.insert(address, shard);
            if heads.len() > window.limit { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        Ok(heads)
    }

    /// It looks at less of each shard as the last of the addresses draws nearer.
    async fn heads_by_shard(
        &self,
        generation: Generation,
        shards: &BTreeSet<Shard>,
        window: &Window,
    ) -> Result<Heads, DiskError> {
        let (mut heads, mut narrowed, mut looks) = (Heads::new(), window.clone(), 0);
        let wanted = window.limit.saturating_add(1);
        for &shard in shards {
            let mut found = 0;
            self.visit(generation, shard, [Lane::of(shard.partition)], &narrowed, |key, _| {
                let address = Address::from_bytes(&key[SHARD_PREFIX..]);
                found += 1;
                heads.insert(address.clone(), shard);
                if heads.len() <= wanted {
                    return ControlFlow::Continue(());
                }
                let surplus = if window.reverse { heads.pop_first() } else { heads.pop_last() };
                let is_last = surplus.is_some_and(|(surplus, _)| surplus == address);
                if is_last { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            })?;
            match (heads.len() == wanted, heads.first_key_value().zip(heads.last_key_value())) {
                (true, Some(((lowest, _), _))) if window.reverse => narrowed.start = lowest.clone(),
                (true, Some((_, (highest, _)))) => narrowed.end = highest.clone(),
                _ => {}
            }
            pause_after(&mut looks, 1 + found / 4).await;
        }
        Ok(heads)
    }
}

async fn pause_after(looks: &mut usize, more: usize) {
    *looks += more;
    if *looks >= LOOKS_AT_ONCE {
        *looks = 0;
        tokio::task::yield_now().await;
    }
}
