//! Applies CAS requests to a record in memory, in order, and gathers their changes into a proposal.

use std::collections::BTreeMap;

use super::effect::{Effect, Evaluation, Output, change_in_place, meets, sole_version};
use super::request::{ForwardedCas, accepts_any_type, keeps_expiry, wanted_role};
use super::surroundings::Surroundings;
use super::tree::{NodeCache, Trees};
use super::tree_op::apply_to_trees;
use crate::Error;
use crate::env::{Bug, Mark};
use crate::protocol::not_for_large_values;
use crate::protocol::{CasOp, Context, Decision, Entry, Summary, WallTime};
use crate::types::conflicts::context_of_value;
use crate::types::counters::{Counter, edits_of_increment};
use crate::types::entry::{entry_of_version, etag, summary_of_head};
use crate::types::head::Head;
use crate::types::history::versions::time_of;
use crate::types::key::Key;
use crate::types::limits::admitted_payload;
use crate::version::TreeRoots;
use crate::version::{
    Actor, Address, CausalContext, DeletesSeen, Expiry, GcEpoch, Header, Kind, Payload, Proposal,
    Record, Role, Version, check_overflow,
};

#[derive(Clone)]
pub(super) struct CasBatch<'a> {
    key: &'a Key<'a>,
    surroundings: &'a Surroundings,
    gc_epoch: GcEpoch,
    /// The record as it is after the requests so far.
    record: Record,
    /// What those requests have changed. Merged into the original record, it gives `record`.
    delta: Record,
    /// A record for each list or sorted set that they have dropped, which names its tree nodes.
    orphaned_trees: BTreeMap<Address, Record>,
    node_cache: NodeCache,
}

/// A [`CasBatch`] without its key, so that a draft can own and copy it.
#[derive(Clone)]
pub(super) struct BatchState {
    gc_epoch: GcEpoch,
    record: Record,
    delta: Record,
    orphaned_trees: BTreeMap<Address, Record>,
    node_cache: NodeCache,
}

/// What a request finds in the record.
struct Current {
    /// The role of the versions that the request is about.
    role: Role,
    /// The live versions of that role, the latest last.
    live: Vec<Version>,
    /// Whether the conditions count the key as present.
    exists: bool,
}

impl<'a> CasBatch<'a> {
    pub fn new(
        key: &'a Key<'a>,
        surroundings: &'a Surroundings,
        record: Record,
        gc_epoch: GcEpoch,
    ) -> Self {
        Self {
            key,
            surroundings,
            gc_epoch,
            record,
            delta: Record::default(),
            orphaned_trees: BTreeMap::new(),
            node_cache: NodeCache::default(),
        }
    }

    /// Applies one request, whose write gets this `revision`. A request that fails changes nothing.
    pub async fn apply(&mut self, cas: &ForwardedCas, revision: u64) -> Result<Decision, Error> {
        self.key.scope().require_time_for([&self.record])?;
        let current = self.current(cas)?;
        let previous = if cas.request.return_previous {
            entries_of(&current.live)?
        } else {
            Vec::new()
        };
        // The write would take away what its answer cannot carry.
        if cas.request.is_write() && previous.iter().any(|it| it.value.is_large()) {
            return Err(not_for_large_values());
        }

        let Evaluation {
            met,
            effect,
            output,
        } = self.evaluate(cas, &current, revision).await?;
        self.apply_effect(effect, cas, current.role, revision)?;

        // A put leaves a value, even where it has replaced a list or sorted set.
        let role_after = match cas.request.op {
            CasOp::Put(_) => Role::Value,
            _ => current.role,
        };
        let etag = match self.live_versions(cas, role_after)[..] {
            [only] => Some(etag(only.dot)),
            _ => None,
        };
        Ok(Decision {
            met,
            existed: current.exists,
            revision: self.record.revision(),
            etag,
            context: self.context(&cas.address),
            entries: previous,
            number: output.number,
            pieces: output.pieces,
        })
    }

