//! Reads all that a namespace holds as parts, in order of key.

use std::time::SystemTime;

use bytes::Bytes;
use futures_util::{StreamExt, stream};

use super::part::Part;
use super::progress::Progress;
use super::retry::with_retries;
use crate::api::content::{Content, list_items, scored_members, stream_pairs};
use crate::cli::failure::Failure;
use crate::cli::output::say;
use crate::protocol::{
    CasOp, CasRequest, Decision, Edge, Extent, KeyOp, ListOp, SortedOp, StreamOp, Summary,
};
use crate::{Client, Code, Error, Item, Page, Selection, Type};

const KEYS_PER_PAGE: usize = 5000;
const ELEMENTS_PER_PART: usize = 1000;
/// A pop or a push at the front moves every position, so a list is read at once if it can be.
const ITEMS_PER_READ: u64 = 100_000;
/// How many keys have their first part read ahead, so that small collections do not wait in turn.
const READ_AHEAD: usize = 16;

/// Where the next part of a key begins. Each type of collection uses one field.
#[derive(Default)]
struct Position {
    /// In a map or set.
    cursor: Option<String>,
    /// In a list.
    index: i64,
    /// The ETag that the list had when the page before was read.
    list_etag: Option<String>,
    /// In a sorted set, or the key of a stream's pair.
    after_member: Option<Bytes>,
}

/// One page of a key.
struct Fetched<T> {
    page: T,
    /// `None` after the last.
    next: Option<Position>,
}

/// Hands each part of the keys with `prefix` to `consume`, and returns how many keys there were.
pub async fn read(
    client: &Client,
    prefix: &[u8],
    progress: &mut Progress,
    mut consume: impl AsyncFnMut(Part) -> Result<(), Failure>,
) -> Result<u64, Failure> {
    let mut selection = Selection {
        values: true,
        limit: Some(KEYS_PER_PAGE),
        ..Selection::prefix(prefix)
    };
    let mut keys = 0;
    loop {
        let Page { items, cursor } = with_retries(async || client.scan(&selection).await).await?;
        progress.advance(items.len());
        keys += items.len() as u64;

        let mut first_parts = stream::iter(items)
            .map(async |item| (read_part(client, &item, Position::default()).await, item))
            .buffered(READ_AHEAD);
        while let Some((first_part, item)) = first_parts.next().await {
            let mut fetched = first_part?;
            // Parts with different expiries could be restored one without the other.
            let expires = fetched.as_ref().and_then(|first| first.page.expires);
            while let Some(Fetched { page, next }) = fetched {
                for part in cut(Part { expires, ..page }) {
                    consume(part).await?;
                }
                let Some(position) = next else { break };
                fetched = read_part(client, &item, position).await?;
            }
        }

        if cursor.is_none() {
            return Ok(keys);
        }
        selection.cursor = cursor;
    }
}

/// Cuts a long page of a list into parts. There is none if the elements have gone since the key was listed.
fn cut(page: Part) -> Vec<Part> {
    if page.content.is_empty() {
        return Vec::new();
    }
    let Content::List(items) = &page.content else {
        return vec![page];
    };
    let part = |items: &[Bytes]| Part {
        key: page.key.clone(),
        expires: page.expires,
        content: Content::List(items.into()),
    };
    items.chunks(ELEMENTS_PER_PART).map(part).collect()
}

/// `None` if the key has been deleted since it was listed, or has changed its type.
async fn read_part(
    client: &Client,
    item: &Item,
    position: Position,
) -> Result<Option<Fetched<Part>>, Error> {
    // The scan has already brought the plain values.
    if item.holds == Type::Value {
        let page = Part::new(item.name.clone(), Content::from_value(item.entries.clone()));
        return Ok(Some(Fetched { page, next: None }));
    }

    match with_retries(async || read_collection(client, &item.name, item.holds, &position).await)
        .await
    {
        Err(error) if matches!(error.code, Code::KeyNotFound | Code::WrongType) => Ok(None),
        result => result.map(Some),
    }
}

async fn read_collection(
    client: &Client,
    key: &Bytes,
    of: Type,
    position: &Position,
) -> Result<Fetched<Part>, Error> {
    let Summary { holds, expires } = client.on_key(key, None, KeyOp::Describe).await?;
    // What a later read found would be another collection, whose expiry is not known.
    if holds.is_none() {
        return Err(Error::absent());
    }
    let Fetched {
        page: content,
        next,
    } = match of {
        Type::Counter => {
            let count = client.on_key(key, None, KeyOp::Count).await?;
            Fetched {
                page: Content::Counter(count),
                next: None,
            }
        }
        Type::Map | Type::Set => {
            let page = list_elements(client, key, of, expires, position.cursor.clone()).await?;
            Fetched {
                page: Content::from_elements(of, page.items),
                next: page.cursor.map(|cursor| Position {
                    cursor: Some(cursor),
                    ..Position::default()
                }),
            }
        }
        Type::List => read_list(client, key, position).await?,
        Type::Stream => read_stream(client, key, position.after_member.as_deref()).await?,
        Type::SortedSet => read_sorted_set(client, key, position.after_member.clone()).await?,
        _ => {
            return Err(Error::new(
                Code::Unsupported,
                "the cluster holds a type that this release does not know",
            ));
        }
    };
    let page = Part {
        key: key.clone(),
        expires,
        content,
    };
    Ok(Fetched { page, next })
}

