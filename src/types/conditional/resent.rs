//! Settles the earlier sends of a write whose ticket says that it was resent. `protocol::resend` has the idea.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::propose::propose;
use super::queue::CasOutcome;
use super::request::ForwardedCas;
use crate::config::Shard;
use crate::coordinator::{Trace, Traced};
use crate::env::{Bug, Mark};
use crate::protocol::{CasOp, CasRequest, CasTicket, Decision, WallTime};
use crate::types::keyspace::Keyspace;
use crate::{Code, Error};

/// The wait for this node's ballots to catch up with the sender's time.
const CATCH_UP_PAUSE: Duration = Duration::from_millis(20);

/// Has this node propose the request, unless an earlier send of it was applied.
pub(super) async fn propose_once(
    keyspace: &Arc<Keyspace>,
    shard: Shard,
    cas: ForwardedCas,
    deadline: Instant,
) -> CasOutcome {
    if let Some(ticket) = cas.request.ticket
        && let Some(end) = ticket.resent_after
        && !keyspace.env().planted(Bug::ForgetTicket)
    {
        let settled = async {
            let revision = close_windows(keyspace, shard, &cas, end, deadline).await?;
            find_answer(keyspace, shard, &cas, ticket, revision, deadline).await
        };
        if let Some(decision) = Box::pin(settled).await.map_err(Error::maybe_applied)? {
            return Ok(decision);
        }
    }
    propose(keyspace, shard, cas, deadline).await
}

/// Has a read decided under a ballot above `end`, and returns the revision that it found. A proposal from a
/// lower ballot has then been chosen, or never will be.
async fn close_windows(
    keyspace: &Arc<Keyspace>,
    shard: Shard,
    cas: &ForwardedCas,
    end: WallTime,
    deadline: Instant,
) -> Result<u64, Error> {
    let above_end = CasTicket {
        id: 0,
        earliest: WallTime(end.0.saturating_add(1)),
        latest: WallTime(u64::MAX),
        resent_after: None,
    };
    let read = CasRequest {
        ticket: Some(above_end),
        ..CasRequest::lenient(CasOp::Read)
    };
    loop {
        let read = cas.with_request(read.clone(), None);
        match propose(keyspace, shard, read, deadline).await {
            Err(error) if error.code == Code::WindowMissed => {}
            read => return read.map(|decision| decision.revision),
        }
        let again = keyspace.env().now() + CATCH_UP_PAUSE;
        if again >= deadline {
            return Err(cannot_tell());
        }
        sleep_until(again).await;
    }
}

/// `None` if no proposal up to `revision` has applied the ticket.
async fn find_answer(
    keyspace: &Keyspace,
    shard: Shard,
    cas: &ForwardedCas,
    ticket: CasTicket,
    revision: u64,
    deadline: Instant,
) -> Result<Option<Decision>, Error> {
    let trace = Trace {
        shard,
        address: &cas.address,
        from: revision,
        down_to: ticket.earliest.0.saturating_sub(1),
        ticket: Some(ticket.id),
    };
    let env = keyspace.env();
    match keyspace.coordinator().trace(&trace, deadline).await {
        Some(Traced::Reached(_)) => {
            env.mark(Mark::TicketProvedUnused);
            Ok(None)
        }
        Some(Traced::Answer(answer)) => {
            env.mark(Mark::TicketTraced);
            let too_large = |_| {
                let detail = "the write was applied, and its answer was too large to keep";
                Error::new(Code::Unavailable, detail)
            };
            rmp_serde::from_slice(&answer).map(Some).map_err(too_large)
        }
        None => Err(cannot_tell()),
    }
}

fn cannot_tell() -> Error {
    let detail = "the answer to the write was lost, and the replicas cannot tell what became of it";
    Error::new(Code::Unavailable, detail)
}