    /// As [`Self::apply`], for an increment of a counter.
    pub fn count(&mut self, cas: &ForwardedCas, by: i64, revision: u64) -> Result<Decision, Error> {
        let scope = self.key.scope();
        scope.require_time_for([&self.record])?;
        let header = self.header();
        header.check(Role::Counter)?;
        // The new revision would replace a conditional write of another type, which has raced with the counter.
        let mut versions = self.record.versions().iter();
        if let Some(other) =
            versions.find(|it| it.dot.actor == Actor::DECIDED && header.is_visible(it))
        {
            return Err(other.role().wrong_type_error(Role::Counter));
        }
        check_overflow(header.sum(&self.record), by)?;

        let counter = Counter::new(self.key);
        let head = Head::new(self.key, &self.record, &header);
        let edits = edits_of_increment(&head, by, counter.new_lifetime(cas.ttl)?);
        let delta = self
            .record
            .decide_count(&edits, revision, self.gc_epoch, scope.now())?;
        self.orphan_replaced_tree(None, revision)?;
        self.record.merge(&delta);
        self.delta.merge(&delta);
        scope.env().mark(Mark::CountDecided);
        Ok(Decision {
            met: true,
            existed: header.has(Role::Counter),
            revision,
            etag: None,
            context: self.context(&cas.address),
            entries: Vec::new(),
            number: Some(counter.value_of(&self.record)),
            pieces: Vec::new(),
        })
    }

    /// The record as the requests have left it, if they have changed it.
    pub fn changed_record(&self) -> Option<&Record> {
        (self.delta.revision() > 0).then_some(&self.record)
    }

    /// `None` if no request has changed anything. `address` is that of the record, and `flush` the
    /// number of the namespace's last flush.
    pub fn into_proposal(self, address: &Address, flush: u32) -> Option<Proposal> {
        let revision = self.delta.revision();
        if revision == 0 {
            return None;
        }
        let mut records = vec![(address.clone(), self.delta)];
        records.extend(self.node_cache.into_records(self.gc_epoch));
        records.extend(self.orphaned_trees);
        let seen = DeletesSeen {
            flush,
            range_tombstone: self.surroundings.range_tombstone_number(),
        };
        for (_, record) in &mut records {
            record.set_deletes_seen(seen);
        }
        Some(Proposal {
            revision,
            records,
            lineage: None,
        })
    }

    /// Fails if the key has another type than the request needs.
    fn current(&self, cas: &ForwardedCas) -> Result<Current, Error> {
        let wanted = wanted_role(&cas.request)?;
        if matches!(cas.request.op, CasOp::DropExpired(_)) {
            // This operation finds the tree roots by itself, whatever else the key holds.
            return Ok(self.current_as(cas, wanted));
        }
        if !cas.address.is(Kind::Head) {
            self.surroundings.check_type()?;
            return Ok(self.current_as(cas, Role::Value));
        }

        let header = self.header();
        let mut tree_roles = Role::SEQUENCES.into_iter();
        let tree_role = tree_roles.find(|&role| header.has(role));
        if accepts_any_type(&cas.request) {
            let mut current = self.current_as(cas, tree_role.unwrap_or(Role::Value));
            current.exists |= header.has_collection();
            return Ok(current);
        }

        // Any conditional write would replace a list or sorted set. So a request for another type
        // is refused, even if the key has that type as well.
        if let Some(tree_role) = tree_role
            && tree_role != wanted
        {
            return Err(tree_role.wrong_type_error(wanted));
        }
        header.check(wanted)?;
        Ok(self.current_as(cas, wanted))
    }

    pub fn summary(&self) -> Summary {
        summary_of_head(&self.record, &self.header())
    }

    /// What the record says of the key, if it is a head. No request here changes a map or set.
    fn header(&self) -> Header {
        let mut header = self.key.scope().header(&self.record);
        let confirmed = &self.surroundings.header;
        for role in Role::MARKERS {
            header.set_collection(role, confirmed.has(role).then_some(confirmed.generation));
        }
        header
    }

    /// The expiry of a value that the request writes. What is changed `in_place` keeps its expiry,
    /// unless the request gives one.
    fn expiry(&self, cas: &ForwardedCas, in_place: Option<&Version>) -> Result<Expiry, Error> {
        let scope = self.key.scope();
        let lifetime = self.surroundings.header.lifetime();
        let ttl = cas.ttl.filter(|_| !keeps_expiry(&cas.request, cas.ttl));
        match in_place.filter(|_| ttl.is_none()) {
            Some(old) if !old.expiry.is_default() => Ok(Expiry::until(old.expiry.until)),
            Some(old) if lifetime.is_none() => Ok(old.expiry),
            _ if cas.address.is(Kind::Head) => scope.expiry(cas.ttl),
            _ => scope.element_expiry(ttl, lifetime),
        }
    }

    fn current_as(&self, cas: &ForwardedCas, role: Role) -> Current {
        let live: Vec<_> = self.live_versions(cas, role).into_iter().cloned().collect();
        Current {
            role,
            exists: !live.is_empty(),
            live,
        }
    }

