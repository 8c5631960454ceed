//! Reads the keys that a feed's logs have named.

use std::collections::BTreeMap;
use std::pin::pin;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use tokio::time::timeout_at;

use crate::protocol::FeedItem;
use crate::transport::ReadMode;
use crate::types::key::Key;
use crate::types::scan::items_of;
use crate::types::scope::Scope;
use crate::{Code, Error};

/// A page ends with the key that passes this many bytes of values.
const MAX_PAGE_BYTES: usize = 4 << 20;
/// The reads begin so many at a time, and grow while the values are small.
const FIRST_KEYS_AT_ONCE: usize = 8;
const MAX_KEYS_AT_ONCE: usize = 256;

/// The items of the first of the keys, and of as many more as fit in the page and in half of the time.
pub(super) async fn read_items(
    scope: &Scope<'_>,
    keys: Vec<Bytes>,
    values: bool,
) -> Result<BTreeMap<Bytes, Vec<FeedItem>>, Error> {
    let mode = if values {
        ReadMode::Values
    } else {
        ReadMode::MetadataOnly
    };
    let half_time = scope.began() + (scope.deadline() - scope.began()) / 2;
    let read_all = async {
        let mut items = BTreeMap::new();
        let mut bytes = 0;
        let mut rest = &keys[..];
        let mut at_once = FIRST_KEYS_AT_ONCE;
        while !rest.is_empty() {
            let (group, later) = rest.split_at(at_once.min(rest.len()));
            let reads = Vec::from_iter(group.iter().map(|key| read_key(scope, key, mode)));
            let mut reads = pin!(stream::iter(reads).buffered(at_once));
            for key in group {
                let end = if items.is_empty() {
                    scope.deadline()
                } else {
                    half_time
                };
                match timeout_at(end, reads.next()).await.ok().flatten() {
                    Some(Ok(of_key)) => {
                        let entries = of_key.iter().flat_map(|item| &item.entries);
                        bytes += entries.map(|it| it.value.size() as usize).sum::<usize>();
                        items.insert(key.clone(), of_key);
                    }
                    Some(Err(error)) if items.is_empty() => return Err(error),
                    None if items.is_empty() => {
                        let detail = "a changed key could not be read in time";
                        return Err(Error::new(Code::DeadlinePassed, detail));
                    }
                    _ => return Ok(items),
                }
                if bytes > MAX_PAGE_BYTES {
                    return Ok(items);
                }
            }
            rest = later;
            let fitting = MAX_PAGE_BYTES * items.len() / bytes.max(1);
            at_once = (4 * at_once).min(fitting).clamp(1, MAX_KEYS_AT_ONCE);
        }
        Ok(items)
    };
    scope.coordinator().cluster().bundling(read_all).await
}

async fn read_key(scope: &Scope<'_>, name: &Bytes, mode: ReadMode) -> Result<Vec<FeedItem>, Error> {
    let key = Key::new(scope, name)?;
    let head = key.read_confirmed_head_in(mode).await?;
    let items = items_of(scope, &head.address, &head.record, &head.header, mode)?;
    if items.is_empty() {
        return Ok(vec![FeedItem {
            key: name.clone(),
            holds: None,
            entries: Vec::new(),
            context: None,
        }]);
    }
    let items = items.into_iter().map(|item| FeedItem {
        key: item.name,
        holds: Some(item.holds),
        entries: item.entries,
        context: item.context,
    });
    Ok(items.collect())
}
