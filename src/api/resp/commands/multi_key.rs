//! `MGET` and the `MSET` family. Each key is read or written by itself, so none of them is atomic.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;

use super::set::SetOptions;
use super::slot::Slot;
use super::slot_requests;
use crate::api::resp::listing::check_collected;
use crate::api::resp::session::{Session, request_each};
use crate::api::resp::wire::{Args, Fault, OK, Outcome, Reply};
use crate::protocol::{self, BatchOp, KeyOp, Options, Read, Request};
use crate::{Code, Error};

/// How many keys of an `MGET` go in one batch.
const KEYS_PER_BATCH: usize = 256;

/// In `MGET`, a key of another type reads as absent.
pub async fn get(session: &Session, mut args: Args) -> Outcome {
    let mut values = Vec::new();
    let mut total_bytes = 0;
    for keys in args.rest().chunks(KEYS_PER_BATCH) {
        let mut batched = read_batch(session, keys).await?.into_iter();
        for key in keys {
            let slot = match batched.next() {
                Some(Ok(read)) => Ok(Slot::from_entries(&read.entries, session.now())),
                Some(Err(error)) if error.code != Code::TooLarge => Err(error.into()),
                // The batch has had no room for the value, or there was none.
                _ => slot_requests::read(session, key, None).await,
            };
            let value = match slot {
                Err(fault) if fault == Fault::WRONG_TYPE => None,
                slot => slot?.value,
            };
            check_collected(total_bytes)?;
            total_bytes += value.as_ref().map_or(0, Bytes::len);
            values.push(value);
        }
    }
    Ok(Reply::array(values))
}

/// An outcome for each key, or none at all if a view is to answer.
async fn read_batch(session: &Session, keys: &[Bytes]) -> Outcome<Vec<Result<Read, Error>>> {
    if session.has_view() {
        return Ok(Vec::new());
    }
    let get = |key: &Bytes| BatchOp {
        key: key.clone(),
        op: KeyOp::Get,
        ttl: None,
    };
    let request = Request::Batch {
        namespace: session.namespace.clone(),
        ops: keys.iter().map(get).collect(),
        options: Options::default(),
    };
    let outcomes: Vec<protocol::Outcome> = session.request(request).await?;
    let read = |outcome: protocol::Outcome| outcome.into_result()?.try_into();
    Ok(outcomes.into_iter().map(read).collect())
}

/// Reads the value of each key or field in `names`, and fails once they add up to too many bytes.
pub async fn read_each<F: Future<Output = Outcome<Slot>>>(
    names: Vec<Bytes>,
    read: impl Fn(Bytes) -> F,
) -> Outcome<Vec<Option<Bytes>>> {
    let total_bytes = &AtomicUsize::new(0);
    request_each(names, |name| {
        let slot = read(name);
        async move {
            let slot = slot.await?;
            check_collected(total_bytes.fetch_add(slot.bytes().len(), Relaxed))?;
            Ok(slot.value)
        }
    })
    .await
}

/// `MSET`, `MSETNX` and `MSETEX`.
pub async fn set(session: &Session, mut args: Args) -> Outcome {
    let pairs = parse_pairs(&mut args)?;
    let options = &SetOptions::parse(&mut args, session.now())?;
    let write = |(key, value): (Bytes, Bytes)| async move {
        options.write(session, &key, Some(value.into())).await
    };

    let Some(must_exist) = options.must_exist else {
        request_each(pairs, write).await?;
        return Ok(if args.command == "mset" {
            OK
        } else {
            true.into()
        });
    };

    let exist = request_each(pairs.clone(), |(key, _)| async move {
        session.exists(&key).await
    })
    .await?;
    if exist.contains(&!must_exist) {
        return Ok(false.into());
    }
    // Write in the order of the keys, so that of two clients who race for the same ones, one gets
    // all.
    for pair in pairs {
        if !write(pair).await?.is_written {
            return Ok(false.into());
        }
    }
    Ok(true.into())
}

/// The keys in order, each with the last value that is given for it.
fn parse_pairs(args: &mut Args) -> Outcome<Vec<(Bytes, Bytes)>> {
    let word_count = if args.command == "msetex" {
        let key_count = args.at_least(1, "invalid numkeys value or out of range")?;
        key_count.saturating_mul(2)
    } else {
        args.len() as u64
    };
    let words = args.take(word_count).ok_or(Fault::SYNTAX)?;
    let pairs = Args::new(args.command, words).pairs()?;
    Ok(Vec::from_iter(BTreeMap::from_iter(pairs)))
}
