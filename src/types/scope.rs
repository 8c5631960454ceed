//! One request's namespace, quorums, clock and deadline, once they have passed their checks.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::entry::etag;
use super::keyspace::Keyspace;
use crate::cluster::View;
use crate::config::{Namespace, Shard};
use crate::coordinator::{Coordinator, MergedPage};
use crate::env::{Bug, Env};
use crate::protocol::{
    Conflicts, Context, DEFAULT_TIMEOUT, History, MAX_TIMEOUT, NamespaceId, Options, Quorum,
    Storage, Ttl, WallTime, Written,
};
use crate::ring::QuorumRule;
use crate::transport::{Consistency, LiveOnly, Receipt};
use crate::version::{Address, AddressRange, CausalContext, Expiry, Header, Record, Version};
use crate::{Code, Error};

#[derive(Clone)]
pub struct Scope<'a> {
    keyspace: &'a Arc<Keyspace>,
    view: Arc<View>,
    namespace: Namespace,
    now: WallTime,
    began: Instant,
    deadline: Instant,
    read: Consistency,
    write: Consistency,
    only_w_is_lowered: bool,
    is_under_load: bool,
    overwrites: bool,
    /// In a transaction, the heads that are newer than their replicas' copies.
    overlay: Option<Arc<BTreeMap<Address, Record>>>,
}

impl<'a> Scope<'a> {
    /// For a client's request.
    pub fn new(
        keyspace: &'a Arc<Keyspace>,
        namespace: &str,
        options: &Options,
    ) -> Result<Self, Error> {
        let view = keyspace.member()?;
        let namespace = *view.find_namespace(namespace)?;
        Self::checked(keyspace, namespace, view, options)
    }

    /// For the node's own work, which reads and writes with strict majorities.
    pub(super) fn internal(
        keyspace: &'a Arc<Keyspace>,
        id: NamespaceId,
        deadline: Instant,
    ) -> Result<Self, Error> {
        let view = keyspace.member()?;
        let dropped = || Error::new(Code::UnknownNamespace, "the namespace has been dropped");
        let namespace = *view.namespace(id).ok_or_else(dropped)?;
        let options = Options {
            r: Some(Quorum::Majority),
            w: Some(Quorum::Majority),
            sloppy: Some(false),
            ..Options::default()
        };

        let scope = Self::checked(keyspace, namespace, view, &options)?;
        Ok(Self { deadline, ..scope })
    }

    /// The same scope, with a deadline no later than this time.
    pub(super) fn ending_by(&self, time: WallTime) -> Self {
        let time_left = Duration::from_micros(time.0.saturating_sub(self.now.0));
        Self {
            deadline: self.began + time_left.min(self.deadline - self.began),
            ..self.clone()
        }
    }

    fn checked(
        keyspace: &'a Arc<Keyspace>,
        namespace: Namespace,
        view: Arc<View>,
        options: &Options,
    ) -> Result<Self, Error> {
        let timeout = options.timeout.unwrap_or(DEFAULT_TIMEOUT);
        if timeout.is_zero() || timeout > MAX_TIMEOUT {
            return Err(Error::new(
                Code::BadRequest,
                "timeout must be above zero, and five minutes at most",
            ));
        }

        let sloppy = options.sloppy.unwrap_or(namespace.sloppy);
        let given_r = options.read_quorum();
        let r = namespace.check_quorum("r", given_r.unwrap_or(namespace.r))?;
        let w = namespace.check_quorum("w", options.write_quorum().unwrap_or(namespace.w))?;
        let (r, w) = (view.rule_for(&namespace, r), view.rule_for(&namespace, w));
        let size = |rule| quorum_size(&view, &namespace, rule);
        let only_w_is_lowered = given_r.is_none() && r != w && size(w) < size(r);

        if view.expected_nodes > 0 {
            let detail = format!(
                "the cluster is still forming, and needs {} nodes",
                view.expected_nodes
            );
            return Err(Error::new(Code::Unavailable, detail));
        }

        let began = keyspace.env().now();
        Ok(Self {
            keyspace,
            view,
            namespace,
            now: keyspace.env().wall_at(began),
            began,
            deadline: began + timeout,
            read: Consistency::new(r, sloppy),
            write: Consistency::new(w, sloppy),
            only_w_is_lowered,
            is_under_load: false,
            overwrites: false,
            overlay: None,
        })
    }

