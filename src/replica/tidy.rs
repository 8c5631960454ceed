//! Housekeeping on whole shards: surveying them, trimming them and letting them go.

use super::tree::Survey;
use super::{Replica, Summary};
use crate::env::Mark;
use crate::ring::Shard;
use crate::storage::DiskError;
use crate::transport::{Refusal, Span, Stamp};
use crate::version::{Address, Record, Round};

impl Replica {
    /// `None` until the shard is surveyed.
    pub fn summary(&self, shard: Shard) -> Option<Summary> {
        let stripe = self.lock(shard);
        let tree = &stripe.get(&shard)?.tree;
        (tree.survey == Survey::Done).then_some(tree.summary)
    }

    pub fn leaves(&self, shard: Shard) -> Option<Vec<u64>> {
        let stripe = self.lock(shard);
        let tree = &stripe.get(&shard)?.tree;
        (tree.survey == Survey::Done).then(|| tree.leaves())
    }

    /// Adds the next records to the shard's tree, and says how many it looked at.
    pub fn survey(&self, shard: Shard) -> Result<usize, DiskError> {
        let mut stripe = self.lock(shard);
        let state = stripe.entry(shard).or_default();
        let after = match &state.tree.survey {
            Survey::NotBegun => None,
            Survey::Past(last) => Some(last.clone()),
            Survey::Done => return Ok(0),
        };
        let span = Span { after, ..Span::all_of(shard) };
        let page = self.walk(self.standing.load().generation, &span, |_, record| (Some(record), true))?;
        if page.damaged.is_empty() {
            page.items.iter().for_each(|(address, record)| state.tree.add(address, record));
            state.tree.survey = page.resume.map_or(Survey::Done, Survey::Past);
        }
        for address in &page.damaged {
            self.load(state, shard, address)?;
        }
        Ok(page.looks)
    }

    /// Whether the shard has records to trim in this round. If so, the caller must see to all of them,
    /// or else [`Replica::put_off_trimming`].
    pub fn begin_trimming(&self, shard: Shard, round: Round) -> bool {
        let mut stripe = self.lock(shard);
        let Some(state) = stripe.get_mut(&shard) else { return false };
        state.tree.summary.untidy_since.take_if(|since| *since < self.horizon(round)).is_some()
    }

    pub fn put_off_trimming(&self, shard: Shard, since: Option<Round>) {
        self.lock(shard).entry(shard).or_default().tree.note_untidy(since);
    }

    /// Forgets the record's long-dead actors. A tombstone that has none left is gone.
    pub fn trim(&self, stamp: Stamp, shard: Shard, address: &Address) -> Result<(), Refusal> {
        let (record, changed) = self.update(stamp, shard, address, |_, _| Ok(()))?;
        if changed {
            self.env().mark(if record.is_empty() { Mark::Reaped } else { Mark::Trimmed });
        } else {
            self.put_off_trimming(shard, record.untidy_since());
        }
        Ok(())
    }

    /// Drops a record that the shard's homes all have, unless it has changed since.
    pub fn release(&self, stamp: Stamp, shard: Shard, address: &Address, digest: u64) -> Result<(), Refusal> {
        self.update(stamp, shard, address, |state, record| {
            if record.digest(address) == digest {
                *record = Record::default();
                state.renewals += 1;
            }
            Ok(())
        })
        .map(drop)
    }
}
