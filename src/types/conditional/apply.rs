//! The entry point of a conditional write, on the node that its client has called.
//!
//! Paxos decides one record. A value's history lies in others, so an ordinary write updates it after
//! the decision. At level 1, so is a collection's marker.

use futures_util::{StreamExt, stream};

use super::batch::CasBatch;
use super::cache::decide_in_cache;
use super::effect::{merged, modified};
use super::forward::send_to_proposer;
use super::level::{check_level, drop_later_conditions};
use super::request::{
    ForwardedCas, Generations, Idempotency, Keyed, enters_history, is_in_place, is_tree_op,
};
use super::surroundings::Surroundings;
use crate::env::{Bug, Mark};
use crate::protocol::{CasOp, CasRequest, Decision, MAX_VALUE, Ttl, Type, Value, WallTime};
use crate::transport::ReadMode;

use crate::types::head::Head;
use crate::types::history::versions::ValueHistory;
use crate::types::key::Key;
use crate::types::limits::{admitted_payload, check_size};
use crate::version::{Address, Expiry, Header, Kind};
use crate::{Applied, Code, Error};

/// Enough that each packet to a replica, and each of its syncs, is shared by many rounds.
const ROUNDS_AT_ONCE: usize = 128;

/// A key as the target of CAS requests.
pub struct Conditional<'a> {
    key: &'a Key<'a>,
    idempotency: Option<Idempotency>,
}

impl<'a> Conditional<'a> {
    pub fn new(key: &'a Key<'a>) -> Self {
        Self {
            key,
            idempotency: None,
        }
    }

    /// For one write that has an idempotency key.
    pub(in crate::types) fn once(key: &'a Key<'a>, idempotency: Idempotency) -> Self {
        Self {
            key,
            idempotency: Some(idempotency),
        }
    }

    /// Applies the request to the key's value, list or sorted set.
    pub async fn apply(&self, request: CasRequest, ttl: Option<Ttl>) -> Result<Decision, Error> {
        self.check(&request)?;
        let scope = self.key.scope();
        if scope.is_in_memory() {
            return Box::pin(decide_in_cache(self.key, request, ttl)).await;
        }
        check_level(scope, &request).await?;
        let is_plain_tree_read =
            is_tree_op(&request) && !request.is_write() && request.conditions.is_empty();
        let cas = self.request_on(self.key.head().clone(), request, ttl);

        if is_plain_tree_read {
            match self.read_optimistically(&cas).await {
                Err(error) if error.code == Code::Unavailable => {
                    scope.env().mark(Mark::OptimisticReadTorn);
                }
                outcome => return outcome,
            }
        }
        self.decide(cas).await
    }

    /// Applies the request to a field of a map, or to a member of a set.
    pub async fn apply_to_element(
        &self,
        of: Type,
        name: &[u8],
        request: CasRequest,
        ttl: Option<Ttl>,
    ) -> Result<Decision, Error> {
        self.key.scope().require_disk("maps or sets")?;
        self.check(&request)?;
        check_level(self.key.scope(), &request).await?;
        if is_tree_op(&request) {
            return Err(Error::new(
                Code::BadRequest,
                "a list or sorted set is a whole key, and no field",
            ));
        }

        let key = self.key;
        let scope = key.scope();
        let role = of.role();
        let address = key.element_address(role, name)?;
        let expiry = match request.op {
            CasOp::Touch(_, ttl) => scope.expiry(Some(ttl))?,
            _ => scope.expiry(ttl)?,
        };
        let is_write = request.is_write();

        // A proposer of release 1 does not read the head, and the history has generations too.
        let needs_head = !scope.replicas_keep_markers()
            || scope.updates_history()
            || scope.env().planted(Bug::StaleGeneration);
        let mut head = None;
        if needs_head {
            head = Some(key.read_head_as(role, ReadMode::MetadataOnly).await?);
        }
        let header = head.as_ref().map(|head| &head.header);
        let cas = ForwardedCas {
            generations: header.map(Generations::of).unwrap_or_default(),
            ..self.request_on(address.clone(), request, ttl)
        };

        let decision = self.decide(cas).await?;
        if !(decision.met && is_write) {
            return Ok(decision);
        }
        let has_value = decision.etag.is_some();
        if decision.existed && !has_value {
            // If this fails, the marker is left to the audit.
            let _ = key.delete_marker_if_empty(role, Some(&address)).await;
        } else if let Some(head) = head.filter(|_| has_value && !scope.replicas_keep_markers()) {
            let edit = Head::new(key, &head.record, &head.header).renew_marker(role, expiry, None);
            key.write(vec![edit], None, &head.responsive).await?;
        }
        Ok(decision)
    }

