//! `MGET` and the `MSET` family. Each key is a request of its own, so none of them is atomic.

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

/// In `MGET`, a key of another type reads as absent.
pub async fn get(session: &Session, mut args: Args) -> Outcome {
    let read = |key: Bytes| async move {
        match slot_requests::read(session, &key, None).await {
            Err(fault) if fault == Fault::WRONG_TYPE => Ok(Slot::empty(session.now())),
            outcome => outcome,
        }
    };
    read_each(args.rest(), read).await.map(Reply::array)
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
    let write =
        |(key, value): (Bytes, Bytes)| async move { options.write(session, &key, value).await };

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