    /// Under load, a read asks only R replicas at first.
    pub fn set_under_load(&mut self, is_under_load: bool) {
        self.is_under_load = is_under_load;
    }

    /// Makes each write replace all that its minter holds, and not only what was read. Then many
    /// racing writes cannot pile up siblings.
    pub fn overwrite_siblings(&mut self) {
        self.overwrites = true;
    }

    /// For a write: one that is to stay in its region, and names no R, also reads only there.
    pub fn keep_write_local(&mut self) {
        if self.only_w_is_lowered && matches!(self.write.quorum, QuorumRule::Local(_)) {
            self.read.quorum = self.write.quorum;
            self.only_w_is_lowered = false;
        }
    }

    /// For the parts of a large value: its writes are synced on a strict majority at least, and its reads meet
    /// them. A manifest that outlived its chunks would have replaced a value with one that cannot be read.
    pub fn make_durable(&mut self) {
        self.namespace.sync = true;
        self.write.sloppy = false;
        self.read.sloppy = false;
        let n = usize::from(self.namespace.n);
        // Only a majority in each region meets both local quorums and overall ones.
        let is_local = |it: Consistency| matches!(it.quorum, QuorumRule::Local(_));
        let has_local = is_local(self.read) || is_local(self.write);
        for given in [&mut self.read.quorum, &mut self.write.quorum] {
            match given.overall() {
                Some(Quorum::All) => {}
                _ if has_local => *given = QuorumRule::Each,
                Some(quorum) if 2 * quorum.of(n) <= n => *given = QuorumRule::Majority,
                _ => {}
            }
        }
        self.only_w_is_lowered = false;
    }

    /// Judges expiry by an earlier reading of the clock, which several requests are to share.
    pub(super) fn at(self, now: WallTime) -> Self {
        Self { now, ..self }
    }

    pub(super) fn with_overlay(self, heads: BTreeMap<Address, Record>) -> Self {
        let overlay = Some(Arc::new(heads));
        Self { overlay, ..self }
    }

    /// Corrects a page of heads by the overlay. `shard` is the page's, unless it is of the whole ring.
    pub(super) fn lay_over(
        &self,
        page: &mut MergedPage,
        range: &AddressRange,
        shard: Option<Shard>,
    ) {
        for (address, record) in self.overlay.iter().flat_map(|heads| heads.iter()) {
            if shard.is_none_or(|it| it == self.view.shard_of(it.namespace, &address.key())) {
                page.lay_over(range, address, record);
            }
        }
    }

    pub(super) fn set_read_quorum(&mut self, quorum: Quorum) {
        self.read.quorum = quorum.into();
    }

    /// Has its reads show nothing that a crash could undo.
    pub(super) fn read_synced(&mut self) {
        self.read.synced = !self.env().planted(Bug::ReportUnsynced);
    }

    pub(super) fn set_write_quorum(&mut self, quorum: Quorum) {
        self.write.quorum = quorum.into();
    }

    pub fn view(&self) -> &Arc<View> {
        &self.view
    }

    pub fn namespace(&self) -> &Namespace {
        &self.namespace
    }

    pub fn began(&self) -> Instant {
        self.began
    }

    pub fn deadline(&self) -> Instant {
        self.deadline
    }

    pub fn is_under_load(&self) -> bool {
        self.is_under_load
    }