    /// Adds to the key's counter, and returns its value. The write must have an idempotency key.
    pub(in crate::types) async fn count(&self, by: i64, ttl: Option<Ttl>) -> Result<i64, Error> {
        let request = CasRequest::new(CasOp::Add { by, min: None });
        let mut cas = self.request_on(self.key.head().clone(), request, ttl);
        cas.keyed.iter_mut().for_each(|it| it.is_on_counter = true);
        Ok(self.send(cas).await?.number.unwrap_or(0))
    }

    /// Applies a request to each of these elements, as part of a change to their whole collection.
    /// The marker and the history are left to the caller.
    pub(in crate::types) async fn apply_to_each(
        &self,
        elements: Vec<(Address, CasRequest)>,
        header: &Header,
    ) -> Result<(), Error> {
        let mut rounds = Vec::with_capacity(elements.len());
        for (address, request) in elements {
            rounds.push(self.send(ForwardedCas {
                generations: Generations::of(header),
                ..self.request_on(address, request, None)
            }));
        }

        // All rounds are awaited, so that an error can tell whether any of them was applied.
        let outcomes: Vec<_> = stream::iter(rounds)
            .buffer_unordered(ROUNDS_AT_ONCE)
            .collect()
            .await;
        let errors = outcomes.into_iter().filter_map(Result::err);
        // An element of a key with another type has nothing left to change.
        let errors = errors.filter(|error| error.code != Code::WrongType);
        match errors.max_by_key(|error| error.applied == Applied::Unknown) {
            Some(error) => Err(self.key.flag_partial_write(error)),
            None => Ok(()),
        }
    }

    fn request_on(
        &self,
        address: Address,
        mut request: CasRequest,
        ttl: Option<Ttl>,
    ) -> ForwardedCas {
        drop_later_conditions(self.key.scope(), &mut request);
        let keyed = |idempotency| Keyed {
            idempotency,
            is_on_counter: false,
        };
        ForwardedCas {
            ttl,
            keyed: self.idempotency.clone().map(keyed).map(Box::new),
            ..ForwardedCas::new(self.key.scope().namespace().id, address, request)
        }
    }

    /// Refuses a request that no proposer could take.
    pub(in crate::types) fn check(&self, request: &CasRequest) -> Result<(), Error> {
        let scope = self.key.scope();
        if is_tree_op(request) {
            scope.require_disk("lists, sorted sets or streams")?;
        }
        check_size("value", request.weight(), MAX_VALUE)?;

        // A namespace's sloppy default is ignored, but a client that asks for it is told.
        if scope.write_consistency().sloppy && !scope.namespace().sloppy {
            return Err(Error::new(
                Code::BadRequest,
                "a conditional request needs a majority of the replicas, and cannot be sloppy",
            ));
        }
        Ok(())
    }

    /// Reads a list or sorted set without Paxos. Fails with [`Code::Unavailable`] if a tree node
    /// has changed since the head was read.
    async fn read_optimistically(&self, cas: &ForwardedCas) -> Result<Decision, Error> {
        let head = self.key.read_head(ReadMode::Values).await?;
        let surroundings = Surroundings::of_head(self.key, &head.record, head.disputed).await?;
        let keyspace = self.key.scope().keyspace();
        let mut batch = CasBatch::new(
            self.key,
            &surroundings,
            head.record,
            keyspace.replica().gc_epoch(),
        );
        // The batch is never proposed, so the revision does not matter.
        batch.apply(cas, 0).await
    }

