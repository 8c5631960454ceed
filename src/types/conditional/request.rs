//! A CAS request as its proposer gets it.

use serde::{Deserialize, Serialize, Serializer};

use crate::env::{Env, Mark};
use crate::protocol::{CasOp, CasRequest, Condition, ListOp, NamespaceId, SortedOp, Ttl, Type};
use crate::types::idempotency::answer::Fingerprint;
use crate::version::{Address, Header, Role};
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
    /// Level 1 has only `None`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub keyed: Option<Box<Keyed>>,
}

/// What comes with a request that has an idempotency key.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Keyed {
    pub idempotency: Idempotency,
    /// Whether its `Add` is to a counter, and not to a value.
    pub is_on_counter: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(in crate::types) struct Idempotency {
    /// Where the answer is kept, among the records of the request's key.
    pub answer: Address,
    pub fingerprint: Fingerprint,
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
    /// A request with no `ttl`, for a proposer that reads the generations itself.
    pub fn new(namespace: NamespaceId, address: Address, request: CasRequest) -> Self {
        Self {
            namespace,
            address,
            request,
            ttl: None,
            generations: Generations::default(),
            keyed: None,
        }
    }

    pub fn idempotency(&self) -> Option<&Idempotency> {
        self.keyed.as_ref().map(|keyed| &keyed.idempotency)
    }

    pub fn is_on_counter(&self) -> bool {
        self.keyed.as_ref().is_some_and(|keyed| keyed.is_on_counter)
    }

    /// Another request on the same record.
    pub fn with_request(&self, request: CasRequest, ttl: Option<Ttl>) -> Self {
        Self {
            address: self.address.clone(),
            request,
            ttl,
            keyed: None,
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

/// The role of the versions that the operation is meant for.
pub(in crate::types) fn wanted_role(request: &CasRequest) -> Result<Role, Error> {
    match request.op {
        CasOp::Read
        | CasOp::Put(_)
        | CasOp::Add { .. }
        | CasOp::Append(_)
        | CasOp::Merge(_)
        | CasOp::Modify(_)
        | CasOp::DropDefaultExpiry => Ok(Role::Value),
        CasOp::List(_) | CasOp::DropExpired(_) => Ok(Role::List),
        CasOp::Sorted(_) => Ok(Role::SortedSet),
        CasOp::Stream(_) => Ok(Role::Stream),
        CasOp::Block(_) => Err(Error::new(Code::BadRequest, "a block cannot run here")),
        CasOp::Delete(of) | CasOp::Touch(of, _) => match of {
            Type::Value | Type::List | Type::SortedSet | Type::Stream => Ok(of.role()),
            Type::Map | Type::Set | Type::Counter | Type::Other => Err(Error::new(
                Code::BadRequest,
                "only a value, a list or a sorted set is written conditionally",
            )),
        },
    }
}

/// As in Redis, these work on a key of any type, unless they are to return its value.
pub(in crate::types) fn accepts_any_type(request: &CasRequest) -> bool {
    let is_generic = matches!(
        request.op,
        CasOp::Read | CasOp::Put(_) | CasOp::Delete(_) | CasOp::Touch(..)
    );
    is_generic && request.lenient && !request.return_previous
}

/// Whether the operation makes a new value of the old one.
pub(super) fn is_in_place(op: &CasOp) -> bool {
    matches!(
        op,
        CasOp::Add { .. } | CasOp::Append(_) | CasOp::Merge(_) | CasOp::Modify(_)
    )
}

/// Whether a put's `ttl` only gives back the expiry that its conditions name. It then keeps that as a change in place
/// does, so that a namespace's default stays a default.
pub(in crate::types) fn keeps_expiry(request: &CasRequest, ttl: Option<Ttl>) -> bool {
    match ttl {
        Some(Ttl::Until(time)) => request
            .conditions
            .contains(&Condition::Expires(Some(time.into()))),
        _ => false,
    }
}

/// Whether the request is an operation on a list, sorted set or stream.
pub(in crate::types) fn is_tree_op(request: &CasRequest) -> bool {
    matches!(
        request.op,
        CasOp::List(_) | CasOp::Sorted(_) | CasOp::Stream(_)
    )
}

/// Whether the write changes a plain value, and so its history if the namespace keeps one.
pub(in crate::types) fn enters_history(op: &CasOp) -> bool {
    matches!(
        op,
        CasOp::Put(_)
            | CasOp::Delete(Type::Value)
            | CasOp::Add { .. }
            | CasOp::Append(_)
            | CasOp::Merge(_)
            | CasOp::Modify(_)
    )
}

/// Whether the request stores anything new, and so is refused when disks are full.
pub(in crate::types) fn adds_data(request: &CasRequest) -> bool {
    match &request.op {
        CasOp::Put(_)
        | CasOp::Add { .. }
        | CasOp::Append(_)
        | CasOp::Merge(_)
        | CasOp::Modify(_) => true,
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
        CasOp::Stream(op) => op.adds_entry(),
    }
}

/// The error for such a request.
pub(in crate::types) fn no_room(env: &Env) -> Error {
    env.mark(Mark::ProposalLackedRoom);
    Error::new(
        Code::DiskFull,
        "the disk is full on too many of the key's replicas",
    )
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use bytes::Bytes;

    use super::*;
    use crate::pinned::{Samples, native};
    use crate::protocol::{Block, CasTicket, Limits, Modification, StreamOp, WallTime};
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
            keyed: None,
        };
        samples.value("forwarded", &cas);
        samples.value("decided", &native::decision());
        native::add_conditional_operations(&mut samples);
        samples.assert_as_in_release_1("peer-conditional");
    }

    /// The sampled messages of format 2 carry these as plain bytes, and so do not pin them.
    #[test]
    fn forwarded_requests_of_level_2_keep_their_bytes() {
        let bytes = |text: &'static str| Bytes::from(text);
        let block = Block {
            program: bytes("commands"),
            may_write: true,
            limits: Some(Box::new(Limits {
                prefix: "my:".into(),
                families: vec!["name".into()],
            })),
        };
        let read = StreamOp::read_all(Some(b"a"), 10);
        let write = StreamOp::Write(vec![(bytes("a"), Some(bytes("1"))), (bytes("b"), None)]);
        let remove = StreamOp::Remove {
            start: bytes("a"),
            end: bytes("b"),
            limit: 10,
        };
        let operations = [
            ("block", CasOp::Block(block)),
            ("drop_default_expiry", CasOp::DropDefaultExpiry),
            ("merge", CasOp::Merge(bytes("{}"))),
            ("prepend", CasOp::Modify(Modification::Prepend(bytes("a")))),
            ("increase", CasOp::Modify(Modification::Increase(1))),
            ("decrease", CasOp::Modify(Modification::Decrease(1))),
            ("stream.read", CasOp::Stream(read)),
            ("stream.write", CasOp::Stream(write)),
            ("stream.remove", CasOp::Stream(remove)),
        ];
        let mut samples = Samples::new(Style::Positional);
        for (name, operation) in operations {
            samples.value(name, &operation);
        }

        let request = CasRequest {
            conditions: vec![Condition::Expires(Some(WallTime(7)))],
            ticket: Some(CasTicket {
                id: 1,
                earliest: WallTime(2),
                latest: WallTime(3),
                resent_after: Some(WallTime(4)),
            }),
            ..native::step()
        };
        let keyed = Keyed {
            idempotency: Idempotency {
                answer: Address::head(b"answer"),
                fingerprint: Fingerprint(bytes("print")),
            },
            is_on_counter: true,
        };
        let cas = ForwardedCas {
            keyed: Some(Box::new(keyed)),
            ..ForwardedCas::new(NamespaceId(3), Address::head(b"cart"), request)
        };
        samples.value("forwarded", &cas);
        samples.assert_as_in("2/peer-conditional.txt");
    }
}
