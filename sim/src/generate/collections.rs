//! A client of maps, sets and counters, and the faults that are aimed at its requests.

use super::generator::{ERA_MILLIS, Generator};
use crate::collections::{CollectionWorkload, FLUSHED_NAMESPACE, TIMED_NAMESPACE};
use crate::rng::Rng;

/// What a seed has drawn for collections, from a stream of its own.
pub struct Collections {
    rng: Rng,
    workloads: Vec<CollectionWorkload>,
}

impl Collections {
    pub fn draw(seed: u64) -> Self {
        let rng = Rng::new(seed, "collections");
        let mut workloads = rng.shuffled(CollectionWorkload::ALL.into());
        workloads.truncate(rng.one_of([0, 0, 0, 1, 2, 3]));
        Self { rng, workloads }
    }

    /// Adds the workloads to the lines that end with the `clients` line.
    pub fn add_to(&self, clients: String) -> String {
        if self.workloads.is_empty() {
            return clients;
        }
        let mut namespace = String::new();
        if self.workloads.contains(&CollectionWorkload::Defaults) {
            namespace += &format!("namespace {TIMED_NAMESPACE} ttl=700ms\n");
        }
        if self.workloads.contains(&CollectionWorkload::Flushed) {
            namespace += &format!("namespace {FLUSHED_NAMESPACE}\n");
        }
        let names = Vec::from_iter(self.workloads.iter().map(ToString::to_string));
        format!("{namespace}{clients} collections={}", names.join(","))
    }

    /// Flushes their namespace, mostly in the middle of a write. It must come after the era's faults,
    /// which may forbid a change of the cluster config.
    pub fn schedule_flushes(&self, generator: &mut Generator) {
        if !self.workloads.contains(&CollectionWorkload::Flushed) || generator.era.ring_frozen {
            return;
        }
        let rng = &self.rng;
        for _ in 0..rng.between(1..=4) {
            let via = rng
                .pick(&generator.members)
                .expect("the last member never leaves");
            let wait = rng.one_of(["", "await request\n", "await request\n"]);
            let flush = format!("{wait}key {FLUSHED_NAMESPACE}/all flush via {via} &");
            generator.at(rng.between(0..=ERA_MILLIS), flush);
        }
    }

    /// Stalls or restarts a few nodes in the middle of a write. A stall may outlast the
    /// collection, and the sweep that follows its expiry.
    pub fn schedule(&self, generator: &mut Generator) {
        if self.workloads.is_empty() {
            return;
        }
        let rng = &self.rng;
        for _ in 0..rng.between(0..=2) {
            let time = rng.between(0..=ERA_MILLIS);
            let in_mid_write = format!("await request\nwait {}ms", rng.between(1..=16));
            if rng.chance(25) {
                generator.at(time, format!("{in_mid_write}\nrestart sender"));
            } else {
                generator.at(time, format!("{in_mid_write}\npause sender"));
                let stall = rng.one_of([300, 600, 900, 2200]);
                generator.at(time + stall, "resume all".into());
            }
        }
    }
}
