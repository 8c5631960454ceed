//! Runs a command on streams in an ordinary namespace. It makes several requests, and so is a block on each stream.

use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::commands::streams::{StreamRead, read::reply_of};
use super::effects;
use super::key_spec::{Keys, named_keys};
use super::program::{self, Step};
use super::session::Session;
use super::table::{self, Call, Handler};
use super::wire::{Fault, Outcome, Reply};
use crate::protocol::{KeyRequest, Response};
use crate::types::KeyView;
use crate::{Code, Error};

/// Stands for a key that is no stream.
struct OtherType;

pub async fn run(session: &Session, call: Call) -> Outcome {
    if named_keys(&call).is_none_or(|keys| keys.len() < 2) {
        return run_as_block(session, call).await;
    }
    effects::reported(read_each(session, StreamRead::parse(call.args)?)).await
}

async fn read_each(session: &Session, read: StreamRead) -> Outcome {
    read.check(session).await?;
    let mut found = Vec::new();
    for of_one in read.split() {
        if let Reply::NestedMap(more) = run_as_block(session, table::parse(of_one.words())?).await?
        {
            found.extend(more);
        }
    }
    Ok(reply_of(found))
}

async fn run_as_block(session: &Session, call: Call) -> Outcome {
    if let Keys::One(key) = Keys::of(&call) {
        match program::propose(session, &key, &[Step::Command(call.clone())])
            .await?
            .pop()
        {
            Some(Reply::Error(fault)) => return Err(fault),
            Some(reply) => return Ok(reply),
            None => {}
        }
    }
    // It is malformed, or its key is a hash or set. Its handler knows which error Redis gives first.
    let Handler::Data(handler) = call.command.handler else {
        return Err(Fault::WRONG_TYPE);
    };
    handler(&session.fork().with_view(Arc::new(OtherType)), call.args).await
}

impl KeyView for OtherType {
    fn answer(&self, _: KeyRequest) -> BoxFuture<'_, Result<Response, Error>> {
        Box::pin(async { Err(Error::new(Code::WrongType, "the key is no stream")) })
    }
}
