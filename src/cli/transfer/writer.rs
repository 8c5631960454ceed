//! Writes parts into a namespace. It buffers them, so that plain values go in batches and
//! collections go concurrently.

use std::future::ready;
use std::ops::AddAssign;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::collection_writer::{OpenCollection, write_collection};
use super::history::newest_of_several;
use super::large::BackedUpChunks;
use super::part::Part;
use super::target::{Clock, IfPresent, PROBE, Target, has_expired};
use crate::api::content::{Content, Sibling};
use crate::protocol::{BatchOp, KeyOp, RestoredPut, portions};
use crate::{Client, Code, Error, Read, Ttl, Type, Written};

const MAX_BUFFERED_PARTS: usize = 2000;
const MAX_BUFFERED_BYTES: usize = 4 << 20;
const CONCURRENT_COLLECTIONS: usize = 32;

pub struct Writer {
    target: Target,
    buffer: Vec<Part>,
    buffered_bytes: usize,
    /// The last collection that was written, which the next parts may continue.
    open: Option<OpenCollection>,
    /// The key of that collection, and whether it counts as written.
    last_counted: Option<(Bytes, bool)>,
    counts: Counts,
}

#[derive(Clone, Copy, Default)]
pub struct Counts {
    /// The keys of which any part changed something.
    pub written: u64,
    /// The keys that were there already, or had expired.
    pub skipped: u64,
}

impl Writer {
    /// See [`Target::new`].
    pub fn new(client: Client, if_present: IfPresent, default_ttl: Option<Ttl>) -> Self {
        Self {
            target: Target::new(client, if_present, default_ttl),
            buffer: Vec::new(),
            buffered_bytes: 0,
            open: None,
            last_counted: None,
            counts: Counts::default(),
        }
    }

    /// For parts from a backup, which may have large values.
    pub fn with_chunks(mut self, chunks: BackedUpChunks) -> Self {
        self.target.chunks = chunks;
        self
    }

    pub fn with_clock(mut self, clock: Clock) -> Self {
        self.target.clock = clock;
        self
    }

    pub async fn add(&mut self, part: Part) -> Result<(), Error> {
        let bytes = part.weight();
        if self.buffer.len() >= MAX_BUFFERED_PARTS
            || self.buffered_bytes + bytes > MAX_BUFFERED_BYTES
        {
            self.flush().await?;
        }
        self.buffered_bytes += bytes;
        self.buffer.push(part);
        Ok(())
    }

    pub async fn finish(mut self) -> Result<Counts, Error> {
        self.flush().await?;
        Ok(self.counts)
    }

    pub async fn flush(&mut self) -> Result<(), Error> {
        let parts = std::mem::take(&mut self.buffer);
        self.buffered_bytes = 0;
        let (values, collections): (Vec<_>, Vec<_>) = parts
            .into_iter()
            .partition(|part| part.content.holds() == Type::Value);

        let value_count = values.len() as u64;
        let written = self.write_values(values).await?;
        self.counts += Counts {
            written,
            skipped: value_count - written,
        };

        // After a failure, the writes under way are waited for. One that landed during the next run
        // would add a count or items a second time.
        let has_failed = AtomicBool::new(false);
        let by_key = || collections.chunk_by(|a, b| a.key == b.key);
        let results: Vec<_> = stream::iter(by_key())
            .take_while(|_| ready(!has_failed.load(Relaxed)))
            .map(|parts| write_collection(&self.target, parts, self.open.clone()))
            .buffered(CONCURRENT_COLLECTIONS)
            .inspect_err(|_| has_failed.store(true, Relaxed))
            .collect()
            .await;
        for (parts, result) in by_key().zip(results) {
            let result = result?;
            self.count_collection(&parts[0].key, result.has_changed);
            self.open = result.open;
        }
        Ok(())
    }