    pub fn coordinator(&self) -> &'a Coordinator {
        self.keyspace.coordinator()
    }

    pub(super) fn keyspace(&self) -> &'a Arc<Keyspace> {
        self.keyspace
    }

    pub(super) fn env(&self) -> &'a Env {
        self.keyspace.env()
    }

    /// The one reading of the wall clock by which the whole request judges expiry.
    pub(super) fn now(&self) -> WallTime {
        self.now
    }

    pub(super) fn read_consistency(&self) -> Consistency {
        self.read
    }

    pub(super) fn write_consistency(&self) -> Consistency {
        self.write
    }

    /// Whether the request's writes need a majority of the replicas, as a conditional one does.
    pub(super) fn writes_to_majority(&self) -> bool {
        self.is_majority(self.write)
    }

    /// Whether a majority of the replicas may be too few for the request's writes.
    pub(super) fn writes_above_majority(&self) -> bool {
        match self.write.quorum {
            QuorumRule::Local(_) => false,
            QuorumRule::Each => self.view.spans_regions(&self.namespace),
            rule => self.size_of(rule) > self.size_of(QuorumRule::Majority),
        }
    }

    /// Whether a read meets every write that a majority has.
    pub(super) fn reads_from_majority(&self) -> bool {
        self.is_majority(self.read) && !self.only_w_is_lowered
    }

    fn is_majority(&self, consistency: Consistency) -> bool {
        let is_majority = match consistency.quorum {
            QuorumRule::Local(_) => false,
            rule => 2 * self.size_of(rule) > self.namespace.n.into(),
        };
        is_majority && !consistency.sloppy
    }

    fn size_of(&self, rule: QuorumRule) -> usize {
        quorum_size(&self.view, &self.namespace, rule)
    }

    /// Whether some node may be of release 1, and so know nothing of what level 2 adds.
    pub(super) fn is_at_first_level(&self) -> bool {
        self.view.level.is_first()
    }

    /// Whether a tombstone that all of a read's replicas have is on as many as a write must reach.
    pub(super) fn reads_from_write_quorum(&self) -> bool {
        let (r, w) = (self.read.quorum, self.write.quorum);
        let is_enough = r == w || (w.overall().is_some() && self.size_of(r) >= self.size_of(w));
        is_enough && !self.only_w_is_lowered
    }

    /// How many records a map or set has at most, unless it is large.
    pub(super) fn large_collection(&self) -> usize {
        self.keyspace.replica().sizes().large_collection()
    }

    /// What asks a range read for the live records alone, where the replicas can do that.
    pub(super) fn live_only(&self) -> Option<LiveOnly> {
        (!self.is_at_first_level()).then(LiveOnly::default)
    }

    /// Whether every replica gives its elements a marker by itself. Release 1's do not.
    pub(super) fn replicas_keep_markers(&self) -> bool {
        !self.is_at_first_level() && !self.env().planted(Bug::MarkAfterCommit)
    }

    /// Whether W is below R, and the client said nothing of R.
    pub(super) fn only_w_is_lowered(&self) -> bool {
        self.only_w_is_lowered
    }

    /// Whether a write may be offered, as far as the request and its namespace go. One with a history
    /// reads more than it writes.
    pub(super) fn may_offer(&self) -> bool {
        self.now.is_known()
            && !self.only_w_is_lowered
            && !self.updates_history()
            && !self.is_in_memory()
    }

    /// Whether a write replaces all that its minter holds.
    pub(super) fn overwrites(&self) -> bool {
        self.overwrites || self.latest_wins()
    }
}

