//! The planner's source of random draws.

use xxhash_rust::xxh3::xxh3_64;

/// A fixed sequence of numbers that look random: the hashes of a counter. A library's generator may
/// change between its versions, and nodes would then plan different rings.
pub struct FixedRng(pub u64);

impl FixedRng {
    pub fn below(&mut self, bound: usize) -> usize {
        self.0 += 1;
        let random_32_bits = xxh3_64(&self.0.to_le_bytes()) >> 32;
        ((random_32_bits * bound as u64) >> 32) as usize
    }

    pub fn pick(&mut self, choices: &[usize]) -> usize {
        choices[self.below(choices.len())]
    }
}
