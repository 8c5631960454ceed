//! Keys in memory, within a limit. The least recently used are evicted first.
//!
//! A cache forgets, so vector clocks cannot tell an old write from a new one here. Instead a writer
//! first takes a *serial* number from each replica, and a replica keeps the write with its
//! highest serial. A write that was acknowledged before another began has the lower serial
//! everywhere. An evicted entry leaves its serial behind, so a late copy of an older write is still
//! refused.
//!
//! A promise is a serial too. The cache accepts a round's write only if it has promised nothing since.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tokio::time::Instant;
use xxhash_rust::xxh3::xxh3_64;

use crate::env::{Bug, Env, Mark};
use crate::protocol::{NamespaceId, WallTime, hash_of};
use crate::transport::{
    CacheOrder, CachePlace, CachePromise, CacheVote, CachedWrite, Peek, Provenance, Serial,
};
use crate::version::{Address, BALLOT_STRIDE, Expiry};

/// What the four trees, a write's provenance and the allocator spend on an entry, besides its key and value.
const ENTRY_OVERHEAD: usize = 700;
/// Evicted keys share this many slots for their traces, which at worst turns a slow write into a
/// miss.
const EVICTION_SLOTS: usize = 1024;
/// Misses and deletes leave entries with no value. Those go first, once they are this many and a sixteenth of the
/// limit. The newest belong to rounds that are under way.
const LEAST_VALUELESS: u64 = 16;

pub(in crate::replica) struct Cache {
    env: Env,
    namespace: NamespaceId,
    /// Random, so that no serial of an earlier cache is taken.
    id: u64,
    created: Instant,
    /// Numbers both serials and uses.
    ticks: u64,
    entries: BTreeMap<Address, Entry>,
    by_last_use: BTreeMap<u64, Address>,
    /// The last uses of the entries that have no value.
    valueless: BTreeSet<u64>,
    by_expiry: BTreeSet<(WallTime, Address)>,
    by_hash: BTreeSet<CachePlace>,
    /// The highest of all that was evicted from each slot.
    evicted: Vec<Trace>,
    bytes: u64,
}

struct Entry {
    /// `None` if the key has had only promises.
    write: Option<CachedWrite>,
    provenance: Option<Arc<Provenance>>,
    trace: Trace,
    /// The serial of the last promise, or zero.
    promise: u64,
    last_use: u64,
}

/// What is known of a key even after its eviction.
#[derive(Clone, Copy, Default)]
struct Trace {
    /// The serial of the last write that was stored.
    last_stored: u64,
    highest_stored: u64,
    highest_promised: u64,
}

/// The write has not been stored, and its sender must not count this replica.
pub(in crate::replica) struct Overtaken;

