//! The candidates that one index has for one condition.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::try_join_all;

use crate::document::entry::{self, Candidate, Section};
use crate::document::{Index, SortKeyRanges, single_in};
use crate::transport::{IndexPage, IndexRead};
use crate::types::scope::Scope;
use crate::{Code, Error};

#[derive(Clone)]
pub(super) struct Lookup {
    name: String,
    pub index: Arc<Index>,
    pub sort_keys: SortKeyRanges,
    /// It may leave out the keys that do not begin so.
    key_prefix: Bytes,
    section: Section,
}

/// The first entries of a lookup.
pub(super) struct Found {
    /// In the order of the read, each with its position.
    pub candidates: Vec<(Bytes, Candidate)>,
    /// The last position that they account for, if there are more.
    pub cut: Option<Bytes>,
    /// These may lie anywhere.
    pub oversized: Vec<Candidate>,
}

impl Lookup {
    pub fn new(
        name: &str,
        index: &Arc<Index>,
        sort_keys: SortKeyRanges,
        key_prefix: &Bytes,
    ) -> Self {
        Self {
            name: name.into(),
            index: index.clone(),
            sort_keys,
            key_prefix: key_prefix.clone(),
            section: Section::Indexed,
        }
    }

    pub fn of_unindexed(name: &str, index: &Arc<Index>) -> Self {
        Self {
            section: Section::Unindexed,
            ..Self::new(name, index, SortKeyRanges::all(), &Bytes::new())
        }
    }

    /// Reads about `limit` entries, from the first or from beyond a position.
    pub async fn read(
        &self,
        scope: &Scope<'_>,
        after: Option<&[u8]>,
        reverse: bool,
        limit: usize,
    ) -> Result<Found, Error> {
        let read = IndexRead {
            namespace: scope.namespace().id,
            index: self.index.id(),
            ranges: self.ranges(after, reverse),
            oversized: match self.section {
                Section::Indexed => Section::Oversized.range(b"", &self.key_prefix),
                _ => Range::default(),
            },
            reverse,
            limit,
        };
        let quorum = scope.read_consistency().quorum;
        let reading = scope.coordinator().read_index(
            scope.view().clone(),
            scope.namespace(),
            &read,
            quorum,
            scope.deadline(),
        );
        let name = &self.name;
        let page = reading.await.map_err(|error| match error.code {
            Code::IndexNotReady => Error::new(
                error.code,
                format!("the index `{name}` is not ready: {}", error.detail),
            ),
            _ => error,
        })?;
        if page.oversized.len() > IndexPage::MAX_OVERSIZED {
            let most = IndexPage::MAX_OVERSIZED;
            let detail = format!(
                "over {most} documents have too many values or words for the index `{name}`"
            );
            return Err(Error::new(Code::TooLarge, detail));
        }

        let parse = |entry: &Bytes| {
            let detail = || format!("the index `{name}` is damaged; drop it and make it again");
            entry::parse(entry).ok_or_else(|| Error::new(Code::Internal, detail()))
        };
        let oversized = page.oversized.iter().map(|it| Ok(parse(it)?.1));
        Ok(Found {
            candidates: page.entries.iter().map(parse).collect::<Result<_, _>>()?,
            cut: page
                .cut
                .as_ref()
                .map(parse)
                .transpose()?
                .map(|(position, _)| position),
            oversized: oversized.collect::<Result<_, Error>>()?,
        })
    }

    fn ranges(&self, after: Option<&[u8]>, reverse: bool) -> Vec<Range<Bytes>> {
        let range_of = |sort_keys| match single_in(sort_keys) {
            Some(sort_key) => self.section.range(sort_key, &self.key_prefix),
            None => entry::range_of(sort_keys),
        };
        let mut ranges: Vec<Range<Bytes>> = match self.section {
            Section::Indexed => self.sort_keys.0.iter().map(range_of).collect(),
            section => vec![section.range(b"", b"")],
        };
        // Sort keys that differ only beyond what an entry holds have the same range.
        ranges.dedup();
        if let Some(position) = after {
            let entries_there = Bytes::from([&[self.section as u8], position].concat());
            let past_them = Bytes::from([&entries_there[..], &[u8::MAX]].concat());
            for range in &mut ranges {
                if reverse {
                    range.end = (&range.end).min(&entries_there).clone();
                } else {
                    range.start = (&range.start).max(&past_them).clone();
                }
            }
        }
        ranges.retain(|range| !range.is_empty());
        ranges
    }
}

/// All candidates of the lookup that has the fewest, unless each has over `limit`. They come from one read of each
/// replica, so a key whose value moves within the range is not missed.
pub(super) async fn fewest_candidates(
    scope: &Scope<'_>,
    lookups: &[&Lookup],
    limit: usize,
) -> Result<Option<Vec<Candidate>>, Error> {
    let found = try_join_all(lookups.iter().map(|it| it.read(scope, None, false, limit))).await?;
    let complete = found.into_iter().filter(|it| it.cut.is_none());
    let fewest = complete.min_by_key(|it| it.candidates.len());
    Ok(fewest.map(|found| {
        found
            .candidates
            .into_iter()
            .map(|(_, it)| it)
            .chain(found.oversized)
            .collect()
    }))
}
