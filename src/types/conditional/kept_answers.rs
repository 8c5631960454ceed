//! The answers to the idempotency keys of one batch: those from earlier rounds, and those that it adds.
//!
//! A new answer is a record of the batch's proposal. So a later round finds it on a majority, as it does the
//! nodes of a tree. Even a request that changes nothing leaves one, or a send that was held up could be
//! applied after its client was told that the condition does not hold.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::queue::{Caller, CasOutcome};
use super::request::Idempotency;
use crate::env::{Bug, Env};
use crate::protocol::{Outcome, WallTime};
use crate::replica::ANSWER_TTL;
use crate::transport::ReadMode;
use crate::types::idempotency::answer::unswept;
use crate::types::key::Key;
use crate::version::{Address, DeletesSeen, Expiry, GcEpoch, Payload, Record, Records};
use crate::{Code, Error};

/// Once a batch has added this many bytes of answers, its later requests with idempotency keys are refused.
const MAX_NEW_BYTES: usize = 32 << 20;

#[derive(Default)]
pub(super) struct KeptAnswers {
    known: BTreeMap<Address, Bytes>,
    new: Records,
    new_bytes: usize,
    now: WallTime,
}

impl KeptAnswers {
    /// The round must be prepared. It reads nothing unless a request has an idempotency key.
    pub async fn read(key: &Key<'_>, callers: &[Caller]) -> Result<Self, Error> {
        let keyed = callers.iter().filter_map(|it| it.cas.idempotency());
        let addresses = Vec::from_iter(keyed.map(|it| it.answer.clone()));
        let mut answers = Self::default();
        if addresses.is_empty() {
            return Ok(answers);
        }
        let page = Box::pin(key.read_points(addresses, ReadMode::Values)).await?;
        answers.now = key.scope().now().max(page.clock);
        for (address, record) in page.records {
            if let Some(kept) = unswept(&record).next() {
                answers.known.insert(address, kept.payload.decompressed()?);
            }
        }
        Ok(answers)
    }

    /// What the request is told without being applied. `None` if it is new, and its answer can be kept.
    pub fn recall(&self, env: &Env, idempotency: &Idempotency) -> Option<CasOutcome> {
        let kept = self.known.get(&idempotency.answer).cloned();
        match idempotency.fingerprint.recall(env, kept) {
            Ok(Some(outcome)) => Some(outcome.into_result()),
            Err(error) => Some(Err(error)),
            Ok(None) if !self.now.is_known() => Some(Err(Error::time_unknown())),
            Ok(None) if self.new_bytes > MAX_NEW_BYTES => {
                let detail = "too many large answers wait for this key";
                Some(Err(Error::new(Code::Overloaded, detail)))
            }
            Ok(None) => None,
        }
    }

    /// Keeps the outcome of the request that had this `revision`, unless it is a failure that a repeat may not meet.
    pub fn keep(
        &mut self,
        env: &Env,
        idempotency: &Idempotency,
        outcome: &CasOutcome,
        revision: u64,
        gc_epoch: GcEpoch,
    ) {
        let is_kept = match outcome {
            Ok(decision) => decision.met || !env.planted(Bug::ForgetUnmetCondition),
            Err(error) => !error.code.is_failure(),
        };
        if !is_kept {
            return;
        }
        let Idempotency {
            answer,
            fingerprint,
        } = idempotency;
        let bytes = fingerprint.keep(&Outcome::from(outcome.clone()));
        self.new_bytes += bytes.len();
        self.known.insert(answer.clone(), bytes.clone());

        let expiry = Expiry::until(Some(self.now.plus(ANSWER_TTL)));
        let mut record = Record::default();
        let content = (Payload::value(bytes, None), expiry);
        record.decide(revision, Some(content), gc_epoch);
        record.set_deletes_seen(DeletesSeen::EVERY_FLUSH);
        self.new.push((answer.clone(), record));
    }

    pub fn into_new_records(self) -> Records {
        self.new
    }
}
