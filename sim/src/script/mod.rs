//! The language of runs. A user writes a script as a scenario file, and a seed draws one. So
//! whatever a seed finds can be cut down, saved and played again.
//!
//! ```text
//! cluster nodes=3
//! crash n1
//! put k v via n2
//! get k via n3 -> v
//! ```
//!
//! `step` has what a line can say, and docs/simulator.md the words for it. `parse` reads a script:
//! it has `repeat` expand the loops, `words` take each line apart, and `arguments` read the parts
//! that name no node.

mod arguments;
mod collections;
mod parse;
mod redis;
mod repeat;
mod step;
#[cfg(test)]
mod tests;
mod words;

pub use step::{
    Comparison, Expectation, ExpectedOutcome, Fault, IndexChange, Joiner, KeyRole, Load, Measure,
    Nodes, Pipeline, Replicas, RingChange, ScriptedRequest, Step, TokenChange, Verb,
};

use crate::world::ClusterShape;

/// A cluster, and the steps to play on it.
#[derive(Clone, Debug)]
pub struct Script {
    /// The text of the `cluster` line.
    pub head: String,
    pub shape: ClusterShape,
    /// The steps, with every `repeat` expanded.
    pub lines: Vec<Line>,
}

/// One step, with its line number and text in the source.
#[derive(Clone, Debug)]
pub struct Line {
    pub number: usize,
    pub text: String,
    pub step: Step,
}

/// A mistake in the text of a script.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {reason}")]
pub struct ScriptError {
    pub line: usize,
    pub reason: String,
}

impl ScriptError {
    /// Turns a reason into an error at this line.
    fn at(line: usize) -> impl Fn(String) -> Self {
        move |reason| Self { line, reason }
    }
}

impl Script {
    /// The same steps with another seed, and so with other timings.
    pub fn with_seed(&self, seed: u64) -> Self {
        let words: Vec<_> = self
            .head
            .split_whitespace()
            .filter(|word| !word.starts_with("seed="))
            .collect();
        let head = format!("{} seed={seed}", words.join(" "));
        Self {
            head,
            shape: ClusterShape {
                seed,
                ..self.shape.clone()
            },
            lines: self.lines.clone(),
        }
    }
}
