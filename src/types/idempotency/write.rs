//! The entry point of a write with an idempotency key, in an ordinary namespace.
//!
//! Its answer must be chosen in the round that applies it, so it lies beside its own key's records. To refuse the
//! idempotency key to a request on any other key, a *reservation* is written first, placed by that idempotency key.

use super::answer::{Fingerprint, check_key, hash, key_reused, unswept};
use crate::protocol::{CasOp, CasRequest, KeyOp, KeyRequest, Request, Response, Type};
use crate::replica::ANSWER_TTL;
use crate::transport::ReadMode;
use crate::types::conditional::{Conditional, Idempotency, adds_data, enters_history};
use crate::types::key::Key;
use crate::types::scope::Scope;
use crate::version::{Action, CausalContext, Edit, Expiry, Kind, Payload};
use crate::{Applied, Code, Error};

/// Applies the write, unless `idempotency_key` has an answer. The cluster must be at level 2.
pub async fn write_once(
    scope: &Scope<'_>,
    request: KeyRequest,
    idempotency_key: &str,
) -> Result<Response, Error> {
    check_key(idempotency_key)?;
    check_can_repeat(scope, &request)?;
    let key = Key::new(scope, &request.key)?;
    let fingerprint = Fingerprint::of(&Request::Key(request.clone()));
    let increment = CasRequest::new(CasOp::Add { by: 0, min: None });
    let cas = match &request.op {
        KeyOp::Conditional(cas) => cas,
        _ => &increment,
    };
    // A malformed request must not use up the idempotency key.
    Conditional::new(&key).check(cas)?;
    match reserve(scope, idempotency_key, &fingerprint).await {
        // A pop or a delete must go on when disks are full, and is applied once even so.
        Err(error) if error.code == Code::DiskFull && !adds_data(cas) => {}
        reserved => reserved?,
    }

    let KeyRequest { field, op, .. } = request;
    let ttl = request.options.ttl;
    let name = hash(idempotency_key.as_bytes());
    let idempotency = Idempotency {
        answer: key.prefix(Kind::Answer).join(&name),
        fingerprint,
    };
    let conditional = Conditional::once(&key, idempotency);
    match (op, field) {
        (KeyOp::Add { by }, None) => conditional.count(by, ttl).await.map(Response::Count),
        (KeyOp::Conditional(cas), None) => {
            conditional.apply(*cas, ttl).await.map(Response::Decision)
        }
        (KeyOp::Conditional(cas), Some(field)) => {
            let decision = conditional.apply_to_element(Type::Map, &field, *cas, ttl);
            decision.await.map(Response::Decision)
        }
        _ => Err(Error::new(Code::BadRequest, "a counter takes no field")),
    }
}

/// Fails unless a repeat of the write, through another node, can be given its first answer.
pub fn check_can_repeat(scope: &Scope, request: &KeyRequest) -> Result<(), Error> {
    scope.require_disk("idempotency keys")?;
    let op = match &request.op {
        KeyOp::Add { .. } => return Ok(()),
        KeyOp::Conditional(cas) if !cas.is_block() => &cas.op,
        _ => {
            return Err(Error::needs_transactions(
                "an idempotency key on other than a conditional write, list, sorted set or counter",
            ));
        }
    };
    // The history is written after the decision, by the node that the client has called. A repeat could not
    // tell whether that was done, nor whether a delete has come since.
    if enters_history(op) && scope.keeps_history() {
        let detail = "a write that enters a `history` cannot have an idempotency key";
        return Err(Error::new(Code::Unsupported, detail));
    }
    Ok(())
}

/// Fails if the idempotency key is reserved for other requests only. Two that race may both get it.
async fn reserve(
    scope: &Scope<'_>,
    idempotency_key: &str,
    fingerprint: &Fingerprint,
) -> Result<(), Error> {
    if !scope.now().is_known() {
        return Err(Error::time_unknown());
    }
    let scope = Scope::internal(scope.keyspace(), scope.namespace().id, scope.deadline())?;
    let key = Key::new(&scope, idempotency_key.as_bytes())?;
    let address = key.prefix(Kind::Answer);
    let mut page = key
        .read_points(vec![address.clone()], ReadMode::Values)
        .await?;

    let reserved = page.take(&address);
    if unswept(&reserved).any(|it| it.payload.bytes == fingerprint.0) {
        return Ok(());
    }
    if unswept(&reserved).next().is_some() {
        return Err(key_reused());
    }
    let until = scope.now().max(page.clock).plus(ANSWER_TTL);
    let payload = Payload::value(fingerprint.0.clone(), None);
    let put = Action::Put(payload, Expiry::until(Some(until)));
    let edit = Edit::new(address, CausalContext::all_of(&reserved), put);
    let written = key.write(vec![edit], None, &page.responsive).await;
    // A reservation is no part of the client's data.
    written.map(drop).map_err(|error| Error {
        applied: Applied::No,
        ..error
    })
}
