//! The causal context: the writes to one record that a client has heard of, and that its next
//! write therefore replaces. Clients carry it as opaque text.
//!
//! One rule shapes the ways to build it. A context that covers a dead version kills that version on
//! stale replicas too. That is safe only if what replaced it is covered as well, or travels with
//! the write. Otherwise such a replica has neither, and a read there finds nothing.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize, Serializer};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::clock::{ClockEntry, VectorClock};
use super::spared::{Forgotten, Spared};
use super::{Actor, Dot, GcEpoch, Record, Role, Version};
use crate::Error;

/// The GC epoch of an entry that covers a live version. It never falls behind the horizon, so the
/// write kills that version however late it comes.
const PINNED: GcEpoch = GcEpoch(u64::MAX);
/// A writer that never reads gains a loose dot with each write. The oldest can go, since all but
/// the last are already dead on W replicas.
const MAX_LOOSE_DOTS: usize = 8;
/// Far above any real counter, and far enough below overflow that a dot can be minted above it.
const MAX_COUNTER: u64 = 1 << 62;
const MAX_TEXT_LENGTH: usize = 256 << 10;
/// No real context nests so deep, and a forged one could use up the stack.
const MAX_DEPTH: usize = 8;
/// The first byte of an encoded context.
const FORMAT: u8 = 1;

/// The dots that a write replaces.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "Encoded")]
pub struct CausalContext {
    clock: VectorClock,
    /// The exceptions to the clock. Nearly always there are none.
    spared: Vec<Spared>,
}

/// A context that spares nothing is a bare clock, as release 1 reads it.
#[derive(Deserialize)]
#[serde(untagged)]
enum Encoded {
    Clock(VectorClock),
    Sparing(VectorClock, Vec<Spared>),
}

impl From<Encoded> for CausalContext {
    fn from(encoded: Encoded) -> Self {
        match encoded {
            Encoded::Clock(clock) => Self::of_clock(clock),
            Encoded::Sparing(clock, spared) => Self { clock, spared },
        }
    }
}

impl Serialize for CausalContext {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.spared.is_empty() {
            self.clock.serialize(serializer)
        } else {
            (&self.clock, &self.spared).serialize(serializer)
        }
    }
}

impl CausalContext {
    /// Covers every version of the record, live or dead. This is what a read returns.
    pub fn all_of(record: &Record) -> Self {
        let mut clock = record.clock.clone();
        clock.retain(|entry| !entry.actor.is_acceptor());
        for entry in clock.entries_mut() {
            if record.has_version_by(entry.actor) {
                entry.gc_epoch = PINNED;
            }
        }
        Self::of_clock(clock)
    }

    /// Covers all of a head but the versions that are not chosen, which it lists as [`Spared`]. It needs level 2.
    pub fn of_all_but_spared(head: &Record, chosen: impl Fn(&Version) -> bool) -> Self {
        let mut context = Self::all_of(head);
        for version in head.versions() {
            if !chosen(version)
                && !version.dot.actor.is_acceptor()
                && let Some(entry) = head.clock.get(version.dot.actor)
            {
                context.spared.push(Spared {
                    dot: version.dot,
                    role: version.role(),
                    gc_epoch: entry.gc_epoch,
                });
            }
        }
        context
    }

    /// Covers this dot, and all earlier ones of its actor.
    pub fn up_to(dot: Dot) -> Self {
        let mut clock = VectorClock::default();
        clock.entry(dot.actor).up_to = dot.counter;
        Self::of_clock(clock)
    }