/// What the namespace's settings mean for the request.
impl Scope<'_> {
    pub fn is_in_memory(&self) -> bool {
        self.namespace.storage == Storage::Memory
    }

    /// Refuses `feature` in a memory namespace, where any of its records could be evicted.
    pub fn require_disk(&self, feature: &str) -> Result<(), Error> {
        if self.is_in_memory() {
            return Err(self.needs_disk(feature));
        }
        Ok(())
    }

    pub(super) fn needs_disk(&self, feature: &str) -> Error {
        Error::new(
            Code::Unsupported,
            format!("a memory namespace has no {feature}"),
        )
    }

    /// Whether readers see only the latest of a record's siblings.
    pub(super) fn latest_wins(&self) -> bool {
        self.namespace.conflicts == Conflicts::Latest
    }

    pub(super) fn keeps_history(&self) -> bool {
        self.namespace.history != History::Off
    }

    /// Whether a write must update its key's history. Where that is off, it deletes what is left.
    pub(super) fn updates_history(&self) -> bool {
        self.keeps_history() || self.namespace.had_history
    }

    /// The expiry of something that is written now. With no `ttl`, the namespace's applies.
    pub(super) fn expiry(&self, ttl: Option<Ttl>) -> Result<Expiry, Error> {
        let ttl = ttl.unwrap_or(self.namespace.ttl).check()?;
        // History and the choice of the latest write go by the times of writes.
        if !self.now.is_known()
            && (ttl != Ttl::Forever || self.keeps_history() || self.latest_wins())
        {
            return Err(Error::time_unknown());
        }
        Ok(Expiry::until(ttl.end(self.now)))
    }

    pub(super) fn has_default_ttl(&self) -> bool {
        self.namespace.ttl != Ttl::Forever
    }

    /// The expiry of an element that is written now. The namespace's `ttl` does not apply in a
    /// collection with an expiry of its own.
    pub(super) fn element_expiry(
        &self,
        ttl: Option<Ttl>,
        collection: Option<Expiry>,
    ) -> Result<Expiry, Error> {
        let expiry = self.expiry(ttl)?;
        Ok(match (ttl, collection, expiry.until) {
            (None, None, Some(until)) => Expiry::by_default(until),
            (None, ..) => Expiry::default(),
            (Some(_), ..) => expiry,
        })
    }

    /// Refuses to judge records that may have expired, if the node has yet to learn the time.
    #[inline]
    pub(super) fn require_time_for<'r>(
        &self,
        records: impl IntoIterator<Item = &'r Record>,
    ) -> Result<(), Error> {
        let can_expire = |record: &Record| record.first_expiry().is_some();
        if !self.now.is_known() && records.into_iter().any(can_expire) {
            return Err(Error::time_unknown());
        }
        Ok(())
    }

    pub(super) fn header(&self, head: &Record) -> Header {
        Header::of(head, self.now, self.namespace.conflicts)
    }

    /// The values in a record that a reader is shown, the latest last.
    pub(super) fn visible_values<'r>(
        &self,
        record: &'r Record,
        oldest_generation: u32,
    ) -> impl Iterator<Item = &'r Version> + use<'r> {
        record.visible_values(self.now, oldest_generation, self.namespace.conflicts)
    }

    pub(super) fn has_visible_value(&self, record: &Record, oldest_generation: u32) -> bool {
        let mut values = self.visible_values(record, oldest_generation);
        values.next().is_some()
    }
}

/// Contexts, as clients hold them.
impl Scope<'_> {
    pub(super) fn encode_context(&self, address: &Address, context: &CausalContext) -> Context {
        Context(context.encode(self.binding(address)))
    }

    pub(super) fn decode_context(
        &self,
        address: &Address,
        context: &Context,
    ) -> Result<CausalContext, Error> {
        CausalContext::decode(context.as_str(), self.binding(address)).ok_or_else(|| {
            Error::new(
                Code::BadContext,
                "the context is damaged, or belongs to another key",
            )
        })
    }

    /// A hash that ties a context or cursor to one address of this namespace and cluster.
    ///
    /// An actor mints dots for many keys, so another key's context would delete versions that its
    /// holder never read.
    pub(super) fn binding(&self, address: &Address) -> u64 {
        let seed = self.view.cluster.0 ^ u64::from(self.namespace.id.0);
        xxh3_64_with_seed(address.as_bytes(), seed)
    }

    /// What the client is told of a write whose first edit was at `address`.
    pub(super) fn written(&self, address: &Address, receipt: Receipt) -> Written {
        Written {
            context: self.encode_context(address, &receipt.causal_context),
            etag: receipt.dot.map(etag),
            sloppy: receipt.sloppy,
        }
    }
}

/// How many replicas the rule asks for at least.
fn quorum_size(view: &View, namespace: &Namespace, rule: QuorumRule) -> usize {
    if let Some(quorum) = rule.overall() {
        return quorum.of(namespace.n.into());
    }
    let any_shard = view.shards_of(namespace).take(1);
    let parts = any_shard.flat_map(|(_, it)| view.by_region(view.counted(it, rule).current));
    parts.map(|part| Quorum::Majority.of(part.len())).sum()
}
