//! Keys in memory, within a limit. The least recently used are evicted first.
//!
//! A cache forgets, so vector clocks cannot tell an old write from a new one here. Instead a writer
//! first takes a numbered *ticket* from each replica, and a replica keeps the write with its
//! highest ticket. A write that was acknowledged before another began has the lower ticket
//! everywhere. An evicted entry leaves its ticket behind, so a late copy of an older write is still
//! refused.

use std::collections::{BTreeMap, BTreeSet};

use xxhash_rust::xxh3::xxh3_64;

use crate::env::{Env, Mark};
use crate::protocol::WallTime;
use crate::transport::{CachedWrite, Peek, Ticket};
use crate::version::{Address, Expiry};

/// What the three trees and the allocator spend on an entry, besides its key and value.
const ENTRY_OVERHEAD: usize = 400;
/// Evicted keys share this many slots for their tickets, which at worst turns a slow write into a
/// miss.
const EVICTION_SLOTS: usize = 1024;

pub(super) struct Cache {
    env: Env,
    /// Random, so that no ticket of an earlier cache is taken.
    id: u64,
    /// Numbers both tickets and uses.
    ticks: u64,
    entries: BTreeMap<Address, Entry>,
    by_last_use: BTreeMap<u64, Address>,
    by_expiry: BTreeSet<(WallTime, Address)>,
    /// The highest ticket that was evicted from each slot.
    evicted_tickets: Vec<u64>,
    bytes: u64,
}

struct Entry {
    item: CachedWrite,
    ticket: u64,
    last_use: u64,
}

impl Cache {
    pub fn new(env: &Env) -> Self {
        Self {
            env: env.clone(),
            id: env.random(),
            ticks: 0,
            entries: BTreeMap::new(),
            by_last_use: BTreeMap::new(),
            by_expiry: BTreeSet::new(),
            evicted_tickets: vec![0; EVICTION_SLOTS],
            bytes: 0,
        }
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Gives a new ticket, and what the key holds. It counts as a use of the key.
    pub fn peek(&mut self, address: &Address) -> Peek {
        self.ticks += 1;
        let ticket = Ticket {
            cache: self.id,
            number: self.ticks,
        };
        let Some(entry) = self.entries.get_mut(address) else {
            return Peek { ticket, item: None };
        };
        if let Some(address) = self.by_last_use.remove(&entry.last_use) {
            self.by_last_use.insert(self.ticks, address);
        }
        entry.last_use = self.ticks;
        Peek {
            ticket,
            item: Some(entry.item.clone()),
        }
    }

    /// Afterwards the cache holds this write, a later one or nothing, and never again an earlier
    /// one.
    pub fn keep(&mut self, address: &Address, ticket: Ticket, item: CachedWrite, limit: u64) {
        let latest = match self.entries.get(address) {
            Some(entry) => entry.ticket,
            None => self.evicted_tickets[slot_of(address)],
        };
        if ticket.cache != self.id || ticket.number <= latest {
            return self.env.mark(Mark::LateCopyRefused);
        }
        self.remove(address);
        self.insert(address, item, ticket.number);
        self.shrink_to(limit);
    }

    /// Changes the expiry of the write with this id, if the key still holds it.
    pub fn touch(&mut self, address: &Address, id: u64, expiry: Expiry) {
        let holds_it = self
            .entries
            .get(address)
            .is_some_and(|entry| entry.item.id == id);
        if holds_it && let Some(mut entry) = self.remove(address) {
            entry.item.expiry = entry.item.expiry.max(expiry);
            self.insert(address, entry.item, entry.ticket);
        }
    }

    pub fn shrink_to(&mut self, limit: u64) {
        while self.bytes > limit
            && let Some(oldest) = self.by_last_use.values().next().cloned()
        {
            self.env.mark(Mark::Evicted);
            self.evict(&oldest);
        }
    }

    pub fn expire(&mut self, now: WallTime) {
        while let Some((until, address)) = self.by_expiry.first().cloned()
            && until <= now
        {
            self.evict(&address);
        }
    }

    pub fn retain(&mut self, keeps: impl Fn(&Address) -> bool) {
        let unwanted: Vec<Address> = self
            .entries
            .keys()
            .filter(|address| !keeps(address))
            .cloned()
            .collect();
        for address in &unwanted {
            self.evict(address);
        }
    }

    fn evict(&mut self, address: &Address) {
        if let Some(entry) = self.remove(address) {
            let highest = &mut self.evicted_tickets[slot_of(address)];
            *highest = entry.ticket.max(*highest);
        }
    }

    fn insert(&mut self, address: &Address, item: CachedWrite, ticket: u64) {
        self.ticks += 1;
        self.bytes += size_of_entry(address, &item);
        self.by_last_use.insert(self.ticks, address.clone());
        if let Some(until) = item.expiry.until {
            self.by_expiry.insert((until, address.clone()));
        }
        let entry = Entry {
            item,
            ticket,
            last_use: self.ticks,
        };
        self.entries.insert(address.clone(), entry);
    }

    fn remove(&mut self, address: &Address) -> Option<Entry> {
        let entry = self.entries.remove(address)?;
        self.bytes -= size_of_entry(address, &entry.item);
        self.by_last_use.remove(&entry.last_use);
        self.by_expiry
            .remove(&(entry.item.expiry.end(), address.clone()));
        Some(entry)
    }
}

pub fn size_of_entry(address: &Address, item: &CachedWrite) -> u64 {
    let value = item.payload.as_ref().map_or(0, |payload| {
        payload.bytes.len() + payload.content_type.as_ref().map_or(0, String::len)
    });
    (ENTRY_OVERHEAD + address.as_bytes().len() + value) as u64
}

fn slot_of(address: &Address) -> usize {
    xxh3_64(address.as_bytes()) as usize % EVICTION_SLOTS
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
        let mut cache = Cache::new(&env);
        let address = Address::head(b"k");
        let item = |id| CachedWrite {
            id,
            payload: None,
            expiry: Expiry::default(),
        };
        let old = cache.peek(&address).ticket;
        let new = cache.peek(&address).ticket;
        cache.keep(&address, new, item(2), u64::MAX);
        cache.keep(&address, old, item(1), u64::MAX);
        assert_eq!(cache.peek(&address).item.unwrap().id, 2);

        cache.shrink_to(0);
        for mut cache in [cache, Cache::new(&env)] {
            cache.keep(&address, old, item(1), u64::MAX);
            assert!(cache.peek(&address).item.is_none() && cache.bytes == 0);
        }
    }
}
