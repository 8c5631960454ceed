//! Goes through a hash, set or sorted set in bounded memory, from the highest name to the lowest.

use bytes::Bytes;

use super::{hashes, sorted_sets};
use crate::api::content::scored_members;
use crate::api::resp::listing::{ITEM_OVERHEAD, Listing, check_collected};
use crate::api::resp::session::Session;
use crate::api::resp::wire::number::format_double;
use crate::api::resp::wire::{Outcome, Reply};
use crate::protocol::{Edge, Extent, Item, MAX_KEY, Selection, SortedOp, Type};

/// The most elements that one request reads. So many of the longest members are well within the
/// limit on a range of a sorted set.
const MAX_BATCH: usize = 1024;

/// The elements of one key whose names begin with `prefix`.
#[derive(Clone, Copy)]
pub struct Collection<'a> {
    pub session: &'a Session,
    pub key: &'a Bytes,
    pub of: Type,
    pub prefix: &'a [u8],
}

pub struct Element {
    pub name: Bytes,
    /// A field's value or a member's score.
    pub value: Option<Reply>,
}

pub struct Walk<'a> {
    collection: Collection<'a>,
    source: Source<'a>,
    batch_size: usize,
    batch: std::vec::IntoIter<Element>,
    bytes: usize,
}

enum Source<'a> {
    Listing(Listing<'a>),
    /// The upper edge of the members that are left. `None` after the last.
    SortedSet(Option<Edge<Bytes>>),
}

impl<'a> Collection<'a> {
    /// Starts at the name `from`, which need not exist, or else at the highest. `expected` is how
    /// many elements the caller is likely to take.
    pub fn walk(self, from: Option<&[u8]>, expected: usize) -> Walk<'a> {
        let batch_size = expected.min(MAX_BATCH);
        let ends = [from.and_then(name_after), after_prefix(self.prefix)];
        let end = ends.into_iter().flatten().min();
        let source = if self.of == Type::SortedSet {
            Source::SortedSet(Some(end.map_or(Edge::Highest, Edge::Excluding)))
        } else {
            let selection = Selection {
                end: end.unwrap_or_default(),
                reverse: true,
                limit: Some(batch_size),
                ..Selection::prefix(self.prefix)
            };
            let listing = Listing::elements(self.session, self.key, self.of, selection);
            Source::Listing(listing)
        };
        Walk {
            collection: self,
            source,
            batch_size,
            batch: Vec::new().into_iter(),
            bytes: 0,
        }
    }

    fn element_of(self, item: Item) -> Element {
        if self.of == Type::Set {
            return Element {
                name: item.name,
                value: None,
            };
        }
        let (name, value) = hashes::field_and_value(item);
        Element {
            name,
            value: Some(value),
        }
    }
}

impl Element {
    pub fn size(&self) -> usize {
        let value_len = match &self.value {
            Some(Reply::Bulk(bytes)) => bytes.len(),
            _ => 0,
        };
        ITEM_OVERHEAD + self.name.len() + value_len
    }
}

impl Walk<'_> {
    pub async fn next(&mut self) -> Outcome<Option<Element>> {
        loop {
            if let Some(element) = self.batch.next() {
                return Ok(Some(element));
            }
            let Some(batch) = self.next_batch().await? else {
                return Ok(None);
            };
            // A block keeps all that it has read.
            if self.collection.session.has_view() {
                self.bytes += batch.iter().map(Element::size).sum::<usize>();
                check_collected(self.bytes)?;
            }
            self.batch = batch.into_iter();
        }
    }

    async fn next_batch(&mut self) -> Outcome<Option<Vec<Element>>> {
        let collection = self.collection;
        let upper_edge = match &mut self.source {
            Source::Listing(listing) => {
                let element_of = |item| collection.element_of(item);
                let items = listing.next_page().await?;
                return Ok(items.map(|items| items.into_iter().map(element_of).collect()));
            }
            Source::SortedSet(upper_edge) => upper_edge,
        };
        let Some(high) = upper_edge.take() else {
            return Ok(None);
        };

        // By member, since a change of score could move a member past a walk by score or rank.
        let low = Edge::Including(Bytes::copy_from_slice(collection.prefix));
        let range = SortedOp::Range {
            extent: Extent::Members(low, high),
            reverse: true,
            offset: 0,
            limit: self.batch_size as u64,
        };
        let members = sorted_sets::apply(collection.session, collection.key, range).await?;
        let members = scored_members(members);
        if members.len() == self.batch_size {
            *upper_edge = members
                .last()
                .map(|(last, _)| Edge::Excluding(last.clone()));
        }
        let element_of = |(name, score)| Element {
            name,
            value: Some(format_double(score).into()),
        };
        Ok(Some(members.into_iter().map(element_of).collect()))
    }
}

/// The lowest possible name above `name`, if there is one.
fn name_after(name: &[u8]) -> Option<Bytes> {
    if name.len() < MAX_KEY {
        Some([name, &[0]].concat().into())
    } else {
        after_prefix(name)
    }
}

/// The lowest name above all that begin with `prefix`, if there is one.
fn after_prefix(prefix: &[u8]) -> Option<Bytes> {
    let last = prefix.iter().rposition(|&byte| byte < u8::MAX)?;
    Some([&prefix[..last], &[prefix[last] + 1]].concat().into())
}
