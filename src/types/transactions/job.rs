//! A request as its sequencer gets it, and what that replies.

use std::fmt::Display;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::tickets::Ticket;
use crate::protocol::{NamespaceId, Outcome, Request};
use crate::version::{Address, Kind};
use crate::{Code, Error};

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Job {
    pub namespace: NamespaceId,
    pub request: Request,
    /// A read has none.
    pub ticket: Option<Ticket>,
    /// Whether an earlier send may be under way, or have been applied. Then even an answer that changes
    /// nothing is recorded, or that send could still be applied after it.
    pub is_resent: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Verdict {
    /// It holds for all sends of the ticket.
    Answered(Outcome),
    /// The ticket is too old to be told from one that was applied, and this was its only send.
    Forgotten { safe_stamp: u64 },
}

impl Job {
    /// The records that it is sure to read.
    pub fn addresses(&self) -> Vec<Address> {
        let head = |key: &Bytes| Address::head(key);
        let mut addresses = match &self.request {
            Request::Key(request) => vec![head(&request.key)],
            Request::Batch { ops, .. } => ops.iter().map(|it| head(&it.key)).collect(),
            Request::Transaction(transaction) => transaction.keys().map(head).collect(),
            _ => Vec::new(),
        };
        addresses.extend(self.idempotency_address());
        addresses.sort_unstable();
        addresses.dedup();
        addresses
    }

    /// Where the answer is kept, if the request is a write with an idempotency key.
    pub fn idempotency_address(&self) -> Option<Address> {
        let key = self.request.options()?.idempotency_key.as_ref()?;
        let address = Address::prefix(Kind::Answer, key.as_bytes());
        self.request.is_write().then_some(address)
    }
}

/// By name, since requests and responses leave out the fields that they do not use.
pub(super) fn encode(message: &impl Serialize) -> Result<Bytes, Error> {
    Ok(rmp_serde::to_vec_named(message).map_err(garbled)?.into())
}

pub(super) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Error> {
    rmp_serde::from_slice(bytes).map_err(|cause| garbled(cause).maybe_applied())
}

pub(super) fn garbled(cause: impl Display) -> Error {
    Error::new(
        Code::Internal,
        format!("a transaction was garbled: {cause}"),
    )
}