    /// Covers the chosen versions and the dead ones, and spares the other live ones. The spared
    /// versions must travel with the write: see [`Edit::of_head`](super::Edit::of_head).
    pub fn of_chosen_and_dead(record: &Record, chosen: impl Fn(&Version) -> bool) -> Self {
        let mut clock = Self::all_of(record).clock;
        let chosen_dots_by = |actor: Actor| {
            let chosen = &chosen;
            let versions = record.versions().iter();
            versions
                .filter(move |version| version.dot.actor == actor && chosen(version))
                .map(|version| version.dot.counter)
        };

        // From the latest back, so that each actor's entry ends just below its first spared
        // version.
        for version in record.versions().iter().rev() {
            let Dot { actor, counter } = version.dot;
            if !actor.is_acceptor() && !chosen(version) {
                let entry = clock.entry(actor);
                entry.up_to = counter.saturating_sub(1);
                entry.loose = chosen_dots_by(actor).filter(|&c| c > counter).collect();
            }
        }

        // Do not cover an actor's earlier counter totals. A replica that lacks the newer total
        // would delete the old one, and the counter would dip.
        for version in record.versions() {
            if version.role() == Role::Counter && !chosen(version) {
                let entry = clock.entry(version.dot.actor);
                entry.up_to = 0;
                entry.loose = chosen_dots_by(version.dot.actor).collect();
            }
        }
        Self::without_empty_entries(clock)
    }

    /// Covers the chosen versions, for a write that only removes them. It covers the dead ones too
    /// only if no version stays, since that version may be what replaced them.
    pub fn of_chosen_only(record: &Record, chosen: impl Fn(&Version) -> bool) -> Self {
        if record.versions().iter().all(&chosen) {
            return Self::all_of(record);
        }
        let mut clock = VectorClock::default();
        for version in record.versions() {
            if chosen(version) && !version.dot.actor.is_acceptor() {
                let entry = clock.entry(version.dot.actor);
                entry.loose.push(version.dot.counter);
                entry.gc_epoch = PINNED;
            }
        }
        Self::of_clock(clock)
    }

    /// The context to return to a writer that sent this one. Its write minted `minted`, unless it
    /// was a delete, and left `record`.
    ///
    /// If a sibling survived, the writer learns only its own dot. The context must not cover the
    /// sibling, which the writer never read, nor the dead versions, which the sibling may have
    /// replaced.
    pub fn after_write(&self, record: &Record, minted: Option<Dot>) -> Self {
        let siblings = || record.dots().filter(|&dot| Some(dot) != minted);
        if siblings().next().is_none() {
            return Self::all_of(record);
        }
        if !self.spared.is_empty() && record.values().all(|it| Some(it.dot) == minted) {
            return Self::of_all_but_spared(record, |it| it.role() == Role::Value);
        }

        // An entry that is not pinned may have been ignored as too old, so the write may not have
        // killed what it covers.
        let can_carry_over = |entry: &&ClockEntry| {
            entry.gc_epoch == PINNED && !siblings().any(|sibling| entry.covers(sibling))
        };

        let mut clock = VectorClock::default();
        for Dot { actor, .. } in siblings().chain(minted) {
            if actor.is_acceptor() {
                continue;
            }
            let carried_over = self.clock.get(actor).filter(can_carry_over);
            let mut entry = carried_over.cloned().unwrap_or(ClockEntry::empty(actor));
            entry.gc_epoch = PINNED;
            if let Some(minted) = minted.filter(|dot| dot.actor == actor) {
                entry.loose.push(minted.counter);
            }
            let surplus = entry.loose.len().saturating_sub(MAX_LOOSE_DOTS);
            entry.loose.drain(..surplus);
            *clock.entry(actor) = entry;
        }
        Self {
            spared: self.spared.clone(),
            ..Self::without_empty_entries(clock)
        }
    }

    /// Covers the markers of this head too, and spares none any more.
    pub fn cover_markers_of(&mut self, head: &Record) {
        let markers = Self::of_chosen_only(head, |it| it.role().is_marker());
        self.clock.merge(&markers.clock);
        self.spared.retain(|it| !it.role.is_marker());
    }

    pub fn covers(&self, dot: Dot) -> bool {
        self.clock.covers(dot) && self.spared.iter().all(|it| it.dot != dot)
    }

