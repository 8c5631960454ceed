//! The language of runs. A user writes a script as a scenario file, and a seed draws one, so whatever
//! a seed finds can be cut down, saved and played again.

mod parse;
mod step;
#[cfg(test)]
mod tests;
mod words;

use ringkv::internal::Tuning;

pub use step::{
    Ask, Comparison, Expectation, Fault, Load, Measure, Nodes, RingChange, Settings, Step, Verb,
    Wanted,
};

#[derive(Clone, Debug)]
pub struct Script {
    /// The line that gave the shape.
    pub head: String,
    pub shape: Shape,
    /// With every `repeat` written out.
    pub lines: Vec<Line>,
}

#[derive(Clone, Debug)]
pub struct Line {
    pub number: usize,
    pub text: String,
    pub step: Step,
}

/// The cluster as it is before the first step. Its nodes are named `n1`, `n2` and so on.
#[derive(Clone, Debug)]
pub struct Shape {
    pub nodes: usize,
    pub replicas: u8,
    pub partitions: u32,
    /// The nodes are dealt into this many zones, `z1` first.
    pub zones: usize,
    /// All nodes start alike, with `--bootstrap-expect`. Otherwise `n1` founds and the others join.
    pub bootstrap: bool,
    pub tuning: Tuning,
    /// Decides all that the script leaves to chance.
    pub seed: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {reason}")]
pub struct ScriptError {
    pub line: usize,
    pub reason: String,
}

impl Script {
    /// The same steps, with other luck.
    pub fn with_seed(&self, seed: u64) -> Self {
        let words: Vec<_> = self
            .head
            .split_whitespace()
            .filter(|word| !word.starts_with("seed="))
            .collect();
        let head = format!("{} seed={seed}", words.join(" "));
        Self {
            head,
            shape: Shape {
                seed,
                ..self.shape.clone()
            },
            lines: self.lines.clone(),
        }
    }
}
