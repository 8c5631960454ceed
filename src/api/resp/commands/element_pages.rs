//! Cuts a hash, set or sorted set into the pages of `HSCAN`, `SSCAN` and `ZSCAN`.
//!
//! Elements are stored by name, but a name does not fit in a Redis cursor. So a cursor holds a hash
//! of the name at which the next page starts. That name has not been returned yet, so a client that
//! deletes what it is given leaves it in place.
//!
//! | The node that gets the cursor | And so |
//! |---|---|
//! | Remembers the name | It reads on from there, even if the element is gone. |
//! | Does not | It searches the collection for a name with that hash. |
//! | Finds none | It starts a new *pass* from the top, since Redis allows duplicates. |
//! | Finds none in the third pass | The last pass goes in order of hash. Each of its pages reads the whole collection, but its cursor cannot be lost, so the scan ends. |
//!
//! Pages go from high names to low. Names such as timestamps rise, and a scan that went up could
//! follow a writer for ever.

use std::collections::BTreeMap;

use bytes::Bytes;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::element_walk::{Collection, Element};
use crate::api::resp::scan_places::Place;
use crate::api::resp::wire::{Outcome, Reply};
use crate::protocol::Type;

/// With two bits for the pass, a cursor is exact in a double.
const HASH_BITS: u32 = 51;
const PASS_BY_HASH: u64 = 3;

/// Up to so many elements come in one page whatever `COUNT` says, as a small collection does in
/// Redis.
const SMALL_COLLECTION: usize = 1000;
/// A page ends with the element that takes it to this size.
const PAGE_BYTES: usize = 4 << 20;
/// The size of a page where fewer pages matter more: in a block, and in order of hash.
const LARGE_PAGE_BYTES: usize = 32 << 20;

pub struct ElementPage {
    pub elements: Vec<Element>,
    /// Zero after the last page.
    pub cursor: u64,
}

#[derive(Clone, Copy)]
struct Cursor {
    /// How often the scan has started over.
    pass: u64,
    hash: u64,
}

/// Where a page in order of name ends.
#[derive(Clone, Copy)]
struct Limit {
    count: usize,
    bytes: usize,
}

/// The page at `cursor`, with about `count` elements.
pub async fn read(collection: Collection<'_>, cursor: u64, count: usize) -> Outcome<ElementPage> {
    let mut limit = Limit {
        count,
        bytes: PAGE_BYTES,
    };
    // A delete later in the block also takes what the scan leaves out, so leave out little.
    if collection.session.has_view() {
        limit.count = usize::MAX;
        limit.bytes = LARGE_PAGE_BYTES;
        // A snapshot holds all elements anyway, and bounds them itself.
        if collection.of != Type::SortedSet {
            limit.bytes = usize::MAX;
            return page_by_name(collection, 0, None, limit).await;
        }
    }

    let Some(Cursor { pass, hash }) = Cursor::decode(cursor) else {
        return page_by_name(collection, 0, None, limit).await;
    };
    if pass == PASS_BY_HASH {
        return page_by_hash(collection, hash).await;
    }
    match find_name(collection, hash).await? {
        Some(name) => page_by_name(collection, pass, Some(&name), limit).await,
        None if pass + 1 == PASS_BY_HASH => page_by_hash(collection, 0).await,
        None => page_by_name(collection, pass + 1, None, limit).await,
    }
}

async fn page_by_name(
    collection: Collection<'_>,
    pass: u64,
    from: Option<&[u8]>,
    limit: Limit,
) -> Outcome<ElementPage> {
    let most = match from {
        Some(_) => limit.count,
        None => limit.count.max(SMALL_COLLECTION),
    };
    let mut walk = collection.walk(from, most.saturating_add(1));
    let mut elements: Vec<Element> = Vec::new();
    let mut bytes = 0;
    let mut cursor = 0;
    while let Some(element) = walk.next().await? {
        if elements.len() == most || bytes >= limit.bytes {
            let next = elements.get(limit.count).unwrap_or(&element);
            let hash = remember(collection, &next.name);
            cursor = Cursor { pass, hash }.encode();
            elements.truncate(limit.count);
            break;
        }
        bytes += element.size();
        elements.push(element);
    }
    // A collection that fits one page is in the order of `HGETALL` and `SMEMBERS`.
    elements.reverse();
    Ok(ElementPage { elements, cursor })
}