/// The elements have their own expiries, and not the key's.
async fn list_elements(
    client: &Client,
    key: &[u8],
    of: Type,
    key_expires: Option<SystemTime>,
    cursor: Option<String>,
) -> Result<Page, Error> {
    let list = |own_expiries| {
        let selection = Selection {
            values: true,
            cursor: cursor.clone(),
            limit: Some(ELEMENTS_PER_PART),
            own_expiries,
            ..Selection::default()
        };
        client.on_key::<Page>(key, None, KeyOp::List { of, selection })
    };
    match list(true).await {
        // Release 1 shows only whichever expiry comes first.
        Err(error) if error.code == Code::BadRequest => {
            let mut page = list(false).await?;
            for entry in page.items.iter_mut().flat_map(|item| &mut item.entries) {
                entry.expires.take_if(|it| Some(*it) == key_expires);
            }
            Ok(page)
        }
        page => page,
    }
}

async fn read_list(
    client: &Client,
    key: &[u8],
    position: &Position,
) -> Result<Fetched<Content>, Error> {
    let start = position.index;
    let range = |count| {
        CasOp::List(ListOp::Range {
            start,
            stop: start + count as i64 - 1,
        })
    };
    let decision = read_range(client, key, ITEMS_PER_READ, range).await?;
    if start > 0 && decision.etag != position.list_etag {
        say(format_args!(
            "warning: the list \"{}\" is too long to read at once, and has changed meanwhile, so its copy may lack or repeat items.",
            key.escape_ascii()
        ));
    }

    let list_etag = decision.etag.clone();
    let index = start + decision.pieces.len() as i64;
    let has_more = index > start && decision.number.is_some_and(|length| index < length);
    Ok(Fetched {
        page: Content::List(list_items(decision)),
        next: has_more.then(|| Position {
            index,
            list_etag,
            ..Position::default()
        }),
    })
}

/// Reads in order of member. In order of score, a member whose score changes meanwhile could be
/// missed.
async fn read_sorted_set(
    client: &Client,
    key: &[u8],
    after: Option<Bytes>,
) -> Result<Fetched<Content>, Error> {
    let start = after.map_or(Edge::Lowest, Edge::Excluding);
    let range = |limit| {
        let extent = Extent::Members(start.clone(), Edge::Highest);
        CasOp::Sorted(SortedOp::Range {
            extent,
            reverse: false,
            offset: 0,
            limit,
        })
    };
    let decision = read_range(client, key, ELEMENTS_PER_PART as u64, range).await?;

    let count = decision.pieces.len() as i64;
    let has_more = decision.number.is_some_and(|in_extent| count < in_extent);
    let next = decision
        .pieces
        .last()
        .filter(|_| has_more)
        .map(|last| Position {
            after_member: Some(last.bytes.clone()),
            ..Position::default()
        });
    Ok(Fetched {
        page: Content::SortedSet(scored_members(decision)),
        next,
    })
}

async fn read_stream(
    client: &Client,
    key: &[u8],
    after: Option<&[u8]>,
) -> Result<Fetched<Content>, Error> {
    let range = |limit| CasOp::Stream(StreamOp::read_all(after, limit));
    let decision = read_range(client, key, ELEMENTS_PER_PART as u64, range).await?;
    let left = decision.number.unwrap_or(0);
    let pairs = stream_pairs(decision);
    let last = pairs.last().filter(|_| left > pairs.len() as i64);
    Ok(Fetched {
        next: last.map(|(key, _)| Position {
            after_member: Some(key.clone()),
            ..Position::default()
        }),
        page: Content::Stream(pairs),
    })
}

/// Reads `range(count)` with an ever smaller count, until the elements fit one response.
async fn read_range(
    client: &Client,
    key: &[u8],
    mut count: u64,
    range: impl Fn(u64) -> CasOp,
) -> Result<Decision, Error> {
    loop {
        let request = CasRequest::new(range(count));
        match client.on_key(key, None, request.into()).await {
            Err(error) if error.code == Code::TooLarge && count > 1 => count = count.div_ceil(10),
            result => return result,
        }
    }
}
