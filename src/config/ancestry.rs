//! What a config remembers of those that led to it. A proposer learns from it what became of its proposal, and a node
//! that was away whether its copies have stayed its own.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::protocol::NamespaceId;

const REMEMBERED: usize = 64;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ancestry {
    /// The hash of each of the latest ancestors, by its config epoch.
    hashes: BTreeMap<u64, u64>,
    /// With several regions: since which ring, by number, each namespace has had the same replicas in each.
    pub(super) unmoved_since: BTreeMap<NamespaceId, BTreeMap<String, u64>>,
}

impl Ancestry {
    pub fn is_empty(&self) -> bool {
        self.hashes.is_empty() && self.unmoved_since.is_empty()
    }

    pub fn unmoved_since(&self, namespace: NamespaceId, region: &str) -> Option<u64> {
        self.unmoved_since.get(&namespace)?.get(region).copied()
    }

    pub(super) fn add(&mut self, epoch: u64, hash: u64) {
        self.hashes.insert(epoch, hash);
        if self.hashes.len() > REMEMBERED {
            self.hashes.pop_first();
        }
    }

    /// `None` if it does not reach back so far.
    pub(super) fn includes(&self, epoch: u64, hash: u64) -> Option<bool> {
        let (&oldest, _) = self.hashes.first_key_value()?;
        (oldest <= epoch).then(|| self.hashes.get(&epoch) == Some(&hash))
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
