//! All of a run's randomness, drawn from its seed.

use std::ops::RangeInclusive;
use std::time::Duration;

use parking_lot::Mutex;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// One stream of random numbers. Each part of a run has its own, so that dropping a fault while
/// shrinking disturbs the rest as little as it can.
pub struct Rng(Mutex<Xoshiro256PlusPlus>);

impl Rng {
    /// The stream of this name. Streams of one seed are independent of each other.
    pub fn new(seed: u64, stream: &str) -> Self {
        let stream_seed = xxh3_64_with_seed(stream.as_bytes(), seed);
        Self(Mutex::new(Xoshiro256PlusPlus::seed_from_u64(stream_seed)))
    }

    /// 64 random bits.
    pub fn word(&self) -> u64 {
        self.0.lock().random()
    }

    pub fn between(&self, range: RangeInclusive<usize>) -> usize {
        self.0.lock().random_range(range)
    }

    /// True in `percent` of all calls. A chance of 0 draws nothing from the stream.
    pub fn chance(&self, percent: u32) -> bool {
        percent > 0 && self.0.lock().random_range(0..100) < percent
    }

    pub fn millis(&self, range: RangeInclusive<u64>) -> Duration {
        Duration::from_millis(self.0.lock().random_range(range))
    }

    /// A whole number of milliseconds from zero to `most`.
    pub fn up_to(&self, most: Duration) -> Duration {
        self.millis(0..=most.as_millis() as u64)
    }

    /// One of the items, or `None` if there are none.
    pub fn pick<T: Clone>(&self, items: &[T]) -> Option<T> {
        items.choose(&mut *self.0.lock()).cloned()
    }

    /// Picks from a list that is written out, and so is not empty.
    pub fn one_of<T: Copy, const N: usize>(&self, items: [T; N]) -> T {
        items[self.between(0..=N - 1)]
    }

    pub fn shuffled<T>(&self, mut items: Vec<T>) -> Vec<T> {
        items.shuffle(&mut *self.0.lock());
        items
    }
}
