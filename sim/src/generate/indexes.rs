//! Documents with indexes, which are dropped and built again under the faults of an era.

use super::generator::{ERA_MILLIS, Generator};
use crate::bank;
use crate::documents::{INDEXES, NAMESPACE};
use crate::downloads::UPLOADS_NAMESPACE;
use crate::rng::Rng;

/// The lines that must come before the `clients` line.
pub fn first_lines(rng: &Rng, has_bank: bool, has_uploads: bool) -> String {
    let of_documents = INDEXES
        .iter()
        .map(|(name, ..)| format!("index create {NAMESPACE}/{name}\n"));
    let of_bank = bank::INDEXES.iter().filter(|_| has_bank);
    let of_bank = of_bank.map(|name| format!("index create {}/{name}\n", bank::NAMESPACE));
    let of_uploads =
        has_uploads.then(|| format!("index create {UPLOADS_NAMESPACE}/{}\n", INDEXES[0].0));
    let history = rng.one_of(["", "", " history=2"]);
    let indexes = of_documents.chain(of_bank).chain(of_uploads);
    format!("namespace {NAMESPACE}{history}\n") + &String::from_iter(indexes)
}

impl Generator {
    /// It comes after the era's faults, which may forbid a change of the cluster config.
    pub fn schedule_indexes(&mut self, rng: &Rng) {
        if self.era.ring_frozen {
            return;
        }
        for _ in 0..rng.between(0..=2) {
            let (name, ..) = rng.one_of(INDEXES);
            let dropped = rng.between(0..=ERA_MILLIS / 2);
            self.at(dropped, format!("index drop {NAMESPACE}/{name} &"));
            let create = format!("index create {NAMESPACE}/{name} &");
            self.at(dropped + rng.between(1..=ERA_MILLIS / 4), create.clone());
            self.at(ERA_MILLIS, create);
        }
    }
}