impl Cache {
    pub fn new(env: &Env, namespace: NamespaceId) -> Self {
        Self {
            env: env.clone(),
            namespace,
            id: env.random(),
            created: env.now(),
            ticks: 0,
            entries: BTreeMap::new(),
            by_last_use: BTreeMap::new(),
            valueless: BTreeSet::new(),
            by_expiry: BTreeSet::new(),
            by_hash: BTreeSet::new(),
            evicted: vec![Trace::default(); EVICTION_SLOTS],
            bytes: 0,
        }
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Gives a new serial, and what the key holds. It counts as a use of the key.
    pub fn peek(&mut self, address: &Address) -> Peek {
        self.ticks += 1;
        let serial = Serial {
            cache: self.id,
            number: self.ticks,
        };
        let Some(entry) = self.entries.get_mut(address) else {
            return Peek { serial, item: None };
        };
        if let Some(address) = self.by_last_use.remove(&entry.last_use) {
            self.by_last_use.insert(self.ticks, address);
        }
        if !entry.has_value() && self.valueless.remove(&entry.last_use) {
            self.valueless.insert(self.ticks);
        }
        entry.last_use = self.ticks;
        Peek {
            serial,
            item: entry.write.clone(),
        }
    }

    /// Afterwards the cache holds this write, a later one or nothing, and never again an earlier
    /// one. It fails if a round has begun since the serial, and so may have missed the write.
    pub fn keep(
        &mut self,
        address: &Address,
        serial: Serial,
        write: CachedWrite,
    ) -> Result<(), Overtaken> {
        let is_own = serial.cache == self.id;
        if is_own
            && self
                .entries
                .get(address)
                .is_some_and(|it| it.promise > serial.number)
        {
            return Err(Overtaken);
        }
        if !is_own || serial.number <= self.trace_of(address).last_stored {
            self.env.mark(Mark::LateCopyRefused);
            return Ok(());
        }
        self.change(address, |entry| {
            entry.write = Some(write);
            entry.provenance = None;
            entry.trace.last_stored = serial.number;
        });
        Ok(())
    }

    pub fn promise(&mut self, address: &Address, ballot: u64) -> CacheVote {
        let trace = self.trace_of(address);
        if ballot <= trace.highest_promised {
            return CacheVote::Outbid(trace.highest_promised.saturating_add(BALLOT_STRIDE - 1));
        }
        if !self.entries.contains_key(address) {
            self.change(address, |_| {});
        }
        let Peek { serial, item } = self.peek(address);
        let entry = self.entries.get_mut(address).expect("it was just made");
        entry.promise = serial.number;
        entry.trace.highest_promised = ballot;
        CacheVote::Promised(CachePromise {
            serial,
            write: item,
            provenance: entry.provenance.clone(),
            last_stored: trace.last_stored,
            highest_stored: trace.highest_stored,
            empty_since: self.env.wall().minus(self.env.now() - self.created),
        })
    }

    /// Stores the write of the round that was given this serial, unless the key has had another since.
    pub fn accept(
        &mut self,
        address: &Address,
        serial: Serial,
        write: CachedWrite,
        provenance: Arc<Provenance>,
    ) -> Result<(), Overtaken> {
        let is_last = |entry: &Entry| {
            entry.promise == serial.number && entry.trace.last_stored <= serial.number
        };
        let is_current = serial.cache == self.id && self.entries.get(address).is_some_and(is_last);
        if !is_current && !self.env.planted(Bug::AcceptOutbidRound) {
            return Err(Overtaken);
        }
        self.change(address, |entry| {
            entry.trace.last_stored = serial.number;
            entry.trace.highest_stored = write.ballot;
            entry.write = Some(write);
            entry.provenance = Some(provenance);
        });
        Ok(())
    }

    /// Changes the expiry of the write with this id, if the key still holds it.
    pub fn touch(&mut self, address: &Address, id: u64, expiry: Expiry) {
        let held = self.entries.get(address).and_then(|it| it.write.as_ref());
        if let Some(mut write) = held.filter(|it| it.id == id).cloned() {
            write.expiry = write.expiry.max(expiry);
            self.change(address, |entry| entry.write = Some(write));
        }
    }

    /// The first entries in that order, each with its write if that is a value. It is no use of them.
    pub fn list(&self, order: &CacheOrder) -> Vec<(CachePlace, Option<CachedWrite>)> {
        let in_key_order = |(address, _): (&Address, _)| CachePlace {
            hash: 0,
            address: address.clone(),
        };
        let places: Box<dyn Iterator<Item = CachePlace>> = match order {
            CacheOrder::ByKey(range) if range.is_empty() => return Vec::new(),
            CacheOrder::ByKey(range) if range.reverse => Box::new(
                self.entries
                    .range(&range.start..&range.end)
                    .rev()
                    .map(in_key_order),
            ),
            CacheOrder::ByKey(range) => Box::new(
                self.entries
                    .range(&range.start..&range.end)
                    .map(in_key_order),
            ),
            CacheOrder::ByHash { from, .. } => {
                let first = CachePlace {
                    hash: *from,
                    address: Address::head(b""),
                };
                Box::new(self.by_hash.range(first..).cloned())
            }
        };
        let with_value = |place: CachePlace| {
            let write = self.entries[&place.address].write.clone();
            (place, write.filter(|it| it.payload.is_some()))
        };
        places.take(order.limit()).map(with_value).collect()
    }

    pub fn shrink_to(&mut self, limit: u64) {
        let most_valueless = LEAST_VALUELESS.max(limit / 16 / ENTRY_OVERHEAD as u64);
        while self.bytes > limit {
            let oldest = match self.valueless.first() {
                Some(last_use) if self.valueless.len() as u64 > most_valueless => {
                    self.by_last_use.get(last_use)
                }
                _ => self.by_last_use.values().next(),
            };
            let Some(oldest) = oldest.cloned() else { break };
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

    fn trace_of(&self, address: &Address) -> Trace {
        match self.entries.get(address) {
            Some(entry) => entry.trace,
            None => self.evicted[slot_of(address)],
        }
    }

    /// Makes the entry if there is none.
    fn change(&mut self, address: &Address, change: impl FnOnce(&mut Entry)) {
        if !self.entries.contains_key(address) {
            self.add_empty(address.detached());
        }
        let entry = self.entries.get_mut(address).expect("it was just made");
        let expired_before = entry.expires();
        self.bytes -= size_of_entry(address, entry.write.as_ref());
        change(entry);
        match entry.has_value() {
            true => self.valueless.remove(&entry.last_use),
            false => self.valueless.insert(entry.last_use),
        };
        self.bytes += size_of_entry(address, entry.write.as_ref());
        if expired_before != entry.expires() {
            if let Some(until) = expired_before {
                self.by_expiry.remove(&(until, address.clone()));
            }
            self.by_expiry
                .extend(entry.expires().map(|until| (until, address.detached())));
        }
    }

    fn add_empty(&mut self, address: Address) {
        self.ticks += 1;
        self.bytes += size_of_entry(&address, None);
        self.by_last_use.insert(self.ticks, address.clone());
        self.by_hash.insert(self.place_by_hash(&address));
        let entry = Entry {
            write: None,
            provenance: None,
            trace: self.evicted[slot_of(&address)],
            promise: 0,
            last_use: self.ticks,
        };
        self.entries.insert(address, entry);
    }

    fn evict(&mut self, address: &Address) {
        let Some(entry) = self.entries.remove(address) else {
            return;
        };
        self.bytes -= size_of_entry(address, entry.write.as_ref());
        self.by_last_use.remove(&entry.last_use);
        self.valueless.remove(&entry.last_use);
        self.by_hash.remove(&self.place_by_hash(address));
        if let Some(until) = entry.expires() {
            self.by_expiry.remove(&(until, address.clone()));
        }
        let slot = &mut self.evicted[slot_of(address)];
        slot.last_stored = slot.last_stored.max(entry.trace.last_stored);
        slot.highest_stored = slot.highest_stored.max(entry.trace.highest_stored);
        slot.highest_promised = slot.highest_promised.max(entry.trace.highest_promised);
    }

    fn place_by_hash(&self, address: &Address) -> CachePlace {
        CachePlace {
            hash: hash_of(self.namespace, &address.key()),
            address: address.clone(),
        }
    }
}

impl Entry {
    fn has_value(&self) -> bool {
        self.write.as_ref().is_some_and(|it| it.payload.is_some())
    }

    fn expires(&self) -> Option<WallTime> {
        self.write.as_ref()?.expiry.until
    }
}

pub fn size_of_entry(address: &Address, write: Option<&CachedWrite>) -> u64 {
    let payload = write.and_then(|it| it.payload.as_ref());
    let value = payload.map_or(0, |payload| {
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
        let mut cache = Cache::new(&env, NamespaceId(1));
        let address = Address::head(b"k");
        let item = |id| CachedWrite {
            id,
            payload: None,
            expiry: Expiry::default(),
            ballot: 0,
        };
        let old = cache.peek(&address).serial;
        let new = cache.peek(&address).serial;
        assert!(cache.keep(&address, new, item(2)).is_ok());
        assert!(cache.keep(&address, old, item(1)).is_ok());
        assert_eq!(cache.peek(&address).item.unwrap().id, 2);

        cache.shrink_to(0);
        for mut cache in [cache, Cache::new(&env, NamespaceId(1))] {
            assert!(cache.keep(&address, old, item(1)).is_ok());
            assert!(cache.peek(&address).item.is_none() && cache.bytes == 0);
        }
    }
}