    /// Counts a key once, though its parts may come in several flushes.
    fn count_collection(&mut self, key: &Bytes, mut is_written: bool) {
        if let Some((_, was_written)) = self.last_counted.take_if(|(last, _)| last == key) {
            self.counts.written -= u64::from(was_written);
            self.counts.skipped -= u64::from(!was_written);
            is_written |= was_written;
        }
        self.counts.written += u64::from(is_written);
        self.counts.skipped += u64::from(!is_written);
        self.last_counted = Some((key.clone(), is_written));
    }

    /// Probes the keys and then puts their siblings, and returns how many keys it wrote.
    ///
    /// Each put carries the causal context of its probe. So a key's siblings do not replace each
    /// other, nor a value that a client writes in between.
    async fn write_values(&self, mut parts: Vec<Part>) -> Result<u64, Error> {
        let target = &self.target;
        parts.retain(|part| !part.has_expired((target.clock)()));
        let probe = |part: &Part| BatchOp {
            key: part.key.clone(),
            op: PROBE,
            ttl: None,
        };
        let probed = target.batch(parts.iter().map(probe).collect()).await?;

        // A round has one sibling of each key, so that they keep their order and an interruption leaves the first.
        let mut rounds = Vec::<Vec<BatchOp>>::new();
        let mut written = 0;
        for (result, Part { key, content, .. }) in probed.into_iter().zip(parts) {
            let current: Read = match result {
                Err(error) if error.code == Code::WrongType && !target.overwrites() => continue,
                Err(error) if error.code == Code::WrongType => {
                    target.delete(&key).await?;
                    target.on_key(&key, PROBE, None).await?
                }
                result => result?.try_into()?,
            };
            let Content::Value(mut siblings) = content else {
                unreachable!("`flush` passes only values");
            };
            siblings.retain(|sibling| !has_expired(sibling.expires, target.clock));
            let newest_sibling = newest_of_several(&siblings);
            let mut context = Some(current.context);
            match self
                .count_kept(&key, current.entries.len(), &siblings)
                .await?
            {
                0 => {}
                kept => {
                    siblings.drain(..kept.min(siblings.len()));
                    context = None;
                }
            }
            written += u64::from(!siblings.is_empty());
            let fits_batch = !siblings.iter().any(|it| it.value.is_large());
            rounds.resize_with(rounds.len().max(siblings.len()), Vec::new);
            for (sibling, round) in siblings.into_iter().zip(&mut rounds) {
                let Sibling {
                    value,
                    expires,
                    time,
                } = sibling;
                let context = context.clone();
                let put = BatchOp {
                    key: key.clone(),
                    ttl: target.key_ttl(expires),
                    op: if time.is_none() && context.is_some() {
                        KeyOp::Put { value, context }
                    } else {
                        RestoredPut {
                            value,
                            context,
                            time,
                            newest_sibling,
                            lifetime: None,
                        }
                        .into()
                    },
                };
                if fits_batch {
                    round.push(put);
                } else {
                    target.on_key::<Written>(&key, put.op, put.ttl).await?;
                }
            }
        }

        for round in &rounds {
            for portion in portions(round, |put| put.op.value_bytes()) {
                for result in target.batch(portion.to_vec()).await? {
                    result?;
                }
            }
        }
        Ok(written)
    }

    /// How many of the first siblings need no put, for a key that has `present` versions.
    async fn count_kept(
        &self,
        key: &Bytes,
        present: usize,
        siblings: &[Sibling],
    ) -> Result<usize, Error> {
        let target = &self.target;
        if present == 0 {
            return Ok(0);
        }
        if !target.overwrites() {
            let is_unfinished =
                present < siblings.len() && target.first_of(key, None, siblings).await?.is_some();
            return Ok(if is_unfinished {
                present
            } else {
                siblings.len()
            });
        }
        // To put the same again would push a version out of the history.
        if present == siblings.len()
            && siblings[0].time.is_some()
            && let Some(entries) = target.first_of(key, None, siblings).await?
            && entries
                .iter()
                .map(|it| it.expires)
                .eq(siblings.iter().map(|it| it.expires))
        {
            return Ok(present);
        }
        Ok(0)
    }
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.written += other.written;
        self.skipped += other.skipped;
    }
}
