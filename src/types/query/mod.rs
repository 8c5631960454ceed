//! Finding documents by their content.
//!
//! Each replica indexes only its own copies, and any of them may be stale. So an index only *suggests* keys:
//!
//! 1. **Look up.** A quorum of each partition send their entries in a range. An acknowledged write is on one of them
//!    at least, so its key is among these *candidates*.
//! 2. **Check.** Each candidate is read from a quorum, as by a get, and tested against all of the conditions. That drops
//!    those which only a stale replica has suggested.
//!
//! ```text
//!                      replica A    replica B (stale)    candidate for    the check reads
//! tea:1 price          5            9                    5 and 9          5
//! ```
//!
//! A lookup uses one index alone. A map's fields may be fresh on different replicas, so none could test two conditions.
//!
//! A key may have many entries, through arrays, siblings and stale replicas. It has one *rank*, which follows from the
//! document that the check has read, and is returned only there. A cursor is a rank.
//!
//! | File | Job |
//! |---|---|
//! | `plan` | The request, checked against the indexes |
//! | `lookup` | Candidates from one index |
//! | `documents` | Reading them |
//! | `order`, `page`, `shortlist` | Ranks, filling a page, and the best items so far |
//! | `aggregate`, `totals` | Visiting each match once, and adding them up |
//! | `status` | How far the indexes are built, and what they leave out |

mod aggregate;
mod documents;
mod lookup;
mod order;
mod page;
mod plan;
mod shortlist;
mod status;
mod totals;

pub(super) use documents::{Document, Documents, Wanted};
pub use status::index_statuses;

use self::documents::Replicas;
use self::plan::Plan;
use super::scope::Scope;
use crate::Error;
use crate::protocol::{QueryRequest, Response};

/// For an ordinary namespace.
pub async fn query(scope: &Scope<'_>, request: &QueryRequest) -> Result<Response, Error> {
    query_in(&Replicas(scope), request).await
}

pub(super) async fn query_in(
    documents: &dyn Documents,
    request: &QueryRequest,
) -> Result<Response, Error> {
    let plan = Plan::new(documents.scope(), request)?;
    plan.require_ready(documents.scope()).await?;
    match &request.aggregate {
        Some(wanted) => aggregate::run(documents, &plan, wanted)
            .await
            .map(Response::Totals),
        None => page::fill(documents, &plan, request)
            .await
            .map(Response::Page),
    }
}
