//! Flushes in the middle of uploads, and of rounds on cached items.

use super::generator::{ERA_MILLIS, Generator};
use crate::downloads::UPLOADS_NAMESPACE;
use crate::features::{Feature, TIGHT_NAMESPACE};
use crate::rng::Rng;

impl Generator {
    /// It comes after the era's faults, which may forbid a change of the cluster config.
    pub fn schedule_flushes(&mut self, features: &[Feature], rng: &Rng) {
        let flushed = [
            (Feature::Uploads, UPLOADS_NAMESPACE),
            (Feature::Cached, TIGHT_NAMESPACE),
        ];
        for (feature, namespace) in flushed {
            if features.contains(&feature) && !self.era.ring_frozen && rng.chance(40) {
                let via = rng
                    .pick(&self.members)
                    .expect("the last member never leaves");
                let flush = format!("key {namespace}/all flush via {via} &");
                self.at(rng.between(0..=ERA_MILLIS), flush);
            }
        }
    }
}
