//! Takes the writes that their clients may send again: those with an idempotency key or a ticket.

use crate::cluster::require_level_2;
use crate::protocol::{CasTicket, KeyOp, KeyRequest, Response};
use crate::types::{Scope, check_can_repeat, write_once};
use crate::{Code, Error};

/// Runs a write with an idempotency key, in an ordinary namespace.
pub(super) async fn run_once(
    scope: &Scope<'_>,
    request: KeyRequest,
    idempotency_key: String,
) -> Result<Response, Error> {
    require_level_2(
        scope.coordinator().cluster(),
        scope.view(),
        "an idempotency key",
    )
    .await?;
    write_once(scope, request, &idempotency_key).await
}

/// Readies a client's ticket for its namespace. One that cannot be honoured is refused, so that the client
/// sends the write without. A transactional namespace has no ballots of keys, and takes it as an idempotency key.
pub(super) fn admit_ticket(scope: &Scope, request: &mut KeyRequest) -> Result<(), Error> {
    let KeyOp::Conditional(cas) = &mut request.op else {
        return Ok(());
    };
    let Some(ticket) = cas.ticket else {
        return Ok(());
    };
    let idempotency_key = &mut request.options.idempotency_key;
    if idempotency_key.is_some() || !cas.is_write() {
        let detail = "only a write that has no idempotency key takes a ticket";
        return Err(Error::new(Code::BadRequest, detail));
    }
    if scope.namespace().transactions {
        cas.ticket = None;
        *idempotency_key = Some(format!("ticket {:x} {:x}", ticket.id, ticket.earliest.0));
        return Ok(());
    }
    if scope.view().level.is_first() || check_can_repeat(scope, request).is_err() {
        return Err(refusal_of(ticket));
    }
    Ok(())
}

fn refusal_of(ticket: CasTicket) -> Error {
    if ticket.resent_after.is_none() {
        return Error::new(Code::WindowMissed, "the namespace takes no tickets");
    }
    let detail = "the answer to the write was lost, and this node cannot tell what became of it";
    Error::new(Code::Unavailable, detail).maybe_applied()
}
