//! The hashes of the configs that led to one, by which a proposer learns what became of its proposal.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

const REMEMBERED: usize = 64;

/// The hash of each of the latest ancestors, by its config epoch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ancestry(BTreeMap<u64, u64>);

impl Ancestry {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn add(&mut self, epoch: u64, hash: u64) {
        self.0.insert(epoch, hash);
        if self.0.len() > REMEMBERED {
            self.0.pop_first();
        }
    }

    /// `None` if it does not reach back so far.
    pub(super) fn includes(&self, epoch: u64, hash: u64) -> Option<bool> {
        let (&oldest, _) = self.0.first_key_value()?;
        (oldest <= epoch).then(|| self.0.get(&epoch) == Some(&hash))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_tells_only_of_the_epochs_that_it_remembers() {
        let mut ancestry = Ancestry::default();
        assert_eq!(ancestry.includes(1, 10), None);
        for epoch in (1..=100).chain([1100]) {
            ancestry.add(epoch, 10 * epoch);
        }
        assert_eq!(ancestry.includes(99, 990), Some(true));
        assert_eq!(ancestry.includes(99, 7), Some(false));
        assert_eq!(ancestry.includes(101, 1010), Some(false));
        assert_eq!(ancestry.includes(2, 20), None);
    }
}
