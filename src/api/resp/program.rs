//! Sends commands on one key to its proposer, which runs them as one conditional write.

use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::commands::Invocation;
use super::session::Session;
use super::table::{Call, Family};
use super::wire::{MAX_COMMAND, Reply};
use crate::protocol::{
    Block, CasOp, CasRequest, DEFAULT_TIMEOUT, Decision, KeyRequest, MAX_TIMEOUT, Options, Request,
};
use crate::{Code, Error};

/// A long block gets this much more time for each command.
const TIME_PER_STEP: Duration = Duration::from_millis(1);

/// One command of a block. Nodes send these to each other, so no name in them may change.
#[derive(Clone, Serialize, Deserialize)]
pub enum Step {
    Command(Call),
    /// It carries its source, since the proposer may not have the script or library.
    Script(Invocation),
}

impl Step {
    pub fn family(&self) -> Family {
        match self {
            Self::Command(call) => call.command.family,
            Self::Script(_) => Family::Scripts,
        }
    }

    pub fn is_any_of(&self, names: &[&str]) -> bool {
        matches!(self, Self::Command(call) if names.contains(&call.command.name))
    }

    pub fn writes(&self) -> bool {
        match self {
            Self::Command(call) => call.command.writes(),
            Self::Script(invocation) => !invocation.is_read_only,
        }
    }

    fn size(&self) -> usize {
        match self {
            Self::Command(call) => call.args.iter().map(Bytes::len).sum(),
            Self::Script(invocation) => invocation.size(),
        }
    }
}

/// Runs the steps, and returns their replies. There are fewer if the key is a hash or set, or is
/// about to become one: the steps from there on have not run.
pub async fn propose(session: &Session, key: &Bytes, steps: &[Step]) -> Result<Vec<Reply>, Error> {
    if steps.iter().map(Step::size).sum::<usize>() > MAX_COMMAND {
        return Err(Error::new(
            Code::TooLarge,
            "the transaction and its scripts are over the limit of 32 MiB",
        ));
    }
    let program =
        rmp_serde::to_vec(steps).map_err(|cause| Error::new(Code::Internal, cause.to_string()))?;
    // With a token that may only read, the reads are served and each write is refused.
    let may_write = steps.iter().any(Step::writes) && session.may_write();
    let block = Block {
        program: program.into(),
        may_write,
    };

    let timeout = DEFAULT_TIMEOUT + TIME_PER_STEP * steps.len() as u32;
    let request = KeyRequest {
        namespace: session.namespace.clone(),
        key: key.clone(),
        field: None,
        op: CasRequest::lenient(CasOp::Block(block)).into(),
        options: Options {
            timeout: Some(timeout.min(MAX_TIMEOUT)),
            ..Options::default()
        },
    };
    let decision: Decision = session.request(Request::Key(request)).await?;

    let encoded = decision.pieces.first().map_or(&[][..], |only| &only.bytes);
    rmp_serde::from_slice(encoded).map_err(|cause| {
        let detail = format!("the replies were garbled between nodes: {cause}");
        Error::new(Code::Internal, detail).maybe_applied()
    })
}
