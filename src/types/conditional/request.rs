//! A CAS request as its proposer gets it.

use serde::{Deserialize, Serialize, Serializer};

use crate::env::{Env, Mark};
use crate::protocol::{CasOp, CasRequest, ListOp, NamespaceId, SortedOp, Ttl};
use crate::version::{Address, Header};
use crate::{Code, Error};

/// A CAS request, with all that a proposer on any node must know to apply it.
///
/// It is sent between nodes by position, so the order of its fields is fixed.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct ForwardedCas {
    pub namespace: NamespaceId,
    /// The record to change: a head, or an element.
    pub address: Address,
    pub request: CasRequest,
    #[serde(serialize_with = "ttl_as_text")]
    pub ttl: Option<Ttl>,
    pub generations: Generations,
}

/// For an element, the generations of its collection. Both are zero for a head. Only a proposer of
/// release 1 goes by those in a request.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Generations {
    /// Versions of earlier generations have expired with their collection.
    pub oldest: u32,
    /// The generation in which to write.
    pub current: u32,
}

impl ForwardedCas {
    /// Another request on the same record.
    pub fn with_request(&self, request: CasRequest, ttl: Option<Ttl>) -> Self {
        Self {
            address: self.address.clone(),
            request,
            ttl,
            ..*self
        }
    }
}

impl Generations {
    pub fn of(header: &Header) -> Self {
        Self {
            oldest: header.oldest_generation,
            current: header.generation,
        }
    }
}

/// `Ttl::Forever` would be written as nil, and so be read as no `ttl` at all. Every release reads
/// the text `none` as `Ttl::Forever`.
fn ttl_as_text<S: Serializer>(ttl: &Option<Ttl>, serializer: S) -> Result<S::Ok, S::Error> {
    ttl.map(|ttl| ttl.to_string()).serialize(serializer)
}

/// Whether the request is an operation on a list or sorted set.
pub(super) fn is_tree_op(request: &CasRequest) -> bool {
    matches!(request.op, CasOp::List(_) | CasOp::Sorted(_))
}

/// Whether the request stores anything new, and so is refused when disks are full.
pub(super) fn adds_data(request: &CasRequest) -> bool {
    match &request.op {
        CasOp::Put(_) | CasOp::Add { .. } | CasOp::Append(_) => true,
        CasOp::Read
        | CasOp::Delete(_)
        | CasOp::Touch(..)
        | CasOp::DropExpired(_)
        | CasOp::DropDefaultExpiry => false,
        // The requests of its commands decide, once it has run.
        CasOp::Block(_) => false,
        CasOp::List(op) => {
            matches!(
                op,
                ListOp::Push { .. } | ListOp::Set { .. } | ListOp::Insert { .. }
            )
        }
        CasOp::Sorted(op) => matches!(op, SortedOp::Add { .. } | SortedOp::Increment { .. }),
    }
}

/// The error for such a request.
pub(super) fn no_room(env: &Env) -> Error {
    env.mark(Mark::ProposalLackedRoom);
    Error::new(
        Code::DiskFull,
        "the disk is full on too many of the key's replicas",
    )
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::pinned::{Samples, native};
    use crate::quic::Style;

    #[test]
    fn forwarded_requests_keep_their_bytes() {
        let mut samples = Samples::new(Style::Positional);
        let cas = ForwardedCas {
            namespace: NamespaceId(3),
            address: Address::head(b"cart"),
            request: native::step(),
            ttl: Some(Ttl::For(Duration::from_secs(90))),
            generations: Generations {
                oldest: 4,
                current: 5,
            },
        };
        samples.value("forwarded", &cas);
        samples.value("decided", &native::decision());
        native::add_conditional_operations(&mut samples);
        samples.assert_as_in_release_1("peer-conditional");
    }
}
