//! A client that remembers what it wrote and what was acknowledged, and so what the node must hold.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::node::Node;

pub const MAX_VALUE: usize = 16 << 20;

/// `None` for a key that is absent.
type State = Option<&'static [u8]>;

/// Every value is a slice of this, so that remembering one costs nothing.
static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut noise = vec![0; 2 * MAX_VALUE];
    StdRng::seed_from_u64(0).fill(&mut noise[..]);
    noise
});

pub struct Client {
    name: usize,
    pub rng: StdRng,
    /// The states that each key may be in: first the last acknowledged one, and then those of later
    /// writes that were not acknowledged.
    allowed: BTreeMap<String, Vec<State>>,
}

impl Client {
    /// Clients of different names share no key.
    pub fn new(name: usize) -> Self {
        Self {
            name,
            rng: StdRng::seed_from_u64(name as u64),
            allowed: BTreeMap::new(),
        }
    }

    /// Puts a new value of this length, or deletes the key. Returns the status, unless no answer came.
    pub fn write(&mut self, node: &Node, key: usize, length: Option<usize>) -> Option<u16> {
        let key = format!("{}-{key}", self.name);
        let state = length.map(|length| &NOISE[self.rng.random_range(0..MAX_VALUE)..][..length]);
        let status = node.write(&key, state);
        let allowed = self.allowed.entry(key).or_insert_with(|| vec![None]);
        if status == Some(204) {
            allowed.clear();
        }
        allowed.push(state);
        status
    }

    /// Reads every key. What a read has shown must stay from then on.
    pub fn check(&mut self, node: &Node) -> Result<(), String> {
        for (key, allowed) in &mut self.allowed {
            let found = node.read(key)?;
            let Some(&state) = allowed.iter().find(|state| **state == found.as_deref()) else {
                let found = found.map(|value| value.len());
                let acknowledged = allowed[0].map(<[u8]>::len);
                return Err(format!(
                    "{key} lost its value of length {acknowledged:?}, and has {found:?}"
                ));
            };
            *allowed = vec![state];
        }
        Ok(())
    }
}
