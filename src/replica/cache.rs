//! Keys in memory, within a limit. The least recently used go first.
//!
//! A cache forgets, so clocks cannot tell an old write from a new one here. Instead a writer first
//! takes a *ticket* from each replica, and a replica keeps the write with its highest ticket. A write that
//! was acknowledged before another began has the lower ticket everywhere. An eviction leaves its ticket
//! behind as a floor, so a late copy of anything older is not taken either.

use std::collections::{BTreeMap, BTreeSet};

use xxhash_rust::xxh3::xxh3_64;

use crate::env::{Env, Mark};
use crate::protocol::WallTime;
use crate::transport::{Kept, Ticket};
use crate::version::{Address, Expiry};

/// What the three trees and the allocator spend on an entry, besides its key and value.
const ENTRY_OVERHEAD: usize = 400;
/// Keys share floors, which at worst turns a slow write into a miss.
const FLOORS: usize = 1024;

pub(super) struct Cache {
    env: Env,
    life: u64,
    /// Counts tickets and uses.
    ticks: u64,
    entries: BTreeMap<Address, Entry>,
    by_use: BTreeMap<u64, Address>,
    by_expiry: BTreeSet<(WallTime, Address)>,
    floors: Vec<u64>,
    pub bytes: u64,
}

struct Entry {
    item: Kept,
    ticket: u64,
    used: u64,
}

impl Cache {
    pub fn new(env: &Env) -> Self {
        let (entries, by_use, by_expiry) = Default::default();
        let floors = vec![0; FLOORS];
        Self {
            env: env.clone(),
            life: env.random(),
            ticks: 0,
            entries,
            by_use,
            by_expiry,
            floors,
            bytes: 0,
        }
    }

    /// Counts as a use of the key.
    pub fn peek(&mut self, address: &Address) -> (Ticket, Option<Kept>) {
        self.ticks += 1;
        let item = self.entries.get_mut(address).map(|entry| {
            let last_use = self
                .by_use
                .remove(&std::mem::replace(&mut entry.used, self.ticks));
            self.by_use
                .extend(last_use.map(|address| (self.ticks, address)));
            entry.item.clone()
        });
        (
            Ticket {
                life: self.life,
                number: self.ticks,
            },
            item,
        )
    }

    /// Afterwards the cache holds this write, a later one or nothing, and will never hold an earlier one.
    pub fn keep(&mut self, address: &Address, ticket: Ticket, item: Kept, limit: u64) {
        let floor = self
            .entries
            .get(address)
            .map_or(self.floors[floor_of(address)], |entry| entry.ticket);
        if ticket.life != self.life || ticket.number <= floor {
            return self.env.mark(Mark::LateCopyRefused);
        }
        self.remove(address);
        self.insert(address, item, ticket.number);
        self.shrink_to(limit);
    }

    pub fn touch(&mut self, address: &Address, id: u64, expiry: Expiry) {
        if self
            .entries
            .get(address)
            .is_some_and(|entry| entry.item.id == id)
            && let Some(Entry { item, ticket, .. }) = self.remove(address)
        {
            self.insert(
                address,
                Kept {
                    expiry: item.expiry.max(expiry),
                    ..item
                },
                ticket,
            );
        }
    }

    pub fn shrink_to(&mut self, limit: u64) {
        while let Some(oldest) = self
            .by_use
            .values()
            .next()
            .filter(|_| self.bytes > limit)
            .cloned()
        {
            self.env.mark(Mark::Evicted);
            self.evict(&oldest);
        }
    }

    pub fn expire(&mut self, now: WallTime) {
        while let Some((_, address)) = self
            .by_expiry
            .first()
            .filter(|(until, _)| *until <= now)
            .cloned()
        {
            self.evict(&address);
        }
    }

    pub fn retain(&mut self, keeps: impl Fn(&Address) -> bool) {
        let doomed: Vec<Address> = self
            .entries
            .keys()
            .filter(|address| !keeps(address))
            .cloned()
            .collect();
        doomed.iter().for_each(|address| self.evict(address));
    }

    fn evict(&mut self, address: &Address) {
        let ticket = self.remove(address).map_or(0, |entry| entry.ticket);
        let floor = &mut self.floors[floor_of(address)];
        *floor = ticket.max(*floor);
    }

    fn insert(&mut self, address: &Address, item: Kept, ticket: u64) {
        self.ticks += 1;
        self.bytes += size_of_entry(address, &item);
        self.by_use.insert(self.ticks, address.clone());
        self.by_expiry
            .extend(item.expiry.until.map(|until| (until, address.clone())));
        self.entries.insert(
            address.clone(),
            Entry {
                item,
                ticket,
                used: self.ticks,
            },
        );
    }

    fn remove(&mut self, address: &Address) -> Option<Entry> {
        let entry = self.entries.remove(address)?;
        self.bytes -= size_of_entry(address, &entry.item);
        self.by_use.remove(&entry.used);
        self.by_expiry
            .remove(&(entry.item.expiry.end(), address.clone()));
        Some(entry)
    }
}

pub fn size_of_entry(address: &Address, item: &Kept) -> u64 {
    let value = item.payload.as_ref().map_or(0, |payload| {
        payload.bytes.len() + payload.content_type.as_ref().map_or(0, String::len)
    });
    (ENTRY_OVERHEAD + address.as_bytes().len() + value) as u64
}

fn floor_of(address: &Address) -> usize {
    xxh3_64(address.as_bytes()) as usize % FLOORS
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use tokio_util::sync::CancellationToken;

    use super::*;
    use crate::env::SystemHost;

    #[tokio::test]
    async fn a_late_copy_is_refused_after_its_successor_was_evicted_or_forgotten() {
        let env = Env::new(Arc::new(SystemHost::new(CancellationToken::new())));
        let (mut cache, address) = (Cache::new(&env), Address::head(b"k"));
        let item = |id| Kept {
            id,
            payload: None,
            expiry: Expiry::default(),
        };
        let (old, new) = (cache.peek(&address).0, cache.peek(&address).0);
        cache.keep(&address, new, item(2), u64::MAX);
        cache.keep(&address, old, item(1), u64::MAX);
        assert_eq!(cache.peek(&address).1.unwrap().id, 2);

        cache.shrink_to(0);
        for mut cache in [cache, Cache::new(&env)] {
            cache.keep(&address, old, item(1), u64::MAX);
            assert!(cache.peek(&address).1.is_none() && cache.bytes == 0);
        }
    }
}
