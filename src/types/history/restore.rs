//! Brings back the history that a backup holds: first each current version with its own time, and then the earlier ones.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use xxhash_rust::xxh3::xxh3_64;

use super::versions::{ValueHistory, address_at, time_in_address};
use crate::protocol::{
    Element, MAX_ITEMS, MAX_VALUE, PastVersion, RestoredPut, Ttl, Type, Value, WallTime, Written,
};
use crate::transport::ReadMode;
use crate::types::collections::Collection;
use crate::types::entry::value_of_payload;
use crate::types::key::{Backdating, Key};
use crate::types::limits::{admitted_payload, check_size};
use crate::types::scope::Scope;
use crate::types::values::Values;
use crate::version::{AddressRange, CausalContext, Expiry};
use crate::{Code, Error};

/// A version that was written under a clock that ran ahead keeps its time too. No clock is this far off.
const MOST_AHEAD: Duration = Duration::from_hours(100 * 365 * 24);

/// The version keeps its time, unless the history has one that is as new, apart from its siblings.
pub async fn put_restored(
    key: &Key<'_>,
    field: Option<&[u8]>,
    put: RestoredPut,
    ttl: Option<Ttl>,
) -> Result<Written, Error> {
    let scope = key.scope();
    let backdating = backdating_of(scope, &put)?;
    let key = &key.backdated(backdating.as_ref());

    let address = ValueHistory::new(key).subject(field)?;
    let of_nothing = || scope.encode_context(&address, &CausalContext::default());
    let (value, context) = (
        Some(put.value),
        Some(put.context.unwrap_or_else(of_nothing)),
    );
    let Some(field) = field else {
        return Values::new(key).set(None, value, context, ttl).await;
    };
    let element = Element {
        name: field.to_vec().into(),
        value,
        context,
    };
    let map = Collection::new(key, Type::Map);
    map.change(vec![element], ttl, put.lifetime).await
}

fn backdating_of(scope: &Scope, put: &RestoredPut) -> Result<Option<Backdating>, Error> {
    let Some(time) = put.time.map(WallTime::from) else {
        return Ok(None);
    };
    if !scope.now().is_known() {
        return Err(Error::time_unknown());
    }
    if time > scope.now().plus(MOST_AHEAD) {
        let detail = "a version's time is over 100 years ahead of the cluster's";
        return Err(Error::new(Code::BadRequest, detail));
    }
    let after_siblings = put
        .newest_sibling
        .map(|it| WallTime::from(it).0.saturating_add(1));
    Ok(Some(Backdating {
        time,
        outdated_from: after_siblings.map_or(time, WallTime),
    }))
}

/// Adds the versions that the history lacks and has room for, and returns how many. It adds none unless a current
/// version has one of the times of `after`, since they would be the past of another value.
pub async fn add_history(
    key: &Key<'_>,
    field: Option<&[u8]>,
    after: &[SystemTime],
    mut versions: Vec<PastVersion>,
) -> Result<usize, Error> {
    let (scope, history) = (key.scope(), ValueHistory::new(key));
    history.require_kept()?;
    let bytes = versions.iter().map(|it| it.value.bytes.len()).sum();
    check_size("sum of the values", bytes, MAX_VALUE)?;
    if versions.len().max(after.len()) > MAX_ITEMS {
        let detail = format!("at most {MAX_ITEMS} versions can be added at once");
        return Err(Error::new(Code::TooLarge, detail));
    }

    let current = key.read_value(field, ReadMode::MetadataOnly).await?;
    let mut attributes = current
        .visible_values(scope)
        .map(|it| it.payload.attributes);
    let of_current = attributes.find(|it| after.iter().any(|&time| it.time == Some(time.into())));
    let Some((of_current, &newest)) = of_current.zip(after.iter().max()) else {
        return Ok(0);
    };
    versions.retain(|it| it.time < newest);
    versions.sort_by_key(|it| it.time);
    let (Some(first), Some(last)) = (versions.first(), versions.last()) else {
        return Ok(0);
    };

    // To keep within a count, all the later versions must be known too.
    let until = history.max_count().map_or(last.time, |_| newest);
    let oldest_generation = current.oldest_generation();
    let mut kept = kept_versions(key, field, [first.time, until], oldest_generation).await?;

    let prefix = history.prefix(field);
    let mut edits = Vec::new();
    for version in versions.into_iter().rev() {
        let time = WallTime::from(version.time);
        let later = kept.range((WallTime(time.0 + 1), 0)..).count();
        let has_room = history.max_count().is_none_or(|count| later < count);
        let expiry = Expiry::until(version.expires.map(Into::into));
        let expiry = history.expiry_of_record(time, expiry);
        let identity = (time, checksum_of(&version.value));
        if has_room && !expiry.has_passed(scope.now()) && kept.insert(identity) {
            let mut payload = admitted_payload(version.value)?;
            payload.attributes.time = Some(time);
            payload.attributes.generation = of_current.generation;
            edits.push(history.put_record(&prefix, time, payload, expiry));
        }
    }
    let added = edits.len();
    if added > 0 {
        key.write(edits, None, &current.responsive).await?;
    }
    Ok(added)
}

/// The time and checksum of each version that the history has from `first` to `last`. Concurrent ones can share a time.
async fn kept_versions(
    key: &Key<'_>,
    field: Option<&[u8]>,
    [first, last]: [SystemTime; 2],
    oldest_generation: u32,
) -> Result<BTreeSet<(WallTime, u64)>, Error> {
    let prefix = ValueHistory::new(key).prefix(field);
    let range = AddressRange {
        start: address_at(&prefix, first.into()),
        end: address_at(&prefix, WallTime(WallTime::from(last).0 + 1)),
        ..AddressRange::with_prefix(&prefix, MAX_ITEMS)
    };
    let mut pages = key.pages_in(range).with_values();

    let mut kept = BTreeSet::new();
    while let Some(page) = pages.next().await? {
        for (address, record) in &page.records {
            for version in key.scope().visible_values(record, oldest_generation) {
                let checksum = checksum_of(&value_of_payload(&version.payload)?);
                kept.extend(time_in_address(address, &prefix).map(|time| (time, checksum)));
            }
        }
    }
    Ok(kept)
}

fn checksum_of(value: &Value) -> u64 {
    match &value.manifest {
        Some(manifest) => manifest.checksum,
        None => xxh3_64(&value.bytes),
    }
}
