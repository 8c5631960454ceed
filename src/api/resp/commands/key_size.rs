//! `MEMORY USAGE` and `OBJECT`, with which tools look for large keys.

use bytes::Bytes;

use super::lengths::count_elements;
use super::slot_requests;
use super::sorted_sets::ALL_RANKS;
use crate::api::resp::listing::{ITEM_OVERHEAD, Listing, size_of_item};
use crate::api::resp::session::Session;
use crate::api::resp::wire::number::parse_integer;
use crate::api::resp::wire::{Args, Fault, Outcome, Reply};
use crate::protocol::{CasOp, Decision, KeyOp, ListOp, Read, Selection, SortedOp, StreamOp, Type};

const DEFAULT_SAMPLES: u64 = 5;
/// Also what `SAMPLES 0` stands for.
const MAX_SAMPLES: u64 = 1000;
/// The longest string that Redis calls `embstr`.
const MAX_EMBEDDED: usize = 44;

/// The first elements of a collection.
struct Sample {
    bytes: usize,
    count: usize,
    /// The length of the whole collection.
    length: usize,
}

/// The bytes of the key and of what it holds, on one replica and before compression.
pub async fn memory(session: &Session, mut args: Args) -> Outcome {
    let subcommand = args.option().unwrap_or_default();
    if subcommand != "USAGE" || args.is_empty() {
        return Err(Fault::unknown_subcommand("MEMORY", &subcommand));
    }
    let key = args.bytes()?;
    let mut samples = DEFAULT_SAMPLES;
    while args.flag("SAMPLES") {
        samples = match u64::try_from(args.integer()?).map_err(|_| Fault::SYNTAX)? {
            0 => MAX_SAMPLES,
            count => count.min(MAX_SAMPLES),
        };
    }
    args.finish()?;

    let content = match session.describe(&key).await?.holds {
        None => return Ok(Reply::Null),
        Some(Type::Value) => {
            let get = session.key_request(&key, None, KeyOp::Get, None);
            let read: Read = session.request_with_manifests(get).await?.try_into()?;
            read.entries.iter().map(|it| it.value.size() as usize).sum()
        }
        Some(of @ (Type::Map | Type::Set)) => {
            sample_elements(session, &key, of, samples).await?.total()
        }
        Some(Type::List) => {
            let stop = samples as i64 - 1;
            let first = CasOp::List(ListOp::Range { start: 0, stop });
            Sample::of(session.cas(&key, first).await?).total()
        }
        Some(Type::SortedSet) => {
            let first = CasOp::Sorted(SortedOp::Range {
                extent: ALL_RANKS,
                reverse: false,
                offset: 0,
                limit: samples,
            });
            Sample::of(session.cas(&key, first).await?).total()
        }
        Some(Type::Stream) => {
            let first = CasOp::Stream(StreamOp::read_all(None, samples));
            // Each pair is two pieces.
            2 * Sample::of(session.cas(&key, first).await?).total()
        }
        Some(_) => size_of::<i64>(),
    };
    Ok((key.len() + content).into())
}

/// An encoding is Redis's name for the like of what ringkv stores.
pub async fn object(session: &Session, mut args: Args) -> Outcome {
    let subcommand = args.option().unwrap_or_default();
    match (&subcommand[..], args.len()) {
        ("ENCODING" | "REFCOUNT" | "IDLETIME" | "FREQ", 1) => {}
        (other, _) => return Err(Fault::unknown_subcommand("OBJECT", other)),
    }
    let key = args.bytes()?;
    let Some(holds) = session.describe(&key).await?.holds else {
        return Ok(Reply::Null);
    };
    Ok(match (&subcommand[..], holds) {
        ("REFCOUNT", _) => Reply::Integer(1),
        ("IDLETIME" | "FREQ", _) => {
            return Err(Fault::new(
                "ringkv does not track when a key is read, or how often",
            ));
        }
        (_, Type::Value) => {
            let value = slot_requests::read(session, &key, None).await?.value;
            value.as_deref().map(string_encoding).into()
        }
        (_, Type::Map | Type::Set) => "hashtable".into(),
        (_, Type::List) => "quicklist".into(),
        (_, Type::SortedSet) => "skiplist".into(),
        (_, Type::Stream) => "stream".into(),
        _ => "int".into(),
    })
}

fn string_encoding(value: &[u8]) -> &'static str {
    match value.len() {
        ..=MAX_EMBEDDED if parse_integer(value).is_some() => "int",
        ..=MAX_EMBEDDED => "embstr",
        _ => "raw",
    }
}

async fn sample_elements(
    session: &Session,
    key: &Bytes,
    of: Type,
    samples: u64,
) -> Outcome<Sample> {
    let selection = Selection {
        values: true,
        limit: Some(samples as usize),
        ..Selection::default()
    };
    let mut listing = Listing::elements(session, key, of, selection);
    let items = listing.next_page().await?.unwrap_or_default();
    Ok(Sample {
        bytes: items
            .iter()
            .map(|it| size_of_item(it) - ITEM_OVERHEAD)
            .sum(),
        count: items.len(),
        length: count_elements(session, key, of).await? as usize,
    })
}

impl Sample {
    fn of(range: Decision) -> Self {
        let sizes = range
            .pieces
            .iter()
            .map(|piece| piece.bytes.len() + piece.score.map_or(0, |score| size_of_val(&score)));
        Self {
            bytes: sizes.sum(),
            count: range.pieces.len(),
            length: range.number.unwrap_or(0) as usize,
        }
    }

    fn total(&self) -> usize {
        self.bytes * self.length / self.count.max(1)
    }
}
