//! The earlier versions of values and fields, as they travel between a cluster and a backup.

use std::time::SystemTime;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::large::BackedUpChunks;
use super::part::{HistoryPart, Part, Subject};
use super::retry::with_retries;
use crate::api::content::{Content, Sibling};
use crate::cli::failure::Failure;
use crate::protocol::{KeyOp, MAX_VALUE, PastVersion, portions};
use crate::{Client, Code, Error, Page, Selection};

const READ_AHEAD: usize = 16;
const CONCURRENT_WRITES: usize = 32;
const VERSIONS_PER_PART: usize = 100;

pub fn subjects_in(part: &Part) -> Vec<Subject> {
    let subject = |field: Option<&Bytes>, siblings: &[Sibling]| {
        let times = Vec::from_iter(siblings.iter().filter_map(|it| it.time));
        (!times.is_empty()).then(|| Subject {
            key: part.key.clone(),
            field: field.cloned(),
            times,
        })
    };
    match &part.content {
        Content::Value(siblings) => Vec::from_iter(subject(None, siblings)),
        Content::Map(fields) => fields
            .iter()
            .filter_map(|(name, siblings)| subject(Some(name), siblings))
            .collect(),
        _ => Vec::new(),
    }
}

/// The time of the newest sibling, if there are several.
pub fn newest_of_several(siblings: &[Sibling]) -> Option<SystemTime> {
    let times = siblings.iter().filter_map(|it| it.time);
    times.max().filter(|_| siblings.len() > 1)
}

/// Hands `consume` the versions that came before each subject's newest sibling.
pub async fn read(
    client: &Client,
    subjects: Vec<Subject>,
    mut consume: impl AsyncFnMut(HistoryPart) -> Result<(), Failure>,
) -> Result<(), Failure> {
    let mut first_pages = stream::iter(subjects)
        .map(async |subject| (read_page(client, &subject, None).await, subject))
        .buffered(READ_AHEAD);
    while let Some((first_page, subject)) = first_pages.next().await {
        let mut page = first_page?;
        loop {
            let entries = page.items.into_iter().flat_map(|item| item.entries);
            let versions = Vec::from_iter(entries.filter_map(|entry| {
                Some(PastVersion {
                    time: entry
                        .time
                        .filter(|time| Some(time) < subject.times.iter().max())?,
                    value: entry.value,
                    expires: entry.expires,
                })
            }));
            for versions in portions(&versions, weight_in_part) {
                consume(HistoryPart {
                    of: subject.clone(),
                    versions: versions.to_vec(),
                })
                .await?;
            }
            let Some(cursor) = page.cursor else { break };
            page = read_page(client, &subject, Some(cursor)).await?;
        }
    }
    Ok(())
}

/// A large value has a part to itself, since one request commits only one upload.
fn weight_in_part(version: &PastVersion) -> usize {
    match version.value.is_large() {
        true => MAX_VALUE,
        false => version.value.bytes.len(),
    }
}

/// The page is empty if the subject has been deleted since it was read.
async fn read_page(
    client: &Client,
    Subject { key, field, .. }: &Subject,
    cursor: Option<String>,
) -> Result<Page, Error> {
    let selection = Selection {
        cursor,
        limit: Some(VERSIONS_PER_PART),
        ..Selection::default()
    };
    let op = KeyOp::History { selection };
    match with_retries(async || client.on_key(key, field.as_deref(), op.clone()).await).await {
        Err(error) if matches!(error.code, Code::KeyNotFound | Code::WrongType) => {
            Ok(Page::default())
        }
        page => page,
    }
}

/// The subjects must have been restored before. Returns how many versions were added.
pub async fn write(
    client: &Client,
    chunks: &BackedUpChunks,
    parts: Vec<HistoryPart>,
) -> Result<u64, Error> {
    // In order for each subject, so that the newest versions get the room that there is.
    let write_in_order = async |parts: &[HistoryPart]| {
        let mut added = 0;
        for HistoryPart { of, versions } in parts {
            let mut op = KeyOp::AddHistory {
                after: of.times.clone(),
                versions: versions.clone(),
            };
            let is_large = op.writes_large_value();
            let add = async || {
                if is_large {
                    return chunks.send(client, &of.key, op.clone()).await?.try_into();
                }
                client
                    .on_key(&of.key, of.field.as_deref(), op.clone())
                    .await
            };
            added += match with_retries::<i64>(add).await {
                // A key that is kept may have another type.
                Err(error) if error.code == Code::WrongType => 0,
                count => count?.cast_unsigned(),
            };
        }
        Ok(added)
    };
    stream::iter(parts.chunk_by(|a, b| a.of == b.of))
        .map(write_in_order)
        .buffer_unordered(CONCURRENT_WRITES)
        .try_fold(0, async |sum, added| Ok(sum + added))
        .await
}