    /// Checks the request's conditions, and works out what its operation does.
    async fn evaluate(
        &mut self,
        cas: &ForwardedCas,
        current: &Current,
        revision: u64,
    ) -> Result<Evaluation, Error> {
        let scope = self.key.scope();
        let request = &cas.request;
        let latest = current.live.last();
        let in_place_expiry = self.expiry(cas, latest)?;
        if !request
            .conditions
            .iter()
            .all(|condition| meets(condition, current.exists, &current.live))
        {
            return Ok(Evaluation::unmet(Output::default()));
        }

        let effect = match (&request.op, latest) {
            // An expired value goes too, or a node whose clock is behind would go on showing it.
            (CasOp::Delete(_), None)
                if current.role == Role::Value && self.record.has_role(Role::Value) =>
            {
                Effect::Remove
            }
            (CasOp::Read | CasOp::Block(_), _) | (CasOp::Delete(_) | CasOp::Touch(..), None) => {
                Effect::Keep
            }
            (CasOp::Put(value), _) => {
                let payload = admitted_payload(value.clone())?;
                payload.check_is_in_time(self.gc_epoch)?;
                let kept =
                    latest.filter(|it| it.role() == Role::Value && keeps_expiry(request, cas.ttl));
                Effect::Write(payload, self.expiry(cas, kept)?)
            }
            (CasOp::Delete(_), Some(_)) => Effect::Remove,
            (CasOp::Touch(_, ttl), Some(latest)) => {
                sole_version(&current.live)?;
                let mut payload = latest.payload.clone();
                if scope.keeps_history() {
                    // The new dot must not give it a second place in the history.
                    payload.attributes.time = Some(time_of(latest));
                }
                Effect::Write(payload, scope.expiry(Some(*ttl))?)
            }
            (CasOp::DropDefaultExpiry, _) => match &current.live[..] {
                [only] if only.expiry.is_default() => {
                    Effect::Write(only.payload.clone(), Expiry::default())
                }
                _ => Effect::Keep,
            },
            (CasOp::DropExpired(now), _) => match self.roots_version() {
                Some(roots) if roots.expiry.is_over(*now) => Effect::Remove,
                _ => Effect::Keep,
            },
            (CasOp::Add { .. } | CasOp::Append(_) | CasOp::Merge(_) | CasOp::Modify(_), _) => {
                let changed = change_in_place(request, &current.live, in_place_expiry);
                return changed.expect("these are the operations in place");
            }
            (op @ (CasOp::List(_) | CasOp::Sorted(_) | CasOp::Stream(_)), _) => {
                return Box::pin(self.evaluate_tree_op(op, current, in_place_expiry, revision))
                    .await;
            }
        };
        Ok(Evaluation::met(effect, Output::default()))
    }

    async fn evaluate_tree_op(
        &mut self,
        op: &CasOp,
        current: &Current,
        expiry: Expiry,
        revision: u64,
    ) -> Result<Evaluation, Error> {
        let roots = match current.live.last() {
            Some(version) => TreeRoots::decode(&version.payload)?,
            None => TreeRoots::new(revision),
        };
        let mut trees = Trees::new(self.key, &mut self.node_cache, roots, revision);
        let mut output = apply_to_trees(op, &mut trees).await?;
        // Only an optimistic read has no revision.
        if revision == 0 && self.key.scope().env().planted(Bug::EmptyRange) {
            output.pieces.clear();
        }

        let effect = match trees.finish()? {
            None => Effect::Keep,
            Some(roots) if roots.is_empty() => Effect::Remove,
            Some(roots) => Effect::Write(roots.encode(current.role), expiry),
        };
        Ok(Evaluation::met(effect, output))
    }

    fn apply_effect(
        &mut self,
        effect: Effect,
        cas: &ForwardedCas,
        role: Role,
        revision: u64,
    ) -> Result<(), Error> {
        let content = match effect {
            Effect::Keep => return Ok(()),
            Effect::Remove => None,
            Effect::Write(mut payload, expiry) => {
                payload.attributes.generation = self
                    .surroundings
                    .generations(self.key, cas.generations)
                    .current;
                Some((payload, expiry))
            }
        };
        self.orphan_replaced_tree(content.as_ref().map(|(payload, _)| payload), revision)?;
        // The writes of a block share one revision, which ends as the last of them.
        self.record.retract(revision);
        self.delta.retract(revision);

        // The write replaces the last conditional write, and perhaps the values of ordinary writes.
        let replaces_values = role == Role::Value
            || (cas.request.lenient && matches!(cas.request.op, CasOp::Put(_) | CasOp::Delete(_)));
        let is_replaced = |version: &Version| {
            version.dot.actor == Actor::DECIDED
                || (replaces_values && version.role() == Role::Value)
        };
        let replaced = CausalContext::of_chosen_and_dead(&self.record, is_replaced);
        let mut delta = replaced.into_tombstone(self.gc_epoch);
        delta.decide(revision, content, self.gc_epoch);

        self.record.merge(&delta);
        self.delta.merge(&delta);
        Ok(())
    }

