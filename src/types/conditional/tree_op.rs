//! Hands an operation to the list, sorted set or stream that it is for.

use super::effect::Output;
use super::tree::Trees;
use super::{lists, sorted, streams};
use crate::Error;
use crate::protocol::CasOp;

/// Any other operation does nothing.
pub(in crate::types) async fn apply_to_trees(
    op: &CasOp,
    trees: &mut Trees<'_>,
) -> Result<Output, Error> {
    match op {
        CasOp::List(op) => lists::apply(op, trees).await,
        CasOp::Sorted(op) => sorted::apply(op, trees).await,
        CasOp::Stream(op) => streams::apply(op, trees).await,
        _ => Ok(Output::default()),
    }
}
