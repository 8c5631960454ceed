//! What a client has seen of one record: the inside of a context.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::clock::{Clock, Entry};
use super::{Dot, GcEpoch, Record, Role, Version};

/// The stamp of an entry that covers a live version, which a write must kill however late it comes.
const PINNED: GcEpoch = GcEpoch(u64::MAX);
/// A writer that never reads gains a loose dot per write. All but the last are dead on W replicas.
const MAX_LOOSE: usize = 8;
/// Far above any clock, and far enough below overflow.
const MAX_COUNTER: u64 = 1 << 62;
const MAX_TEXT: usize = 256 << 10;
const FORMAT: u8 = 1;

/// The dots that a write replaces.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CausalContext(pub(super) Clock);

impl CausalContext {
    /// What the reader of a whole record has seen.
    pub fn all_of(record: &Record) -> Self {
        let mut clock = record.clock.clone();
        clock.0.retain(|entry| !entry.actor.is_acceptor());
        for entry in clock
            .0
            .iter_mut()
            .filter(|entry| record.has_version_by(entry.actor))
        {
            entry.gc_epoch = PINNED;
        }
        Self(clock)
    }

    /// Covers the chosen versions and what is dead, and spares the other versions.
    pub fn of_chosen_and_dead(record: &Record, chosen: impl Fn(&Version) -> bool) -> Self {
        let mut causal_context = Self::all_of(record);
        // From the latest back, so that each actor's entry ends up just below its first spared version.
        for spared in record
            .versions()
            .iter()
            .rev()
            .filter(|v| !v.dot.actor.is_acceptor() && !chosen(v))
            .map(|v| v.dot)
        {
            let later = record
                .versions()
                .iter()
                .filter(|v| v.dot.actor == spared.actor && v.dot > spared);
            let entry = causal_context.0.entry(spared.actor);
            entry.upto = spared.counter - 1;
            entry.loose = later
                .filter(|version| chosen(version))
                .map(|version| version.dot.counter)
                .collect();
        }
        // A total may die only where its successor arrives with the news, or the sum would drop meanwhile.
        for total in record
            .versions()
            .iter()
            .filter(|v| v.role() == Role::Counter && !chosen(v))
        {
            let own = record
                .versions()
                .iter()
                .filter(|v| v.dot.actor == total.dot.actor);
            let entry = causal_context.0.entry(total.dot.actor);
            (entry.upto, entry.loose) = (
                0,
                own.filter(|v| chosen(v)).map(|v| v.dot.counter).collect(),
            );
        }
        causal_context.0.0.retain(|entry| entry.highest() > 0);
        causal_context
    }

    /// For clearing away the chosen versions. If any other stays, it covers nothing else: what is dead may have
    /// given way to that version, and must not go from a replica that it has yet to reach.
    pub fn of_chosen_only(record: &Record, chosen: impl Fn(&Version) -> bool) -> Self {
        if record.versions().iter().all(&chosen) {
            return Self::all_of(record);
        }
        let mut causal_context = Self::default();
        for Version { dot, .. } in record
            .versions()
            .iter()
            .filter(|v| chosen(v) && !v.dot.actor.is_acceptor())
        {
            let entry = causal_context.0.entry(dot.actor);
            entry.loose.push(dot.counter);
            entry.gc_epoch = PINNED;
        }
        causal_context
    }

    /// A record whose merge kills what was seen.
    pub fn into_tombstone(mut self, gc_epoch: GcEpoch) -> Record {
        self.0
            .0
            .iter_mut()
            .filter(|entry| entry.gc_epoch == PINNED)
            .for_each(|entry| entry.gc_epoch = gc_epoch);
        let mut tombstone = Record::default();
        tombstone.clock = self.0;
        tombstone
    }

    pub fn covers(&self, dot: Dot) -> bool {
        self.0.covers(dot)
    }

    /// What a writer has seen after its write, which made `dot` and left `record`.
    ///
    /// Beside a sibling that it did not replace, it is told nothing but its own dot. What else is dead here may
    /// have given way to that sibling, and must not go from a replica that the sibling has yet to reach.
    pub fn after_write(&self, record: &Record, dot: Option<Dot>) -> Self {
        let siblings = || {
            record
                .versions()
                .iter()
                .map(|version| version.dot)
                .filter(|&held| Some(held) != dot)
        };
        if siblings().next().is_none() {
            return Self::all_of(record);
        }
        let mut causal_context = Self::default();
        for actor in siblings()
            .chain(dot)
            .map(|dot| dot.actor)
            .filter(|actor| !actor.is_acceptor())
        {
            // An entry that is not pinned may have been passed over as too old, and so proves nothing.
            let is_sound = |entry: &&Entry| {
                entry.gc_epoch == PINNED && !siblings().any(|s| s.actor == actor && entry.covers(s))
            };
            let known = self.0.get(actor).filter(is_sound);
            let mut entry = known.cloned().unwrap_or(Entry {
                gc_epoch: PINNED,
                ..Entry::empty(actor)
            });
            entry
                .loose
                .extend(dot.filter(|dot| dot.actor == actor).map(|dot| dot.counter));
            entry
                .loose
                .drain(..entry.loose.len().saturating_sub(MAX_LOOSE));
            *causal_context.0.entry(actor) = entry;
        }
        causal_context.0.0.retain(|entry| entry.highest() > 0);
        causal_context
    }

    /// URL-safe text, with a checksum that ties it to `binding`.
    pub fn encode(&self, binding: u64) -> String {
        let mut bytes = Vec::with_capacity(64);
        bytes.push(FORMAT);
        rmp_serde::encode::write(&mut bytes, self).expect("a clock encodes into memory");
        bytes.extend(xxh3_64_with_seed(&bytes, binding).to_le_bytes());
        URL_SAFE_NO_PAD.encode(bytes)
    }

    /// `None` if the text is damaged or was made with another binding.
    pub fn decode(text: &str, binding: u64) -> Option<Self> {
        if text.len() > MAX_TEXT {
            return None;
        }
        let bytes = URL_SAFE_NO_PAD.decode(text).ok()?;
        let (body, checksum) = bytes.split_last_chunk()?;
        if xxh3_64_with_seed(body, binding) != u64::from_le_bytes(*checksum) {
            return None;
        }
        let causal_context: Self = rmp_serde::from_slice(body.strip_prefix(&[FORMAT])?).ok()?;
        causal_context.is_well_formed().then_some(causal_context)
    }

    fn is_well_formed(&self) -> bool {
        let entries = &self.0.0;
        entries.is_sorted_by(|a, b| a.actor < b.actor)
            && entries.iter().all(|entry| {
                let counters = std::iter::once(&entry.upto).chain(&entry.loose);
                !entry.actor.is_acceptor()
                    && counters.is_sorted_by(|a, b| a < b)
                    && (1..MAX_COUNTER).contains(&entry.highest())
            })
    }
}