    /// If writing `new` ends a list or sorted set, leaves its tree nodes to the expiry sweep. They
    /// may be too many to delete in one proposal.
    fn orphan_replaced_tree(&mut self, new: Option<&Payload>, revision: u64) -> Result<(), Error> {
        let new_id = match new {
            Some(new) if new.attributes.role != Role::Value => Some(TreeRoots::decode(new)?.id()),
            _ => None,
        };
        let Some(old) = self.roots_version() else {
            return Ok(());
        };
        let old = TreeRoots::decode(&old.payload)?;
        if new_id == Some(old.id()) {
            return Ok(());
        }
        if old.id() == revision {
            // This block has made the tree, so none of it is stored. Its next tree has the same id.
            let nodes = self
                .key
                .prefix(Kind::TreeNode)
                .join(&revision.to_be_bytes());
            self.node_cache.forget_changes(&nodes);
            return Ok(());
        }
        if !old.has_child_nodes() {
            return Ok(());
        }

        // This version is born expired, so that the sweep finds it at once.
        let content = (Payload::default(), Expiry::until(Some(WallTime(0))));
        let address = self
            .key
            .prefix(Kind::OrphanedTree)
            .join(&old.id().to_be_bytes());
        let record = self.orphaned_trees.entry(address).or_default();
        record.decide(revision, Some(content), self.gc_epoch);
        Ok(())
    }

    /// The versions of `role` that the request can see, the latest last.
    fn live_versions(&self, cas: &ForwardedCas, role: Role) -> Vec<&Version> {
        let scope = self.key.scope();
        if role != Role::Value {
            let is_live =
                |roots: &&Version| roots.role() == role && !roots.expiry.is_over(scope.now());
            return Vec::from_iter(self.roots_version().filter(is_live));
        }
        let generations = self.surroundings.generations(self.key, cas.generations);
        let values = scope.visible_values(&self.record, generations.oldest);
        if cas.request.lenient {
            Vec::from_iter(values.last())
        } else {
            values.collect()
        }
    }

    /// The version that holds the roots of a list or sorted set, even if it has expired.
    fn roots_version(&self) -> Option<&Version> {
        let mut versions = self.record.versions().iter();
        versions.find(|version| Role::SEQUENCES.contains(&version.role()))
    }

    /// The context with which an ordinary write would replace the record's value.
    fn context(&self, address: &Address) -> Context {
        let scope = self.key.scope();
        let context = if address.is(Kind::Head) {
            context_of_value(scope, &self.record, &self.header())
        } else {
            CausalContext::all_of(&self.record)
        };
        scope.encode_context(address, &context)
    }
}

impl<'a> CasBatch<'a> {
    pub fn resume(key: &'a Key<'a>, surroundings: &'a Surroundings, state: BatchState) -> Self {
        Self {
            key,
            surroundings,
            gc_epoch: state.gc_epoch,
            record: state.record,
            delta: state.delta,
            orphaned_trees: state.orphaned_trees,
            node_cache: state.node_cache,
        }
    }

    pub fn key(&self) -> &'a Key<'a> {
        self.key
    }

    pub fn surroundings(&self) -> &'a Surroundings {
        self.surroundings
    }

    pub fn into_state(self) -> BatchState {
        BatchState {
            gc_epoch: self.gc_epoch,
            record: self.record,
            delta: self.delta,
            orphaned_trees: self.orphaned_trees,
            node_cache: self.node_cache,
        }
    }
}

impl BatchState {
    pub fn changed_bytes(&self) -> usize {
        self.node_cache.changed_bytes()
    }
}

/// The plain values among these versions.
fn entries_of(versions: &[Version]) -> Result<Vec<Entry>, Error> {
    versions
        .iter()
        .filter(|version| version.role() == Role::Value)
        .map(|version| entry_of_version(version, None))
        .collect()
}
