//! Sends commands to where they run as one write: their key's proposer, or their namespace's sequencer.

use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::commands::{Invocation, pubsub};
use super::key_spec::named_keys;
use super::postponed::Postponed;
use super::session::Session;
use super::table::{Call, Family, Handler};
use super::wire::{MAX_COMMAND, Outcome, Reply};
use crate::protocol::{
    Block, CasOp, CasRequest, DEFAULT_TIMEOUT, Decision, Guard, KeyRequest, MAX_TIMEOUT, Options,
    Request, Transacted, Transaction,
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
    /// Looks up the code of a script or function.
    pub fn of(session: &Session, call: Call) -> Outcome<Self> {
        match call.command.handler {
            Handler::Script(look_up) => look_up(session, call.args).map(Self::Script),
            _ => Ok(Self::Command(call)),
        }
    }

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

    fn keys(&self) -> Vec<Bytes> {
        match self {
            Self::Command(call) => named_keys(call).unwrap_or_default(),
            Self::Script(invocation) => invocation.keys.clone(),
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
    let request = KeyRequest {
        namespace: session.namespace.clone(),
        key: key.clone(),
        field: None,
        op: CasRequest::lenient(CasOp::Block(block_of(session, steps)?)).into(),
        options: options_for(steps),
    };
    let decision: Decision = session.request(Request::Key(request)).await?;
    decode_replies(decision.pieces.first().map_or(&[], |only| &only.bytes))
}

/// Whether the command is one transaction, in a namespace that has them. A flush is a change of the cluster
/// config, and a copy to another database is several.
pub fn is_for_sequencer(call: &Call) -> bool {
    let is_db = |word: &Bytes| word.eq_ignore_ascii_case(b"DB");
    match call.command.name {
        "flushdb" | "flushall" => false,
        "copy" => !call.args.iter().skip(2).any(is_db),
        _ => call.command.is_on_data(),
    }
}

/// Whether the command can be a part of a transaction. There, a flush deletes one key after another.
pub fn fits_in_transaction(call: &Call) -> bool {
    is_for_sequencer(call) || call.command.name == "flushdb"
}

/// Runs the steps as one transaction, and returns their replies. `None` if a guard does not hold.
pub async fn transact(
    session: &Session,
    steps: &[Step],
    guards: Vec<Guard>,
) -> Result<Option<Vec<Reply>>, Error> {
    let transaction = Transaction {
        namespace: session.namespace.clone(),
        guards,
        block: Some(block_of(session, steps)?),
        block_keys: steps.iter().flat_map(Step::keys).collect(),
        options: options_for(steps),
        ..Transaction::default()
    };
    let request = Request::Transaction(Box::new(transaction));
    let Transacted { replies, .. } = session.request(request).await?;
    let Some(mut replies) = replies.as_deref().map(decode_replies).transpose()? else {
        return Ok(None);
    };
    // What its scripts have published follows the replies. A message may be lost, so no failure is the client's.
    let messages = replies.split_off(steps.len().min(replies.len()));
    for publish in messages.into_iter().filter_map(Postponed::command_of) {
        let _ = pubsub::publish(session, publish).await;
    }
    Ok(Some(replies))
}

fn block_of(session: &Session, steps: &[Step]) -> Result<Block, Error> {
    if steps.iter().map(Step::size).sum::<usize>() > MAX_COMMAND {
        return Err(Error::new(
            Code::TooLarge,
            "the transaction and its scripts are over the limit of 32 MiB",
        ));
    }
    let program =
        rmp_serde::to_vec(steps).map_err(|cause| Error::new(Code::Internal, cause.to_string()))?;
    Ok(Block {
        program: program.into(),
        // With a token that may only read, the reads are served and each write is refused.
        may_write: steps.iter().any(Step::writes) && session.may_write(),
        limits: None,
    })
}

fn options_for(steps: &[Step]) -> Options {
    let timeout = DEFAULT_TIMEOUT + TIME_PER_STEP * steps.len() as u32;
    Options {
        timeout: Some(timeout.min(MAX_TIMEOUT)),
        ..Options::default()
    }
}

fn decode_replies(encoded: &[u8]) -> Result<Vec<Reply>, Error> {
    rmp_serde::from_slice(encoded).map_err(|cause| {
        let detail = format!("the replies were garbled between nodes: {cause}");
        Error::new(Code::Internal, detail).maybe_applied()
    })
}
