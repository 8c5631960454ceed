//! Many gets, puts and deletes in one request.

use bytes::Bytes;

use super::Client;
use crate::protocol::{BatchOp, KeyOp, Outcome, Request, Response};
use crate::{Context, Error, Read, Value, Written};

/// Up to 10,000 operations, for [`Client::batch`]. Those on one key run in their order.
#[derive(Clone, Debug, Default)]
pub struct Batch(Vec<BatchOp>);

/// The answer to one operation of a [`Batch`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Answer {
    /// The answer to a get.
    Read(Read),
    /// The answer to a put or delete.
    Written(Written),
}

impl Batch {
    /// An empty batch.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a [`Client::get`].
    pub fn get(&mut self, key: impl AsRef<[u8]>) -> &mut Self {
        self.push(key.as_ref(), KeyOp::Get)
    }

    /// Adds a [`Client::put`].
    pub fn put(
        &mut self,
        key: impl AsRef<[u8]>,
        value: impl Into<Value>,
        context: Option<Context>,
    ) -> &mut Self {
        let op = KeyOp::Put {
            value: value.into(),
            context,
        };
        self.push(key.as_ref(), op)
    }

    /// Adds a [`Client::delete`].
    pub fn delete(&mut self, key: impl AsRef<[u8]>, context: Option<Context>) -> &mut Self {
        self.push(key.as_ref(), KeyOp::Delete { context })
    }

    fn push(&mut self, key: &[u8], op: KeyOp) -> &mut Self {
        self.0.push(BatchOp {
            key: Bytes::copy_from_slice(key),
            op,
            ttl: None,
        });
        self
    }
}

impl Client {
    /// Runs a batch, and returns one result for each operation. It is no transaction: some may fail
    /// while others succeed.
    pub async fn batch(&self, batch: &Batch) -> Result<Vec<Result<Answer, Error>>, Error> {
        let (namespace, options) = self.scope();
        let request = Request::Batch {
            namespace,
            ops: batch.0.clone(),
            options,
        };
        let outcomes: Vec<Outcome> = self.ask(request).await?;

        let answer = |outcome: Outcome| match outcome.into_result()? {
            Response::Read(read) => Ok(Answer::Read(read)),
            response => response.try_into().map(Answer::Written),
        };
        Ok(outcomes.into_iter().map(answer).collect())
    }
}
