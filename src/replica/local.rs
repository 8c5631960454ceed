//! The replica as the layers above see it: the owner of its parts.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use super::cache::namespaces::Memory;
use super::collections::Collections;
use super::eraser::Eraser;
use super::expiries::Expiries;
use super::garbage::GarbageCollector;
use super::hints::Hints;
use super::indexes::IndexBuilder;
use super::indexes::local::{LocalIndex, Stage};
use super::key_index::build::KeyIndexer;
use super::minter::Minter;
use super::offers::Offers;
use super::paxos::acceptor::Acceptor;
use super::quarantine::{self, Quarantined};
use super::record_store::RecordStore;
use super::scan::Scanner;
use super::sizes::Sizes;
use super::state::StateCell;
use super::trees::Trees;
use super::walk::Walker;
use crate::cluster::{Cluster, Observer, View};
use crate::config::ClusterConfig;
use crate::document::IndexId;
use crate::env::Env;
use crate::protocol::NamespaceId;
use crate::storage::{DiskError, Store};
use crate::transport::Fence;
use crate::version::GcEpoch;

pub struct Replica {
    records: RecordStore,
    hints: Hints,
    memory: Memory,
    scanner: Scanner,
    chunk_records: usize,
    has_caught_up: AtomicBool,
    wanted_gc_epoch: AtomicU64,
}

impl Replica {
    pub fn open(
        cluster: Arc<Cluster>,
        store: Arc<Store>,
        hints: Hints,
        chunk_records: usize,
        sizes: Sizes,
    ) -> Result<Arc<Self>, DiskError> {
        let replica = Arc::new(Self {
            records: RecordStore::open(cluster.clone(), store, sizes)?,
            hints,
            memory: Memory::default(),
            scanner: Scanner::new(),
            chunk_records: chunk_records.max(1),
            has_caught_up: false.into(),
            wanted_gc_epoch: 0.into(),
        });
        if let Some(view) = cluster.view() {
            replica.memory.adopt(cluster.env(), view.me, None, &view);
        }
        cluster.observe(Arc::<Self>::downgrade(&replica));
        Ok(replica)
    }

    pub fn env(&self) -> &Env {
        self.records.env()
    }

    pub fn cluster(&self) -> &Arc<Cluster> {
        self.records.cluster()
    }

    pub fn store(&self) -> &Store {
        self.records.store()
    }

    pub fn state(&self) -> &StateCell {
        self.records.state()
    }

    pub fn records(&self) -> &RecordStore {
        &self.records
    }

    pub fn hints(&self) -> &Hints {
        &self.hints
    }

    pub fn memory(&self) -> &Memory {
        &self.memory
    }

    pub(super) fn scanner(&self) -> &Scanner {
        &self.scanner
    }

    pub fn minter(&self) -> Minter<'_> {
        Minter::new(&self.records)
    }

    pub fn offers(&self) -> Offers<'_> {
        Offers::new(&self.records)
    }

    pub fn acceptor(&self) -> Acceptor<'_> {
        Acceptor::new(&self.records)
    }

    pub fn collections(&self) -> Collections<'_> {
        Collections::new(&self.records)
    }

    pub fn expiries(&self) -> Expiries<'_> {
        Expiries::new(&self.records)
    }

    pub fn eraser(&self) -> Eraser<'_> {
        Eraser::new(&self.records)
    }

    pub fn sizes(&self) -> Sizes {
        self.records.sizes()
    }

    pub fn trees(&self) -> Trees<'_> {
        Trees::new(&self.records)
    }

    pub fn walker(&self) -> Walker<'_> {
        Walker::new(&self.records, self.chunk_records)
    }

    pub fn key_indexer(&self) -> KeyIndexer<'_> {
        KeyIndexer::new(&self.records)
    }

    pub fn index_builder(&self) -> IndexBuilder<'_> {
        IndexBuilder::new(&self.records)
    }

    /// How many partitions of each of the namespace's indexes this node has built.
    pub fn index_builds(&self, view: &View, namespace: NamespaceId) -> BTreeMap<IndexId, u32> {
        let state = self.state().current();
        let built = |local: &LocalIndex| match local.stage {
            Stage::Building(done) => (local.id, done),
            _ => (local.id, view.ring.partitions()),
        };
        state.indexes.kept(namespace).map(built).collect()
    }

    pub fn garbage(&self) -> GarbageCollector<'_> {
        GarbageCollector::new(&self.records, &self.wanted_gc_epoch)
    }

    pub fn quarantined(&self) -> Quarantined<'_> {
        Quarantined::new(&self.records)
    }

    /// The most records in one chunk of a transfer.
    pub fn chunk_records(&self) -> usize {
        self.chunk_records
    }

    /// Whether this process has pulled from every replica that was up, with all its own copies in sync.
    pub fn has_caught_up(&self) -> bool {
        self.has_caught_up.load(Relaxed)
    }

    pub fn set_caught_up(&self) {
        self.has_caught_up.store(true, Relaxed);
    }

    /// The fence for work that begins now, on this view.
    pub fn fence(&self, view: &View) -> Fence {
        Fence {
            ring_epoch: view.ring_epoch,
            gc_epoch: self.gc_epoch(),
        }
    }

    pub fn gc_epoch(&self) -> GcEpoch {
        self.state().fence().gc_epoch
    }

    /// Moves on to a GC epoch that some member has reached. If the cluster cannot have got there
    /// without this node, the disk was restored from a snapshot, and its records are quarantined.
    pub fn observe_gc_epoch(&self, gc_epoch: GcEpoch) {
        let state = self.state().peek();
        if gc_epoch <= state.fence.gc_epoch {
            return;
        }
        if gc_epoch > state.unfinished {
            quarantine::quarantine(&self.records, gc_epoch);
        } else {
            self.state().advance_to(gc_epoch);
        }
        self.cluster().notifier().notify();
    }

    /// Leaves a cluster of one behind, and runs `also` in the same commit. If any value is stored,
    /// it does neither and returns false.
    pub fn start_afresh(&self, also: impl FnOnce()) -> bool {
        quarantine::start_afresh(&self.records, also)
    }
}

impl Observer for Replica {
    fn adopting(&self, old: Option<&ClusterConfig>, new: &ClusterConfig) {
        let me = self.cluster().me();
        self.state().adopt(me, old, new);
        self.memory.adopt(self.env(), me, old, new);
    }
}
