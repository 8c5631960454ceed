//! What one transaction sees, and the records that it has written so far.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::cache::Cache;
use super::state::{Change, Changes};
use crate::protocol::{MAX_ITEMS, MAX_VALUE, WallTime};
use crate::types::conditional::NewerNodes;
use crate::types::keyspace::Keyspace;
use crate::types::scope::Scope;
use crate::version::{Address, DeletesSeen, Expiry, GcEpoch, Kind, Payload, Record};
use crate::{Code, Error};

pub(super) const MAX_KEYS: usize = MAX_ITEMS;
/// Room for the largest value, and for an answer that returns the one before it.
pub(super) const MAX_BYTES: usize = 2 * MAX_VALUE + (1 << 20);

pub(super) struct Draft {
    keyspace: Arc<Keyspace>,
    cache: Arc<Cache>,
    /// All of its writes share it.
    revision: u64,
    now: WallTime,
    deadline: Instant,
    gc_epoch: GcEpoch,
    /// The number of the namespace's last flush.
    flush: u32,
    work: Mutex<Work>,
}

#[derive(Default)]
struct Work {
    records: BTreeMap<Address, Record>,
    bytes: usize,
    adds_data: bool,
    heads_read: BTreeSet<Address>,
    latest_passed_expiry: WallTime,
}

impl Draft {
    pub fn new(
        keyspace: Arc<Keyspace>,
        cache: Arc<Cache>,
        revision: u64,
        now: WallTime,
        deadline: Instant,
        gc_epoch: GcEpoch,
        flush: u32,
    ) -> Self {
        Self {
            keyspace,
            cache,
            revision,
            now,
            deadline,
            gc_epoch,
            flush,
            work: Mutex::default(),
        }
    }

    pub fn keyspace(&self) -> &Keyspace {
        &self.keyspace
    }

    pub fn cache(&self) -> &Cache {
        &self.cache
    }

    pub fn revision(&self) -> u64 {
        self.revision
    }

    pub fn now(&self) -> WallTime {
        self.now
    }

    pub fn gc_epoch(&self) -> GcEpoch {
        self.gc_epoch
    }

    pub fn flush(&self) -> u32 {
        self.flush
    }

    pub fn scope(&self) -> Result<Scope<'_>, Error> {
        Ok(Scope::internal(&self.keyspace, self.cache.namespace(), self.deadline)?.at(self.now))
    }

    /// Fails once the transaction has used up its time, or has written too much.
    pub fn check_limits(&self) -> Result<(), Error> {
        if self.keyspace.env().now() > self.deadline {
            let detail = "the transaction did not finish in time, and changed nothing";
            return Err(Error::new(Code::DeadlinePassed, detail));
        }
        self.check_bytes()
    }

    pub fn check_bytes(&self) -> Result<(), Error> {
        if self.work.lock().bytes > MAX_BYTES {
            let limit = MAX_BYTES >> 20;
            let detail = format!(
                "the writes and the answer of the transaction are over {limit} MiB, so it changed nothing"
            );
            return Err(Error::new(Code::TooLarge, detail));
        }
        Ok(())
    }
}

/// Reading.
impl Draft {
    pub async fn read_head(&self, head: &Address) -> Result<Record, Error> {
        let is_over_limit = {
            let heads_read = &mut self.work.lock().heads_read;
            heads_read.insert(head.clone());
            heads_read.len() > MAX_KEYS
        };
        if is_over_limit {
            let detail = format!("the transaction uses over {MAX_KEYS} keys, and changed nothing");
            return Err(Error::new(Code::TooLarge, detail));
        }
        self.read(head).await
    }

    pub async fn read(&self, address: &Address) -> Result<Record, Error> {
        if let Some(written) = self.work.lock().records.get(address) {
            return Ok(written.clone());
        }
        let record = match self.cache.get(address) {
            Some(record) => record,
            None => Box::pin(self.cache.load(address, self.deadline)).await?,
        };
        // A write under this revision would lose the merge.
        if record.revision() >= self.revision {
            let detail = "the key has a later revision than its namespace; try again";
            return Err(Error::new(Code::Unavailable, detail));
        }
        Ok(record)
    }

    /// The records that begin with `prefix`, and that their replicas may lack.
    pub fn overlay(&self, prefix: &Address) -> BTreeMap<Address, Record> {
        let mut overlay = self.cache.overlay(prefix);
        let work = self.work.lock();
        let written = work.records.range(prefix.clone()..prefix.prefix_end());
        overlay.extend(written.map(|(address, record)| (address.clone(), record.clone())));
        overlay
    }

    /// Whether something has expired. If so, the register must come to know of a time as late.
    pub fn has_passed(&self, expiry: Expiry) -> bool {
        let passed = expiry.until.filter(|&until| until <= self.now);
        passed.inspect(|&until| self.rely_on_time(until)).is_some()
    }

    pub fn rely_on_time(&self, time: WallTime) {
        let mut work = self.work.lock();
        work.latest_passed_expiry = work.latest_passed_expiry.max(time);
    }

    /// The time that must have come for the transaction's answer to be true.
    pub fn time_relied_on(&self) -> WallTime {
        self.work.lock().latest_passed_expiry
    }
}

/// Writing.
impl Draft {
    /// `None` deletes. Returns the new record.
    pub fn write(&self, address: Address, content: Option<(Payload, Expiry)>) -> Record {
        let mut record = Record::default();
        record.decide(self.revision, content, self.gc_epoch);
        self.insert(address, record.clone());
        record
    }

    pub fn insert(&self, address: Address, mut record: Record) {
        record.set_deletes_seen(if address.is(Kind::Answer) {
            DeletesSeen::EVERY_FLUSH
        } else {
            DeletesSeen {
                flush: self.flush,
                range_tombstone: 0,
            }
        });

        let mut work = self.work.lock();
        let address_bytes = address.as_bytes().len();
        work.bytes += address_bytes + record.size();
        if let Some(replaced) = work.records.insert(address, record) {
            work.bytes -= address_bytes + replaced.size();
        }
    }

    pub fn note_added_data(&self) {
        self.work.lock().adds_data = true;
    }

    pub fn has_written(&self) -> bool {
        !self.work.lock().records.is_empty()
    }

    /// Leaves the draft as if nothing had been written.
    pub fn take_changes(&self) -> Changes {
        let mut work = self.work.lock();
        work.bytes = 0;
        let adds_data = std::mem::take(&mut work.adds_data);
        let records = std::mem::take(&mut work.records).into_iter();
        records
            .map(|(address, record)| (address, Change { record, adds_data }))
            .collect()
    }
}

impl NewerNodes for Draft {
    fn newer(&self, address: &Address) -> Option<Record> {
        let written = self.work.lock().records.get(address).cloned();
        written.or_else(|| self.cache.get(address))
    }
}