/// The elements with the lowest hashes from `from` on. Those that share a hash stay in one page.
async fn page_by_hash(collection: Collection<'_>, from: u64) -> Outcome<ElementPage> {
    let mut by_hash = BTreeMap::<u64, Vec<Element>>::new();
    let mut bytes = 0;
    let mut next_hash = None;
    let mut walk = collection.walk(None, usize::MAX);
    while let Some(element) = walk.next().await? {
        let hash = hash_of(&element.name);
        if hash < from || next_hash.is_some_and(|next| hash >= next) {
            continue;
        }
        bytes += element.size();
        by_hash.entry(hash).or_default().push(detached(element));
        while bytes > LARGE_PAGE_BYTES
            && by_hash.len() > 1
            && let Some((highest, dropped)) = by_hash.pop_last()
        {
            bytes -= dropped.iter().map(Element::size).sum::<usize>();
            next_hash = Some(highest);
        }
    }
    let pass = PASS_BY_HASH;
    Ok(ElementPage {
        elements: by_hash.into_values().flatten().collect(),
        cursor: next_hash.map_or(0, |hash| Cursor { pass, hash }.encode()),
    })
}

/// A copy that does not keep the batch from which it came in memory.
fn detached(Element { name, value }: Element) -> Element {
    Element {
        name: Bytes::copy_from_slice(&name),
        value: value.map(|value| match value {
            Reply::Bulk(bytes) => Reply::Bulk(Bytes::copy_from_slice(&bytes)),
            other => other,
        }),
    }
}

/// The name that has this hash, from memory or else from the collection.
async fn find_name(collection: Collection<'_>, hash: u64) -> Outcome<Option<Bytes>> {
    let [hashed, latest] = places_of(collection, hash);
    let places = &collection.session.shared().scan_places;
    if let Some(name) = places.lock().get(hashed) {
        return Ok(Some(name));
    }

    // A client that takes turns among the nodes is a few pages past where it last was on this one.
    // To search from the top each time would make its scan quadratic.
    let latest = places.lock().get(latest);
    let mut found = search(collection, hash, latest.as_deref(), None).await?;
    if found.is_none() && latest.is_some() {
        found = search(collection, hash, None, latest.as_deref()).await?;
    }
    // A client that has given up waiting will send the same cursor again.
    if let Some(name) = &found {
        remember(collection, name);
    }
    Ok(found)
}

/// Looks for a name with this hash, from the name `from` down to `until`.
async fn search(
    collection: Collection<'_>,
    hash: u64,
    from: Option<&[u8]>,
    until: Option<&[u8]>,
) -> Outcome<Option<Bytes>> {
    let mut walk = collection.walk(from, usize::MAX);
    while let Some(Element { name, .. }) = walk.next().await?
        && until.is_none_or(|until| name > until)
    {
        if hash_of(&name) == hash {
            return Ok(Some(name));
        }
    }
    Ok(None)
}

/// Returns the name's hash.
fn remember(collection: Collection<'_>, name: &[u8]) -> u64 {
    let hash = hash_of(name);
    let mut places = collection.session.shared().scan_places.lock();
    for place in places_of(collection, hash) {
        places.insert(place, name);
    }
    hash
}

fn places_of(collection: Collection<'_>, hash: u64) -> [Place; 2] {
    let namespace = xxh3_64(collection.session.namespace.as_bytes());
    let collection = xxh3_64_with_seed(collection.key, namespace);
    [
        Place::Hashed { collection, hash },
        Place::Latest { collection },
    ]
}

/// It is never zero, since a cursor of zero ends the scan.
fn hash_of(name: &[u8]) -> u64 {
    (xxh3_64(name) >> (u64::BITS - HASH_BITS)).max(1)
}

impl Cursor {
    /// `None` for zero, and for a number that is too large to be a cursor. Both start a scan.
    fn decode(number: u64) -> Option<Self> {
        let cursor = Self {
            pass: number >> HASH_BITS,
            hash: number % (1 << HASH_BITS),
        };
        (number != 0 && cursor.pass <= PASS_BY_HASH).then_some(cursor)
    }

    fn encode(self) -> u64 {
        (self.pass << HASH_BITS) | self.hash
    }
}
