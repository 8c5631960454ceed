//! Reads all that a namespace holds, in order of key.

use bytes::Bytes;
use futures_util::{StreamExt, stream};

use super::part::{Content, Part, Stored};
use super::{Progress, patiently};
use crate::cli::Failure;
use crate::protocol::{
    CasOp, CasRequest, Decision, Edge, Extent, KeyOp, ListOp, SortedOp, Summary,
};
use crate::{Client, Code, Error, Item, Page, Selection, Type};

const PAGE: usize = 5000;
const COLLECTIONS_AT_ONCE: usize = 16;
const ELEMENTS_AT_ONCE: usize = 1000;

/// Where the next part of a collection begins.
#[derive(Clone)]
enum Place {
    Cursor(Option<String>),
    Index(i64),
    AfterMember(Bytes),
}

/// Returns how many keys there were.
pub(super) async fn read(
    client: &Client,
    prefix: &[u8],
    progress: &mut Progress,
    mut take: impl FnMut(Part) -> Result<(), Failure>,
) -> Result<u64, Failure> {
    let (mut selection, mut keys) = (
        Selection {
            values: true,
            limit: Some(PAGE),
            ..Selection::prefix(prefix)
        },
        0,
    );
    loop {
        let Page { items, cursor } = patiently(async || client.scan(&selection).await).await?;
        progress.advance(items.len());
        keys += items.len() as u64;
        let first_parts = stream::iter(items)
            .map(async |item| (part(client, &item, Place::Cursor(None)).await, item));
        let mut first_parts = first_parts.buffered(COLLECTIONS_AT_ONCE);
        while let Some((mut found, item)) = first_parts.next().await {
            while let Some((part_of_it, next)) = found? {
                take(part_of_it)?;
                found = match next {
                    Some(place) => part(client, &item, place).await,
                    None => Ok(None),
                };
            }
        }
        selection.cursor = cursor;
        if selection.cursor.is_none() {
            return Ok(keys);
        }
    }
}

/// `None` if the key has gone since it was listed, or has another type now.
async fn part(
    client: &Client,
    item: &Item,
    place: Place,
) -> Result<Option<(Part, Option<Place>)>, Error> {
    let key = item.name.clone();
    if item.holds == Type::Value {
        return Ok(Some((
            Part {
                key,
                expires: None,
                content: Content::Value(Stored::all(item.entries.clone(), None)),
            },
            None,
        )));
    }
    match patiently(async || collection(client, key.clone(), item.holds, place.clone()).await).await
    {
        Err(error) if matches!(error.code, Code::KeyNotFound | Code::WrongType) => Ok(None),
        found => found.map(Some),
    }
}

async fn collection(
    client: &Client,
    key: Bytes,
    of: Type,
    place: Place,
) -> Result<(Part, Option<Place>), Error> {
    let Summary { expires, .. } = client.on_key(&key, None, KeyOp::Describe).await?;
    let (content, next) = match (of, place) {
        (Type::Counter, _) => (
            Content::Counter(client.on_key(&key, None, KeyOp::Count).await?),
            None,
        ),
        (Type::Map | Type::Set, Place::Cursor(cursor)) => {
            let selection = Selection {
                values: true,
                cursor,
                limit: Some(ELEMENTS_AT_ONCE),
                ..Selection::default()
            };
            let Page { items, cursor } = client
                .on_key(&key, None, KeyOp::List { of, selection })
                .await?;
            let elements = items
                .into_iter()
                .map(|item| (item.name, Stored::all(item.entries, expires)));
            let content = match of {
                Type::Map => Content::Map(elements.collect()),
                _ => Content::Set(
                    elements
                        .map(|(name, adds)| (name, adds.last().and_then(|add| add.expires)))
                        .collect(),
                ),
            };
            (content, cursor.map(|cursor| Place::Cursor(Some(cursor))))
        }
        (Type::List, place) => {
            let start = if let Place::Index(start) = place {
                start
            } else {
                0
            };
            let Decision { pieces, number, .. } = shrinking(client, &key, |count| {
                CasOp::List(ListOp::Range {
                    start,
                    stop: start + count as i64 - 1,
                })
            })
            .await?;
            let next = Some(start + pieces.len() as i64).filter(|&next| Some(next) < number);
            (
                Content::List(pieces.into_iter().map(|piece| piece.bytes).collect()),
                next.map(Place::Index),
            )
        }
        (Type::SortedSet, place) => {
            // By member, since a member whose score changes meanwhile must not be missed.
            let extent = Extent::Members(
                if let Place::AfterMember(last) = place {
                    Edge::Excluding(last)
                } else {
                    Edge::Lowest
                },
                Edge::Highest,
            );
            let range = |limit| {
                CasOp::Sorted(SortedOp::Range {
                    extent: extent.clone(),
                    reverse: false,
                    offset: 0,
                    limit,
                })
            };
            let Decision { pieces, number, .. } = shrinking(client, &key, range).await?;
            let next = pieces
                .last()
                .filter(|_| Some(pieces.len() as i64) < number)
                .map(|last| Place::AfterMember(last.bytes.clone()));
            (
                Content::SortedSet(
                    pieces
                        .into_iter()
                        .filter_map(|piece| Some((piece.bytes, piece.score?)))
                        .collect(),
                ),
                next,
            )
        }
        _ => {
            return Err(Error::new(
                Code::Unsupported,
                "the cluster holds a type that this release does not know",
            ));
        }
    };
    Ok((
        Part {
            key,
            expires,
            content,
        },
        next,
    ))
}

/// Asks for fewer elements until they fit an answer.
async fn shrinking(
    client: &Client,
    key: &[u8],
    range: impl Fn(u64) -> CasOp,
) -> Result<Decision, Error> {
    let mut count = ELEMENTS_AT_ONCE as u64;
    loop {
        match client
            .on_key(key, None, CasRequest::new(range(count)).into())
            .await
        {
            Err(error) if error.code == Code::TooLarge && count > 1 => count = count.div_ceil(10),
            answer => return answer,
        }
    }
}