    /// Fails unless a replica with this record may mint the write: see [`Spared::check_minter`].
    pub fn check_minter<'a>(
        &self,
        record: &Record,
        forgotten: impl Fn() -> Forgotten<'a>,
    ) -> Result<(), Error> {
        let mut spared = self.spared.iter();
        spared.try_for_each(|it| it.check_minter(record, forgotten()))
    }

    /// A record that, when merged, kills what this context covers.
    pub fn into_tombstone(mut self, gc_epoch: GcEpoch) -> Record {
        debug_assert!(self.spared.is_empty(), "a tombstone spares nothing");
        for entry in self.clock.entries_mut() {
            if entry.gc_epoch == PINNED {
                entry.gc_epoch = gc_epoch;
            }
        }
        Record {
            clock: self.clock,
            ..Record::default()
        }
    }

    /// URL-safe text. Its checksum is seeded with `binding`, a hash of the record's place, so that
    /// the context of one key is refused for another.
    pub fn encode(&self, binding: u64) -> String {
        let mut bytes = Vec::with_capacity(64);
        bytes.push(FORMAT);
        rmp_serde::encode::write(&mut bytes, self).expect("a clock encodes into memory");
        bytes.extend(xxh3_64_with_seed(&bytes, binding).to_le_bytes());
        URL_SAFE_NO_PAD.encode(bytes)
    }

    /// `None` if the text is damaged or was made with another binding.
    pub fn decode(text: &str, binding: u64) -> Option<Self> {
        if text.len() > MAX_TEXT_LENGTH {
            return None;
        }
        let bytes = URL_SAFE_NO_PAD.decode(text).ok()?;
        let (body, checksum) = bytes.split_last_chunk()?;
        if xxh3_64_with_seed(body, binding) != u64::from_le_bytes(*checksum) {
            return None;
        }
        let mut decoder = rmp_serde::Deserializer::from_read_ref(body.strip_prefix(&[FORMAT])?);
        decoder.set_max_depth(MAX_DEPTH);
        let context = Self::deserialize(&mut decoder).ok()?;
        context.is_well_formed().then_some(context)
    }

    /// A client can forge the checksum, so what it protects is checked too.
    fn is_well_formed(&self) -> bool {
        let is_allowed = |entry: &ClockEntry| {
            !entry.actor.is_acceptor() && (1..MAX_COUNTER).contains(&entry.highest())
        };
        self.clock.is_well_formed() && self.clock.entries().iter().all(is_allowed)
    }

    fn of_clock(clock: VectorClock) -> Self {
        Self {
            clock,
            spared: Vec::new(),
        }
    }

    fn without_empty_entries(mut clock: VectorClock) -> Self {
        clock.retain(|entry| entry.highest() > 0);
        Self::of_clock(clock)
    }
}

impl Record {
    /// Kills the versions that a writer's context covers, also those that have yet to arrive here.
    pub fn discard(&mut self, context: &CausalContext, gc_epoch: GcEpoch) {
        let can_assert = self.can_assert();
        let is_spared =
            |version: &Version| context.spared.iter().any(|it| it.role == version.role());

        for theirs in context.clock.entries() {
            // Every replica is about to forget this entry. If contexts brought such entries back,
            // a client that keeps writing would hold them in the clock for ever.
            if theirs.gc_epoch < gc_epoch.horizon() {
                continue;
            }
            let versions_before = self.versions.len();
            self.versions
                .retain(|it| !theirs.covers(it.dot) || is_spared(it));
            let has_killed = self.versions.len() < versions_before;

            let ours = self.clock.entry(theirs.actor);
            let has_grown = ours.add_dots_of(theirs);
            if has_grown || has_killed {
                ours.gc_epoch = gc_epoch;
            }
        }
        debug_assert!(
            !can_assert || self.is_well_formed(),
            "{context:?} broke {self:?}"
        );
    }
}