    /// Has the request decided by Paxos, and then adds it to the history.
    async fn decide(&self, mut cas: ForwardedCas) -> Result<Decision, Error> {
        let is_for_history = self.key.scope().updates_history()
            && !cas.address.is(Kind::Member)
            && enters_history(&cas.request.op);
        if is_for_history && !self.key.scope().now().is_known() {
            return Err(Error::time_unknown());
        }
        let history = ValueHistory::of_generations(self.key, cas.generations.oldest);
        let mut expiring = None;
        if is_for_history && self.key.scope().keeps_history() {
            expiring = Box::pin(history.prepare_conditional_write(&cas.address)).await?;
        }
        let for_history = is_for_history.then(|| cas.clone());
        let returns_previous = cas.request.return_previous;
        if is_for_history && is_in_place(&cas.request.op) {
            // The history needs the whole new value and its expiry, and the request has only a part.
            cas.request.return_previous = true;
        }

        let is_touch = matches!(cas.request.op, CasOp::Touch(Type::Value, _));
        let touched = (is_touch && self.key.scope().keeps_history()).then(|| cas.address.clone());

        let mut decision = self.send(cas).await?;
        if decision.met
            && let Some(address) = touched
        {
            Box::pin(self.touch_history(&address))
                .await
                .map_err(Error::maybe_applied)?;
        }
        if decision.met
            && let Some(cas) = for_history
        {
            if let Some(expired) = expiring.filter(|_| !decision.existed) {
                Box::pin(expired.delete_history_before(decision.revision)).await?;
            }
            Box::pin(self.write_history(cas, &decision))
                .await
                .map_err(Error::maybe_applied)?;
        }
        if !returns_previous {
            decision.entries.clear();
        }
        Ok(decision)
    }

    async fn send(&self, cas: ForwardedCas) -> Result<Decision, Error> {
        let is_write = cas.request.is_write();
        let decided = send_to_proposer(self.key, cas).await;
        let decision = decided.map_err(|error| self.key.flag_partial_write(error))?;
        if is_write && decision.met {
            self.key.note_written();
        }
        Ok(decision)
    }

    /// Gives the history's record of the current version that version's expiry.
    async fn touch_history(&self, address: &Address) -> Result<(), Error> {
        let key = self.key;
        let field = address.field();
        let current = match key
            .read_value(field.as_deref(), ReadMode::MetadataOnly)
            .await
        {
            // Under Redis's rules a touch applies to a list too, and only values have a history.
            Err(error) if error.code == Code::WrongType => return Ok(()),
            current => current?,
        };
        let history = ValueHistory::new(key);
        let mut edits = Vec::new();
        for version in Vec::from_iter(current.visible_values(key.scope())) {
            let until = version.expiry.until;
            edits.extend(history.edits_for_touch(address, &[version], until).await?);
        }
        if !edits.is_empty() {
            key.write(edits, None, &current.responsive).await?;
        }
        Ok(())
    }

    async fn write_history(&self, cas: ForwardedCas, decision: &Decision) -> Result<(), Error> {
        let history = ValueHistory::of_generations(self.key, cas.generations.oldest);
        let expiry = match decision.entries.last() {
            Some(previous) if cas.ttl.is_none() && is_in_place(&cas.request.op) => {
                Expiry::until(previous.expires.map(Into::into))
            }
            _ => self.key.scope().expiry(cas.ttl)?,
        };
        let new_value = match cas.request.op {
            CasOp::Put(value) => Some(value),
            CasOp::Delete(_) => None,
            CasOp::Add { .. } => decision.number.map(|sum| sum.to_string().into()),
            CasOp::Append(tail) => {
                let previous = decision.entries.last().map(|entry| entry.value.clone());
                let previous = previous.unwrap_or_default();
                Some(Value {
                    bytes: [previous.bytes, tail].concat().into(),
                    ..previous
                })
            }
            CasOp::Merge(patch) => {
                let previous = decision.entries.last().map(|entry| entry.value.clone());
                Some(merged(previous, &patch)?)
            }
            CasOp::Modify(modification) => {
                let previous = decision.entries.last().map(|entry| entry.value.clone());
                Some(modified(previous, &modification)?.0)
            }
            _ => return Ok(()),
        };
        let mut payload = new_value.map(admitted_payload).transpose()?;
        if let Some(payload) = &mut payload {
            payload.attributes.generation = cas.generations.current;
            // Revisions follow the wall clock, and put the history in the order that Paxos chose.
            payload.attributes.time = Some(WallTime(decision.revision));
        }

        let field = cas.address.field();
        let edits = history
            .edits_for_write(field, payload.as_mut(), expiry)
            .await?;
        if !edits.is_empty() {
            self.key.write(edits, None, &[]).await?;
        }
        Ok(())
    }
}
