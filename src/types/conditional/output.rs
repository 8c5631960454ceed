//! What a conditional operation hands back to its client.

use crate::protocol::Piece;

/// What an act gives.
#[derive(Default)]
pub(super) struct Yield {
    pub number: Option<i64>,
    pub pieces: Vec<Piece>,
}

impl Yield {
    pub fn number(number: u64) -> Self {
        Self {
            number: Some(number as i64),
            pieces: Vec::new(),
        }
    }
}
